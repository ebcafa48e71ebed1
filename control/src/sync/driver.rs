//! Runs the grants machine: hands it messages and the time, and carries out what it asks for.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use saltgate_core::{
    ids::ProxyId,
    inquiry::Reply,
    isolation::{Errand, Finding},
    sync::{Down, Envelope, Greeting, Hello, Session, Up},
};
use serde::Serialize;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use uuid::Uuid;

use super::Inquirer;
use crate::{
    grants::{Action, Grants, Job, Member},
    leadership::Term,
    load::{Loads, Scrape, Target},
    store::master_loads,
};

const EVENTS_PER_STEP: usize = 256;

pub(super) type Call = Box<dyn FnOnce(&mut Driver) + Send>;

pub(super) enum Inbound {
    Message(Box<Envelope<Up>>),
    Closed(Session),
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Outbound {
    Greeting(Greeting),
    Message(Envelope<Down>),
}

/// The driver's end of a session. Dropping it closes the connection at once.
pub(super) struct Connection {
    /// Grows for no longer than the lease of a proxy that has stopped reading.
    pub outgoing: mpsc::UnboundedSender<Outbound>,
    pub proxy: ProxyId,
    pub follows_pools: bool,
    pub runs_errands: bool,
    pub _open: oneshot::Receiver<()>,
}

struct Unconfirmed {
    version: u64,
    deadline: Instant,
    reply: oneshot::Sender<Vec<String>>,
}

pub(super) struct Driver {
    pub grants: Grants,
    pub loads: Loads,
    term: Term,
    origin: Instant,
    /// Bounded by what each proxy may have sent and unacknowledged.
    jobs: mpsc::UnboundedSender<Job>,
    connections: HashMap<Session, Connection>,
    unconfirmed: Vec<Unconfirmed>,
    /// By number. Each waits for no longer than its session lasts.
    errands: HashMap<u64, (Session, oneshot::Sender<Finding>)>,
    audited_loads: HashSet<Uuid>,
    pub inquiries: Option<mpsc::Sender<Inquirer>>,
}

impl Driver {
    pub fn new(grants: Grants, loads: Loads, term: Term, jobs: mpsc::UnboundedSender<Job>) -> Self {
        Self {
            grants,
            loads,
            term,
            origin: Instant::now(),
            jobs,
            connections: HashMap::new(),
            unconfirmed: Vec::new(),
            errands: HashMap::new(),
            audited_loads: HashSet::new(),
            inquiries: None,
        }
    }

    pub async fn run(
        mut self,
        mut to_call: mpsc::UnboundedReceiver<Call>,
        mut inbox: mpsc::Receiver<Inbound>,
    ) {
        let (mut calls, mut inbound, term) = (Vec::<Call>::new(), Vec::new(), self.term.clone());
        let mut ended = std::pin::pin!(term.ended());
        loop {
            self.grants.set_time(self.now_ms(), term.now());
            calls.drain(..).for_each(|call| call(&mut self));
            for event in inbound.drain(..) {
                match event {
                    Inbound::Message(envelope) => self.grants.receive(*envelope),
                    Inbound::Closed(session) => self.grants.closed(session),
                }
            }
            let (actions, next_ms) = self.grants.step();
            // Checked after the renewals were read, so every lease starts within the term.
            if !term.is_valid() {
                return;
            }
            actions.into_iter().for_each(|action| self.carry_out(action));
            self.answer_confirmations();
            tokio::select! {
                _ = inbox.recv_many(&mut inbound, EVENTS_PER_STEP) => {}
                _ = to_call.recv_many(&mut calls, EVENTS_PER_STEP) => {}
                () = sleep_until(self.origin + Duration::from_millis(next_ms)) => {}
                () = &mut ended => return,
            }
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    /// Takes one round of scrapes, and tells proxies what follows from it.
    pub fn scraped(&mut self, results: Vec<(Target, Result<Scrape, String>)>) {
        let now_ms = self.now_ms();
        results.into_iter().for_each(|(target, result)| self.loads.scraped(&target, result, now_ms));
        let following = self.connections.iter().filter(|(_, connection)| connection.follows_pools);
        let sessions: Vec<_> = following.map(|(&session, _)| session).collect();
        for (session, states) in self.loads.step(&sessions, now_ms) {
            self.grants.send(session, Down::Pools(states));
        }
    }

    pub fn hello(&mut self, member: Member, connection: Connection) -> Result<Session, String> {
        let session = self.grants.hello(member)?;
        self.connections.insert(session, connection);
        Ok(session)
    }

    /// A proxy that is refused says hello again and again.
    pub fn audit_master_load(&mut self, hello: Hello) {
        if let Some(load) = hello.master_load.filter(|load| self.audited_loads.insert(load.id)) {
            tokio::spawn(master_loads::record(self.term.clone(), load, hello.name, hello.master_fingerprint));
        }
    }

    /// Drops `reply` if the proxy has no session that can take the errand.
    pub fn send_errand(&mut self, proxy: ProxyId, errand: Errand, reply: oneshot::Sender<Finding>) {
        self.errands.retain(|_, (_, reply)| !reply.is_closed());
        let able = self
            .connections
            .iter()
            .filter(|(_, connection)| connection.proxy == proxy && connection.runs_errands);
        if let Some(session) = able.map(|(&session, _)| session).max() {
            // Random, so that no answer to an earlier leader is taken for this one's.
            let number = rand::random();
            self.errands.insert(number, (session, reply));
            self.grants.send(session, Down::Errand(number, errand));
        }
    }

    pub fn confirm(&mut self, version: u64, deadline: Instant, reply: oneshot::Sender<Vec<String>>) {
        self.unconfirmed.push(Unconfirmed { version, deadline, reply });
    }

    fn carry_out(&mut self, action: Action) {
        let (session, message) = match action {
            Action::Welcome(session) => (session, Outbound::Greeting(Greeting::Welcome(session))),
            Action::Send(envelope) => (envelope.session, Outbound::Message(envelope)),
            Action::Close(session) => {
                self.errands.retain(|_, (waits_for, _)| *waits_for != session);
                return drop(self.connections.remove(&session));
            }
            Action::Finding(number, finding) => {
                return drop(self.errands.remove(&number).map(|(_, reply)| reply.send(finding)));
            }
            Action::Inquiry(session, number, inquiry) => {
                let inquirer = Inquirer { inquiry, session, number };
                if self.inquiries.as_ref().is_none_or(|inquiries| inquiries.try_send(inquirer).is_err()) {
                    self.grants.send(session, Down::Reply(number, Reply::Unavailable));
                }
                return;
            }
            Action::Loads(session, loads) => return self.loads.report(session, loads, self.now_ms()),
            Action::Store(job) => return drop(self.jobs.send(job)),
        };
        if let Some(connection) = self.connections.get(&session) {
            drop(connection.outgoing.send(message));
        }
    }

    fn answer_confirmations(&mut self) {
        let (grants, now) = (&self.grants, Instant::now());
        let is_over = |waiter: &mut Unconfirmed| {
            now >= waiter.deadline || grants.unconfirmed(waiter.version).is_empty()
        };
        for Unconfirmed { version, reply, .. } in self.unconfirmed.extract_if(.., is_over) {
            drop(reply.send(grants.unconfirmed(version)));
        }
    }
}

/// A leader that grants nothing must make way, also after a panic.
impl Drop for Driver {
    fn drop(&mut self) {
        self.term.resign();
    }
}
