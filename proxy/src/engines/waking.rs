//! Requests that find a pool at zero replicas. That they wait is what wakes it.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use saltgate_core::{
    catalog::{Endpoint, Model},
    ids::PoolId,
    load::Traffic,
};
use tokio::time::{Instant, sleep};

use super::Engines;

/// Small beside any cold start.
const POLL: Duration = Duration::from_millis(50);

/// One pool's.
#[derive(Default)]
pub struct Porch {
    waking: AtomicU64,
    missed: AtomicU64,
}

impl Porch {
    pub(super) fn report(&self) -> Traffic {
        Traffic { sent: 0, missed: self.missed.swap(0, Relaxed), waking: self.waking.load(Relaxed) }
    }
}

struct Place<'a> {
    porch: &'a Porch,
    is_served: bool,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.porch.missed.fetch_add((!self.is_served).into(), Relaxed);
        self.porch.waking.fetch_sub(1, Relaxed);
    }
}

impl Engines {
    /// None unless the pool scales to zero, and has no engine ready.
    pub fn wake_wait(&self, pool: &PoolId) -> Option<Duration> {
        let table = self.table();
        let is_asleep = !table.in_service(pool).any(|replica| replica.is_ready());
        let wait_ms =
            table.topology.pools.iter().find(|other| other.id == *pool && is_asleep)?.wake_wait_ms?;
        Some(Duration::from_millis(wait_ms.into()))
    }

    /// Returns whether an engine came in time. With the most waiting already, it does not wait.
    pub async fn wake(&self, pool: &PoolId, model: &Model, endpoint: Endpoint) -> bool {
        let Some(site) = self.table().pools.get(pool).map(|(site, _)| site.clone()) else { return false };
        let has_room = site.porch.waking.fetch_add(1, Relaxed) < self.bounds.places as u64;
        let mut place = Place { porch: &site.porch, is_served: false };
        let deadline = Instant::now() + self.wake_wait(pool).filter(|_| has_room).unwrap_or_default();
        while !self.can_serve(pool, model, endpoint) {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(POLL).await;
        }
        place.is_served = true;
        place.is_served
    }
}
