//! One client connection, from its handshakes to the head of each request.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::FutureExt;
use pingora_core::{
    apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp},
    protocols::http::{
        ServerSession,
        v1::server::HttpSession,
        v2::server::{H2Options, default_h2_options},
    },
    server::ShutdownWatch,
};
use saltgate_net::{
    Channel,
    tls::{self, TlsAcceptor},
};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::head::{self, HeadFinder};
use crate::{occupancy::Pass, refusal::Refusal, relay::Reuse, routes::Handler, socket::Socket};

/// How an HTTP/2 connection starts. No HTTP/1 request does.
const H2_PREFACE_START: [u8; 5] = *b"PRI *";
/// With the protocol's default of 64 KiB, a long prompt would take many round trips.
const H2_WINDOW_BYTES: u32 = 1 << 20;
const H2_STREAMS: u32 = 256;
/// Before a connection has shown a key. A refusal that is not taken holds memory, so further streams are reset.
const H2_STRANGER_STREAMS: u32 = 16;
/// For the end of the last reply to leave, before the connection counts as idle.
const H2_FLUSH: Duration = Duration::from_secs(1);

/// What the connections of one worker share.
pub struct Door {
    pub handler: Handler,
    pub tls: Option<TlsAcceptor>,
    pub header_timeout: Duration,
    pub keepalive_timeout: Duration,
    /// Tells HTTP/2 clients to go away.
    pub closed: ShutdownWatch,
}

impl Door {
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let (_open, pass) =
            (self.handler.counters.open_connection(), Arc::new(self.handler.occupancy.enter()));
        let deadline = Instant::now() + self.header_timeout;
        let conversation = async {
            match timeout_at(deadline, self.open(socket)).await {
                Ok(Some((socket, true))) => Box::pin(self.converse_in_http2(socket, &pass, deadline)).await,
                Ok(Some((socket, false))) => self.converse(socket, &pass, deadline).await,
                _ => {}
            }
        };
        tokio::select! {
            biased;
            () = conversation => {}
            () = pass.expulsion() => {}
        }
    }

    /// Also says whether the client speaks HTTP/2. Pingora's own test for that waits for 24 bytes, which a
    /// short HTTP/1.0 request does not have.
    async fn open(&self, socket: TcpStream) -> Option<(Box<Socket>, bool)> {
        let channel = tls::accept(socket, self.tls.as_ref()).await.ok()?;
        let is_http2 = match &channel {
            Channel::Right(tls) => tls.get_ref().1.alpn_protocol() == Some(b"h2"),
            Channel::Left(tcp) => {
                let mut start = [0; H2_PREFACE_START.len()];
                tcp.peek(&mut start).await.ok()?;
                start == H2_PREFACE_START
            }
        };
        Some((Box::new(Socket(channel)), is_http2))
    }

    async fn converse(&self, socket: Box<Socket>, pass: &Pass, mut deadline: Instant) {
        let mut next = Some(Reuse { socket, early: BytesMut::new() });
        while let Some(Reuse { mut socket, mut early }) = next.take() {
            match read_head(&mut socket, &mut early, pass, deadline).await {
                Ok(true) => {}
                // A reply to no request could be taken for the reply to the next.
                Err(refusal) if !early.is_empty() => return self.handler.refuse_head(socket, &refusal).await,
                _ => return,
            }
            let mut session = HttpSession::new(socket);
            session.set_pipelined_prefix(early);
            // The error quotes the head, key included, so it goes no further.
            if !matches!(session.read_request().await, Ok(Some(_))) {
                let socket = Socket::reclaim(session.into_inner());
                return self.handler.refuse_head(socket, &head::malformed()).await;
            }
            // Pingora's own timeout is for each read. The deadline here covers a whole body.
            session.set_read_timeout(None);
            next = self.handler.handle(ServerSession::H1(session), pass).await;
            deadline = Instant::now() + self.keepalive_timeout;
        }
    }

    async fn converse_in_http2(self: &Arc<Self>, socket: Box<Socket>, pass: &Arc<Pass>, deadline: Instant) {
        let mut options = HttpServerOptions::default();
        (options.h2c, options.h2_idle_timeout) = (true, Some(self.keepalive_timeout));
        let app =
            Arc::new(Http2 { door: self.clone(), pass: pass.clone(), options, open: watch::Sender::new(0) });
        let mut open = app.open.subscribe();
        let unwanted = async {
            tokio::select! {
                _ = open.changed() => {}
                () = sleep_until(deadline) => return,
            }
            loop {
                drop(open.wait_for(|&open| open == 0).await);
                tokio::select! {
                    biased;
                    _ = open.changed() => {}
                    () = sleep(H2_FLUSH).then(|()| pass.eviction()) => return,
                }
            }
        };
        tokio::select! {
            biased;
            _ = app.process_new(socket, &self.closed) => {}
            () = unwanted => {}
        }
    }
}

/// False if the client has closed its connection. One that sends nothing holds no buffer.
async fn read_head(
    socket: &mut Socket,
    buffer: &mut BytesMut,
    pass: &Pass,
    deadline: Instant,
) -> Result<bool, Refusal> {
    let reading = async {
        let mut finder = HeadFinder::default();
        while !finder.is_whole(buffer)? {
            if socket.receive(|bytes| buffer.extend_from_slice(bytes)).await.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    };
    tokio::select! {
        biased;
        read = reading => read,
        () = pass.eviction() => Err(Refusal::TooManyConnections),
        () = sleep_until(deadline) => Err(Refusal::HeadTimeout),
    }
}

struct Http2 {
    door: Arc<Door>,
    pass: Arc<Pass>,
    options: HttpServerOptions,
    /// How many streams are being served.
    open: watch::Sender<u32>,
}

#[async_trait]
impl HttpServerApp for Http2 {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        _: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        if !self.pass.is_known() && *self.open.borrow() >= H2_STRANGER_STREAMS {
            return None;
        }
        self.open.send_modify(|open| *open += 1);
        session.set_read_timeout(None);
        match head::check(&session.req_header().headers) {
            Ok(()) => self.door.handler.handle(session, &self.pass).await,
            Err(refusal) => self.door.handler.refuse(session, &refusal, None, None).await,
        };
        self.open.send_modify(|open| *open -= 1);
        None
    }

    fn h2_options(&self) -> Option<H2Options> {
        let mut options = default_h2_options();
        // Beyond this the library answers 431 itself, with no body.
        options.max_header_list_size(2 * head::MAX_BYTES as u32).max_concurrent_streams(H2_STREAMS);
        options.initial_window_size(H2_WINDOW_BYTES).initial_connection_window_size(H2_WINDOW_BYTES);
        Some(options)
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }
}
