//! Load in which every request must succeed, and the running total of what it should be billed.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::ensure;
use saltgate_loadgen::{Plan, Progress, Report, Tokens};

/// As the clients saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Served {
    pub requests: u64,
    pub tokens: Tokens,
}

impl Served {
    pub fn add(&mut self, requests: u64, tokens: Tokens) {
        self.requests += requests;
        self.tokens.prompt += tokens.prompt;
        self.tokens.cached += tokens.cached;
        self.tokens.completion += tokens.completion;
    }
}

#[derive(Default)]
pub struct Traffic(Mutex<Served>);

impl Traffic {
    pub fn send(&self, plan: &Plan) -> anyhow::Result<Report> {
        self.send_watched(plan, &Arc::default())
    }

    pub fn send_watched(&self, plan: &Plan, progress: &Arc<Progress>) -> anyhow::Result<Report> {
        let report = self.run(plan, progress)?;
        ensure!(report.requests.failed == 0, "some requests failed, so the figures are void:\n{report}");
        let planned_tokens = plan.requests * u64::from(plan.output_tokens);
        ensure!(report.tokens.completion == planned_tokens, "some replies were cut short:\n{report}");
        Ok(report)
    }

    /// Whether a server that is still starting served the plan.
    pub fn attempt(&self, plan: &Plan) -> anyhow::Result<bool> {
        Ok(self.run(plan, &Arc::default())?.requests.failed == 0)
    }

    fn run(&self, plan: &Plan, progress: &Arc<Progress>) -> anyhow::Result<Report> {
        // Each run gets fresh prompts, so that none is served from the engine's cache.
        let report = saltgate_loadgen::run(&Plan { seed: rand::random(), ..plan.clone() }, progress)?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).add(report.requests.succeeded, report.tokens);
        Ok(report)
    }

    pub fn served(self) -> Served {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
