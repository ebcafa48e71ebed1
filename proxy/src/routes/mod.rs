//! From a request's head to the code that answers it.

mod body;
mod cors;
mod free;
mod headers;
mod inference;
mod models;
mod reply;
mod route;
mod services;
mod trace;
mod turn;
mod uploads;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderValue, header::AUTHORIZATION};
use pingora_core::protocols::http::ServerSession;
use saltgate_core::ids::RequestId;

pub use self::{
    cors::Cors,
    services::{HEALTH, MODES, Services},
};
use self::{
    headers::headers,
    reply::Reply,
    route::{Route, Style},
};
use crate::{
    admission::Caller,
    metrics::Counters,
    occupancy::{Occupancy, Pass},
    refusal::Refusal,
    relay::{Relay, Reuse},
    socket::Socket,
    telemetry::Trip,
};

const MAX_TAG_BYTES: usize = 128;

/// One worker's.
pub struct Handler {
    pub services: Arc<Services>,
    pub relay: Relay,
    pub counters: Arc<Counters>,
    pub occupancy: Arc<Occupancy>,
}

/// Boxed, so that an open stream does not carry room for a reply that it will never make.
type Answering = BoxFuture<'static, Option<Reuse>>;

impl Handler {
    pub async fn handle(&self, mut session: ServerSession, pass: &Pass) -> Option<Reuse> {
        let (head, gate) = (session.req_header(), &self.services.gate);
        if let Some(headers) = self.services.cors.preflight(head) {
            return self.answer(session, Reply { status: 204, headers, json: Vec::new() }).await;
        }
        let Some(route) = Route::of(head.uri.path()) else {
            return self.refuse(session, &Refusal::UnknownRoute, None, None).await;
        };
        if let Some(allowed) = route.disallows(&head.method) {
            let mut reply = self.refusal(&Refusal::MethodNotAllowed, None, None, debug_tag(&session));
            reply.headers.push(("allow", HeaderValue::from_static(allowed)));
            return self.answer(session, reply).await;
        }
        // The key is checked before any of the body is read.
        let caller = || {
            let caller = gate.authenticate(api_key(&session))?;
            pass.recognise().map(|()| caller)
        };
        let reply = match route {
            Route::Inference(endpoint) => match caller() {
                Ok(caller) => return self.infer(session, endpoint, caller).await,
                Err(refusal) => {
                    self.counters.count_trip(&Trip::refused(&refusal), self.services.objectives);
                    Err(refusal)
                }
            },
            // Boxed, or every open stream would carry room for them.
            Route::CountTokens => match caller() {
                Ok(caller) => Box::pin(self.count_tokens(&mut session, &caller)).await,
                Err(refusal) => Err(refusal),
            },
            Route::Account(account) => match (caller(), account.topic(&head.method)) {
                (Ok(caller), topic) => Box::pin(self.inquire(&mut session, &caller, topic)).await,
                (Err(refusal), _) => Err(refusal),
            },
            Route::Models => caller().map(|caller| self.found(models::list(gate, &caller, head).to_string())),
            Route::Model(id) => caller()
                .and_then(|caller| models::retrieve(gate, &caller, id))
                .map(|card| self.found(card.to_string())),
            Route::Health => Ok(Reply { status: 200, headers: Vec::new(), json: HEALTH.into() }),
            Route::Ready => {
                let (status, json) = self.services.readiness();
                Ok(Reply { status, headers: Vec::new(), json: json.into() })
            }
        };
        match reply {
            Ok(reply) => self.answer(session, reply).await,
            Err(refusal) => self.refuse(session, &refusal, None, None).await,
        }
    }

    fn found(&self, json: String) -> Reply {
        let headers = headers(RequestId::at(self.services.gate.now()), None, None);
        Reply { status: 200, headers, json: json.into() }
    }

    /// For a connection whose request's head could not be read.
    pub fn refuse_head(&self, socket: Box<Socket>, refusal: &Refusal) -> BoxFuture<'static, ()> {
        Box::pin(self.refusal(refusal, None, None, None).answer_and_close(socket))
    }

    pub fn refuse(
        &self,
        mut session: ServerSession,
        refusal: &Refusal,
        request_id: Option<RequestId>,
        caller: Option<&Caller>,
    ) -> Answering {
        if *refusal == Refusal::TooManyConnections {
            session.set_keepalive(None);
        }
        let reply = self.refusal(refusal, request_id, caller, debug_tag(&session));
        self.answer(session, reply)
    }

    fn refusal(
        &self,
        refusal: &Refusal,
        request_id: Option<RequestId>,
        caller: Option<&Caller>,
        tag: Option<String>,
    ) -> Reply {
        let gate = &self.services.gate;
        let request_id = request_id.unwrap_or_else(|| RequestId::at(gate.now()));
        self.counters.refused(refusal);
        tracing::debug!(%request_id, client_request_id = tag, code = refusal.code(), "refused");
        Reply::refusal(refusal, headers(request_id, caller.map(|caller| gate.rate_limits(caller)), None))
    }

    fn answer(&self, mut session: ServerSession, mut reply: Reply) -> Answering {
        reply.restyle(Style::of(session.req_header()));
        self.services.cors.add_headers(session.req_header(), &mut reply.headers);
        if self.relay.is_leaving() {
            session.set_keepalive(None);
        }
        Box::pin(reply.answer(session))
    }
}

fn api_key(session: &ServerSession) -> Option<&[u8]> {
    let parts = session.get_header_bytes(AUTHORIZATION).split_at_checked("Bearer ".len());
    let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|(_, token)| token);
    bearer.or_else(|| session.get_header("x-api-key").map(HeaderValue::as_bytes)).map(<[u8]>::trim_ascii)
}

/// A client's own request id, for the log line that ties it to the gateway's. It goes nowhere else.
fn client_tag(session: &ServerSession) -> Option<String> {
    let id = session.get_header("x-request-id").or_else(|| session.get_header("x-client-request-id"))?;
    id.to_str().ok().map(|id| id[..id.len().min(MAX_TAG_BYTES)].to_owned())
}

fn debug_tag(session: &ServerSession) -> Option<String> {
    tracing::enabled!(tracing::Level::DEBUG).then(|| client_tag(session)).flatten()
}
