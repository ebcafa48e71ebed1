//! What is learnt of an inference request on its way, and who is told of it at its end.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use pingora_core::protocols::http::ServerSession;
use saltgate_core::{catalog::Endpoint, ids::RequestId};

use super::{Handler, client_tag};
use crate::{
    admission::Caller,
    catalog::Served,
    telemetry::{Parent, Trip},
};

pub struct Trace {
    pub endpoint: Endpoint,
    /// Its head's time, until its body has come.
    pub arrived: Instant,
    /// Set as soon as there is a usage record that a panic's reply should name.
    pub request_id: Option<RequestId>,
    pub served: OnceLock<Arc<Served>>,
    /// Set if the request is to be logged, or to have a span. Boxed, since few are.
    tag: Option<Box<Option<String>>>,
    parent: Option<Box<Option<Parent>>>,
}

impl Handler {
    pub(super) fn trace(&self, session: &ServerSession, endpoint: Endpoint, arrived: Instant) -> Trace {
        let is_logged = self.services.log_requests || tracing::enabled!(tracing::Level::DEBUG);
        let is_sampled = self.services.spans.as_ref().is_some_and(|spans| spans.samples());
        Trace {
            endpoint,
            arrived,
            request_id: None,
            served: OnceLock::new(),
            tag: is_logged.then(|| client_tag(session).into()),
            parent: is_sampled.then(|| Parent::read(session.get_header_bytes("traceparent")).into()),
        }
    }

    pub(super) fn report(&self, request_id: RequestId, trace: &Trace, caller: &Caller, trip: Trip<'_>) {
        let served = trace.served.get();
        let trip = Trip {
            pool: served.map(|served| served.pool_for(caller.tenant()).as_str()),
            tier: Some(&caller.settings().tier),
            model: served.map(|served| &*served.model.name),
            took: trace.arrived.elapsed(),
            ..trip
        };
        self.counters.count_trip(&trip, self.services.objectives);
        if let Some(tag) = &trace.tag {
            trip.log(request_id, trace.endpoint, caller, tag.as_deref());
        }
        if let Some((spans, parent)) = self.services.spans.as_ref().zip(trace.parent.as_deref()) {
            spans.record(request_id, trace.endpoint, *parent, &trip);
        }
    }
}
