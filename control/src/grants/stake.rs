//! What control knows of one proxy's part in one account.
//!
//! A proxy spends without telling control, so these figures are bounds. They become exact when the
//! proxy answers a recall.

use saltgate_core::{
    money::Money,
    sync::{Report, Share},
    time::Minute,
};

/// What some stakes have taken from a tenant's limits.
#[derive(Clone, Copy, Default)]
pub(super) struct Claim {
    /// The most that can be in use.
    pub taken: Share,
    /// The requests and tokens that cannot come back in their minute.
    pub gone: Share,
    /// Charges that the balance does not show yet.
    pub unsettled: Money,
    /// How many of the stakes hold slots or money.
    pub holders: u64,
}

impl Claim {
    pub fn plus(self, other: Self) -> Self {
        Self {
            taken: self.taken.plus(other.taken),
            gone: self.gone.plus(other.gone),
            unsettled: self.unsettled + other.unsettled,
            holders: self.holders + other.holders,
        }
    }

    pub fn minus(self, part: Self) -> Self {
        Self {
            taken: self.taken.minus(part.taken),
            gone: self.gone.minus(part.gone),
            unsettled: self.unsettled - part.unsettled,
            holders: self.holders - part.holders,
        }
    }
}

#[derive(Default)]
pub(super) struct Stake {
    /// The session's running total of grants.
    given: Share,
    seen: Share,
    held: Share,
    free: Share,
    degraded: Share,
    spent: Money,
    settled: Money,
    /// A recall has been sent, and no advance since.
    pub recalled: bool,
    /// The proxy has a refusal cached.
    pub refusing: bool,
    /// The proxy is gone, and only its use of the minute is left.
    pub retired: bool,
}

/// Slots and money outlive a minute, and an open request holds both.
fn lasts(share: Share) -> bool {
    share.streams > 0 || share.money > Money::ZERO
}

fn window_part(share: Share) -> Share {
    Share { streams: 0, money: Money::ZERO, ..share }
}

impl Stake {
    /// Sent to the proxy after it wrote its last report.
    fn unseen(&self) -> Share {
        self.given.minus(self.seen)
    }

    /// The most that the proxy can hold unused in `minute`, leaving out what its open requests give back.
    pub fn unused(&self, minute: Minute) -> Share {
        self.free.plus(self.unseen()).rolled(minute)
    }

    pub fn claim(&self) -> Claim {
        let all = self.held.plus(self.unseen()).plus(self.degraded);
        // Charges that settled after the last report were paid out of what it showed as held.
        let paid = Share { money: (self.settled - self.spent).at_least_zero(), ..Share::default() };
        let busy = self.held.minus(self.free).plus(self.degraded);
        Claim {
            taken: all.minus(paid),
            gone: Share { tokens: if lasts(busy) { 0 } else { busy.tokens }, ..window_part(busy) },
            unsettled: (self.spent - self.settled).at_least_zero(),
            holders: lasts(all).into(),
        }
    }

    /// Whether a recall could change nothing, because the proxy has neither grants nor open requests.
    pub fn is_idle(&self, minute: Minute) -> bool {
        self.unused(minute).is_empty() && !lasts(self.held) && !lasts(self.degraded)
    }

    /// Whether the proxy may admit a request without asking.
    pub fn is_armed(&self, minute: Minute) -> bool {
        !self.recalled && self.unused(minute).requests > 0
    }

    pub fn report(&mut self, report: &Report, minute: Minute) {
        let Report { seen, held, free, degraded, spent, settled, .. } = *report;
        // A proxy on its own names minutes by its own clock, which may be ahead.
        let early = Share { minute, requests: 0, tokens: 0, ..degraded };
        self.degraded = if degraded.minute > minute { early } else { degraded };
        (self.seen, self.held, self.free, self.spent, self.retired) = (seen, held, free, spent, false);
        self.settle(settled);
    }

    pub fn settle(&mut self, through: Money) {
        self.settled = self.settled.max(through);
    }

    /// Returns the new running total.
    pub fn give(&mut self, share: Share) -> Share {
        self.given = self.given.plus(share);
        self.given
    }

    /// Totals start again with each session. Until its first report, all that was sent counts as held.
    pub fn start_session(&mut self) {
        (self.held, self.free) = (self.held.plus(self.unseen()), self.free.plus(self.unseen()));
        (self.given, self.seen, self.recalled, self.refusing) = Default::default();
    }

    pub fn retire(&mut self) {
        let (held, settled) = (window_part(self.claim().taken), self.settled);
        *self = Self { held, spent: settled, settled, retired: true, ..Self::default() };
    }
}
