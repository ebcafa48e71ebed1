//! Turns a plan into conversations, one at a time, so that a run of any length takes the memory of those
//! that are open.

use std::time::Duration;

use anyhow::{Context, anyhow};
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::arrivals::{Arrivals, Schedule};
use crate::plan::Plan;
use crate::report::Skipped;
use crate::trace::Rows;
use crate::wording::Passage;

/// After so many in a row, none will ever fit.
const MAX_MISFITS: u32 = 100_000;
const MAX_TURNS: u32 = 10_000;

/// One client's requests, each of which repeats all that went before.
pub struct Conversation {
    /// None in a closed loop.
    pub due: Option<Duration>,
    pub is_measured: bool,
    /// Which key it uses.
    pub tenant: usize,
    pub turns: Vec<Turn>,
}

pub struct Turn {
    said: Vec<Passage>,
    /// Stands in for the reply in later turns. The real one would not tokenize to the same length again.
    reply: Passage,
    /// The whole prompt, as the server will count it.
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// The client leaves once it has this many chunks.
    pub leave_after: Option<u32>,
    /// The template alone is longer than the prompt was meant to be.
    pub(crate) is_padded: bool,
}

impl Conversation {
    /// The user's and the assistant's messages by turns, up to the user's in `turn`.
    pub fn messages(&self, turn: usize) -> impl Iterator<Item = &[Passage]> {
        let both = self.turns.iter().flat_map(|turn| [&turn.said[..], std::slice::from_ref(&turn.reply)]);
        both.take(2 * turn + 1)
    }
}

/// A conversation before the template and the context have had their say.
struct Draft {
    in_trace: Duration,
    /// What the user says, and the length of the reply.
    turns: Vec<(Vec<Passage>, u32)>,
    /// Tells a trace's conversations apart, so that each keeps to one tenant and its cache.
    thread: Option<u64>,
}

pub struct Source {
    plan: Plan,
    random: SmallRng,
    schedule: Schedule,
    rows: Option<Rows>,
    /// How often the trace has started over.
    lap: u64,
    weights: Option<WeightedIndex<f64>>,
    started: u64,
    requests_left: u64,
    /// Measured conversations that have not ended.
    outstanding: u64,
    is_exhausted: bool,
    pub(crate) skipped: Skipped,
    pub(crate) error: Option<anyhow::Error>,
}

impl Source {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        plan.check()?;
        let (trace, weights) = (plan.workload.trace.as_ref(), &plan.workload.tenant_weights);
        let weights = (!weights.is_empty()).then(|| WeightedIndex::new(weights)).transpose();
        let mean_turns = plan.workload.turns.mean();
        let conversations = plan
            .requests
            .map(|requests| ((requests as f64 / mean_turns).ceil() as u64).saturating_add(plan.warm_up));
        let mut rows = trace.map(|trace| trace.rows()).transpose()?;
        // Sustained runs are samples, and each seed takes its own from a different place.
        if let Some((rows, trace)) = rows.as_mut().zip(trace).filter(|_| plan.sustain) {
            rows.nth((plan.seed % trace.len()) as usize);
        }
        Ok(Self {
            plan: plan.clone(),
            random: SmallRng::seed_from_u64(plan.seed),
            schedule: Schedule::new(
                plan.arrivals,
                conversations.or(trace.map(|trace| trace.len())),
                plan.duration,
            ),
            rows,
            lap: 0,
            weights: weights.ok().context("tenant weights are 0 or more, and not all 0")?,
            started: 0,
            requests_left: plan.requests.unwrap_or(u64::MAX),
            outstanding: 0,
            is_exhausted: false,
            skipped: Skipped::default(),
            error: None,
        })
    }

    /// Whether every measured conversation has been handed out, and has ended.
    pub fn is_over(&self) -> bool {
        self.is_exhausted && self.outstanding == 0
    }

    pub fn ended(&mut self, conversation: &Conversation) {
        self.outstanding -= u64::from(conversation.is_measured);
    }

    /// `now` counts from the run's start. None when no more is to be started.
    pub fn next(&mut self, now: Duration) -> Option<Conversation> {
        let mut misfits = 0;
        while !self.is_exhausted || (self.plan.sustain && self.outstanding > 0 && self.error.is_none()) {
            let is_endless = self.rows.is_none() || self.plan.sustain;
            let draft = match self.draft() {
                _ if misfits == MAX_MISFITS && is_endless => {
                    Err(anyhow!("no request fits the model's context"))
                }
                draft => draft,
            };
            let Some(draft) = draft.map_err(|error| self.error = Some(error)).ok().flatten() else {
                self.is_exhausted = true;
                break;
            };
            if let Some(conversation) = self.start(draft, now) {
                return Some(conversation);
            }
            misfits += 1;
        }
        None
    }

    fn passage(&self, kind: &[u8], number: u64, tokens: u32) -> Passage {
        let seed = xxh3_64_with_seed(kind, self.plan.seed.wrapping_add(self.lap << 48));
        Passage { seed: xxh3_64_with_seed(&number.to_le_bytes(), seed), tokens }
    }

    fn draft(&mut self) -> anyhow::Result<Option<Draft>> {
        let workload = &self.plan.workload;
        let prefix = self.random.random_range(0..workload.prefixes);
        let mut said = vec![self.passage(b"prefix", prefix.into(), workload.prefix_tokens)];
        let Some((trace, rows)) = workload.trace.as_ref().zip(self.rows.as_mut()) else {
            let turns = (0..workload.turns.draw(&mut self.random).min(MAX_TURNS)).map(|_| {
                said.push(Passage {
                    seed: self.random.random(),
                    tokens: workload.prompt_tokens.draw(&mut self.random),
                });
                (std::mem::take(&mut said), workload.output_tokens.draw(&mut self.random))
            });
            return Ok(Some(Draft { in_trace: Duration::ZERO, turns: turns.collect(), thread: None }));
        };
        let mut row = rows.next();
        if row.is_none() && self.plan.sustain {
            (*rows, self.lap) = (trace.rows()?, self.lap + 1);
            row = rows.next();
        }
        let Some(row) = row.transpose()? else { return Ok(None) };
        let mut left = row.prompt_tokens;
        for &block in &row.blocks {
            let tokens = left.min(trace.block_tokens());
            said.push(self.passage(b"block", block, tokens));
            left -= tokens;
        }
        said.push(Passage { seed: self.random.random(), tokens: left });
        // The first block is often a system prompt that all share.
        Ok(Some(Draft {
            in_trace: row.at,
            turns: vec![(said, row.output_tokens)],
            thread: row.blocks.get(1).copied(),
        }))
    }

    /// None if nothing of the draft is to be sent.
    fn start(&mut self, draft: Draft, now: Duration) -> Option<Conversation> {
        let counts = self.started >= self.plan.warm_up && !self.is_exhausted;
        let wanted =
            if counts { self.requests_left.min(draft.turns.len() as u64) } else { draft.turns.len() as u64 };
        let has_output = draft.turns[0].1 > 0;
        let turns =
            if has_output { self.fit(draft.turns.into_iter().take(wanted as usize)) } else { Vec::new() };
        let due = (!turns.is_empty()).then(|| self.schedule.next(draft.in_trace, &mut self.random)).flatten();
        let is_late = self.plan.duration.is_some_and(|duration| due.unwrap_or(now) >= duration);
        let is_measured = counts && !is_late;
        if is_measured {
            let unsent = wanted - turns.len() as u64;
            *(if has_output { &mut self.skipped.too_long } else { &mut self.skipped.no_output }) += unsent;
            // A trace has more rows to offer in place of one that is skipped.
            self.requests_left -= if self.rows.is_some() { turns.len() as u64 } else { wanted };
        }
        self.is_exhausted |= is_late || self.requests_left == 0;
        if turns.is_empty() || (is_late && !self.plan.sustain) {
            return None;
        }
        let tenant = self.tenant(draft.thread);
        self.started += 1;
        self.outstanding += u64::from(is_measured);
        Some(Conversation { due, is_measured, tenant, turns })
    }

    fn tenant(&mut self, thread: Option<u64>) -> usize {
        let mut own = thread.map(|thread| SmallRng::seed_from_u64(self.plan.seed ^ thread));
        let keys = self.plan.server.api_keys.len().max(1);
        match (&self.weights, own.as_mut()) {
            (Some(weights), own) => own.unwrap_or(&mut self.random).sample(weights),
            (None, Some(own)) => own.random_range(0..keys),
            (None, None) => (self.started % keys as u64) as usize,
        }
    }

    /// Makes room for the template in each turn, and stops at the first that is too long for the model.
    fn fit(&mut self, drafts: impl Iterator<Item = (Vec<Passage>, u32)>) -> Vec<Turn> {
        let (server, mut turns, mut history) = (&self.plan.server, Vec::new(), 0_u32);
        for (mut said, mut output_tokens) in drafts {
            let template =
                if turns.is_empty() { server.wording.first_tokens } else { server.wording.turn_tokens };
            let meant: u32 = said.iter().map(|passage| passage.tokens).sum();
            let prompt_tokens = history.saturating_add(meant.max(template)).max(1);
            history = prompt_tokens.saturating_add(output_tokens);
            if history > server.context_tokens.unwrap_or(4 * crate::lengths::MAX_TOKENS) {
                break;
            }
            let mut owed = template;
            for passage in &mut said {
                let taken = owed.min(passage.tokens);
                (passage.tokens, owed) = (passage.tokens - taken, owed - taken);
            }
            // Clients that began together would stay in step for ever, and prefill in waves.
            let clients = self.plan.concurrency as u64;
            if self.plan.arrivals == Arrivals::Closed && self.started < self.plan.warm_up.min(clients) {
                output_tokens = (u64::from(output_tokens) * (self.started + 1)).div_ceil(clients) as u32;
                history = prompt_tokens + output_tokens;
            }
            let leaves = self.random.random_bool(self.plan.workload.abort_share);
            turns.push(Turn {
                said,
                reply: Passage { seed: self.random.random(), tokens: output_tokens },
                prompt_tokens,
                output_tokens,
                leave_after: leaves.then(|| self.random.random_range(0..output_tokens)),
                is_padded: meant < template,
            });
        }
        turns
    }
}
