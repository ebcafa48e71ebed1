//! Tenants, from their creation to the retirement of their id.

use saltgate_admin::{CloseTenant, DEFAULT_TIER, NewTenant, Page, Tenant, TenantChange, TenantStatus};
use saltgate_core::{catalog::Item, ids::TenantId, money::Money, time::UnixMs};
use serde_json::json;
use tokio_postgres::{Row, types::ToSql};

use super::{
    Edit, Error, Paging, Result, adapters, check, items, keys, limits, read_word, reservations, tiers,
};
use crate::db::{Client, Sql};

const MAX_REASON_BYTES: usize = 1000;

/// `$1` is this month.
async fn select(db: &Client, clauses: &'static str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Tenant>> {
    let own =
        limits::COLUMNS.split(", ").map(|name| format!("CASE WHEN t.{name} IS NOT NULL THEN '{name}' END"));
    let select = format!(
        "SELECT t.id, t.tier, t.padding, t.tester, t.status, t.created_at, {}, array_remove(ARRAY[{}], NULL) AS own_limits,
                b.balance, b.arrears, CASE WHEN b.month = $1 THEN b.month_spent ELSE 0 END AS month_spent
         FROM tenants t JOIN tiers r ON r.name = t.tier JOIN balances b ON b.tenant = t.id {clauses}",
        limits::IN_FORCE,
        own.collect::<Vec<_>>().join(", "),
    );
    db.query(&select, values).await?.iter().map(read).collect()
}

fn read(row: &Row) -> Result<Tenant> {
    let money = |name| row.try_get(name).map(|Sql::<Money>(amount)| amount);
    Ok(Tenant {
        id: row.try_get("id")?,
        tier: row.try_get("tier")?,
        padding: row.try_get("padding")?,
        tester: row.try_get("tester")?,
        status: read_word(row, "status")?,
        limits: limits::read(row)?,
        own_limits: row.try_get("own_limits")?,
        balance: money("balance")?,
        arrears: money("arrears")?,
        month_spent: money("month_spent")?,
        created_at: row.try_get("created_at")?,
    })
}

pub async fn get(db: &Client, id: &str, now: UnixMs) -> Result<Tenant> {
    let found = select(db, "WHERE t.id = $2", &[&Sql(now.month()), &id]).await?.pop();
    found.ok_or_else(|| Error::NotFound("tenant", id.into()))
}

pub async fn list(db: &Client, paging: &Paging, now: UnixMs) -> Result<Page<Tenant>> {
    let clauses = "WHERE t.id > $2 ORDER BY t.id LIMIT $3";
    let tenants = select(db, clauses, &[&Sql(now.month()), &paging.after_name(), &paging.fetch()]).await?;
    Ok(paging.page(tenants, |tenant| tenant.id.clone()))
}

pub async fn status(db: &Client, id: &str) -> Result<TenantStatus> {
    let row = db.query_opt("SELECT status FROM tenants WHERE id = $1", &[&id]).await?;
    read_word(&row.ok_or_else(|| Error::NotFound("tenant", id.into()))?, "status")
}

pub async fn ensure_open(db: &Client, id: &str) -> Result<()> {
    match status(db, id).await? {
        TenantStatus::Active | TenantStatus::Suspended => Ok(()),
        status => Err(Error::Conflict(format!("the tenant {id:?} is {}", status.as_str()))),
    }
}

pub async fn create(edit: &mut Edit, new: &NewTenant) -> Result<Tenant> {
    let id = new.id.parse::<TenantId>().map(|_| new.id.as_str())?;
    let tier =
        tiers::get(&edit.db, new.tier.as_deref().unwrap_or(DEFAULT_TIER)).await.map_err(Error::in_body)?;
    let insert =
        "INSERT INTO tenants (id, tier, padding, tester) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    if edit.db.execute(insert, &[&id, &tier.id, &new.padding, &new.tester]).await? == 0 {
        return Err(Error::Conflict(match status(&edit.db, id).await? {
            TenantStatus::Closed => format!("the tenant {id:?} was closed, and its id is never used again"),
            _ => format!("the tenant {id:?} exists already"),
        }));
    }
    limits::write(&edit.db, ("tenants", "id"), id, &new.limits).await?;
    edit.audit("tenant.create", Some(id), id, new).await?;
    announce(edit, id).await
}

pub async fn change(edit: &mut Edit, id: &str, change: &TenantChange) -> Result<Tenant> {
    ensure_open(&edit.db, id).await?;
    if matches!(change.status, Some(TenantStatus::Closing | TenantStatus::Closed)) {
        return Err(Error::Invalid(format!(
            "status is active or suspended; to close, POST /tenants/{id}/close"
        )));
    }
    if let Some(tier) = &change.tier {
        tiers::get(&edit.db, tier).await.map_err(Error::in_body)?;
    }
    let update = "UPDATE tenants
                  SET tier = coalesce($2, tier), padding = coalesce($3, padding), status = coalesce($4, status),
                      tester = coalesce($5, tester)
                  WHERE id = $1";
    let status = change.status.map(TenantStatus::as_str);
    edit.db.execute(update, &[&id, &change.tier, &change.padding, &status, &change.tester]).await?;
    limits::write(&edit.db, ("tenants", "id"), id, &change.limits).await?;
    edit.audit("tenant.change", Some(id), id, change).await?;
    announce(edit, id).await
}

/// Stops the tenant's traffic for good. A repeat only tells the proxies again.
pub async fn begin_closing(edit: &mut Edit, id: &str, close: &CloseTenant) -> Result<TenantStatus> {
    check::label("reason", &close.reason, MAX_REASON_BYTES)?;
    let update = "UPDATE tenants SET status = 'closing' WHERE id = $1 AND status IN ('active', 'suspended')";
    if edit.db.execute(update, &[&id]).await? > 0 {
        let revoked_keys = keys::revoke_all(edit, id).await?;
        reservations::release_all(edit, id).await?;
        adapters::delete_all(edit, id).await?;
        let detail = json!({"reason": close.reason, "revoked_keys": revoked_keys});
        edit.audit("tenant.close", Some(id), id, &detail).await?;
    }
    Ok(announce(edit, id).await?.status)
}

/// For a closing tenant whose usage is all settled.
pub async fn retire(edit: &mut Edit, id: &TenantId) -> Result<()> {
    let update =
        "UPDATE tenants SET status = 'closed', closed_at = now() WHERE id = $1 AND status = 'closing'";
    if edit.db.execute(update, &[&id.as_str()]).await? > 0 {
        let tenant = get(&edit.db, id.as_str(), edit.now).await?;
        let detail = json!({"balance": tenant.balance, "arrears": tenant.arrears});
        edit.audit("tenant.retire", Some(id.as_str()), id.as_str(), &detail).await?;
        edit.items.push(Item::RemoveTenant(id.clone()));
    }
    Ok(())
}

async fn announce(edit: &mut Edit, id: &str) -> Result<Tenant> {
    edit.items.extend(items::tenants(&edit.db, "t.id = $1", &[&id]).await?);
    get(&edit.db, id, edit.now).await
}
