SELECT format('tenant %s owes %s, but the changes of its arrears come to %s',
              tenant, trim_scale(coalesce(b.arrears, 0)), trim_scale(coalesce(total, 0)))
FROM balances b FULL JOIN (SELECT tenant, sum(amount) AS total FROM arrears GROUP BY tenant) AS sums USING (tenant)
WHERE coalesce(b.arrears, 0) <> coalesce(total, 0)

UNION ALL
SELECT format('tenant %s paid off more arrears than it had, at change %s', tenant, id)
FROM (SELECT tenant, id, sum(amount) OVER (PARTITION BY tenant ORDER BY id) AS owed FROM arrears) AS steps
WHERE owed < 0

-- A change is all or part of what its cause took from the tenant, or gave it.
UNION ALL
SELECT format('the arrears of tenant %s changed by %s for the %s %s, which does not account for that',
              a.tenant, trim_scale(a.amount), a.cause, a.cause_id)
FROM arrears a,
     LATERAL (SELECT CASE a.cause
         WHEN 'credit' THEN (SELECT -amount FROM credits WHERE (tenant, id) = (a.tenant, a.cause_id))
         WHEN 'correction' THEN (SELECT -amount FROM corrections WHERE (tenant, id) = (a.tenant, a.cause_id))
         ELSE (SELECT CASE WHEN a.amount > 0 THEN max(cost) ELSE min(cost) END
               FROM journal WHERE request_id = a.cause_id::uuid AND tenant = a.tenant)
     END) AS cause (taken)
WHERE CASE WHEN taken IS NULL THEN a.cause <> 'charge' OR a.tenant NOT IN (SELECT tenant FROM retired)
           ELSE a.amount NOT BETWEEN SYMMETRIC 0 AND taken END
