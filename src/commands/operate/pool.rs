//! `saltgate pool`.

use std::{collections::BTreeSet, slice};

use saltgate_admin::{Changed, Client, Engine, NewPool, NewReservation, Pool, PoolChange};
use saltgate_core::catalog::Class;
use serde_json::{Value, json};

use super::{
    output::{Column, Output, number, table, text, warn_unconfirmed},
    scaling,
    values::{Setting, change, or_none, word},
};

const POOLS: &[Column] = &[
    text("id"),
    text("class"),
    text("hardware"),
    text("condition"),
    number("queued"),
    number("cut_priority"),
    number("max_waiting"),
    number("max_kv_percent"),
    number("max_replicas"),
    text("owner"),
    text("models"),
];

const RESERVATIONS: &[Column] =
    &[text("pool"), text("tenant"), number("percent"), number("cache_tokens"), number("sold_percent")];

const ENGINES: &[Column] = &[
    text("pool"),
    text("engine"),
    text("state"),
    number("ready_on"),
    number("open_requests"),
    number("running"),
    number("waiting"),
    number("kv_percent"),
    text("problem"),
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a pool: engines that serve the same models
    Create {
        /// What its engines do: generation or embedding
        #[arg(long, default_value = "generation", value_parser = word::<Class>)]
        class: Class,
        pool: String,
        /// An engine's address, such as http://10.0.0.5:8000; repeatable
        #[arg(long = "engine", value_name = "URL")]
        engines: Vec<String>,
        /// Dedicate the pool to this tenant
        #[arg(long, value_name = "TENANT")]
        owner: Option<String>,
        /// A model of another pool that runs here for the owner; repeatable
        #[arg(long = "model", value_name = "NAME", requires = "owner")]
        models: Vec<String>,
    },
    /// Change a pool's watermarks, or whom it is dedicated to
    #[command(alias = "update")]
    Set(Settings),
    /// Guarantee a tenant a part of a pool, which others may use while it does not
    Reserve {
        pool: String,
        tenant: String,
        /// Of the tokens that the pool serves while it is saturated
        #[arg(long, value_name = "1-100")]
        percent: u32,
        /// The tenant's cache working set: the prefixes that it expects to hit
        #[arg(long, value_name = "N", default_value_t = 0)]
        cache_tokens: u64,
    },
    /// End a tenant's reservation
    Release { pool: String, tenant: String },
    /// List every pool with its load, its reservations and its engines, and why any is kept out
    List,
    /// Show one pool
    Show { pool: String },
    /// Show how many replicas a pool is to have, and the autoscaler's decisions with their reasons
    Status {
        pool: String,
        /// How many decisions to show
        #[arg(long, value_name = "N", default_value_t = 20)]
        last: usize,
    },
    /// Add an engine, or end its draining. Each proxy proves its isolation before using it
    AddEngine(Member),
    /// Send an engine no new request, and let it finish those it has
    Drain(Member),
    /// Let back an engine that the canary took out, once it is mended
    Readmit(Member),
    /// Take an engine out of its pool
    RemoveEngine(Member),
    /// Delete a pool that no model runs in
    #[command(alias = "remove")]
    Delete { pool: String },
}

#[derive(clap::Args)]
pub struct Member {
    pool: String,
    /// Its address, such as http://10.0.0.5:8000
    engine: String,
}

#[derive(clap::Args)]
pub struct Settings {
    pool: String,
    /// Saturated past this mean of the engines' waiting requests
    #[arg(long, value_name = "N")]
    max_waiting: Option<u32>,
    /// Saturated past this mean of the engines' KV usage
    #[arg(long, value_name = "20-100")]
    max_kv_percent: Option<u32>,
    /// With fewer engines, a queue alone sheds nothing. `none` for a static pool
    #[arg(long, value_name = "N", value_parser = or_none::<u32>)]
    max_replicas: Option<Setting<u32>>,
    /// Where each engine's host serves /metrics. `none` for beside the API
    #[arg(long, value_name = "PORT", value_parser = or_none::<u16>)]
    metrics_port: Option<Setting<u16>>,
    /// The size of each engine's KV cache, against which cache tokens are reserved
    #[arg(long, value_name = "N", value_parser = or_none::<u64>)]
    kv_tokens: Option<Setting<u64>>,
    /// The one tenant that may use the pool, or `none`
    #[arg(long, value_name = "TENANT", value_parser = or_none::<String>)]
    owner: Option<Setting<String>>,
    /// A model of another pool that runs here for the owner; repeatable, and replaces the list
    #[arg(long = "model", value_name = "NAME")]
    models: Vec<String>,
    /// Empty that list
    #[arg(long, conflicts_with = "models")]
    no_models: bool,
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    let changed = |pool: Changed<Pool>| {
        warn_unconfirmed(&pool);
        output.either(&pool, || describe(slice::from_ref(&pool.value)))
    };
    match action {
        Action::Create { pool, class, engines, owner, models } => {
            changed(client.create_pool(&NewPool { id: pool, class, engines, owner, models })?)
        }
        Action::Set(new) => {
            let settings = PoolChange {
                owner: change(new.owner),
                models: (new.no_models || !new.models.is_empty()).then_some(new.models),
                max_replicas: change(new.max_replicas),
                max_waiting: new.max_waiting,
                max_kv_percent: new.max_kv_percent,
                metrics_port: change(new.metrics_port),
                kv_tokens: change(new.kv_tokens),
            };
            changed(client.change_pool(&new.pool, &settings)?)
        }
        Action::Reserve { pool, tenant, percent, cache_tokens } => {
            changed(client.reserve(&pool, &tenant, &NewReservation { percent, cache_tokens })?)
        }
        Action::Release { pool, tenant } => changed(client.release(&pool, &tenant)?),
        Action::List => {
            let pools = client.pools()?;
            output.either(&pools, || describe(&pools))
        }
        Action::Show { pool } => {
            let pool = client.pool(&pool)?;
            output.either(&pool, || describe(slice::from_ref(&pool)))
        }
        Action::Status { pool, last } => scaling::status(client, &pool, last, output),
        Action::AddEngine(Member { pool, engine }) => changed(client.add_engine(&pool, &engine)?),
        Action::Drain(Member { pool, engine }) => changed(client.set_draining(&pool, &engine, true)?),
        Action::Readmit(Member { pool, engine }) => changed(client.readmit_engine(&pool, &engine)?),
        Action::RemoveEngine(Member { pool, engine }) => changed(client.remove_engine(&pool, &engine)?),
        Action::Delete { pool } => {
            let deleted = client.delete_pool(&pool)?;
            warn_unconfirmed(&deleted);
            output.either(&deleted, || Ok(format!("The pool {pool} is deleted.\n")))
        }
    }
}

fn describe(pools: &[Pool]) -> anyhow::Result<String> {
    let rows = pools.iter().flat_map(|pool| {
        let empty = pool.engines.is_empty().then(|| json!({"pool": pool.id}));
        pool.engines.iter().map(|engine| row(pool, engine)).chain(empty)
    });
    let mut tables = vec![table(ENGINES, &rows.collect::<Vec<_>>())?, table(POOLS, pools)?];
    let reservations = pools.iter().flat_map(|pool| {
        pool.reservations.iter().map(|held| {
            let mut row = json!(held);
            row["pool"] = pool.id.as_str().into();
            row
        })
    });
    let reservations: Vec<_> = reservations.collect();
    if !reservations.is_empty() {
        tables.push(table(RESERVATIONS, &reservations)?);
    }
    tables.extend(scaling::replicas(pools)?);
    Ok(tables.join("\n"))
}

fn row(pool: &Pool, engine: &Engine) -> Value {
    let ready = engine.proxies.iter().filter(|view| view.ready).count();
    let problems: BTreeSet<_> = engine.proxies.iter().filter_map(|view| view.problem.as_ref()).collect();
    let leak = engine
        .leaked_at
        .map(|_| "it shared a cache between salts; mend it, then `saltgate pool readmit`".to_owned());
    let state = match ready {
        _ if engine.leaked_at.is_some() => "leaked",
        _ if engine.draining => "draining",
        0 if problems.is_empty() => "unproven",
        0 => "kept out",
        _ => "ready",
    };
    json!({
        "pool": pool.id,
        "engine": engine.url,
        "state": state,
        "ready_on": format!("{ready}/{}", engine.proxies.len()),
        "open_requests": engine.proxies.iter().map(|view| view.open_requests).sum::<u64>(),
        "running": engine.gauges.map(|gauges| gauges.running),
        "waiting": engine.gauges.map(|gauges| gauges.waiting),
        "kv_percent": engine.gauges.map(|gauges| (gauges.kv_usage * 100.0).round() as u64),
        "problem": Vec::from_iter(problems.into_iter().chain(&engine.metrics_problem).chain(&leak)),
    })
}
