//! `saltgate pool status`, and the table of replicas that `pool show` has too.

use std::slice;

use anyhow::Context;
use saltgate_admin::{Client, Pool};
use serde_json::{Value, json};

use super::output::{Column, Output, number, table, text};

const REPLICAS: &[Column] = &[
    text("pool"),
    text("url"),
    text("phase"),
    text("gpus"),
    text("pod"),
    number("failures"),
    text("problem"),
];

const SUMMARY: &[Column] = &[
    text("pool"),
    text("run_by"),
    text("bounds"),
    number("target"),
    number("ready"),
    number("waiting"),
    text("cold_start"),
    text("assessment"),
];

const DECISIONS: &[Column] = &[text("at"), number("from"), number("to"), text("reason"), text("detail")];

pub fn status(client: &Client, id: &str, last: usize, output: Output) -> anyhow::Result<()> {
    let (pool, decisions) = (client.pool(id)?, client.decisions(id)?);
    let sizing = pool
        .sizing()
        .with_context(|| format!("saltgate does not launch the engines of {id}; see `saltgate pool show`"))?;
    let bounds =
        client.launches()?.into_iter().find(|launch| launch.pool == id).and_then(|launch| launch.bounds);
    let mut cold_starts = Vec::from_iter(decisions.iter().filter_map(|decision| decision.cold_start_ms));
    cold_starts.sort_unstable();
    let (median, shown) =
        (cold_starts.get(cold_starts.len() / 2), &decisions[decisions.len().saturating_sub(last)..]);
    output.either(&json!({"pool": pool, "bounds": bounds, "median_cold_start_ms": median, "decisions": shown}), || {
        let queues = pool.engines.iter().filter_map(|engine| engine.gauges).map(|gauges| gauges.waiting);
        let summary = json!({
            "pool": id,
            "run_by": pool.kubernetes.as_ref().map_or("fleet".to_owned(), |claim| format!("ModelPool {}/{id}", claim.namespace)),
            "bounds": bounds.filter(|&bounds| bounds != sizing.replicas)
                .map_or(sizing.replicas.to_string(), |bounds| format!("{bounds}, while its model is not live")),
            "target": pool.target_replicas,
            "ready": pool.engines.iter().filter(|engine| engine.is_ready()).count(),
            "waiting": queues.sum::<u64>() + pool.queued + pool.demand.waking,
            "cold_start": median.map(|ms| format!("{:.1} s, the median of {}", *ms as f64 / 1000.0, cold_starts.len())),
            "assessment": pool.fleet.as_ref().and_then(|fleet| fleet.assessment.as_ref()),
        });
        let decisions = (!shown.is_empty()).then(|| table(DECISIONS, shown)).transpose()?;
        let tables = [Some(table(SUMMARY, &[summary])?), replicas(slice::from_ref(&pool))?, decisions];
        Ok(Vec::from_iter(tables.into_iter().flatten()).join("\n"))
    })
}

/// None if there is no row.
pub fn replicas(pools: &[Pool]) -> anyhow::Result<Option<String>> {
    let rows = Vec::from_iter(pools.iter().filter(|pool| pool.sizing().is_some()).flat_map(replica_rows));
    (!rows.is_empty()).then(|| table(REPLICAS, &rows)).transpose()
}

fn replica_rows(pool: &Pool) -> Vec<Value> {
    let silence = if pool.local.is_some() {
        "no `saltgate fleet` reports on it"
    } else {
        "no `saltgate controller` reports on it"
    };
    let problem = pool.fleet.as_ref().map_or(Some(silence), |fleet| fleet.problem.as_deref());
    let replicas = pool.fleet.iter().flat_map(|fleet| &fleet.replicas).map(|replica| json!(replica));
    let mut rows = Vec::from_iter(replicas.chain(problem.map(|problem| json!({"problem": problem}))));
    rows.iter_mut().for_each(|row| row["pool"] = pool.id.as_str().into());
    rows
}
