//! Runs the ledger: hands it messages and the time, and carries out what it asks for.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc as blocking},
    time::Duration,
};

use saltgate_core::{
    catalog::Account,
    ids::RequestId,
    inquiry::Reply,
    isolation::Finding,
    sync::{Down, EngineReport, Envelope, Session},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep_until, timeout},
};

use super::connection::Connection;
use crate::{
    admission::{Question, Shared, Status},
    ledger::{Action, CatalogUpdate, CountJob, Ledger, Mode},
    spool::FileSpool,
};

/// How long a stopping proxy waits for its last records to settle. The spool keeps the rest.
const STOP_MS: u64 = 700;
const FAREWELL: Duration = Duration::from_millis(200);
const EVENTS_PER_STEP: usize = 256;

pub(crate) enum Event {
    Connected(Session, Connection),
    Received(Envelope<Down>),
    Disconnected,
    Applied(Session, u64),
    Counted(Account, RequestId, Option<u64>),
    Found(u64, Finding),
    Stop,
}

pub(super) struct Driver {
    ledger: Ledger<FileSpool>,
    shared: Arc<Shared>,
    events: mpsc::Sender<Event>,
    updates: blocking::Sender<CatalogUpdate>,
    connection: Option<Connection>,
    stop_at_ms: Option<u64>,
    stepped_ms: u64,
    /// Who waits for control to answer which inquiry.
    inquirers: HashMap<u64, oneshot::Sender<Reply>>,
}

impl Driver {
    pub fn new(
        ledger: Ledger<FileSpool>,
        shared: Arc<Shared>,
        events: mpsc::Sender<Event>,
        updates: blocking::Sender<CatalogUpdate>,
    ) -> Self {
        Self {
            ledger,
            shared,
            events,
            updates,
            connection: None,
            stop_at_ms: None,
            stepped_ms: 0,
            inquirers: HashMap::new(),
        }
    }

    /// Returns whether control has had all of the proxy's usage, and its goodbye.
    pub async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Event>,
        mut questions: mpsc::Receiver<Question>,
    ) -> bool {
        let (desk, mut engines) = (self.ledger.desk().clone(), self.shared.engines.subscribe());
        let mut events = Vec::new();
        loop {
            let now_ms = self.shared.now_ms();
            let (actions, next_ms) = self.ledger.step(now_ms);
            actions.into_iter().for_each(|action| self.carry_out(action));
            if self.ledger.has_actions() {
                continue;
            }
            self.publish_status(now_ms);
            if self.ledger.is_stopped() || self.stop_at_ms.is_some_and(|at_ms| now_ms >= at_ms) {
                break;
            }
            tokio::select! {
                _ = inbox.recv_many(&mut events, EVENTS_PER_STEP) => {}
                () = desk.asked() => {}
                Some(question) = questions.recv() => self.inquire(question),
                _ = engines.changed() => self.report_engines(),
                () = sleep_until((self.shared.origin + Duration::from_millis(next_ms)).into()) => {}
            }
            events.drain(..).for_each(|event| self.handle(event));
        }
        drop(inbox);
        let Some(connection) = self.connection else { return false };
        timeout(FAREWELL, connection.finish()).await.is_ok() && self.ledger.has_said_goodbye()
    }

    fn handle(&mut self, event: Event) {
        let now_ms = self.shared.now_ms();
        match event {
            Event::Connected(session, connection) => {
                self.connection = Some(connection);
                self.ledger.connected(session, now_ms);
                self.report_engines();
            }
            Event::Received(envelope) => self.ledger.receive(envelope, now_ms),
            Event::Disconnected => {
                self.connection = None;
                self.inquirers.clear();
                self.ledger.disconnected();
            }
            Event::Applied(session, version) => self.ledger.applied(session, version),
            Event::Counted(account, request_id, tokens) => self.ledger.counted(&account, request_id, tokens),
            Event::Found(number, finding) => self.ledger.report_finding(number, finding),
            Event::Stop => {
                self.stop_at_ms = Some(now_ms + STOP_MS);
                self.ledger.stop();
            }
        }
    }

    fn inquire(&mut self, (inquiry, reply): Question) {
        if self.connection.is_some() {
            let number = rand::random();
            self.inquirers.insert(number, reply);
            self.ledger.inquire(number, inquiry);
        }
    }

    fn report_engines(&mut self) {
        let engines: Vec<EngineReport> = self.shared.engines.borrow().clone();
        self.ledger.report_engines(engines);
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Send(envelope) => {
                if let Some(connection) = &self.connection {
                    drop(connection.outgoing.send(envelope));
                }
            }
            Action::Follow(states) => {
                if let Some(follower) = self.shared.follower.get() {
                    self.ledger.report_loads(follower(states));
                }
            }
            Action::Run(number, errand) => {
                let Some(runner) = self.shared.runner.get() else {
                    return self
                        .ledger
                        .report_finding(number, Finding::Failed("the proxy does not serve yet".into()));
                };
                let (finding, events) = (runner(errand), self.events.clone());
                tokio::spawn(async move { drop(events.send(Event::Found(number, finding.await)).await) });
            }
            Action::Reply(number, reply) => {
                drop(self.inquirers.remove(&number).map(|waiter| waiter.send(reply)))
            }
            Action::Disconnect => self.connection = None,
            Action::Apply(update) => {
                self.updates.send(update).expect("the catalog's thread outlives the ledger")
            }
            Action::Count(CountJob { account, request_id, prompt }) => {
                let (count, events) =
                    (self.shared.counting.run(prompt.is_huge(), move || prompt.count()), self.events.clone());
                tokio::spawn(async move {
                    drop(events.send(Event::Counted(account, request_id, count.await.ok().flatten())).await);
                });
            }
        }
    }

    fn publish_status(&mut self, now_ms: u64) {
        let before = **self.shared.status.load();
        let (asks, degraded_admissions) = self.ledger.slow_path_totals();
        let elapsed_ms = now_ms - std::mem::replace(&mut self.stepped_ms, now_ms);
        let status = Status {
            mode: self.ledger.mode(now_ms),
            spool_full: self.ledger.is_spool_full(),
            spool_bytes: self.ledger.spool().bytes(),
            spool_records: self.ledger.unsettled_records() as u64,
            oldest_unsettled: self.ledger.oldest_unsettled(),
            degraded_ms: before.degraded_ms + if before.mode == Mode::Degraded { elapsed_ms } else { 0 },
            asks,
            degraded_admissions,
        };
        if status != before {
            self.shared.status.store(Arc::new(status));
        }
        if self.stop_at_ms.is_none() {
            log_change(&before, &status);
        }
    }
}

fn log_change(before: &Status, now: &Status) {
    match now.mode {
        mode if mode == before.mode => {}
        Mode::Starting => {}
        Mode::Connected => tracing::info!("limits are exact"),
        Mode::Degraded => tracing::warn!("degraded: control is away, and the proxy admits on its own share"),
        Mode::Expired => tracing::error!("control has been away for too long, and every request is refused"),
    }
    match (before.spool_full, now.spool_full) {
        (false, true) => tracing::error!("the spool is full, and every request is refused"),
        (true, false) => tracing::info!("the spool has room again"),
        _ => {}
    }
}
