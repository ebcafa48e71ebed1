//! One accepted connection.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use socket2::SockRef;

/// Requests that a client may send ahead while it waits for a reply.
const MAX_PIPELINED_BYTES: usize = 1 << 20;

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]);
}

/// The runtime reports readiness, and reads and writes go straight to the socket. No buffer is lent to
/// the kernel, so any wait can be abandoned without losing bytes, and a reply can watch for its
/// client leaving while it writes.
pub struct Socket {
    pub number: u64,
    stream: TcpStream,
    readiness: monoio::net::TcpStream,
    /// Received, and not yet parsed.
    pub input: RefCell<Vec<u8>>,
}

impl Socket {
    pub fn new(number: u64, stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let readiness = monoio::net::TcpStream::from_std(stream.try_clone()?)?;
        Ok(Self { number, stream, readiness, input: RefCell::default() })
    }

    /// Adds at least one byte to `input`. The end of the stream is an error.
    pub async fn fill(&self) -> io::Result<()> {
        loop {
            self.readiness.readable(false).await?;
            let read = READ_BUFFER.with_borrow_mut(|buffer| {
                let count = (&self.stream).read(buffer)?;
                self.input.borrow_mut().extend_from_slice(&buffer[..count]);
                Ok::<_, io::Error>(count)
            });
            match read {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns when the client has left.
    pub async fn hung_up(&self) {
        while self.fill().await.is_ok() && self.input.borrow().len() <= MAX_PIPELINED_BYTES {}
    }

    pub async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match (&self.stream).write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.readiness.writable(false).await?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Ends the connection, and with that every wait on it.
    pub fn close(&self) {
        // It fails only if the connection has already ended.
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// Makes dropping the socket reset the connection.
    pub fn reset_on_drop(&self) -> io::Result<()> {
        SockRef::from(&self.stream).set_linger(Some(Duration::ZERO))
    }
}
