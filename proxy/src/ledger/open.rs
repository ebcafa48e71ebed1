//! The ledger's entry for one open request: what it holds, and the record that it would leave.

use std::sync::Arc;

use saltgate_core::{
    admit::Needs,
    catalog::Account,
    ids::{RequestId, RunId},
    sync::Share,
    usage::{Outcome, Record},
};

use super::{
    billing,
    desk::Prompt,
    ticket::{Ending, Flight, Source},
};

/// A prompt to count away from the ledger's thread.
pub struct CountJob {
    pub account: Account,
    pub request_id: RequestId,
    pub prompt: Arc<dyn Prompt>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Count {
    Estimate,
    Underway,
    Exact,
}

pub(super) struct Open {
    pub flight: Arc<Flight>,
    /// Set while the request has ended and its bill waits for a count.
    pub ending: Option<Ending>,
    prompt_tokens: u64,
    count: Count,
}

impl Open {
    pub fn new(flight: Arc<Flight>) -> Self {
        let count = if flight.estimated.is_some() { Count::Estimate } else { Count::Exact };
        Self { prompt_tokens: flight.applicant.needs.prompt_tokens, count, ending: None, flight }
    }

    pub fn hold(&self) -> Share {
        let needs = Needs { prompt_tokens: self.prompt_tokens, ..self.flight.applicant.needs };
        let hold = Share::of_request(self.flight.admitted_at.minute(), &needs, self.flight.max_tokens);
        Share { streams: self.ending.is_none().into(), ..hold }
    }

    pub fn is_exact(&self) -> bool {
        self.count == Count::Exact
    }

    pub fn is_degraded(&self) -> bool {
        self.flight.source == Source::Degraded
    }

    /// Replaces the estimate. Returns what the request no longer needs to hold.
    pub fn correct(&mut self, prompt_tokens: u64) -> Share {
        let before = self.hold();
        if !self.is_exact() {
            self.prompt_tokens = self.prompt_tokens.min(prompt_tokens);
            self.count = Count::Exact;
        }
        before.minus(self.hold())
    }

    /// None unless this is the first time that someone must count the prompt.
    pub fn start_count(&mut self) -> Option<CountJob> {
        let prompt = self.flight.estimated.as_ref().filter(|_| self.count == Count::Estimate)?.upgrade()?;
        self.count = Count::Underway;
        let applicant = &self.flight.applicant;
        Some(CountJob { account: applicant.wallet.account.clone(), request_id: applicant.request_id, prompt })
    }

    pub fn bill_awaits_count(&self) -> bool {
        let outcome = self.ending.as_ref().and_then(|ending| ending.outcome);
        !self.is_exact()
            && outcome.is_some_and(|outcome| billing::is_estimated(outcome, &self.flight.progress()))
    }

    pub fn record(&self, run: RunId, outcome: Outcome, duration_ms: u32) -> Record {
        let (flight, progress) = (&self.flight, self.flight.progress());
        let (applicant, needs) = (&flight.applicant, flight.applicant.needs);
        // What images cost is not known, and what is held for them errs far too high to bill.
        let own_count = self.prompt_tokens.saturating_sub(applicant.image_tokens);
        let tokens = billing::billed_tokens(outcome, &progress, own_count);
        // Aborting must buy no extra GPU time, so it returns nothing to the minute.
        let window_tokens = match outcome {
            Outcome::ClientLeft => {
                Needs { prompt_tokens: tokens.prompt.into(), ..needs }.tokens(flight.max_tokens)
            }
            Outcome::ProxyDied => self.hold().tokens,
            _ => u64::from(tokens.prompt) + u64::from(tokens.completion),
        };
        let mut record = Record {
            request_id: applicant.request_id,
            admitted_at: flight.admitted_at,
            run,
            tenant: applicant.wallet.account.tenant.clone(),
            key: applicant.key.clone(),
            key_limited: applicant.wallet.account.key.is_some(),
            model: applicant.model.clone(),
            tier: applicant.tier.clone(),
            endpoint: applicant.endpoint,
            outcome,
            tokens,
            estimated: billing::is_estimated(outcome, &progress),
            prices: needs.prices,
            fanout: needs.fanout,
            max_tokens: flight.max_tokens,
            window_tokens,
            degraded: self.is_degraded(),
            ttft_ms: self.ending.as_ref().and_then(|ending| ending.ttft_ms),
            duration_ms,
            streamed: Some(applicant.streamed),
            finish: self.ending.as_ref().and_then(|ending| ending.finish),
        };
        if record.impossibility().is_some() {
            record.window_tokens = self.hold().tokens;
        }
        record
    }
}
