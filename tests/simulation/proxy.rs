//! Drives the real ledger, as a proxy's link and workers do.

mod disk;
mod worker;

use saltgate_control::grants::Member;
use saltgate_core::{
    ids::{ProxyId, RunId},
    sync::{Down, Envelope, Session, Up},
    time::UnixMs,
};
use saltgate_proxy::ledger::{Action, CatalogUpdate, CountJob, Ledger, Mode};

use self::{disk::Disk, worker::Worker};
use super::{
    control::ControlEvent,
    world::{Event, Monotonic, World},
};

const REDIAL_MS: u64 = 300;

pub enum ProxyEvent {
    Step,
    Dial(u64),
    Welcome(u64, Session),
    Message(Envelope<Down>),
    Closed(Session),
    Apply(CatalogUpdate),
    Count(CountJob),
    /// These name a request by its place in the truth.
    Request(usize),
    Generate(usize),
    Stop,
}

pub struct Host {
    /// How far its system clock is off.
    skew_ms: i64,
    disk: Option<(ProxyId, Disk)>,
    pub life: u64,
    pub paused_until: u64,
    process: Option<Process>,
}

struct Process {
    member: Member,
    ledger: Ledger<Disk>,
    clock: Monotonic,
    worker: Worker,
    session: Option<Session>,
    attempt: u64,
    step_at: u64,
    stepped_at: u64,
    stop_by: Option<u64>,
}

impl Host {
    pub fn new(skew_ms: i64) -> Self {
        Self { skew_ms, disk: None, life: 0, paused_until: 0, process: None }
    }

    pub fn is_up_to_date(&self, now: u64) -> bool {
        self.process.as_ref().is_some_and(|Process { ledger, clock, worker, .. }| {
            ledger.mode(clock.read(now)) == Mode::Connected
                && ledger.unsettled_records() == 0
                && worker.is_idle()
        })
    }
}

impl World {
    pub fn start_proxy(&mut self, index: usize) {
        let (new_id, run, clock) = (ProxyId(self.uuid()), RunId(self.uuid()), Monotonic::start(self));
        let (time, now, host) = (self.time(), self.now, &mut self.hosts[index]);
        if host.process.is_some() {
            return;
        }
        let (proxy, disk) = host.disk.get_or_insert((new_id, Disk::default())).clone();
        let (saved, system_now) = (disk.catalog(), UnixMs(time.0 + host.skew_ms));
        let ledger = Ledger::new(run, disk, saved.as_deref(), system_now, self.degraded_limit_ms);
        let (name, master_fingerprint) = (proxy.to_string(), String::new());
        let member = Member { run, proxy, name, master_fingerprint, lapsed_at: None };
        let (worker, session, stop_by) = (Worker::default(), None, None);
        host.process = Some(Process {
            member,
            ledger,
            clock,
            worker,
            session,
            attempt: 0,
            step_at: now,
            stepped_at: now,
            stop_by,
        });
        host.life += 1;
        let life = host.life;
        self.at_proxy(index, life, ProxyEvent::Dial(0));
    }

    pub fn kill_proxy(&mut self, index: usize, lose_disk: bool) {
        let host = &mut self.hosts[index];
        let Some(process) = host.process.take() else { return };
        host.paused_until = 0;
        // A paused process has been as good as dead since it last ran.
        self.truth.bury(process.member.run, process.stepped_at, self.now);
        if let Some((proxy, _)) = host.disk.take_if(|_| lose_disk) {
            self.truth.lose_disk(proxy, &self.database);
        }
        if let Some(session) = process.session {
            self.send_up(index, session.epoch, || ControlEvent::Closed(session));
        }
    }

    pub fn at_proxy(&mut self, index: usize, life: u64, event: ProxyEvent) {
        let host = &mut self.hosts[index];
        if host.life == life && self.now < host.paused_until {
            let when = host.paused_until;
            return self.at(when, Event::Proxy(index, life, event));
        }
        let Some(mut process) = host.process.take_if(|_| host.life == life) else { return };
        let here = move |event| Event::Proxy(index, life, event);
        if self.handle(index, &mut process, event) {
            self.step(index, &mut process, here);
        }
        let stopped = process.ledger.is_stopped() || process.stop_by.is_some_and(|by| self.now >= by);
        self.hosts[index].process = Some(process);
        if stopped {
            self.kill_proxy(index, false);
            self.within(10..2_000, Event::Start(index));
        }
    }

    /// Returns whether the event wakes the ledger's thread.
    fn handle(&mut self, index: usize, process: &mut Process, event: ProxyEvent) -> bool {
        let (life, now_ms) = (self.hosts[index].life, process.clock.read(self.now));
        match event {
            ProxyEvent::Step => return self.now >= process.step_at,
            ProxyEvent::Dial(last) if last == process.attempt && process.session.is_none() => {
                if last > 0 {
                    process.ledger.disconnected();
                }
                process.attempt += 1;
                let caller = (index, life, process.attempt);
                self.send_up(index, self.database.epoch, || {
                    ControlEvent::Hello(caller, process.member.clone())
                });
                self.at(self.now + REDIAL_MS, Event::Proxy(index, life, ProxyEvent::Dial(process.attempt)));
            }
            ProxyEvent::Welcome(attempt, session)
                if attempt == process.attempt && process.session.is_none() =>
            {
                (process.session, process.attempt) = (Some(session), attempt + 1);
                process.ledger.connected(session, now_ms);
            }
            ProxyEvent::Closed(session) if process.session == Some(session) => {
                process.ledger.disconnected();
                self.redial(index, process);
            }
            ProxyEvent::Dial(_) | ProxyEvent::Welcome(..) | ProxyEvent::Closed(_) => return false,
            ProxyEvent::Message(envelope) => {
                if matches!(envelope.body, Down::Lease { .. }) {
                    self.truth.contacts.insert(process.member.proxy, self.now);
                }
                process.ledger.receive(envelope, now_ms);
            }
            ProxyEvent::Apply(update) => {
                let (session, version) = (update.session, update.version);
                process.ledger.spool().save_catalog(update);
                process.ledger.applied(session, version);
            }
            ProxyEvent::Count(job) => {
                process.ledger.counted(&job.account, job.request_id, job.prompt.count())
            }
            ProxyEvent::Request(request) => return self.apply_for(index, process, request),
            ProxyEvent::Generate(request) => {
                self.generate(index, process, request);
                return false;
            }
            ProxyEvent::Stop => {
                self.interrupt(process);
                process.stop_by = Some(self.now + 700);
                process.ledger.stop();
            }
        }
        true
    }

    fn redial(&mut self, index: usize, process: &mut Process) {
        let life = self.hosts[index].life;
        process.session = None;
        self.within(20..40, Event::Proxy(index, life, ProxyEvent::Dial(process.attempt)));
    }

    fn step(&mut self, index: usize, process: &mut Process, here: impl Fn(ProxyEvent) -> Event) {
        let now_ms = process.clock.read(self.now);
        let (actions, next_ms) = process.ledger.step(now_ms);
        process.stepped_at = self.now;
        let step_at = self.now + next_ms.saturating_sub(now_ms).max(1);
        if step_at < process.step_at || process.step_at <= self.now {
            process.step_at = step_at;
            self.at(step_at, here(ProxyEvent::Step));
        }
        for action in actions {
            match action {
                Action::Send(mut envelope) => {
                    self.reached.extend(matches!(envelope.body, Up::Goodbye).then_some("goodbye"));
                    self.tamper_up(&mut envelope);
                    self.send_up(index, envelope.session.epoch, || ControlEvent::Message(envelope.clone()));
                }
                Action::Follow(_) | Action::Run(..) | Action::Reply(..) => {
                    unreachable!("nothing about engines is sent here")
                }
                Action::Disconnect => {
                    if let Some(session) = process.session {
                        self.send_up(index, session.epoch, || ControlEvent::Closed(session));
                        self.redial(index, process);
                    }
                }
                Action::Count(job) => self.within(0..8, here(ProxyEvent::Count(job))),
                Action::Apply(update) => self.at(self.now + 2, here(ProxyEvent::Apply(update))),
            }
        }
        self.collect_answers(index, process);
    }
}
