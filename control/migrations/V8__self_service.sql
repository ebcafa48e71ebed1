-- What tenants set and read about their own keys and requests.

ALTER TABLE keys
    ADD limit_reset text CHECK (limit_reset IN ('daily', 'weekly', 'monthly')),
    ADD disabled    boolean NOT NULL DEFAULT false,
    ADD updated_at  timestamptz;

-- With a unit, `spent` counts only the latest day, week or month in which a charge was admitted.
ALTER TABLE key_spend
    ADD unit   text CHECK (unit IN ('day', 'week', 'month')),
    ADD period date NOT NULL DEFAULT '1970-01-01';

-- Null in older rows.
ALTER TABLE journal ADD streamed boolean, ADD finish text;

-- The sums of one key need not read those of its whole tenant.
CREATE INDEX ON rollups (key, day);
