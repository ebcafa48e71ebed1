//! `POST /v1/chat/completions` and `/v1/completions`: admit, wait if the pool is saturated or asleep, route, relay.

use std::{
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

use futures_util::FutureExt;
use pingora_core::protocols::http::ServerSession;
use saltgate_core::{catalog::Endpoint, ids::RequestId, usage::Outcome};

use super::{
    Handler, body, client_tag,
    headers::{add_notices, headers},
    reply::Reply,
    turn::Wait,
    uploads::Upload,
};
use crate::{
    admission::{Admitted, Caller},
    catalog::Served,
    refusal::Refusal,
    relay::{Client, Job, Reuse},
    request::{Request, Stamp},
};

/// A larger body is parsed on another thread, so that the worker's open streams do not stall behind it.
const INLINE_BODY_BYTES: usize = 256 << 10;

impl Handler {
    pub(super) async fn infer(
        &self,
        mut session: ServerSession,
        endpoint: Endpoint,
        caller: Caller,
    ) -> Option<Reuse> {
        let (began, _open, mut request_id) = (Instant::now(), self.counters.open_request(), None);
        let admitting = AssertUnwindSafe(self.admit(&mut session, endpoint, &caller, &mut request_id));
        let (Admitted { meter, request, served, max_tokens, lowered, .. }, upload, is_asleep) =
            match admitting.catch_unwind().await {
                Ok(Ok(admitted)) => admitted,
                Ok(Err(refusal)) => return self.refuse(session, &refusal, None, Some(&caller)).await,
                Err(_) => {
                    self.counters.panicked();
                    return self.refuse(session, &Refusal::Internal, request_id, Some(&caller)).await;
                }
            };
        let (request_id, tag, model) = (meter.request_id(), client_tag(&session), &served.model);
        let limits = self.services.gate.rate_limits(&caller);
        let mut headers = headers(request_id, Some(limits), lowered.then_some(max_tokens));
        add_notices(&mut headers, model);
        self.services.cors.add_headers(session.req_header(), &mut headers);
        let (mut client, pool) = (Client::new(session, headers).await, served.pool_for(caller.tenant()));
        let wait = if is_asleep {
            Some(Wait::Waking(pool, model))
        } else {
            self.services.engines.saturated(pool).map(Wait::Turn)
        };
        let meter = match wait {
            None => Box::new(meter),
            // Boxed, or every open stream would carry room for a wait.
            Some(wait) => match Box::pin(self.wait(wait, &caller, &request, meter, &mut client)).await {
                Ok(meter) => meter,
                Err(refusal) => {
                    let refusal = refusal?;
                    drop((request, upload));
                    self.note_refusal(&refusal, request_id, tag);
                    if self.relay.is_leaving() {
                        client.close_afterwards();
                    }
                    return Box::pin(Reply::refusal(&refusal, Vec::new()).answer_late(client)).await;
                }
            },
        };
        let engines = self.services.engines.route(pool, model, caller.sender(), &request);
        let job = Job {
            meter,
            padding: caller.settings().padding || request.padding(),
            request,
            stamp: Stamp {
                model: &model.name,
                max_tokens,
                salt: caller.salt(),
                priority: caller.settings().priority,
            },
            body_guard: (!upload.is_free()).then(|| Box::new(upload) as _),
        };
        let (reuse, status, outcome) =
            match AssertUnwindSafe(self.relay.serve(client, job, engines)).catch_unwind().await {
                Ok(served) => {
                    if served.panicked {
                        self.counters.panicked();
                    }
                    (served.reuse, served.status, served.outcome)
                }
                Err(_) => {
                    self.counters.panicked();
                    (None, 500, Outcome::Interrupted)
                }
            };
        let took = began.elapsed();
        self.counters.ended(endpoint, outcome, took);
        tracing::debug!(
            %request_id,
            client_request_id = tag,
            model = &*model.name,
            endpoint = endpoint.as_str(),
            status,
            outcome = outcome.as_str(),
            ?took,
            "served"
        );
        reuse
    }

    /// Sets `request_id` as soon as there is a usage record that a panic's reply should name. Also returns whether
    /// the request's pool has yet to wake.
    async fn admit<'a>(
        &'a self,
        session: &mut ServerSession,
        endpoint: Endpoint,
        caller: &'a Caller,
        request_id: &mut Option<RequestId>,
    ) -> Result<(Admitted, Upload<'a>, bool), Refusal> {
        let (services, _arriving) = (&*self.services, self.counters.arriving_request());
        if self.relay.is_interrupted() {
            return Err(Refusal::ShuttingDown);
        }
        // Only HTTP/2 can have more bodies on their way than there are connections.
        if self.counters.arriving_requests() > self.occupancy.capacity.known {
            return Err(Refusal::Overloaded);
        }
        let _place = self.occupancy.arrive(caller.tenant())?;
        let mut upload = services.uploads.begin(caller.tenant());
        let body = body::read(session, &mut upload, services.body_limit_bytes, services.body_timeout).await?;
        let request = if body.len() <= INLINE_BODY_BYTES {
            Request::parse(endpoint, body)?
        } else {
            let parsed = tokio::task::spawn_blocking(move || Request::parse(endpoint, body)).await;
            parsed.map_err(|_| Refusal::Internal).inspect_err(|_| self.counters.panicked())??
        };
        let is_asleep = AtomicBool::new(false);
        let has_engine = |served: &Served| {
            let pool = served.pool_for(caller.tenant());
            let can_serve = || services.engines.can_serve(pool, &served.model, endpoint);
            // Asked twice, since an engine may become ready in between.
            can_serve()
                || services.engines.wake_wait(pool).inspect(|_| is_asleep.store(true, Relaxed)).is_some()
                || can_serve()
        };
        let admitted = services.gate.admit(caller, request, has_engine).await?;
        if admitted.counted {
            self.counters.counted_prompt();
        }
        *request_id = Some(admitted.meter.request_id());
        #[cfg(debug_assertions)]
        if session.get_header("x-saltgate-debug-panic").is_some() {
            // As bad as a panic can be: its message quotes the prompt and the salt.
            let (mut upstream, salt) = (Vec::new(), caller.salt());
            admitted
                .request
                .write_upstream(&Stamp { model: "", max_tokens: 1, salt, priority: 0 }, &mut upstream);
            panic!("{}", String::from_utf8_lossy(&upstream));
        }
        Ok((admitted, upload, is_asleep.into_inner()))
    }
}
