//! The client's side of a request, over either version of HTTP.
//!
//! HTTP/1 is written to the raw stream, so that a head and the first bytes after it leave in one packet, and
//! so that the pump can carry on where the Pingora loop stopped.

use std::{io, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderValue, StatusCode, Version};
use pingora_core::protocols::http::{ServerSession, date::get_cached_date};
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::io::AsyncWriteExt;

use super::frames::Framing;
use crate::socket::Socket;

/// How much a client may send ahead of a reply's end and still keep its connection.
const MAX_EARLY_BYTES: usize = 64 << 10;
/// Resetting an HTTP/2 stream discards what either end has queued on it, the error event included.
const RESET_DELAY: Duration = Duration::from_millis(200);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub type Headers = Vec<(&'static str, HeaderValue)>;

/// An HTTP/1 connection that can carry another request.
pub struct Reuse {
    pub socket: Box<Socket>,
    /// The start of that request.
    pub early: BytesMut,
}

pub struct Client {
    connection: Connection,
    headers: Headers,
    status: Option<u16>,
}

enum Connection {
    Http1(Http1),
    Http2(Box<ServerSession>),
    Lost,
}

struct Http1 {
    /// Absent while the pump has it.
    socket: Option<Box<Socket>>,
    framing: Framing,
    /// False when the connection ends with this reply.
    keep_alive: bool,
    /// The start of the client's next request.
    early: BytesMut,
    /// Goes out with the next send.
    head: Vec<u8>,
}

impl Connection {
    /// `early` is None unless the connection is kept alive.
    fn http1(socket: Box<Socket>, framing: Framing, early: Option<BytesMut>) -> Self {
        let (keep_alive, early) = (early.is_some(), early.unwrap_or_default());
        Self::Http1(Http1 { socket: Some(socket), framing, keep_alive, early, head: Vec::new() })
    }
}

impl Client {
    /// The request's body has been read, unless the connection ends with this reply.
    pub async fn new(session: ServerSession, headers: Headers) -> Self {
        let framing =
            if session.req_header().version == Version::HTTP_11 { Framing::Chunked } else { Framing::Bare };
        let connection = match session {
            ServerSession::H1(mut session) if session.will_keepalive() && framing == Framing::Chunked => {
                // Only in this way does Pingora give up the bytes that it read beyond the request.
                session.set_pipelining_enabled(true);
                match session.reuse().await.ok().flatten().map(|reusable| reusable.into_parts()) {
                    Some((stream, early)) => {
                        Connection::http1(Socket::reclaim(stream), framing, Some(early.unwrap_or_default()))
                    }
                    None => Connection::Lost,
                }
            }
            ServerSession::H1(session) => {
                Connection::http1(Socket::reclaim(session.into_inner()), framing, None)
            }
            mut session => {
                // A head that was a few bytes on the wire may be large by now, and a reply may wait for long.
                if let Ok(bare) =
                    RequestHeader::build_no_case(session.req_header().method.clone(), b"/", Some(0))
                {
                    *session.req_header_mut() = bare;
                }
                Connection::Http2(Box::new(session))
            }
        };
        Self { connection, headers, status: None }
    }

    /// For one last reply over HTTP/1.
    pub fn closing(socket: Box<Socket>, headers: Headers) -> Self {
        Self { connection: Connection::http1(socket, Framing::Bare, None), headers, status: None }
    }

    pub fn framing(&self) -> Framing {
        match &self.connection {
            Connection::Http1(http1) => http1.framing,
            _ => Framing::Bare,
        }
    }

    /// None until a reply has begun.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// Whether the socket carries the reply's own bytes, so that the pump can write them.
    pub fn is_plain(&self) -> bool {
        matches!(&self.connection, Connection::Http1(Http1 { socket: Some(socket), .. }) if socket.is_plain())
    }

    /// The place of an HTTP/1 client's socket, for the pump to borrow it from.
    pub fn socket(&mut self) -> Option<&mut Option<Box<Socket>>> {
        match &mut self.connection {
            Connection::Http1(http1) => Some(&mut http1.socket),
            _ => None,
        }
    }

    /// An HTTP/1 client's socket, once nothing but the body is left to write.
    pub fn socket_after_head(&mut self) -> Option<&mut Socket> {
        match &mut self.connection {
            Connection::Http1(Http1 { socket, head, .. }) if head.is_empty() => socket.as_deref_mut(),
            _ => None,
        }
    }

    /// Makes this reply the connection's last.
    pub fn close_afterwards(&mut self) {
        if let Connection::Http1(http1) = &mut self.connection {
            http1.keep_alive = false;
        }
    }

    pub fn add_header(&mut self, name: &'static str, value: HeaderValue) {
        self.headers.push((name, value));
    }

    /// Does nothing if the stream has begun.
    pub fn begin_stream(&mut self) {
        if self.status.is_some() {
            return;
        }
        self.add_header("content-type", HeaderValue::from_static("text/event-stream; charset=utf-8"));
        self.add_header("cache-control", HeaderValue::from_static("no-cache"));
        // Without this, an nginx in front would hold events back.
        self.add_header("x-accel-buffering", HeaderValue::from_static("no"));
        if self.framing() == Framing::Chunked {
            self.add_header("transfer-encoding", HeaderValue::from_static("chunked"));
        }
        self.begin(200);
    }

    pub fn begin_json(&mut self, status: u16, length: usize) {
        self.add_header("content-type", HeaderValue::from_static("application/json"));
        self.add_header("content-length", length.into());
        self.begin(status);
    }

    pub fn begin(&mut self, status: u16) {
        self.status = Some(status);
        let headers = std::mem::take(&mut self.headers);
        match &mut self.connection {
            Connection::Http1(http1) => http1.head = http1_head(status, http1.keep_alive, &headers),
            Connection::Http2(session) => {
                if begin_http2(session, status, headers).is_err() {
                    self.connection = Connection::Lost;
                }
            }
            Connection::Lost => {}
        }
    }

    /// Leaves `bytes` empty. If this is cancelled or fails, the client is good only for dropping.
    pub async fn send(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        match &mut self.connection {
            Connection::Http1(Http1 { socket: Some(socket), head, .. }) => {
                match std::mem::take(head) {
                    head if head.is_empty() => socket.write_all(bytes).await?,
                    head => socket.write_all_buf(&mut Buf::chain(&head[..], &bytes[..])).await?,
                }
                bytes.clear();
                socket.flush().await
            }
            Connection::Http2(session) => {
                let bytes = Bytes::from(std::mem::take(bytes));
                session.write_response_body(bytes, false).await.map_err(io::Error::other)
            }
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// Returns when the client has closed its connection or reset its stream. Safe to cancel.
    pub async fn gone(&mut self) {
        match &mut self.connection {
            Connection::Http1(Http1 { socket: Some(socket), keep_alive, early, .. }) => {
                let mut keep = |bytes: &mut [u8]| {
                    *keep_alive &= early.len() + bytes.len() <= MAX_EARLY_BYTES;
                    if *keep_alive {
                        early.extend_from_slice(bytes);
                    }
                };
                while socket.receive(&mut keep).await.is_some() {}
            }
            Connection::Http2(session) => drop(session.read_body_or_idle(true).await),
            _ => {}
        }
    }

    /// After a reply that was sent whole.
    pub async fn finish(self) -> Option<Reuse> {
        match self.connection {
            Connection::Http1(Http1 { socket: Some(socket), keep_alive: true, early, .. }) => {
                return Some(Reuse { socket, early });
            }
            Connection::Http1(Http1 { socket: Some(mut socket), .. }) => close(&mut socket).await,
            Connection::Http2(session) => drop(session.finish().await),
            _ => {}
        }
        None
    }

    /// The same, for a client that may still be sending. Closing over that would reset the connection, and the
    /// client might lose the reply. It waits for as long as the client takes.
    pub async fn finish_after_request(mut self) -> Option<Reuse> {
        match &mut self.connection {
            Connection::Http1(Http1 { socket: Some(socket), keep_alive: false, .. }) => {
                close(socket).await;
                while socket.receive(|_| ()).await.is_some() {}
                return None;
            }
            Connection::Http2(session) => {
                session.write_response_body(Bytes::new(), true).await.ok()?;
                drop(session.drain_request_body().await);
            }
            _ => {}
        }
        self.finish().await
    }

    /// Ends the body in a way that no client takes for success.
    pub async fn abort(self) {
        match self.connection {
            Connection::Http1(Http1 { socket: Some(mut socket), .. }) => close(&mut socket).await,
            Connection::Http2(mut session) => {
                let _ = tokio::time::timeout(RESET_DELAY, session.read_body_or_idle(true)).await;
                session.shutdown().await;
            }
            _ => {}
        }
    }
}

/// TLS has a last record to write, for which a client that reads nothing leaves no room.
async fn close(socket: &mut Socket) {
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, socket.shutdown()).await;
}

fn http1_head(status: u16, keep_alive: bool, headers: &Headers) -> Vec<u8> {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut head = Vec::with_capacity(640);
    let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| head.extend_from_slice(part));
    put(&[
        b"HTTP/1.1 ",
        status.as_str().as_bytes(),
        b" ",
        status.canonical_reason().unwrap_or("").as_bytes(),
    ]);
    put(&[b"\r\ndate: ", get_cached_date().as_bytes()]);
    for (name, value) in headers {
        put(&[b"\r\n", name.as_bytes(), b": ", value.as_bytes()]);
    }
    put(&[if keep_alive { b"\r\n\r\n" } else { b"\r\nconnection: close\r\n\r\n" }]);
    head
}

fn begin_http2(session: &mut ServerSession, status: u16, headers: Headers) -> pingora_core::Result<()> {
    let mut head = ResponseHeader::build_no_case(status, Some(headers.len() + 1))?;
    for (name, value) in headers {
        head.append_header(name, value)?;
    }
    match session {
        ServerSession::H2(session) => session.write_response_header(Box::new(head), false),
        _ => pingora_core::Error::e_explain(pingora_core::InternalError, "the session is not HTTP"),
    }
}
