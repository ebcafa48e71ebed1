//! A request's body: read whole, within a size and a time.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderName, Version,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING},
};
use pingora_core::protocols::http::ServerSession;
use tokio::time::timeout;

use super::uploads::Upload;
use crate::refusal::Refusal;

/// Up to this size, reading a refused body costs less than the client's next connection would.
const SKIPPABLE_BYTES: u64 = 64 << 10;

/// Memory grows with what has arrived, never with what the client says that it will send.
pub async fn read(
    session: &mut ServerSession,
    upload: &mut Upload<'_>,
    limit_bytes: usize,
    within: Duration,
) -> Result<Bytes, Refusal> {
    if !has_only(session, CONTENT_ENCODING, b"identity") || !has_only(session, TRANSFER_ENCODING, b"chunked")
    {
        return Err(Refusal::UnsupportedEncoding);
    }
    if declared_bytes(session).is_some_and(|bytes| bytes > limit_bytes as u64) {
        return Err(Refusal::BodyTooLarge { limit_bytes });
    }
    let body =
        timeout(within, collect(session, upload, limit_bytes)).await.unwrap_or(Err(Refusal::BodyTimeout));
    // Pingora counts a malformed body as done, and would read the rest of it as another request.
    body.inspect_err(|_| session.set_keepalive(None))
}

async fn collect(
    session: &mut ServerSession,
    upload: &mut Upload<'_>,
    limit_bytes: usize,
) -> Result<Bytes, Refusal> {
    let broken = |_| Refusal::Invalid {
        param: None,
        message: "The body ended early, or its chunked encoding is malformed.".to_owned(),
    };
    if awaits_continue(session) {
        // Pingora would take this for a reply that came before the body, and close the connection afterwards.
        session.set_close_on_response_before_downstream_finish(false);
        session.write_continue_response().await.map_err(broken)?;
    }
    let mut body = Vec::new();
    while let Some(chunk) = session.read_request_body().await.map_err(broken)? {
        if body.len() + chunk.len() > limit_bytes {
            return Err(Refusal::BodyTooLarge { limit_bytes });
        }
        upload.grow_to(body.len() + chunk.len())?;
        if body.is_empty() && session.is_body_done() {
            return Ok(chunk);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// Whether the unread rest of the body is small and on its way, so that the connection is worth keeping.
pub fn is_skippable(session: &ServerSession) -> bool {
    let is_small = declared_bytes(session).is_some_and(|bytes| bytes <= SKIPPABLE_BYTES);
    is_small && !session.is_http2() && !awaits_continue(session)
}

fn declared_bytes(session: &ServerSession) -> Option<u64> {
    session.get_header(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

fn awaits_continue(session: &ServerSession) -> bool {
    session.get_header_bytes(EXPECT).eq_ignore_ascii_case(b"100-continue")
        && session.req_header().version != Version::HTTP_10
}

fn has_only(session: &ServerSession, name: HeaderName, coding: &[u8]) -> bool {
    let mut values = session.req_header().headers.get_all(name).into_iter();
    values.all(|value| value.is_empty() || value.as_bytes().eq_ignore_ascii_case(coding))
}
