//! What is told of an inference request once it has ended: in metrics, in the log, and as a span.
//!
//! A [`Trip`] is all that any of them sees, and it has no field for what a client or a model wrote.

mod spans;

use std::time::Duration;

use saltgate_core::{
    catalog::Endpoint,
    ids::RequestId,
    usage::{Finish, Outcome, Tokens},
};

pub use self::spans::{Parent, Spans};
use crate::{admission::Caller, refusal::Refusal};

/// The label of a pool or a tier that was not yet known.
const UNKNOWN: &str = "none";

#[derive(Clone, Copy)]
pub struct Objectives {
    pub ttft: Duration,
    pub per_token: Duration,
}

/// How a request counts towards availability, which is the first over the first three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Served,
    Failed,
    Shed,
    /// 402 and 429.
    Limited,
    Rejected,
}

impl Verdict {
    pub const NAMES: [&str; 5] = ["served", "failed", "shed", "limited", "rejected"];
}

#[derive(Default)]
pub struct Trip<'a> {
    pub pool: Option<&'a str>,
    pub tier: Option<&'a str>,
    /// The registry's name for it.
    pub model: Option<&'a str>,
    /// That of its error, even if the error came after a 200.
    pub status: u16,
    pub code: Option<&'static str>,
    /// None if it was refused.
    pub outcome: Option<Outcome>,
    pub finish: Option<Finish>,
    pub tokens: Tokens,
    pub streamed: bool,
    pub fanout: u32,
    pub max_tokens: u32,
    /// From the end of its body to a stream's first event, and to its own end.
    pub ttft: Option<Duration>,
    pub took: Duration,
}

impl Trip<'_> {
    pub fn refused(refusal: &Refusal) -> Self {
        Self { status: refusal.status(), code: Some(refusal.code()), ..Self::default() }
    }

    pub fn labels(&self) -> [&str; 2] {
        [self.pool, self.tier].map(|label| label.unwrap_or(UNKNOWN))
    }

    pub fn verdict(&self) -> Verdict {
        match self.status {
            _ if self.code.is_none() => Verdict::Served,
            _ if self.code == Some(Refusal::Saturated.code()) => Verdict::Shed,
            402 | 429 => Verdict::Limited,
            500.. => Verdict::Failed,
            _ => Verdict::Rejected,
        }
    }

    /// A client that gives up on a stream that is already late shows no less than one that waits for it.
    pub fn felt_ttft(&self, objectives: Objectives) -> Option<Duration> {
        let gave_up =
            self.streamed && self.outcome == Some(Outcome::ClientLeft) && self.took > objectives.ttft;
        self.ttft.or(gave_up.then_some(self.took))
    }

    /// How many tokens of each choice came after its first.
    fn later_tokens(&self) -> u32 {
        self.tokens.completion.div_ceil(self.fanout.max(1)).saturating_sub(1)
    }

    /// Of a stream that did not fail, whose last wait says nothing of the engine's pace.
    pub fn per_token(&self) -> Option<Duration> {
        self.took.saturating_sub(self.ttft.filter(|_| self.code.is_none())?).checked_div(self.later_tokens())
    }

    /// A reply that is not streamed has the time that a stream on both bounds would take.
    pub fn meets(&self, Objectives { ttft, per_token }: Objectives) -> bool {
        let is_in_time = match self.ttft {
            Some(first) => first <= ttft && self.per_token().is_none_or(|pace| pace <= per_token),
            None => self.took <= ttft + per_token * self.later_tokens(),
        };
        is_in_time && self.code.is_none()
    }

    pub fn log(&self, request_id: RequestId, endpoint: Endpoint, caller: &Caller, tag: Option<&str>) {
        tracing::info!(
            %request_id,
            client_request_id = tag,
            tenant = caller.tenant().as_str(),
            key = caller.key().as_str(),
            endpoint = endpoint.as_str(),
            model = self.model,
            pool = self.pool,
            status = self.status,
            code = self.code,
            outcome = self.outcome.map(Outcome::as_str),
            prompt_tokens = self.tokens.prompt,
            cached_tokens = self.tokens.cached,
            completion_tokens = self.tokens.completion,
            ttft_ms = self.ttft.map(|ttft| ttft.as_millis() as u64),
            duration_ms = self.took.as_millis() as u64,
            "request"
        );
    }
}

#[cfg(test)]
mod tests {
    use saltgate_core::admit::Denial;

    use super::*;

    #[test]
    fn only_the_gateways_own_failures_count_against_availability() {
        for (refusal, verdict) in [
            (Refusal::Limit(Denial::Balance), Verdict::Limited),
            (Refusal::Limit(Denial::Streams), Verdict::Limited),
            (Refusal::InvalidKey, Verdict::Rejected),
            (Refusal::Saturated, Verdict::Shed),
            (Refusal::ControlUnavailable, Verdict::Failed),
        ] {
            assert_eq!(Trip::refused(&refusal).verdict(), verdict);
        }
        assert_eq!(Trip { status: 499, ..Trip::default() }.verdict(), Verdict::Served);
    }

    #[test]
    fn goodput_needs_both_objectives_for_each_choice() {
        let ms = Duration::from_millis;
        let meets = |ttft: Option<u64>, took, fanout| {
            let tokens = Tokens { completion: 22, ..Tokens::default() };
            let trip = Trip { ttft: ttft.map(ms), took: ms(took), tokens, fanout, ..Trip::default() };
            trip.meets(Objectives { ttft: ms(1_000), per_token: ms(50) })
        };
        assert!(meets(Some(1_000), 2_050, 1) && meets(Some(100), 600, 2) && meets(None, 2_050, 1));
        assert!(!meets(Some(1_001), 1_100, 1) && !meets(Some(100), 700, 2) && !meets(None, 2_051, 1));
    }
}
