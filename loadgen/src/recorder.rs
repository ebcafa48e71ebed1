//! Adds up the fates of a run's requests. Its memory does not grow with their number.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::plan::Plan;
use crate::progress::{Counts, Flight};
use crate::report::timeline::Timeline;
use crate::report::{self, Generator, Goodput, Latency, Report, Tenant, Tokens};
use crate::source::{Conversation, Source};
use crate::verdict::Failure;

/// Further causes of failure are counted together.
const MAX_CAUSES: usize = 64;
/// With more keys than this, the report has no row for each.
const MAX_TENANTS: usize = 64;

/// One reply's tokens, as the server counted them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub prompt: u64,
    pub cached: Option<u64>,
    pub completion: u64,
}

pub enum Ending {
    /// With the server's usage, if it gave any.
    Succeeded(Option<Usage>),
    Failed(Failure),
    /// The client left, as planned.
    Aborted,
    /// The run was stopped.
    Interrupted,
}

/// Microseconds, to three significant figures.
#[derive(Clone)]
pub struct Durations {
    histogram: Histogram<u64>,
    sum: Duration,
}

impl Default for Durations {
    fn default() -> Self {
        Self { histogram: Histogram::new(3).expect("the precision is valid"), sum: Duration::ZERO }
    }
}

impl Durations {
    pub fn record(&mut self, duration: Duration) {
        self.histogram.record(duration.as_micros() as u64).expect("the histogram grows to fit");
        self.sum += duration;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("the histogram grows to fit");
        self.sum += other.sum;
    }

    fn at_ms(&self, percent: f64) -> Option<f64> {
        (!self.histogram.is_empty()).then(|| self.histogram.value_at_percentile(percent) as f64 / 1000.0)
    }

    pub(crate) fn in_ms(&self) -> Latency {
        let [p50, p90, p95, p99, max] = [50.0, 90.0, 95.0, 99.0, 100.0].map(|percent| self.at_ms(percent));
        let mean = max.map(|_| self.sum.as_secs_f64() * 1000.0 / self.histogram.len() as f64);
        Latency { mean, p50, p90, p95, p99, max }
    }

    fn curve(&self) -> Vec<(f64, f64)> {
        (1..=200)
            .map(|half| f64::from(half) / 2.0)
            .filter_map(|percent| Some((percent, self.at_ms(percent)?)))
            .collect()
    }
}

#[derive(Clone, Default)]
struct Share {
    requests: report::Requests,
    ttft: Durations,
    tpot: Durations,
}

#[derive(Default)]
pub struct Recorder {
    /// Its counts. The rest is filled in at the end.
    report: Report,
    all: Share,
    tenants: Vec<Share>,
    latency: Durations,
    pub gaps: Durations,
    good: (u64, u64),
    /// From when the first measured request was due to when the last ended.
    window: Option<(Duration, Duration)>,
    last_due: Duration,
    knows_cache: bool,
    timeline: Timeline,
}

impl Recorder {
    pub fn new(plan: &Plan) -> Self {
        let keys = Some(plan.server.api_keys.len()).filter(|keys| (2..=MAX_TENANTS).contains(keys));
        let goodput = plan.slo.map(|slo| Goodput { slo, ..Goodput::default() });
        let report = Report { goodput, ..Report::default() };
        Self { report, tenants: vec![Share::default(); keys.unwrap_or(0)], ..Self::default() }
    }

    /// Call it often.
    pub fn sample(&mut self, now: Duration, counts: impl FnOnce() -> Counts) {
        self.timeline.sample(now, counts);
    }

    pub fn record(
        &mut self,
        conversation: &Conversation,
        turn: usize,
        flight: Flight,
        now: Duration,
        ending: Ending,
    ) {
        if matches!(ending, Ending::Failed(_)) {
            flight.fail();
        }
        if !conversation.is_measured {
            return;
        }
        let (from, to) = self.window.unwrap_or((flight.due, now));
        self.window = Some((from.min(flight.due), to.max(now)));
        self.last_due = self.last_due.max(flight.due);
        let (turn, report) = (&conversation.turns[turn], &mut self.report);
        report.lengths.padded += u64::from(turn.is_padded);
        let (mut ttft, mut tpot) = (None, None);
        match &ending {
            Ending::Succeeded(usage) => {
                let planned =
                    Usage { prompt: turn.prompt_tokens.into(), cached: None, completion: flight.chunks };
                let Usage { prompt, cached, completion } = usage.unwrap_or(planned);
                let tokens = Tokens { prompt, cached: cached.unwrap_or(0), completion };
                self.knows_cache |= cached.is_some();
                report.tokens += tokens;
                report.lengths.without_usage += u64::from(usage.is_none());
                report.lengths.other_prompts += u64::from(tokens.prompt != u64::from(turn.prompt_tokens));
                report.lengths.other_replies +=
                    u64::from(usage.is_some() && tokens.completion != u64::from(turn.output_tokens));
                if let Some((first, last)) = flight.chunk_times {
                    ttft = Some(first.saturating_sub(flight.due));
                    tpot = (tokens.completion > 1)
                        .then(|| (last - first).div_f64((tokens.completion - 1) as f64));
                }
                let latency = now.saturating_sub(flight.due);
                self.latency.record(latency);
                // A stream that ended with no output kept its client waiting all along.
                let times_ms = [ttft.or(Some(latency)), tpot, Some(latency)]
                    .map(|time| Some(time?.as_secs_f64() * 1000.0));
                if report.goodput.is_some_and(|goodput| goodput.slo.is_met(times_ms)) {
                    self.good = (self.good.0 + 1, self.good.1 + tokens.completion);
                }
            }
            Ending::Failed(failure) => {
                let cause = Some(failure.to_string()).filter(|cause| {
                    report.failures.len() < MAX_CAUSES || report.failures.contains_key(cause)
                });
                *report.failures.entry(cause.unwrap_or_else(|| "other".to_owned())).or_default() += 1;
                report.generator.refused += u64::from(failure.is_the_generators());
            }
            Ending::Aborted | Ending::Interrupted => {}
        }
        for share in [Some(&mut self.all), self.tenants.get_mut(conversation.tenant)].into_iter().flatten() {
            share.requests.count(&ending);
            ttft.into_iter().for_each(|ttft| share.ttft.record(ttft));
            tpot.into_iter().for_each(|tpot| share.tpot.record(tpot));
        }
    }

    /// `generator` is what the driver knows of itself.
    pub fn finish(self, plan: &Plan, source: Source, generator: Generator) -> anyhow::Result<Report> {
        let is_over = source.is_over();
        source.error.map_or(Ok(()), Err)?;
        let Self { report, all, latency, gaps, good: (good_requests, good_tokens), .. } = self;
        let duration_s = self.window.map_or(0.0, |(from, to)| (to - from).as_secs_f64());
        let over = |part: u64, whole: f64| if whole > 0.0 { part as f64 / whole } else { 0.0 };
        let (tokens, judged) = (report.tokens, all.requests.succeeded + all.requests.failed);
        let tenant = |(share, number): (Share, usize)| Tenant {
            key: number,
            requests: share.requests,
            ttft_ms: share.ttft.in_ms(),
            tpot_ms: share.tpot.in_ms(),
        };
        let report = Report {
            interrupted: !is_over || all.requests.interrupted > 0,
            duration_s,
            drain_s: self.window.map_or(0.0, |(_, to)| to.saturating_sub(self.last_due).as_secs_f64()),
            requests: all.requests,
            skipped: source.skipped,
            requests_per_s: over(all.requests.succeeded, duration_s),
            output_tokens_per_s: over(tokens.completion, duration_s),
            total_tokens_per_s: over(tokens.prompt + tokens.completion, duration_s),
            cache_hit_rate: self.knows_cache.then(|| over(tokens.cached, tokens.prompt as f64)),
            goodput: report.goodput.map(|goodput| Goodput {
                requests: good_requests,
                share: over(good_requests, judged as f64),
                requests_per_s: over(good_requests, duration_s),
                output_tokens_per_s: over(good_tokens, duration_s),
                ..goodput
            }),
            ttft_ms: all.ttft.in_ms(),
            tpot_ms: all.tpot.in_ms(),
            chunk_gap_ms: gaps.in_ms(),
            latency_ms: latency.in_ms(),
            curves: [&all.ttft, &all.tpot, &gaps, &latency].map(Durations::curve),
            generator: Generator { refused: report.generator.refused, ..generator },
            tenants: self.tenants.into_iter().zip(1..).map(tenant).collect(),
            timeline: self.timeline.intervals(),
            ..report
        };
        Ok(report.explained(plan))
    }
}
