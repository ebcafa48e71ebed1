//! LoRA adapters, each of one tenant.

use saltgate_admin::{Adapter, Model, NewAdapter, Page};
use saltgate_core::catalog::Item;
use serde_json::json;
use tokio_postgres::types::{Json, ToSql};

use super::{Edit, Error, Paging, Result, check, models, revisions, tenants};
use crate::db::Client;

/// Every proxy reads each engine's list of them every second.
const MAX_PER_BASE: usize = 1024;

pub(super) async fn select(
    db: &Client,
    clauses: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Adapter>> {
    let rows = db.query(&format!("SELECT * FROM adapters {clauses}"), values).await?;
    let adapters = rows.iter().map(|row| {
        Ok(Adapter {
            name: row.try_get("name")?,
            tenant: row.try_get("tenant")?,
            base: row.try_get("base")?,
            revision: row.try_get::<_, Json<_>>("revision")?.0,
            created_at: row.try_get("created_at")?,
            loaded_on: Vec::new(),
        })
    });
    adapters.collect()
}

pub(super) async fn of_base(db: &Client, base: &str) -> Result<Vec<Adapter>> {
    select(db, "WHERE base = $1 ORDER BY name", &[&base]).await
}

/// For a model that is about to be written. An adapter would be another tenant's way into a private model.
pub(super) async fn check_base(db: &Client, base: &Model) -> Result<()> {
    let strangers =
        select(db, "WHERE base = $1 AND tenant <> $2 LIMIT 1", &[&base.name, &base.owner]).await?;
    strangers.first().map_or(Ok(()), |Adapter { name, tenant, .. }| {
        Err(Error::Conflict(format!(
            "{tenant:?} has the adapter {name:?} on {:?}; delete that first",
            base.name
        )))
    })
}

async fn get(db: &Client, name: &str) -> Result<Adapter> {
    select(db, "WHERE name = $1", &[&name])
        .await?
        .pop()
        .ok_or_else(|| Error::NotFound("adapter", name.into()))
}

pub async fn list(db: &Client, paging: &Paging) -> Result<Page<Adapter>> {
    let adapters =
        select(db, "WHERE name > $1 ORDER BY name LIMIT $2", &[&paging.after_name(), &paging.fetch()])
            .await?;
    Ok(paging.page(adapters, |adapter| adapter.name.clone()))
}

pub async fn create(edit: &mut Edit, mut new: NewAdapter) -> Result<Adapter> {
    check::nameable("name", &new.name)?;
    models::check_free(&edit.db, &[&new.name], None).await?;
    tenants::ensure_open(&edit.db, &new.tenant).await.map_err(Error::in_body)?;
    let base = models::get(&edit.db, &new.base).await.map_err(Error::in_body)?;
    let fault = if !revisions::resolve(&edit.db, &mut new.revision).await?.is_adapter() {
        Some("the revision has no adapter_config.json".to_owned())
    } else if base.owner.as_ref().is_some_and(|owner| *owner != new.tenant) {
        Some(format!("{:?} is private to another tenant", base.name))
    } else if base.profiles.values().any(|profile| profile.lora.is_none()) {
        Some(format!("each profile of {:?} needs `lora`", base.name))
    } else {
        let is_full = of_base(&edit.db, &base.name).await?.len() >= MAX_PER_BASE;
        is_full.then(|| format!("a model has at most {MAX_PER_BASE} adapters"))
    };
    fault.map_or(Ok(()), |fault| Err(Error::Invalid(fault)))?;
    let insert = "INSERT INTO adapters (name, tenant, base, revision) VALUES ($1, $2, $3, $4)";
    edit.db.execute(insert, &[&new.name, &new.tenant, &new.base, &Json(&new.revision)]).await?;
    edit.audit("adapter.create", Some(&new.tenant), &new.name, &new).await?;
    models::announce(edit, &new.base).await?;
    get(&edit.db, &new.name).await
}

pub async fn delete(edit: &mut Edit, name: &str) -> Result<Adapter> {
    let adapter = get(&edit.db, name).await?;
    edit.db.execute("DELETE FROM adapters WHERE name = $1", &[&name]).await?;
    edit.audit("adapter.delete", Some(&adapter.tenant), name, &json!({"revision": adapter.revision})).await?;
    edit.items.push(Item::RemoveModel(name.into()));
    Ok(adapter)
}

pub(super) async fn delete_all(edit: &mut Edit, tenant: &str) -> Result<()> {
    for adapter in select(&edit.db, "WHERE tenant = $1", &[&tenant]).await? {
        delete(edit, &adapter.name).await?;
    }
    Ok(())
}
