//! The guard through which a relay reports on one admitted request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Instant,
};

use saltgate_core::{
    ids::RequestId,
    usage::{Finish, Outcome, Progress},
};

use super::ms_since;
use crate::{catalog::Served, ledger::Ticket};

/// Why an open request must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cutoff {
    KeyRevoked,
    ModelKilled,
}

/// Holds the request's grants, and leaves exactly one usage record however it ends.
pub struct Meter {
    ticket: Option<Ticket>,
    request_id: RequestId,
    revoked: Arc<AtomicBool>,
    served: Arc<Served>,
    origin: Instant,
    is_queued: bool,
}

impl Meter {
    /// `origin` is when the ledger's clock read zero.
    pub fn new(ticket: Ticket, revoked: Arc<AtomicBool>, served: Arc<Served>, origin: Instant) -> Self {
        Self {
            request_id: ticket.request_id(),
            ticket: Some(ticket),
            revoked,
            served,
            origin,
            is_queued: false,
        }
    }

    pub fn request_id(&self) -> RequestId {
        self.request_id
    }

    /// Call it for every event, with the totals so far. It neither allocates nor locks.
    pub fn observe(&mut self, progress: Progress) {
        if let Some(ticket) = &mut self.ticket {
            ticket.observe(progress, || ms_since(self.origin));
        }
    }

    /// Until [`Self::dequeue`], dropping the meter leaves no record, and gives back all that the request holds.
    pub fn enqueue(&mut self) {
        self.is_queued = true;
    }

    /// The request goes to an engine after all. Its times count from now.
    pub fn dequeue(&mut self) {
        self.is_queued = false;
        if let Some(ticket) = &mut self.ticket {
            ticket.start(ms_since(self.origin));
        }
    }

    pub fn cutoff(&self) -> Option<Cutoff> {
        if self.revoked.load(Ordering::Relaxed) {
            Some(Cutoff::KeyRevoked)
        } else {
            self.served.killed.load(Ordering::Relaxed).then_some(Cutoff::ModelKilled)
        }
    }

    /// Call it before the reply's last byte is sent, so that the client's next request finds the slot free.
    pub fn finish(mut self, outcome: Outcome, finish: Option<Finish>) {
        if let Some(ticket) = &mut self.ticket {
            ticket.finish_reason = finish;
        }
        self.end(outcome);
    }

    fn end(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take().filter(|_| !self.is_queued) {
            ticket.finish(outcome, ms_since(self.origin));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.end(if thread::panicking() { Outcome::Interrupted } else { Outcome::ClientLeft });
    }
}
