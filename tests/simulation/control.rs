//! Drives the real grants machine, as the leader's hub does.

use std::collections::{BTreeMap, VecDeque};

use saltgate_control::grants::{Action, Done, Funds, Grants, Job, Member, ProxyState, Stored};
use saltgate_core::{
    sync::{Envelope, Session, Up},
    usage::Record,
};

use super::{
    database::{TENANTS, Terms},
    proxy::ProxyEvent,
    world::{Event, Monotonic, World},
};

/// Which host, which life of its proxy, and which of that life's attempts to connect.
pub type Caller = (usize, u64, u64);

pub enum ControlEvent {
    Step,
    Hello(Caller, Member),
    Message(Envelope<Up>),
    Closed(Session),
    /// The first job commits. Its answer comes later, and may be lost with the term.
    Commit,
    Answered(Option<Done>),
}

pub struct Leader {
    grants: Grants,
    clock: Monotonic,
    /// How far ahead its reading of the database's clock is.
    error_ms: u64,
    step_at: u64,
    callers: BTreeMap<Session, Caller>,
    jobs: VecDeque<Job>,
    writing: bool,
    /// Versions of the catalog, and the change of a tenant's terms that each brought.
    unconfirmed: Vec<(u64, usize, usize)>,
}

impl World {
    pub fn elect(&mut self) {
        if self.leader.is_some() {
            return;
        }
        self.database.epoch += 1;
        let stored = Stored {
            items: (0..TENANTS.len()).flat_map(|tenant| self.database.items(tenant)).collect(),
            funds: (0..TENANTS.len()).map(|tenant| self.database.funds(tenant)).collect(),
            roster: self.database.roster.values().map(|(member, _)| member.clone()).collect(),
        };
        let (clock, error_ms) = (Monotonic::start(self), self.pick(0..3));
        let grants = Grants::new(self.database.epoch, self.grace, stored, 0, self.time().plus(error_ms));
        let (callers, jobs, unconfirmed) = Default::default();
        let step_at = self.now;
        self.leader =
            Some(Leader { grants, clock, error_ms, step_at, callers, jobs, writing: false, unconfirmed });
        self.at_control(self.database.epoch, ControlEvent::Step);
    }

    /// A leader that is killed, or loses Postgres, closes its connections. One that is paused does not.
    pub fn depose(&mut self, closing: bool) {
        let callers = self.leader.take().map(|leader| leader.callers).unwrap_or_default();
        for (session, (host, life, _)) in callers.into_iter().filter(|_| closing) {
            self.send_down(host, life, || ProxyEvent::Closed(session));
        }
    }

    /// Whether the leader grants to every running proxy, and waits for no other.
    pub fn is_settled(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| {
            let states = leader.grants.proxies().into_iter().map(|proxy| proxy.state);
            let waited_for: Vec<_> = states.filter(|state| *state != ProxyState::Lapsed).collect();
            waited_for == vec![ProxyState::Connected; self.hosts.len()]
        })
    }

    /// The admin API changes nothing while there is no leader.
    pub fn change_terms(&mut self, tenant: usize, terms: Terms) {
        let granting = self.leader.iter().flat_map(|leader| leader.grants.proxies());
        let knows_all = granting.into_iter().any(|proxy| proxy.state == ProxyState::Connected);
        let Some(leader) = &mut self.leader else { return };
        self.database.terms[tenant] = terms;
        let version = leader.grants.publish(self.database.items(tenant), vec![self.database.funds(tenant)]);
        let change = self.truth.change_terms(tenant, terms, self.now);
        // A leader that is still learning what is held confirms a change ahead of the recalls it causes.
        leader.unconfirmed.extend(knows_all.then_some((version, tenant, change)));
        leader.step_at = self.now;
        self.at_control(self.database.epoch, ControlEvent::Step);
    }

    pub fn at_control(&mut self, epoch: u64, event: ControlEvent) {
        let time = self.time();
        let Some(leader) = self.leader.as_mut().filter(|_| epoch == self.database.epoch) else { return };
        let now_ms = leader.clock.read(self.now);
        leader.grants.set_time(now_ms, time.plus(leader.error_ms));
        match event {
            ControlEvent::Step if self.now != leader.step_at => return,
            ControlEvent::Step => {}
            ControlEvent::Hello(caller, member) => {
                leader.callers.insert(leader.grants.hello(member).unwrap(), caller);
            }
            ControlEvent::Message(envelope) => leader.grants.receive(envelope),
            ControlEvent::Closed(session) => leader.grants.closed(session),
            ControlEvent::Commit => {
                let job = leader.jobs.pop_front().unwrap();
                let done = self.commit(job);
                return self.within(0..4, Event::Control(epoch, ControlEvent::Answered(done)));
            }
            ControlEvent::Answered(done) => {
                leader.writing = false;
                done.into_iter().for_each(|done| leader.grants.done(done));
            }
        }
        let (actions, next_ms) = leader.grants.step();
        let is_confirmed = |change: &mut (u64, _, _)| leader.grants.unconfirmed(change.0).is_empty();
        for (_, tenant, change) in leader.unconfirmed.extract_if(.., is_confirmed) {
            self.truth.confirm(tenant, change);
            self.reached.insert("lowered limit");
        }
        let step_at = self.now + next_ms.saturating_sub(now_ms).max(1);
        if step_at < leader.step_at || leader.step_at <= self.now {
            leader.step_at = step_at;
            self.at(step_at, Event::Control(epoch, ControlEvent::Step));
        }
        actions.into_iter().for_each(|action| self.carry_out(action));
        let leader = self.leader.as_mut().unwrap();
        if !leader.writing && !leader.jobs.is_empty() {
            leader.writing = true;
            self.within(1..12, Event::Control(epoch, ControlEvent::Commit));
        }
    }

    fn carry_out(&mut self, action: Action) {
        let leader = self.leader.as_mut().unwrap();
        match action {
            Action::Store(job) => leader.jobs.push_back(job),
            Action::Loads(..) | Action::Finding(..) | Action::Inquiry(..) => {
                unreachable!("no pool's state is sent here")
            }
            Action::Welcome(session) => {
                let (host, life, attempt) = leader.callers[&session];
                self.send_down(host, life, || ProxyEvent::Welcome(attempt, session));
            }
            Action::Send(mut envelope) => {
                let (host, life, _) = leader.callers[&envelope.session];
                self.tamper_down(&mut envelope);
                self.send_down(host, life, || ProxyEvent::Message(envelope.clone()));
            }
            Action::Close(session) => {
                let (host, life, _) = leader.callers.remove(&session).unwrap();
                self.send_down(host, life, || ProxyEvent::Closed(session));
            }
        }
    }

    fn commit(&mut self, job: Job) -> Option<Done> {
        let (time, roster) = (self.time(), &mut self.database.roster);
        match job {
            Job::Join(member) => {
                let run = member.run;
                roster.entry(run).or_insert((member, Vec::new())).0.lapsed_at = None;
                return Some(Done::Joined(run));
            }
            Job::Checkpoint(run, open) => roster.get_mut(&run).unwrap().1 = open,
            Job::Remove(run) => drop(roster.remove(&run)),
            Job::Settle(session, batch) => {
                let funds = self.settle(&batch.records);
                return Some(Done::Settled(vec![(session, batch)], funds));
            }
            Job::Sweep(run) => {
                let (member, open) = roster.get_mut(&run).unwrap();
                member.lapsed_at = Some(time);
                let open = std::mem::take(open);
                self.truth.give_up_on(run, &self.database);
                return Some(Done::Swept(run, self.settle(&open)));
            }
            Job::ReadMinute(minute, reporters) => {
                let used = self.database.minute(minute, &reporters);
                self.reached.extend((!used.is_empty()).then_some("journal stood in"));
                self.truth.forget_unreported(&reporters, &self.database);
                return Some(Done::Minute(minute, used));
            }
        }
        None
    }

    fn settle(&mut self, records: &[Record]) -> Vec<Funds> {
        for record in records {
            self.truth.check_record(record);
            self.reached.extend(self.database.settle(record));
        }
        let is_named =
            |&tenant: &usize| records.iter().any(|record| record.tenant.as_str() == TENANTS[tenant]);
        (0..TENANTS.len()).filter(is_named).map(|tenant| self.database.funds(tenant)).collect()
    }
}
