//! A report as tables and charts.

use super::timeline::Interval;
use super::{Latency, Report, Requests};
use crate::page::{Chart, Page, figure, percent};

const TIMES: [&str; 4] =
    ["Time to first token", "Time per output token", "Gap between chunks", "Whole request"];

impl Report {
    pub fn page(&self) -> Page {
        let settings = &self.settings;
        let mut page = Page::new(&format!("Load on {}", settings.model), self.simulated, self.notes.clone());
        page.facts(
            "Run",
            [
                ("Server", settings.url.clone()),
                ("Arrivals", settings.load.clone()),
                ("Workload", settings.workload.clone()),
                ("Duration", format!("{} s, with seed {}", figure(self.duration_s), self.seed)),
            ],
        );
        page.facts("Results", self.results());
        let times = [self.ttft_ms, self.tpot_ms, self.chunk_gap_ms, self.latency_ms];
        let times = TIMES.into_iter().zip(times).chain([("Generator's lag", self.generator.lag_ms)]);
        let row = |(name, Latency { mean, p50, p90, p95, p99, max }): (&str, Latency)| {
            mean.map(|_| {
                [name.to_owned()].into_iter().chain([mean, p50, p90, p95, p99, max].map(figure)).collect()
            })
        };
        page.table("Latency, ms", &["", "mean", "p50", "p90", "p95", "p99", "max"], times.filter_map(row));
        let failures = self.failures.iter().map(|(cause, count)| vec![cause.clone(), count.to_string()]);
        page.table("Failures", &["Cause", "Requests"], failures);
        let tenants = self.tenants.iter().map(|tenant| {
            let counts = [tenant.key as u64, tenant.requests.sent, tenant.requests.failed]
                .map(|count| count.to_string());
            let times =
                [tenant.ttft_ms.p50, tenant.ttft_ms.p99, tenant.tpot_ms.p50, tenant.tpot_ms.p99].map(figure);
            counts.into_iter().chain(times).collect()
        });
        page.table(
            "Tenants, ms",
            &["Key", "Sent", "Failed", "TTFT p50", "TTFT p99", "TPOT p50", "TPOT p99"],
            tenants,
        );
        self.charts().into_iter().for_each(|chart| page.chart(chart));
        page
    }

    fn results(&self) -> Vec<(&'static str, String)> {
        let (Requests { sent, succeeded, failed, aborted, interrupted }, tokens) =
            (self.requests, self.tokens);
        let others = [(aborted, "aborted"), (interrupted, "interrupted")];
        let others: String = others
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, how)| format!(", {count} {how}"))
            .collect();
        let rates = |requests: f64, tokens: f64| {
            format!("{} requests and {} output tokens a second", figure(requests), figure(tokens))
        };
        let mut results = vec![
            ("Requests", format!("{sent} sent: {succeeded} succeeded, {failed} failed{others}")),
            ("Tokens", format!("{} prompt, {} output", tokens.prompt, tokens.completion)),
            (
                "Cache hits",
                self.cache_hit_rate.map_or("not told by the server".to_owned(), |rate| {
                    format!("{} of prompt tokens", percent(rate))
                }),
            ),
            ("Throughput", rates(self.requests_per_s, self.output_tokens_per_s)),
        ];
        if let Some(good) = self.goodput {
            results.push(("Goodput", rates(good.requests_per_s, good.output_tokens_per_s)));
            results.push(("SLO", format!("{} of requests met {}", percent(good.share), good.slo)));
        }
        results
    }

    fn charts(&self) -> Vec<Chart> {
        let slo = self.goodput.map(|goodput| goodput.slo).unwrap_or_default();
        let limits = [slo.ttft_ms, slo.tpot_ms, None, slo.latency_ms];
        let origin = if self.simulated { "simulated" } else { "measured" };
        let curves = TIMES.iter().zip(&self.curves).zip(limits).map(|((name, curve), limit)| {
            Chart::new(name, "percentile", "ms").line(origin, curve.clone()).rule("SLO", limit)
        });
        let over_time = |value: fn(&Interval) -> Option<f64>| {
            self.timeline.iter().filter_map(|interval| Some((interval.end_s, value(interval)?))).collect()
        };
        let timelines = [
            Chart::new("Requests over time", "seconds", "requests a second")
                .line("sent", over_time(|at| Some(at.sent_per_s)))
                .line("ended", over_time(|at| Some(at.ended_per_s)))
                .line("failed", over_time(|at| Some(at.failed_per_s))),
            Chart::new("Open requests", "seconds", "requests")
                .line("open", over_time(|at| Some(at.open as f64))),
            Chart::new("Output over time", "seconds", "chunks a second")
                .line("received", over_time(|at| Some(at.chunks_per_s))),
            Chart::new("Time to first token over time", "seconds", "ms")
                .line("mean", over_time(|at| at.mean_ttft_ms))
                .rule("SLO", slo.ttft_ms),
        ];
        curves.chain(timelines).collect()
    }
}
