//! What workers and the monitor share about one engine.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use saltgate_core::{catalog::Endpoint, ids::PoolId, sync::EngineReport};
use tokio::sync::Notify;

use super::{problem::Problem, rendezvous, standing::Proven};
use crate::{
    relay::{Failure, Lease, Origin},
    stripes::Striped,
};

/// One error may be the request's own doing. This many in a row call for a proof.
const SUSPECT_STREAK: u64 = 5;

pub struct Replica {
    pub pool: PoolId,
    pub url: String,
    pub(super) seed: u64,
    verdict: ArcSwap<Result<Proven, Problem>>,
    /// None if the URL is not an engine's.
    pub(super) contact: Option<Arc<Contact>>,
    posts: Striped<Arc<Post>>,
}

/// What every worker reads, and writes only when a request fails.
pub struct Contact {
    pub origin: Origin,
    failure_streak: AtomicU64,
    /// A request could not connect.
    pub unreachable: Notify,
    /// A request timed out, or several failed.
    pub doubted: Notify,
}

/// One worker's counts. The alignment gives the count of its `Arc` a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Post {
    contact: Option<Arc<Contact>>,
    open: AtomicU64,
    /// What the other workers had open, in which millisecond.
    elsewhere: [AtomicU64; 2],
    pub requests: AtomicU64,
    pub spills: AtomicU64,
    pub failures: AtomicU64,
    pub proofs_passed: AtomicU64,
    pub proofs_failed: AtomicU64,
}

impl Replica {
    pub(super) fn new(pool: PoolId, url: String) -> Self {
        let contact = Origin::of(&url).map(|origin| {
            let (failure_streak, unreachable, doubted) = Default::default();
            Arc::new(Contact { origin, failure_streak, unreachable, doubted })
        });
        let problem = if contact.is_some() { Problem::Unproven } else { Problem::BadUrl };
        Self {
            pool,
            seed: rendezvous::seed(&url),
            url,
            verdict: ArcSwap::from_pointee(Err(problem)),
            posts: Striped::new(|| Arc::new(Post { contact: contact.clone(), ..Post::default() })),
            contact,
        }
    }

    /// This thread's.
    pub(super) fn post(&self) -> &Arc<Post> {
        self.posts.own()
    }

    /// Over all workers.
    pub fn total(&self, count: impl Fn(&Post) -> &AtomicU64) -> u64 {
        self.posts.all().iter().map(|post| count(post).load(Relaxed)).sum()
    }

    /// The open requests, for routing. Other workers' cache lines are read at most once a millisecond.
    pub(super) fn load(&self, now_ms: u64) -> u64 {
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

    /// None unless the engine is proven on this endpoint.
    pub(super) fn address_for(&self, endpoint: Endpoint) -> Option<SocketAddr> {
        match **self.verdict.load() {
            Ok(Proven { address, chat }) if chat || endpoint != Endpoint::Chat => Some(address),
            _ => None,
        }
    }

    /// Says whether this is news.
    pub(super) fn publish(&self, verdict: Result<Proven, Problem>) -> bool {
        let is_news = **self.verdict.load() != verdict;
        if is_news {
            self.verdict.store(Arc::new(verdict));
        }
        is_news
    }

    pub(super) fn report(&self) -> EngineReport {
        let problem = (**self.verdict.load()).as_ref().err().map(Problem::to_string);
        let (pool, url, open_requests) = (self.pool.clone(), self.url.clone(), self.open_requests());
        EngineReport { pool, url, ready: problem.is_none(), problem, open_requests }
    }
}

/// One request's place on an engine, which counts towards its load until dropped.
pub struct EngineLease {
    post: Arc<Post>,
    address: SocketAddr,
    has_failed: bool,
}

impl EngineLease {
    pub(super) fn new(replica: &Replica, address: SocketAddr, spilled: bool) -> Self {
        let post = replica.post().clone();
        post.open.fetch_add(1, Relaxed);
        post.requests.fetch_add(1, Relaxed);
        if spilled {
            post.spills.fetch_add(1, Relaxed);
        }
        Self { post, address, has_failed: false }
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

    /// A tenant's request can make an engine fail or stall, so neither is enough to eject it.
    fn failed(&mut self, failure: Failure) {
        self.post.failures.fetch_add(1, Relaxed);
        self.has_failed = true;
        let contact = self.contact();
        let streak = contact.failure_streak.fetch_add(1, Relaxed) + 1;
        match failure {
            Failure::Unreachable => contact.unreachable.notify_one(),
            Failure::TimedOut => contact.doubted.notify_one(),
            _ if streak >= SUSPECT_STREAK => contact.doubted.notify_one(),
            Failure::Broken | Failure::Status(_) => {}
        }
    }
}

impl Drop for EngineLease {
    fn drop(&mut self) {
        self.post.open.fetch_sub(1, Relaxed);
        let streak = &self.contact().failure_streak;
        if !self.has_failed && streak.load(Relaxed) != 0 {
            streak.store(0, Relaxed);
        }
    }
}
