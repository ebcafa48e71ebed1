//! How a run went over time, in at most a few hundred intervals however long it was.

use std::time::Duration;

use serde::Serialize;

use crate::progress::Counts;

const FIRST_INTERVAL: Duration = Duration::from_millis(250);
const MAX_SAMPLES: usize = 200;

/// It includes warm-up requests.
#[derive(Debug, Serialize)]
pub struct Interval {
    pub end_s: f64,
    pub open: u64,
    pub sent_per_s: f64,
    pub ended_per_s: f64,
    pub failed_per_s: f64,
    pub chunks_per_s: f64,
    /// Of the streams whose first token came in the interval.
    pub mean_ttft_ms: Option<f64>,
}

pub struct Timeline {
    samples: Vec<(Duration, Counts)>,
    interval: Duration,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { samples: vec![Default::default()], interval: FIRST_INTERVAL }
    }
}

impl Timeline {
    pub fn sample(&mut self, now: Duration, counts: impl FnOnce() -> Counts) {
        if self.samples.last().is_some_and(|(last, _)| now >= *last + self.interval) {
            self.samples.push((now, counts()));
        }
        if self.samples.len() > MAX_SAMPLES {
            self.samples = self.samples.iter().step_by(2).copied().collect();
            self.interval *= 2;
        }
    }

    pub fn intervals(&self) -> Vec<Interval> {
        let interval = |[(from, before), (to, after)]: &[(Duration, Counts); 2]| {
            let rate = |count: fn(&Counts) -> u64| {
                (count(after) - count(before)) as f64 / (*to - *from).as_secs_f64()
            };
            let started = rate(|counts| counts.started);
            Interval {
                end_s: to.as_secs_f64(),
                open: after.open(),
                sent_per_s: rate(|counts| counts.sent),
                ended_per_s: rate(|counts| counts.ended),
                failed_per_s: rate(|counts| counts.failed),
                chunks_per_s: rate(|counts| counts.chunks),
                mean_ttft_ms: (started > 0.0)
                    .then(|| rate(|counts| counts.first_token_us) / started / 1000.0),
            }
        };
        self.samples.array_windows().map(interval).collect()
    }
}
