//! Says what was run, and every reason that there is to doubt its figures.

use super::{FORMAT_VERSION, Generator, Lengths, Report, Settings};
use crate::arrivals::Arrivals;
use crate::plan::Plan;

/// Ten times what the timer's coarseness explains.
const MAX_LATE_MS: f64 = 20.0;
const MAX_BUSY: f64 = 0.9;
const MAX_DRAIN_SHARE: f64 = 0.2;

impl Generator {
    fn shortcoming(&self) -> Option<String> {
        let late = |p99: Option<f64>| p99.filter(|&ms| ms > MAX_LATE_MS);
        if self.refused > 0 {
            Some(format!("{} requests met its limit on concurrency, open files or ports", self.refused))
        } else if let Some(ms) = late(self.lag_ms.p99) {
            Some(format!("it sent requests {ms:.0} ms late at p99, which the latencies include"))
        } else if let Some(ms) = late(self.stall_ms.p99) {
            Some(format!("its threads ran {ms:.0} ms late at p99, which the latencies include"))
        } else {
            (self.busiest_thread > MAX_BUSY)
                .then(|| format!("a thread was {:.0}% busy", self.busiest_thread * 100.0))
        }
    }
}

impl Report {
    pub(crate) fn explained(mut self, plan: &Plan) -> Self {
        let server = &plan.server;
        let load = match plan.arrivals {
            Arrivals::Closed => format!("a closed loop of {} clients", plan.concurrency),
            open => open.to_string(),
        };
        self.settings = Settings {
            url: server.url.clone(),
            model: server.model.clone(),
            load,
            workload: plan.workload.describe(),
        };
        (self.version, self.seed, self.simulated) = (FORMAT_VERSION, plan.seed, server.simulated.is_some());
        self.lengths.exact = server.wording.is_exact;
        let shortcoming = self.generator.shortcoming();
        self.generator.bottleneck = shortcoming.is_some();

        let Lengths { exact, padded, other_prompts, other_replies, without_usage } = self.lengths;
        let (context, template) = (server.context_tokens.unwrap_or_default(), server.wording.first_tokens);
        let some = |count: u64, what: &str| (count > 0).then(|| format!("{count} {what}."));
        let was_sorted = plan.workload.trace.as_ref().is_some_and(|trace| trace.was_sorted_here());
        let notes = [
            server.simulated.as_ref().map(|how| format!("SIMULATED, with {how}. No model ran.")),
            self.interrupted
                .then(|| "The run was interrupted, and the figures cover what had ended.".to_owned()),
            (plan.arrivals != Arrivals::Closed && self.drain_s > self.duration_s * MAX_DRAIN_SHARE).then(|| {
                format!(
                    "{:.0}% of the run came after the last arrival, which lowers its rates. Either the server fell \
                     behind, or the run is short.",
                    self.drain_s / self.duration_s * 100.0
                )
            }),
            shortcoming.map(|why| format!("The load generator was the bottleneck: {why}.")),
            some(
                self.skipped.too_long,
                &format!("requests were too long for the context of {context} tokens, and were not sent"),
            ),
            some(self.skipped.no_output, "rows of the trace have no output, and were not sent"),
            was_sorted.then(|| "The trace's rows were not in the order of time, and were sorted.".to_owned()),
            (!exact).then(|| "Prompt lengths are approximate. Give --tokenizer for exact ones.".to_owned()),
            some(
                padded,
                &format!("prompts were lengthened to what the template alone takes ({template} tokens)"),
            ),
            some(
                if exact { other_prompts } else { 0 },
                "prompts had another length by the server's count. Is the tokenizer its own?",
            ),
            some(
                other_replies,
                "replies were not of the planned length. The server stopped early, or lowered the limit",
            ),
            some(without_usage, "replies had no usage, so their chunks were counted as tokens"),
        ];
        self.notes = notes.into_iter().flatten().chain(server.notes.iter().cloned()).collect();
        self
    }
}
