//! A bound on the memory of requests that are not yet admitted, which no tenant's limit covers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::refusal::Refusal;

/// A body counts only for what it has beyond this. So the usual request touches no shared counter, and is
/// served however many large ones are on their way.
const FREE_BYTES: usize = 64 << 10;

pub struct Uploads {
    left_bytes: AtomicUsize,
}

/// One body's part, until dropped.
pub struct Upload<'a> {
    uploads: &'a Uploads,
    bytes: usize,
}

impl Uploads {
    pub fn new(limit_bytes: usize) -> Self {
        Self { left_bytes: limit_bytes.into() }
    }

    pub fn begin(&self) -> Upload<'_> {
        Upload { uploads: self, bytes: 0 }
    }
}

impl Upload<'_> {
    /// Refuses rather than waits: bodies that each hold a part would wait for each other.
    pub fn grow_to(&mut self, body_bytes: usize) -> Result<(), Refusal> {
        let more = body_bytes.saturating_sub(FREE_BYTES + self.bytes);
        if more > 0 {
            let taken = self.uploads.left_bytes.try_update(Relaxed, Relaxed, |left| left.checked_sub(more));
            taken.map_err(|_| Refusal::Overloaded)?;
            self.bytes += more;
        }
        Ok(())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.uploads.left_bytes.fetch_add(self.bytes, Relaxed);
        }
    }
}
