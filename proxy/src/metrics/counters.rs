//! What one worker counts. Only that worker writes, so no cache line moves between cores until a scrape.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use saltgate_core::{catalog::Endpoint, usage::Outcome};

use super::service::{DURATION_BUCKETS_MS, Service};
use crate::{
    refusal::Refusal,
    telemetry::{Objectives, Trip},
};

#[derive(Default)]
#[repr(align(128))]
pub struct Counters {
    pub(super) connections: AtomicU64,
    pub(super) open_connections: AtomicU64,
    pub(super) open_requests: AtomicU64,
    pub(super) arriving_requests: AtomicU64,
    pub(super) counted_prompts: AtomicU64,
    pub(super) panics: AtomicU64,
    /// Indexed by the two enums' discriminants.
    pub(super) requests: [[AtomicU64; Outcome::ALL.len()]; Endpoint::ALL.len()],
    pub(super) service: Mutex<Service>,
    /// By code, of which there are finitely many.
    pub(super) refusals: Mutex<BTreeMap<&'static str, u64>>,
}

/// Counts in a gauge until dropped.
pub struct Open<'a>(&'a AtomicU64);

impl<'a> Open<'a> {
    pub fn new(gauge: &'a AtomicU64) -> Self {
        gauge.fetch_add(1, Relaxed);
        Self(gauge)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Counters {
    pub fn open_connection(&self) -> Open<'_> {
        self.connections.fetch_add(1, Relaxed);
        Open::new(&self.open_connections)
    }

    pub fn open_request(&self) -> Open<'_> {
        Open::new(&self.open_requests)
    }

    /// A request that is not yet the relay's: its body is on its way, or control is deciding on it.
    pub fn arriving_request(&self) -> Open<'_> {
        Open::new(&self.arriving_requests)
    }

    pub fn open_connections(&self) -> u64 {
        self.open_connections.load(Relaxed)
    }

    pub fn open_requests(&self) -> u64 {
        self.open_requests.load(Relaxed)
    }

    pub fn arriving_requests(&self) -> u64 {
        self.arriving_requests.load(Relaxed)
    }

    pub fn ended(&self, endpoint: Endpoint, outcome: Outcome, took: Duration) {
        self.requests[endpoint as usize][outcome as usize].fetch_add(1, Relaxed);
        self.service.lock().durations.observe(&DURATION_BUCKETS_MS, took);
    }

    pub fn count_trip(&self, trip: &Trip<'_>, objectives: Objectives) {
        self.service.lock().observe(trip, objectives);
    }

    pub fn refused(&self, refusal: &Refusal) {
        *self.refusals.lock().entry(refusal.code()).or_default() += 1;
    }

    pub fn counted_prompt(&self) {
        self.counted_prompts.fetch_add(1, Relaxed);
    }

    pub fn panicked(&self) {
        self.panics.fetch_add(1, Relaxed);
    }
}
