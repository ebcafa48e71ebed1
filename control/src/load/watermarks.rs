//! Whether a pool is saturated, and how many more requests it should then be sent.
//!
//! A saturated pool is held just under its watermarks, so that the queue forms at the gateway, where it can be
//! put in order. No capacity is configured: each scrape corrects the number of open requests a little.

use saltgate_admin::PoolCondition;
use saltgate_core::{catalog::Watermarks, gauges::Gauges};

use super::shares::Use;

/// How long the pool must be calm before it is let go, and pressed before a further tier loses its passes.
const DWELL_MS: u64 = 2_000;
/// Under the KV watermark by this much is where a saturated pool is held.
const KV_MARGIN: f64 = 0.03;
/// And by this much, where it is calm.
const KV_CALM: f64 = 0.10;
/// The part of the way to the KV target that one scrape covers. More would send prompts in bursts.
const KV_GAIN: f64 = 0.1;
/// What one scrape adds to an engine with no queue, before any boost, as a part of the queue's watermark.
const STEP: f64 = 0.25;
const BOOST_GROWTH: f64 = 1.25;
const MAX_BOOST: f64 = 4.0;
/// An engine's step lasts as long as the prompts in it, and a new request waits for two steps. So while a tenant is
/// within its share, the others get this many prompt tokens on their way to each engine.
const PACE_TOKENS: f64 = 1_800.0;
/// Under this part of the KV target, pacing would cost much throughput, and is eased for as long as that lasts.
const PACE_FLOOR: f64 = 0.55;
const PACE_GROWTH: f64 = 1.03;
const MAX_SLACK: f64 = 100.0;
/// How much of the difference the trailing KV usage makes up in a scrape.
const TRAIL_GAIN: f64 = 0.05;

pub struct Measured {
    pub gauges: Gauges,
    /// Whether no earlier step has acted on these gauges.
    pub is_new: bool,
}

pub struct Demand {
    /// Engines that proxies route to.
    pub serving: usize,
    /// Engines that are not draining, whether ready or not.
    pub listed: usize,
    pub shares: Use,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// These two are for all proxies together.
    pub room: f64,
    pub pace_tokens: Option<f64>,
    /// For each proxy, since a tenant may use only one.
    pub passes: u64,
    pub cut_priority: Option<i32>,
}

#[derive(Default)]
pub struct Watch {
    condition: PoolCondition,
    /// The last moment at which the pool was not calm.
    busy_ms: u64,
    /// Whether tenants within their share keep the pool past a watermark, and since when that holds or not.
    strain: (bool, u64),
    cut_priority: Option<i32>,
    boost: f64,
    /// Multiplies `PACE_TOKENS`.
    slack: f64,
    trailing_kv: f64,
}

fn kv_mark(marks: &Watermarks) -> f64 {
    f64::from(marks.kv_percent) / 100.0
}

pub fn is_full(gauges: &Gauges, marks: &Watermarks) -> bool {
    gauges.waiting > marks.waiting.into() || gauges.kv_usage > kv_mark(marks)
}

impl Watch {
    pub fn condition(&self) -> PoolCondition {
        self.condition
    }

    pub fn cut_priority(&self) -> Option<i32> {
        self.cut_priority
    }

    /// None unless the pool is saturated.
    pub fn step(
        &mut self,
        engines: &[Measured],
        marks: &Watermarks,
        demand: &Demand,
        now_ms: u64,
    ) -> Option<Verdict> {
        if engines.is_empty() {
            *self = Self::default();
            return None;
        }
        let sum =
            |figure: fn(&Gauges) -> f64| engines.iter().map(|engine| figure(&engine.gauges)).sum::<f64>();
        let (running, waiting) = (sum(|gauges| gauges.running as f64), sum(|gauges| gauges.waiting as f64));
        let count = engines.len() as f64;
        let (queue, kv_usage) = (waiting / count, sum(|gauges| gauges.kv_usage) / count);
        let is_queued = queue > marks.waiting.into();
        let can_grow = marks.max_replicas.is_some_and(|most| demand.listed < most as usize);
        let is_pressed = kv_usage > kv_mark(marks) || (is_queued && !can_grow);
        let is_short = !can_grow && (demand.shares.is_backlogged || queue > f64::from(marks.waiting) / 2.0);
        let holds_cache = demand.shares.cache_share > 0.0 && demand.shares.is_backlogged;
        if is_pressed || is_short || holds_cache || kv_usage > kv_mark(marks) - KV_CALM {
            self.busy_ms = now_ms;
        }
        if self.condition != PoolCondition::Saturated || now_ms >= self.busy_ms + DWELL_MS {
            let condition = match (is_pressed, is_queued) {
                (true, _) => PoolCondition::Saturated,
                (false, true) => PoolCondition::Growing,
                (false, false) => PoolCondition::Normal,
            };
            *self = Self {
                condition,
                busy_ms: now_ms,
                strain: (false, now_ms),
                cut_priority: None,
                boost: 1.0,
                slack: 1.0,
                trailing_kv: 0.0,
            };
            if !is_pressed {
                return None;
            }
        }

        // While others hold most of the engines, holding them back will bring the relief.
        self.cut_tiers(
            is_pressed && demand.shares.excess_open as f64 * 2.0 <= running + waiting,
            &demand.shares,
            now_ms,
        );
        let is_starved = demand.shares.is_backlogged && queue <= 1.0;
        self.boost = if is_starved { (self.boost * BOOST_GROWTH).min(MAX_BOOST) } else { 1.0 };
        let kv_target = (kv_mark(marks) - KV_MARGIN).max(KV_MARGIN) * (1.0 - demand.shares.cache_share);
        let step = (STEP * f64::from(marks.waiting)).max(1.0);
        let are_all_full = engines.iter().all(|engine| is_full(&engine.gauges, marks));
        let rooms = engines.iter().filter(|engine| engine.is_new).map(|Measured { gauges, .. }| {
            let room = self.room(gauges, (step, can_grow), kv_target);
            // Requests go round a full engine, so its backlog must not idle the others.
            if are_all_full { room } else { room.max(-step) }
        });
        Some(Verdict {
            room: rooms.sum::<f64>() * demand.serving as f64 / count,
            pace_tokens: (demand.shares.has_quiet && !can_grow)
                .then(|| self.pace(kv_usage, kv_target) * demand.serving as f64),
            passes: (4 * demand.serving as u64).max(running as u64 / 32),
            cut_priority: self.cut_priority,
        })
    }

    fn room(&self, gauges: &Gauges, (step, can_grow): (f64, bool), kv_target: f64) -> f64 {
        let running = gauges.running as f64;
        let by_queue = (step + running / 64.0) * self.boost - gauges.waiting as f64;
        let by_cache = KV_GAIN * running.max(1.0) * (kv_target / gauges.kv_usage.max(f64::EPSILON) - 1.0);
        // Where the pool can grow, the queue is left to form: it is what asks for more engines.
        by_cache.min(if can_grow { running.max(step) } else { by_queue })
    }

    fn pace(&mut self, kv_usage: f64, kv_target: f64) -> f64 {
        self.trailing_kv += TRAIL_GAIN * (kv_usage - self.trailing_kv);
        let (is_low, is_filling) = (kv_usage < PACE_FLOOR * kv_target, kv_usage > 1.05 * self.trailing_kv);
        match (is_low, is_filling) {
            (true, true) => {}
            (true, false) => self.slack = (self.slack * PACE_GROWTH).min(MAX_SLACK),
            (false, _) => self.slack = (self.slack / PACE_GROWTH).max(1.0),
        }
        PACE_TOKENS * self.slack
    }

    fn cut_tiers(&mut self, is_strained: bool, shares: &Use, now_ms: u64) {
        if self.strain.0 != is_strained {
            self.strain = (is_strained, now_ms);
        } else if now_ms >= self.strain.1 + DWELL_MS {
            self.strain.1 = now_ms;
            let (cut, priorities) = (self.cut_priority, shares.priorities.iter().copied());
            self.cut_priority = if is_strained {
                priorities.filter(|&priority| cut.is_none_or(|cut| priority < cut)).max().or(cut)
            } else {
                cut.and_then(|cut| priorities.filter(|&priority| priority > cut).min())
            };
        }
    }
}
