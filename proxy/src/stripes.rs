//! A copy of a value for each worker, so that what every request touches is on no other core's cache line.

use std::{cell::Cell, num::NonZero, sync::LazyLock, thread};

const MAX_STRIPES: usize = 64;

static STRIPES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(MAX_STRIPES));

thread_local! {
    static OWN: Cell<usize> = const { Cell::new(0) };
}

/// Gives this thread the stripe of a worker. Call it before the thread is pinned. Other threads use the first.
pub fn adopt(worker: usize) {
    OWN.set(worker % *STRIPES);
}

pub struct Striped<T>(Box<[T]>);

impl<T> Striped<T> {
    pub fn new(make: impl FnMut() -> T) -> Self {
        Self(std::iter::repeat_with(make).take(*STRIPES).collect())
    }

    pub fn own(&self) -> &T {
        &self.0[OWN.get()]
    }

    pub fn all(&self) -> &[T] {
        &self.0
    }
}
