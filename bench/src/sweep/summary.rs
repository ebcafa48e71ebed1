//! A sweep as tables and charts.

use saltgate_loadgen::page::{Chart, Page, figure, percent};

use super::ceiling::TOLERANCE;
use super::run::Run;
use super::step::{Load, Spread, Step};

const HEADING: [&str; 12] = [
    "Load", "Req/s", "Tokens/s", "TTFT p50", "TTFT p99", "TPOT p50", "TPOT p99", "In SLO", "Run", "Wait",
    "KV", "Preempt",
];

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

impl Step {
    fn row(&self) -> Vec<String> {
        let times = [self.ttft_p50_ms, self.ttft_p99_ms, self.tpot_p50_ms, self.tpot_p99_ms].map(or_dash);
        let verdict = format!("{} {}", percent(self.slo_share), if self.within_slo { "✓" } else { "✗" });
        let engine = [
            or_dash(self.engine.map(|engine| engine.most_running)),
            or_dash(self.engine.map(|engine| engine.median_waiting.round())),
            or_dash(self.engine.map(|engine| percent(engine.most_kv_usage))),
            or_dash(self.engine.map(|engine| engine.preemptions)),
        ];
        let rates =
            [self.load.to_string(), figure(self.requests_per_s.median), self.output_tokens_per_s.to_string()];
        rates.into_iter().chain(times).chain([verdict]).chain(engine).collect()
    }

    /// For live progress.
    pub fn line(&self) -> String {
        let (ttft, tpot) = (or_dash(self.ttft_p50_ms), or_dash(self.tpot_p50_ms));
        format!(
            "{}: {} tokens/s, TTFT {ttft} ms, TPOT {tpot} ms, {} in the SLO",
            self.load,
            self.output_tokens_per_s,
            percent(self.slo_share)
        )
    }
}

impl Run {
    pub fn page(&self) -> Page {
        let mut page = Page::new(&format!("Sweep of {}", self.model), self.simulated, self.notes.clone());
        page.facts(
            "Run",
            [
                ("Server", format!("{}, at {}", self.url, self.ended_at.strftime("%F %R UTC"))),
                ("Workload", self.workload.clone()),
                ("SLO", self.describe_slo()),
            ],
        );
        let title = format!("Steps: median of {} repeats ± half their range; times in ms", self.repeats);
        page.table(&title, &HEADING, self.steps.iter().map(Step::row));
        page.facts("KV ceiling", self.describe_ceiling());
        page.facts("One replica", self.describe_replica());
        self.fleet.iter().for_each(|fleet| fleet.describe(&mut page));

        let throughput = |step: &Step| Some((step.clients()? as f64, step.output_tokens_per_s.median));
        let within = |step: &Step| Some((step.clients()? as f64, step.slo_share * 100.0));
        for chart in [
            Chart::new("Time to first token against throughput", "output tokens a second", "ms")
                .line("p50", self.curve(|step| step.ttft_p50_ms))
                .line("p99", self.curve(|step| step.ttft_p99_ms))
                .rule("SLO", self.slo.ttft_ms),
            Chart::new("Time per output token against throughput", "output tokens a second", "ms")
                .line("p50", self.curve(|step| step.tpot_p50_ms))
                .line("p99", self.curve(|step| step.tpot_p99_ms))
                .rule("SLO", self.slo.tpot_ms),
            Chart::new("Throughput", "clients", "output tokens a second")
                .line("closed loop", self.steps.iter().filter_map(throughput).collect()),
            Chart::new("Requests within the SLO", "clients", "%")
                .line("closed loop", self.steps.iter().filter_map(within).collect())
                .rule("required", Some((self.attainment * 1e4).round() / 100.0)),
        ] {
            page.chart(chart);
        }
        page
    }

    /// A latency against throughput, over the closed loops.
    pub(crate) fn curve(&self, latency: fn(&Step) -> Option<Spread>) -> Vec<(f64, f64)> {
        let closed = self.steps.iter().filter(|step| step.clients().is_some());
        closed.filter_map(|step| Some((step.output_tokens_per_s.median, latency(step)?.median))).collect()
    }

    pub fn describe_slo(&self) -> String {
        format!("{}, for {} of requests", self.slo, percent(self.attainment))
    }

    fn describe_ceiling(&self) -> [(&'static str, String); 4] {
        let tokens = |count: Option<u64>, otherwise: &str| {
            count.map_or(otherwise.to_owned(), |count| format!("{count} tokens"))
        };
        let behaved = self.ceiling.probe.map_or("not probed".to_owned(), |probe| {
            let bound = if probe.filled_the_cache() { "" } else { "not reached: at least " };
            format!(
                "{bound}{} tokens. Of {} prompts of {}, {} ran and {} queued, with the cache {} full and {} preempted",
                probe.resident_tokens,
                probe.requests,
                probe.prompt_tokens,
                probe.most_running,
                probe.waiting,
                percent(probe.most_kv_usage),
                probe.preemptions
            )
        });
        let gate = self.gate.map_or("not judged".to_owned(), |gate| {
            let verdict = if gate.passed { "PASSED" } else { "FAILED" };
            format!(
                "{verdict}: the prediction is off by {:+.1}% at worst, and may be by {}%",
                gate.error * 100.0,
                TOLERANCE * 100.0
            )
        });
        [
            ("Predicted", tokens(self.ceiling.predicted_tokens, "nothing: give --gpu")),
            ("Reported", tokens(self.ceiling.reported_tokens, "nothing")),
            ("Behaved", behaved),
            ("Gate", gate),
        ]
    }

    fn describe_replica(&self) -> Vec<(&'static str, String)> {
        let sustained = self.sustained.map_or("no load was shown to meet it".to_owned(), |most| {
            format!(
                "{} requests and {} output tokens a second, under Poisson arrivals; {}",
                figure(most.requests_per_s),
                figure(most.output_tokens_per_s),
                most.missed_at_requests_per_s.map_or("no higher rate was tried".to_owned(), |rate| format!(
                    "{} missed it",
                    figure(rate)
                ))
            )
        });
        let mut facts =
            vec![("Knee", or_dash(self.knee_clients.map(Load::Clients))), ("Within the SLO", sustained)];
        facts.extend(
            self.serving_profile
                .and_then(|profile| Some(("Serving profile", serde_json::to_string(&profile).ok()?))),
        );
        facts.extend(self.timing.as_ref().map(|fit| {
            (
                "Timing profile",
                format!(
                    "fits these steps within {} at the median, and {} at worst",
                    percent(fit.error.median),
                    percent(fit.error.max)
                ),
            )
        }));
        facts
    }
}
