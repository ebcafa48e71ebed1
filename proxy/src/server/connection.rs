//! One client connection, from its handshakes to the head of each request.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use pingora_core::{
    ErrorType,
    apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp},
    listeners::tls::Acceptor,
    protocols::{
        Stream,
        http::{
            ServerSession,
            v2::server::{H2Options, default_h2_options},
        },
        l4,
    },
    server::ShutdownWatch,
};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::routes::Handler;

/// How an HTTP/2 connection starts. No HTTP/1 method does.
const H2_PREFACE_START: [u8; 3] = *b"PRI";
/// With the protocol's default of 64 KiB, a long prompt would take many round trips.
const H2_WINDOW_BYTES: u32 = 1 << 20;
const H2_STREAMS: u32 = 256;

/// What the connections of one worker share.
pub struct Door {
    pub handler: Handler,
    pub tls: Option<Arc<Acceptor>>,
    pub header_timeout: Duration,
    pub keepalive_timeout: Duration,
    pub stopping: ShutdownWatch,
}

struct Connection {
    door: Arc<Door>,
    options: HttpServerOptions,
    has_request: AtomicBool,
}

impl Door {
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let _open = self.handler.counters.open_connection();
        let deadline = sleep(self.header_timeout);
        tokio::pin!(deadline);
        let (stream, h2c) = tokio::select! {
            biased;
            opened = self.open(socket) => match opened { Some(opened) => opened, None => return },
            () = &mut deadline => return,
        };
        let mut options = HttpServerOptions::default();
        (options.h2c, options.h2_idle_timeout) = (h2c, Some(self.keepalive_timeout));
        let connection = Arc::new(Connection { door: self.clone(), options, has_request: false.into() });
        // Pingora's own timeouts are for each read, so they would let a head trickle in for ever.
        let never_asked = async {
            deadline.await;
            if connection.has_request.load(Relaxed) {
                pending().await
            }
        };
        tokio::select! {
            biased;
            _ = connection.process_new(stream, &self.stopping) => {}
            () = never_asked => {}
        }
    }

    /// Also says whether the client speaks HTTP/2 in plaintext. Pingora's own test for that waits for 24
    /// bytes, which a short HTTP/1.0 request does not have.
    async fn open(&self, socket: TcpStream) -> Option<(Stream, bool)> {
        if let Some(tls) = &self.tls {
            // Boxed, or every plaintext connection would carry room for a TLS handshake.
            let stream = Box::pin(tls.tls_handshake(l4::stream::Stream::from(socket))).await.ok()?;
            return Some((Box::new(stream), false));
        }
        let mut start = [0; H2_PREFACE_START.len()];
        socket.peek(&mut start).await.ok()?;
        Some((Box::new(l4::stream::Stream::from(socket)), start == H2_PREFACE_START))
    }
}

#[async_trait]
impl HttpServerApp for Connection {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        stopping: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        // Zero means no limit. The deadlines here cover a whole head, and a whole body.
        session.set_keepalive(Some(0));
        session.set_read_timeout(None);
        let head = if self.has_request.load(Relaxed) {
            let mut stopping = stopping.clone();
            tokio::select! {
                biased;
                head = timeout(self.door.keepalive_timeout, session.read_request()) => head.ok()?,
                _ = stopping.wait_for(|&stopping| stopping) => return None,
            }
        } else {
            session.read_request().await
        };
        self.has_request.store(true, Relaxed);
        match head {
            Ok(true) => self.door.handler.handle(session).await,
            Ok(false) => None,
            Err(error) if matches!(error.etype, ErrorType::ConnectionClosed | ErrorType::ReadError) => None,
            // The error quotes the head, key included, so it goes no further.
            Err(_) => self.door.handler.refuse_head(session).await,
        }
    }

    fn h2_options(&self) -> Option<H2Options> {
        let mut options = default_h2_options();
        options.max_concurrent_streams(H2_STREAMS);
        options.initial_window_size(H2_WINDOW_BYTES).initial_connection_window_size(H2_WINDOW_BYTES);
        Some(options)
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }
}
