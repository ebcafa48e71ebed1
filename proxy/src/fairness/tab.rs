//! The service that one tenant's open requests have had, which they count without the queue's lock.

use std::sync::{
    Arc,
    atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
};

#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// A guess, until the engine has counted them.
    pub prompt_tokens: i64,
    /// The choices of a reply that is not streamed, which shows nothing until its end. 0 for a stream.
    pub unseen_choices: i64,
}

#[derive(Default)]
pub struct Tab {
    /// Since the last report.
    service: AtomicI64,
    open: AtomicU64,
    unseen_choices: AtomicI64,
    /// What one such choice has been presumed to get, since the tab was opened.
    presumed: AtomicI64,
}

/// One request that may go, and is open until this is dropped.
pub struct Grant {
    tab: Arc<Tab>,
    charged: i64,
    /// Its unseen choices, and `Tab::presumed` when `charged` last took them in.
    unseen: (i64, i64),
    /// Until its first event: the time under which the queue counts its prompt, and the tokens.
    pub(super) unbegun: Option<(u64, i64)>,
}

impl Tab {
    pub fn service(&self) -> i64 {
        self.service.load(Relaxed)
    }

    pub fn open(&self) -> u64 {
        self.open.load(Relaxed)
    }

    /// The service since the last call, with `presumed` for each choice that cannot be seen. Otherwise a client that
    /// left before the end would have had the engine for nothing.
    pub fn settle(&self, presumed: i64) -> i64 {
        self.presumed.fetch_add(presumed, Relaxed);
        self.service.swap(0, Relaxed) + presumed * self.unseen_choices.load(Relaxed)
    }

    pub fn grant(self: &Arc<Self>, size: Size) -> Grant {
        self.open.fetch_add(1, Relaxed);
        self.unseen_choices.fetch_add(size.unseen_choices, Relaxed);
        let unseen = (size.unseen_choices, self.presumed.load(Relaxed));
        let mut grant = Grant { tab: self.clone(), charged: 0, unseen, unbegun: None };
        grant.charge(size.prompt_tokens);
        grant
    }
}

impl Grant {
    pub fn has_begun(&self) -> bool {
        self.unbegun.is_none()
    }

    /// Makes the request's service so far this much in all.
    pub fn charge(&mut self, service: i64) {
        let ((choices, then), now) = (self.unseen, self.tab.presumed.load(Relaxed));
        self.tab.service.fetch_add(service - self.charged - choices * (now - then), Relaxed);
        (self.charged, self.unseen.1) = (service, now);
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.tab.open.fetch_sub(1, Relaxed);
        self.tab.unseen_choices.fetch_sub(self.unseen.0, Relaxed);
    }
}
