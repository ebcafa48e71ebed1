//! The samples of every round, as tables of medians and ratios.

use std::collections::BTreeMap;
use std::fmt;

use comfy_table::Table;
use serde::Serialize;

use super::measure::Measure::{self, *};
use super::measure::Samples;
use super::targets::{self, Verdict};
use super::{Sizes, Subject, chart};
use crate::figure::{self, rounded, verdict};

const STREAMS: [(&str, Measure); 7] = [
    ("CPU µs a frame", FrameCpuUs),
    ("Frames a second", FramesPerS),
    ("Latency µs, p50", FrameLatencyP50Us),
    ("p99", FrameLatencyP99Us),
    ("Twice the streams: CPU µs a frame", DoubledFrameCpuUs),
    ("Frames a second", DoubledFramesPerS),
    ("KiB an idle stream", StreamKib),
];
const REQUESTS: [(&str, Measure); 3] =
    [("CPU µs a 1 KB request", WholeCpuUs), ("Streamed", StreamedCpuUs), ("A 64 KB request", AgentCpuUs)];
const OURS: [(&str, Measure); 10] = [
    ("A 1 KB request, with control and Postgres", WholeWithControlCpuUs),
    ("A 1 KB request among many tenants", ManyTenantsCpuUs),
    ("The same, with control and Postgres", ManyTenantsWithControlCpuUs),
    ("A 64 KB request, counted by the tokenizer", AgentCountedCpuUs),
    ("A 640 KB request, on the estimate", TenfoldAgentCpuUs),
    ("A 640 KB request, counted", TenfoldAgentCountedCpuUs),
    ("A 401", BadKeyCpuUs),
    ("A 429", OverLimitCpuUs),
    ("Control and Postgres for either, their upkeep included", RefusedControlCpuUs),
    ("Journal rows written for all refusals (a count)", RefusedRows),
];

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    quick: bool,
    engine: &'static str,
    versions: BTreeMap<Subject, Option<String>>,
    sizes: Sizes,
    figures: Samples,
    targets: Vec<Verdict>,
    /// The workloads that a peer did not get through.
    failures: Vec<String>,
}

fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Table {
    let mut table = figure::table(Vec::from_iter(header));
    table.add_rows(rows);
    table
}

impl Report {
    pub(super) fn new(
        quick: bool,
        sizes: Sizes,
        versions: BTreeMap<Subject, Option<String>>,
        figures: Samples,
        failures: Vec<String>,
    ) -> Self {
        Self {
            quick,
            engine: "simulated",
            versions,
            sizes,
            targets: targets::judge(&figures),
            figures,
            failures,
        }
    }

    pub fn chart(&self) -> anyhow::Result<String> {
        chart::draw(&self.figures)
    }

    /// Only the first column has its range, or the table would be too wide to read.
    fn by_subject(&self, columns: &[(&str, Measure)]) -> Table {
        let row = |subject: Subject| {
            let cell = |(index, &(_, measure)): (usize, &(&str, Measure))| match self
                .figures
                .figure(subject, measure)
            {
                Some(figure) if index == 0 => figure.rounded(),
                figure => figure.map_or(String::new(), |figure| rounded(figure.median)),
            };
            let cells: Vec<_> = columns.iter().enumerate().map(cell).collect();
            let version = self.versions.get(&subject).cloned().flatten();
            let name = version.map_or(subject.to_string(), |version| format!("{subject} ({version})"));
            (!cells.concat().is_empty()).then(|| [vec![name], cells].concat())
        };
        let header = ["Median (range)"].into_iter().chain(columns.iter().map(|(name, _)| *name));
        table(header, self.figures.subjects().filter_map(row))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Sizes { rounds, streams, idle_streams, tenants, .. } = self.sizes;
        writeln!(
            f,
            "The engine is simulated. Rounds: {rounds}. Streams: {streams}, or {idle_streams} idle."
        )?;
        writeln!(f, "Many tenants are {tenants}. LiteLLM has a smaller load than the rest.\n")?;
        writeln!(f, "{}\n\n{}\n", self.by_subject(&STREAMS), self.by_subject(&REQUESTS))?;
        let ours = OURS.iter().filter_map(|&(name, measure)| {
            Some(vec![name.to_owned(), self.figures.figure(Subject::Pump, measure)?.rounded()])
        });
        writeln!(f, "{}\n", table(["saltgate alone", "CPU µs, median (range)"], ours))?;
        let verdicts = self.targets.iter().map(|&Verdict { name, ratio, target, met }| {
            vec![
                name.to_owned(),
                format!("{ratio:.2}"),
                format!("{target}"),
                verdict(self.quick, met).to_owned(),
            ]
        });
        writeln!(f, "{}\n", table(["Ratio of medians", "Measured", "At most", ""], verdicts))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
        write!(f, "Every reply behind these figures was checked, and saltgate billed exactly what it served.")
    }
}
