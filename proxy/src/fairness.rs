//! The line in which requests wait while their pool is saturated.
//!
//! Until control says that it is, a request reads one flag and touches nothing else here. From then on workers
//! share a lock, at a rate that the engines limit.

pub mod queue;
mod tab;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use saltgate_core::{
    catalog::Tenant,
    ids::TenantId,
    load::{OUTPUT_SERVICE, TenantLoad, Terms},
    usage::Progress,
};
use tokio::sync::oneshot;

use self::queue::{Exit, Queue};
pub use self::{
    queue::{Bounds, Totals},
    tab::{Grant, Size},
};
use crate::request::Request;

/// Until the engine has counted a prompt, this many bytes of body are taken for a token.
const BYTES_PER_TOKEN: usize = 4;

/// None for a request that is shed.
type Verdict = Option<Turn>;

pub struct Line {
    is_saturated: AtomicBool,
    wait: Duration,
    queue: Mutex<Queue<oneshot::Sender<Verdict>>>,
}

impl Line {
    pub fn new(bounds: Bounds) -> Arc<Self> {
        let wait = Duration::from_millis(bounds.wait_ms);
        Arc::new(Self { is_saturated: false.into(), wait, queue: Mutex::new(Queue::new(bounds)) })
    }

    pub fn is_saturated(&self) -> bool {
        self.is_saturated.load(Relaxed)
    }

    /// None if the request is shed. Dropping the future leaves the line.
    pub async fn wait(self: &Arc<Self>, tenant: &Tenant, request: &Request) -> Verdict {
        let (sender, mut verdict) = oneshot::channel();
        let unseen_choices =
            if request.stream() { 0 } else { i64::from(request.prompts()) * i64::from(request.n()) };
        let size = Size { prompt_tokens: (request.body_len() / BYTES_PER_TOKEN) as i64, unseen_choices };
        let number = self.with(|queue| queue.join(tenant, size, sender));
        if let Ok(at_once) = verdict.try_recv() {
            return at_once;
        }
        let mut place = Place { line: self, tenant: &tenant.id, number, exit: Exit::Left };
        if let Ok(verdict) = tokio::time::timeout(self.wait, &mut verdict).await {
            return verdict.ok().flatten();
        }
        place.exit = Exit::Shed;
        drop(place);
        // Its turn may have come just now.
        verdict.await.ok().flatten()
    }

    /// A request has left its engine.
    pub fn release(self: &Arc<Self>) {
        if self.is_saturated() {
            self.with(Queue::release);
        }
    }

    /// Takes control's new terms. Returns what to report: the tenants, and the spare places.
    pub fn follow(self: &Arc<Self>, terms: Option<Terms>, now_ms: u64) -> (Vec<TenantLoad>, f64) {
        self.with(|queue| {
            self.is_saturated.store(terms.is_some(), Relaxed);
            queue.follow(terms, now_ms)
        })
    }

    /// Lets every request go, and keeps what there is to report.
    pub fn open(self: &Arc<Self>) {
        self.with(|queue| {
            self.is_saturated.store(false, Relaxed);
            queue.open();
        });
    }

    pub fn totals(&self) -> Totals {
        self.queue.lock().totals()
    }

    /// Verdicts go out after the lock is released, since a turn that nobody takes comes back for it.
    fn with<T>(self: &Arc<Self>, change: impl FnOnce(&mut Queue<oneshot::Sender<Verdict>>) -> T) -> T {
        let (result, decided) = {
            let mut queue = self.queue.lock();
            (change(&mut queue), queue.take_decided())
        };
        for (sender, grant) in decided {
            drop(sender.send(grant.map(|grant| Turn { line: self.clone(), grant, is_taken: false })));
        }
        result
    }
}

struct Place<'a> {
    line: &'a Arc<Line>,
    tenant: &'a TenantId,
    number: u64,
    exit: Exit,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.line.with(|queue| queue.leave(self.tenant, self.number, self.exit));
    }
}

/// A request's right to go to the pool. It counts what the request is served against its tenant.
pub struct Turn {
    line: Arc<Line>,
    grant: Grant,
    is_taken: bool,
}

impl Turn {
    /// The request goes to an engine, whose lease will give its place back.
    pub fn take(&mut self) {
        self.is_taken = true;
    }

    pub fn observe(&mut self, progress: Progress) {
        self.begin();
        if progress.prompt > 0 {
            self.grant.charge(i64::from(progress.prompt) + OUTPUT_SERVICE * i64::from(progress.completion));
        }
    }

    fn begin(&mut self) {
        if !self.grant.has_begun() {
            self.line.with(|queue| queue.begin(&mut self.grant));
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.begin();
        if !self.is_taken {
            self.grant.charge(0);
            self.line.release();
        }
    }
}
