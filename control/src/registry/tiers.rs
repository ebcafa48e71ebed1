//! Tiers: an engine priority, a weight, and the limits of tenants that set none of their own.

use saltgate_admin::{DEFAULT_TIER, LimitsChange, NewTier, Page, Tier, TierChange};
use saltgate_core::ids::TenantId;
use tokio_postgres::Row;

use super::{Edit, Error, Paging, Result, check, items, limits};
use crate::db::Client;

const MAX_WEIGHT: i32 = 1000;

fn read(row: &Row) -> Result<Tier> {
    let weight = row.try_get("weight").map(i32::unsigned_abs)?;
    Ok(Tier {
        id: row.try_get("name")?,
        priority: row.try_get("priority")?,
        weight,
        limits: limits::read(row)?,
    })
}

pub async fn get(db: &Client, id: &str) -> Result<Tier> {
    let row = db.query_opt("SELECT * FROM tiers WHERE name = $1", &[&id]).await?;
    read(&row.ok_or_else(|| Error::NotFound("tier", id.into()))?)
}

pub async fn list(db: &Client, paging: &Paging) -> Result<Page<Tier>> {
    let select = "SELECT * FROM tiers WHERE name > $1 ORDER BY name LIMIT $2";
    let rows = db.query(select, &[&paging.after_name(), &paging.fetch()]).await?;
    Ok(paging.page(rows.iter().map(read).collect::<Result<_>>()?, |tier: &Tier| tier.id.clone()))
}

pub async fn create(edit: &mut Edit, new: &NewTier) -> Result<Tier> {
    if new.id.parse::<TenantId>().is_err() {
        return Err(Error::Invalid(
            "a tier id takes 1 to 64 letters, digits, '.', '_', '-' or '@', and starts with a letter or digit"
                .into(),
        ));
    }
    let columns = limits::COLUMNS;
    let insert = format!(
        "INSERT INTO tiers (name, priority, weight, {columns})
         SELECT $1, priority, weight, {columns} FROM tiers WHERE name = $2 ON CONFLICT DO NOTHING"
    );
    if edit.db.execute(&insert, &[&new.id, &DEFAULT_TIER]).await? == 0 {
        return Err(Error::Conflict(format!("the tier {:?} exists already", new.id)));
    }
    edit.audit("tier.create", None, &new.id, new).await?;
    set(edit, &new.id, (new.priority, new.weight), &new.limits).await
}

pub async fn change(edit: &mut Edit, id: &str, change: &TierChange) -> Result<Tier> {
    let tier = set(edit, id, (change.priority, change.weight), &change.limits).await?;
    edit.audit("tier.change", None, id, change).await?;
    edit.items.extend(items::tenants(&edit.db, "t.tier = $1", &[&id]).await?);
    Ok(tier)
}

async fn set(
    edit: &Edit,
    id: &str,
    (priority, weight): (Option<i32>, Option<u32>),
    change: &LimitsChange,
) -> Result<Tier> {
    if limits::clears_any(change) {
        return Err(Error::Invalid("a tier's limits may not be null: every limit is finite".into()));
    }
    let weight = weight.map(|weight| check::within("weight", weight, 1..=MAX_WEIGHT)).transpose()?;
    let update =
        "UPDATE tiers SET priority = coalesce($2, priority), weight = coalesce($3, weight) WHERE name = $1";
    edit.db.execute(update, &[&id, &priority, &weight]).await?;
    limits::write(&edit.db, ("tiers", "name"), id, change).await?;
    get(&edit.db, id).await
}
