//! The proxy's side of grants, leases and usage records, as a state machine.
//!
//! Workers spend at the [`Desk`] with atomics. Everything else happens here, on one thread: the caller
//! hands in messages and the time, calls [`Ledger::step`], and carries out the [`Action`]s.

mod asks;
mod billing;
mod books;
mod carried;
mod clock;
mod counters;
mod desk;
mod holding;
mod open;
mod outbox;
mod rations;
mod session;
mod ticket;
mod wallet;

use std::{collections::VecDeque, mem, sync::Arc};

use saltgate_core::{
    catalog::{Account, Item},
    ids::{RequestId, RunId},
    inquiry::{Inquiry, Reply},
    isolation::{Errand, Finding},
    load::{PoolLoad, PoolState},
    sync::{Down, EngineReport, Envelope, LEASE_MS, SILENCE_MS, Session, Up},
    time::UnixMs,
};

use self::{
    asks::Asks,
    books::{BATCH_RECORDS, Books},
    outbox::Outbox,
    session::Uplink,
};
pub use self::{
    desk::{Answer, Applicant, Desk, Prompt},
    holding::CountJob,
    outbox::{Checkpoint, Spool},
    ticket::Ticket,
    wallet::Wallet,
};

/// Under the 100 ms and the second that a crash may lose, to leave room for a late wake-up.
const SPOOL_EVERY_MS: u64 = 80;
const CHECKPOINT_EVERY_MS: u64 = 800;
/// A bill that waited for a count has used up a round of the spool already, and cannot wait for another.
const SPOOL_OVERDUE_MS: u64 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// There is no catalog yet, or control may be about to replace the saved one.
    #[default]
    Starting,
    /// Limits are exact.
    Connected,
    /// Control is away, and the proxy admits on its ration.
    Degraded,
    /// Control has been away for too long, and nothing is admitted.
    Expired,
}

pub enum Action {
    Send(Envelope<Up>),
    /// Close the connection and look for the leader.
    Disconnect,
    /// Answer with [`Ledger::counted`].
    Count(CountJob),
    /// Apply and save, then answer with [`Ledger::applied`].
    Apply(CatalogUpdate),
    /// Answer with [`Ledger::report_loads`].
    Follow(Vec<PoolState>),
    /// Answer with [`Ledger::report_finding`].
    Run(u64, Errand),
    /// To the [`Ledger::inquire`] of this number.
    Reply(u64, Reply),
}

pub struct CatalogUpdate {
    pub session: Session,
    pub version: u64,
    pub items: Vec<Item>,
    /// Whether the items are the whole catalog.
    pub whole: bool,
}

pub struct Ledger<S> {
    books: Books,
    asks: Asks,
    outbox: Outbox<S>,
    uplink: Option<Uplink>,
    pages: Vec<Item>,
    /// The keys with a spend limit in each update that is being applied.
    limited_keys: VecDeque<Vec<Account>>,
    actions: Vec<Action>,
    has_catalog: bool,
    has_lease: bool,
    /// Until then, a proxy that has just started waits for control rather than trust its saved catalog.
    starting_until_ms: u64,
    contact_at: Option<UnixMs>,
    degraded_limit_ms: u64,
    /// The system clock when `now_ms` was zero.
    system_origin: UnixMs,
    spool_at_ms: u64,
    has_overdue: bool,
    checkpoint_at_ms: u64,
    stopping: bool,
    said_goodbye: bool,
}

impl<S: Spool> Ledger<S> {
    /// `now_ms` counts from this call, at which the system clock reads `system_now`.
    pub fn new(
        run: RunId,
        mut spool: S,
        saved: Option<&[Item]>,
        system_now: UnixMs,
        degraded_limit_ms: u64,
    ) -> Self {
        let Checkpoint { open, saved_at, skew_ms, contact_at } = spool.last_checkpoint();
        let mut books = Books::new(run);
        // Setting the system clock back must not lengthen the time that a proxy serves alone.
        books.desk.clock.set(0, UnixMs(system_now.0 + skew_ms).max(saved_at));
        saved.into_iter().flatten().for_each(|item| books.rations.learn(item));
        let outbox = Outbox::recover(spool, open, run, |record| {
            if record.degraded {
                books.rations.recovered(record);
            }
        });
        Self {
            books,
            asks: Asks::default(),
            outbox,
            uplink: None,
            pages: Vec::new(),
            limited_keys: VecDeque::new(),
            actions: Vec::new(),
            has_catalog: saved.is_some(),
            has_lease: false,
            starting_until_ms: SILENCE_MS,
            contact_at,
            degraded_limit_ms,
            system_origin: system_now,
            spool_at_ms: 0,
            has_overdue: false,
            checkpoint_at_ms: 0,
            stopping: false,
            said_goodbye: false,
        }
    }

    pub fn desk(&self) -> &Arc<Desk> {
        &self.books.desk
    }

    pub fn spool(&mut self) -> &mut S {
        &mut self.outbox.spool
    }

    pub fn mode(&self, now_ms: u64) -> Mode {
        if self.uplink.as_ref().is_some_and(|uplink| uplink.granting) {
            return Mode::Connected;
        }
        match self.contact_at {
            Some(contact_at) if self.has_catalog && now_ms >= self.starting_until_ms => {
                let alone_ms = self.books.desk.control_time(now_ms).since(contact_at);
                if alone_ms < self.degraded_limit_ms { Mode::Degraded } else { Mode::Expired }
            }
            _ => Mode::Starting,
        }
    }

    pub fn is_spool_full(&self) -> bool {
        self.outbox.is_full(self.uplink.is_some())
    }

    pub fn unsettled_records(&self) -> usize {
        self.outbox.records() + self.books.finished()
    }

    /// When the request ended whose record has waited longest in the spool.
    pub fn oldest_unsettled(&self) -> Option<UnixMs> {
        self.outbox.oldest()
    }

    /// How many requests have gone to control, and how many were admitted without it.
    pub fn slow_path_totals(&self) -> (u64, u64) {
        (self.asks.total, self.asks.degraded_admissions)
    }

    /// Control has welcomed the proxy. It hears of all that the proxy holds before the first renewal.
    pub fn connected(&mut self, session: Session, now_ms: u64) {
        self.end_session();
        self.actions.retain(|action| !matches!(action, Action::Send(_) | Action::Disconnect));
        self.check_lease(now_ms);
        self.books.read_events();
        self.spool_finished();
        self.books.for_all(holding::Holding::start_session);
        self.uplink = Some(Uplink::new(session, self.outbox.rewind()));
    }

    /// The connection is gone, or none could be made.
    pub fn disconnected(&mut self) {
        self.end_session();
        self.starting_until_ms = 0;
    }

    fn end_session(&mut self) {
        self.uplink = None;
        self.pages.clear();
        self.asks.take_back(&mut self.books);
    }

    fn hang_up(&mut self) {
        self.disconnected();
        self.actions.push(Action::Disconnect);
    }

    /// Once the lease has lapsed, control may have given the grants to another proxy.
    fn check_lease(&mut self, now_ms: u64) {
        if self.has_lease && !self.books.desk.clock.is_leased(now_ms) {
            self.has_lease = false;
            self.books.for_all(|holding| holding.start_recall(0));
            self.books.answer_recalls();
            if self.uplink.as_ref().is_some_and(|uplink| uplink.leased) {
                self.hang_up();
            }
        }
    }

    pub fn receive(&mut self, envelope: Envelope<Down>, now_ms: u64) {
        self.check_lease(now_ms);
        let Some(uplink) = &mut self.uplink else { return };
        let session = uplink.sequence.session();
        let message = match uplink.sequence.open(envelope) {
            Ok(Some(message)) => message,
            Ok(None) => return,
            Err(_) => return self.hang_up(),
        };
        // These come unasked, and so do not show that control hears this proxy.
        if !matches!(message, Down::Pools(_) | Down::Errand(..)) {
            uplink.heard();
        }
        match message {
            Down::Pools(states) => self.actions.push(Action::Follow(states)),
            Down::Errand(number, errand) => self.actions.push(Action::Run(number, errand)),
            Down::Reply(number, reply) => self.actions.push(Action::Reply(number, reply)),
            Down::Lease { sent_ms, now, granting } => {
                let clock = &self.books.desk.clock;
                clock.observe(sent_ms, now_ms, now);
                clock.extend_lease(sent_ms + LEASE_MS);
                (self.has_lease, uplink.leased, uplink.granting) = (true, true, granting);
                if uplink.snapshot_applied && self.contact_at.replace(now).is_none() {
                    self.checkpoint_at_ms = 0;
                }
                if granting {
                    self.starting_until_ms = 0;
                }
            }
            Down::Snapshot { items, version } => {
                self.pages.extend(items);
                if let Some(version) = version {
                    let items = mem::take(&mut self.pages);
                    self.update_catalog(CatalogUpdate { session, version, items, whole: true });
                }
            }
            Down::Changes { items, version } => {
                self.update_catalog(CatalogUpdate { session, version, items, whole: false });
            }
            Down::Allot(allot) => self.asks.receive(&mut self.books, allot, now_ms),
            Down::Recall { account, round } => {
                if let Some(holding) = self.books.known(&account) {
                    holding.start_recall(round);
                }
                // At once, so that a change that follows is confirmed only after its recall has taken hold.
                self.books.withdraw(&account);
            }
            Down::Reopen { account } => {
                if let Some(holding) = self.books.known(&account) {
                    holding.wallet.refusal.store(None);
                }
            }
            Down::Settled { batch } => {
                self.outbox.settled(batch).iter().for_each(|batch| self.books.settled(batch))
            }
        }
    }

    fn update_catalog(&mut self, update: CatalogUpdate) {
        update.items.iter().for_each(|item| self.books.rations.learn(item));
        let limited = update.items.iter().filter_map(|item| match item {
            Item::Key(key) if key.spend_limit.is_some() => Some(key.account()),
            _ => None,
        });
        self.limited_keys.push_back(limited.collect());
        self.actions.push(Action::Apply(update));
    }

    pub fn applied(&mut self, session: Session, version: u64) {
        self.has_catalog = true;
        // Before the confirmation, so that a confirmed limit counts all that its key has open.
        self.books.limit_keys(self.limited_keys.pop_front().unwrap_or_default());
        self.send_reports();
        if let Some(uplink) = self.uplink.as_mut().filter(|uplink| uplink.sequence.session() == session) {
            uplink.snapshot_applied = true;
            self.send(Up::Applied { version });
        }
    }

    pub fn counted(&mut self, account: &Account, request_id: RequestId, tokens: Option<u64>) {
        let finished = self.books.finished();
        self.books.counted(account, request_id, tokens);
        self.has_overdue |= self.books.finished() > finished;
    }

    pub fn report_engines(&mut self, engines: Vec<EngineReport>) {
        self.send(Up::Engines(engines));
    }

    pub fn report_loads(&mut self, loads: Vec<PoolLoad>) {
        self.send(Up::Loads(loads));
    }

    pub fn report_finding(&mut self, number: u64, finding: Finding) {
        self.send(Up::Finding(number, finding));
    }

    pub fn inquire(&mut self, number: u64, inquiry: Inquiry) {
        self.send(Up::Inquiry(number, inquiry));
    }

    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    /// Starts to give everything back. Call it once no request is left.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.books.read_events();
        self.books.for_all(|holding| holding.start_recall(0));
    }

    /// Whether a stopping ledger has done all that it can: said goodbye, or spooled what it could not send.
    pub fn is_stopped(&self) -> bool {
        self.stopping && self.uplink.is_none() && !self.books.has_open()
    }

    pub fn has_said_goodbye(&self) -> bool {
        self.said_goodbye
    }

    /// Does all that is due. Returns the actions, and the latest time at which to step again.
    pub fn step(&mut self, now_ms: u64) -> (Vec<Action>, u64) {
        self.check_lease(now_ms);
        if self.uplink.as_ref().is_some_and(|uplink| uplink.is_silent(now_ms)) {
            self.hang_up();
        }
        self.books.read_events();
        self.decide_asks(now_ms);
        let recalling = self.books.answer_recalls();
        // Reports go before batches: control must know of a charge before it is told that it has settled.
        self.send_reports();
        if mem::take(&mut self.has_overdue) {
            self.spool_at_ms = self.spool_at_ms.min(now_ms + SPOOL_OVERDUE_MS);
        }
        let checkpoint_due = now_ms >= self.checkpoint_at_ms || self.stopping;
        if now_ms >= self.spool_at_ms || checkpoint_due || self.books.finished() >= BATCH_RECORDS {
            self.spool_at_ms = now_ms + SPOOL_EVERY_MS;
            self.spool_finished();
        }
        self.converse(now_ms);
        if checkpoint_due {
            self.checkpoint(now_ms);
        }
        if self.stopping && !recalling && self.outbox.records() == 0 && !self.books.has_open() {
            self.say_goodbye(now_ms);
        }
        self.actions.extend(self.books.jobs.drain(..).map(Action::Count));
        let urgent = recalling || !self.books.asked.is_empty();
        (mem::take(&mut self.actions), if urgent { now_ms + 1 } else { self.spool_at_ms })
    }

    fn send_reports(&mut self) {
        for report in self.books.reports() {
            self.send(Up::Report(report));
        }
    }

    fn decide_asks(&mut self, now_ms: u64) {
        let (mode, now) = (self.mode(now_ms), self.books.desk.control_time(now_ms));
        for waiting in mem::take(&mut self.books.asked) {
            match mode {
                Mode::Connected => self.asks.send(&mut self.books, waiting, now),
                Mode::Degraded if !self.is_spool_full() => self.asks.ration(&mut self.books, waiting, now_ms),
                _ => self.books.desk.answer(waiting.reply, Answer::Unavailable),
            }
        }
    }

    fn spool_finished(&mut self) {
        for batch in self.books.take_batches() {
            self.outbox.push(batch, self.uplink.is_some());
        }
    }

    fn converse(&mut self, now_ms: u64) {
        let Some(uplink) = &mut self.uplink else { return };
        let mut send =
            |uplink: &mut Uplink, message| self.actions.push(Action::Send(uplink.sequence.seal(message)));
        if uplink.renews(now_ms) {
            send(uplink, Up::Renew { sent_ms: now_ms });
        }
        while let Some(batch) = self.outbox.next_to_send() {
            send(uplink, Up::Batch(batch));
        }
        if !uplink.ready_sent && uplink.snapshot_applied && self.outbox.is_settled_through(uplink.backlog_end)
        {
            uplink.ready_sent = true;
            send(uplink, Up::Ready);
        }
    }

    fn checkpoint(&mut self, now_ms: u64) {
        self.checkpoint_at_ms = now_ms + CHECKPOINT_EVERY_MS;
        let saved_at = self.books.desk.control_time(now_ms);
        let skew_ms = saved_at.0 - self.system_origin.plus(now_ms).0;
        self.books.wind_up(saved_at.minute());
        let open = self.books.checkpoint(now_ms);
        let checkpoint = Checkpoint { open, saved_at, skew_ms, contact_at: self.contact_at };
        self.outbox.save_checkpoint(&checkpoint);
        let Some(uplink) = &mut self.uplink else { return };
        let any_open = !checkpoint.open.is_empty();
        if mem::replace(&mut uplink.checkpoint_stands, any_open) || any_open {
            self.send(Up::Checkpoint(checkpoint.open));
        }
    }

    /// Control stops waiting for this proxy to confirm changes, so its saved catalog must not serve again.
    fn say_goodbye(&mut self, now_ms: u64) {
        if self.uplink.as_ref().is_some_and(|uplink| uplink.ready_sent) {
            self.contact_at = None;
            self.checkpoint(now_ms);
            self.send(Up::Goodbye);
            self.said_goodbye = true;
            self.end_session();
        }
    }

    fn send(&mut self, message: Up) {
        if let Some(uplink) = &mut self.uplink {
            self.actions.push(Action::Send(uplink.sequence.seal(message)));
        }
    }
}
