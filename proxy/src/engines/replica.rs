//! What workers and the monitor share about one engine.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use saltgate_core::{
    catalog::{Endpoint, Model},
    ids::PoolId,
    load::{EngineId, EngineState},
    sync::EngineReport,
};
use tokio::sync::Notify;

use super::{
    adapters::Loaded,
    problem::Problem,
    rendezvous::{Candidate, WARM},
    standing::Proven,
};
use crate::{
    fairness::Line,
    relay::{Failure, Lease, Origin},
    stripes::Striped,
};

/// One error may be the request's own doing. This many in a row call for a proof.
const SUSPECT_STREAK: u64 = 5;
/// What a new engine takes from the start.
const FIRST_WARMTH: u64 = WARM / 10;

pub struct Replica {
    pub pool: PoolId,
    pub url: String,
    pub(super) id: EngineId,
    /// False until it first is ready, if no other engine was when it came: a pool that starts needs no easing in.
    pub(super) is_latecomer: AtomicBool,
    /// From when until when it is eased in.
    easing_ms: [AtomicU64; 2],
    /// What others than this proxy have open there.
    foreign: AtomicU64,
    /// This proxy's open requests in its last report.
    reported: AtomicU64,
    /// All the requests that it had been sent by then.
    reported_requests: AtomicU64,
    is_full: AtomicBool,
    verdict: ArcSwap<Result<Proven, Problem>>,
    pub(super) adapters: ArcSwap<Loaded>,
    /// None if the URL is not an engine's.
    pub(super) contact: Option<Arc<Contact>>,
    posts: Striped<Arc<Post>>,
}

/// What every worker reads, and writes only when a request fails.
pub struct Contact {
    pub origin: Origin,
    failure_streak: AtomicU64,
    /// Whose request began the streak.
    first_to_fail: AtomicUsize,
    /// A request could not connect.
    pub unreachable: Notify,
    /// A request timed out, or several failed.
    pub doubted: Notify,
    /// Several failed, of more than one tenant.
    pub failing: Notify,
}

/// One worker's counts. The alignment gives the count of its `Arc` a cache line of its own.
#[repr(align(128))]
pub struct Post {
    contact: Option<Arc<Contact>>,
    line: Arc<Line>,
    open: AtomicU64,
    /// What the other workers had open, in which millisecond.
    elsewhere: [AtomicU64; 2],
    pub requests: AtomicU64,
    pub spills: AtomicU64,
    pub failures: AtomicU64,
    pub ejections: AtomicU64,
    pub proofs_passed: AtomicU64,
    pub proofs_failed: AtomicU64,
}

impl Replica {
    pub(super) fn new(pool: PoolId, url: String, line: &Arc<Line>, is_latecomer: bool) -> Self {
        let contact = Origin::of(&url).map(|origin| {
            let (failure_streak, first_to_fail, unreachable, doubted, failing) = Default::default();
            Arc::new(Contact { origin, failure_streak, first_to_fail, unreachable, doubted, failing })
        });
        let post = || {
            Arc::new(Post {
                contact: contact.clone(),
                line: line.clone(),
                open: 0.into(),
                elsewhere: Default::default(),
                requests: 0.into(),
                spills: 0.into(),
                failures: 0.into(),
                ejections: 0.into(),
                proofs_passed: 0.into(),
                proofs_failed: 0.into(),
            })
        };
        let problem = if contact.is_some() { Problem::Unproven } else { Problem::BadUrl };
        Self {
            pool,
            id: EngineId::of(&url),
            url,
            is_latecomer: is_latecomer.into(),
            easing_ms: Default::default(),
            foreign: 0.into(),
            reported: 0.into(),
            reported_requests: 0.into(),
            is_full: false.into(),
            verdict: ArcSwap::from_pointee(Err(problem)),
            adapters: ArcSwap::default(),
            posts: Striped::new(post),
            contact,
        }
    }

    pub(super) fn candidate<T>(&self, engine: T, now_ms: u64) -> Candidate<T> {
        let [from_ms, until_ms] = self.easing_ms.each_ref().map(|ms| ms.load(Relaxed));
        let warmth = match until_ms.checked_sub(now_ms) {
            Some(1..) => (now_ms.saturating_sub(from_ms) * WARM / until_ms.saturating_sub(from_ms).max(1))
                .max(FIRST_WARMTH),
            _ => WARM,
        };
        let open_requests = self.load(now_ms) + self.foreign.load(Relaxed);
        Candidate { engine, id: self.id, open_requests, is_full: self.is_full.load(Relaxed), warmth }
    }

    pub(super) fn ease_in(&self, now_ms: u64, for_ms: u64) {
        self.easing_ms[0].store(now_ms, Relaxed);
        self.easing_ms[1].store(now_ms + for_ms, Relaxed);
    }

    /// Takes what control knows of the engine, and returns the open requests to report.
    ///
    /// Other proxies' reports miss what reaches the engine by other ways, and its own count misses what is on its way.
    pub(super) fn reconcile(&self, state: Option<&EngineState>) -> u64 {
        let own = self.open_requests();
        let reported = self.reported.swap(own, Relaxed);
        let foreign =
            |state: &EngineState| state.open.saturating_sub(reported).max(state.counted.saturating_sub(own));
        self.foreign.store(state.map_or(0, foreign), Relaxed);
        self.is_full.store(state.is_some_and(|state| state.is_full), Relaxed);
        own
    }

    /// Since the last call.
    pub(super) fn take_sent(&self) -> u64 {
        let total = self.total(|post| &post.requests);
        total.saturating_sub(self.reported_requests.swap(total, Relaxed))
    }

    /// What others than this proxy have open there, as far as it knows.
    pub fn foreign_requests(&self) -> u64 {
        self.foreign.load(Relaxed)
    }

    /// This thread's.
    pub(super) fn post(&self) -> &Arc<Post> {
        self.posts.own()
    }

    /// Over all workers.
    pub fn total(&self, count: impl Fn(&Post) -> &AtomicU64) -> u64 {
        self.posts.all().iter().map(|post| count(post).load(Relaxed)).sum()
    }

    /// This proxy's open requests. Other workers' cache lines are read at most once a millisecond.
    fn load(&self, now_ms: u64) -> u64 {
        let Post { open, elsewhere: [elsewhere, read_ms], .. } = &**self.post();
        let own = open.load(Relaxed);
        if read_ms.load(Relaxed) != now_ms {
            elsewhere.store(self.open_requests().saturating_sub(own), Relaxed);
            read_ms.store(now_ms, Relaxed);
        }
        own + elsewhere.load(Relaxed)
    }

    /// Whether the first proof has yet to end.
    pub fn is_unproven(&self) -> bool {
        **self.verdict.load() == Err(Problem::Unproven)
    }

    pub fn is_ready(&self) -> bool {
        self.verdict.load().is_ok()
    }

    pub fn open_requests(&self) -> u64 {
        self.total(|post| &post.open)
    }

    pub(super) fn verdict(&self) -> Result<Proven, Problem> {
        (**self.verdict.load()).clone()
    }

    /// None unless the engine is proven on this endpoint, and has loaded the model if that is an adapter.
    pub(super) fn address_for(&self, model: &Model, endpoint: Endpoint) -> Option<SocketAddr> {
        match **self.verdict.load() {
            _ if model.adapter.is_some() && !self.adapters.load().has(model) => None,
            Ok(Proven { address, chat }) if chat || endpoint.upstream() != Endpoint::Chat => Some(address),
            _ => None,
        }
    }

    /// Says whether this is news.
    pub(super) fn publish(&self, verdict: Result<Proven, Problem>) -> bool {
        let is_news = **self.verdict.load() != verdict;
        if is_news {
            if verdict.is_err() {
                self.adapters.store(Arc::default());
            }
            self.verdict.store(Arc::new(verdict));
        }
        is_news
    }

    pub(super) fn report(&self) -> EngineReport {
        let problem = (**self.verdict.load()).as_ref().err().map(Problem::to_string);
        let (pool, url, open_requests) = (self.pool.clone(), self.url.clone(), self.open_requests());
        EngineReport {
            pool,
            url,
            ready: problem.is_none(),
            problem,
            open_requests,
            adapters: self.adapters.load().names(),
        }
    }
}

/// One request's place on an engine, which counts towards its load until dropped.
pub struct EngineLease {
    post: Arc<Post>,
    address: SocketAddr,
    tenant: usize,
    has_failed: bool,
}

impl EngineLease {
    /// `tenant` tells one tenant from another.
    pub(super) fn new(replica: &Replica, address: SocketAddr, tenant: usize, spilled: bool) -> Self {
        let post = replica.post().clone();
        post.open.fetch_add(1, Relaxed);
        post.requests.fetch_add(1, Relaxed);
        if spilled {
            post.spills.fetch_add(1, Relaxed);
        }
        Self { post, address, tenant, has_failed: false }
    }

    fn contact(&self) -> &Contact {
        self.post.contact.as_ref().expect("an engine with no origin is never proven")
    }
}

impl Lease for EngineLease {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn origin(&self) -> &Origin {
        &self.contact().origin
    }

    /// A tenant's request can make an engine fail or stall, so no one tenant's failures eject it.
    fn failed(&mut self, failure: Failure) {
        self.post.failures.fetch_add(1, Relaxed);
        self.has_failed = true;
        let contact = self.contact();
        let streak = contact.failure_streak.fetch_add(1, Relaxed) + 1;
        if streak == 1 {
            contact.first_to_fail.store(self.tenant, Relaxed);
        }
        let is_widespread = streak >= SUSPECT_STREAK && contact.first_to_fail.load(Relaxed) != self.tenant;
        match failure {
            Failure::Unreachable => contact.unreachable.notify_one(),
            Failure::TimedOut => contact.doubted.notify_one(),
            // A full queue is no fault.
            _ if is_widespread && !matches!(failure, Failure::Status(429 | 503)) => {
                contact.failing.notify_one()
            }
            _ if streak >= SUSPECT_STREAK => contact.doubted.notify_one(),
            Failure::Broken | Failure::Status(_) => {}
        }
    }
}

impl Drop for EngineLease {
    fn drop(&mut self) {
        self.post.open.fetch_sub(1, Relaxed);
        let streak = &self.contact().failure_streak;
        // A failed request may keep its place in the pool for a retry.
        if !self.has_failed {
            if streak.load(Relaxed) != 0 {
                streak.store(0, Relaxed);
            }
            self.post.line.release();
        }
    }
}
