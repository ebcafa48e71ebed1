//! All that this proxy has of one account: unused grants, open requests' holds, and what it has spent.

use std::{collections::HashMap, mem, sync::Arc};

use foldhash::fast::FixedState;
use saltgate_core::{
    ids::{RequestId, RunId},
    money::Money,
    sync::{Ask, Report, Share},
    time::Minute,
    usage::{Outcome, Record},
};

use super::{
    carried::{Carried, Unsettled},
    counters::MAX_MONEY,
    open::{CountJob, Open},
    ticket::{Ending, Flight, Source},
    wallet::Wallet,
};

/// A request whose holds have been released.
pub(super) struct Closed {
    pub record: Option<Record>,
    /// What it gives back to the proxy's ration, if it was admitted on that.
    pub ration_freed: Option<Share>,
}

pub(super) struct Holding {
    pub wallet: Arc<Wallet>,
    /// The session's running total of grants.
    seen: Share,
    /// Deposited in the counters, and not yet known to be taken from them.
    stock: Share,
    /// The stock after the last grant, by which "running low" is judged.
    level: Share,
    /// Open requests' holds, and the minute's used requests and tokens.
    pub busy: Share,
    /// The same, for requests admitted without control.
    degraded: Share,
    pub spent: Money,
    pub settled: Money,
    open: HashMap<RequestId, Open, FixedState>,
    pub carried: Carried,
    pub asks: Vec<Ask>,
    /// The recall being answered; 0 when the proxy gives its grants back unasked.
    pub recall: Option<u64>,
    answered: u64,
    /// Control has yet to hear of something that it cannot infer.
    report_due: bool,
    /// Since when a closed account has had nothing left to do.
    finished_in: Option<Minute>,
}

impl Holding {
    pub fn new(wallet: Arc<Wallet>) -> Self {
        let none = Share::default();
        Self {
            wallet,
            seen: none,
            stock: none,
            level: none,
            busy: none,
            degraded: none,
            spent: Money::ZERO,
            settled: Money::ZERO,
            open: HashMap::default(),
            carried: Carried::default(),
            asks: Vec::new(),
            recall: None,
            answered: 0,
            report_due: false,
            finished_in: None,
        }
    }

    pub fn start_session(&mut self) {
        (self.seen, self.answered, self.report_due) = (Share::default(), 0, true);
        self.recall = self.recall.map(|_| 0);
        self.wallet.refusal.store(None);
    }

    /// Takes in a new running total, of which `admitted` goes straight to requests that asked.
    pub fn receive(&mut self, total: Share, admitted: Share) {
        let advance = total.minus(self.seen).minus(admitted);
        self.seen = total;
        self.deposit(advance);
        if !advance.is_empty() {
            self.level = self.stock;
        }
    }

    fn deposit(&mut self, share: Share) {
        let money = share.money.min((MAX_MONEY - self.stock.money).at_least_zero());
        let share = Share { money, ..share.rolled(self.stock.minute) };
        self.wallet.counters.deposit(&share);
        self.stock = self.stock.plus(share);
    }

    /// Empties the counters. Events that were pushed before this must be read before [`Self::withdrawn`].
    pub fn withdraw(&self) -> Share {
        self.wallet.counters.withdraw(self.stock.minute)
    }

    pub fn withdrawn(&mut self, share: Share) {
        self.stock = self.stock.minus(share);
        self.level = Share::default();
    }

    pub fn opened(&mut self, flight: Arc<Flight>) {
        let open = Open::new(flight);
        let hold = open.hold();
        match open.flight.source {
            Source::Grants => (self.stock, self.busy) = (self.stock.minus(hold), self.busy.plus(hold)),
            Source::Verdict => self.busy = self.busy.plus(hold),
            Source::Degraded => (self.degraded, self.report_due) = (self.degraded.plus(hold), true),
        }
        self.open.insert(open.flight.applicant.request_id, open);
    }

    pub fn ended(
        &mut self,
        id: RequestId,
        ending: Ending,
        run: RunId,
        jobs: &mut Vec<CountJob>,
    ) -> Option<Closed> {
        let open = self.open.get_mut(&id)?;
        open.ending = Some(ending);
        if !open.is_degraded() {
            // The worker returns the slot to the counters itself.
            self.busy.streams -= 1;
            self.stock.streams += 1;
        }
        if open.bill_awaits_count() {
            jobs.extend(open.start_count());
            return None;
        }
        self.close(id, run)
    }

    /// A prompt that cannot be counted is taken as empty: an estimate is never billed.
    pub fn counted(&mut self, id: RequestId, tokens: Option<u64>, run: RunId) -> Option<Closed> {
        let open = self.open.get_mut(&id)?;
        let ended = open.ending.is_some();
        let freed = open.correct(tokens.unwrap_or(0));
        self.release(freed);
        if ended { self.close(id, run) } else { None }
    }

    fn close(&mut self, id: RequestId, run: RunId) -> Option<Closed> {
        let open = self.open.remove(&id)?;
        let ending = open.ending.as_ref()?;
        let record = ending.outcome.map(|outcome| open.record(run, outcome, ending.duration_ms));
        let (tokens, cost) = record.as_ref().map_or((0, Money::ZERO), |r| (r.window_tokens, r.charge()));
        let hold = open.hold();
        let used = Share { requests: record.is_some().into(), tokens, money: cost, ..hold };
        let (unused, overdraft) = (hold.minus(used), used.minus(hold));
        self.spent += cost;

        if open.is_degraded() {
            let freed = Share { streams: 1, money: hold.money, ..unused };
            (self.degraded, self.report_due) = (self.degraded.minus(freed), true);
            return Some(Closed { record, ration_freed: Some(freed) });
        }
        if !overdraft.is_empty() {
            // The engine counted more than was held, so the unused grants may no longer be covered.
            self.busy = self.busy.plus(overdraft);
            self.start_recall(0);
            self.report_due = true;
        }
        self.busy.money -= cost;
        self.release(unused);
        Some(Closed { record, ration_freed: None })
    }

    fn release(&mut self, share: Share) {
        self.busy = self.busy.minus(share);
        if self.recall.is_none() {
            self.deposit(share);
        }
    }

    pub fn start_recall(&mut self, round: u64) {
        self.recall = self.recall.max(Some(round));
    }

    /// Replaces open estimates with the engine's count where that has come, and has the rest counted.
    /// Returns whether every hold is now exact.
    pub fn recount(&mut self, jobs: &mut Vec<CountJob>) -> bool {
        let mut exact = true;
        for open in self.open.values_mut().filter(|open| !open.is_exact()) {
            let progress = open.flight.progress();
            if progress.prompt_complete {
                self.busy = self.busy.minus(open.correct(progress.prompt.into()));
            } else {
                jobs.extend(open.start_count());
                exact = false;
            }
        }
        exact
    }

    /// Stock that outlasts a withdrawal belongs to a worker that is in the middle of a take or a release.
    pub fn has_stock(&self) -> bool {
        !self.stock.is_empty()
    }

    pub fn finish_recall(&mut self) {
        self.answered = self.answered.max(self.recall.take().unwrap_or(0));
        self.report_due = true;
    }

    /// The report to send now, if there is anything to say.
    pub fn report(&mut self, unsettled: &Unsettled) -> Option<Report> {
        let holds = self.open.values().map(|open| (&open.flight.applicant.key, open.hold().money));
        self.report_due |= self.carried.update(holds, unsettled);
        let (stock, level) = (self.stock, self.level.rolled(self.stock.minute));
        let wants_more = stock.requests * 2 < level.requests
            || stock.tokens * 2 < level.tokens
            || stock.money + stock.money < level.money;
        if wants_more {
            self.level = Share::default();
        }
        (mem::take(&mut self.report_due) || wants_more || !self.asks.is_empty()).then(|| Report {
            account: self.wallet.account.clone(),
            seen: self.seen,
            held: stock.plus(self.busy),
            free: stock,
            degraded: self.degraded,
            spent: self.spent,
            settled: self.settled,
            carried: self.carried.list(),
            round: self.answered,
            wants_more,
            asks: mem::take(&mut self.asks),
        })
    }

    /// Has a closed account give back its grants. Returns whether it can be forgotten: no request can reach it,
    /// and a whole minute has passed in which it neither held nor owed anything.
    pub fn wind_up(&mut self, minute: Minute) -> bool {
        if self.has_stock() {
            self.start_recall(0);
        }
        let is_reachable = Arc::strong_count(&self.wallet) > 1;
        if is_reachable || self.recall.is_some() || self.report_due || self.spent != self.settled {
            self.finished_in = None;
            return false;
        }
        minute.0 > self.finished_in.get_or_insert(minute).0 + 1
    }

    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn checkpoint(&self, run: RunId, now_ms: u64) -> impl Iterator<Item = Record> {
        self.open.values().map(move |open| {
            let age_ms = u32::try_from(now_ms.saturating_sub(open.flight.admitted_ms)).unwrap_or(u32::MAX);
            open.record(run, Outcome::ProxyDied, age_ms)
        })
    }
}
