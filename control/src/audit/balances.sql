-- A tenant has a balance or arrears, never both, so its rows decide each of the two.
SELECT format('tenant %s has balance %s and arrears %s, but credits %s and corrections %s less charges %s come to %s',
              tenant, coalesce(trim_scale(balance)::text, 'none'), coalesce(trim_scale(arrears)::text, 'none'),
              trim_scale(credited), trim_scale(corrected), trim_scale(charged), trim_scale(position))
FROM (
    SELECT tenant, sum(credit) AS credited, sum(correction) AS corrected, sum(charge) AS charged,
           sum(credit + correction - charge) AS position
    FROM (
        SELECT tenant, amount, 0, 0 FROM credits
        -- A record that named no real tenant is dismissed by a correction of zero.
        UNION ALL SELECT tenant, 0, amount, 0 FROM corrections WHERE amount <> 0
        UNION ALL SELECT tenant, 0, 0, sum(cost) FROM charges GROUP BY tenant
        UNION ALL SELECT id, 0, 0, 0 FROM tenants
        UNION ALL SELECT tenant, 0, 0, 0 FROM balances
    ) AS movements (tenant, credit, correction, charge)
    GROUP BY tenant
) AS sums
LEFT JOIN balances USING (tenant)
WHERE (balance, arrears) IS DISTINCT FROM (greatest(position, 0), greatest(-position, 0))
