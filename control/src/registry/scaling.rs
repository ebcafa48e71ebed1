//! Who launches a pool's engines, within which bounds, and how many the autoscaler has asked for.

use saltgate_admin::{Claim, Decision, MAX_REPLICAS, NewDecision, Page, Pool, Sizing};
use serde_json::json;
use tokio_postgres::{Row, types::Json};

use super::{Edit, Error, Paging, Result, check, launches, pools};
use crate::db::Client;

/// For each pool.
const KEPT_DECISIONS: i64 = 1_000;
const MAX_DETAIL_BYTES: usize = 1_024;
const MAX_NAMESPACE_BYTES: usize = 63;

/// For a catalog. One that gives no sizing leaves a ModelPool's claim as it is.
pub(super) async fn set_local(edit: &mut Edit, id: &str, sizing: Option<Sizing>) -> Result<()> {
    let pool = pools::get(&edit.db, id).await?;
    if pool.local == sizing {
        return Ok(());
    }
    refuse_claimed(&pool)?;
    write(edit, id, sizing, None).await.map(drop)
}

pub(super) fn refuse_claimed(pool: &Pool) -> Result<()> {
    pool.kubernetes.as_ref().map_or(Ok(()), |Claim { namespace, .. }| {
        Err(Error::Conflict(format!("the ModelPool {namespace}/{} runs this pool's engines", pool.id)))
    })
}

pub async fn claim(edit: &mut Edit, id: &str, claim: &Claim) -> Result<Pool> {
    check::label("namespace", &claim.namespace, MAX_NAMESPACE_BYTES)?;
    let pool = pools::get(&edit.db, id).await?;
    if pool.kubernetes.as_ref().is_none_or(|held| held.namespace != claim.namespace) {
        refuse_claimed(&pool)?;
        if pool.local.is_some() || !pool.engines.is_empty() {
            return Err(Error::Conflict(format!(
                "the pool {id:?} is local or lists engines, and a ModelPool takes only one that is empty"
            )));
        }
    }
    edit.audit("pool.claim", None, id, claim).await?;
    let pool = write(edit, id, Some(claim.sizing), Some(&claim.namespace)).await?;
    launches::all(&edit.db, edit.timestamp()).await?;
    Ok(pool)
}

/// The claim's engines go with it. A repeat changes nothing.
pub async fn give_up(edit: &mut Edit, id: &str) -> Result<Pool> {
    let pool = pools::get(&edit.db, id).await?;
    let Some(Claim { namespace, .. }) = &pool.kubernetes else { return Ok(pool) };
    edit.db.execute("DELETE FROM engines WHERE pool = $1", &[&id]).await?;
    edit.audit("pool.give_up", None, id, &json!({"namespace": namespace})).await?;
    write(edit, id, None, None).await
}

async fn write(edit: &mut Edit, id: &str, sizing: Option<Sizing>, namespace: Option<&str>) -> Result<Pool> {
    sizing.as_ref().map_or(Ok(()), Sizing::check).map_err(Error::Invalid)?;
    let update = "UPDATE pools SET sizing = $2, namespace = $3,
                      target_replicas = CASE WHEN sizing IS NULL THEN 0 ELSE target_replicas END WHERE id = $1";
    edit.db.execute(update, &[&id, &sizing.map(Json), &namespace]).await?;
    pools::announce(edit, id).await
}

fn read(row: &Row) -> Result<Decision> {
    let Json(NewDecision { from, to, reason, detail, cold_start_ms, throughput }) =
        row.try_get("decision")?;
    Ok(Decision {
        id: row.try_get("id")?,
        at: row.try_get("at")?,
        from,
        to,
        reason,
        detail,
        cold_start_ms,
        throughput,
    })
}

pub async fn decisions(db: &Client, id: &str, paging: &Paging) -> Result<Page<Decision>> {
    pools::get(db, id).await?;
    let select = "SELECT * FROM decisions WHERE pool = $1 AND id > $2 ORDER BY id LIMIT $3";
    let rows = db.query(select, &[&id, &paging.after::<i64>()?.unwrap_or_default(), &paging.fetch()]).await?;
    Ok(paging
        .page(rows.iter().map(read).collect::<Result<_>>()?, |decision: &Decision| decision.id.to_string()))
}

/// One that was made from another target is refused, so a controller that has been replaced undoes nothing.
pub async fn decide(edit: &Edit, id: &str, new: &NewDecision) -> Result<Decision> {
    check::label("detail", &new.detail, MAX_DETAIL_BYTES)?;
    let (pool, to) =
        (pools::get(&edit.db, id).await?, check::within("to", new.to, 0..=MAX_REPLICAS.cast_signed())?);
    if pool.sizing().is_none() {
        return Err(Error::Conflict(format!("saltgate does not launch the engines of the pool {id:?}")));
    } else if pool.target_replicas != new.from {
        return Err(Error::Conflict(format!(
            "the pool {id:?} is to have {} replicas now",
            pool.target_replicas
        )));
    }
    edit.db.execute("UPDATE pools SET target_replicas = $2 WHERE id = $1", &[&id, &to]).await?;
    let trim = "DELETE FROM decisions WHERE pool = $1
                AND id <= (SELECT id FROM decisions WHERE pool = $1 ORDER BY id DESC OFFSET $2 LIMIT 1)";
    edit.db.execute(trim, &[&id, &(KEPT_DECISIONS - 1)]).await?;
    let insert = "INSERT INTO decisions (pool, decision) VALUES ($1, $2) RETURNING *";
    read(&edit.db.query_one(insert, &[&id, &Json(new)]).await?)
}
