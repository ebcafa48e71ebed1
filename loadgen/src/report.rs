//! What a run measured.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::connection::Success;
use crate::plan::Plan;
use crate::verdict::Failure;

const FORMAT_VERSION: u32 = 1;
/// Further causes are counted together.
const MAX_CAUSES: usize = 64;

/// The counts of a run so far, for another thread to watch.
#[derive(Default)]
pub struct Progress {
    started: AtomicU64,
    frames: AtomicU64,
    ended: AtomicU64,
}

impl Progress {
    /// Streams whose first event has come.
    pub fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    /// Data events received, `[DONE]` apart.
    pub fn frames(&self) -> u64 {
        self.frames.load(Relaxed)
    }

    /// Requests that succeeded or failed.
    pub fn ended(&self) -> u64 {
        self.ended.load(Relaxed)
    }

    pub(crate) fn add_started(&self) {
        self.started.fetch_add(1, Relaxed);
    }

    pub(crate) fn add_frames(&self, frames: u64) {
        self.frames.fetch_add(frames, Relaxed);
    }

    pub(crate) fn add_ended(&self) {
        self.ended.fetch_add(1, Relaxed);
    }
}

/// Tokens and latencies cover the requests that succeeded.
#[derive(Debug, Serialize)]
pub struct Report {
    pub version: u32,
    pub seed: u64,
    pub duration_s: f64,
    pub requests: Requests,
    /// Counts by cause.
    pub failures: BTreeMap<String, u64>,
    pub tokens: Tokens,
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
    pub ttft_ms: Latency,
    pub tpot_ms: Latency,
    pub latency_ms: Latency,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Requests {
    pub sent: u64,
    pub succeeded: u64,
    pub failed: u64,
}

/// As the server reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tokens {
    pub prompt: u64,
    pub cached: u64,
    pub completion: u64,
}

/// Each is absent when nothing was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Latency {
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}

pub(crate) struct Recorder {
    requests: Requests,
    failures: BTreeMap<String, u64>,
    tokens: Tokens,
    ttft: Durations,
    tpot: Durations,
    latency: Durations,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            requests: Requests::default(),
            failures: BTreeMap::new(),
            tokens: Tokens::default(),
            ttft: Durations::new(),
            tpot: Durations::new(),
            latency: Durations::new(),
        }
    }

    pub fn record(&mut self, due_at: Instant, result: Result<Success, Failure>) {
        self.requests.sent += 1;
        match result {
            Ok(success) => self.record_success(due_at, &success),
            Err(failure) => {
                self.requests.failed += 1;
                let cause = Some(failure.to_string())
                    .filter(|cause| self.failures.len() < MAX_CAUSES || self.failures.contains_key(cause));
                *self.failures.entry(cause.unwrap_or_else(|| "other".to_owned())).or_default() += 1;
            }
        }
    }

    fn record_success(&mut self, due_at: Instant, Success { tokens, first_event_at, ended_at }: &Success) {
        self.requests.succeeded += 1;
        self.tokens.prompt += tokens.prompt;
        self.tokens.cached += tokens.cached;
        self.tokens.completion += tokens.completion;
        self.latency.record(*ended_at - due_at);
        if let Some(first_event_at) = *first_event_at {
            self.ttft.record(first_event_at - due_at);
            if tokens.completion > 1 {
                self.tpot.record((*ended_at - first_event_at).div_f64((tokens.completion - 1) as f64));
            }
        }
    }

    pub fn report(&self, plan: &Plan, duration: Duration) -> Report {
        let duration_s = duration.as_secs_f64();
        Report {
            version: FORMAT_VERSION,
            seed: plan.seed,
            duration_s,
            requests: self.requests,
            failures: self.failures.clone(),
            tokens: self.tokens,
            requests_per_s: self.requests.succeeded as f64 / duration_s,
            output_tokens_per_s: self.tokens.completion as f64 / duration_s,
            ttft_ms: self.ttft.in_ms(),
            tpot_ms: self.tpot.in_ms(),
            latency_ms: self.latency.in_ms(),
        }
    }
}

/// Microseconds, to three significant figures.
struct Durations(Histogram<u64>);

impl Durations {
    fn new() -> Self {
        const DAY_US: u64 = 86_400_000_000;
        Self(Histogram::new_with_max(DAY_US, 3).expect("the bounds are valid"))
    }

    fn record(&mut self, duration: Duration) {
        self.0.saturating_record(duration.as_micros() as u64);
    }

    fn in_ms(&self) -> Latency {
        let at = |quantile| (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile) as f64 / 1000.0);
        Latency { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1.0) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Requests { sent, succeeded, failed } = self.requests;
        writeln!(f, "{sent} requests in {:.2} s: {succeeded} succeeded, {failed} failed", self.duration_s)?;
        for (cause, count) in &self.failures {
            writeln!(f, "  {count} × {cause}")?;
        }
        let Tokens { prompt, cached, completion } = self.tokens;
        writeln!(f, "Tokens: {prompt} prompt ({cached} cached), {completion} output")?;
        write!(
            f,
            "A second: {:.1} requests, {:.1} output tokens",
            self.requests_per_s, self.output_tokens_per_s
        )?;
        if succeeded > 0 {
            write!(f, "\n\n{:<22}{:>11}{:>11}{:>11}{:>11}", "ms", "p50", "p90", "p99", "max")?;
        }
        for (name, latency) in [
            ("Time to first token", self.ttft_ms),
            ("Time per output token", self.tpot_ms),
            ("Whole request", self.latency_ms),
        ] {
            if let Latency { p50: Some(p50), p90: Some(p90), p99: Some(p99), max: Some(max) } = latency {
                write!(f, "\n{name:<22}{p50:>11.2}{p90:>11.2}{p99:>11.2}{max:>11.2}")?;
            }
        }
        Ok(())
    }
}
