-- The log is a second witness: it catches an entry that was changed together with its balance.
SELECT format('the entry %s of tenant %s is for %s, but the audit log has %s', id, tenant,
              coalesce(trim_scale(entries.amount)::text, 'nothing'), coalesce(logged.amount::text, 'no row for it'))
FROM (SELECT tenant, id, amount FROM credits UNION ALL SELECT tenant, id, amount FROM corrections) AS entries
FULL JOIN (
    SELECT tenant, subject COLLATE "C" AS id, (detail ->> 'amount')::numeric AS amount FROM audit_log
    WHERE action IN ('credit.create', 'credit.reverse', 'request.refund', 'request.resolve', 'balance.pay_out',
                     'arrears.write_off')
) AS logged USING (tenant, id)
WHERE entries.amount IS DISTINCT FROM logged.amount
