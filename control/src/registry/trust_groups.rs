//! Trust groups: sets of one tenant's keys that share a prompt cache.

use saltgate_admin::{NewTrustGroup, Page, TrustGroup};
use saltgate_core::ids::TrustGroupId;
use serde_json::json;
use tokio_postgres::Row;

use super::{Edit, Error, Paging, Result, items, tenants};
use crate::db::Client;

fn read(row: &Row) -> Result<TrustGroup> {
    Ok(TrustGroup {
        id: row.try_get("id")?,
        tenant: row.try_get("tenant")?,
        generation: row.try_get("generation").map(i32::unsigned_abs)?,
        created_at: row.try_get("created_at")?,
    })
}

pub async fn list(db: &Client, tenant: &str, paging: &Paging) -> Result<Page<TrustGroup>> {
    tenants::status(db, tenant).await?;
    let select = "SELECT * FROM trust_groups WHERE tenant = $1 AND id > $2 ORDER BY id LIMIT $3";
    let rows = db.query(select, &[&tenant, &paging.after_name(), &paging.fetch()]).await?;
    Ok(paging.page(rows.iter().map(read).collect::<Result<_>>()?, |group: &TrustGroup| group.id.clone()))
}

pub async fn create(edit: &mut Edit, tenant: &str, new: &NewTrustGroup) -> Result<TrustGroup> {
    tenants::ensure_open(&edit.db, tenant).await?;
    let id = new.id.clone().unwrap_or_else(|| format!("group-{:016x}", rand::random::<u64>()));
    let group = insert(&edit.db, tenant, &id.parse()?).await?;
    edit.audit("trust_group.create", Some(tenant), &id, new).await?;
    Ok(group)
}

/// The id goes into the salt, so no two groups may ever have the same, whoever their tenants.
pub(super) async fn insert(db: &Client, tenant: &str, id: &TrustGroupId) -> Result<TrustGroup> {
    let insert = "INSERT INTO trust_groups (id, tenant) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING *";
    let row = db.query_opt(insert, &[&id.as_str(), &tenant]).await?;
    read(&row.ok_or_else(|| {
        Error::Conflict(format!("the trust group \"{id}\" exists already; ids are unique across all tenants"))
    })?)
}

pub(super) async fn ensure_owned(db: &Client, tenant: &str, id: &str) -> Result<()> {
    let select = "SELECT FROM trust_groups WHERE tenant = $1 AND id = $2";
    match db.query_opt(select, &[&tenant, &id]).await? {
        Some(_) => Ok(()),
        None => Err(Error::Invalid(format!("the tenant {tenant:?} has no trust group {id:?}"))),
    }
}

/// Each rotation costs the group its cache, so there are only so many in an hour.
pub async fn rotate(edit: &mut Edit, id: &str, most_per_hour: u32) -> Result<TrustGroup> {
    let recent = "SELECT at + interval '1 hour' FROM audit_log
                  WHERE subject = $1 AND action = 'trust_group.rotate' AND at > now() - interval '1 hour'
                  ORDER BY id DESC OFFSET $2 LIMIT 1";
    if let Some(row) = edit.db.query_opt(recent, &[&id, &(i64::from(most_per_hour) - 1)]).await? {
        return Err(Error::TooOften(format!(
            "the trust group {id:?} has had its {most_per_hour} rotations of this hour, and may have another at {:.0}; \
             to cut off its cache now, revoke its keys",
            row.try_get::<_, jiff::Timestamp>(0)?
        )));
    }
    let update = "UPDATE trust_groups SET generation = generation + 1 WHERE id = $1 RETURNING *";
    let row = edit.db.query_opt(update, &[&id]).await?;
    let group = read(&row.ok_or_else(|| Error::NotFound("trust group", id.into()))?)?;
    edit.audit("trust_group.rotate", Some(&group.tenant), id, &json!({"generation": group.generation}))
        .await?;
    edit.items.extend(items::keys(&edit.db, "k.trust_group = $1", &[&id]).await?);
    Ok(group)
}
