//! Reads what tenants have and what they have spent.

use foldhash::HashMap;
use saltgate_core::ids::{KeyId, TenantId};
use tokio_postgres::Row;

use super::books::Books;
use crate::{
    db::{Error, Sql, Tx},
    grants::Funds,
    leadership::Term,
};

/// Under the ledger's lock the journal stands still, and one statement sees rollups and their progress
/// at one instant.
const SEED_KEY: &str = "
    INSERT INTO key_spend (tenant, key, spent)
    SELECT $1::text, $2::text,
          (SELECT coalesce(sum(cost), 0) FROM rollups WHERE tenant = $1 AND key = $2)
        + (SELECT coalesce(sum(cost), 0) FROM journal
           WHERE batch > (SELECT batch FROM rollup_progress) AND tenant = $1 AND key = $2)
        - (SELECT coalesce(sum(amount), 0) FROM corrections WHERE tenant = $1 AND key = $2)
    WHERE NOT EXISTS (SELECT FROM key_spend WHERE tenant = $1 AND key = $2)";

/// The funds of every tenant that has had any, with all its tracked keys.
pub async fn load(term: &Term) -> Result<Vec<Funds>, Error> {
    let tx = term.snapshot().await?;
    let balances =
        "SELECT tenant, version, balance - arrears, month, month_spent FROM balances WHERE version > 0";
    let mut funds = by_tenant(&tx.query(balances, &[]).await?)?;
    add_keys(&mut funds, &tx.query("SELECT tenant, key, spent FROM key_spend", &[]).await?)?;
    Ok(funds.into_values().collect())
}

/// Keeps the key's lifetime spend from now on, starting from all that it has been charged so far.
/// Call it in the transaction that gives the key a spend limit.
pub async fn track_key(tx: &Tx, tenant: &TenantId, key: &KeyId) -> Result<Funds, Error> {
    let books = Books::open(tx).await?;
    let (tenant_id, key_id) = (tenant.as_str(), key.as_str());
    tx.execute(SEED_KEY, &[&tenant_id, &key_id]).await?;
    let touch = "UPDATE balances SET version = $2 WHERE tenant = $1
                 RETURNING tenant, version, balance - arrears, month, month_spent";
    let mut funds = by_tenant(&tx.query(touch, &[&tenant_id, &books.batch]).await?)?;
    let spend = "SELECT tenant, key, spent FROM key_spend WHERE tenant = $1 AND key = $2";
    add_keys(&mut funds, &tx.query(spend, &[&tenant_id, &key_id]).await?)?;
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

/// From rows of tenant, key and spend.
pub(super) fn add_keys(funds: &mut HashMap<TenantId, Funds>, rows: &[Row]) -> Result<(), Error> {
    for row in rows {
        let (Sql(key), Sql(spent)) = (row.try_get(1)?, row.try_get(2)?);
        if let Some(funds) = funds.get_mut(row.try_get::<_, &str>(0)?) {
            funds.keys.push((key, spent));
        }
    }
    Ok(())
}
