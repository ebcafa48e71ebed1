//! Reads what tenants have and what they have spent.

use foldhash::HashMap;
use saltgate_admin::Reset;
use saltgate_core::ids::{KeyId, TenantId};
use tokio_postgres::Row;

use super::books::Books;
use crate::{
    db::{Error, Sql, Tx},
    grants::{Funds, KeySpend},
    leadership::Term,
};

/// Under the ledger's lock the journal stands still, and one statement sees rollups and their progress
/// at one instant.
const SEED_KEY: &str = "
    WITH charges AS (
        SELECT day, cost FROM rollups WHERE tenant = $1 AND key = $2
        UNION ALL SELECT (admitted_at AT TIME ZONE 'UTC')::date, cost FROM journal
            WHERE batch > (SELECT batch FROM rollup_progress) AND tenant = $1 AND key = $2
        UNION ALL SELECT (admitted_at AT TIME ZONE 'UTC')::date, -amount FROM corrections WHERE tenant = $1 AND key = $2
    ),
    latest AS (
        SELECT coalesce(date_trunc($3::text, max(day)::timestamp)::date, '1970-01-01') AS period FROM charges
    )
    INSERT INTO key_spend (tenant, key, unit, period, spent)
    SELECT $1, $2, $3, period, (SELECT coalesce(sum(cost), 0) FROM charges WHERE day >= period) FROM latest
    ON CONFLICT (tenant, key) DO UPDATE SET (unit, period, spent) = ($3, excluded.period, excluded.spent)
    RETURNING *";

/// The funds of every tenant that has had any, with all its tracked keys.
pub async fn load(term: &Term) -> Result<Vec<Funds>, Error> {
    let tx = term.snapshot().await?;
    let balances =
        "SELECT tenant, version, balance - arrears, month, month_spent FROM balances WHERE version > 0";
    let mut funds = by_tenant(&tx.query(balances, &[]).await?)?;
    add_keys(&mut funds, &tx.query("SELECT * FROM key_spend", &[]).await?)?;
    Ok(funds.into_values().collect())
}

/// Keeps the key's spend from now on, over its life or by period, starting from what it has been charged so far.
/// Call it in the transaction that gives the key a spend limit.
pub async fn track_key(
    tx: &Tx,
    tenant: &TenantId,
    key: &KeyId,
    reset: Option<Reset>,
) -> Result<Funds, Error> {
    let books = Books::open(tx).await?;
    let (tenant_id, unit) = (tenant.as_str(), reset.map(Reset::unit));
    let spend = tx.query(SEED_KEY, &[&tenant_id, &key.as_str(), &unit]).await?;
    let touch = "UPDATE balances SET version = $2 WHERE tenant = $1
                 RETURNING tenant, version, balance - arrears, month, month_spent";
    let mut funds = by_tenant(&tx.query(touch, &[&tenant_id, &books.batch]).await?)?;
    add_keys(&mut funds, &spend)?;
    funds.remove(tenant).ok_or_else(|| Error::Corrupt(format!("no balance for tenant {tenant}")))
}

/// From rows of tenant, version, balance less arrears, month and month's spend.
pub(super) fn by_tenant(rows: &[Row]) -> Result<HashMap<TenantId, Funds>, Error> {
    let read = |row: &Row| {
        let (Sql::<TenantId>(tenant), Sql(balance)) = (row.try_get(0)?, row.try_get(2)?);
        let (Sql(month), Sql(month_spent)) = (row.try_get(3)?, row.try_get(4)?);
        let version = row.try_get::<_, i64>(1)?.unsigned_abs();
        Ok((tenant.clone(), Funds { tenant, version, balance, month, month_spent, keys: Vec::new() }))
    };
    rows.iter().map(read).collect()
}

/// From rows of `key_spend`.
pub(super) fn add_keys(funds: &mut HashMap<TenantId, Funds>, rows: &[Row]) -> Result<(), Error> {
    for row in rows {
        let (Sql(key), Sql(spent), unit): (_, _, Option<&str>) =
            (row.try_get("key")?, row.try_get("spent")?, row.try_get("unit")?);
        let (reset, period) =
            (Reset::ALL.into_iter().find(|reset| Some(reset.unit()) == unit), row.try_get("period")?);
        if let Some(funds) = funds.get_mut(row.try_get::<_, &str>("tenant")?) {
            funds.keys.push((key, KeySpend { spent, until: reset.map(|reset| reset.after(period)) }));
        }
    }
    Ok(())
}
