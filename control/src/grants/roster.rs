//! The proxies that may be serving: their sessions, their leases, and how they leave.

use std::collections::{BTreeMap, BTreeSet};

use saltgate_admin::ProxyState;
use saltgate_core::{
    ids::{ProxyId, RunId},
    salt::fingerprints_agree,
    sync::{Down, EngineReport, Envelope, LEASE_MS, MAX_DEGRADED_MS, SILENCE_MS, Sequence, Session, Up},
};

use super::{Action, Clock, Job, Member};

/// Control waits this much longer than a proxy's lease lasts, in case its clock runs faster.
const LEASE_MARGIN_MS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Its row is being written. It gets no lease before a later leader would know of it.
    Joining,
    Leased,
    /// Its checkpoint is being charged. If it is not `dead`, it may be serving on its own.
    Sweeping {
        dead: bool,
    },
    Lapsed,
    /// It can no longer be serving, but its disk may hold usage.
    Expired,
}

struct Link {
    sequence: Sequence,
    heard_ms: u64,
    /// The proxy's own time of its last renewal.
    renewal: Option<u64>,
    ready: bool,
    engines: Vec<EngineReport>,
}

struct Peer {
    member: Member,
    standing: Standing,
    link: Option<Link>,
    lease_until_ms: u64,
    /// Whether this leader has learnt all that it holds.
    reported: bool,
    applied: u64,
}

#[derive(Clone, Debug)]
pub struct ProxyStatus {
    pub id: ProxyId,
    pub name: String,
    pub state: ProxyState,
    /// Empty while it has no session, since an old report may be a dead process's.
    pub engines: Vec<EngineReport>,
}

pub(super) struct Roster {
    peers: BTreeMap<RunId, Peer>,
    sessions: BTreeMap<Session, RunId>,
    last_session: Session,
    proxies: u32,
    /// Whether the leader knows all that is held, and so may grant.
    open: bool,
    pub actions: Vec<Action>,
}

impl Peer {
    fn new(member: Member, standing: Standing, now_ms: u64) -> Self {
        let lease_until_ms = now_ms + LEASE_MS + LEASE_MARGIN_MS;
        Self { member, standing, link: None, lease_until_ms, reported: false, applied: 0 }
    }

    fn is_ready(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.ready)
    }
}

impl Roster {
    /// Every proxy that has not lapsed gets a full lease in which to find this leader.
    pub fn new(epoch: u64, members: Vec<Member>, now_ms: u64) -> Self {
        let peers = members.into_iter().map(|member| {
            let standing = if member.lapsed_at.is_some() { Standing::Lapsed } else { Standing::Leased };
            (member.run, Peer::new(member, standing, now_ms))
        });
        let (peers, last_session) = (peers.collect(), Session { epoch, number: 0 });
        let mut roster = Self {
            peers,
            sessions: BTreeMap::new(),
            last_session,
            proxies: 0,
            open: false,
            actions: Vec::new(),
        };
        roster.recount();
        roster
    }

    fn recount(&mut self) {
        self.proxies = self.serving().map(|peer| peer.member.proxy).collect::<BTreeSet<_>>().len() as u32;
    }

    fn serving(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values().filter(|peer| peer.standing != Standing::Expired)
    }

    /// How many share the limits. A lapsed one counts, since it may be serving.
    pub fn proxies(&self) -> u32 {
        self.proxies
    }

    /// Returns the new session, and whether it may be welcomed at once.
    pub fn hello(&mut self, member: Member, now_ms: u64) -> Result<(Session, bool), String> {
        let differs = |other: &&Member| {
            other.proxy != member.proxy
                && !fingerprints_agree(&other.master_fingerprint, &member.master_fingerprint)
        };
        if let Some(other) = self.serving().map(|peer| &peer.member).find(differs) {
            return Err(format!("its master secret differs from that of the proxy at {}", other.name));
        }
        let run = member.run;
        self.hang_up(run);
        let new = !self.peers.contains_key(&run);
        let peer =
            self.peers.entry(run).or_insert_with(|| Peer::new(member.clone(), Standing::Joining, now_ms));
        if new || !matches!(peer.standing, Standing::Leased | Standing::Joining) {
            *peer = Peer::new(member.clone(), Standing::Joining, now_ms);
            self.actions.push(Action::Store(Job::Join(member)));
        }
        self.last_session.number += 1;
        let sequence = Sequence::new(self.last_session);
        peer.link =
            Some(Link { sequence, heard_ms: now_ms, renewal: None, ready: false, engines: Vec::new() });
        let leased = peer.standing == Standing::Leased;
        self.sessions.insert(self.last_session, run);
        self.recount();
        Ok((self.last_session, leased))
    }

    /// Returns the session that waits to be welcomed, if one does.
    pub fn joined(&mut self, run: RunId, now_ms: u64) -> Option<Session> {
        let peer = self.peers.get_mut(&run)?;
        (peer.standing, peer.lease_until_ms) = (Standing::Leased, now_ms + LEASE_MS + LEASE_MARGIN_MS);
        Some(peer.link.as_ref()?.sequence.session())
    }

    /// None once the session has ended.
    pub fn run_of(&self, session: Session) -> Option<RunId> {
        self.sessions.get(&session).copied()
    }

    pub fn hang_up(&mut self, run: RunId) {
        if let Some(link) = self.peers.get_mut(&run).and_then(|peer| peer.link.take()) {
            self.sessions.remove(&link.sequence.session());
            self.actions.push(Action::Close(link.sequence.session()));
        }
    }

    /// Acts on a message that concerns only the roster. Returns any other, with who sent it.
    pub fn receive(&mut self, envelope: Envelope<Up>, clock: &Clock) -> Option<(RunId, Up)> {
        let run = self.run_of(envelope.session)?;
        let peer = self.peers.get_mut(&run).filter(|peer| peer.standing == Standing::Leased)?;
        let link = peer.link.as_mut()?;
        let Ok(message) = link.sequence.open(envelope) else {
            self.hang_up(run);
            return None;
        };
        link.heard_ms = clock.ms;
        match message? {
            Up::Renew { sent_ms } => {
                (link.renewal, peer.lease_until_ms) = (Some(sent_ms), clock.ms + LEASE_MS + LEASE_MARGIN_MS);
                self.send_lease(run, clock);
            }
            Up::Ready => {
                (link.ready, peer.reported) = (true, true);
                self.send_lease(run, clock);
                return Some((run, Up::Ready));
            }
            Up::Applied { version } => peer.applied = peer.applied.max(version),
            Up::Engines(engines) => link.engines = engines,
            Up::Checkpoint(open) => self.actions.push(Action::Store(Job::Checkpoint(run, open))),
            Up::Goodbye => self.sweep(run, true),
            other => return Some((run, other)),
        }
        None
    }

    fn send_lease(&mut self, run: RunId, clock: &Clock) {
        if let Some(sent_ms) = self.peers.get(&run).and_then(|peer| peer.link.as_ref()?.renewal) {
            self.send(run, Down::Lease { sent_ms, now: clock.time, granting: self.is_granting(run) });
        }
    }

    pub fn is_granting(&self, run: RunId) -> bool {
        self.open && self.peers.get(&run).is_some_and(Peer::is_ready)
    }

    /// Dropped if the proxy has no session: the next one starts from the whole state.
    pub fn send(&mut self, run: RunId, message: Down) {
        let peer = self.peers.get_mut(&run).filter(|peer| peer.standing == Standing::Leased);
        if let Some(link) = peer.and_then(|peer| peer.link.as_mut()) {
            self.actions.push(Action::Send(link.sequence.seal(message)));
        }
    }

    pub fn connected(&self) -> Vec<RunId> {
        self.sessions.values().copied().collect()
    }

    /// The runs that have said what they hold. None while one that may hold grants has not.
    pub fn reporters(&self) -> Option<Vec<RunId>> {
        let awaited = |peer: &Peer| matches!(peer.standing, Standing::Leased | Standing::Sweeping { .. });
        let heard = self.peers.values().all(|peer| peer.reported || !awaited(peer));
        heard.then(|| self.peers.iter().filter(|(_, peer)| peer.reported).map(|(&run, _)| run).collect())
    }

    pub fn has_reported(&self, run: RunId) -> bool {
        self.peers.get(&run).is_some_and(|peer| peer.reported)
    }

    /// Whether every run has replayed its spool, and none has been away since.
    pub fn has_heard_all(&self) -> bool {
        self.peers.values().all(Peer::is_ready)
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn open(&mut self, clock: &Clock) {
        self.open = true;
        self.connected().into_iter().for_each(|run| self.send_lease(run, clock));
    }

    /// Sees off the runs whose lease has lapsed, that have a successor, or that can no longer be serving.
    pub fn review(&mut self, clock: &Clock) {
        let is_silent =
            |peer: &Peer| peer.link.as_ref().is_none_or(|link| clock.ms >= link.heard_ms + SILENCE_MS);
        let alive = self.peers.values().filter(|peer| peer.is_ready() && !is_silent(peer));
        let alive: BTreeSet<ProxyId> = alive.map(|peer| peer.member.proxy).collect();
        for run in self.peers.keys().copied().collect::<Vec<_>>() {
            let peer = &self.peers[&run];
            // A state directory serves one run at a time. If it was copied, both runs keep talking.
            let succeeded = is_silent(peer) && alive.contains(&peer.member.proxy);
            let expired = peer.member.lapsed_at.is_some_and(|at| clock.time.since(at) > MAX_DEGRADED_MS);
            match peer.standing {
                Standing::Leased if succeeded || clock.ms >= peer.lease_until_ms => {
                    self.sweep(run, succeeded)
                }
                Standing::Lapsed | Standing::Expired if succeeded => self.remove(run),
                Standing::Lapsed if expired => {
                    self.peers.entry(run).and_modify(|peer| peer.standing = Standing::Expired);
                    self.recount();
                }
                _ => {}
            }
        }
    }

    fn sweep(&mut self, run: RunId, dead: bool) {
        self.hang_up(run);
        if let Some(peer) = self.peers.get_mut(&run) {
            if !dead {
                tracing::warn!(proxy = peer.member.name, "a proxy's lease has lapsed");
            }
            peer.standing = Standing::Sweeping { dead };
            self.actions.push(Action::Store(Job::Sweep(run)));
        }
    }

    pub fn swept(&mut self, run: RunId, clock: &Clock) {
        let Some(peer) = self.peers.get_mut(&run) else { return };
        match peer.standing {
            Standing::Sweeping { dead: true } => self.remove(run),
            Standing::Sweeping { dead: false } => {
                (peer.standing, peer.member.lapsed_at) = (Standing::Lapsed, Some(clock.time));
            }
            _ => {}
        }
    }

    fn remove(&mut self, run: RunId) {
        self.peers.remove(&run);
        self.actions.push(Action::Store(Job::Remove(run)));
        self.recount();
    }

    /// Returns whether the proxy had lapsed. One that holds a lease is not forgotten.
    pub fn forget(&mut self, proxy: ProxyId) -> bool {
        let lapsed = |peer: &&Peer| {
            peer.member.proxy == proxy && matches!(peer.standing, Standing::Lapsed | Standing::Expired)
        };
        let runs: Vec<RunId> = self.peers.values().filter(lapsed).map(|peer| peer.member.run).collect();
        runs.iter().for_each(|&run| self.remove(run));
        !runs.is_empty()
    }

    pub fn unconfirmed(&self, version: u64) -> BTreeSet<&str> {
        let behind =
            |peer: &&Peer| peer.applied < version && peer.standing != Standing::Sweeping { dead: true };
        self.serving().filter(behind).map(|peer| peer.member.name.as_str()).collect()
    }

    pub fn statuses(&self) -> Vec<ProxyStatus> {
        let status = |peer: &Peer| {
            let state = match peer.standing {
                Standing::Sweeping { .. } | Standing::Lapsed | Standing::Expired => ProxyState::Lapsed,
                _ if self.is_granting(peer.member.run) => ProxyState::Connected,
                _ if peer.link.is_some() => ProxyState::CatchingUp,
                _ => ProxyState::Unreachable,
            };
            let Member { proxy, name, .. } = &peer.member;
            let engines = peer.link.as_ref().map(|link| link.engines.clone()).unwrap_or_default();
            ProxyStatus { id: *proxy, name: name.clone(), state, engines }
        };
        self.peers.values().map(status).collect()
    }
}
