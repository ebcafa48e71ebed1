//! Control's side of grants and leases, as a state machine that lasts one leadership term.
//!
//! The caller hands in messages, committed jobs and the time, calls [`Grants::step`], and carries out
//! the [`Action`]s. What proxies hold never adds up to more than a limit.

mod action;
mod book;
mod funds;
mod publisher;
mod queue;
mod roster;
mod stake;
mod tenants;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, mem};

use jiff::civil::Date;
pub use saltgate_admin::ProxyState;
use saltgate_core::{
    catalog::{Account, Item},
    ids::{ProxyId, RunId},
    money::Money,
    sync::{Down, Envelope, Session, Share, Up},
    time::{Minute, UnixMs},
};

pub use self::{
    action::{Action, Done, Job, Member},
    funds::{Funds, KeySpend},
    roster::ProxyStatus,
};
use self::{publisher::Publisher, roster::Roster, tenants::Tenants};

const REVIEW_EVERY_MS: u64 = 50;
const GRACES_EVERY_MS: u64 = 500;

#[derive(Clone, Copy)]
struct Clock {
    /// Monotonic. It times leases and recalls.
    ms: u64,
    /// The database's. It names windows.
    time: UnixMs,
    /// Never goes back, even if `time` does.
    minute: Minute,
    day: Date,
}

/// What a term starts from.
pub struct Stored {
    pub items: Vec<Item>,
    pub funds: Vec<Funds>,
    pub roster: Vec<Member>,
}

pub struct Grants {
    clock: Clock,
    roster: Roster,
    tenants: Tenants,
    publisher: Publisher,
    grace: Money,
    /// The number of proxies that grace budgets were last divided by.
    grace_proxies: Option<u32>,
    graces_at_ms: u64,
    journal_asked: bool,
    /// Batches that are with the driver.
    settling: usize,
    /// The admin's changes that wait for a settlement whose charges their funds may already show.
    held_back: VecDeque<(Vec<Item>, Vec<Funds>)>,
}

impl Grants {
    pub fn new(epoch: u64, grace: Money, stored: Stored, now_ms: u64, time: UnixMs) -> Self {
        let mut grants = Self {
            clock: Clock { ms: now_ms, time, minute: time.minute(), day: time.date() },
            roster: Roster::new(epoch, stored.roster, now_ms),
            tenants: Tenants::default(),
            publisher: Publisher::new(),
            grace,
            grace_proxies: None,
            graces_at_ms: 0,
            journal_asked: false,
            settling: 0,
            held_back: VecDeque::new(),
        };
        grants.change(stored.items, stored.funds);
        grants
    }

    /// Call it before anything else that happens at a new time.
    pub fn set_time(&mut self, now_ms: u64, time: UnixMs) {
        (self.clock.ms, self.clock.time) = (now_ms, time);
        self.enter(time.minute());
    }

    fn enter(&mut self, minute: Minute) {
        if minute > self.clock.minute {
            self.clock.minute = minute;
            self.tenants.end_minute(minute);
            if mem::replace(&mut self.clock.day, minute.start().date()) != self.clock.day {
                self.grace_proxies = None;
            }
        }
    }

    /// A proxy has shown its credential. [`Action::Welcome`] follows, unless this says why not.
    pub fn hello(&mut self, member: Member) -> Result<Session, String> {
        let run = member.run;
        let (session, leased) = self.roster.hello(member, self.clock.ms)?;
        if leased {
            self.welcome(run, session);
        }
        Ok(session)
    }

    fn welcome(&mut self, run: RunId, session: Session) {
        self.roster.actions.push(Action::Welcome(session));
        self.tenants.start_session(run, &mut self.roster, &self.clock);
        self.publisher.send_snapshot(run, &mut self.roster);
    }

    /// The connection is gone. The proxy keeps what it holds until its lease lapses.
    pub fn closed(&mut self, session: Session) {
        if let Some(run) = self.roster.run_of(session) {
            self.roster.hang_up(run);
        }
    }

    pub fn receive(&mut self, envelope: Envelope<Up>) {
        let session = envelope.session;
        match self.roster.receive(envelope, &self.clock) {
            Some((run, Up::Report(report))) if report.asks.is_empty() || self.roster.is_granting(run) => {
                // The last leader's clock may have been a little ahead.
                self.enter(report.held.minute);
                self.tenants.report(run, session, report, &mut self.roster, &self.clock);
            }
            Some((_, Up::Batch(batch))) => {
                self.settling += 1;
                self.roster.actions.push(Action::Store(Job::Settle(session, batch)));
            }
            Some((_, Up::Loads(loads))) => self.roster.actions.push(Action::Loads(session, loads)),
            Some((_, Up::Finding(number, finding))) => {
                self.roster.actions.push(Action::Finding(number, finding))
            }
            Some((_, Up::Inquiry(number, inquiry))) => {
                self.roster.actions.push(Action::Inquiry(session, number, inquiry))
            }
            Some((run, Up::Ready)) => self.tenants.discount_journal(run, &mut self.roster),
            Some((run, _)) => self.roster.hang_up(run),
            None => {}
        }
    }

    pub fn done(&mut self, done: Done) {
        match done {
            Done::Joined(run) => {
                // Before the welcome, so that the snapshot already counts this proxy.
                self.send_graces();
                if let Some(session) = self.roster.joined(run, self.clock.ms) {
                    self.welcome(run, session);
                }
            }
            Done::Settled(batches, funds) => {
                batches.iter().for_each(|(_, batch)| self.tenants.settled(batch));
                self.fund(funds);
                // The acknowledgement refills a grace budget, so the budget's new size goes first.
                if batches.iter().flat_map(|(_, batch)| &batch.records).any(|record| record.degraded) {
                    self.send_graces();
                }
                for (session, batch) in &batches {
                    if let Some(run) = self.roster.run_of(*session) {
                        self.roster.send(run, Down::Settled { batch: batch.number });
                    }
                }
                self.settling -= batches.len();
                for (items, funds) in mem::take(&mut self.held_back) {
                    self.change(items, funds);
                }
            }
            Done::Swept(run, funds) => {
                self.tenants.retire(run, &mut self.roster);
                self.fund(funds);
                self.roster.swept(run, &self.clock);
            }
            Done::Minute(minute, used) => {
                for (tenant, run, requests, tokens) in used {
                    // It may have returned while the journal was being read.
                    if !self.roster.has_reported(run) {
                        self.tenants.count_journal(
                            &tenant,
                            run,
                            Share { minute, requests, tokens, ..Share::default() },
                        );
                        self.revise(Account::of_tenant(&tenant));
                    }
                }
                self.roster.open(&self.clock);
            }
        }
    }

    /// Takes what the admin has committed. Returns the version to watch with [`Self::unconfirmed`].
    pub fn publish(&mut self, items: Vec<Item>, funds: Vec<Funds>) -> u64 {
        if self.held_back.is_empty() && (funds.is_empty() || self.settling == 0) {
            self.change(items, funds);
        } else {
            self.held_back.push_back((items, funds));
        }
        self.publisher.version + self.held_back.len() as u64
    }

    /// Recalls go out ahead of the change, so a proxy that confirms it holds nothing beyond it.
    fn change(&mut self, items: Vec<Item>, funds: Vec<Funds>) {
        let mut accounts = Vec::new();
        for item in items {
            let replaced = self.publisher.apply(item.clone());
            accounts.extend(self.tenants.learn(&item, replaced.as_ref()));
        }
        self.fund(funds);
        accounts.into_iter().for_each(|account| self.revise(account));
        self.update_graces();
        self.publisher.version += 1;
        self.publisher.send_changes(&mut self.roster);
    }

    fn fund(&mut self, funds: Vec<Funds>) {
        for funds in funds {
            self.tenants.fund(funds).into_iter().for_each(|account| self.revise(account));
        }
    }

    fn revise(&mut self, account: Account) {
        self.tenants.revise(&account, &mut self.roster, &self.clock);
        self.publisher.stale_graces.insert(account);
    }

    fn update_graces(&mut self) {
        let proxies = self.roster.proxies();
        if self.grace_proxies.replace(proxies) != Some(proxies) {
            self.publisher.apply(Item::Proxies(proxies));
            self.publisher.stale_graces.extend(self.tenants.accounts());
        }
        for account in mem::take(&mut self.publisher.stale_graces) {
            if let Some(grace) = self.tenants.grace(&account, self.grace, proxies, &self.clock) {
                self.publisher.apply(Item::Grace(account, grace));
            }
        }
    }

    fn send_graces(&mut self) {
        self.graces_at_ms = self.clock.ms + GRACES_EVERY_MS;
        self.update_graces();
        if self.publisher.has_unsent() {
            self.publisher.send_changes(&mut self.roster);
        }
    }

    /// Does all that is due. Returns the actions, and the latest time at which to step again.
    pub fn step(&mut self) -> (Vec<Action>, u64) {
        self.roster.review(&self.clock);
        if !self.journal_asked
            && let Some(reporters) = self.roster.reporters()
        {
            self.journal_asked = true;
            self.roster.actions.push(Action::Store(Job::ReadMinute(self.clock.minute, reporters)));
        }
        let deadline_ms = self.tenants.serve(&mut self.roster, &self.clock);
        if self.clock.ms >= self.graces_at_ms {
            self.send_graces();
        }
        let next_ms = deadline_ms.unwrap_or(u64::MAX).min(self.clock.ms + REVIEW_EVERY_MS);
        (mem::take(&mut self.roster.actions), next_ms)
    }

    /// For a message that has nothing to do with grants.
    pub fn send(&mut self, session: Session, message: Down) {
        if let Some(run) = self.roster.run_of(session) {
            self.roster.send(run, message);
        }
    }

    /// The proxies that may be serving without a version of the catalog.
    pub fn unconfirmed(&self, version: u64) -> Vec<String> {
        self.roster.unconfirmed(version).into_iter().map(str::to_owned).collect()
    }

    pub fn proxies(&self) -> Vec<ProxyStatus> {
        self.roster.statuses()
    }

    pub fn forget(&mut self, proxy: ProxyId) -> bool {
        self.roster.forget(proxy)
    }

    /// Whether nothing of a tenant's is open or unsettled on any proxy, lapsed ones included; or nothing of a
    /// key's on one that holds a lease. Asking has proxies report, so ask again after a no.
    pub fn is_quiet(&mut self, account: &Account) -> bool {
        self.tenants.is_quiet(account, &mut self.roster, &self.clock)
            && self.roster.is_open()
            && (account.key.is_some() || self.roster.has_heard_all())
    }
}
