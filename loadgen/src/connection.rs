//! One request and its reply on one connection.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::TcpStream;

use crate::report::{Progress, Tokens};
use crate::response::Response;
use crate::verdict::{Failure, Verdict};

const READ_BYTES: usize = 16 << 10;

pub struct Success {
    pub tokens: Tokens,
    /// Of a stream.
    pub first_event_at: Option<Instant>,
    pub ended_at: Instant,
}

pub struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
    /// Whether the last reply ended in a way that lets another request follow.
    pub reusable: bool,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error.kind())
    }
}

impl Connection {
    pub async fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_addr(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::with_capacity(READ_BYTES), reusable: false })
    }

    pub async fn exchange(
        &mut self,
        request: Vec<u8>,
        stream: bool,
        progress: &Progress,
    ) -> Result<Success, Failure> {
        self.reusable = false;
        // A server may refuse and close before it has read everything, and its refusal says more.
        let (written, _) = self.stream.write_all(request).await;
        let (mut response, mut verdict, mut first_event_at) = (Response::default(), Verdict::default(), None);
        let ending = async {
            while !response.is_complete() {
                let read;
                (read, self.buffer) = self.stream.read(std::mem::take(&mut self.buffer)).await;
                let mut input = match read? {
                    0 if response.ends_at_close() => break,
                    0 => return Err(Failure::CutShort),
                    count => &self.buffer[..count],
                };
                let frames_before = verdict.frames;
                while let Some(piece) = response.next_piece(&mut input)? {
                    match stream && response.status == 200 {
                        true => verdict.read_events(piece)?,
                        false => verdict.read_whole(piece)?,
                    }
                }
                progress.add_frames(verdict.frames - frames_before);
                if verdict.frames > 0 && first_event_at.is_none() {
                    first_event_at = Some(Instant::now());
                    progress.add_started();
                }
            }
            Ok(())
        }
        .await;
        let ended_at = Instant::now();
        self.reusable = written.is_ok() && ending.is_ok() && response.keep_alive;
        Ok(Success { tokens: verdict.conclude(response.status, stream, ending)?, first_event_at, ended_at })
    }
}
