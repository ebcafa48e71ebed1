SELECT format('the %s %s of tenant %s is for %s, but what it corrects comes to %s', replace(c.kind, '_', ' '),
              c.id, c.tenant, trim_scale(c.amount), coalesce(trim_scale(due)::text, 'nothing'))
FROM corrections c
LEFT JOIN quarantine q ON (q.request_id, q.tenant) = (c.request_id, c.tenant),
LATERAL (SELECT CASE c.kind
    WHEN 'credit_reversal' THEN (SELECT -amount FROM credits WHERE (tenant, id) = (c.tenant, c.credit_id))
    WHEN 'payout' THEN -abs(c.amount)
    WHEN 'write_off' THEN (
        SELECT -sum(amount) FROM arrears
        WHERE (tenant, cause, cause_id) = (c.tenant, 'correction', c.id) AND amount < 0
    )
    WHEN 'refund' THEN coalesce(
        (SELECT q.charged - amount FROM corrections WHERE request_id = q.request_id AND kind = 'resolution'),
        (SELECT sum(cost) FROM journal WHERE request_id = c.request_id AND tenant = c.tenant),
        -- Retention has dropped the request.
        (SELECT abs(c.amount) FROM ledger WHERE c.admitted_at < horizon)
    )
    WHEN 'resolution' THEN (
        SELECT q.charged - ((c.prompt_tokens - c.cached_tokens) * (prices ->> 'input')::numeric
                            + c.cached_tokens * (prices ->> 'cached')::numeric
                            + c.completion_tokens * (prices ->> 'output')::numeric) * 0.000001
        -- Postgres cannot read JSON that holds a NUL, and a record may be quarantined for just that.
        FROM (SELECT replace(q.record, '\u0000', '\u0001')::json -> 'prices') AS stamp (prices)
    )
END) AS corrected (due)
WHERE c.amount IS DISTINCT FROM due
