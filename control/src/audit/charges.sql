-- Prices are per million tokens. Multiplying keeps the arithmetic exact, which dividing would not.
SELECT format('request %s of tenant %s was charged %s, but its tokens at its prices come to %s',
              request_id, tenant, trim_scale(cost), trim_scale(due))
FROM journal,
     LATERAL (SELECT ((prompt_tokens - cached_tokens) * price_input + cached_tokens * price_cached
                      + completion_tokens * price_output) * 0.000001) AS priced (due)
WHERE cost <> due

UNION ALL
SELECT format('request %s of tenant %s was charged for counts or at prices that cannot be true', request_id, tenant)
FROM journal
WHERE NOT (price_cached BETWEEN 0 AND price_input AND price_output >= 0)
   OR part = 0 AND NOT (cached_tokens BETWEEN 0 AND prompt_tokens
                        AND completion_tokens BETWEEN 0 AND fanout::numeric * max_tokens)
