-- Money. A tenant's position is its balance less its arrears, and always equals
-- its credits, plus its corrections, less its charges.

-- One row. Every transaction that moves money updates it first, so they cannot deadlock, and
-- their batch numbers commit in order.
CREATE TABLE ledger (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    batch     bigint NOT NULL,
    -- The journal holds nothing admitted before this, and takes nothing. Only rollups remain.
    horizon   timestamptz NOT NULL
);
INSERT INTO ledger (batch, horizon) VALUES (0, '2020-01-01 00:00Z');

-- The spare room in each page keeps updates out of the index.
CREATE TABLE balances (
    tenant      text COLLATE "C" PRIMARY KEY REFERENCES tenants,
    -- The last batch that changed this row.
    version     bigint NOT NULL DEFAULT 0,
    -- The latest month in which a charge was admitted, and the net charges of that month.
    month       date NOT NULL DEFAULT '1970-01-01',
    month_spent numeric NOT NULL DEFAULT 0,
    balance     numeric NOT NULL DEFAULT 0,
    arrears     numeric NOT NULL DEFAULT 0,
    CONSTRAINT never_negative CHECK (balance >= 0 AND arrears >= 0)
) WITH (fillfactor = 40);

CREATE FUNCTION open_balance() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO balances (tenant) VALUES (NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER open_balance AFTER INSERT ON tenants FOR EACH ROW EXECUTE FUNCTION open_balance();

-- Lifetime net charges, kept only for keys that have had a spend limit.
CREATE TABLE key_spend (
    tenant text COLLATE "C" NOT NULL,
    key    text COLLATE "C" NOT NULL,
    spent  numeric NOT NULL,
    PRIMARY KEY (tenant, key)
) WITH (fillfactor = 40);

CREATE TABLE credits (
    tenant     text COLLATE "C" NOT NULL REFERENCES balances,
    id         text COLLATE "C" NOT NULL,
    amount     numeric NOT NULL CHECK (amount > 0),
    reason     text,
    batch      bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, id)
);

-- The tenant is no foreign key: a quarantined record may name one that does not exist.
CREATE TABLE corrections (
    tenant            text COLLATE "C" NOT NULL,
    id                text COLLATE "C" NOT NULL,
    kind              text NOT NULL
                      CHECK (kind IN ('refund', 'credit_reversal', 'payout', 'write_off', 'resolution')),
    -- What it adds to the tenant's position.
    amount            numeric NOT NULL,
    reason            text NOT NULL,
    -- Of a reversal.
    credit_id         text COLLATE "C",
    -- Of a refund or a resolution, which also move the key's and the month's spend.
    request_id        uuid,
    key               text COLLATE "C",
    admitted_at       timestamptz,
    -- Of a resolution, whose amount is quarantine.charged less these at the record's prices.
    prompt_tokens     bigint,
    cached_tokens     bigint,
    completion_tokens bigint,
    batch             bigint NOT NULL,
    created_at        timestamptz NOT NULL,
    PRIMARY KEY (tenant, id),
    UNIQUE (request_id, kind),
    UNIQUE (tenant, credit_id),
    FOREIGN KEY (tenant, credit_id) REFERENCES credits
);

-- Each change of a tenant's arrears: positive when it could not pay, negative when drained or written off.
CREATE TABLE arrears (
    id         bigint GENERATED ALWAYS AS IDENTITY,
    tenant     text COLLATE "C" NOT NULL,
    amount     numeric NOT NULL,
    cause      text NOT NULL CHECK (cause IN ('charge', 'credit', 'correction')),
    -- The id of the request, credit or correction.
    cause_id   text NOT NULL,
    batch      bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, id)
);

-- A row is the charge. Part 0 is the request as first settled. If that was swept from a
-- checkpoint, part 1 is the proxy's own record of it, with signed differences for the three token
-- counts, window_tokens and cost.
CREATE TABLE journal (
    request_id        uuid NOT NULL,
    run               uuid NOT NULL,
    admitted_at       timestamptz NOT NULL,
    settled_at        timestamptz NOT NULL,
    batch             bigint NOT NULL,
    prompt_tokens     bigint NOT NULL,
    cached_tokens     bigint NOT NULL,
    completion_tokens bigint NOT NULL,
    window_tokens     bigint NOT NULL,
    fanout            bigint NOT NULL,
    max_tokens        bigint NOT NULL,
    duration_ms       bigint NOT NULL,
    ttft_ms           bigint,
    part              smallint NOT NULL,
    swept             boolean NOT NULL,
    estimated         boolean NOT NULL,
    degraded          boolean NOT NULL,
    tenant            text COLLATE "C" NOT NULL,
    key               text COLLATE "C" NOT NULL,
    model             text COLLATE "C" NOT NULL,
    tier              text NOT NULL,
    endpoint          text NOT NULL,
    outcome           text NOT NULL,
    -- Per million tokens, as stamped at admission.
    price_input       numeric NOT NULL,
    price_output      numeric NOT NULL,
    price_cached      numeric NOT NULL,
    cost              numeric NOT NULL,
    PRIMARY KEY (request_id, part, admitted_at)
) PARTITION BY RANGE (admitted_at);
CREATE INDEX ON journal (tenant, admitted_at);
CREATE INDEX ON journal (batch);

-- Attaching, unlike CREATE TABLE ... PARTITION OF, does not wait for readers of the journal.
CREATE FUNCTION open_journal_month(month date) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := 'journal_' || to_char(month, 'YYYY_MM');
BEGIN
    IF to_regclass(name) IS NULL THEN
        EXECUTE format('CREATE TABLE %I (LIKE journal)', name);
        EXECUTE format('CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON %I
                        FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()', name);
        EXECUTE format('ALTER TABLE journal ATTACH PARTITION %I FOR VALUES FROM (%L) TO (%L)', name,
                       month::timestamp AT TIME ZONE 'UTC', (month + interval '1 month') AT TIME ZONE 'UTC');
    END IF;
END $$;

-- Records that cannot be charged as they stand. One is open until a resolution names it.
-- Retention never touches this table.
CREATE TABLE quarantine (
    request_id     uuid PRIMARY KEY,
    admitted_at    timestamptz NOT NULL,
    tenant         text COLLATE "C" NOT NULL,
    reason         text NOT NULL,
    -- The record as JSON. It is text because jsonb refuses some strings.
    record         text NOT NULL,
    -- What the journal holds for the request from a checkpoint.
    charged        numeric NOT NULL,
    batch          bigint NOT NULL,
    quarantined_at timestamptz NOT NULL
);
CREATE INDEX ON quarantine (tenant, admitted_at);

-- Sums of the journal's rows up to rollup_progress.batch, by UTC day of admission. Prices are part
-- of the key, so that an invoice and its audit outlive the rows.
CREATE TABLE rollups (
    tenant            text COLLATE "C" NOT NULL,
    day               date NOT NULL,
    key               text COLLATE "C" NOT NULL,
    model             text COLLATE "C" NOT NULL,
    price_input       numeric NOT NULL,
    price_output      numeric NOT NULL,
    price_cached      numeric NOT NULL,
    -- Rows of part 0.
    requests          bigint NOT NULL,
    prompt_tokens     bigint NOT NULL,
    cached_tokens     bigint NOT NULL,
    completion_tokens bigint NOT NULL,
    cost              numeric NOT NULL,
    PRIMARY KEY (tenant, day, key, model, price_input, price_output, price_cached)
) WITH (fillfactor = 70);

CREATE TABLE rollup_progress (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    batch     bigint NOT NULL
);
INSERT INTO rollup_progress (batch) VALUES (0);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON journal
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON quarantine
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON credits
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON corrections
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON arrears
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
