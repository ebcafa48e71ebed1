//! What each pool's engines are to be: its model's revision, under the profile for its hardware.

use jiff::Timestamp;
use saltgate_admin::{Launch, Model, Pool, Replicas, Sizing};
use saltgate_core::revision::Digest;

use super::{Error, Result, adapters, models, pools};
use crate::db::Client;

/// A model's own measurement comes before that of another with the same fingerprint.
const MEASURED: &str =
    "SELECT max_num_seqs FROM gate_runs WHERE fingerprint = $1 AND max_num_seqs IS NOT NULL
                        ORDER BY model = $2 DESC, id DESC LIMIT 1";

/// In the order of the pools. It fails on a registry from which something could not be launched, so no change
/// that calls it can leave one.
pub async fn all(db: &Client, now: Timestamp) -> Result<Vec<Launch>> {
    let (models, mut launches) = (models::select(db, "ORDER BY name", &[]).await?, Vec::new());
    for pool in pools::select(db, "ORDER BY id", &[]).await? {
        let runs = Vec::from_iter(
            models.iter().filter(|model| model.pool == pool.id || pool.models.contains(&model.name)),
        );
        if pool.sizing().is_some() && (runs.len() > 1 || runs.iter().any(|model| model.revision.is_none())) {
            return Err(Error::Invalid(format!(
                "saltgate launches the engines of the pool {:?}, so it runs one model, which needs a revision",
                pool.id
            )));
        }
        for model in runs {
            launches.extend(launch(db, &pool, model, now).await?);
        }
    }
    Ok(launches)
}

async fn launch(db: &Client, pool: &Pool, model: &Model, now: Timestamp) -> Result<Option<Launch>> {
    let (id, name) = (&pool.id, &model.name);
    let (revision, hardware) = match (&model.revision, &pool.hardware) {
        (Some(revision), Some(hardware)) => (revision.clone(), hardware.clone()),
        (Some(_), None) if model.pool == *id => {
            return Err(Error::Invalid(format!(
                "{name:?} has a revision, so its pool {id:?} needs `hardware`"
            )));
        }
        _ => return Ok(None),
    };
    let missing =
        || Error::Invalid(format!("{name:?} has no profile for {hardware}, the hardware of the pool {id:?}"));
    let mut profile = model.profiles.get(&hardware).ok_or_else(missing)?.clone();
    let adapters = adapters::of_base(db, name).await?.into_iter();
    let adapters =
        adapters.filter(|adapter| pool.owner.as_ref().is_none_or(|owner| *owner == adapter.tenant));
    let adapters = Vec::from_iter(adapters.map(|adapter| adapter.revision));
    if !adapters.is_empty() && profile.lora.is_none() {
        return Err(Error::Invalid(format!(
            "{name:?} has adapters, so its profile for {hardware} needs `lora`"
        )));
    }
    let fingerprint =
        Digest::of_json(&(&revision.digest, &hardware, profile.digest(), model.tools, model.reasoning));
    if let Some(row) = db.query_opt(MEASURED, &[&fingerprint.as_str(), name]).await? {
        profile.max_num_seqs = Some(row.try_get(0).map(i32::unsigned_abs)?);
    }
    let is_retired = model.is_retired_at(now);
    let is_public = model.state.is_public() && !is_retired;
    // The gate needs an engine, and its sweep must not call up more.
    let bounds = pool.sizing().map(|Sizing { replicas, .. }| match (is_public, is_retired) {
        (true, _) => replicas,
        (_, false) => Replicas::fixed(replicas.clamp(1)),
        (_, true) => Replicas::fixed(0),
    });
    Ok(Some(Launch {
        pool: id.clone(),
        model: name.clone(),
        revision,
        hardware,
        profile,
        replicas: bounds.map(|bounds| bounds.clamp(pool.target_replicas)),
        bounds,
        is_public,
        adapters,
        fingerprint,
    }))
}
