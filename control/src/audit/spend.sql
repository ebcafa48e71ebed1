SELECT format('tenant %s is noted as having spent %s in %s, but it spent %s in %s',
              tenant, trim_scale(b.month_spent), to_char(b.month, 'YYYY-MM'),
              trim_scale(coalesce(latest.spent, 0)), coalesce(to_char(latest.month, 'YYYY-MM'), 'all'))
FROM balances b
LEFT JOIN (
    SELECT DISTINCT ON (tenant) tenant, date_trunc('month', day)::date AS month, sum(cost) AS spent
    FROM spending GROUP BY 1, 2 ORDER BY 1, 2 DESC
) AS latest USING (tenant)
WHERE b.month_spent <> coalesce(latest.spent, 0) OR b.month <> latest.month

UNION ALL
SELECT format('key %s of tenant %s is noted as having spent %s, but it spent %s',
              key, tenant, trim_scale(k.spent), trim_scale(coalesce(total, 0)))
FROM key_spend k
LEFT JOIN (
    SELECT tenant, key, sum(cost) AS total FROM spending JOIN key_spend USING (tenant, key)
    WHERE day >= period GROUP BY 1, 2
) AS sums USING (tenant, key)
WHERE k.spent <> coalesce(total, 0)

UNION ALL
SELECT format('key %s of tenant %s has a spend limit, but its spend is not kept', id, tenant)
FROM keys k
WHERE spend_limit IS NOT NULL AND NOT EXISTS (
    SELECT FROM key_spend s WHERE (s.tenant, s.key) = (k.tenant, k.id) AND unit IS NOT DISTINCT FROM
        CASE limit_reset WHEN 'daily' THEN 'day' WHEN 'weekly' THEN 'week' WHEN 'monthly' THEN 'month' END
)
