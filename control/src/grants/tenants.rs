//! Every tenant's book and queue, kept in step with reports, settlements and the admin's changes.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    iter, mem,
};

use foldhash::fast::FixedState;
use saltgate_core::{
    catalog::{Account, Grace, Item},
    ids::{KeyId, RunId, TenantId},
    money::Money,
    sync::{Batch, Report, Session, Share},
    time::Minute,
};

use super::{Clock, Funds, book::Book, queue::Queue, roster::Roster, stake::Stake};

struct Tenant {
    book: Book,
    queue: Queue,
}

#[derive(Default)]
pub(super) struct Tenants {
    by_id: HashMap<TenantId, Tenant, FixedState>,
    /// Whose queue may have something to decide.
    due: BTreeSet<TenantId>,
    /// Of recalls, soonest first.
    deadlines: VecDeque<(u64, TenantId)>,
}

impl Tenants {
    fn get(&mut self, id: &TenantId) -> &mut Tenant {
        let new = || Tenant { book: Book::new(id.clone()), queue: Queue::default() };
        self.by_id.entry(id.clone()).or_insert_with(new)
    }

    /// Learns the limits in an item. Returns the account that it may have changed.
    pub fn learn(&mut self, item: &Item, replaced: Option<&Item>) -> Option<Account> {
        match (item, replaced) {
            (Item::Tenant(tenant), _) => {
                self.get(&tenant.id).book.terms.limits = Some(tenant.limits);
                Some(Account::of_tenant(&tenant.id))
            }
            (Item::RemoveTenant(id), _) => {
                self.get(id).book.terms.limits = None;
                Some(Account::of_tenant(id))
            }
            (Item::Key(key), _) | (Item::RemoveKey(_), Some(Item::Key(key))) => {
                let book = &mut self.get(&key.tenant).book;
                book.revoked.extend(matches!(item, Item::RemoveKey(_)).then(|| key.id.clone()));
                let limits = &mut book.terms.key_limits;
                match key.spend_limit.filter(|_| matches!(item, Item::Key(_))) {
                    Some(limit) => _ = limits.insert(key.id.clone(), limit),
                    None => _ = limits.remove(&key.id)?,
                }
                Some(Account { tenant: key.tenant.clone(), key: Some(key.id.clone()) })
            }
            _ => None,
        }
    }

    /// Returns the accounts that the funds speak of.
    pub fn fund(&mut self, funds: Funds) -> Vec<Account> {
        let keys = iter::once(None).chain(funds.keys.iter().map(|(key, _)| Some(key.clone())));
        let accounts = keys.map(|key| Account { tenant: funds.tenant.clone(), key }).collect();
        self.get(&funds.tenant).book.terms.update(funds);
        accounts
    }

    /// The account has more room or less than proxies were told.
    pub fn revise(&mut self, account: &Account, roster: &mut Roster, clock: &Clock) {
        let book = &mut self.get(&account.tenant).book;
        book.reopen(roster);
        book.restrain(account.key.as_ref(), roster, clock);
    }

    pub fn report(
        &mut self,
        run: RunId,
        session: Session,
        report: Report,
        roster: &mut Roster,
        clock: &Clock,
    ) {
        self.due.insert(report.account.tenant.clone());
        let (Tenant { book, queue }, holder) =
            (self.get(&report.account.tenant), (report.account.key.clone(), run));
        // A run that was given up on has used less than was assumed, and refusals rest on that.
        if book.change(&holder, |stake| stake.retired) {
            book.reopen(roster);
        }
        book.change(&holder, |stake| stake.report(&report, clock.minute));
        book.restrain(holder.0.as_ref(), roster, clock);
        if holder.0.is_none() {
            book.carry(run, &report.carried);
            report.carried.iter().for_each(|(key, _)| book.restrain(Some(key), roster, clock));
        }
        queue.take_report(holder, session, report);
    }

    pub fn settled(&mut self, batch: &Batch) {
        for (account, through) in &batch.spent {
            let (book, holder) = (&mut self.get(&account.tenant).book, (account.key.clone(), batch.run));
            if book.has_stake(&holder) {
                book.change(&holder, |stake| stake.settle(*through));
            }
        }
    }

    pub fn count_journal(&mut self, tenant: &TenantId, run: RunId, used: Share) {
        self.get(tenant).book.count_journal(run, used);
    }

    /// The run has reported all that it has used, so the journal no longer stands in for it.
    pub fn discount_journal(&mut self, run: RunId, roster: &mut Roster) {
        for Tenant { book, .. } in self.by_id.values_mut() {
            if book.discount_journal(run) {
                book.reopen(roster);
            }
        }
    }

    /// Repeats the recalls that the run may have missed, ahead of the snapshot that it will confirm.
    pub fn start_session(&mut self, run: RunId, roster: &mut Roster, clock: &Clock) {
        for Tenant { book, .. } in self.by_id.values_mut() {
            for key in book.change_run(run, Stake::start_session) {
                book.restrain(key.as_ref(), roster, clock);
            }
        }
    }

    /// The run's slots and money return. Its requests and tokens of this minute count as spent.
    pub fn retire(&mut self, run: RunId, roster: &mut Roster) {
        for Tenant { book, queue } in self.by_id.values_mut() {
            book.change_run(run, Stake::retire);
            book.carry(run, &[]);
            book.reopen(roster);
            queue.stop_waiting_for(run);
        }
        self.due.extend(self.deadlines.iter().map(|(_, id)| id.clone()));
    }

    pub fn end_minute(&mut self, minute: Minute) {
        self.by_id.values_mut().for_each(|tenant| tenant.book.end_minute(minute));
    }

    /// Returns the next deadline.
    pub fn serve(&mut self, roster: &mut Roster, clock: &Clock) -> Option<u64> {
        while let Some((_, id)) = self.deadlines.pop_front_if(|(deadline_ms, _)| *deadline_ms <= clock.ms) {
            self.due.insert(id);
        }
        for id in mem::take(&mut self.due) {
            let Tenant { book, queue } = self.get(&id);
            let began = queue.serve(book, roster, clock);
            self.deadlines.extend(began.map(|deadline_ms| (deadline_ms, id)));
        }
        self.deadlines.front().map(|&(deadline_ms, _)| deadline_ms)
    }

    pub fn is_quiet(&mut self, account: &Account, roster: &mut Roster, clock: &Clock) -> bool {
        let book = &mut self.get(&account.tenant).book;
        let mut active = book.holders(|stake| !stake.is_idle(clock.minute));
        active.retain(|(key, _)| account.key.is_none() || *key == account.key);
        book.recall(&active, 0, roster);
        match &account.key {
            Some(key) => book.is_key_quiet(key, clock.minute),
            None => active.is_empty() && book.unsettled() == Money::ZERO,
        }
    }

    pub fn accounts(&self) -> impl Iterator<Item = Account> {
        self.by_id.iter().flat_map(|(id, tenant)| {
            let keys = iter::once(None).chain(tenant.book.terms.key_limits.keys().map(Some));
            keys.map(|key: Option<&KeyId>| Account { tenant: id.clone(), key: key.cloned() })
        })
    }

    pub fn grace(&self, account: &Account, setting: Money, proxies: u32, clock: &Clock) -> Option<Grace> {
        self.by_id.get(&account.tenant)?.book.terms.grace(account.key.as_ref(), clock.day, setting, proxies)
    }
}
