//! Takes an HTTP/1.1 response apart as its bytes arrive, however they are cut.

use httparse::Status;

use crate::verdict::Failure;

/// For the head, and for each line of chunk framing.
const MAX_FRAMING_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Head,
    Body {
        left_bytes: u64,
    },
    ChunkSize,
    Chunk {
        left_bytes: u64,
    },
    ChunkEnd,
    Trailers,
    Close,
    Nothing,
}

#[derive(Default)]
pub struct Response {
    expecting: Expecting,
    /// The unfinished head or line.
    framing: Vec<u8>,
    /// 0 until the head is complete.
    pub status: u16,
    pub keep_alive: bool,
}

impl Response {
    pub fn is_complete(&self) -> bool {
        self.expecting == Expecting::Nothing
    }

    pub fn ends_at_close(&self) -> bool {
        self.expecting == Expecting::Close
    }

    /// Consumes `input` up to and including the next piece of the body, and returns that piece.
    pub fn next_piece<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Failure> {
        while !input.is_empty() {
            match self.expecting {
                Expecting::Body { left_bytes } | Expecting::Chunk { left_bytes } => {
                    let piece = take(input, left_bytes.min(input.len() as u64) as usize);
                    self.expecting = match (self.expecting, left_bytes - piece.len() as u64) {
                        (Expecting::Body { .. }, 0) => Expecting::Nothing,
                        (Expecting::Body { .. }, left_bytes) => Expecting::Body { left_bytes },
                        (_, 0) => Expecting::ChunkEnd,
                        (_, left_bytes) => Expecting::Chunk { left_bytes },
                    };
                    return Ok(Some(piece));
                }
                Expecting::Close => return Ok(Some(std::mem::take(input))),
                Expecting::Nothing => return Err(Failure::Malformed),
                _ => {
                    let line_bytes = memchr::memchr(b'\n', input).map_or(input.len(), |at| at + 1);
                    self.framing.extend_from_slice(take(input, line_bytes));
                    self.read_framing()?;
                }
            }
        }
        Ok(None)
    }

    fn read_framing(&mut self) -> Result<(), Failure> {
        let ending: &[u8] = if self.expecting == Expecting::Head { b"\r\n\r\n" } else { b"\n" };
        if self.framing.len() > MAX_FRAMING_BYTES {
            return Err(Failure::Malformed);
        } else if !self.framing.ends_with(ending) {
            return Ok(());
        }
        self.expecting = match (self.expecting, self.framing == b"\r\n") {
            (Expecting::Head, _) => self.read_head().ok_or(Failure::Malformed)?,
            (Expecting::ChunkSize, _) => match httparse::parse_chunk_size(&self.framing) {
                Ok(Status::Complete((_, 0))) => Expecting::Trailers,
                Ok(Status::Complete((_, left_bytes))) => Expecting::Chunk { left_bytes },
                _ => return Err(Failure::Malformed),
            },
            (Expecting::ChunkEnd, true) => Expecting::ChunkSize,
            (Expecting::Trailers, true) => Expecting::Nothing,
            (Expecting::Trailers, false) => Expecting::Trailers,
            _ => return Err(Failure::Malformed),
        };
        self.framing.clear();
        Ok(())
    }

    fn read_head(&mut self) -> Option<Expecting> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        head.parse(&self.framing).ok()?;
        if head.code? < 200 {
            return Some(Expecting::Head);
        }
        let header =
            |name: &str| head.headers.iter().find(|h| h.name.eq_ignore_ascii_case(name)).map(|h| h.value);
        let header_is =
            |name, value: &[u8]| header(name).is_some_and(|found| found.eq_ignore_ascii_case(value));
        let expecting = match header("content-length") {
            _ if header_is("transfer-encoding", b"chunked") => Expecting::ChunkSize,
            Some(length) => match str::from_utf8(length).ok()?.parse().ok()? {
                0 => Expecting::Nothing,
                left_bytes => Expecting::Body { left_bytes },
            },
            None => Expecting::Close,
        };
        self.status = head.code?;
        self.keep_alive =
            head.version == Some(1) && expecting != Expecting::Close && !header_is("connection", b"close");
        Some(expecting)
    }
}

fn take<'a>(input: &mut &'a [u8], bytes: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(bytes);
    *input = rest;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_gives_the_same_body() {
        for (wire, keep_alive) in [
            ("HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nab\r\ncd", false),
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nab\r\n\r\n2\r\ncd\r\n0\r\nx: y\r\n\r\n",
                true,
            ),
        ] {
            for size in 1..=wire.len() {
                let (mut response, mut body) = (Response::default(), Vec::new());
                for mut input in wire.as_bytes().chunks(size) {
                    assert!(!response.is_complete());
                    while let Some(piece) = response.next_piece(&mut input).unwrap() {
                        body.extend_from_slice(piece);
                    }
                }
                assert_eq!(body, b"ab\r\ncd");
                assert_eq!(
                    (response.status, response.is_complete(), response.keep_alive),
                    (200, true, keep_alive)
                );
            }
        }
    }
}
