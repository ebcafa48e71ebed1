//! Every account's holding, kept in step with the events that workers leave at the desk.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use foldhash::fast::FixedState;
use saltgate_core::{
    catalog::Account,
    ids::{RequestId, RunId},
    money::Money,
    sync::{Batch, Report},
    time::Minute,
    usage::Record,
};

use super::{
    carried::Unsettled,
    desk::{Desk, Event, LANES, Waiting},
    holding::{Closed, Holding},
    open::CountJob,
    rations::Rations,
    wallet::Wallet,
};

/// The most records in one batch.
pub(super) const BATCH_RECORDS: usize = 2_500;

pub(super) struct Books {
    pub desk: Arc<Desk>,
    pub run: RunId,
    pub rations: Rations,
    holdings: HashMap<Account, Holding, FixedState>,
    /// Accounts that may have something to report, or a recall to answer.
    touched: BTreeSet<Account>,
    finished: Vec<Record>,
    unsettled: Unsettled,
    /// Asks that have been neither sent nor decided.
    pub asked: Vec<Waiting>,
    pub jobs: Vec<CountJob>,
}

impl Books {
    pub fn new(run: RunId) -> Self {
        Self {
            desk: Arc::default(),
            run,
            rations: Rations::default(),
            holdings: HashMap::default(),
            touched: BTreeSet::new(),
            finished: Vec::new(),
            unsettled: Unsettled::default(),
            asked: Vec::new(),
            jobs: Vec::new(),
        }
    }

    pub fn holding(&mut self, wallet: &Arc<Wallet>) -> &mut Holding {
        self.touch(&wallet.account);
        self.holdings.entry(wallet.account.clone()).or_insert_with(|| Holding::new(wallet.clone()))
    }

    /// Control speaks only of accounts that this run has reported on.
    pub fn known(&mut self, account: &Account) -> Option<&mut Holding> {
        self.touch(account);
        self.holdings.get_mut(account)
    }

    fn touch(&mut self, account: &Account) {
        if !self.touched.contains(account) {
            self.touched.insert(account.clone());
        }
    }

    pub fn for_all(&mut self, change: impl FnMut(&mut Holding)) {
        self.holdings.values_mut().for_each(change);
        self.touched.extend(self.holdings.keys().cloned());
    }

    pub fn read_events(&mut self) {
        (0..LANES).for_each(|lane| self.read_lane(lane));
    }

    fn read_lane(&mut self, lane: usize) {
        // Only those already there, so that busy workers cannot keep the ledger here.
        for _ in 0..self.desk.lanes[lane].0.len() {
            match self.desk.lanes[lane].0.pop() {
                Some(Event::Opened(flight)) => self.holding(&flight.applicant.wallet).opened(flight.clone()),
                Some(Event::Ended(flight, ending)) => {
                    let (account, id) = (&flight.applicant.wallet.account, flight.applicant.request_id);
                    self.touch(account);
                    let holding = self.holdings.get_mut(account);
                    let closed =
                        holding.and_then(|holding| holding.ended(id, ending, self.run, &mut self.jobs));
                    self.file(account, closed);
                }
                Some(Event::Asked(waiting)) => self.asked.push(waiting),
                None => break,
            }
        }
    }

    pub fn counted(&mut self, account: &Account, id: RequestId, tokens: Option<u64>) {
        let run = self.run;
        let closed = self.known(account).and_then(|holding| holding.counted(id, tokens, run));
        self.file(account, closed);
    }

    fn file(&mut self, account: &Account, closed: Option<Closed>) {
        let Some(Closed { record, ration_freed }) = closed else { return };
        if let Some(freed) = ration_freed {
            self.rations.closed(account, freed, record.as_ref().map_or(Money::ZERO, Record::charge));
        }
        record.iter().for_each(|record| self.unsettled.add(record));
        self.finished.extend(record);
    }

    /// These keys' new requests now go to accounts of their own.
    pub fn limit_keys(&mut self, keys: Vec<Account>) {
        self.read_events();
        for Account { tenant, key } in keys {
            if let Some((holding, key)) = self.known(&Account::of_tenant(&tenant)).zip(key) {
                holding.carried.watch(key);
            }
        }
    }

    /// Forgets revoked keys and closed tenants, once nothing is left of them.
    pub fn wind_up(&mut self, minute: Minute) {
        self.holdings.retain(|account, holding| {
            if !holding.wallet.is_closed() {
                return true;
            }
            let is_over = holding.wind_up(minute);
            if is_over {
                self.rations.forget(account);
            }
            self.touched.insert(account.clone());
            !is_over
        });
    }

    /// Empties an account's counters, and leaves its holding exact but for takes in progress.
    pub fn withdraw(&mut self, account: &Account) {
        let Some(share) = self.holdings.get(account).map(Holding::withdraw) else { return };
        self.read_events();
        if let Some(holding) = self.known(account) {
            holding.withdrawn(share);
        }
    }

    /// Takes each open recall as far as it can go. Returns whether one waits on a worker or a count.
    pub fn answer_recalls(&mut self) -> bool {
        let is_recalled =
            |account: &&Account| self.holdings.get(*account).is_some_and(|h| h.recall.is_some());
        let recalled: Vec<Account> = self.touched.iter().filter(is_recalled).cloned().collect();
        let mut unfinished = false;
        for account in recalled {
            self.withdraw(&account);
            let Some(holding) = self.holdings.get_mut(&account) else { continue };
            if holding.recount(&mut self.jobs) && !holding.has_stock() {
                holding.finish_recall();
            } else {
                unfinished = true;
            }
        }
        unfinished
    }

    /// The reports that are due. Without a session they are dropped: the next one reports on everything.
    pub fn reports(&mut self) -> Vec<Report> {
        let mut reports = Vec::new();
        self.touched.retain(|account| {
            let Some(holding) = self.holdings.get_mut(account) else { return false };
            reports.extend(holding.report(&self.unsettled));
            holding.recall.is_some()
        });
        reports
    }

    pub fn finished(&self) -> usize {
        self.finished.len()
    }

    /// The finished records, as batches that are yet to be numbered.
    pub fn take_batches(&mut self) -> Vec<Batch> {
        let mut finished = mem::take(&mut self.finished);
        let mut totals: HashMap<Account, Money, FixedState> = HashMap::default();
        let mut batches = Vec::new();
        // From the last backwards, since a holding knows only the total with all of them counted.
        while !finished.is_empty() {
            let records = finished.split_off((finished.len() - 1) / BATCH_RECORDS * BATCH_RECORDS);
            let mut costs: HashMap<Account, Money, FixedState> = HashMap::default();
            for record in &records {
                *costs.entry(record.account()).or_default() += record.charge();
            }
            let through = |(account, cost): (Account, Money)| {
                let all = self.holdings.get(&account).map_or(Money::ZERO, |holding| holding.spent);
                let total = totals.entry(account.clone()).or_insert(all);
                (account, mem::replace(total, *total - cost))
            };
            batches.push(Batch {
                number: 0,
                run: self.run,
                spent: costs.into_iter().map(through).collect(),
                records,
            });
        }
        batches.reverse();
        batches
    }

    pub fn settled(&mut self, batch: &Batch) {
        batch.records.iter().filter(|record| record.degraded).for_each(|record| self.rations.settled(record));
        if batch.run != self.run {
            return;
        }
        batch.records.iter().for_each(|record| self.unsettled.remove(record));
        for (account, spent) in &batch.spent {
            if let Some(holding) = self.holdings.get_mut(account) {
                holding.settled = *spent;
                if !holding.carried.is_empty() {
                    self.touch(account);
                }
            }
        }
    }

    pub fn has_open(&self) -> bool {
        self.holdings.values().any(Holding::has_open)
    }

    pub fn checkpoint(&self, now_ms: u64) -> Vec<Record> {
        self.holdings.values().flat_map(|holding| holding.checkpoint(self.run, now_ms)).collect()
    }
}

#[cfg(test)]
mod tests {
    use saltgate_core::sync::Share;

    use super::*;

    #[test]
    fn a_revoked_key_gives_back_its_grants_and_is_forgotten() {
        let mut books = Books::new(RunId(uuid::Uuid::nil()));
        let [revoked, _kept] = ["revoked", "kept"].map(|key| {
            let wallet =
                Arc::new(Wallet::new(Account { tenant: "acme".parse().unwrap(), key: key.parse().ok() }));
            books.holding(&wallet).receive(Share { streams: 3, ..Share::default() }, Share::default());
            wallet
        });
        revoked.close();
        drop(revoked);
        let mut returned = Vec::new();
        for minute in 0..4 {
            books.wind_up(Minute(minute));
            books.answer_recalls();
            returned.extend(books.reports().iter().map(|report| report.held.streams));
        }
        assert_eq!((returned, books.holdings.len()), (vec![0], 1));
    }
}
