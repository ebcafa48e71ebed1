//! Turns many looks at a pool into one interval's signals, and learns what one replica can serve.

use std::mem;

use saltgate_admin::{Demand, EngineGauges, Pool, Throughput};

use super::law::Signals;

/// A longer gap between two looks may have hidden anything.
const LONGEST_GAP_MS: u64 = 5_000;
/// Fewer finished requests would give too rough a rate.
const LEAST_FINISHED: f64 = 30.0;
/// A request that is turned away weighs as much as one that waits for this long, which is when it may come again.
const RETRY_S: f64 = 2.0;
/// Requests that take under this part of their time at saturation are lighter ones, and not just less crowded.
const LIGHTER: f64 = 0.2;
/// Under this mean, what engines run is taken for the canary's probes.
const PROBES_RUNNING: f64 = 0.5;

/// One look.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub at_ms: u64,
    /// Replicas that every proxy routes to.
    pub ready: u32,
    /// One for each engine that is neither leaving nor out for a leak.
    pub engines: Vec<Option<EngineGauges>>,
    /// At the gateway.
    pub queued: u64,
    pub demand: Demand,
}

impl Sample {
    pub fn of(pool: &Pool, at_ms: u64) -> Self {
        let engines = pool.engines.iter().filter(|engine| !engine.draining && engine.leaked_at.is_none());
        Self {
            at_ms,
            ready: engines.clone().filter(|engine| engine.is_ready()).count() as u32,
            engines: engines.map(|engine| engine.gauges).collect(),
            queued: pool.queued,
            demand: pool.demand,
        }
    }

    fn sum(&self, figure: impl Fn(&EngineGauges) -> f64) -> f64 {
        self.engines.iter().flatten().map(figure).sum()
    }

    /// No engine has room, so they serve all that they can.
    fn is_saturated(&self) -> bool {
        let has_queue =
            |gauges: &Option<EngineGauges>| gauges.is_some_and(|gauges| gauges.waiting + self.queued > 0);
        !self.engines.is_empty() && self.engines.iter().all(has_queue)
    }
}

/// Since the interval began.
#[derive(Default)]
struct Sums {
    ms: u64,
    looks: u32,
    waiting: f64,
    running: f64,
    kv_usage: f64,
    sent: u64,
    turned_away: u64,
    preemptions: u64,
    has_open: bool,
    is_blind: bool,
}

/// An unbroken time of saturation.
#[derive(Default)]
struct Streak {
    ms: u64,
    finished: f64,
    replica_s: f64,
    request_s: f64,
}

#[derive(Default)]
pub struct Meter {
    pub throughput: Option<Throughput>,
    last: Option<Sample>,
    sums: Sums,
    streak: Streak,
}

impl Meter {
    pub fn knowing(throughput: Option<Throughput>) -> Self {
        Self { throughput, ..Self::default() }
    }

    pub fn add(&mut self, sample: Sample, interval_ms: u64) {
        let last = self.last.take().unwrap_or_else(|| sample.clone());
        let (sums, gap_ms) = (&mut self.sums, sample.at_ms - last.at_ms);
        let rises = [
            sample.demand.sent_total.checked_sub(last.demand.sent_total),
            sample.demand.turned_away_total.checked_sub(last.demand.turned_away_total),
            sample.demand.preemptions_total.checked_sub(last.demand.preemptions_total),
        ];
        let is_blind = gap_ms > LONGEST_GAP_MS
            || rises.contains(&None)
            || sample.demand.proxies == 0
            || sample.demand.silent_proxies > 0
            || sample.engines.contains(&None);
        let [sent, turned_away, preemptions] = rises.map(Option::unwrap_or_default);
        sums.ms += gap_ms;
        sums.looks += 1;
        sums.waiting +=
            sample.sum(|gauges| gauges.waiting as f64) + (sample.queued + sample.demand.waking) as f64;
        sums.running += sample.sum(|gauges| gauges.running as f64);
        sums.kv_usage +=
            sample.sum(|gauges| gauges.kv_usage) / sample.engines.iter().flatten().count().max(1) as f64;
        sums.sent += sent;
        sums.turned_away += turned_away;
        sums.preemptions += preemptions;
        sums.has_open |= sample.demand.open + sample.demand.waking + sample.queued > 0;
        sums.is_blind |= is_blind;

        // The first interval of a streak is left out, since the requests that began it have not finished yet.
        if is_blind || !sample.is_saturated() || sample.engines.len() != last.engines.len() {
            self.streak = Streak::default();
        } else if self.streak.ms < interval_ms {
            self.streak.ms += gap_ms;
        } else {
            self.streak.finished += (sent + last.demand.open) as f64 - sample.demand.open as f64;
            self.streak.replica_s += (sample.engines.len() as u64 * gap_ms) as f64 / 1000.0;
            self.streak.request_s += sample.sum(|gauges| gauges.running as f64) * gap_ms as f64 / 1000.0;
        }
        self.last = Some(sample);
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.sums.ms
    }

    pub fn has_requests(&self) -> bool {
        self.sums.has_open || self.sums.sent + self.sums.turned_away > 0
    }

    /// Ends the interval.
    pub fn take(&mut self) -> Signals {
        let Streak { finished, replica_s, request_s, .. } = self.streak;
        if finished >= LEAST_FINISHED && replica_s > 0.0 {
            self.throughput = Some(Throughput {
                requests_per_second: finished / replica_s,
                running: request_s / replica_s,
            });
        }
        let (has_requests, sums) = (self.has_requests(), mem::take(&mut self.sums));
        let mean = |sum: f64| sum / f64::from(sums.looks.max(1));
        let rate = |count: u64| count as f64 * 1000.0 / sums.ms.max(1_000) as f64;
        // A pool that is held up by too low a figure never saturates, and so would never learn a better one.
        let capacity = self.throughput.map(|Throughput { requests_per_second, running }| {
            requests_per_second
                .max(LIGHTER * running * rate(sums.sent) / mean(sums.running).max(f64::EPSILON))
        });
        Signals {
            ready: self.last.as_ref().map_or(0, |last| last.ready),
            waiting: mean(sums.waiting) + rate(sums.turned_away) * RETRY_S,
            rate: rate(sums.sent + sums.turned_away),
            capacity,
            kv_usage: mean(sums.kv_usage),
            preemptions: sums.preemptions,
            // A proxy that has lost control still sends requests, which only the engines show.
            is_active: has_requests || mean(sums.running) >= PROBES_RUNNING,
            is_blind: sums.is_blind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two engines, each sent 10 requests a second and finishing 8.
    fn sample(second: u64, waiting: [u64; 2]) -> Sample {
        let engines =
            waiting.map(|waiting| Some(EngineGauges { running: 4, waiting, kv_usage: 0.5, kv_tokens: None }));
        let demand =
            Demand { proxies: 1, open: 8 + 4 * second, sent_total: 20 * second, ..Demand::default() };
        Sample { at_ms: second * 1_000, ready: 2, engines: engines.into(), queued: 0, demand }
    }

    fn signals(change: impl Fn(u64, &mut Sample)) -> Signals {
        let mut meter = Meter::default();
        for second in 0..=10 {
            let mut sample = sample(second, [3, 1]);
            change(second, &mut sample);
            meter.add(sample, 5_000);
        }
        meter.take()
    }

    #[test]
    fn what_the_gateway_holds_or_turns_away_is_demand() {
        let plain = signals(|_, _| {});
        assert_eq!((plain.waiting, plain.rate, plain.is_blind), (4.0, 20.0, false));
        let pressed = signals(|second, sample| {
            (sample.queued, sample.demand.waking, sample.demand.turned_away_total) = (2, 1, 3 * second);
        });
        assert_eq!((pressed.waiting, pressed.rate), (4.0 + 3.0 + 6.0, 23.0));
    }

    #[test]
    fn a_replicas_rate_is_learnt_only_while_every_engine_has_a_queue() {
        assert_eq!(signals(|_, _| {}).capacity, Some(8.0));
        assert_eq!(signals(|second, own| *own = sample(second, [9, 0])).capacity, None);
        assert_eq!(signals(|second, own| *own = sample(second, [second % 4; 2])).capacity, None);
    }

    #[test]
    fn a_learnt_rate_gives_way_while_requests_are_far_lighter() {
        // Twenty requests a second, of which eight run at once.
        let capacity = |running| {
            let mut meter = Meter::knowing(Some(Throughput { requests_per_second: 2.0, running }));
            (0..=10).for_each(|second| meter.add(sample(second, [0, 0]), 5_000));
            meter.take().capacity
        };
        assert_eq!([4.0, 100.0].map(capacity), [Some(2.0), Some(50.0)]);
    }

    #[test]
    fn any_figure_that_is_missing_once_makes_the_interval_blind() {
        let faults: [fn(&mut Sample); 5] = [
            |sample| sample.demand.silent_proxies = 1,
            |sample| sample.engines[1] = None,
            |sample| sample.demand.proxies = 0,
            |sample| sample.demand.sent_total = 0,
            |sample| sample.at_ms += LONGEST_GAP_MS,
        ];
        for fault in faults {
            let at_the_end = |second, sample: &mut Sample| {
                if second == 10 {
                    fault(sample);
                }
            };
            assert!(signals(at_the_end).is_blind);
        }
    }
}
