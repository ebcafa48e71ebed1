//! A replay, for people.

use saltgate_admin::word;
use saltgate_loadgen::page::{Chart, Page, figure, percent};

use super::{Outcome, Replay};

/// The JSON has them all.
const SHOWN_DECISIONS: usize = 40;

impl Replay {
    pub fn page(&self) -> Page {
        let mut notes = vec![format!(
            "The engines are simulated, with {}. No prompt hits a cache, and nothing is shed.",
            self.simulated
        )];
        notes.extend(
            (self.too_long > 0)
                .then(|| format!("{} requests did not fit the context, and were not sent.", self.too_long)),
        );
        let mut page = Page::new(&format!("Scaling on {}", self.trace), true, notes);
        let peak = self.requests_per_s.iter().copied().fold(0.0, f64::max);
        page.facts(
            "Setting",
            [
                (
                    "Requests",
                    format!(
                        "{} in {} minutes, up to {} a second",
                        self.requests,
                        self.requests_per_s.len(),
                        figure(peak)
                    ),
                ),
                (
                    "Replicas",
                    format!("{}, each ready {} s after its order", self.sizing.replicas, self.lead_seconds),
                ),
                ("One replica", format!("at most {} requests a second", figure(self.replica_requests_per_s))),
                ("SLO", self.slo.to_string()),
            ],
        );
        let rows = self.outcomes.iter().map(|outcome| {
            let Outcome { law, slo_attainment, gpu_hours, provisions, direction_changes, ready, .. } =
                outcome;
            let most = ready.iter().map(|&(_, ready)| ready).max().unwrap_or(0);
            vec![
                word(law),
                percent(*slo_attainment),
                figure(*gpu_hours),
                provisions.to_string(),
                direction_changes.to_string(),
                most.to_string(),
            ]
        });
        page.table(
            "Outcome",
            &["Law", "Within the SLO", "GPU-hours", "Provisions", "Direction changes", "Most ready"],
            rows,
        );
        let decisions = self.outcomes.iter().flat_map(|outcome| &outcome.decisions).take(SHOWN_DECISIONS);
        let rows = decisions.map(|(at_s, decision)| {
            vec![
                format!("{}:{:02}", at_s / 60, at_s % 60),
                format!("{} to {}", decision.from, decision.to),
                decision.detail.clone(),
            ]
        });
        page.table("The damped law's first decisions", &[], rows);

        let by_minute = |values: Vec<f64>| Vec::from_iter((0_u32..).map(f64::from).zip(values));
        let (mut replicas, mut queues) = (
            Chart::new("Ready replicas", "minutes", "replicas"),
            Chart::new("The longest queue", "minutes", "requests"),
        );
        for Outcome { law, ready, waiting, .. } in &self.outcomes {
            let corners = ready.windows(2).flat_map(|pair| [pair[0], (pair[1].0, pair[0].1)]);
            replicas = replicas
                .line(&word(law), corners.map(|(at_s, ready)| (at_s as f64 / 60.0, ready.into())).collect());
            queues = queues.line(&word(law), by_minute(waiting.iter().map(|&most| most as f64).collect()));
        }
        page.chart(
            Chart::new("Demand", "minutes", "requests a second")
                .line("requests", by_minute(self.requests_per_s.clone())),
        );
        page.chart(replicas);
        page.chart(queues);
        page
    }
}
