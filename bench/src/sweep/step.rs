//! One level of load, measured several times.

use std::fmt;
use std::ops::ControlFlow;

use anyhow::ensure;
use saltgate_core::gauges::Gauges;
use saltgate_loadgen::page::figure;
use saltgate_loadgen::{Arrivals, Counts, Plan, Report};
use serde::{Deserialize, Serialize};

use super::fit::Observation;
use super::{Event, Sweep};

const OPEN_LOOP_CONCURRENCY: usize = 100_000;
/// The first round of a closed loop arrives all at once, and the second still queues behind it.
const WARM_UP_ROUNDS: u64 = 2;
const MEASURED_ROUNDS: u64 = 2;
/// An open loop runs so many times as long, so that bursts, and a queue that grows, have time to show.
const OPEN_LOOP_LENGTH: u64 = 8;

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("interrupted")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// A closed loop.
    Clients(usize),
    /// Poisson arrivals a second.
    Rate(f64),
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Clients(1) => write!(f, "1 client"),
            Self::Clients(clients) => write!(f, "{clients} clients"),
            Self::Rate(rate) => write!(f, "{}/s Poisson", figure(rate)),
        }
    }
}

/// One figure over a step's repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub(super) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (&min, &max) = values.first().zip(values.last())?;
        Some(Self { median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), min, max })
    }
}

/// The median, and half the range as a share of it.
impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let share = if self.median > 0.0 { (self.max - self.min) / 2.0 / self.median } else { 0.0 };
        write!(f, "{} ±{:.0}%", figure(self.median), share * 100.0)
    }
}

/// What the engine's metrics showed during a step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EngineLoad {
    pub most_running: u64,
    pub median_waiting: f64,
    pub most_kv_usage: f64,
    pub preemptions: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub load: Load,
    /// Over all repeats.
    pub requests: u64,
    pub failed: u64,
    /// Not sent, and not among the requests.
    pub too_long: u64,
    /// For an open loop, in its worst repeat.
    pub slo_share: f64,
    pub within_slo: bool,
    pub mean_prompt_tokens: f64,
    pub mean_output_tokens: f64,
    pub cache_hit_rate: Option<f64>,
    pub requests_per_s: Spread,
    pub output_tokens_per_s: Spread,
    pub ttft_p50_ms: Option<Spread>,
    pub ttft_p99_ms: Option<Spread>,
    pub tpot_p50_ms: Option<Spread>,
    pub tpot_p99_ms: Option<Spread>,
    pub latency_p99_ms: Option<Spread>,
    pub engine: Option<EngineLoad>,
}

impl Step {
    pub fn clients(&self) -> Option<usize> {
        if let Load::Clients(clients) = self.load { Some(clients) } else { None }
    }

    fn of(load: Load, reports: &[Report], engine: Option<EngineLoad>, attainment: f64) -> Self {
        let sum = |count: fn(&Report) -> u64| reports.iter().map(count).sum::<u64>();
        let spread = |value: fn(&Report) -> Option<f64>| Spread::of(reports.iter().filter_map(value));
        let (requests, succeeded) =
            (sum(|report| report.requests.sent), sum(|report| report.requests.succeeded));
        let over = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let slo_share = match load {
            Load::Clients(_) => {
                over(sum(|report| report.goodput.map_or(0, |goodput| goodput.requests)), requests)
            }
            // Misses come in bursts, so a sample that happens to have none proves little.
            Load::Rate(_) => spread(|report| Some(report.goodput?.share)).map_or(0.0, |shares| shares.min),
        };
        let rate = |report: &Report| match (load, report.latency_ms.mean) {
            // Little's law. Unlike a count over a window, it has no edges.
            (Load::Clients(clients), Some(mean_ms)) if report.requests.failed == 0 => {
                clients as f64 * 1000.0 / mean_ms
            }
            (Load::Rate(_), _) if report.duration_s > report.drain_s => {
                report.requests.succeeded as f64 / (report.duration_s - report.drain_s)
            }
            _ => report.requests_per_s,
        };
        let tokens =
            |report: &Report| rate(report) * over(report.tokens.completion, report.requests.succeeded);
        Self {
            load,
            requests,
            failed: requests - succeeded,
            too_long: sum(|report| report.skipped.too_long),
            slo_share,
            within_slo: slo_share >= attainment,
            mean_prompt_tokens: over(sum(|report| report.tokens.prompt), succeeded),
            mean_output_tokens: over(sum(|report| report.tokens.completion), succeeded),
            cache_hit_rate: spread(|report| report.cache_hit_rate).map(|rates| rates.median),
            requests_per_s: Spread::of(reports.iter().map(rate)).unwrap_or_default(),
            output_tokens_per_s: Spread::of(reports.iter().map(tokens)).unwrap_or_default(),
            ttft_p50_ms: spread(|report| report.ttft_ms.p50),
            ttft_p99_ms: spread(|report| report.ttft_ms.p99),
            tpot_p50_ms: spread(|report| report.tpot_ms.p50),
            tpot_p99_ms: spread(|report| report.tpot_ms.p99),
            latency_p99_ms: spread(|report| report.latency_ms.p99),
            engine,
        }
    }
}

/// The closed loop with the most clients that met the SLO.
pub fn most_within_slo(steps: &[Step]) -> Option<&Step> {
    steps.iter().filter(|step| step.within_slo && step.clients().is_some()).max_by_key(|step| step.clients())
}

impl Sweep<'_> {
    /// `base` gives the server and the workload.
    pub(super) fn measure(&mut self, load: Load, base: Plan, repeats: usize) -> anyhow::Result<Step> {
        let best = most_within_slo(&self.steps).and_then(Step::clients).unwrap_or(1);
        let (arrivals, concurrency, round, length) = match load {
            Load::Clients(clients) => (Arrivals::Closed, clients, clients as u64, 1),
            Load::Rate(rate) => {
                (Arrivals::Poisson { rate }, OPEN_LOOP_CONCURRENCY, best as u64, OPEN_LOOP_LENGTH)
            }
        };
        let requests =
            Some((MEASURED_ROUNDS * round).max(self.settings.least_requests).saturating_mul(length));
        let (warm_up, slo) = (WARM_UP_ROUNDS * round, Some(self.settings.slo));
        let mut plan =
            Plan { arrivals, concurrency, requests, duration: None, warm_up, sustain: true, slo, ..base };
        let (mut reports, mut samples, mut preemptions, mut observations) =
            (Vec::new(), Vec::new(), 0, Vec::new());
        for repeat in 1..=repeats {
            let mut preempted = 0;
            let report = self.run_once(
                &format!("{load}, repeat {repeat} of {repeats}"),
                &mut plan,
                &mut |_, gauges| {
                    preempted = gauges.preemptions;
                    samples.push(gauges);
                    ControlFlow::Continue(())
                },
            )?;
            preemptions += preempted;
            let causes: Vec<_> = report.failures.keys().cloned().collect();
            ensure!(
                report.requests.succeeded > 0 || self.runs > 1,
                "no request succeeded: {}",
                [causes, report.notes].concat().join("; ")
            );
            self.take_notes(load, &report);
            observations.extend(Observation::of(&plan, &report));
            reports.push(report);
        }
        self.observations.extend(Observation::middle(observations));
        let engine =
            Spread::of(samples.iter().map(|gauges| gauges.waiting as f64)).map(|waiting| EngineLoad {
                most_running: samples.iter().map(|gauges| gauges.running).max().unwrap_or(0),
                median_waiting: waiting.median,
                most_kv_usage: samples.iter().map(|gauges| gauges.kv_usage).fold(0.0, f64::max),
                preemptions,
            });
        Ok(Step::of(load, &reports, engine, self.settings.attainment))
    }

    /// Gives the plan a fresh seed, and runs it on an idle engine. The preemptions that `sample` sees are this run's.
    pub(super) fn run_once(
        &mut self,
        name: &str,
        plan: &mut Plan,
        sample: &mut dyn FnMut(Counts, Gauges) -> ControlFlow<()>,
    ) -> anyhow::Result<Report> {
        self.runs += 1;
        plan.seed = self.settings.plan.seed.wrapping_add(self.runs.wrapping_mul(0x9e37_79b9));
        let before = self.subject.drain().unwrap_or_default();
        if before.running + before.waiting > 0 {
            self.note("The engine was serving other requests too, so the figures understate it.".into());
        }
        let mut is_interrupted = false;
        let report = self.subject.run(plan, &mut |_, counts, gauges| {
            is_interrupted |= (self.observer)(Event::Progress(name, counts)).is_break();
            let own = |gauges: Gauges| Gauges {
                preemptions: gauges.preemptions.saturating_sub(before.preemptions),
                ..gauges
            };
            let is_enough = gauges.is_some_and(|gauges| sample(counts, own(gauges)).is_break());
            if is_interrupted || is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        ensure!(!is_interrupted, Interrupted);
        Ok(report)
    }

    fn take_notes(&mut self, load: Load, report: &Report) {
        let lengths = report.lengths;
        let notes = [
            (
                report.generator.bottleneck,
                format!("The load generator fell behind at {load}, so that step may understate the engine."),
            ),
            (
                !report.failures.is_empty(),
                format!(
                    "Requests failed at {load}: {}.",
                    report.failures.keys().cloned().collect::<Vec<_>>().join(", ")
                ),
            ),
            (
                !lengths.exact || lengths.padded + lengths.other_prompts > 0,
                "Not all prompts had their planned length. Check --tokenizer.".into(),
            ),
            (lengths.other_replies > 0, "Not all replies had their planned length.".into()),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).for_each(|(_, note)| self.note(note));
    }
}
