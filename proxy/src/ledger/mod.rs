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
mod inbound;
mod open;
mod outbound;
mod outbox;
mod rations;
mod session;
mod ticket;
mod wallet;

use std::{collections::VecDeque, mem, sync::Arc};

use saltgate_core::{
    catalog::{Account, Item},
    ids::{RequestId, RunId},
    inquiry::Reply,
    isolation::Errand,
    load::PoolState,
    sync::{Envelope, SILENCE_MS, Session, Up},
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
    open::CountJob,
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

    pub fn counted(&mut self, account: &Account, request_id: RequestId, tokens: Option<u64>) {
        let finished = self.books.finished();
        self.books.counted(account, request_id, tokens);
        self.has_overdue |= self.books.finished() > finished;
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
}
