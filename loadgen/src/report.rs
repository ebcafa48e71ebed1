//! What a run measured. This is the JSON report, so a field is never renamed.

mod notes;
mod summary;
pub(crate) mod timeline;

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::Serialize;

use self::timeline::Interval;
use crate::recorder::Ending;
use crate::slo::Slo;

const FORMAT_VERSION: u32 = 1;

/// Tokens, rates and latencies cover the measured requests that succeeded.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub version: u32,
    pub simulated: bool,
    pub interrupted: bool,
    pub settings: Settings,
    pub seed: u64,
    pub duration_s: f64,
    /// The end of the duration, after the last request was due.
    pub drain_s: f64,
    pub requests: Requests,
    pub skipped: Skipped,
    /// Counts by cause.
    pub failures: BTreeMap<String, u64>,
    pub tokens: Tokens,
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
    pub total_tokens_per_s: f64,
    /// None if the server does not tell.
    pub cache_hit_rate: Option<f64>,
    pub goodput: Option<Goodput>,
    pub ttft_ms: Latency,
    pub tpot_ms: Latency,
    pub chunk_gap_ms: Latency,
    pub latency_ms: Latency,
    /// Of those four, by percentile.
    #[serde(skip)]
    pub(crate) curves: [Vec<(f64, f64)>; 4],
    pub lengths: Lengths,
    pub generator: Generator,
    pub tenants: Vec<Tenant>,
    pub timeline: Vec<Interval>,
    /// What a reader must know before trusting the figures.
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Settings {
    pub url: String,
    pub model: String,
    pub load: String,
    pub workload: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Requests {
    /// The sum of the others.
    pub sent: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub aborted: u64,
    pub interrupted: u64,
}

impl Requests {
    pub(crate) fn count(&mut self, ending: &Ending) {
        self.sent += 1;
        *match ending {
            Ending::Succeeded(_) => &mut self.succeeded,
            Ending::Failed(_) => &mut self.failed,
            Ending::Aborted => &mut self.aborted,
            Ending::Interrupted => &mut self.interrupted,
        } += 1;
    }
}

/// Requests that were not sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub too_long: u64,
    /// A trace's rows with an empty reply, as BurstGPT records failures.
    pub no_output: u64,
}

/// As the server reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tokens {
    pub prompt: u64,
    pub cached: u64,
    pub completion: u64,
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        self.prompt += other.prompt;
        self.cached += other.cached;
        self.completion += other.completion;
    }
}

/// Each is absent when nothing was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Latency {
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}

/// The requests that met the SLO.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Goodput {
    pub slo: Slo,
    pub requests: u64,
    /// Of those that succeeded or failed.
    pub share: f64,
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
}

/// How many requests were not of their planned size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Lengths {
    /// Whether prompts were made with the model's tokenizer.
    pub exact: bool,
    pub padded: u64,
    pub other_prompts: u64,
    pub other_replies: u64,
    pub without_usage: u64,
}

/// How the load generator itself fared.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Generator {
    pub bottleneck: bool,
    /// How long after it was due each request was sent.
    pub lag_ms: Latency,
    /// How late its threads' timers fired, which is also how late they may have read a reply.
    pub stall_ms: Latency,
    pub threads: usize,
    pub cpu_s: f64,
    /// The share of its time that the busiest thread spent on the CPU.
    pub busiest_thread: f64,
    /// Requests that failed for a limit of its own.
    pub refused: u64,
}

#[derive(Debug, Serialize)]
pub struct Tenant {
    /// The key's place among those given, from 1.
    pub key: usize,
    pub requests: Requests,
    pub ttft_ms: Latency,
    pub tpot_ms: Latency,
}
