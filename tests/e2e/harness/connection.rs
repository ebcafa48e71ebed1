//! HTTP/1.1 on a bare socket, so that a test decides what is sent, what is read and when it leaves.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use super::reply::{Reply, event_data};
use super::wait::PATIENCE;

/// Dropping it is a client that leaves.
pub struct Connection {
    socket: BufReader<TcpStream>,
    reply: Reply,
    state: State,
    /// How much of the body `next_event` has looked at.
    scanned: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Head,
    Chunks,
    Length(u64),
    UntilClosed,
    Ended,
}

impl Connection {
    #[track_caller]
    pub fn to(address: SocketAddr) -> Self {
        Self::try_to(address).unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"))
    }

    pub fn try_to(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(socket), reply: Reply::default(), state: State::Head, scanned: 0 })
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.socket().write_all(bytes.as_ref()).expect("cannot send");
        self
    }

    /// Waits for the status and headers. The body is what has been read of it so far.
    #[track_caller]
    pub fn head(&mut self) -> &Reply {
        self.try_head().expect("no reply came")
    }

    pub fn try_head(&mut self) -> io::Result<&Reply> {
        if self.state == State::Head {
            self.read_head()?;
        }
        Ok(&self.reply)
    }

    /// The data of the next event, or None once the body has ended, well or not.
    #[track_caller]
    pub fn next_event(&mut self) -> Option<String> {
        self.head();
        loop {
            while let Some(end) = self.reply.body[self.scanned..].iter().position(|&byte| byte == b'\n') {
                let line = &self.reply.body[self.scanned..=self.scanned + end];
                self.scanned += end + 1;
                if let Some(data) = event_data(line) {
                    return Some(data);
                }
            }
            if !self.read_more() {
                return None;
            }
        }
    }

    /// Waits for some more of the body, comments included. False once it has ended.
    #[track_caller]
    pub fn read_more(&mut self) -> bool {
        self.head();
        if self.state == State::Ended {
            return false;
        }
        if let Err(error) = self.read_body() {
            let broke = matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
            assert!(broke, "{error} after {:?}", self.reply);
            self.state = State::Ended;
        }
        true
    }

    /// The whole reply, events already seen included. The connection can then take another request,
    /// or, after `100 Continue`, the body.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        while self.read_more() {}
        (self.state, self.scanned) = (State::Head, 0);
        std::mem::take(&mut self.reply)
    }

    /// Waits for the server's next move, and says whether that was to close the connection.
    pub fn is_closed(&mut self) -> bool {
        match self.socket.fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }

    /// Leaves with a reset instead of an orderly close.
    pub fn reset(self) {
        socket2::SockRef::from(self.socket()).set_linger(Some(Duration::ZERO)).unwrap();
    }

    fn read_line(&mut self, into: &mut Vec<u8>) -> io::Result<()> {
        let read = self.socket.read_until(b'\n', into)?;
        if read > 0 && into.ends_with(b"\n") { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    fn read_head(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        while !bytes.ends_with(b"\r\n\r\n") {
            self.read_line(&mut bytes)?;
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut headers);
        head.parse(&bytes).map_err(io::Error::other)?;
        self.reply.status = head.code.unwrap_or_default();
        self.reply.headers = (head.headers.iter())
            .map(|header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into_owned()))
            .collect();
        self.state = match self.reply.header("content-length") {
            _ if matches!(self.reply.status, 100..200 | 204) => State::Length(0),
            _ if self.reply.header("transfer-encoding") == Some("chunked") => State::Chunks,
            Some(length) => State::Length(length.parse().map_err(io::Error::other)?),
            None => State::UntilClosed,
        };
        Ok(())
    }

    fn read_body(&mut self) -> io::Result<()> {
        let ended = match self.state {
            State::Length(bytes) => self.read_exactly(bytes).map(|()| true)?,
            State::Chunks => self.read_chunk()? == 0,
            _ => {
                let bytes = self.socket.fill_buf()?.to_vec();
                self.socket.consume(bytes.len());
                self.reply.body.extend(&bytes);
                bytes.is_empty()
            }
        };
        if ended {
            (self.state, self.reply.complete) = (State::Ended, true);
        }
        Ok(())
    }

    fn read_chunk(&mut self) -> io::Result<u64> {
        let mut line = Vec::new();
        self.read_line(&mut line)?;
        let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
            return Err(io::Error::other(format!("{:?} is no chunk size", String::from_utf8_lossy(&line))));
        };
        self.read_exactly(size)?;
        let mut end = [0; 2];
        self.socket.read_exact(&mut end)?;
        if &end == b"\r\n" { Ok(size) } else { Err(io::Error::other("a chunk is longer than its size")) }
    }

    fn read_exactly(&mut self, bytes: u64) -> io::Result<()> {
        let read = self.socket.by_ref().take(bytes).read_to_end(&mut self.reply.body)?;
        if read as u64 == bytes { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}
