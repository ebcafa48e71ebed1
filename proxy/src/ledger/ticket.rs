//! One admitted request: the part that its worker holds, and the part that the ledger watches.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

use saltgate_core::{
    ids::RequestId,
    time::UnixMs,
    usage::{Finish, Outcome, Progress},
};

use super::desk::{Applicant, Desk, Event, Lane, Prompt};

const PROMPT_COMPLETE: u64 = 1 << 32;
const UNKNOWN: u32 = u32::MAX;

/// Who admitted a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Grants,
    Verdict,
    /// The proxy itself, on its ration.
    Degraded,
}

pub(super) struct Flight {
    pub applicant: Box<Applicant>,
    pub source: Source,
    pub max_tokens: u32,
    pub admitted_at: UnixMs,
    pub admitted_ms: u64,
    /// Weak, so that the request's body is freed once the engine has counted it.
    pub estimated: Option<Weak<dyn Prompt>>,
    prompt: AtomicU64,
    cached: AtomicU32,
    completion: AtomicU32,
}

impl Flight {
    pub fn new(
        applicant: Box<Applicant>,
        source: Source,
        max_tokens: u32,
        admitted_at: UnixMs,
        admitted_ms: u64,
        estimated: Option<&Arc<dyn Prompt>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            applicant,
            source,
            max_tokens,
            admitted_at,
            admitted_ms,
            estimated: estimated.map(Arc::downgrade),
            prompt: AtomicU64::new(0),
            cached: AtomicU32::new(UNKNOWN),
            completion: AtomicU32::new(0),
        })
    }

    pub fn progress(&self) -> Progress {
        let prompt = self.prompt.load(Ordering::Acquire);
        Progress {
            prompt: prompt as u32,
            prompt_complete: prompt & PROMPT_COMPLETE != 0,
            cached: Some(self.cached.load(Ordering::Relaxed)).filter(|&cached| cached != UNKNOWN),
            completion: self.completion.load(Ordering::Relaxed),
        }
    }
}

pub(super) struct Ending {
    /// None for a request that never went upstream.
    pub outcome: Option<Outcome>,
    pub ttft_ms: Option<u32>,
    pub duration_ms: u32,
    pub finish: Option<Finish>,
    /// Keeps an uncounted prompt alive until the ledger has billed it.
    pub _prompt: Option<Arc<dyn Prompt>>,
}

/// Holds a request's grants until it is dropped. Without an outcome, nothing is billed or recorded.
pub struct Ticket {
    lane: Arc<Lane>,
    flight: Arc<Flight>,
    prompt: Option<Arc<dyn Prompt>>,
    outcome: Option<Outcome>,
    started_ms: u64,
    ttft_ms: Option<u32>,
    duration_ms: u32,
    pub finish_reason: Option<Finish>,
}

impl Ticket {
    pub(super) fn new(desk: &Desk, flight: Arc<Flight>, prompt: Option<Arc<dyn Prompt>>) -> Self {
        Self {
            lane: desk.lane(&flight.applicant).clone(),
            started_ms: flight.admitted_ms,
            flight,
            prompt,
            outcome: None,
            ttft_ms: None,
            duration_ms: 0,
            finish_reason: None,
        }
    }

    pub fn request_id(&self) -> RequestId {
        self.flight.applicant.request_id
    }

    pub fn max_tokens(&self) -> u32 {
        self.flight.max_tokens
    }

    pub fn admitted_at(&self) -> UnixMs {
        self.flight.admitted_at
    }

    pub fn is_degraded(&self) -> bool {
        self.flight.source == Source::Degraded
    }

    /// For a request that went upstream later than it was admitted.
    pub fn start(&mut self, now_ms: u64) {
        self.started_ms = now_ms;
    }

    /// Reads the clock on the first call only.
    pub fn observe(&mut self, progress: Progress, now_ms: impl FnOnce() -> u64) {
        let flight = &self.flight;
        flight.completion.store(progress.completion, Ordering::Relaxed);
        flight
            .cached
            .store(progress.cached.map_or(UNKNOWN, |cached| cached.min(UNKNOWN - 1)), Ordering::Relaxed);
        let complete = if progress.prompt_complete { PROMPT_COMPLETE } else { 0 };
        flight.prompt.store(u64::from(progress.prompt) | complete, Ordering::Release);
        if progress.prompt_complete {
            self.prompt = None;
        }
        if self.ttft_ms.is_none() {
            self.ttft_ms = Some(self.age_ms(now_ms()));
        }
    }

    pub fn finish(mut self, outcome: Outcome, now_ms: u64) {
        self.outcome = Some(outcome);
        self.duration_ms = self.age_ms(now_ms);
    }

    fn age_ms(&self, now_ms: u64) -> u32 {
        u32::try_from(now_ms.saturating_sub(self.started_ms)).unwrap_or(u32::MAX)
    }
}

impl Drop for Ticket {
    /// The event goes first, so that the ledger never sees a slot whose request it thinks is open.
    /// Tokens and money return when the ledger makes the usage record.
    fn drop(&mut self) {
        let Self { outcome, ttft_ms, duration_ms, finish_reason: finish, .. } = *self;
        let ending = Ending { outcome, ttft_ms, duration_ms, finish, _prompt: self.prompt.take() };
        self.lane.0.push(Event::Ended(self.flight.clone(), ending));
        if !self.is_degraded() {
            self.flight.applicant.wallet.counters.release_slot();
        }
    }
}
