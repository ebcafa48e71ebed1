//! A pool of simulated engines on virtual time. Each request goes to the ready one with the fewest open.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use saltgate_admin::{Demand, EngineGauges};
use saltgate_loadgen::Slo;
use saltgate_sim::batch::{Batcher, Order, SequenceId};

use super::Settings;
use crate::scaling::meter::Sample;

#[derive(Clone, Copy)]
pub struct Request {
    pub at: Duration,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
}

struct Engine {
    batcher: Batcher,
    ready_at: Duration,
    is_leaving: bool,
    /// Of the step under way.
    step_end: Option<Duration>,
    /// With the time of each one's first token.
    open: HashMap<SequenceId, (Request, Option<Duration>)>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub finished: u64,
    pub good: u64,
    pub provisions: u32,
    pub replica_seconds: f64,
}

pub struct World<'a> {
    settings: &'a Settings,
    engines: Vec<Engine>,
    /// Requests that wait for the pool to wake.
    porch: VecDeque<Request>,
    demand: Demand,
    pub now: Duration,
    pub tally: Tally,
}

impl<'a> World<'a> {
    pub fn new(settings: &'a Settings, ready: u32) -> anyhow::Result<Self> {
        let (engines, porch, now, tally) = Default::default();
        let mut world =
            Self { settings, engines, porch, demand: Demand { proxies: 1, ..Demand::default() }, now, tally };
        world.add(ready, Duration::ZERO)?;
        Ok(world)
    }

    fn add(&mut self, count: u32, ready_at: Duration) -> anyhow::Result<()> {
        for _ in 0..count {
            let batcher = Batcher::new(self.settings.timing.clone())?;
            self.engines.push(Engine {
                batcher,
                ready_at,
                is_leaving: false,
                step_end: None,
                open: HashMap::new(),
            });
        }
        Ok(())
    }

    pub fn order(&mut self, count: u32) -> anyhow::Result<()> {
        self.tally.provisions += count;
        self.add(count, self.now + self.settings.lead)
    }

    /// The newest go first, and finish what they have.
    pub fn retire(&mut self, count: u32, spares_coming: bool) {
        let now = self.now;
        let staying = self.engines.iter_mut().rev().filter(|engine| !engine.is_leaving);
        let chosen = staying.filter(|engine| !spares_coming || engine.ready_at <= now).take(count as usize);
        chosen.for_each(|engine| engine.is_leaving = true);
    }

    /// The replicas that are ready, and those on their way.
    pub fn supply(&self) -> [u32; 2] {
        let staying = || self.engines.iter().filter(|engine| !engine.is_leaving);
        [true, false].map(|is_ready| {
            staying().filter(|engine| (engine.ready_at <= self.now) == is_ready).count() as u32
        })
    }

    pub fn is_busy(&self) -> bool {
        !self.porch.is_empty() || self.engines.iter().any(|engine| !engine.open.is_empty())
    }

    pub fn send(&mut self, request: Request) {
        self.porch.push_back(request);
        self.advance(request.at);
    }

    pub fn advance(&mut self, to: Duration) {
        self.tally.replica_seconds += self.engines.len() as f64 * (to - self.now).as_secs_f64();
        self.now = to;
        for engine in &mut self.engines {
            let preemptions = engine.batcher.gauges().preemptions;
            engine.run_until(to, &self.settings.slo, &mut self.tally);
            self.demand.preemptions_total += engine.batcher.gauges().preemptions - preemptions;
        }
        self.engines.retain(|engine| !engine.is_leaving || !engine.open.is_empty());

        let patience = Duration::from_secs(self.settings.sizing.scaling.wake_wait_seconds.into());
        while let Some(&request) = self.porch.front() {
            match self
                .engines
                .iter_mut()
                .filter(|engine| engine.serves(to))
                .min_by_key(|engine| engine.open.len())
            {
                Some(engine) => {
                    self.demand.sent_total += 1;
                    engine.submit(request, self.demand.sent_total, to);
                }
                None if to - request.at >= patience => self.demand.turned_away_total += 1,
                None => break,
            }
            self.porch.pop_front();
        }
    }

    pub fn sample(&self) -> Sample {
        let serving = || self.engines.iter().filter(|engine| engine.serves(self.now));
        let gauges = serving().map(|engine| engine.batcher.gauges()).map(|gauges| {
            Some(EngineGauges {
                running: gauges.running,
                waiting: gauges.waiting,
                kv_usage: gauges.kv_usage,
                kv_tokens: None,
            })
        });
        let (open, waking) =
            (serving().map(|engine| engine.open.len() as u64).sum(), self.porch.len() as u64);
        Sample {
            at_ms: self.now.as_millis() as u64,
            ready: serving().count() as u32,
            engines: gauges.collect(),
            queued: 0,
            demand: Demand { open, waking, ..self.demand },
        }
    }
}

impl Engine {
    fn serves(&self, now: Duration) -> bool {
        !self.is_leaving && self.ready_at <= now
    }

    /// Each has a salt of its own, so none finds its prompt in the cache.
    fn submit(&mut self, request: Request, serial: u64, now: Duration) {
        let (prompt, salt) = (vec![0; request.prompt_tokens as usize], serial.to_string());
        let order = Order {
            prompt: &prompt,
            salt: Some(&salt),
            output_tokens: request.output_tokens.into(),
            priority: 0,
        };
        self.open.insert(self.batcher.submit(order), (request, None));
        self.step_end = self.step_end.or_else(|| self.batcher.begin_step().map(|took| now + took));
    }

    fn run_until(&mut self, to: Duration, slo: &Slo, tally: &mut Tally) {
        let ms = |time: Duration| time.as_secs_f64() * 1000.0;
        while let Some(now) = self.step_end.filter(|&end| end <= to) {
            self.batcher.end_step(|token| {
                let Some((request, first)) = self.open.get_mut(&token.sequence) else { return };
                let first = *first.get_or_insert(now);
                if token.is_last {
                    let tpot = (now - first).checked_div(request.output_tokens - 1);
                    tally.good += u64::from(slo.is_met(
                        [Some(first - request.at), tpot, Some(now - request.at)].map(|time| time.map(ms)),
                    ));
                    tally.finished += 1;
                    self.open.remove(&token.sequence);
                }
            });
            self.step_end = self.batcher.begin_step().map(|took| now + took);
        }
    }
}
