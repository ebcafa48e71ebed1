//! What the gateway relies on in every engine, and a new version may quietly change.

use anyhow::{Context, bail, ensure};
use rand::seq::IndexedRandom;
use saltgate_core::{catalog::Endpoint, gauges, profile::Profile, salt::Salt};
use serde_json::{Value, json};

use super::{Outcome, engine::Engine};

/// The longer are for engines with larger cache blocks.
const PROMPT_WORDS: [u32; 3] = [320, 1_280, 5_120];
const WORDS: [&str; 8] = ["one", "two", "three", "four", "five", "six", "seven", "eight"];
const OUTPUT_TOKENS: u64 = 6;
/// Those that routing, shedding, the sweep and dashboards read.
const METRICS: [&str; 10] = [
    "vllm:num_requests_running",
    "vllm:num_requests_waiting",
    "vllm:kv_cache_usage_perc",
    "vllm:num_preemptions_total",
    "vllm:prefix_cache_queries_total",
    "vllm:prefix_cache_hits_total",
    "vllm:prompt_tokens_total",
    "vllm:generation_tokens_total",
    "vllm:time_to_first_token_seconds_bucket",
    "vllm:cache_config_info",
];

pub fn check_version(engine: &Engine, profile: &Profile) -> anyhow::Result<Outcome> {
    let reply: Value = serde_json::from_str(&engine.get("version")?)?;
    let (version, pinned) = (reply["version"].as_str().unwrap_or("unknown"), &profile.engine_version);
    ensure!(version == pinned, "the engine's version is {version}, and the profile pins {pinned}");
    Ok(Outcome::Passed(version.to_owned()))
}

pub fn check_salt(engine: &Engine) -> anyhow::Result<Outcome> {
    let hits = engine
        .endpoints
        .iter()
        .map(|&endpoint| Ok(format!("{} on {}", hit_within(engine, endpoint)?, endpoint.as_str())));
    Ok(Outcome::Passed(format!(
        "cached tokens within a salt: {}; across salts: 0",
        hits.collect::<anyhow::Result<Vec<_>>>()?.join(", ")
    )))
}

/// Sends one prompt under salts A, B, A and C.
fn hit_within(engine: &Engine, endpoint: Endpoint) -> anyhow::Result<u64> {
    let (path, mut rng) = (endpoint.path(), rand::rng());
    for words in PROMPT_WORDS {
        let words =
            (0..words.min(engine.context_tokens() / 2)).filter_map(|_| WORDS.choose(&mut rng).copied());
        let (prompt, [a, b, c]) = (Vec::from_iter(words).join(" "), std::array::from_fn(|_| Salt::random()));
        let cached = |salt: &Salt| {
            let reply = engine.whole(endpoint, &prompt, &json!({"cache_salt": salt.expose()}))?;
            anyhow::Ok(reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64())
        };
        let (first, second, repeat, last) = (cached(&a)?, cached(&b)?, cached(&a)?, cached(&c)?);
        ensure!(
            first.max(second).max(last) <= Some(0),
            "{path} ignores cache_salt, so tenants would share a prompt cache"
        );
        if let hit @ 1.. = repeat.with_context(|| format!("{path} does not report cached tokens"))? {
            return Ok(hit);
        }
    }
    bail!("a repeated prompt misses the cache on {path}, so isolation cannot be shown")
}

/// An aborted stream is billed by its last frame, and a finished one by its totals.
pub fn check_usage(engine: &Engine) -> anyhow::Result<Outcome> {
    let (prompt, fields) = ("Count to twenty.", json!({"max_tokens": OUTPUT_TOKENS, "ignore_eos": true}));
    let counts = |event: &Value| {
        event["usage"]["prompt_tokens"].as_u64().zip(event["usage"]["completion_tokens"].as_u64())
    };
    for &endpoint in &engine.endpoints {
        let (path, events) = (endpoint.path(), engine.events(endpoint, prompt, &fields)?);
        let running = events.iter().map(counts).collect::<Option<Vec<_>>>();
        let running = running.with_context(|| {
            format!("a frame from {path} has no usage, so an aborted stream could not be billed")
        })?;
        ensure!(running.is_sorted(), "the usage in a stream from {path} runs backwards");
        let has_totals =
            events.last().is_some_and(|last| last["choices"].as_array().is_some_and(Vec::is_empty));
        let (streamed, whole) = (running.last().copied(), counts(&engine.whole(endpoint, prompt, &fields)?));
        ensure!(has_totals, "a stream from {path} has no last frame with its totals");
        ensure!(
            streamed == whole && whole.is_some_and(|(_, output)| output == OUTPUT_TOKENS),
            "{path} counts {streamed:?} tokens streamed and {whole:?} whole, for {OUTPUT_TOKENS} of output"
        );
    }
    Ok(Outcome::Passed("every frame has running usage, and the totals are those of a whole reply".to_owned()))
}

pub fn check_metrics(engine: &Engine) -> anyhow::Result<Outcome> {
    let text = engine.get("metrics")?;
    let missing = Vec::from_iter(METRICS.into_iter().filter(|name| gauges::sum(&text, name).is_none()));
    ensure!(missing.is_empty(), "/metrics lacks {}", missing.join(", "));
    Ok(Outcome::Passed(format!("all {} names are there", METRICS.len())))
}
