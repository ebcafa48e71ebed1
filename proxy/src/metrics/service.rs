//! What tenants get of each pool, by tier: the series that objectives are set on.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;

use crate::telemetry::{Objectives, Trip, Verdict};

pub const TTFT_BUCKETS_MS: [u64; 11] = [25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000, 60_000];
pub const PER_TOKEN_BUCKETS_MS: [u64; 10] = [5, 10, 20, 30, 50, 75, 100, 250, 500, 1_000];
/// From a cached one-token reply to a long stream.
pub const DURATION_BUCKETS_MS: [u64; 12] =
    [5, 25, 100, 250, 500, 1_000, 2_500, 10_000, 30_000, 60_000, 300_000, 900_000];

/// A count for each bound of one of those lists, and then for what is above them all.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub counts: [u64; DURATION_BUCKETS_MS.len() + 1],
    pub sum: Duration,
}

impl Spread {
    pub fn observe(&mut self, bounds_ms: &[u64], value: Duration) {
        self.counts[bounds_ms.partition_point(|&ms| Duration::from_millis(ms) < value)] += 1;
        self.sum += value;
    }

    pub fn add(&mut self, other: &Self) {
        add(&mut self.counts, &other.counts);
        self.sum += other.sum;
    }
}

fn add(sums: &mut [u64], counts: &[u64]) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

#[derive(Default)]
pub struct Series {
    pub verdicts: [u64; Verdict::NAMES.len()],
    /// By code, of which there are finitely many.
    pub limited: BTreeMap<&'static str, u64>,
    /// Prompt, cached and completion.
    pub tokens: [u64; 3],
    pub good_tokens: u64,
    pub ttft: Spread,
    pub per_token: Spread,
}

impl Series {
    fn observe(&mut self, trip: &Trip<'_>, objectives: Objectives) {
        let (verdict, tokens) = (trip.verdict(), trip.tokens);
        self.verdicts[verdict as usize] += 1;
        if let Some(code) = trip.code.filter(|_| verdict == Verdict::Limited) {
            *self.limited.entry(code).or_default() += 1;
        }
        add(&mut self.tokens, &[tokens.prompt, tokens.cached, tokens.completion].map(u64::from));
        self.good_tokens += if trip.meets(objectives) { tokens.completion.into() } else { 0 };
        trip.felt_ttft(objectives).into_iter().for_each(|ttft| self.ttft.observe(&TTFT_BUCKETS_MS, ttft));
        trip.per_token().into_iter().for_each(|pace| self.per_token.observe(&PER_TOKEN_BUCKETS_MS, pace));
    }

    pub fn add(&mut self, other: &Self) {
        add(&mut self.verdicts, &other.verdicts);
        other.limited.iter().for_each(|(code, count)| *self.limited.entry(code).or_default() += count);
        add(&mut self.tokens, &other.tokens);
        self.good_tokens += other.good_tokens;
        self.ttft.add(&other.ttft);
        self.per_token.add(&other.per_token);
    }
}

/// One worker's. Only an operator can name a pool or a tier, so no tenant can make it grow.
#[derive(Default)]
pub struct Service {
    by_pool: HashMap<String, Vec<(String, Series)>>,
    pub durations: Spread,
}

impl Service {
    pub fn observe(&mut self, trip: &Trip<'_>, objectives: Objectives) {
        let [pool, tier] = trip.labels();
        let known =
            self.by_pool.get_mut(pool).and_then(|tiers| tiers.iter_mut().find(|(name, _)| name == tier));
        match known {
            Some((_, series)) => series.observe(trip, objectives),
            None => {
                self.by_pool.entry(pool.to_owned()).or_default().push((tier.to_owned(), Series::default()));
                self.observe(trip, objectives);
            }
        }
    }

    pub fn series(&self) -> impl Iterator<Item = ([&str; 2], &Series)> {
        self.by_pool
            .iter()
            .flat_map(|(pool, tiers)| tiers.iter().map(move |(tier, series)| ([&**pool, tier], series)))
    }
}
