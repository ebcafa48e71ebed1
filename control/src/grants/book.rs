//! One tenant's limits, every proxy's stake in them, and the room that is left.

use std::collections::{BTreeMap, BTreeSet};

use saltgate_core::{
    admit::{Purse, Room},
    catalog::Account,
    ids::{KeyId, RunId, TenantId},
    money::Money,
    sync::{Down, Share},
    time::Minute,
};
use uuid::Uuid;

use super::{
    Clock,
    funds::Terms,
    roster::Roster,
    stake::{Claim, Stake},
};

/// A proxy is topped up to one part in this many of an even share of what is left. So grants shrink
/// to nothing as a limit nears, and a proxy that dies takes little with it.
const RESERVE: u64 = 4;
/// Half of what a proxy's counter holds.
const MAX_ADVANCE: Money = Money::from_picos(1 << 61);

/// Whose stake: the key, if it has a spend limit of its own, and the proxy.
pub(super) type Holder = (Option<KeyId>, RunId);

/// The true room lies between these two.
pub(super) struct Rooms {
    pub least: Room,
    pub most: Room,
}

pub(super) struct Book {
    tenant: TenantId,
    pub terms: Terms,
    stakes: BTreeMap<Holder, Stake>,
    /// What the journal shows of the runs that have not reported to this leader.
    journaled: BTreeMap<RunId, Claim>,
    /// The sum of the stakes' claims and of those.
    total: Claim,
    /// What each run carries in the tenant's account for keys that have since got a spend limit.
    carried: BTreeMap<RunId, BTreeMap<KeyId, Money>>,
    /// Revoked keys that have yet to be forgotten.
    pub revoked: BTreeSet<KeyId>,
}

impl Book {
    pub fn new(tenant: TenantId) -> Self {
        let (terms, stakes, journaled, total, carried, revoked) = Default::default();
        Self { tenant, terms, stakes, journaled, total, carried, revoked }
    }

    pub fn account(&self, holder: &Holder) -> Account {
        Account { tenant: self.tenant.clone(), key: holder.0.clone() }
    }

    pub fn has_stake(&self, holder: &Holder) -> bool {
        self.stakes.contains_key(holder)
    }

    pub fn change<T>(&mut self, holder: &Holder, change: impl FnOnce(&mut Stake) -> T) -> T {
        change_counted(&mut self.total, self.stakes.entry(holder.clone()).or_default(), change)
    }

    /// Returns the key of each stake that it changed.
    pub fn change_run(&mut self, run: RunId, change: impl Fn(&mut Stake)) -> Vec<Option<KeyId>> {
        let mut keys = Vec::new();
        for (holder, stake) in self.stakes.iter_mut().filter(|(holder, _)| holder.1 == run) {
            change_counted(&mut self.total, stake, &change);
            keys.push(holder.0.clone());
        }
        keys
    }

    pub fn count_journal(&mut self, run: RunId, used: Share) {
        let claim = Claim { taken: used, gone: used, ..Claim::default() };
        self.total = self.total.plus(claim);
        self.journaled.insert(run, claim);
    }

    /// The run has spoken for itself. Returns whether the journal had stood in for it.
    pub fn discount_journal(&mut self, run: RunId) -> bool {
        self.journaled.remove(&run).map(|claim| self.total = self.total.minus(claim)).is_some()
    }

    pub fn carry(&mut self, run: RunId, carried: &[(KeyId, Money)]) {
        match carried {
            [] => self.carried.remove(&run),
            _ => self.carried.insert(run, carried.iter().cloned().collect()),
        };
    }

    /// Drops what claims nothing in the new minute, and never will again.
    pub fn end_minute(&mut self, minute: Minute) {
        self.journaled.clear();
        self.stakes.retain(|_, stake| !stake.retired);
        for key in std::mem::take(&mut self.revoked) {
            if !self.is_key_quiet(&key, minute) {
                self.revoked.insert(key);
                continue;
            }
            for holder in self.stakes_of(&key).map(|(holder, _)| holder.clone()).collect::<Vec<_>>() {
                self.stakes.remove(&holder);
            }
            self.terms.forget(&key);
        }
    }

    fn stakes_of(&self, key: &KeyId) -> impl Iterator<Item = (&Holder, &Stake)> {
        let end = |uuid| (Some(key.clone()), RunId(uuid));
        self.stakes.range(end(Uuid::nil())..=end(Uuid::max()))
    }

    fn carried_for(&self, key: &KeyId) -> Money {
        self.carried.values().filter_map(|keys| keys.get(key).copied()).sum()
    }

    /// Whether a key with a spend limit has no grant, open request or unsettled charge anywhere.
    pub fn is_key_quiet(&self, key: &KeyId, minute: Minute) -> bool {
        let is_quiet = |stake: &Stake| stake.is_idle(minute) && stake.claim().unsettled == Money::ZERO;
        self.stakes_of(key).all(|(_, stake)| is_quiet(stake)) && self.carried_for(key) == Money::ZERO
    }

    fn key_purse(&self, key: &KeyId, clock: &Clock) -> Option<Purse> {
        let left = self.terms.key_left(key, clock.day)?;
        let own = purse(
            left,
            self.stakes_of(key).fold(Claim::default(), |sum, (_, stake)| sum.plus(stake.claim())),
        );
        Some(Purse { held: own.held + self.carried_for(key), ..own })
    }

    pub fn rooms(&self, key: Option<&KeyId>, clock: &Clock) -> Rooms {
        let limits = self.terms.limits();
        let (taken, gone) = (self.total.taken.rolled(clock.minute), self.total.gone.rolled(clock.minute));
        let least = Room {
            requests: limits.rpm.saturating_sub(taken.requests),
            tokens: limits.tpm.saturating_sub(taken.tokens),
            tpm: limits.tpm,
            streams: limits.streams.saturating_sub(taken.streams),
            balance: purse(self.terms.balance(), self.total),
            budget: purse(self.terms.budget_left(clock.day), self.total),
            key: key.and_then(|key| self.key_purse(key, clock)),
            reset_ms: clock.minute.ms_left(clock.time),
        };
        let unheld = |purse: Purse| Purse { held: Money::ZERO, ..purse };
        let most = Room {
            requests: limits.rpm.saturating_sub(gone.requests),
            tokens: limits.tpm.saturating_sub(gone.tokens),
            streams: limits.streams,
            balance: unheld(least.balance),
            budget: unheld(least.budget),
            key: least.key.map(unheld),
            ..least
        };
        Rooms { least, most }
    }

    /// Whether proxies hold more than the limits cover, as when a limit has been lowered.
    fn is_overcommitted(&self, least: &Room, minute: Minute) -> bool {
        let (limits, taken) = (self.terms.limits(), self.total.taken.rolled(minute));
        taken.requests > limits.rpm
            || taken.tokens > limits.tpm
            || taken.streams > limits.streams
            || [least.balance, least.budget].iter().chain(&least.key).any(|purse| purse.held > purse.left)
    }

    /// What to give a proxy ahead of its requests, beside the `admitted` that it is about to be given.
    pub fn advance(&self, holder: &Holder, admitted: Share, proxies: u32, clock: &Clock) -> Share {
        let (room, minute) = (self.rooms(holder.0.as_ref(), clock).least, clock.minute);
        let mine =
            self.stakes.get(holder).map(|stake| stake.unused(minute)).unwrap_or_default().minus(admitted);
        let parts = RESERVE * self.total.holders.max(proxies.into()).max(1);
        let money = (room.free_money() + mine.money).picos() / i128::from(parts);
        let target = Share {
            minute,
            requests: (room.requests + mine.requests) / parts,
            tokens: (room.tokens + mine.tokens) / parts,
            streams: (room.streams + mine.streams) / parts,
            money: Money::from_picos(money).min(MAX_ADVANCE),
        };
        if target.requests == 0 || self.is_overcommitted(&room, minute) {
            return Share { minute, ..Share::default() };
        }
        target.minus(mine)
    }

    /// Takes back unused grants that the limits no longer cover.
    pub fn restrain(&mut self, key: Option<&KeyId>, roster: &mut Roster, clock: &Clock) {
        if self.is_overcommitted(&self.rooms(key, clock).least, clock.minute) {
            let armed = self.holders(|stake| stake.is_armed(clock.minute));
            self.recall(&armed, 0, roster);
        }
    }

    pub fn holders(&self, wanted: impl Fn(&Stake) -> bool) -> Vec<Holder> {
        self.stakes.iter().filter(|(_, stake)| wanted(stake)).map(|(holder, _)| holder.clone()).collect()
    }

    pub fn recall(&mut self, holders: &[Holder], round: u64, roster: &mut Roster) {
        for holder in holders {
            self.change(holder, |stake| stake.recalled = true);
            roster.send(holder.1, Down::Recall { account: self.account(holder), round });
        }
    }

    /// Has proxies forget the refusals that they have cached.
    pub fn reopen(&mut self, roster: &mut Roster) {
        for holder in self.holders(|stake| stake.refusing) {
            self.change(&holder, |stake| stake.refusing = false);
            roster.send(holder.1, Down::Reopen { account: self.account(&holder) });
        }
    }

    pub fn unsettled(&self) -> Money {
        self.total.unsettled
    }
}

fn change_counted<T>(total: &mut Claim, stake: &mut Stake, change: impl FnOnce(&mut Stake) -> T) -> T {
    let before = stake.claim();
    let result = change(stake);
    *total = total.minus(before).plus(stake.claim());
    result
}

fn purse(settled_left: Money, claim: Claim) -> Purse {
    Purse { left: settled_left - claim.unsettled, held: claim.taken.money }
}
