//! One pool's autoscaler, as a state machine: looks go in, and what is to be recorded comes out.

use saltgate_admin::{NewDecision, Reason, Sizing, Throughput};

use super::{
    law::{self, Memory},
    meter::{Meter, Sample},
};

pub struct Scaler {
    meter: Meter,
    memory: Memory,
    /// The counts that have been ordered and not yet reached, and when.
    orders: Vec<(u32, u64)>,
    pub assessment: Option<String>,
}

impl Scaler {
    /// `throughput` is what an earlier one had learnt.
    pub fn new(throughput: Option<Throughput>) -> Self {
        Self {
            meter: Meter::knowing(throughput),
            memory: Memory::default(),
            orders: Vec::new(),
            assessment: None,
        }
    }

    /// `target` is the last count that was recorded.
    pub fn step(
        &mut self,
        Sizing { replicas: bounds, scaling }: &Sizing,
        target: u32,
        sample: Sample,
    ) -> Option<NewDecision> {
        let (now_ms, ready, interval_ms) =
            (sample.at_ms, sample.ready, u64::from(scaling.interval_seconds) * 1_000);
        self.meter.add(sample, interval_ms);
        self.orders.retain(|&(count, _)| count <= target);
        let mut cold_start_ms = None;
        let (to, reason, detail) = if bounds.clamp(target) != target {
            (bounds.clamp(target), Reason::Bounds, format!("the pool is to have {bounds}"))
        } else if self.orders.first().is_some_and(|&(count, _)| count <= ready) {
            let (count, ordered_ms) = self.orders.remove(0);
            let took_s = *cold_start_ms.insert(now_ms - ordered_ms) as f64 / 1000.0;
            (target, Reason::Ready, format!("{count} ready, {took_s:.1} s after the order"))
        } else if self.meter.elapsed_ms() >= interval_ms || target == 0 && self.meter.has_requests() {
            let (mut signals, verdict);
            signals = self.meter.take();
            signals.capacity = scaling.requests_per_second.or(signals.capacity);
            (self.memory, verdict) = law::decide(scaling, *bounds, target, self.memory, &signals);
            self.assessment = Some(verdict.detail.clone());
            (verdict.replicas, verdict.reason?, verdict.detail)
        } else {
            return None;
        };
        self.orders.extend((to > target.max(ready)).then_some((to, now_ms)));
        Some(NewDecision {
            from: target,
            to,
            reason,
            detail,
            cold_start_ms,
            throughput: self.meter.throughput,
        })
    }
}
