//! What the ledger hears from control: a session's start and end, the lease, and each message.

use std::mem;

use saltgate_core::{
    catalog::Item,
    sync::{Down, Envelope, LEASE_MS, Session, Up},
};

use super::{Action, CatalogUpdate, Ledger, Spool, holding::Holding, session::Uplink};

impl<S: Spool> Ledger<S> {
    /// Control has welcomed the proxy. It hears of all that the proxy holds before the first renewal.
    pub fn connected(&mut self, session: Session, now_ms: u64) {
        self.end_session();
        self.actions.retain(|action| !matches!(action, Action::Send(_) | Action::Disconnect));
        self.check_lease(now_ms);
        self.books.read_events();
        self.spool_finished();
        self.books.for_all(Holding::start_session);
        self.uplink = Some(Uplink::new(session, self.outbox.rewind()));
    }

    /// The connection is gone, or none could be made.
    pub fn disconnected(&mut self) {
        self.end_session();
        self.starting_until_ms = 0;
    }

    pub(super) fn end_session(&mut self) {
        self.uplink = None;
        self.pages.clear();
        self.asks.take_back(&mut self.books);
    }

    pub(super) fn hang_up(&mut self) {
        self.disconnected();
        self.actions.push(Action::Disconnect);
    }

    /// Once the lease has lapsed, control may have given the grants to another proxy.
    pub(super) fn check_lease(&mut self, now_ms: u64) {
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
}
