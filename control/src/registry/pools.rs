//! Pools: their settings, and what must hold of one after any change.

use saltgate_admin::{Claim, Demand, Engine, NewPool, Page, Pool, PoolChange, PoolCondition, Sizing};
use saltgate_core::{catalog::Item, ids::PoolId};
use serde_json::json;
use tokio_postgres::{
    Row,
    types::{Json, ToSql},
};

use super::{
    Edit, Error, Paging, Result, check, dedication, engines, items, read_word, reservations, scaling,
};
use crate::db::Client;

/// Every change of a pool sends all its engines to every proxy.
const MAX_ENGINES: usize = 4096;

/// What proxies and engines report is not stored, and is left empty.
pub(crate) async fn select(
    db: &Client,
    clauses: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Pool>> {
    let select = format!(
        "SELECT *, ARRAY(SELECT url FROM engines WHERE pool = id ORDER BY url) AS urls,
                ARRAY(SELECT draining FROM engines WHERE pool = id ORDER BY url) AS draining,
                ARRAY(SELECT leaked_at FROM engines WHERE pool = id ORDER BY url) AS leaks, {}
         FROM pools {clauses}",
        reservations::COLUMNS
    );
    db.query(&select, values).await?.iter().map(read).collect()
}

fn read(row: &Row) -> Result<Pool> {
    let (urls, draining): (Vec<String>, Vec<bool>) = (row.try_get("urls")?, row.try_get("draining")?);
    let leaks: Vec<Option<jiff::Timestamp>> = row.try_get("leaks")?;
    let engine = |((url, draining), leaked_at)| Engine {
        url,
        draining,
        leaked_at,
        proxies: vec![],
        gauges: None,
        metrics_problem: None,
    };
    let number = |column| row.try_get::<_, Option<i32>>(column).map(|number| number.map(i32::unsigned_abs));
    let kv_tokens = row.try_get::<_, Option<i64>>("kv_tokens")?.map(i64::unsigned_abs);
    let sizing = row.try_get::<_, Option<Json<Sizing>>>("sizing")?.map(|sizing| sizing.0);
    let namespace: Option<String> = row.try_get("namespace")?;
    Ok(Pool {
        id: row.try_get("id")?,
        class: read_word(row, "class")?,
        reservations: reservations::read(
            row,
            kv_tokens.unwrap_or(0) * draining.iter().filter(|&&draining| !draining).count() as u64,
        )?,
        engines: urls.into_iter().zip(draining).zip(leaks).map(engine).collect(),
        owner: row.try_get("owner")?,
        models: row.try_get("models")?,
        hardware: row.try_get("hardware")?,
        local: sizing.filter(|_| namespace.is_none()),
        kubernetes: namespace.zip(sizing).map(|(namespace, sizing)| Claim { namespace, sizing }),
        target_replicas: row.try_get("target_replicas").map(i32::unsigned_abs)?,
        fleet: None,
        max_replicas: number("max_replicas")?,
        max_waiting: row.try_get("max_waiting").map(i32::unsigned_abs)?,
        max_kv_percent: row.try_get("max_kv_percent").map(i32::unsigned_abs)?,
        metrics_port: number("metrics_port")?.map(|port| port as u16),
        kv_tokens,
        condition: PoolCondition::Unmeasured,
        queued: 0,
        cut_priority: None,
        demand: Demand::default(),
    })
}

pub async fn get(db: &Client, id: &str) -> Result<Pool> {
    select(db, "WHERE id = $1", &[&id]).await?.pop().ok_or_else(|| Error::NotFound("pool", id.into()))
}

pub async fn list(db: &Client, paging: &Paging) -> Result<Page<Pool>> {
    let pools =
        select(db, "WHERE id > $1 ORDER BY id LIMIT $2", &[&paging.after_name(), &paging.fetch()]).await?;
    Ok(paging.page(pools, |pool| pool.id.clone()))
}

pub async fn create(edit: &mut Edit, new: &NewPool) -> Result<Pool> {
    let id = new.id.parse::<PoolId>().map(|_| new.id.as_str())?;
    let urls = new.engines.iter().map(|url| engines::origin(url)).collect::<Result<Vec<_>>>()?;
    let insert = "INSERT INTO pools (id, class) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    if edit.db.execute(insert, &[&id, &new.class.as_str()]).await? == 0 {
        return Err(Error::Conflict(format!("the pool {id:?} exists already")));
    }
    let insert = "INSERT INTO engines (pool, url) SELECT DISTINCT $1::text, unnest($2::text[])";
    edit.db.execute(insert, &[&id, &urls]).await?;
    dedication::write(&edit.db, id, new.owner.as_deref(), &new.models).await?;
    edit.audit("pool.create", new.owner.as_deref(), id, &NewPool { engines: urls, ..new.clone() }).await?;
    announce(edit, id).await
}

pub async fn change(edit: &mut Edit, id: &str, change: &PoolChange) -> Result<Pool> {
    let old = get(&edit.db, id).await?;
    let max_replicas = change.max_replicas.unwrap_or(old.max_replicas);
    let metrics_port = change.metrics_port.unwrap_or(old.metrics_port);
    let kv_tokens = change.kv_tokens.unwrap_or(old.kv_tokens);
    if kv_tokens == Some(0) {
        return Err(Error::Invalid("kv_tokens is at least 1".into()));
    } else if old.sizing().is_some() && change.max_replicas.flatten().is_some() {
        return Err(Error::Invalid(
            "saltgate launches this pool's engines, so its maximum is replicas.max".into(),
        ));
    }
    let values: [&(dyn ToSql + Sync); _] = [
        &id,
        &max_replicas.map(|most| check::within("max_replicas", most, 1..=MAX_ENGINES as i32)).transpose()?,
        &check::size("max_waiting", change.max_waiting.unwrap_or(old.max_waiting))?,
        &check::within("max_kv_percent", change.max_kv_percent.unwrap_or(old.max_kv_percent), 20..=100)?,
        &metrics_port.map(|port| check::within("metrics_port", port.into(), 1..=65_535)).transpose()?,
        &kv_tokens.map(|tokens| check::rate("kv_tokens", tokens)).transpose()?,
    ];
    let update = "UPDATE pools SET (max_replicas, max_waiting, max_kv_percent, metrics_port, kv_tokens) = ($2, $3, $4, $5, $6)
                  WHERE id = $1";
    edit.db.execute(update, &values).await?;
    let owner = change.owner.clone().unwrap_or(old.owner.clone());
    if owner != old.owner && change.models.is_none() {
        dedication::check_left_behind(&old)?;
    }
    if change.owner.is_some() || change.models.is_some() {
        dedication::write(&edit.db, id, owner.as_deref(), change.models.as_ref().unwrap_or(&old.models))
            .await?;
    }
    edit.audit("pool.change", owner.as_deref(), id, change).await?;
    announce(edit, id).await
}

pub async fn delete(edit: &mut Edit, id: &str) -> Result<Pool> {
    let pool = get(&edit.db, id).await?;
    if let Some(user) = edit.db.query_opt("SELECT name FROM models WHERE pool = $1 LIMIT 1", &[&id]).await? {
        let model: &str = user.try_get(0)?;
        return Err(Error::Conflict(format!(
            "the model {model:?} runs in the pool {id:?}; move or remove it first"
        )));
    }
    if let Some(held) = pool.reservations.first() {
        return Err(Error::Conflict(format!(
            "{:?} has a reservation in the pool {id:?}; release it first",
            held.tenant
        )));
    }
    dedication::check_left_behind(&pool)?;
    scaling::refuse_claimed(&pool)?;
    edit.db.execute("DELETE FROM pools WHERE id = $1", &[&id]).await?;
    edit.audit("pool.delete", None, id, &json!({})).await?;
    edit.items.push(Item::RemovePool(id.parse()?));
    Ok(pool)
}

/// Every change of a pool ends here, so what this checks always holds.
pub(super) async fn announce(edit: &mut Edit, id: &str) -> Result<Pool> {
    let pool = get(&edit.db, id).await?;
    if pool.engines.len() > MAX_ENGINES {
        return Err(Error::Invalid(format!("a pool holds at most {MAX_ENGINES} engines")));
    }
    dedication::check(&edit.db, &pool).await?;
    // A controller reports engines that have gone, and the autoscaler brings back what reservations need.
    if pool.sizing().is_none() {
        reservations::check(&pool)?;
    }
    edit.items.push(items::pool(&pool)?);
    Ok(pool)
}
