WITH
-- Days whose journal rows retention has dropped.
retired AS NOT MATERIALIZED (
    SELECT * FROM rollups WHERE day < (SELECT horizon::date FROM ledger)
),
-- Every charge ever made, once.
charges AS NOT MATERIALIZED (
    SELECT tenant, key, admitted_at::date AS day, (part = 0)::integer AS requests, cost FROM journal
    UNION ALL
    SELECT tenant, key, day, requests, cost FROM retired
),
-- What counts against budgets and key limits: charges, net of the corrections to them.
spending AS NOT MATERIALIZED (
    SELECT tenant, key, day, cost FROM charges
    UNION ALL
    SELECT tenant, key, admitted_at::date, -amount FROM corrections WHERE request_id IS NOT NULL
)
