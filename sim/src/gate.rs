//! Where held requests wait for a release.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};

use foldhash::HashMap;

#[derive(Default)]
pub struct Gate {
    paused: Cell<bool>,
    /// By connection, each of which has at most one request.
    waiting: RefCell<HashMap<u64, Waker>>,
}

impl Gate {
    pub fn pause(&self) {
        self.paused.set(true);
    }

    pub fn is_paused(&self) -> bool {
        self.paused.get()
    }

    pub fn held(&self) -> usize {
        self.waiting.borrow().len()
    }

    pub fn release(&self) {
        self.paused.set(false);
        self.waiting.take().into_values().for_each(Waker::wake);
    }

    /// Returns after the next release.
    pub async fn wait(&self, connection: u64) {
        let _place = Place { gate: self, connection };
        self.waiting.borrow_mut().insert(connection, Waker::noop().clone());
        poll_fn(|cx| match self.waiting.borrow_mut().get_mut(&connection) {
            Some(waker) => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
    }
}

/// Gives up the place of a request whose client left while it waited.
struct Place<'a> {
    gate: &'a Gate,
    connection: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.gate.waiting.borrow_mut().remove(&self.connection);
    }
}
