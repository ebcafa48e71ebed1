-- Who may call, which models there are, and where they run.

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'rows of % are only ever appended', TG_TABLE_NAME USING ERRCODE = 'restrict_violation';
END $$;

CREATE TABLE tiers (
    name               text COLLATE "C" PRIMARY KEY,
    -- The engine serves lower numbers first.
    priority           integer NOT NULL,
    rpm                bigint NOT NULL CHECK (rpm BETWEEN 0 AND 1000000000000),
    tpm                bigint NOT NULL CHECK (tpm BETWEEN 0 AND 1000000000000),
    streams            bigint NOT NULL CHECK (streams BETWEEN 0 AND 1000000000000),
    monthly_budget     numeric NOT NULL CHECK (monthly_budget >= 0),
    max_context_tokens integer NOT NULL CHECK (max_context_tokens > 0),
    max_n              integer NOT NULL CHECK (max_n > 0)
);

INSERT INTO tiers VALUES
    ('shared',    2,   6000,   10000000,   256,    10000, 1048576,  16),
    ('reserved',  1,  60000,  100000000,  2048,   100000, 1048576,  64),
    ('dedicated', 0, 600000, 1000000000, 16384,  1000000, 1048576, 128);

-- A closed tenant keeps its row, so that its id is never used again.
CREATE TABLE tenants (
    id                 text COLLATE "C" PRIMARY KEY,
    tier               text COLLATE "C" NOT NULL DEFAULT 'shared' REFERENCES tiers,
    status             text NOT NULL DEFAULT 'active'
                       CHECK (status IN ('active', 'suspended', 'closing', 'closed')),
    padding            boolean NOT NULL DEFAULT false,
    -- A null limit is the tier's.
    rpm                bigint CHECK (rpm BETWEEN 0 AND 1000000000000),
    tpm                bigint CHECK (tpm BETWEEN 0 AND 1000000000000),
    streams            bigint CHECK (streams BETWEEN 0 AND 1000000000000),
    monthly_budget     numeric CHECK (monthly_budget >= 0),
    max_context_tokens integer CHECK (max_context_tokens > 0),
    max_n              integer CHECK (max_n > 0),
    created_at         timestamptz NOT NULL DEFAULT now(),
    closed_at          timestamptz
);

CREATE TABLE trust_groups (
    id         text COLLATE "C" PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants,
    generation integer NOT NULL DEFAULT 1 CHECK (generation > 0),
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant, id)
);

CREATE TABLE keys (
    id          text COLLATE "C" PRIMARY KEY,
    hash        bytea NOT NULL UNIQUE CHECK (length(hash) = 32),
    tenant      text COLLATE "C" NOT NULL REFERENCES tenants,
    trust_group text COLLATE "C" NOT NULL,
    name        text,
    scopes      text[] NOT NULL DEFAULT '{chat,completions}',
    expires_at  timestamptz,
    spend_limit numeric CHECK (spend_limit >= 0),
    created_at  timestamptz NOT NULL DEFAULT now(),
    revoked_at  timestamptz,
    -- No trust group, and so no prompt cache, can span tenants.
    FOREIGN KEY (tenant, trust_group) REFERENCES trust_groups (tenant, id)
);
CREATE INDEX ON keys (tenant, id);
CREATE INDEX ON keys (trust_group);

CREATE TABLE tokenizers (
    digest     text COLLATE "C" PRIMARY KEY,
    bundle     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE pools (
    id         text COLLATE "C" PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE engines (
    pool     text COLLATE "C" NOT NULL REFERENCES pools ON DELETE CASCADE,
    url      text COLLATE "C" NOT NULL,
    draining boolean NOT NULL DEFAULT false,
    PRIMARY KEY (pool, url)
);

CREATE TABLE models (
    name                  text COLLATE "C" PRIMARY KEY,
    aliases               text[] NOT NULL DEFAULT '{}',
    pool                  text COLLATE "C" NOT NULL REFERENCES pools,
    owner                 text COLLATE "C" REFERENCES tenants,
    tokenizer             text COLLATE "C" NOT NULL REFERENCES tokenizers,
    -- The hub name or folder that it was loaded from.
    tokenizer_source      text NOT NULL,
    context_tokens        integer NOT NULL CHECK (context_tokens > 0),
    max_output_tokens     integer NOT NULL CHECK (max_output_tokens > 0),
    default_output_tokens integer NOT NULL CHECK (default_output_tokens > 0),
    max_n                 integer NOT NULL CHECK (max_n > 0),
    vision                boolean NOT NULL DEFAULT false,
    suffix                boolean NOT NULL DEFAULT false,
    template_kwargs       text[] NOT NULL DEFAULT '{}',
    created_at            timestamptz NOT NULL DEFAULT now()
);

-- Per million tokens.
CREATE TABLE prices (
    model        text COLLATE "C" NOT NULL REFERENCES models ON DELETE CASCADE,
    effective_at timestamptz NOT NULL,
    input        numeric NOT NULL CHECK (input BETWEEN 0 AND 1000000),
    output       numeric NOT NULL CHECK (output BETWEEN 0 AND 1000000),
    cached       numeric NOT NULL CHECK (cached BETWEEN 0 AND input),
    PRIMARY KEY (model, effective_at)
);

CREATE TABLE audit_log (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at      timestamptz NOT NULL DEFAULT now(),
    actor   text NOT NULL,
    action  text NOT NULL,
    subject text NOT NULL,
    tenant  text COLLATE "C",
    detail  jsonb NOT NULL DEFAULT '{}'
);
CREATE INDEX ON audit_log (tenant, id);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_log
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
