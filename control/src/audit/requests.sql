-- The journal's key includes the time of admission, so it alone does not rule these out.
SELECT format('request %s has %s rows of part %s', request_id, count(*), part)
FROM journal GROUP BY request_id, part HAVING count(*) > 1

UNION ALL
SELECT format('request %s of tenant %s has a later part that completes no checkpoint of it',
              late.request_id, late.tenant)
FROM journal late
WHERE late.part <> 0 AND NOT EXISTS (
    SELECT FROM journal first
    WHERE first.request_id = late.request_id AND first.part = 0 AND first.swept AND late.part = 1
      AND (first.admitted_at, first.tenant, first.key, first.price_input, first.price_output, first.price_cached)
        = (late.admitted_at, late.tenant, late.key, late.price_input, late.price_output, late.price_cached)
      AND first.cached_tokens + late.cached_tokens BETWEEN 0 AND first.prompt_tokens + late.prompt_tokens
      AND first.completion_tokens + late.completion_tokens >= 0
)

UNION ALL
SELECT format('request %s of tenant %s lies in a month that the rollups already stand for', request_id, tenant)
FROM journal WHERE admitted_at < (SELECT horizon FROM ledger)

UNION ALL
SELECT format('quarantined request %s is noted as charged %s, but the journal holds %s',
              q.request_id, trim_scale(q.charged), trim_scale(held))
FROM quarantine q,
     LATERAL (SELECT coalesce(sum(cost), 0) FROM journal j WHERE j.request_id = q.request_id) AS journaled (held)
WHERE q.charged <> held AND q.admitted_at >= (SELECT horizon FROM ledger)
