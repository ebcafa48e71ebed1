//! What workers and the monitor share about one engine.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use crossbeam::utils::CachePadded;
use saltgate_core::{catalog::Endpoint, ids::PoolId, sync::EngineReport};
use tokio::sync::Notify;
use url::Url;

use super::{problem::Problem, rendezvous, standing::Proven};
use crate::relay::{Failure, Lease};

/// One error may be the request's own doing. This many in a row call for a proof.
const SUSPECT_STREAK: u64 = 5;

pub struct Replica {
    pub pool: PoolId,
    pub url: String,
    /// `host:port`; None if the URL is not an engine's.
    pub(super) host: Option<Arc<str>>,
    pub(super) seed: u64,
    verdict: ArcSwap<Result<Proven, Problem>>,
    /// Routing needs a count over all workers, so this is the one cache line that they all write.
    pub totals: CachePadded<Totals>,
    /// A request could not connect.
    pub(super) unreachable: Notify,
    /// A request timed out, or several failed.
    pub(super) doubted: Notify,
}

#[derive(Default)]
pub struct Totals {
    open: AtomicU64,
    failure_streak: AtomicU64,
    pub requests: AtomicU64,
    pub spills: AtomicU64,
    pub failures: AtomicU64,
    pub proofs_passed: AtomicU64,
    pub proofs_failed: AtomicU64,
}

impl Replica {
    pub(super) fn new(pool: PoolId, url: String) -> Self {
        let host = host_of(&url);
        let problem = if host.is_some() { Problem::Unproven } else { Problem::BadUrl };
        Self {
            pool,
            host,
            seed: rendezvous::seed(&url),
            url,
            verdict: ArcSwap::from_pointee(Err(problem)),
            totals: CachePadded::default(),
            unreachable: Notify::new(),
            doubted: Notify::new(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.verdict.load().is_ok()
    }

    pub fn open_requests(&self) -> u64 {
        self.totals.open.load(Relaxed)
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

fn host_of(url: &str) -> Option<Arc<str>> {
    let url = Url::parse(url).ok().filter(|url| url.scheme() == "http" && url.path() == "/")?;
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?).into())
}

/// One request's place on an engine, which counts towards its load until dropped.
pub struct EngineLease {
    replica: Arc<Replica>,
    address: SocketAddr,
    has_failed: bool,
}

impl EngineLease {
    pub(super) fn new(replica: Arc<Replica>, address: SocketAddr, spilled: bool) -> Self {
        replica.totals.open.fetch_add(1, Relaxed);
        replica.totals.requests.fetch_add(1, Relaxed);
        if spilled {
            replica.totals.spills.fetch_add(1, Relaxed);
        }
        Self { replica, address, has_failed: false }
    }
}

impl Lease for EngineLease {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn host(&self) -> &str {
        self.replica.host.as_deref().unwrap_or_default()
    }

    /// A tenant's request can make an engine fail or stall, so neither is enough to eject it.
    fn failed(&mut self, failure: Failure) {
        self.replica.totals.failures.fetch_add(1, Relaxed);
        self.has_failed = true;
        let streak = self.replica.totals.failure_streak.fetch_add(1, Relaxed) + 1;
        match failure {
            Failure::Unreachable => self.replica.unreachable.notify_one(),
            Failure::TimedOut => self.replica.doubted.notify_one(),
            _ if streak >= SUSPECT_STREAK => self.replica.doubted.notify_one(),
            Failure::Broken | Failure::Status(_) => {}
        }
    }
}

impl Drop for EngineLease {
    fn drop(&mut self) {
        self.replica.totals.open.fetch_sub(1, Relaxed);
        if !self.has_failed {
            self.replica.totals.failure_streak.store(0, Relaxed);
        }
    }
}
