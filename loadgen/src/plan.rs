//! What to send, and how fast.

use std::time::Duration;

use anyhow::ensure;

use crate::arrivals::Arrivals;
use crate::lengths::{Lengths, MAX_TOKENS};
use crate::server::Server;
use crate::slo::Slo;
use crate::trace::Trace;

const MAX_CONCURRENCY: usize = 1_000_000;
const MAX_THREADS: usize = 256;

/// One run.
#[derive(Clone)]
pub struct Plan {
    pub server: Server,
    pub workload: Workload,
    pub arrivals: Arrivals,
    /// The clients of a closed loop, and otherwise the most conversations open at once.
    pub concurrency: usize,
    /// The run ends at the first of these two, or with its trace.
    pub requests: Option<u64>,
    pub duration: Option<Duration>,
    /// So many conversations come first, and are not measured.
    pub warm_up: u64,
    /// Keeps the load on, unmeasured, until the last measured request has ended. A trace starts over if it must.
    pub sustain: bool,
    pub slo: Option<Slo>,
    pub threads: usize,
    /// Decides the prompts, their lengths and the arrival times.
    pub seed: u64,
}

/// What requests look like.
#[derive(Clone)]
pub struct Workload {
    /// What each turn adds, the chat template included.
    pub prompt_tokens: Lengths,
    pub output_tokens: Lengths,
    /// Takes the place of those two.
    pub trace: Option<Trace>,
    /// Each conversation starts with one of `prefixes` texts of this length.
    pub prefix_tokens: u32,
    pub prefixes: u32,
    pub turns: Lengths,
    /// Between a reply and the next turn.
    pub think: Duration,
    /// Of requests, whose client leaves before the reply's end.
    pub abort_share: f64,
    /// One for each key. Without them, keys take turns.
    pub tenant_weights: Vec<f64>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            prompt_tokens: 128.into(),
            output_tokens: 32.into(),
            trace: None,
            prefix_tokens: 0,
            prefixes: 1,
            turns: 1.into(),
            think: Duration::ZERO,
            abort_share: 0.0,
            tenant_weights: Vec::new(),
        }
    }
}

impl Workload {
    /// Two workloads with the same description ask the same of an engine.
    pub fn describe(&self) -> String {
        let parts = [
            Some(match &self.trace {
                Some(trace) => format!("lengths from {}", trace.name()),
                None => format!("{} prompt and {} output tokens", self.prompt_tokens, self.output_tokens),
            }),
            (self.prefix_tokens > 0)
                .then(|| format!("after 1 of {} prefixes of {} tokens", self.prefixes, self.prefix_tokens)),
            (self.turns != 1.into()).then(|| format!("{} turns, {:?} apart", self.turns, self.think)),
            (self.abort_share > 0.0).then(|| format!("{:.1}% aborted", self.abort_share * 100.0)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Plan {
    /// A short closed loop with fresh prompts.
    pub fn new(server: Server) -> Self {
        Self {
            server,
            workload: Workload::default(),
            arrivals: Arrivals::Closed,
            concurrency: 8,
            requests: Some(100),
            duration: None,
            warm_up: 0,
            sustain: false,
            slo: None,
            threads: 1,
            seed: rand::random(),
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let (workload, keys) = (&self.workload, self.server.api_keys.len());
        self.server.check()?;
        self.arrivals.check()?;
        ensure!(self.requests != Some(0), "the number of requests must be at least 1");
        ensure!(self.duration != Some(Duration::ZERO), "the duration must be more than 0");
        ensure!(
            self.requests.is_some() || self.duration.is_some() || (workload.trace.is_some() && !self.sustain),
            "a run needs a number of requests, a duration or a trace"
        );
        ensure!(
            workload.trace.is_some() || !matches!(self.arrivals, Arrivals::Trace { .. }),
            "arrivals can follow a trace only if there is one"
        );
        ensure!(
            (1..=MAX_CONCURRENCY).contains(&self.concurrency),
            "the concurrency must be 1 to {MAX_CONCURRENCY}"
        );
        ensure!(
            (1..=MAX_THREADS).contains(&self.threads),
            "the number of threads must be 1 to {MAX_THREADS}"
        );
        ensure!(workload.prefixes > 0, "there must be at least 1 prefix");
        ensure!(workload.prefix_tokens <= MAX_TOKENS, "a prefix is at most {MAX_TOKENS} tokens");
        ensure!((0.0..=1.0).contains(&workload.abort_share), "the share of aborts is from 0 to 1");
        ensure!(
            [0, keys].contains(&workload.tenant_weights.len()),
            "there are {} tenant weights for {keys} API keys",
            workload.tenant_weights.len()
        );
        ensure!(
            self.server.stream || self.slo.is_none_or(|slo| slo.ttft_ms.or(slo.tpot_ms).is_none()),
            "only streamed replies can be held to an SLO for ttft or tpot"
        );
        Ok(())
    }
}
