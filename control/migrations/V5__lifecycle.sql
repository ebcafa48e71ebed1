-- Revisions and their lifecycle, who may change them, and the evidence for their gate and their isolation.

ALTER TABLE tenants ADD tester boolean NOT NULL DEFAULT false;

CREATE TABLE revisions (
    digest     text COLLATE "C" PRIMARY KEY,
    manifest   jsonb NOT NULL,
    -- Its tokenizer and chat template. An adapter or a draft may have none.
    bundle     text,
    created_at timestamptz NOT NULL DEFAULT now()
);

ALTER TABLE models
    ADD state            text NOT NULL DEFAULT 'live' CHECK (state IN ('staging', 'live', 'deprecated', 'retired')),
    ADD killed           boolean NOT NULL DEFAULT false,
    ADD deprecated_at    timestamptz,
    ADD sunset_at        timestamptz,
    -- Empty for all.
    ADD tiers            text[] NOT NULL DEFAULT '{}',
    ADD tools            boolean NOT NULL DEFAULT true,
    ADD reasoning        boolean NOT NULL DEFAULT false,
    ADD revision         jsonb,
    ADD accepted_licence text,
    ADD profiles         jsonb NOT NULL DEFAULT '{}';

-- Each alias's last move, which a rollback undoes.
CREATE TABLE alias_moves (
    alias      text COLLATE "C" PRIMARY KEY,
    from_model text COLLATE "C" NOT NULL REFERENCES models ON DELETE CASCADE,
    to_model   text COLLATE "C" NOT NULL REFERENCES models ON DELETE CASCADE,
    at         timestamptz NOT NULL
);

CREATE TABLE adapters (
    name       text COLLATE "C" PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants,
    base       text COLLATE "C" NOT NULL REFERENCES models,
    revision   jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

ALTER TABLE pools ADD hardware text;

CREATE TABLE gate_runs (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model        text COLLATE "C" NOT NULL,
    at           timestamptz NOT NULL DEFAULT now(),
    actor        text NOT NULL,
    fingerprint  text COLLATE "C" NOT NULL,
    passed       boolean NOT NULL,
    -- Set if the run's measurement is to be launched with.
    max_num_seqs integer,
    evidence     jsonb NOT NULL
);
CREATE INDEX ON gate_runs (model, id);
CREATE INDEX ON gate_runs (fingerprint, id);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON gate_runs
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CREATE TABLE operators (
    name       text COLLATE "C" PRIMARY KEY,
    role       text NOT NULL CHECK (role IN ('viewer', 'fleet', 'operator', 'approver', 'admin')),
    created_at timestamptz NOT NULL DEFAULT now(),
    removed_at timestamptz
);

CREATE TABLE operator_tokens (
    id         text COLLATE "C" PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE CHECK (length(hash) = 32),
    operator   text COLLATE "C" NOT NULL REFERENCES operators,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

CREATE TABLE proposals (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    state       text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'approved', 'rejected')),
    proposer    text NOT NULL,
    proposed_at timestamptz NOT NULL DEFAULT now(),
    operation   jsonb NOT NULL,
    changes     jsonb NOT NULL,
    overrides   text[] NOT NULL,
    decider     text,
    decided_at  timestamptz,
    CHECK (state <> 'approved' OR decider <> proposer)
);

ALTER TABLE audit_log ADD approver text;
CREATE INDEX ON audit_log (subject, id);

ALTER TABLE engines ADD leaked_at timestamptz;

-- The canary's latest trial of each endpoint of each engine, and its counts.
CREATE TABLE canaries (
    pool     text COLLATE "C" NOT NULL,
    url      text COLLATE "C" NOT NULL,
    endpoint text NOT NULL,
    at       timestamptz NOT NULL,
    proxy    text,
    verdict  text NOT NULL,
    problem  text,
    trial    jsonb,
    isolated bigint NOT NULL,
    leaks    bigint NOT NULL,
    blind    bigint NOT NULL,
    -- Newest first: whether another group's prompt was faster than a fresh one.
    faster   boolean[] NOT NULL,
    PRIMARY KEY (pool, url, endpoint),
    FOREIGN KEY (pool, url) REFERENCES engines ON DELETE CASCADE
);
