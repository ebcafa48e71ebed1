//! Whether one engine may get traffic, as a state machine that is handed its inputs and the time.

use std::net::SocketAddr;

use super::problem::Problem;

/// A loaded engine can miss a health check. It is dropped at this many in a row.
const MAX_SLOW_CHECKS: u32 = 3;
const MAX_RETRY_MS: u64 = 30_000;
/// Tenants can cause failures at will, and must not be able to cause a flood of proofs.
const DOUBT_EVERY_MS: u64 = 5_000;
/// An engine that was last ejected longer ago starts with a clean record.
const FORGIVE_MS: u64 = 60_000;

/// What a proof established.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proven {
    pub address: SocketAddr,
    /// Whether chat is proven too, which takes a model that generates text and has a chat template.
    pub chat: bool,
}

pub struct Standing {
    first_retry_ms: u64,
    proof_interval_ms: u64,
    /// Where the engine answers health checks.
    address: Option<SocketAddr>,
    verdict: Result<Proven, Problem>,
    slow_checks: u32,
    prove_at_ms: u64,
    proved_at_ms: u64,
    retry_ms: u64,
    /// When it was last ejected, and for how long.
    ejection_ms: Option<(u64, u64)>,
}

impl Standing {
    pub fn new(first_retry_ms: u64, proof_interval_ms: u64) -> Self {
        Self {
            first_retry_ms,
            proof_interval_ms,
            address: None,
            verdict: Err(Problem::Unproven),
            slow_checks: 0,
            prove_at_ms: 0,
            proved_at_ms: 0,
            retry_ms: first_retry_ms,
            ejection_ms: None,
        }
    }

    pub fn verdict(&self) -> &Result<Proven, Problem> {
        &self.verdict
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Where a proof should be running now. When this changes, a running proof is void.
    pub fn proof_due(&self, now_ms: u64) -> Option<SocketAddr> {
        self.address.filter(|_| now_ms >= self.prove_at_ms)
    }

    /// How long until a proof is due, if one will be.
    pub fn wait_ms(&self, now_ms: u64) -> Option<u64> {
        self.address.map(|_| self.prove_at_ms.saturating_sub(now_ms))
    }

    pub fn checked(&mut self, health: Result<SocketAddr, Problem>) {
        self.slow_checks = if health == Err(Problem::Slow) { self.slow_checks.saturating_add(1) } else { 0 };
        match health {
            Ok(address) if self.address == Some(address) => {}
            Ok(address) => self.start_over(Some(address), Problem::Unproven),
            Err(Problem::Slow) if self.address.is_some() && self.slow_checks < MAX_SLOW_CHECKS => {}
            Err(Problem::Shortage) if self.address.is_some() => {}
            Err(problem) => self.lost(problem),
        }
    }

    /// What answers next may be another process with other flags, so no proof carries over.
    pub fn lost(&mut self, problem: Problem) {
        self.start_over(None, problem);
    }

    fn start_over(&mut self, address: Option<SocketAddr>, problem: Problem) {
        (self.address, self.verdict) = (address, Err(problem));
        (self.prove_at_ms, self.retry_ms) = (0, self.first_retry_ms);
    }

    pub fn proved(&mut self, verdict: Result<Proven, Problem>, now_ms: u64) {
        self.proved_at_ms = now_ms;
        if verdict.is_ok() {
            (self.prove_at_ms, self.retry_ms) = (now_ms + self.proof_interval_ms, self.first_retry_ms);
        } else {
            self.prove_at_ms = now_ms + self.retry_ms;
            self.retry_ms = (self.retry_ms * 2).min(MAX_RETRY_MS);
        }
        if !(self.verdict.is_ok() && verdict.as_ref().is_err_and(Problem::is_inconclusive)) {
            self.verdict = verdict;
        }
    }

    /// Requests have failed there. The engine stays in service while a proof shows whether it still works.
    pub fn doubt(&mut self) {
        if self.verdict.is_ok() {
            self.prove_at_ms = self.prove_at_ms.min(self.proved_at_ms + DOUBT_EVERY_MS);
        }
    }

    /// It is failing whoever it serves. It stays out for a while, longer each time, and then until it passes a proof.
    pub fn eject(&mut self, now_ms: u64) {
        let recent = self.ejection_ms.filter(|&(at_ms, for_ms)| now_ms < at_ms + for_ms + FORGIVE_MS);
        let for_ms = recent.map_or(self.first_retry_ms, |(_, for_ms)| for_ms * 2).min(MAX_RETRY_MS);
        (self.verdict, self.prove_at_ms, self.ejection_ms) =
            (Err(Problem::Failing), now_ms + for_ms, Some((now_ms, for_ms)));
    }

    /// The pool has other models now, which may cure a failed proof or call for one of chat.
    pub fn models_changed(&mut self) {
        if !self.verdict.as_ref().is_ok_and(|proven| proven.chat) {
            self.prove_at_ms = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{io::ErrorKind, net::Ipv4Addr};

    use saltgate_core::catalog::Endpoint::Chat;

    use super::*;

    const HERE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8000);
    const PROVEN: Proven = Proven { address: HERE, chat: true };

    fn serving() -> Standing {
        let mut standing = Standing::new(1_000, 600_000);
        assert_eq!(standing.proof_due(0), None);
        standing.checked(Ok(HERE));
        assert_eq!((standing.verdict(), standing.proof_due(0)), (&Err(Problem::Unproven), Some(HERE)));
        standing.proved(Ok(PROVEN), 0);
        assert_eq!(standing.verdict(), &Ok(PROVEN));
        standing
    }

    #[test]
    fn an_engine_that_returns_or_moves_is_proven_again_before_it_serves() {
        let refused = Problem::Unreachable(ErrorKind::ConnectionRefused);
        let elsewhere = SocketAddr::new(HERE.ip(), 8001);
        for interruption in [Err(refused), Err(Problem::Unhealthy(503)), Ok(elsewhere)] {
            let mut standing = serving();
            standing.checked(interruption);
            assert!(standing.verdict().is_err());
            standing.checked(Ok(HERE));
            assert_eq!((standing.verdict(), standing.proof_due(1)), (&Err(Problem::Unproven), Some(HERE)));
        }
    }

    #[test]
    fn only_the_third_slow_check_in_a_row_drops_an_engine() {
        let mut standing = serving();
        for health in
            [Err(Problem::Slow), Err(Problem::Slow), Ok(HERE), Err(Problem::Slow), Err(Problem::Slow)]
        {
            standing.checked(health);
            assert_eq!(standing.verdict(), &Ok(PROVEN));
        }
        standing.checked(Err(Problem::Slow));
        assert_eq!((standing.verdict(), standing.proof_due(u64::MAX)), (&Err(Problem::Slow), None));
    }

    #[test]
    fn a_failed_proof_is_retried_ever_less_often() {
        let mut standing = Standing::new(1_000, 600_000);
        standing.checked(Ok(HERE));
        let mut now_ms = 0;
        for wait_ms in [1_000, 2_000, 4_000, 8_000, 16_000, 30_000, 30_000] {
            standing.proved(Err(Problem::NoHit(Chat)), now_ms);
            standing.checked(Ok(HERE));
            now_ms += wait_ms;
            assert_eq!((standing.proof_due(now_ms - 1), standing.proof_due(now_ms)), (None, Some(HERE)));
            assert_eq!(standing.verdict(), &Err(Problem::NoHit(Chat)));
        }
    }

    #[test]
    fn a_later_proof_ejects_an_engine_only_when_it_is_conclusive() {
        for (problem, stays) in [
            (Problem::NoHit(Chat), true),
            (Problem::Busy, true),
            (Problem::SharedCache(Chat), false),
            (Problem::NoDetails(Chat), false),
            (Problem::Silent(Chat.path()), false),
        ] {
            let mut standing = serving();
            assert_eq!((standing.proof_due(599_999), standing.proof_due(600_000)), (None, Some(HERE)));
            standing.proved(Err(problem.clone()), 600_000);
            assert_eq!(standing.verdict().is_ok(), stays, "{problem}");
            assert_eq!(standing.proof_due(601_000), Some(HERE));
        }
    }

    #[test]
    fn doubts_bring_a_proof_forward_but_neither_eject_nor_flood() {
        let mut standing = serving();
        standing.doubt();
        assert_eq!(standing.verdict(), &Ok(PROVEN));
        assert_eq!((standing.proof_due(4_999), standing.proof_due(5_000)), (None, Some(HERE)));
    }

    #[test]
    fn an_engine_that_fails_again_and_again_stays_out_longer_until_it_is_forgiven() {
        let (mut standing, mut now_ms) = (serving(), 0);
        for (served_ms, out_ms) in [(10, 1_000), (10, 2_000), (59_000, 4_000), (60_000, 1_000)] {
            standing.eject(now_ms + served_ms);
            standing.checked(Ok(HERE));
            now_ms += served_ms + out_ms;
            assert_eq!(standing.verdict(), &Err(Problem::Failing));
            assert_eq!((standing.proof_due(now_ms - 1), standing.proof_due(now_ms)), (None, Some(HERE)));
            standing.proved(Ok(PROVEN), now_ms);
            assert_eq!(standing.verdict(), &Ok(PROVEN));
        }
    }

    #[test]
    fn a_new_model_calls_for_a_proof_only_of_what_is_unproven() {
        let mut standing = serving();
        standing.models_changed();
        assert_eq!(standing.proof_due(1), None);
        standing.proved(Ok(Proven { chat: false, ..PROVEN }), 1);
        standing.models_changed();
        assert_eq!(standing.proof_due(2), Some(HERE));
    }
}
