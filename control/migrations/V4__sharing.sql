-- How tenants share a pool.

ALTER TABLE tiers ADD weight integer NOT NULL DEFAULT 1 CHECK (weight > 0);
UPDATE tiers SET weight = CASE name WHEN 'reserved' THEN 2 ELSE 4 END WHERE name IN ('reserved', 'dedicated');

ALTER TABLE pools
    -- The one tenant of a dedicated pool, and the models of other pools that run here for it.
    ADD owner          text COLLATE "C" REFERENCES tenants,
    ADD models         text[] NOT NULL DEFAULT '{}',
    ADD max_replicas   integer CHECK (max_replicas > 0),
    ADD max_waiting    integer NOT NULL DEFAULT 8 CHECK (max_waiting > 0),
    ADD max_kv_percent integer NOT NULL DEFAULT 90 CHECK (max_kv_percent BETWEEN 20 AND 100),
    ADD metrics_port   integer CHECK (metrics_port BETWEEN 1 AND 65535),
    -- Of each engine. Reservations are sold against it.
    ADD kv_tokens      bigint CHECK (kv_tokens > 0);

CREATE TABLE reservations (
    pool         text COLLATE "C" NOT NULL REFERENCES pools ON DELETE CASCADE,
    tenant       text COLLATE "C" NOT NULL REFERENCES tenants,
    percent      integer NOT NULL CHECK (percent BETWEEN 1 AND 100),
    cache_tokens bigint NOT NULL CHECK (cache_tokens >= 0),
    PRIMARY KEY (pool, tenant)
);

-- Requests that a saturated pool never got. They have no row in the journal.
CREATE TABLE sheds (
    tenant     text COLLATE "C" NOT NULL,
    minute     timestamptz NOT NULL,
    shed       bigint NOT NULL,
    left_queue bigint NOT NULL,
    PRIMARY KEY (tenant, minute)
);
CREATE INDEX ON sheds (minute);
