//! `saltgate pool`.

use std::{collections::BTreeSet, slice};

use saltgate_admin::{Changed, Client, Engine, NewPool, Pool};
use serde_json::{Value, json};

use super::output::{Column, Output, number, table, text, warn_unconfirmed};

const COLUMNS: &[Column] = &[
    text("pool"),
    text("engine"),
    text("state"),
    number("ready_on"),
    number("open_requests"),
    text("problem"),
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a pool: engines that serve the same models
    Create {
        pool: String,
        /// An engine's address, such as http://10.0.0.5:8000; repeatable
        #[arg(long = "engine", value_name = "URL")]
        engines: Vec<String>,
    },
    /// List every pool's engines, and why any is kept out
    List,
    /// Show one pool's engines
    Show { pool: String },
    /// Add an engine, or end its draining. Each proxy proves its isolation before using it
    AddEngine(Member),
    /// Send an engine no new request, and let it finish those it has
    Drain(Member),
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

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    let changed = |pool: Changed<Pool>| {
        warn_unconfirmed(&pool);
        output.either(&pool, || describe(slice::from_ref(&pool.value)))
    };
    match action {
        Action::Create { pool, engines } => changed(client.create_pool(&NewPool { id: pool, engines })?),
        Action::List => {
            let pools = client.pools()?;
            output.either(&pools, || describe(&pools))
        }
        Action::Show { pool } => {
            let pool = client.pool(&pool)?;
            output.either(&pool, || describe(slice::from_ref(&pool)))
        }
        Action::AddEngine(Member { pool, engine }) => changed(client.add_engine(&pool, &engine)?),
        Action::Drain(Member { pool, engine }) => changed(client.set_draining(&pool, &engine, true)?),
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
    table(COLUMNS, &rows.collect::<Vec<_>>())
}

fn row(pool: &Pool, engine: &Engine) -> Value {
    let ready = engine.proxies.iter().filter(|view| view.ready).count();
    let problems: BTreeSet<_> = engine.proxies.iter().filter_map(|view| view.problem.as_ref()).collect();
    let state = match ready {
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
        "problem": problems,
    })
}
