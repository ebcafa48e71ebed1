//! What the ledger tells control. Without a session, a message is dropped.

use saltgate_core::{
    inquiry::Inquiry,
    isolation::Finding,
    load::PoolLoad,
    sync::{EngineReport, Up},
};

use super::{Action, Ledger, Spool, session::Uplink};

impl<S: Spool> Ledger<S> {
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

    pub(super) fn send_reports(&mut self) {
        for report in self.books.reports() {
            self.send(Up::Report(report));
        }
    }

    pub(super) fn converse(&mut self, now_ms: u64) {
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

    /// Control stops waiting for this proxy to confirm changes, so its saved catalog must not serve again.
    pub(super) fn say_goodbye(&mut self, now_ms: u64) {
        if self.uplink.as_ref().is_some_and(|uplink| uplink.ready_sent) {
            self.contact_at = None;
            self.checkpoint(now_ms);
            self.send(Up::Goodbye);
            self.said_goodbye = true;
            self.end_session();
        }
    }

    pub(super) fn send(&mut self, message: Up) {
        if let Some(uplink) = &mut self.uplink {
            self.actions.push(Action::Send(uplink.sequence.seal(message)));
        }
    }
}
