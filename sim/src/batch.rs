//! Continuous batching, after vLLM's scheduler. It reads no clock: the caller begins a step, lets its
//! time pass, real or virtual, and ends it.

mod pool;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
pub use saltgate_core::gauges::Gauges;
use saltgate_core::timing::{self, Timing, Work};

use self::pool::{Blocks, Pool};
use crate::cache::{BLOCK_TOKENS, block_keys};

/// No part of a step takes this long, and so no step overflows a `Duration`.
const MAX_COST_MS: f64 = 60_000.0;

/// A sequence's place in the order of service: lower priorities first, then earlier arrivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SequenceId {
    priority: i32,
    arrival: u64,
}

/// One prompt, and one reply to it.
pub struct Order<'a> {
    pub prompt: &'a [u32],
    pub salt: Option<&'a str>,
    pub output_tokens: u64,
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub sequence: SequenceId,
    /// What the prompt found in the cache when it was first admitted.
    pub cached_tokens: u64,
    pub is_last: bool,
}

struct Sequence {
    /// Of the prompt's whole blocks.
    keys: Vec<u64>,
    blocks: Blocks,
    /// The prompt and the output so far.
    tokens: u64,
    /// How many of those have their KV.
    computed: u64,
    /// How many more the step under way computes.
    scheduled: u64,
    output_left: u64,
    is_decoding: bool,
    cached_tokens: Option<u64>,
}

pub struct Batcher {
    timing: Timing,
    pool: Pool,
    waiting: BTreeMap<SequenceId, Sequence>,
    running: BTreeMap<SequenceId, Sequence>,
    arrivals: u64,
    preemptions: u64,
}

fn blocks_for(tokens: u64) -> usize {
    (tokens as usize).div_ceil(BLOCK_TOKENS)
}

impl Batcher {
    pub fn new(timing: Timing) -> anyhow::Result<Self> {
        let Timing { format, kv_tokens, max_model_len, max_num_seqs, max_num_batched_tokens, .. } = timing;
        ensure!(
            format == timing::FORMAT,
            "the timing profile has format {format}, and this saltgate reads {}",
            timing::FORMAT
        );
        ensure!(
            timing.cost_ms.parts().iter().all(|cost| (0.0..=MAX_COST_MS).contains(cost)),
            "each cost of a timing profile is from 0 to {MAX_COST_MS} ms"
        );
        ensure!(
            (1..=max_num_batched_tokens).contains(&max_num_seqs),
            "a timing profile's max_num_seqs is from 1 to its max_num_batched_tokens"
        );
        let blocks = kv_tokens as usize / BLOCK_TOKENS;
        ensure!(
            blocks >= blocks_for(max_model_len.max(1).into()),
            "a KV cache of {kv_tokens} tokens cannot hold one sequence of {max_model_len}"
        );
        let (waiting, running) = Default::default();
        Ok(Self { timing, pool: Pool::new(blocks), waiting, running, arrivals: 0, preemptions: 0 })
    }

    /// The prompt must not be empty, and must fit the context together with its output.
    pub fn submit(&mut self, order: Order<'_>) -> SequenceId {
        let tokens = order.prompt.len() as u64;
        assert!(
            tokens > 0
                && order.output_tokens > 0
                && tokens + order.output_tokens <= self.timing.max_model_len.into()
        );
        self.arrivals += 1;
        let id = SequenceId { priority: order.priority, arrival: self.arrivals };
        let sequence = Sequence {
            keys: block_keys(order.salt, order.prompt),
            blocks: Blocks::default(),
            tokens,
            computed: 0,
            scheduled: 0,
            output_left: order.output_tokens,
            is_decoding: false,
            cached_tokens: None,
        };
        self.waiting.insert(id, sequence);
        id
    }

    /// Does nothing to a sequence that has ended.
    pub fn abort(&mut self, id: SequenceId) {
        self.waiting.remove(&id);
        if let Some(mut sequence) = self.running.remove(&id) {
            self.pool.release(&mut sequence.blocks, &sequence.keys);
        }
    }

    /// Chooses the next batch, and says how long it takes. None if there is nothing to do.
    pub fn begin_step(&mut self) -> Option<Duration> {
        let preempted = self.make_room();
        let mut work = Work { step: 1.0, ..Work::default() };
        let mut budget = u64::from(self.timing.max_num_batched_tokens);
        for sequence in self.running.values_mut().filter(|sequence| sequence.is_decoding) {
            (sequence.scheduled, budget) = (1, budget - 1);
            work.decode_token += 1.0;
            work.context_token += sequence.tokens as f64;
        }
        for sequence in self.running.values_mut().filter(|sequence| !sequence.is_decoding) {
            sequence.prefill(&mut budget, &mut work);
        }
        while !preempted
            && budget > 0
            && let Some(sequence) = self.admit()
        {
            sequence.prefill(&mut budget, &mut work);
        }
        if self.running.is_empty() {
            return None;
        }
        Some(Duration::from_secs_f64(self.timing.step_ms(&work) / 1000.0))
    }

    /// Gives a block to each sequence that has filled its last. While there is none, the sequence that
    /// is last in the order loses its own, and must later be computed again. Returns whether one did.
    fn make_room(&mut self) -> bool {
        let before = self.preemptions;
        let is_full = |sequence: &Sequence| sequence.blocks.len() < blocks_for(sequence.tokens);
        let full: Vec<_> =
            self.running.iter().filter(|(_, sequence)| is_full(sequence)).map(|(&id, _)| id).collect();
        for id in full {
            while self.running.get_mut(&id).is_some_and(|sequence| !self.pool.grow(&mut sequence.blocks))
                && let Some((last, mut victim)) = self.running.pop_last()
            {
                self.pool.release(&mut victim.blocks, &victim.keys);
                self.waiting.insert(last, Sequence { is_decoding: false, ..victim });
                self.preemptions += 1;
            }
        }
        self.preemptions > before
    }

    /// Nothing overtakes the first in the queue, and nothing is preempted for it.
    fn admit(&mut self) -> Option<&mut Sequence> {
        let first =
            self.waiting.first_entry().filter(|_| self.running.len() < self.timing.max_num_seqs as usize)?;
        let Sequence { keys, tokens, .. } = first.get();
        // The last token is always computed: its logits give the next one.
        let usable = keys.len().min((*tokens as usize - 1) / BLOCK_TOKENS);
        let blocks = self.pool.take(&keys[..usable], blocks_for(*tokens))?;
        let (id, sequence) = first.remove_entry();
        let computed = (blocks.shared * BLOCK_TOKENS) as u64;
        let cached_tokens = sequence.cached_tokens.or(Some(computed));
        Some(self.running.entry(id).or_insert(Sequence { blocks, computed, cached_tokens, ..sequence }))
    }

    pub fn end_step(&mut self, mut emit: impl FnMut(Token)) {
        self.running.retain(|&id, sequence| {
            sequence.computed += std::mem::take(&mut sequence.scheduled);
            let whole = sequence.keys.len().min(sequence.computed as usize / BLOCK_TOKENS);
            self.pool.share(&mut sequence.blocks, &sequence.keys[..whole]);
            if sequence.computed < sequence.tokens {
                return true;
            }
            (sequence.tokens, sequence.output_left) = (sequence.tokens + 1, sequence.output_left - 1);
            sequence.is_decoding = true;
            let is_last = sequence.output_left == 0;
            emit(Token { sequence: id, cached_tokens: sequence.cached_tokens.unwrap_or(0), is_last });
            if is_last {
                self.pool.release(&mut sequence.blocks, &sequence.keys);
            }
            !is_last
        });
    }

    pub fn gauges(&self) -> Gauges {
        Gauges {
            running: self.running.len() as u64,
            waiting: self.waiting.len() as u64,
            kv_usage: self.pool.usage(),
            preemptions: self.preemptions,
        }
    }
}

impl Sequence {
    fn prefill(&mut self, budget: &mut u64, work: &mut Work) {
        self.scheduled = (self.tokens - self.computed).min(*budget);
        *budget -= self.scheduled;
        let chunk = self.scheduled as f64;
        work.prefill_token += chunk;
        work.attention_pair += chunk * (self.computed as f64 + chunk / 2.0);
    }
}
