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
    usage::{Outcome, Progress},
};

use super::ms_since;
use crate::ledger::Ticket;

/// Holds the request's grants, and leaves exactly one usage record however it ends.
pub struct Meter {
    ticket: Option<Ticket>,
    request_id: RequestId,
    revoked: Arc<AtomicBool>,
    origin: Instant,
}

impl Meter {
    /// `origin` is when the ledger's clock read zero.
    pub fn new(ticket: Ticket, revoked: Arc<AtomicBool>, origin: Instant) -> Self {
        Self { request_id: ticket.request_id(), ticket: Some(ticket), revoked, origin }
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

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Relaxed)
    }

    /// Call it before the reply's last byte is sent, so that the client's next request finds the slot free.
    pub fn finish(mut self, outcome: Outcome) {
        self.end(outcome);
    }

    fn end(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take() {
            ticket.finish(outcome, ms_since(self.origin));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.end(if thread::panicking() { Outcome::Interrupted } else { Outcome::ClientLeft });
    }
}
