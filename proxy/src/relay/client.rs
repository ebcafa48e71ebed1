//! The client's side of a request, over either version of HTTP.
//!
//! HTTP/1 is written to the raw stream, so that a head and the first bytes after it leave in one packet, and
//! so that the pump can carry on where the Pingora loop stopped.

use std::{io, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderValue, StatusCode, Version};
use pingora_core::{
    apps::{HttpPersistentSettings, ReusedHttpStream},
    protocols::{
        Stream,
        http::{ServerSession, date::get_cached_date},
    },
};
use pingora_http::ResponseHeader;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::frames::Framing;

/// How much a client may send ahead of a reply's end and still keep its connection.
const MAX_EARLY_BYTES: usize = 64 << 10;
/// Resetting an HTTP/2 stream discards what either end has queued on it, the error event included.
const RESET_DELAY: Duration = Duration::from_millis(200);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub type Headers = Vec<(&'static str, HeaderValue)>;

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
    stream: Option<Stream>,
    framing: Framing,
    /// None when the connection ends with this reply.
    reuse: Option<HttpPersistentSettings>,
    /// The start of the client's next request.
    early: BytesMut,
    /// Goes out with the next send.
    head: Vec<u8>,
}

impl Client {
    /// The request's body has been read.
    pub async fn new(session: ServerSession, headers: Headers) -> Self {
        let framing =
            if session.req_header().version == Version::HTTP_11 { Framing::Chunked } else { Framing::Bare };
        let settings = HttpPersistentSettings::for_session(&session);
        let http1 = |(stream, early): (Stream, Option<BytesMut>), reuse| {
            let early = early.unwrap_or_default();
            Connection::Http1(Http1 { stream: Some(stream), framing, reuse, early, head: Vec::new() })
        };
        let connection = match session {
            ServerSession::H1(mut session) if session.will_keepalive() && framing == Framing::Chunked => {
                // Only in this way does Pingora give up the bytes that it read beyond the request.
                session.set_pipelining_enabled(true);
                match session.reuse().await {
                    Ok(Some(reusable)) => http1(reusable.into_parts(), Some(settings)),
                    _ => Connection::Lost,
                }
            }
            ServerSession::H1(session) => http1((session.into_inner(), None), None),
            session => Connection::Http2(Box::new(session)),
        };
        Self { connection, headers, status: None }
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
        matches!(&self.connection, Connection::Http1(Http1 { stream: Some(stream), .. })
            if stream.get_ssl_digest().is_none())
    }

    /// The place of an HTTP/1 client's stream, for the pump to borrow it from.
    pub fn stream(&mut self) -> Option<&mut Option<Stream>> {
        match &mut self.connection {
            Connection::Http1(http1) => Some(&mut http1.stream),
            _ => None,
        }
    }

    /// Makes this reply the connection's last.
    pub fn close_afterwards(&mut self) {
        if let Connection::Http1(http1) = &mut self.connection {
            http1.reuse = None;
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

    fn begin(&mut self, status: u16) {
        self.status = Some(status);
        let headers = std::mem::take(&mut self.headers);
        match &mut self.connection {
            Connection::Http1(http1) => http1.head = http1_head(status, http1.reuse.is_some(), &headers),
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
            Connection::Http1(Http1 { stream: Some(stream), head, .. }) => {
                let head = std::mem::take(head);
                stream.write_all_buf(&mut Buf::chain(&head[..], &bytes[..])).await?;
                bytes.clear();
                stream.flush().await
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
            Connection::Http1(Http1 { stream: Some(stream), reuse, early, .. }) => {
                let mut bytes = [0; 128];
                while let Ok(len @ 1..) = stream.read(&mut bytes).await {
                    reuse.take_if(|_| early.len() + len > MAX_EARLY_BYTES);
                    if reuse.is_some() {
                        early.extend_from_slice(&bytes[..len]);
                    }
                }
            }
            Connection::Http2(session) => drop(session.read_body_or_idle(true).await),
            _ => {}
        }
    }

    /// After a reply that was sent whole.
    pub async fn finish(self) -> Option<ReusedHttpStream> {
        match self.connection {
            Connection::Http1(Http1 { stream: Some(stream), reuse: Some(mut settings), early, .. }) => {
                if !early.is_empty() {
                    settings.set_pipelined_prefix(early);
                }
                return Some(ReusedHttpStream::new(stream, Some(settings)));
            }
            Connection::Http1(Http1 { stream: Some(stream), .. }) => close(stream).await,
            Connection::Http2(session) => drop(session.finish().await),
            _ => {}
        }
        None
    }

    /// Ends the body in a way that no client takes for success.
    pub async fn abort(self) {
        match self.connection {
            Connection::Http1(Http1 { stream: Some(stream), .. }) => close(stream).await,
            Connection::Http2(mut session) => {
                let _ = tokio::time::timeout(RESET_DELAY, session.read_body_or_idle(true)).await;
                session.shutdown().await;
            }
            _ => {}
        }
    }
}

/// TLS has a last record to write, for which a client that reads nothing leaves no room.
async fn close(mut stream: Stream) {
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, AsyncWriteExt::shutdown(&mut stream)).await;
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
