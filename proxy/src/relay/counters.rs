//! What one worker's relay has done, for the metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Driver;

#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    streams: [AtomicU64; 2],
    frames: [AtomicU64; 2],
    retries: AtomicU64,
    buffer_shortages: AtomicU64,
}

impl Counters {
    /// Streams that reached their first event, by the driver chosen for the rest.
    pub fn streams(&self) -> [(&'static str, u64); 2] {
        by_driver(&self.streams)
    }

    /// The engine's events, by the driver that read them. The Pingora loop reads each stream's first.
    pub fn frames(&self) -> [(&'static str, u64); 2] {
        by_driver(&self.frames)
    }

    /// Requests sent again, on a fresh connection or to the next engine.
    pub fn retries(&self) -> u64 {
        self.retries.load(Relaxed)
    }

    /// Reads that found every buffer of the pump in use, and were made again.
    pub fn buffer_shortages(&self) -> u64 {
        self.buffer_shortages.load(Relaxed)
    }

    pub(super) fn count_buffer_shortage(&self) {
        self.buffer_shortages.fetch_add(1, Relaxed);
    }

    pub(super) fn count_stream(&self, driver: Driver) {
        self.streams[driver as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_frames(&self, driver: Driver, frames: u64) {
        self.frames[driver as usize].fetch_add(frames, Relaxed);
    }

    pub(super) fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }
}

fn by_driver(counts: &[AtomicU64; 2]) -> [(&'static str, u64); 2] {
    Driver::ALL.map(|driver| (driver.as_str(), counts[driver as usize].load(Relaxed)))
}
