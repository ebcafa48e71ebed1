//! Load in which every request must succeed, and the running total of what it should be billed.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};

use anyhow::ensure;
use saltgate_loadgen::{Counts, Plan, Report, Tokens};
use serde_json::Value;

/// As the clients saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Served {
    pub requests: u64,
    pub tokens: Tokens,
}

impl Served {
    pub fn add(&mut self, requests: u64, tokens: Tokens) {
        self.requests += requests;
        self.tokens += tokens;
    }
}

/// The usage in a reply or an event, if it has any.
pub fn tokens_of(reply: &Value) -> Option<Tokens> {
    let usage = &reply["usage"];
    let (prompt, completion) = usage["prompt_tokens"].as_u64().zip(usage["completion_tokens"].as_u64())?;
    Some(Tokens {
        prompt,
        completion,
        cached: usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0),
    })
}

#[derive(Default)]
pub struct Traffic(Mutex<Served>);

impl Traffic {
    pub fn send(&self, plan: &Plan) -> anyhow::Result<Report> {
        self.send_watched(plan, |_| ())
    }

    pub fn send_watched(&self, plan: &Plan, watch: impl FnMut(Counts)) -> anyhow::Result<Report> {
        let report = self.run(plan, watch)?;
        ensure!(
            report.requests.failed == 0,
            "some requests failed, so the figures are void:\n{}",
            report.page()
        );
        let is_whole = report.lengths.other_replies + report.lengths.without_usage == 0;
        ensure!(is_whole, "some replies were cut short:\n{}", report.page());
        Ok(report)
    }

    /// Whether a server that is still starting served the plan.
    pub fn attempt(&self, plan: &Plan) -> anyhow::Result<bool> {
        Ok(self.run(plan, |_| ())?.requests.failed == 0)
    }

    fn run(&self, plan: &Plan, mut watch: impl FnMut(Counts)) -> anyhow::Result<Report> {
        // Each run gets fresh prompts, so that none is served from the engine's cache.
        let report =
            saltgate_loadgen::run_watched(&Plan { seed: rand::random(), ..plan.clone() }, |_, counts| {
                watch(counts);
                ControlFlow::Continue(())
            })?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).add(report.requests.succeeded, report.tokens);
        Ok(report)
    }

    /// For a request that was sent in another way.
    pub fn add(&self, tokens: Tokens) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).add(1, tokens);
    }

    pub fn served(self) -> Served {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
