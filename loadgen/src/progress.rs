//! The counts of a run so far, for another thread to watch, and one request's part in them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam::utils::CachePadded;

use crate::recorder::Durations;

const SHARDS: usize = 16;

/// Unmeasured requests count here too.
#[derive(Default)]
pub struct Progress([CachePadded<Counters>; SHARDS]);

/// One thread's.
#[derive(Default)]
pub struct Counters {
    sent: AtomicU64,
    started: AtomicU64,
    first_token_us: AtomicU64,
    chunks: AtomicU64,
    ended: AtomicU64,
    failed: AtomicU64,
    live_tokens: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub sent: u64,
    /// Streams whose first token has come, and the sum of their waits for it.
    pub started: u64,
    pub first_token_us: u64,
    /// Events that carried output.
    pub chunks: u64,
    pub ended: u64,
    pub failed: u64,
    /// The prompts and the chunks so far of the streams that have started and not ended.
    pub live_tokens: u64,
}

impl Counts {
    pub fn open(&self) -> u64 {
        self.sent.saturating_sub(self.ended)
    }
}

impl Progress {
    pub fn of_thread(&self, index: usize) -> &Counters {
        &self.0[index % SHARDS]
    }

    pub fn counts(&self) -> Counts {
        let sum = |counter: fn(&Counters) -> &AtomicU64| {
            self.0.iter().map(|shard| counter(shard).load(Relaxed)).sum()
        };
        Counts {
            ended: sum(|shard| &shard.ended),
            sent: sum(|shard| &shard.sent),
            started: sum(|shard| &shard.started),
            first_token_us: sum(|shard| &shard.first_token_us),
            chunks: sum(|shard| &shard.chunks),
            failed: sum(|shard| &shard.failed),
            live_tokens: sum(|shard| &shard.live_tokens),
        }
    }
}

/// One request, from when it was due until this is dropped. Times count from the run's start.
pub struct Flight<'a> {
    counters: &'a Counters,
    prompt_tokens: u64,
    pub(crate) due: Duration,
    /// Of the first chunk and of the latest.
    pub(crate) chunk_times: Option<(Duration, Duration)>,
    pub chunks: u64,
}

impl<'a> Flight<'a> {
    pub fn begin(counters: &'a Counters, due: Duration, prompt_tokens: u32) -> Self {
        counters.sent.fetch_add(1, Relaxed);
        Self { counters, prompt_tokens: prompt_tokens.into(), due, chunk_times: None, chunks: 0 }
    }

    /// Notes a chunk of output, and in `gaps` the time since the one before.
    pub fn chunk(&mut self, now: Duration, gaps: Option<&mut Durations>) {
        let mut tokens = 1;
        match &mut self.chunk_times {
            Some((_, latest)) => {
                let gap = now.saturating_sub(std::mem::replace(latest, now));
                gaps.into_iter().for_each(|gaps| gaps.record(gap));
            }
            None => {
                (self.chunk_times, tokens) = (Some((now, now)), 1 + self.prompt_tokens);
                self.counters.started.fetch_add(1, Relaxed);
                self.counters
                    .first_token_us
                    .fetch_add(now.saturating_sub(self.due).as_micros() as u64, Relaxed);
            }
        }
        self.chunks += 1;
        self.counters.chunks.fetch_add(1, Relaxed);
        self.counters.live_tokens.fetch_add(tokens, Relaxed);
    }

    pub(crate) fn fail(&self) {
        self.counters.failed.fetch_add(1, Relaxed);
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if self.chunks > 0 {
            self.counters.live_tokens.fetch_sub(self.prompt_tokens + self.chunks, Relaxed);
        }
        self.counters.ended.fetch_add(1, Relaxed);
    }
}
