//! How many tokens the KV cache holds: as predicted, as the engine reports it, and as it behaves.

use std::ops::ControlFlow;

use saltgate_loadgen::{Arrivals, Plan, Workload};
use serde::{Deserialize, Serialize};

use super::Sweep;
use crate::capacity::Prediction;

/// How far a prediction may be from what was measured.
pub const TOLERANCE: f64 = 0.2;
/// Longer prompts would only make the probe slow.
const LONGEST_SEQUENCE: u64 = 32_768;
/// A queue behind a cache this full is the cache's doing.
const FULL: f64 = 0.9;
const MOST_SEQUENCES: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ceiling {
    pub predicted_tokens: Option<u64>,
    pub reported_tokens: Option<u64>,
    pub probe: Option<Probe>,
}

/// More long requests at once than the cache can hold.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Probe {
    pub requests: u64,
    pub prompt_tokens: u64,
    /// The most that clients had in open streams at once, before the first preemption.
    pub resident_tokens: u64,
    pub most_running: u64,
    /// At that moment.
    pub waiting: u64,
    pub most_kv_usage: f64,
    pub preemptions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub passed: bool,
    /// The prediction's largest error, as a share of what was measured.
    pub error: f64,
}

impl Probe {
    /// If not, something else queued the requests, such as the engine's limit on sequences.
    pub fn filled_the_cache(&self) -> bool {
        self.preemptions > 0 || (self.waiting > 0 && self.most_kv_usage >= FULL)
    }
}

impl Ceiling {
    pub(super) fn expected(prediction: Option<&Prediction>, reported_tokens: Option<u64>) -> Self {
        Self {
            predicted_tokens: prediction.map(|prediction| prediction.capacity.kv_tokens),
            reported_tokens,
            probe: None,
        }
    }

    pub fn behaved_tokens(&self) -> Option<u64> {
        self.probe.filter(Probe::filled_the_cache).map(|probe| probe.resident_tokens)
    }

    /// The prediction must be near both measurements. None without a prediction or any measurement.
    pub fn gate(&self) -> Option<Gate> {
        let predicted = self.predicted_tokens? as f64;
        let errors = [self.reported_tokens, self.behaved_tokens()]
            .into_iter()
            .flatten()
            .map(|measured| predicted / measured.max(1) as f64 - 1.0);
        errors
            .max_by(|a, b| a.abs().total_cmp(&b.abs()))
            .map(|error| Gate { passed: error.abs() <= TOLERANCE, error })
    }
}

impl Sweep<'_> {
    /// The prompts fill the cache nearly, and the replies then grow until one is preempted. The tokens are
    /// counted on the clients' side, so the result owes nothing to the size that the engine reports.
    pub(super) fn probe_ceiling(&mut self) -> anyhow::Result<()> {
        let expected =
            self.ceiling.reported_tokens.or(self.ceiling.predicted_tokens).filter(|&tokens| tokens >= 64);
        let known =
            expected.zip(self.settings.plan.server.context_tokens).filter(|_| self.subject.drain().is_some());
        let Some((expected, context)) = known.filter(|_| self.settings.probe_ceiling) else {
            if self.settings.probe_ceiling {
                self.note("The KV ceiling was not probed. That needs the context, and the engine's metrics: see --metrics-url.".into());
            }
            return Ok(());
        };
        // With at least four running, their replies together outgrow the room that one more prompt would need.
        let length = u64::from(context).min(LONGEST_SEQUENCE).min(expected / 4).max(2);
        let prompt_tokens = length * 3 / 4;
        let requests = ((expected.saturating_mul(3) / 2).div_ceil(prompt_tokens) + 1).min(MOST_SEQUENCES);
        let lengths = [prompt_tokens, length - prompt_tokens].map(|tokens| (tokens as u32).into());
        let mut plan = Plan {
            workload: Workload {
                prompt_tokens: lengths[0],
                output_tokens: lengths[1],
                ..Workload::default()
            },
            arrivals: Arrivals::Closed,
            concurrency: requests as usize,
            requests: Some(requests),
            ..self.settings.plan.clone()
        };
        let mut probe = Probe { requests, prompt_tokens, ..Probe::default() };
        let report = self.run_once("the KV ceiling", &mut plan, &mut |counts, gauges| {
            probe.preemptions = gauges.preemptions;
            probe.most_running = probe.most_running.max(gauges.running);
            probe.most_kv_usage = probe.most_kv_usage.max(gauges.kv_usage);
            if gauges.preemptions == 0 && counts.live_tokens > probe.resident_tokens {
                (probe.resident_tokens, probe.waiting) = (counts.live_tokens, gauges.waiting);
            }
            // Once a request has ended, the cache gets no fuller.
            if gauges.preemptions > 0 || counts.ended > counts.failed {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        if let Some(cause) = report.failures.keys().next() {
            self.note(format!("Requests of the KV probe failed: {cause}."));
        }
        self.ceiling.probe = Some(probe);
        self.subject.drain();
        Ok(())
    }
}
