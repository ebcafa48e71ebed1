//! When conversations start.

use std::fmt;
use std::time::Duration;

use anyhow::ensure;
use rand::Rng;
use rand_distr::{Exp1, Gamma};

const RATES: std::ops::RangeInclusive<f64> = 0.001..=1e9;
/// Later than any run lasts, and early enough to add to an `Instant`.
const NEVER_S: f64 = 1e9;

/// Rates are in conversations a second. All but `Closed` are open loops: they take no notice of the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrivals {
    /// Each client starts its next conversation when its last has ended.
    Closed,
    Constant {
        rate: f64,
    },
    Poisson {
        rate: f64,
    },
    /// `variation` is the gaps' standard deviation over their mean: 1 is Poisson, and more is burstier.
    Gamma {
        rate: f64,
        variation: f64,
    },
    /// The rate changes evenly over the run.
    Ramp {
        from: f64,
        to: f64,
    },
    Bursts {
        rate: f64,
        size: u64,
    },
    Trace {
        speedup: f64,
    },
}

impl Arrivals {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let rates = match *self {
            Self::Closed => vec![],
            Self::Constant { rate } | Self::Poisson { rate } => vec![rate],
            Self::Gamma { rate, variation } => {
                ensure!(
                    (0.01..=100.0).contains(&variation),
                    "the variation of gamma arrivals is from 0.01 to 100"
                );
                vec![rate]
            }
            Self::Ramp { from, to } => vec![from, to],
            Self::Bursts { rate, size } => {
                ensure!(size > 0, "a burst is at least 1 request");
                vec![rate]
            }
            Self::Trace { speedup } => {
                ensure!(RATES.contains(&speedup), "the speedup is from {} to {}", RATES.start(), RATES.end());
                vec![]
            }
        };
        ensure!(
            rates.iter().all(|rate| RATES.contains(rate)),
            "a rate is from {} to {} a second",
            RATES.start(),
            RATES.end()
        );
        Ok(())
    }
}

impl fmt::Display for Arrivals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Closed => write!(f, "a closed loop"),
            Self::Constant { rate } => write!(f, "{rate} a second, evenly"),
            Self::Poisson { rate } => write!(f, "{rate} a second, Poisson"),
            Self::Gamma { rate, variation } => {
                write!(f, "{rate} a second, gamma with a variation of {variation}")
            }
            Self::Ramp { from, to } => write!(f, "a ramp from {from} to {to} a second"),
            Self::Bursts { rate, size } => write!(f, "{rate} a second, in bursts of {size}"),
            Self::Trace { speedup } => write!(f, "the trace's own times, at {speedup}× speed"),
        }
    }
}

pub(crate) struct Schedule {
    arrivals: Arrivals,
    /// How long a ramp takes.
    span_s: f64,
    count: u64,
    next_s: f64,
}

impl Schedule {
    pub fn new(arrivals: Arrivals, conversations: Option<u64>, duration: Option<Duration>) -> Self {
        let by_count = match arrivals {
            Arrivals::Ramp { from, to } => conversations.map(|count| 2.0 * count as f64 / (from + to)),
            _ => None,
        };
        let span_s = duration
            .map(|duration| duration.as_secs_f64())
            .into_iter()
            .chain(by_count)
            .fold(NEVER_S, f64::min);
        Self { arrivals, span_s, count: 0, next_s: 0.0 }
    }

    /// When the next conversation is due. None in a closed loop.
    pub fn next(&mut self, in_trace: Duration, random: &mut impl Rng) -> Option<Duration> {
        let (index, due_s) = (self.count, self.next_s);
        self.count += 1;
        let due_s = match self.arrivals {
            Arrivals::Closed => return None,
            Arrivals::Constant { rate } => index as f64 / rate,
            Arrivals::Bursts { rate, size } => (index - index % size) as f64 / rate,
            Arrivals::Trace { speedup } => in_trace.as_secs_f64() / speedup,
            Arrivals::Ramp { from, to } => {
                // Solves index = from × t + (to − from) × t² / (2 × span), and then holds the last rate.
                let within = (index as f64).min((from + to) / 2.0 * self.span_s);
                let rate = (from * from + 2.0 * (to - from) * within / self.span_s).max(0.0).sqrt();
                2.0 * within / (from + rate) + (index as f64 - within) / to
            }
            Arrivals::Poisson { rate } => {
                self.next_s += random.sample::<f64, _>(Exp1) / rate;
                due_s
            }
            Arrivals::Gamma { rate, variation } => {
                let shape = variation.powi(-2);
                self.next_s +=
                    random.sample(Gamma::new(shape, 1.0 / shape / rate).expect("the plan was checked"));
                due_s
            }
        };
        Some(Duration::from_secs_f64(due_s.min(NEVER_S)))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;

    fn times(arrivals: Arrivals, count: u64) -> Vec<f64> {
        let (mut schedule, mut random) =
            (Schedule::new(arrivals, Some(count), None), SmallRng::seed_from_u64(1));
        (0..count).map(|_| schedule.next(Duration::ZERO, &mut random).unwrap().as_secs_f64()).collect()
    }

    #[test]
    fn each_process_has_its_rate_and_its_variation() {
        for (arrivals, variation) in [
            (Arrivals::Constant { rate: 50.0 }, 0.0),
            (Arrivals::Poisson { rate: 50.0 }, 1.0),
            (Arrivals::Gamma { rate: 50.0, variation: 3.0 }, 3.0),
            (Arrivals::Gamma { rate: 50.0, variation: 0.3 }, 0.3),
            (Arrivals::Bursts { rate: 50.0, size: 5 }, 2.0),
        ] {
            let gaps: Vec<_> = times(arrivals, 200_001).windows(2).map(|pair| pair[1] - pair[0]).collect();
            let mean = gaps.iter().sum::<f64>() / 200_000.0;
            let seen = (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / 200_000.0).sqrt() / mean;
            assert!(
                (mean * 50.0 - 1.0).abs() < 0.02 && (seen - variation).abs() < 0.06,
                "{arrivals}: {mean} {seen}"
            );
        }
    }

    #[test]
    fn a_ramp_changes_its_rate_evenly_up_or_down() {
        for (from, to, halves) in
            [(10.0, 30.0, [150, 250]), (30.0, 10.0, [250, 150]), (20.0, 20.0, [200, 200])]
        {
            let times = times(Arrivals::Ramp { from, to }, 400);
            let before = |second| times.iter().filter(|&&time| time < second - 1e-6).count();
            assert_eq!([before(10.0), before(20.0) - before(10.0)], halves);
        }
    }
}
