//! Every route that runs a model: admit, wait if the pool is saturated or asleep, route, relay.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use bytes::Bytes;
use futures_util::FutureExt;
use pingora_core::protocols::http::ServerSession;
use saltgate_core::{catalog::Endpoint, ids::RequestId, usage::Outcome};

use super::{
    Handler, body,
    headers::{add_anthropic_id, add_notices, headers},
    reply::Reply,
    route::Style,
    trace::Trace,
    turn::Wait,
    uploads::Upload,
};
use crate::{
    admission::{Admitted, Caller},
    catalog::Served,
    refusal::Refusal,
    relay::{self, Client, Job, Reuse},
    request::{Request, Stamp},
    telemetry::Trip,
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
        let (began, _open) = (Instant::now(), self.counters.open_request());
        let mut trace = self.trace(&session, endpoint, began);
        let admitted = AssertUnwindSafe(self.admit(&mut session, &caller, &mut trace)).catch_unwind().await;
        let admitted = admitted.unwrap_or_else(|_| {
            self.counters.panicked();
            Err(Refusal::Internal)
        });
        let (Admitted { meter, request, served, prices, max_tokens, lowered, .. }, upload, is_asleep) =
            match admitted {
                Ok(admitted) => admitted,
                Err(refusal) => {
                    let request_id =
                        trace.request_id.unwrap_or_else(|| RequestId::at(self.services.gate.now()));
                    self.report(request_id, &trace, &caller, Trip::refused(&refusal));
                    return self.refuse(session, &refusal, Some(request_id), Some(&caller)).await;
                }
            };
        let (request_id, model, fanout) = (meter.request_id(), &served.model, request.fanout());
        let streamed = request.stream();
        let limits = self.services.gate.rate_limits(&caller);
        let mut headers = headers(request_id, Some(limits), lowered.then_some(max_tokens));
        add_notices(&mut headers, model);
        if endpoint == Endpoint::Messages {
            add_anthropic_id(&mut headers);
        }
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
                Err(None) => {
                    let trip =
                        Trip { status: 499, outcome: Some(Outcome::ClientLeft), streamed, ..Trip::default() };
                    self.report(request_id, &trace, &caller, trip);
                    return None;
                }
                Err(Some(refusal)) => {
                    drop((request, upload));
                    self.counters.refused(&refusal);
                    self.report(request_id, &trace, &caller, Trip::refused(&refusal));
                    if self.relay.is_leaving() {
                        client.close_afterwards();
                    }
                    let mut reply = Reply::refusal(&refusal, Vec::new());
                    reply.restyle(Style::of_endpoint(endpoint));
                    return Box::pin(reply.answer_late(client)).await;
                }
            },
        };
        let engines = self.services.engines.route(pool, model, caller.sender(), &request);
        let job = Job {
            meter,
            prices,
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
        let relayed = AssertUnwindSafe(self.relay.serve(client, job, engines)).catch_unwind().await;
        let relay::Served { reuse, status, outcome, panicked, progress, finish, first_at, code } =
            relayed.unwrap_or_else(|_| relay::Served::panic());
        if panicked {
            self.counters.panicked();
        }
        self.counters.ended(endpoint, outcome, began.elapsed());
        let (outcome, tokens, ttft) =
            (Some(outcome), progress.tokens(), first_at.map(|at| at - trace.arrived));
        let trip = Trip {
            status,
            code,
            outcome,
            finish,
            tokens,
            streamed,
            fanout,
            max_tokens,
            ttft,
            ..Trip::default()
        };
        self.report(request_id, &trace, &caller, trip);
        reuse
    }

    /// Reads the body, and has `parse` check it.
    pub(super) async fn receive<'a>(
        &'a self,
        session: &mut ServerSession,
        caller: &'a Caller,
        parse: impl FnOnce(Bytes) -> Result<Request, Refusal> + Send + 'static,
    ) -> Result<(Request, Upload<'a>), Refusal> {
        let services = &*self.services;
        let mut upload = services.uploads.begin(caller.tenant());
        let body = body::read(session, &mut upload, services.body_limit_bytes, services.body_timeout).await?;
        if body.len() <= INLINE_BODY_BYTES {
            return Ok((parse(body)?.with_salted_images(caller.salt()), upload));
        }
        let caller = caller.clone();
        let parsed = tokio::task::spawn_blocking(move || {
            parse(body).map(|request| request.with_salted_images(caller.salt()))
        });
        Ok((parsed.await.map_err(|_| Refusal::Internal).inspect_err(|_| self.counters.panicked())??, upload))
    }

    /// Also returns whether the request's pool has yet to wake.
    async fn admit<'a>(
        &'a self,
        session: &mut ServerSession,
        caller: &'a Caller,
        trace: &mut Trace,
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
        let endpoint = trace.endpoint;
        let (request, upload) =
            self.receive(session, caller, move |body| Request::parse(endpoint, body)).await?;
        trace.arrived = Instant::now();
        let is_asleep = AtomicBool::new(false);
        let has_engine = |served: &Arc<Served>| {
            trace.served.get_or_init(|| served.clone());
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
        trace.request_id = Some(admitted.meter.request_id());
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
