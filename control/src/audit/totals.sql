SELECT (SELECT count(*) FROM tenants) AS tenants,
       coalesce(sum(requests), 0)::bigint AS requests,
       (SELECT count(*) FROM quarantine q WHERE NOT EXISTS (
           SELECT FROM corrections c WHERE c.request_id = q.request_id AND c.kind = 'resolution'
       )) AS quarantined_requests,
       (SELECT trim_scale(coalesce(sum(amount), 0))::text FROM credits) AS credits,
       (SELECT trim_scale(coalesce(sum(amount), 0))::text FROM corrections) AS corrections,
       trim_scale(coalesce(sum(cost), 0))::text AS charges,
       (SELECT trim_scale(coalesce(sum(balance), 0))::text FROM balances) AS balances,
       (SELECT trim_scale(coalesce(sum(arrears), 0))::text FROM balances) AS arrears
FROM charges
