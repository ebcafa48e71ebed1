//! The sync link between a proxy and control: length-prefixed JSON over TCP.
//!
//! A session starts with [`Hello`] and [`Greeting`]. Every later message travels in an [`Envelope`],
//! and amounts are running totals, so a repeated or late message changes nothing.

use serde::{Deserialize, Serialize};

use crate::{
    admit::{Denial, Needs, Room},
    catalog::{Account, Item},
    ids::{KeyId, PoolId, ProxyId, RunId},
    inquiry::{Inquiry, Reply},
    isolation::{Errand, Finding},
    load::{PoolLoad, PoolState},
    money::Money,
    time::{Minute, UnixMs},
    usage::Record,
};

/// It rises only for a change that an older peer cannot ignore. A new field with a default is not one.
pub const VERSION: u32 = 1;
/// Control is upgraded first, so this is never above the version of the release before.
pub const OLDEST_VERSION: u32 = 1;
/// The largest message, which is one that carries a tokenizer.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// The largest message from a peer that has not shown its credential.
pub const MAX_HELLO_BYTES: usize = 4 << 10;
/// How long grants live, from when the proxy sent its renewal.
pub const LEASE_MS: u64 = 10_000;
pub const RENEW_EVERY_MS: u64 = 500;
/// A proxy that has heard nothing for this long looks for another leader.
pub const SILENCE_MS: u64 = 2_000;
/// The longest that a proxy may serve without control.
pub const MAX_DEGRADED_MS: u64 = 15 * 60_000;
/// How long control waits for proxies to answer a recall.
pub const RECALL_MS: u64 = 250;

#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub credential: String,
    /// As [`MasterSecret::fingerprint`](crate::salt::MasterSecret::fingerprint) gives it.
    pub master_fingerprint: String,
    pub proxy: ProxyId,
    pub run: RunId,
    /// For people: the address that the proxy serves on.
    pub name: String,
    /// Whether the proxy can read [`Down::Pools`].
    #[serde(default)]
    pub follows_pools: bool,
    /// Whether it can read [`Down::Errand`].
    #[serde(default)]
    pub runs_errands: bool,
    #[serde(default)]
    pub master_load: Option<MasterLoad>,
}

/// One reading of the master secret, for the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MasterLoad {
    pub id: uuid::Uuid,
    pub at: UnixMs,
    /// The setting that it came by.
    pub source: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Greeting {
    Welcome(Session),
    /// This daemon is not the leader.
    Standby,
    /// Trying again will not help until an operator acts.
    Refused(String),
}

/// Later sessions compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Session {
    /// The leader's term.
    pub epoch: u64,
    pub number: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope<T> {
    pub session: Session,
    pub serial: u64,
    pub body: T,
}

/// One end's numbering of a session's messages.
#[derive(Debug)]
pub struct Sequence {
    session: Session,
    sent: u64,
    received: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message of the session is missing")]
pub struct Gap;

impl Sequence {
    pub fn new(session: Session) -> Self {
        Self { session, sent: 0, received: 0 }
    }

    pub fn session(&self) -> Session {
        self.session
    }

    pub fn seal<T>(&mut self, body: T) -> Envelope<T> {
        self.sent += 1;
        Envelope { session: self.session, serial: self.sent, body }
    }

    /// None for a repeat, or a message of another session. After a gap, only a new session helps.
    pub fn open<T>(&mut self, envelope: Envelope<T>) -> Result<Option<T>, Gap> {
        if envelope.session != self.session || envelope.serial <= self.received {
            return Ok(None);
        }
        if envelope.serial > self.received + 1 {
            return Err(Gap);
        }
        self.received = envelope.serial;
        Ok(Some(envelope.body))
    }
}

/// A share of each of an account's limits. Requests and tokens count only in their minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub minute: Minute,
    pub requests: u64,
    pub tokens: u64,
    pub streams: u64,
    pub money: Money,
}

impl Share {
    /// What is left of this share in `minute`, if that is later than its own.
    pub fn rolled(self, minute: Minute) -> Self {
        if minute > self.minute { Self { minute, requests: 0, tokens: 0, ..self } } else { self }
    }

    /// The sum, in the later of the two minutes.
    pub fn plus(self, other: Self) -> Self {
        let (a, b) = (self.rolled(other.minute), other.rolled(self.minute));
        Self {
            minute: a.minute,
            requests: a.requests + b.requests,
            tokens: a.tokens + b.tokens,
            streams: a.streams + b.streams,
            money: a.money + b.money,
        }
    }

    /// The difference, in the later of the two minutes, and nowhere below zero.
    pub fn minus(self, other: Self) -> Self {
        let (a, b) = (self.rolled(other.minute), other.rolled(self.minute));
        Self {
            minute: a.minute,
            requests: a.requests.saturating_sub(b.requests),
            tokens: a.tokens.saturating_sub(b.tokens),
            streams: a.streams.saturating_sub(b.streams),
            money: (a.money - b.money).at_least_zero(),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self { minute: self.minute, ..Self::default() }
    }

    /// What one admitted request holds.
    pub fn of_request(minute: Minute, needs: &Needs, max_tokens: u32) -> Self {
        Self {
            minute,
            requests: 1,
            tokens: needs.tokens(max_tokens),
            streams: 1,
            money: needs.money(max_tokens),
        }
    }
}

/// From a proxy to control.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Up {
    /// `sent_ms` is on the proxy's own clock, and comes back in the lease.
    Renew {
        sent_ms: u64,
    },
    Report(Report),
    /// The proxy has reported all that it holds, and the spool that it came with is settled.
    Ready,
    Batch(Batch),
    /// What to charge for the proxy's open requests if it dies now.
    Checkpoint(Vec<Record>),
    /// The catalog is applied and saved up to this version.
    Applied {
        version: u64,
    },
    Engines(Vec<EngineReport>),
    /// The answer to [`Down::Pools`].
    Loads(Vec<PoolLoad>),
    /// The answer to the [`Down::Errand`] of this number.
    Finding(u64, Finding),
    /// Control answers with a [`Down::Reply`] of the same number.
    Inquiry(u64, Inquiry),
    /// The proxy is stopping, and holds and owes nothing.
    Goodbye,
}

/// From control to a proxy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Down {
    /// Until `granting`, the leader is still learning what is held, and answers no ask.
    Lease {
        sent_ms: u64,
        now: UnixMs,
        granting: bool,
    },
    /// A page of the whole catalog. The last one names its version.
    Snapshot {
        items: Vec<Item>,
        version: Option<u64>,
    },
    Changes {
        items: Vec<Item>,
        version: u64,
    },
    Allot(Allot),
    /// Give back the account's unused grants, count its open estimates, and report with this round.
    Recall {
        account: Account,
        round: u64,
    },
    /// The account may have room again: forget its cached refusal.
    Reopen {
        account: Account,
    },
    /// Every batch up to this one is committed.
    Settled {
        batch: u64,
    },
    Pools(Vec<PoolState>),
    Errand(u64, Errand),
    Reply(u64, Reply),
}

/// All that one proxy has of one account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub account: Account,
    /// The latest [`Allot::total`] that `held` takes into account.
    pub seen: Share,
    /// Unused grants, open requests' holds, and this minute's used requests and tokens.
    pub held: Share,
    /// The part of `held` that is unused.
    pub free: Share,
    /// What requests admitted without control hold and have used, in a minute of the proxy's own naming.
    pub degraded: Share,
    /// The cost of this run's finished requests.
    pub spent: Money,
    /// The part of `spent` that the proxy knows to be settled.
    pub settled: Money,
    /// In a tenant's account: the holds and unsettled charges of keys that have since got a spend limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<(KeyId, Money)>,
    /// The latest recall that this answers, or 0.
    pub round: u64,
    /// The unused grants are running low.
    pub wants_more: bool,
    pub asks: Vec<Ask>,
}

/// A request that the proxy's grants did not cover.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ask {
    pub id: u64,
    pub needs: Needs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allot {
    pub account: Account,
    /// All that the session has been given, admitted asks included.
    pub total: Share,
    pub verdicts: Vec<(u64, Verdict)>,
    /// The minute's requests and tokens that no proxy holds, for the rate-limit headers.
    pub ungranted_requests: u64,
    pub ungranted_tokens: u64,
    pub refusal: Option<CachedRefusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Admit {
        max_tokens: u32,
    },
    Deny(Denial),
    /// A proxy that holds grants did not answer the recall.
    Unconfirmed,
}

/// Lets a proxy repeat a refusal without asking: for any request that `room` refuses for the same cause.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CachedRefusal {
    pub denial: Denial,
    pub room: Room,
    pub until: UnixMs,
}

/// Finished requests, as they lie in the spool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// Rises within a spool.
    pub number: u64,
    pub run: RunId,
    pub records: Vec<Record>,
    /// For each account in `records`, the run's [`Report::spent`] with this batch counted.
    pub spent: Vec<(Account, Money)>,
}

/// What one proxy knows of one engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineReport {
    pub pool: PoolId,
    pub url: String,
    /// Whether its isolation is proven and it answers.
    pub ready: bool,
    /// Why it is kept out, and what would fix that.
    pub problem: Option<String>,
    pub open_requests: u64,
    /// The names of the adapters that it has loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapters: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_strays_are_dropped_and_a_gap_is_an_error() {
        let session = Session { epoch: 2, number: 1 };
        let (mut sender, mut receiver) = (Sequence::new(session), Sequence::new(session));
        let [first, _lost, third] = ['a', 'b', 'c'].map(|body| sender.seal(body));
        let stray = Sequence::new(Session { epoch: 1, number: 1 }).seal('x');

        assert_eq!(receiver.open(stray), Ok(None));
        assert_eq!(receiver.open(first.clone()), Ok(Some('a')));
        assert_eq!(receiver.open(first), Ok(None));
        assert_eq!(receiver.open(third), Err(Gap));
    }

    #[test]
    fn only_slots_and_money_outlive_a_minute() {
        let old =
            Share { minute: Minute(1), requests: 5, tokens: 50, streams: 2, money: Money::from_units(3) };
        let new =
            Share { minute: Minute(2), requests: 1, tokens: 10, streams: 3, money: Money::from_units(4) };
        assert_eq!(old.plus(new), Share { streams: 5, money: Money::from_units(7), ..new });
        assert_eq!(new.minus(old), Share { streams: 1, money: Money::from_units(1), ..new });
        assert!(old.minus(new).is_empty());
    }
}
