//! From a request's head to the code that answers it.

mod body;
mod cors;
mod headers;
mod inference;
mod models;
mod reply;
mod services;
mod turn;
mod uploads;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, header::AUTHORIZATION};
use pingora_core::protocols::http::ServerSession;
use saltgate_core::{catalog::Endpoint, ids::RequestId};
use serde_json::Value;
use tracing::Level;

pub use self::{
    cors::Cors,
    services::{HEALTH, MODES, Services},
};
use self::{headers::headers, reply::Reply};
use crate::{
    admission::Caller,
    metrics::Counters,
    occupancy::{Occupancy, Pass},
    refusal::Refusal,
    relay::{Relay, Reuse},
    socket::Socket,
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

#[derive(Clone, Copy)]
enum Route<'a> {
    Inference(Endpoint),
    Models,
    Model(&'a str),
    Health,
    Ready,
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Option<Self> {
        match path {
            "/v1/models" | "/v1/models/" => Some(Self::Models),
            "/health" => Some(Self::Health),
            "/ready" => Some(Self::Ready),
            _ => (Endpoint::GENERATING
                .into_iter()
                .find(|endpoint| endpoint.path() == path)
                .map(Self::Inference))
            .or_else(|| path.strip_prefix("/v1/models/").map(Self::Model)),
        }
    }

    /// The value of `Allow`, if `method` is not in it.
    fn disallows(self, method: &Method) -> Option<&'static str> {
        match self {
            Self::Inference(_) => (method != Method::POST).then_some("POST"),
            _ => (method != Method::GET && method != Method::HEAD).then_some("GET, HEAD"),
        }
    }
}

impl Handler {
    pub async fn handle(&self, session: ServerSession, pass: &Pass) -> Option<Reuse> {
        let (head, gate) = (session.req_header(), &self.services.gate);
        if let Some(headers) = self.services.cors.preflight(head) {
            return self.answer(session, Reply { status: 204, headers, json: Vec::new() }).await;
        }
        let Some(route) = Route::of(head.uri.path()) else {
            return self.refuse(session, &Refusal::UnknownRoute, None, None).await;
        };
        if let Some(allowed) = route.disallows(&head.method) {
            let mut reply = self.refusal(&Refusal::MethodNotAllowed, None, None, client_tag(&session));
            reply.headers.push(("allow", HeaderValue::from_static(allowed)));
            return self.answer(session, reply).await;
        }
        // The key is checked before any of the body is read.
        let caller = || {
            let caller = gate.authenticate(bearer_token(session.get_header_bytes(AUTHORIZATION)))?;
            pass.recognise().map(|()| caller)
        };
        let found = |json: Value| Reply {
            status: 200,
            headers: headers(RequestId::at(gate.now()), None, None),
            json: json.to_string().into(),
        };
        let reply = match route {
            Route::Inference(endpoint) => match caller() {
                Ok(caller) => return self.infer(session, endpoint, caller).await,
                Err(refusal) => Err(refusal),
            },
            Route::Models => caller().map(|caller| found(models::list(gate, &caller))),
            Route::Model(id) => caller().and_then(|caller| models::retrieve(gate, &caller, id)).map(found),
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
        let reply = self.refusal(refusal, request_id, caller, client_tag(&session));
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
        self.note_refusal(refusal, request_id, tag);
        Reply::refusal(refusal, headers(request_id, caller.map(|caller| gate.rate_limits(caller)), None))
    }

    fn note_refusal(&self, refusal: &Refusal, request_id: RequestId, tag: Option<String>) {
        self.counters.refused(refusal);
        tracing::debug!(%request_id, client_request_id = tag, code = refusal.code(), "refused");
    }

    fn answer(&self, mut session: ServerSession, mut reply: Reply) -> Answering {
        self.services.cors.add_headers(session.req_header(), &mut reply.headers);
        if self.relay.is_leaving() {
            session.set_keepalive(None);
        }
        Box::pin(reply.answer(session))
    }
}

fn bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// A client's own request id, for the log line that ties it to the gateway's. It goes nowhere else.
fn client_tag(session: &ServerSession) -> Option<String> {
    if !tracing::enabled!(Level::DEBUG) {
        return None;
    }
    let id = session.get_header("x-request-id").or_else(|| session.get_header("x-client-request-id"))?;
    id.to_str().ok().map(|id| id[..id.len().min(MAX_TAG_BYTES)].to_owned())
}
