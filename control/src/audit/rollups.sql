SELECT format('the rollup of tenant %s, key %s and model %s on %s has %s, but the journal has %s', tenant, key, model,
              day, coalesce(stored.sums::text, 'no row'), coalesce(summed.sums::text, 'no row'))
FROM (
    SELECT tenant, day, key, model, price_input, price_output, price_cached,
           ARRAY[requests, prompt_tokens, cached_tokens, completion_tokens, trim_scale(cost)] AS sums
    FROM rollups WHERE day >= (SELECT horizon::date FROM ledger)
) AS stored
FULL JOIN (
    SELECT tenant, admitted_at::date AS day, key, model, price_input, price_output, price_cached,
           ARRAY[sum((part = 0)::integer), sum(prompt_tokens), sum(cached_tokens), sum(completion_tokens),
                 trim_scale(sum(cost))] AS sums
    FROM journal WHERE batch <= (SELECT batch FROM rollup_progress)
    GROUP BY 1, 2, 3, 4, 5, 6, 7
) AS summed USING (tenant, day, key, model, price_input, price_output, price_cached)
WHERE stored.sums IS DISTINCT FROM summed.sums

-- This still holds once the journal's rows are gone.
UNION ALL
SELECT format('the rollup of tenant %s, key %s and model %s on %s costs %s, but its tokens at its prices come to %s',
              tenant, key, model, day, trim_scale(cost), trim_scale(due))
FROM rollups,
     LATERAL (SELECT ((prompt_tokens - cached_tokens) * price_input + cached_tokens * price_cached
                      + completion_tokens * price_output) * 0.000001) AS priced (due)
WHERE cost <> due

UNION ALL
SELECT format('the rollups claim to reach batch %s, but the ledger is at %s', done.batch, ledger.batch)
FROM rollup_progress done, ledger WHERE done.batch > ledger.batch
