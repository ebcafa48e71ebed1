-- Which daemon leads, and which proxies it must hear from.

CREATE TABLE leadership (
    singleton  boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    epoch      bigint NOT NULL,
    holder     uuid,
    expires_at timestamptz NOT NULL
);
INSERT INTO leadership (epoch, expires_at) VALUES (0, '-infinity');

-- Every write calls this first. The shared lock lasts as long as the transaction, and a takeover
-- needs it exclusively, so nothing of an old term commits once a new one has begun.
CREATE FUNCTION fence(term bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1935764596, 1);
    IF NOT EXISTS (SELECT FROM leadership WHERE epoch = term AND expires_at > clock_timestamp()) THEN
        RAISE EXCEPTION 'leadership term % has ended', term USING ERRCODE = 'SG001';
    END IF;
END $$;

-- The new epoch, or null while another daemon leads. It is one statement, so that a candidate
-- that is paused halfway holds no lock.
CREATE FUNCTION take_leadership(candidate uuid, lifetime_ms integer) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    term bigint;
BEGIN
    PERFORM FROM leadership WHERE expires_at <= clock_timestamp() OR holder = candidate FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- No timeout ends a transaction whose client was paused in the middle of a message.
    PERFORM pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND classid = 1935764596 AND objid = 1 AND objsubid = 2
          AND datname = current_database() AND usename = current_user;
    PERFORM pg_advisory_xact_lock(1935764596, 1);
    UPDATE leadership
        SET epoch = epoch + 1, holder = candidate,
            expires_at = clock_timestamp() + lifetime_ms * interval '1 ms'
        RETURNING epoch INTO term;
    RETURN term;
END $$;

-- One row for each run of a proxy.
CREATE TABLE roster (
    run                uuid PRIMARY KEY,
    proxy              uuid NOT NULL,
    name               text NOT NULL,
    master_fingerprint text NOT NULL,
    joined_at          timestamptz NOT NULL DEFAULT now(),
    lapsed_at          timestamptz,
    -- All its open requests as one JSON value: a row for each would cost far more write-ahead log.
    checkpoint         text
);
