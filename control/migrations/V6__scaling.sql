-- Pools whose engines saltgate launches, and the autoscaler's decisions about them.

ALTER TABLE pools
    -- Null for engines that someone else runs.
    ADD sizing          jsonb,
    -- Of the ModelPool that has claimed it. Null for a local pool.
    ADD namespace       text CHECK (namespace IS NULL OR sizing IS NOT NULL),
    ADD target_replicas integer NOT NULL DEFAULT 0 CHECK (target_replicas >= 0);

-- The text of its config.json, for the capacity model.
ALTER TABLE revisions ADD config bytea;

CREATE TABLE decisions (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pool     text COLLATE "C" NOT NULL REFERENCES pools ON DELETE CASCADE,
    at       timestamptz NOT NULL DEFAULT now(),
    decision jsonb NOT NULL
);
CREATE INDEX ON decisions (pool, id);
