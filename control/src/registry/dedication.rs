//! Dedicated pools, which one tenant alone can see or reach.

use std::collections::BTreeSet;

use saltgate_admin::{Model, Pool};

use super::{Error, Result, models, tenants};
use crate::db::Client;

const MAX_MODELS: usize = 64;

pub(super) async fn write(db: &Client, pool: &str, owner: Option<&str>, names: &[String]) -> Result<()> {
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    if names.len() > MAX_MODELS {
        return Err(Error::Invalid(format!("models holds at most {MAX_MODELS} names")));
    }
    match owner {
        Some(owner) => drop(tenants::status(db, owner).await.map_err(Error::in_body)?),
        None if names.is_empty() => {}
        None => return Err(Error::Invalid("models is only for a pool that has an owner".into())),
    }
    for name in &names {
        models::get(db, name).await.map_err(Error::in_body)?;
    }
    db.execute("UPDATE pools SET owner = $2, models = $3 WHERE id = $1", &[&pool, &owner, &names]).await?;
    Ok(())
}

/// For a pool as a change has left it.
pub(super) async fn check(db: &Client, pool: &Pool) -> Result<()> {
    let (id, owner) = (&pool.id, &pool.owner);
    let shared_engine = "
        SELECT other.url, other.pool FROM engines own
        JOIN engines other ON other.url = own.url AND other.pool <> own.pool JOIN pools ON id = other.pool
        WHERE own.pool = $1 AND owner IS DISTINCT FROM $2 LIMIT 1";
    if let Some(row) = db.query_opt(shared_engine, &[id, owner]).await? {
        let (url, other): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
        return Err(Error::Conflict(format!(
            "the engine at {url} is also in the pool {other:?}, and a dedicated engine serves no other tenant"
        )));
    }
    let Some(owner) = owner else { return Ok(()) };
    for name in &pool.models {
        let class = models::get(db, name).await?.class;
        if class != pool.class {
            return Err(Error::Conflict(format!("{name:?} needs a pool of the class {}", class.as_str())));
        }
    }
    if let Some(held) = pool.reservations.first() {
        return Err(Error::Conflict(format!(
            "a dedicated pool takes no reservation, and {:?} would have one in {id:?}",
            held.tenant
        )));
    }
    let stranger = "SELECT name FROM models WHERE pool = $1 AND owner IS DISTINCT FROM $2 LIMIT 1";
    if let Some(row) = db.query_opt(stranger, &[id, owner]).await? {
        return Err(not_private(row.try_get(0)?, id, owner));
    }
    let twin = "SELECT id FROM pools WHERE id <> $1 AND owner = $2 AND models && $3 LIMIT 1";
    if let Some(row) = db.query_opt(twin, &[id, owner, &pool.models]).await? {
        let other: &str = row.try_get(0)?;
        return Err(Error::Conflict(format!(
            "the pool {other:?} already runs one of these models for {owner:?}"
        )));
    }
    Ok(())
}

/// For a pool that its owner is about to lose.
pub(super) fn check_left_behind(pool: &Pool) -> Result<()> {
    let Some(model) = pool.models.first() else { return Ok(()) };
    Err(Error::Conflict(format!(
        "the pool {:?} runs {model:?} for its owner, who would be sent to a shared pool; clear its models first",
        pool.id
    )))
}

/// For a model that is about to be written, and its pool.
pub(super) fn check_model(model: &Model, pool: &Pool) -> Result<()> {
    match &pool.owner {
        Some(owner) if model.owner != pool.owner => Err(not_private(&model.name, &pool.id, owner)),
        _ => Ok(()),
    }
}

/// For a model that is about to be deleted.
pub(super) async fn check_unlisted(db: &Client, name: &str) -> Result<()> {
    let Some(row) = db.query_opt("SELECT id FROM pools WHERE $1 = ANY(models) LIMIT 1", &[&name]).await?
    else {
        return Ok(());
    };
    let pool: &str = row.try_get(0)?;
    Err(Error::Conflict(format!(
        "the dedicated pool {pool:?} runs {name:?}; take it out of that pool's models first"
    )))
}

fn not_private(model: &str, pool: &str, owner: &str) -> Error {
    Error::Conflict(format!(
        "the model {model:?} would run in the dedicated pool {pool:?}, so its owner must be {owner:?}"
    ))
}
