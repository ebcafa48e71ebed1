//! How many connections one worker keeps, and which of them makes way for a new one.
//!
//! A connection is a stranger's until it shows a valid key. Strangers have room of their own, in which the
//! oldest makes way, so no number of them keeps a tenant out. `Notify` wakes its waiters in order, and so
//! serves as each queue.

use std::{
    future::pending,
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::fast::FixedState;
use saltgate_core::ids::TenantId;
use tokio::sync::Notify;

use crate::{metrics::Open, refusal::Refusal};

/// How long an evicted connection has for its refusal.
const NOTICE: Duration = Duration::from_millis(100);
/// For the spool, the sync link, health checks and the like.
const OWN_FILES: u64 = 256;
const TENANT_BUCKETS: usize = 1024;
const LEAST_ARRIVALS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub known: u64,
    pub strangers: u64,
}

impl Capacity {
    /// Lowered to fit a limit on open files. A known connection needs a second one, to its engine.
    pub fn within(self, files: u64) -> Self {
        let strangers = self.strangers.min(files / 8);
        Self { known: self.known.min(files.saturating_sub(strangers + OWN_FILES) / 2).max(1), strangers }
    }

    pub fn shared_by(self, workers: usize) -> Self {
        let share = |total: u64| total.div_ceil(workers as u64);
        Self { known: share(self.known), strangers: share(self.strangers) }
    }
}

pub struct Occupancy {
    pub capacity: Capacity,
    known: AtomicU64,
    strangers: AtomicU64,
    /// Known connections between two requests.
    idle: AtomicU64,
    oldest_stranger: Notify,
    longest_idle: Notify,
    /// Requests that are not admitted yet, by a hash of their tenant.
    arriving: [AtomicU64; TENANT_BUCKETS],
}

/// One connection's place, until dropped.
pub struct Pass {
    occupancy: Arc<Occupancy>,
    is_known: AtomicBool,
    recognised: Notify,
    evicted: Notify,
}

impl Occupancy {
    pub fn new(capacity: Capacity) -> Arc<Self> {
        let (known, strangers, idle, oldest_stranger, longest_idle) = Default::default();
        let arriving = std::array::from_fn(|_| AtomicU64::new(0));
        Arc::new(Self { capacity, known, strangers, idle, oldest_stranger, longest_idle, arriving })
    }

    pub fn enter(self: &Arc<Self>) -> Pass {
        if self.strangers.fetch_add(1, Relaxed) >= self.capacity.strangers {
            self.oldest_stranger.notify_one();
        }
        let (is_known, recognised, evicted) = Default::default();
        Pass { occupancy: self.clone(), is_known, recognised, evicted }
    }

    /// A request whose body is on its way counts against no limit of its tenant's, so it has one here.
    pub fn arrive(&self, tenant: &TenantId) -> Result<Open<'_>, Refusal> {
        let count = &self.arriving[FixedState::default().hash_one(tenant) as usize % TENANT_BUCKETS];
        let has_room = count.load(Relaxed) < (self.capacity.known / 4).max(LEAST_ARRIVALS);
        has_room.then(|| Open::new(count)).ok_or(Refusal::Overloaded)
    }

    /// Closes a connection that serves no request, if there is one.
    pub fn make_room(&self) {
        if !self.evict_idle() && self.strangers.load(Relaxed) > 0 {
            self.oldest_stranger.notify_one();
        }
    }

    fn evict_idle(&self) -> bool {
        let found = self.idle.load(Relaxed) > 0;
        if found {
            self.longest_idle.notify_one();
        }
        found
    }
}

impl Pass {
    pub fn is_known(&self) -> bool {
        self.is_known.load(Relaxed)
    }

    /// The connection has shown a valid key.
    pub fn recognise(&self) -> Result<(), Refusal> {
        let occupancy = &*self.occupancy;
        if self.is_known() {
            return Ok(());
        }
        if occupancy.known.load(Relaxed) >= occupancy.capacity.known && !occupancy.evict_idle() {
            return Err(Refusal::TooManyConnections);
        }
        self.is_known.store(true, Relaxed);
        occupancy.strangers.fetch_sub(1, Relaxed);
        occupancy.known.fetch_add(1, Relaxed);
        self.recognised.notify_one();
        Ok(())
    }

    /// Returns when a stranger's connection must be dropped, whatever it is doing. Poll it from the start.
    pub async fn expulsion(&self) {
        tokio::select! {
            biased;
            () = self.recognised.notified() => return pending().await,
            () = self.occupancy.oldest_stranger.notified() => self.evicted.notify_one(),
        }
        tokio::select! {
            biased;
            () = self.recognised.notified() => pending().await,
            () = tokio::time::sleep(NOTICE) => {}
        }
    }

    /// For a connection that waits for a request's head. Returns when it should make way.
    pub async fn eviction(&self) {
        if self.is_known() {
            let _idle = Open::new(&self.occupancy.idle);
            self.occupancy.longest_idle.notified().await;
        } else {
            self.evicted.notified().await;
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let count = if *self.is_known.get_mut() { &self.occupancy.known } else { &self.occupancy.strangers };
        count.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_fits_the_limit_on_files() {
        let wanted = Capacity { known: 100_000, strangers: 4096 };
        assert_eq!(wanted.within(1 << 20), wanted);
        assert_eq!(wanted.within(20_000), Capacity { known: 8622, strangers: 2500 });
        assert_eq!(wanted.within(1024).shared_by(3), Capacity { known: 107, strangers: 43 });
    }
}
