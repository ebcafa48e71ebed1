//! A connection to a client or an engine, with or without TLS.
//!
//! Pingora reads requests from it and gives it back. Its own streams would read the clock at every poll.

use std::{
    cell::RefCell,
    fmt,
    future::poll_fn,
    io::{self, IoSlice},
    os::fd::AsRawFd,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use async_trait::async_trait;
use pingora_core::protocols::{self, SocketDigest, TimingDigest, raw_connect::ProxyDigest};
use saltgate_net::Channel;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
};

const READ_BYTES: usize = 64 << 10;

thread_local! {
    /// Shared by a worker's connections, none of which awaits while it holds bytes here.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

pub struct Socket(pub Channel);

/// Whether this host is out of descriptors or memory, which says nothing about the peer.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

impl Socket {
    /// Takes back what a session was given.
    pub fn reclaim(stream: protocols::Stream) -> Box<Self> {
        stream.into_any().downcast().expect("sessions are made from sockets only")
    }

    pub fn tcp(&self) -> &TcpStream {
        match &self.0 {
            Channel::Left(tcp) => tcp,
            Channel::Right(tls) => tls.get_ref().0,
        }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.0, Channel::Left(_))
    }

    /// Hands `take` the next bytes to arrive. None at the connection's end, orderly or not.
    pub fn poll_receive<T>(
        &mut self,
        context: &mut Context<'_>,
        take: impl FnOnce(&mut [u8]) -> T,
    ) -> Poll<Option<T>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(scratch);
            let read = ready!(Pin::new(&mut self.0).poll_read(context, &mut buffer));
            Poll::Ready((read.is_ok() && !buffer.filled().is_empty()).then(|| take(buffer.filled_mut())))
        })
    }

    /// The same. Safe to cancel.
    pub async fn receive<T>(&mut self, mut take: impl FnMut(&mut [u8]) -> T) -> Option<T> {
        poll_fn(|context| self.poll_receive(context, &mut take)).await
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    /// `writev` goes through the file layer, which `sendmsg` skips.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let tcp = match &mut self.0 {
            Channel::Left(tcp) => tcp,
            Channel::Right(tls) => return Pin::new(tls).poll_write_vectored(context, parts),
        };
        loop {
            ready!(tcp.poll_write_ready(context))?;
            let send = || socket2::SockRef::from(&*tcp).send_vectored(parts);
            match tcp.try_io(tokio::io::Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tcp().fmt(f)
    }
}

#[async_trait]
impl protocols::Shutdown for Socket {
    async fn shutdown(&mut self) {
        drop(self.0.shutdown().await);
    }
}

impl protocols::UniqueID for Socket {
    fn id(&self) -> protocols::UniqueIDType {
        self.tcp().as_raw_fd()
    }
}

// Pingora asks for the rest in order to log it, and the proxy does not use its logs.
impl protocols::Ssl for Socket {}

impl protocols::Peek for Socket {}

impl protocols::GetTimingDigest for Socket {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl protocols::GetProxyDigest for Socket {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl protocols::GetSocketDigest for Socket {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}
