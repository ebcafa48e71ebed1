//! What the relay is given for one request, and what it gives back.

use std::{net::SocketAddr, sync::Arc, time::Instant};

use saltgate_core::{
    ids::RequestId,
    money::Prices,
    usage::{Finish, Outcome, Progress},
};

use super::{Origin, Reuse, fault::Fault};
use crate::{
    admission::{Cutoff, Meter},
    request::{Request, Stamp},
};

/// What the relay needs of a request's meter.
pub trait Metering: Send {
    fn request_id(&self) -> RequestId;
    fn observe(&mut self, progress: Progress);
    fn cutoff(&self) -> Option<Cutoff>;
    fn finish(self: Box<Self>, outcome: Outcome, finish: Option<Finish>);
}

impl Metering for Meter {
    fn request_id(&self) -> RequestId {
        Meter::request_id(self)
    }

    fn observe(&mut self, progress: Progress) {
        Meter::observe(self, progress);
    }

    fn cutoff(&self) -> Option<Cutoff> {
        Meter::cutoff(self)
    }

    fn finish(self: Box<Self>, outcome: Outcome, finish: Option<Finish>) {
        Meter::finish(*self, outcome, finish);
    }
}

/// The router's choice of an engine. The request counts as open on that engine until this is dropped.
pub trait Lease: Send {
    fn address(&self) -> SocketAddr;
    fn origin(&self) -> &Origin;
    fn failed(&mut self, failure: Failure);
}

/// What an engine did wrong. Refusing a bad request is not among these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No connection could be made.
    Unreachable,
    /// The reply was cut short, or could not be read.
    Broken,
    /// An error, as a status or as the code of an event.
    Status(u16),
    TimedOut,
}

pub struct Job<'a> {
    pub meter: Box<dyn Metering>,
    pub request: Arc<Request>,
    pub stamp: Stamp<'a>,
    pub prices: Prices,
    /// Whether to pad the reply against traffic analysis.
    pub padding: bool,
    /// Dropped with the request's body, once no engine will be sent it again.
    pub body_guard: Option<Box<dyn Send + 'a>>,
}

pub struct Served {
    pub reuse: Option<Reuse>,
    /// That of its error, even if a 200 went before. 499 if the client left before it had one.
    pub status: u16,
    pub outcome: Outcome,
    /// A fault in the proxy ended the stream.
    pub panicked: bool,
    pub progress: Progress,
    pub finish: Option<Finish>,
    /// When a stream's first event came.
    pub first_at: Option<Instant>,
    /// Of the error that the client was told.
    pub code: Option<&'static str>,
}

impl Served {
    pub fn panic() -> Self {
        Self { panicked: true, ..Self::new(None, 0, Outcome::Interrupted).after(Some(&Fault::Internal)) }
    }

    pub(super) fn after(self, fault: Option<&Fault>) -> Self {
        match fault.and_then(|fault| Some((fault.status(), fault.code()?))) {
            Some((status, code)) => Self { status, code: Some(code), ..self },
            None => self,
        }
    }

    pub(super) fn new(reuse: Option<Reuse>, status: u16, outcome: Outcome) -> Self {
        let (panicked, progress, finish, first_at, code) = Default::default();
        Self { reuse, status, outcome, panicked, progress, finish, first_at, code }
    }
}
