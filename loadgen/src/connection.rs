//! One request and its reply on one connection.

use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use monoio::io::{AsyncReadRent, AsyncWriteRent, AsyncWriteRentExt};
use monoio::net::TcpStream;
use monoio_rustls::{ClientTlsStream, TlsConnector, TlsError};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use crate::recorder::Ending;
use crate::response::Response;
use crate::verdict::{Failure, Verdict};

const READ_BYTES: usize = 8 << 10;

pub type Tls = (ServerName<'static>, Arc<ClientConfig>);

enum Wire {
    Plain(TcpStream),
    Tls(Box<ClientTlsStream<TcpStream>>),
}

pub struct Connection {
    wire: Wire,
    /// The wire's.
    socket: RawFd,
    buffer: Vec<u8>,
    /// Whether the last reply ended in a way that lets another request follow.
    pub reusable: bool,
}

impl Connection {
    pub async fn open(address: SocketAddr, tls: Option<&Tls>) -> Result<Self, Failure> {
        let stream = TcpStream::connect_addr(address).await?;
        stream.set_nodelay(true)?;
        let socket = stream.as_raw_fd();
        let wire = match tls.cloned() {
            None => Wire::Plain(stream),
            Some((name, config)) => match TlsConnector::from(config).connect(name, stream).await {
                Ok(stream) => Wire::Tls(stream.into()),
                Err(TlsError::Io(error)) => return Err(Failure::Tls(error.to_string())),
                Err(TlsError::Rustls(error)) => return Err(Failure::Tls(error.to_string())),
            },
        };
        Ok(Self { wire, socket, buffer: Vec::with_capacity(READ_BYTES), reusable: false })
    }

    /// Between requests, a server has nothing to send but its farewell.
    pub fn is_open(&self) -> bool {
        recv(self.socket, &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) == Err(Errno::EAGAIN)
    }

    async fn write(&mut self, request: Vec<u8>) -> io::Result<()> {
        match &mut self.wire {
            Wire::Plain(stream) => stream.write_all(request).await.0.map(drop),
            Wire::Tls(stream) => {
                stream.write_all(request).await.0?;
                stream.flush().await
            }
        }
    }

    async fn read(&mut self) -> io::Result<&[u8]> {
        let buffer = std::mem::take(&mut self.buffer);
        let (read, buffer) = match &mut self.wire {
            Wire::Plain(stream) => stream.read(buffer).await,
            Wire::Tls(stream) => match stream.read(buffer).await {
                // Many servers close with no TLS farewell. HTTP's own framing shows whether anything is missing.
                (Err(error), buffer) if error.kind() == io::ErrorKind::UnexpectedEof => (Ok(0), buffer),
                other => other,
            },
        };
        self.buffer = buffer;
        Ok(&self.buffer[..read?])
    }

    /// `watch` is told of the chunks of output in each read, first of none once the request is sent.
    /// It can have the client leave.
    pub async fn exchange(
        &mut self,
        request: Vec<u8>,
        stream: bool,
        mut watch: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Ending {
        self.reusable = false;
        // A server may refuse and close before it has read everything, and its refusal says more.
        let written = self.write(request).await;
        let (mut response, mut verdict) = (Response::default(), Verdict::default());
        let reading = async {
            let mut flow = watch(0);
            while flow.is_continue() && !response.is_complete() {
                let mut input = match self.read().await? {
                    [] if response.ends_at_close() => break,
                    [] => return Err(Failure::CutShort),
                    input => input,
                };
                let chunks_before = verdict.chunks;
                while let Some(piece) = response.next_piece(&mut input)? {
                    match stream && response.status == 200 {
                        true => verdict.read_events(piece)?,
                        false => verdict.read_whole(piece)?,
                    }
                }
                flow = watch(verdict.chunks - chunks_before);
            }
            Ok(flow)
        };
        let ending = match reading.await {
            Ok(ControlFlow::Break(())) if !response.is_complete() => return Ending::Aborted,
            ending => ending.map(drop),
        };
        self.reusable = written.is_ok() && ending.is_ok() && response.keep_alive;
        verdict.conclude(response.status, stream, ending).map_or_else(Ending::Failed, Ending::Succeeded)
    }
}
