//! Sweeps an engine to its knee, and finds the most that it can serve within an SLO.

mod advice;
mod ceiling;
mod fit;
mod run;
mod step;
mod summary;

use std::ops::ControlFlow;

use anyhow::ensure;
use saltgate_loadgen::{Counts, Plan, Slo};

pub use self::ceiling::{Ceiling, Gate};
pub use self::fit::Fit;
pub use self::run::{Run, Sustained};
pub use self::step::{Load, Spread, Step};
use self::{fit::Observation, step::Interrupted};
use crate::capacity::Prediction;
use crate::fleet::Margins;
use crate::subject::Subject;

/// Twice the clients must bring this much more throughput, or the engine is past its knee.
const LEAST_GAIN: f64 = 1.1;
const REFINEMENTS: usize = 3;
/// An open loop at the very throughput of a saturated engine has a queue that grows without end.
const MOST_OF_PEAK: f64 = 0.95;
const BACK_OFF: f64 = 0.85;
const MOST_RATES: usize = 10;
const RATE_REFINEMENTS: usize = 2;

#[derive(Clone, Copy)]
pub enum Demand {
    RequestsPerS(f64),
    TokensPerS(f64),
}

pub struct Settings {
    /// The server, the workload, the threads and the first seed. The sweep sets the rest.
    pub plan: Plan,
    pub slo: Slo,
    /// The share of requests that must meet the SLO.
    pub attainment: f64,
    pub repeats: usize,
    /// The fewest measured in one repeat.
    pub least_requests: u64,
    pub max_concurrency: usize,
    pub probe_ceiling: bool,
    pub prediction: Option<Prediction>,
    pub demand: Option<Demand>,
    /// If it is not known, a fleet is planned with 1.
    pub gpus_per_replica: Option<u32>,
    pub margins: Margins,
}

pub enum Event<'a> {
    /// What is under way, and how far it has come.
    Progress(&'a str, Counts),
    Measured(&'a Step),
}

/// Can interrupt the sweep, which then reports what it has.
pub type Observer<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

struct Sweep<'a> {
    subject: &'a dyn Subject,
    settings: &'a Settings,
    observer: Observer<'a>,
    /// Runs so far. Each has a seed of its own, so none finds another's prompts in the cache.
    runs: u64,
    steps: Vec<Step>,
    observations: Vec<Observation>,
    ceiling: Ceiling,
    notes: Vec<String>,
}

pub fn run<'a>(
    subject: &'a dyn Subject,
    settings: &'a Settings,
    observer: Observer<'a>,
) -> anyhow::Result<Run> {
    settings.check()?;
    let ceiling = Ceiling::expected(settings.prediction.as_ref(), subject.kv_tokens());
    let (steps, observations, notes) = Default::default();
    let mut sweep = Sweep { subject, settings, observer, runs: 0, steps, observations, ceiling, notes };
    let interrupted = match sweep.go() {
        Err(error) if error.is::<Interrupted>() => true,
        ended => ended.map(|()| false)?,
    };
    Run::conclude(sweep, interrupted)
}

impl Settings {
    pub fn check(&self) -> anyhow::Result<()> {
        self.margins.check()?;
        ensure!(
            self.attainment > 0.0 && self.attainment <= 1.0,
            "the attainment is a share, above 0 and at most 1"
        );
        ensure!(self.repeats > 0 && self.least_requests > 0, "a step takes at least 1 repeat of 1 request");
        ensure!(
            self.max_concurrency > 0 && self.gpus_per_replica != Some(0),
            "the concurrency and the GPUs are at least 1"
        );
        let (Demand::RequestsPerS(demand) | Demand::TokensPerS(demand)) =
            self.demand.unwrap_or(Demand::TokensPerS(1.0));
        ensure!((0.001..=1e9).contains(&demand), "the demand is from 0.001 to 1000000000 a second");
        Ok(())
    }
}

impl Sweep<'_> {
    fn go(&mut self) -> anyhow::Result<()> {
        self.climb()?;
        self.refine()?;
        self.confirm()?;
        self.vary_prompts()?;
        self.probe_ceiling()
    }

    fn add_step(&mut self, load: Load) -> anyhow::Result<&Step> {
        let step = self.measure(load, self.settings.plan.clone(), self.settings.repeats)?;
        let flow = (self.observer)(Event::Measured(&step));
        self.steps.push(step);
        ensure!(flow.is_continue(), Interrupted);
        Ok(&self.steps[self.steps.len() - 1])
    }

    /// Doubles the clients until that no longer pays. While the SLO holds, one flat step may be noise.
    fn climb(&mut self) -> anyhow::Result<()> {
        let (mut clients, mut peak, mut flat) = (1, 0.0, 0);
        loop {
            let step = self.add_step(Load::Clients(clients))?;
            let throughput = step.output_tokens_per_s.median;
            flat = if throughput < peak * LEAST_GAIN { flat + 1 } else { 0 };
            peak = throughput.max(peak);
            if flat > usize::from(step.within_slo) || step.failed * 10 > step.requests {
                return Ok(());
            } else if clients >= self.settings.max_concurrency {
                self.note(format!(
                    "The sweep stopped at {clients} clients, before any knee. Raise --max-concurrency."
                ));
                return Ok(());
            }
            clients = (clients * 2).min(self.settings.max_concurrency);
        }
    }

    /// Halves the gap between the most clients within the SLO and the next number tried.
    fn refine(&mut self) -> anyhow::Result<()> {
        for _ in 0..REFINEMENTS {
            let Some(good) = step::most_within_slo(&self.steps).and_then(Step::clients) else { break };
            let bad = self.steps.iter().filter_map(Step::clients).filter(|&clients| clients > good).min();
            let Some(bad) = bad.filter(|bad| bad - good > 1) else { break };
            self.add_step(Load::Clients(good.midpoint(bad)))?;
        }
        Ok(())
    }

    /// Real clients do not wait for each other, and their bursts lengthen the tail. So the answer is the
    /// highest Poisson rate that meets the SLO too.
    fn confirm(&mut self) -> anyhow::Result<()> {
        let Some(best) = step::most_within_slo(&self.steps) else { return Ok(()) };
        let peak = self.steps.iter().map(|step| step.requests_per_s.median).fold(0.0, f64::max);
        let mut rate = best.requests_per_s.median.min(peak * MOST_OF_PEAK);
        for _ in 0..MOST_RATES {
            if self.add_step(Load::Rate(rate))?.within_slo {
                break;
            }
            rate *= BACK_OFF;
        }
        for _ in 0..RATE_REFINEMENTS {
            let Some(Sustained { requests_per_s: good, missed_at_requests_per_s: Some(bad), .. }) =
                Sustained::of(&self.steps)
            else {
                break;
            };
            self.add_step(Load::Rate(good.midpoint(bad)))?;
        }
        Ok(())
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
