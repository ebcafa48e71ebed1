//! Whether the engine schedules by priority. Under its default policy it takes the field and ignores it, so only a
//! queue can tell.

use std::{
    sync::mpsc,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use reqwest::blocking::Response;
use saltgate_core::{
    catalog::Endpoint::Completions,
    gauges::{self, Gauges},
    profile::Profile,
};
use serde_json::json;

use super::{Outcome, engine::Engine};

const MOST_STREAMS: usize = 8192;
const POLL: Duration = Duration::from_millis(200);
/// A queue that only waits for the next step does not last for this many polls.
const STEADY_POLLS: usize = 4;
const SETTLE_LIMIT: Duration = Duration::from_secs(60);
const TURN_LIMIT: Duration = Duration::from_secs(15);

/// Fills the engine with long streams until some wait, queues an urgent request behind those, and frees a place.
pub fn check(engine: &Engine, profile: &Profile) -> anyhow::Result<Outcome> {
    // Each rank of data parallelism has a queue of its own.
    let freed = 2 * profile.parallelism.data as usize;
    let places = profile.max_num_seqs.unwrap_or(4) as usize * profile.parallelism.data as usize;
    let mut streams = Vec::new();
    let queued = fill(engine, &mut streams, places + freed + 3, freed + 3)?;
    thread::scope(|scope| {
        let (sender, answer) = mpsc::channel();
        scope.spawn(move || sender.send(engine.whole(Completions, "Urgent", &json!({"priority": 0}))));
        let judge = |streams: &mut Vec<Response>| {
            settle(engine, streams.len() + 1)?;
            streams.drain(..freed);
            let waited =
                "an urgent request waits behind earlier ones; start vLLM with --scheduling-policy priority";
            answer.recv_timeout(TURN_LIMIT).ok().context(waited)??;
            ensure!(
                load(engine)?.waiting > 0,
                "the queue emptied by itself, so the order in it cannot be told"
            );
            Ok(Outcome::Passed(format!("an urgent request passed {queued} that were queued")))
        };
        // The streams end before the scope waits for the urgent request.
        judge(&mut { streams })
    })
}

/// Returns how many wait.
fn fill(
    engine: &Engine,
    streams: &mut Vec<Response>,
    mut count: usize,
    least_waiting: usize,
) -> anyhow::Result<u64> {
    let tokens = engine.context_tokens().saturating_sub(16).clamp(1, 16_384);
    let fields = json!({"stream": true, "max_tokens": tokens, "ignore_eos": true, "priority": 1});
    loop {
        while streams.len() < count {
            streams.push(engine.send(Completions, "Go on", &fields)?.error_for_status()?);
        }
        let waiting = settle(engine, count)?.waiting;
        if waiting >= least_waiting as u64 {
            return Ok(waiting);
        }
        count = if waiting > 0 { count + least_waiting } else { count * 2 };
        ensure!(
            count <= MOST_STREAMS,
            "no request waits among {} open ones; give the profile a maxNumSeqs",
            streams.len()
        );
    }
}

/// Waits until the engine has all the requests, and runs as many of them as it will.
fn settle(engine: &Engine, open: usize) -> anyhow::Result<Gauges> {
    let (began, mut seen) = (Instant::now(), Vec::new());
    while began.elapsed() < SETTLE_LIMIT {
        let now = load(engine)?;
        seen.push((now.running, now.waiting));
        let is_steady =
            seen.last_chunk::<STEADY_POLLS>().is_some_and(|last| last.iter().all(|one| *one == last[0]));
        if is_steady && now.running > 0 && now.running + now.waiting >= open as u64 {
            return Ok(now);
        }
        sleep(POLL);
    }
    bail!("the engine's gauges never showed {open} open requests")
}

fn load(engine: &Engine) -> anyhow::Result<Gauges> {
    gauges::load(&engine.get("metrics")?).context("/metrics lacks the gauges of running and waiting requests")
}
