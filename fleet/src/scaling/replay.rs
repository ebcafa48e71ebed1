//! Replays a trace on simulated engines: under the autoscaler, under the naive law, and on a pool sized for the peak.

mod summary;
mod world;

use std::{iter, thread, time::Duration};

use anyhow::{Context, ensure};
use saltgate_admin::{NewDecision, Reason, Sizing};
use saltgate_core::timing::Timing;
use saltgate_loadgen::{Row, Slo, Trace};
use serde::Serialize;

use self::world::{Request, World};
use super::{law, meter::Meter, scaler::Scaler};

const FORMAT_VERSION: u32 = 1;
const LOOK: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const LONGEST_TRACE: Duration = Duration::from_hours(31 * 24);
const MAX_REQUESTS: u64 = 20_000_000;
/// One replica is flooded with so many of the trace's requests, to find its rate.
const FLOOD_REQUESTS: usize = 3_000;

pub struct Settings {
    pub trace: Trace,
    /// Each request is sent so often, spread over the time until the next.
    pub copies: u32,
    pub sizing: Sizing,
    /// From an order until its replica serves.
    pub lead: Duration,
    pub timing: Timing,
    pub slo: Slo,
}

/// This is the JSON of `saltgate scale simulate`, so a field is never renamed.
#[derive(Serialize)]
pub struct Replay {
    pub version: u32,
    pub simulated: String,
    pub trace: String,
    pub sizing: Sizing,
    pub lead_seconds: u64,
    pub slo: Slo,
    pub requests: u64,
    /// Not sent, since the context could not hold them.
    pub too_long: u64,
    /// Of one replica that is never short of work.
    pub replica_requests_per_s: f64,
    /// In each minute.
    pub requests_per_s: Vec<f64>,
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Law {
    Damped,
    Naive,
    Fixed,
}

#[derive(Serialize)]
pub struct Outcome {
    pub law: Law,
    /// Of all requests. One that no replica woke for in time has missed the SLO.
    pub slo_attainment: f64,
    /// From each replica's order to the end of its drain.
    pub gpu_hours: f64,
    pub provisions: u32,
    pub direction_changes: usize,
    /// Seconds, and the replicas that were ready from then on.
    pub ready: Vec<(u64, u32)>,
    /// The most in each minute.
    pub waiting: Vec<u64>,
    pub decisions: Vec<(u64, NewDecision)>,
}

pub fn run(settings: &Settings) -> anyhow::Result<Replay> {
    let Settings { trace, sizing, copies, .. } = settings;
    sizing.check().map_err(anyhow::Error::msg)?;
    ensure!(sizing.replicas.max > 0, "replicas.max is 0, so nothing would be served");
    ensure!(trace.span() <= LONGEST_TRACE, "the trace spans more than 31 days");
    let all = trace.len() * u64::from(*copies);
    ensure!(
        (1..=MAX_REQUESTS).contains(&all),
        "a replay takes 1 to {MAX_REQUESTS} requests, and this has {all}"
    );
    let requests = settings.requests()?;
    let last = requests.last().context("no request of the trace fits the engine's context")?;

    let mut requests_per_s = vec![0.0; minute(last.at) + 1];
    requests.iter().for_each(|request| requests_per_s[minute(request.at)] += 1.0 / MINUTE.as_secs_f64());
    let capacity = sizing.scaling.requests_per_second.map_or_else(|| settings.flood(&requests), Ok)?;
    let enough = |rate: f64| {
        sizing.replicas.clamp(((rate / capacity / sizing.scaling.target_utilization).ceil() as u32).max(1))
    };
    let (first, peak) =
        (enough(requests_per_s[0]), enough(requests_per_s.iter().copied().fold(0.0, f64::max)));
    let outcomes = thread::scope(|scope| {
        let (runs, requests) = ([(Law::Damped, first), (Law::Naive, first), (Law::Fixed, peak)], &requests);
        let runs = runs.map(|(law, ready)| scope.spawn(move || settings.play(requests, law, ready)));
        runs.into_iter()
            .map(|run| run.join().expect("a replay does not panic"))
            .collect::<anyhow::Result<_>>()
    })?;
    Ok(Replay {
        version: FORMAT_VERSION,
        simulated: settings.timing.label(),
        trace: trace.name(),
        sizing: *sizing,
        lead_seconds: settings.lead.as_secs(),
        slo: settings.slo,
        requests: requests.len() as u64,
        too_long: all - requests.len() as u64,
        replica_requests_per_s: capacity,
        requests_per_s,
        outcomes,
    })
}

fn minute(at: Duration) -> usize {
    (at.as_secs() / MINUTE.as_secs()) as usize
}

impl Settings {
    /// A row's copies take the sizes of the rows before it, so that they do not end together.
    fn requests(&self) -> anyhow::Result<Vec<Request>> {
        let sizes = |Row { at, prompt_tokens, output_tokens, .. }| Request {
            at,
            prompt_tokens: prompt_tokens.max(1),
            output_tokens: output_tokens.max(1),
        };
        let rows = self.trace.rows()?.map(|row| row.map(sizes)).collect::<anyhow::Result<Vec<_>>>()?;
        let copies = rows.iter().enumerate().flat_map(|(index, row)| {
            let (gap, rows) = (rows.get(index + 1).map_or(Duration::ZERO, |next| next.at - row.at), &rows);
            (0..self.copies).map(move |copy| Request {
                at: row.at + gap * copy / self.copies,
                ..rows[index.saturating_sub(copy as usize)]
            })
        });
        let fits = |request: &Request| {
            request.prompt_tokens.saturating_add(request.output_tokens) <= self.timing.max_model_len
        };
        Ok(copies.filter(fits).collect())
    }

    fn flood(&self, requests: &[Request]) -> anyhow::Result<f64> {
        let mut world = World::new(self, 1)?;
        let spread = requests.iter().step_by((requests.len() / FLOOD_REQUESTS).max(1)).cycle();
        spread
            .take(FLOOD_REQUESTS)
            .for_each(|request| world.send(Request { at: Duration::ZERO, ..*request }));
        while world.is_busy() {
            world.advance(world.now + LOOK / 10);
        }
        Ok(world.tally.finished as f64 / world.now.as_secs_f64())
    }

    fn play(&self, requests: &[Request], law: Law, ready: u32) -> anyhow::Result<Outcome> {
        let (Sizing { replicas: bounds, scaling }, mut world) = (&self.sizing, World::new(self, ready)?);
        let (mut scaler, mut meter, interval_ms) =
            (Scaler::new(None), Meter::default(), u64::from(scaling.interval_seconds) * 1_000);
        let (mut due, mut history, mut waiting, mut decisions) =
            (requests.iter().peekable(), vec![(0, ready)], Vec::new(), Vec::new());
        while due.peek().is_some() || world.is_busy() {
            let now = world.now + LOOK;
            iter::from_fn(|| due.next_if(|request| request.at <= now))
                .for_each(|request| world.send(*request));
            world.advance(now);
            let (sample, supply @ [ready, coming]) = (world.sample(), world.supply());
            history.extend(
                (history.last().map(|&(_, last)| last) != Some(ready)).then_some((now.as_secs(), ready)),
            );
            let queue = sample.engines.iter().flatten().map(|gauges| gauges.waiting).sum::<u64>()
                + sample.demand.waking;
            waiting.resize(minute(now) + 1, 0);
            waiting[minute(now)] = queue.max(waiting[minute(now)]);
            match law {
                Law::Damped => {
                    let Some(decision) = scaler.step(&self.sizing, ready + coming, sample) else { continue };
                    world.order(decision.to.saturating_sub(decision.from))?;
                    world.retire(decision.from.saturating_sub(decision.to), false);
                    decisions.extend((decision.reason != Reason::Ready).then_some((now.as_secs(), decision)));
                }
                Law::Naive => {
                    meter.add(sample, interval_ms);
                    if meter.elapsed_ms() >= interval_ms {
                        let [more, fewer] = law::naive(scaling, *bounds, supply, meter.take().waiting);
                        world.retire(fewer, true);
                        world.order(more)?;
                    }
                }
                Law::Fixed => {}
            }
        }
        let direction_changes = law::direction_changes(history.iter().map(|&(_, ready)| ready));
        history.push((world.now.as_secs(), world.supply()[0]));
        Ok(Outcome {
            law,
            slo_attainment: world.tally.good as f64 / requests.len() as f64,
            gpu_hours: world.tally.replica_seconds * f64::from(self.timing.gpus.unwrap_or(1)) / 3600.0,
            provisions: world.tally.provisions,
            direction_changes,
            ready: history,
            waiting,
            decisions,
        })
    }
}
