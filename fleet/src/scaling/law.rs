//! The damped control law: one decision, as a function of one interval's signals and what earlier ones left.
//!
//! A replica takes minutes to come, and a queue moves within seconds. A law that only follows the queue orders
//! replicas that are already on their way, sees the queue empty, and tears them down in the middle of the burst.

use std::cmp::Ordering;

use saltgate_admin::{Reason, Replicas, Scaling};

const KV_PRESSURE: f64 = 0.9;
/// A step down that has to be undone doubles the stabilization, at most so often.
const MAX_REGRETS: u32 = 3;
/// The newest interval's part in the smoothed rate.
const RATE_GAIN: f64 = 0.3;

/// Means over the interval, unless they are counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signals {
    /// Replicas that serve, at its end.
    pub ready: u32,
    /// In the engines and at the gateway, with those that the gateway turned away.
    pub waiting: f64,
    /// Requests a second, served or not.
    pub rate: f64,
    /// The rate of one replica, if it is known.
    pub capacity: Option<f64>,
    pub kv_usage: f64,
    pub preemptions: u64,
    /// Whether any request came, or was open.
    pub is_active: bool,
    /// Whether some of the figures are missing, so that demand may be higher.
    pub is_blind: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Memory {
    rate: Option<f64>,
    /// For how long fewer replicas would have done, and the most that were needed meanwhile.
    surplus_s: u32,
    most_needed: u32,
    idle_s: u32,
    /// If the last step was down, the time since.
    since_down_s: Option<u32>,
    regrets: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub replicas: u32,
    /// None if nothing changes.
    pub reason: Option<Reason>,
    pub detail: String,
}

/// `supply` is within `bounds`, and counts the replicas that are on their way.
pub fn decide(
    policy: &Scaling,
    bounds: Replicas,
    supply: u32,
    mut memory: Memory,
    signals: &Signals,
) -> (Memory, Verdict) {
    let rate = *memory
        .rate
        .insert(memory.rate.map_or(signals.rate, |rate| rate + RATE_GAIN * (signals.rate - rate)));
    let is_idle = !signals.is_active && !signals.is_blind && signals.ready > 0;
    memory.idle_s = if is_idle { memory.idle_s.saturating_add(policy.interval_seconds) } else { 0 };
    let (asked, cause, figures) = need(policy, rate, signals);
    let needed = bounds.clamp(asked.max(1));
    // What is in the caches now must fit those of the replicas that stay.
    let cached = f64::from(signals.ready) * signals.kv_usage / (KV_PRESSURE * policy.target_utilization);
    let needed = needed.max(supply.min(cached.ceil() as u32));
    let (surplus_s, most_needed) =
        (memory.surplus_s + policy.interval_seconds, memory.most_needed.max(needed));
    let stabilization_s = policy.scale_down_stabilization_seconds << memory.regrets;
    (memory.surplus_s, memory.most_needed) = (0, 0);

    let (replicas, reason, detail) = if supply == 0 && (!signals.is_active || bounds.max == 0) {
        (0, None, "at zero".to_owned())
    } else if supply == 0 {
        (needed.min(policy.max_step), Some(Reason::Wake), "a request has come".to_owned())
    } else if bounds.min == 0 && memory.idle_s >= policy.idle_seconds {
        (0, Some(Reason::Idle), format!("no request for {} s", memory.idle_s))
    } else if needed > supply {
        (needed.min(supply + policy.max_step), Some(cause), format!("{figures}: {asked} needed"))
    } else if needed == supply {
        (supply, None, format!("{figures}: it keeps {supply}, within {bounds}"))
    } else if signals.is_blind {
        (supply, None, "an engine or a proxy does not report, so no replica is taken away".to_owned())
    } else if surplus_s >= stabilization_s {
        let replicas = most_needed.max(supply.saturating_sub(policy.max_step));
        (
            replicas,
            Some(Reason::Surplus),
            format!("{figures}: no more than {most_needed} needed for {surplus_s} s"),
        )
    } else {
        (memory.surplus_s, memory.most_needed) = (surplus_s, most_needed);
        let left_s = stabilization_s - surplus_s;
        (supply, None, format!("{figures}: {needed} would do, if that lasts {left_s} s more"))
    };
    let since_down_s = memory.since_down_s.map(|since| since.saturating_add(policy.interval_seconds));
    (memory.since_down_s, memory.regrets) = match (replicas.cmp(&supply), since_down_s) {
        (Ordering::Equal, _) => (since_down_s, memory.regrets),
        (Ordering::Less, None) if replicas > 0 => (Some(0), memory.regrets),
        (Ordering::Less, _) => ((replicas > 0).then_some(0), 0),
        (Ordering::Greater, None) => (None, memory.regrets),
        (Ordering::Greater, Some(since)) if since > 4 * stabilization_s => (None, 0),
        (Ordering::Greater, Some(_)) => (None, MAX_REGRETS.min(memory.regrets + 1)),
    };
    (memory, Verdict { replicas, reason: reason.filter(|_| replicas != supply), detail })
}

/// The most that any one signal asks for. They are never added, since they see the same load.
fn need(policy: &Scaling, rate: f64, signals: &Signals) -> (u32, Reason, String) {
    let Signals { ready, waiting, capacity, kv_usage, preemptions, .. } = *signals;
    let target = policy.target_waiting_per_replica;
    // With no replica, a queue only shows how long the first one takes.
    let queued = for_queue(policy, waiting).min(if ready == 0 { 1 } else { u32::MAX });
    let by_queue = (queued, Reason::Queue, format!("{waiting:.1} waiting, at {target} a replica"));
    let by_rate = capacity.map(|capacity| capacity * policy.target_utilization).map(|each| {
        (
            (rate / each).ceil() as u32,
            Reason::Rate,
            format!("{rate:.2} requests a second, at {each:.2} a replica"),
        )
    });
    let by_cache = (kv_usage > KV_PRESSURE)
        .then(|| (ready + 1, Reason::KvPressure, format!("KV caches {:.0}% full", kv_usage * 100.0)));
    let by_preemptions =
        (preemptions > 0).then(|| (ready + 1, Reason::Preemptions, format!("{preemptions} preempted")));
    let others = [by_rate, by_cache, by_preemptions].into_iter().flatten();
    others.fold(by_queue, |most, other| if other.0 > most.0 { other } else { most })
}

fn for_queue(policy: &Scaling, waiting: f64) -> u32 {
    (waiting / f64::from(policy.target_waiting_per_replica)).ceil() as u32
}

/// For comparison: the law with no damping. Returns how many to order, and how many of the ready ones to stop.
pub fn naive(policy: &Scaling, bounds: Replicas, [ready, coming]: [u32; 2], waiting: f64) -> [u32; 2] {
    let desired = bounds.clamp(for_queue(policy, waiting));
    [
        desired.saturating_sub(ready).min(bounds.max.saturating_sub(ready + coming)),
        ready.saturating_sub(desired),
    ]
}

/// How often a count of replicas sets off in a new direction, the first move included.
pub fn direction_changes(counts: impl IntoIterator<Item = u32>) -> usize {
    let counts = Vec::from_iter(counts);
    let mut moves =
        Vec::from_iter(counts.windows(2).map(|pair| pair[0].cmp(&pair[1])).filter(|order| order.is_ne()));
    moves.dedup();
    moves.len()
}

#[cfg(test)]
mod tests;
