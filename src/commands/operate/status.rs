//! `saltgate status`.

use saltgate_admin::{Client, Pool, PoolLatency};
use serde_json::{Value, json};

use super::{
    doctor,
    output::{Column, Output, number, table, text},
};

const PROXIES: &[Column] = &[text("proxy"), text("state")];
const MODELS: &[Column] = &[text("model"), text("state"), text("pool"), number("context")];
const POOLS: &[Column] = &[
    text("pool"),
    text("class"),
    text("condition"),
    number("ready"),
    number("engines"),
    number("queued"),
    number("requests"),
    number("failed"),
    number("ttft_p99_ms"),
    number("tpot_p99_ms"),
];

pub fn run(client: &Client, output: Output) -> anyhow::Result<()> {
    let latency = client.latency()?;
    let proxies =
        client.proxies()?.into_iter().map(|proxy| json!({"proxy": proxy.name, "state": proxy.state}));
    let pools = client
        .pools()?
        .into_iter()
        .map(|pool| row(&pool, latency.data.iter().find(|seen| seen.pool == pool.id)));
    let models = client.models()?.into_iter().map(|model| {
        let state = if model.killed { "killed" } else { model.state.as_str() };
        json!({"model": model.name, "state": state, "pool": model.pool, "context": model.context_tokens})
    });
    let [proxies, pools, models] = [Vec::from_iter(proxies), pools.collect(), models.collect()];
    let status = json!({"control": client.url(), "proxies": proxies, "pools": pools, "models": models});
    output.either(&status, || {
        let advice = if doctor::finds_fault(client)? {
            "Something is amiss. `saltgate doctor` says what.\n"
        } else {
            ""
        };
        let (url, seconds) = (client.url(), latency.window_seconds);
        let heading = format!(
            "Control leads at {url}. Requests are those that were admitted in the last {seconds} s.\n{advice}"
        );
        Ok([heading, table(PROXIES, &proxies)?, table(POOLS, &pools)?, table(MODELS, &models)?].join("\n"))
    })
}

fn row(pool: &Pool, seen: Option<&PoolLatency>) -> Value {
    let in_service = pool.engines.iter().filter(|engine| !engine.draining);
    json!({
        "pool": pool.id,
        "class": pool.class,
        "condition": pool.condition,
        "ready": in_service.clone().filter(|engine| engine.is_ready()).count(),
        "engines": in_service.count(),
        "queued": pool.queued,
        "requests": seen.map_or(0, |seen| seen.requests),
        "failed": seen.map_or(0, |seen| seen.failed),
        "ttft_p99_ms": seen.and_then(|seen| seen.ttft_ms).map(|ttft| ttft.p99.round() as u64),
        "tpot_p99_ms": seen.and_then(|seen| seen.tpot_ms).map(|tpot| tpot.p99.round() as u64),
    })
}
