//! An engine's reply as HTTP/1.1 frames it. Nothing here does I/O, and a body's bytes are never moved.

use std::ops::Range;

use super::fault::Fault;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

pub struct Head {
    pub status: u16,
    pub keep_alive: bool,
    pub body: Body,
}

/// Gathers a head that may arrive in pieces.
#[derive(Default)]
pub struct HeadReader(Vec<u8>);

impl HeadReader {
    /// Once the head is whole, also returns where in `input` the body starts.
    pub fn feed(&mut self, input: &[u8]) -> Result<Option<(Head, usize)>, Fault> {
        let earlier = self.0.len();
        let input = &input[..input.len().min(MAX_HEAD_BYTES - earlier)];
        if earlier == 0
            && let Some(whole) = parse_head(input)?
        {
            return Ok(Some(whole));
        }
        self.0.extend_from_slice(input);
        match parse_head(&self.0)? {
            Some((head, len)) => Ok(Some((head, len - earlier))),
            None if self.0.len() == MAX_HEAD_BYTES => Err(Fault::Garbled),
            None => Ok(None),
        }
    }
}

fn parse_head(bytes: &[u8]) -> Result<Option<(Head, usize)>, Fault> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut reply = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(len) = reply.parse(bytes).map_err(|_| Fault::Garbled)? else {
        return Ok(None);
    };
    let header = |name: &str| {
        let header = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(header.value.trim_ascii())
    };
    let body = match (header("transfer-encoding"), header("content-length")) {
        (Some(coding), _) if coding.eq_ignore_ascii_case(b"chunked") => Body::Size(None),
        (Some(_), _) => return Err(Fault::Garbled),
        (None, Some(length)) => match str::from_utf8(length).ok().and_then(|length| length.parse().ok()) {
            Some(0) => Body::Complete,
            Some(length) => Body::Counted(length),
            None => return Err(Fault::Garbled),
        },
        (None, None) => Body::UntilClose,
    };
    let closing = header("connection").is_some_and(|value| !value.eq_ignore_ascii_case(b"keep-alive"));
    let keep_alive = reply.version == Some(1) && !closing && body != Body::UntilClose;
    Ok(Some((Head { status: reply.code.ok_or(Fault::Garbled)?, keep_alive, body }, len)))
}

/// What comes next in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// This many bytes of a body whose length was given.
    Counted(u64),
    UntilClose,
    /// The digits of a chunk's size, and their value so far.
    Size(Option<u64>),
    /// The rest of the line that gave this size.
    SizeLine(u64),
    Chunk(u64),
    ChunkEnd,
    Trailer {
        blank: bool,
    },
    Complete,
}

impl Body {
    /// The next run of content in `input[*at..]`. Moves `at` past it and past the framing that follows.
    pub fn next(&mut self, input: &[u8], at: &mut usize) -> Result<Option<Range<usize>>, Fault> {
        self.skip_framing(input, at)?;
        let available = (input.len() - *at) as u64;
        let taken;
        (*self, taken) = match *self {
            _ if available == 0 => return Ok(None),
            Self::UntilClose => (Self::UntilClose, available),
            Self::Counted(left) if left > available => (Self::Counted(left - available), available),
            Self::Counted(left) => (Self::Complete, left),
            Self::Chunk(left) if left > available => (Self::Chunk(left - available), available),
            Self::Chunk(left) => (Self::ChunkEnd, left),
            _ => return Ok(None),
        };
        let content = *at..*at + taken as usize;
        *at = content.end;
        if *self == Self::ChunkEnd && input[*at..].starts_with(b"\r\n") {
            (*self, *at) = (Self::Size(None), *at + 2);
        }
        Ok(Some(content))
    }

    fn skip_framing(&mut self, input: &[u8], at: &mut usize) -> Result<(), Fault> {
        while let Some(&byte) = input.get(*at) {
            *self = match (*self, byte) {
                (Self::Counted(_) | Self::UntilClose | Self::Chunk(_) | Self::Complete, _) => break,
                (Self::Size(Some(0)) | Self::SizeLine(0), b'\n') => Self::Trailer { blank: true },
                (Self::Size(Some(size)) | Self::SizeLine(size), b'\n') => Self::Chunk(size),
                (Self::Size(Some(size)), b'\r' | b';' | b' ' | b'\t') | (Self::SizeLine(size), _) => {
                    Self::SizeLine(size)
                }
                (Self::Size(size), _) => {
                    let digit = char::from(byte).to_digit(16).ok_or(Fault::Garbled)?;
                    let shifted = size.unwrap_or(0).checked_mul(16).ok_or(Fault::Garbled)?;
                    Self::Size(Some(shifted | u64::from(digit)))
                }
                (Self::ChunkEnd | Self::Trailer { .. }, b'\r') => *self,
                (Self::ChunkEnd, b'\n') => Self::Size(None),
                (Self::ChunkEnd, _) => return Err(Fault::Garbled),
                (Self::Trailer { blank: true }, b'\n') => Self::Complete,
                (Self::Trailer { .. }, _) => Self::Trailer { blank: byte == b'\n' },
            };
            *at += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status, the content and the last state of `reply`, read `step` bytes at a time.
    fn read(reply: &str, step: usize) -> Result<(u16, bool, String, Body), Fault> {
        let (mut reader, mut head, mut content) = (HeadReader::default(), None, Vec::new());
        for input in reply.as_bytes().chunks(step) {
            let mut at = 0;
            if head.is_none() {
                let Some(whole) = reader.feed(input)? else { continue };
                (head, at) = (Some(whole.0), whole.1);
            }
            while let Some(run) = head.as_mut().unwrap().body.next(input, &mut at)? {
                content.extend_from_slice(&input[run]);
            }
        }
        let head = head.unwrap();
        Ok((head.status, head.keep_alive, String::from_utf8(content).unwrap(), head.body))
    }

    #[test]
    fn each_framing_gives_the_same_content_in_reads_of_any_size() {
        for (rest, keep_alive, end) in [
            ("Content-Length: 12\r\n\r\nhello, world", true, Body::Complete),
            ("content-length: 12\r\nconnection: close\r\n\r\nhello, world", false, Body::Complete),
            ("\r\nhello, world", false, Body::UntilClose),
            (
                "transfer-encoding: chunked\r\n\r\n2\r\nhe\r\n0A;x=y\r\nllo, world\r\n0\r\n\r\n",
                true,
                Body::Complete,
            ),
            (
                "Transfer-Encoding: Chunked\r\n\r\nc\r\nhello, world\r\n0\r\nA: b\r\n\r\n",
                true,
                Body::Complete,
            ),
        ] {
            let reply = format!("HTTP/1.1 200 OK\r\n{rest}");
            for step in 1..=reply.len() {
                assert_eq!(
                    read(&reply, step),
                    Ok((200, keep_alive, "hello, world".to_owned(), end)),
                    "{rest}"
                );
            }
        }
    }

    #[test]
    fn broken_framing_is_garbled() {
        let chunked = |body| format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{body}");
        for reply in [
            "SSH-2.0\r\n".to_owned(),
            "HTTP/1.1 200 OK\r\ncontent-length: many\r\n\r\n".to_owned(),
            "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n".to_owned(),
            format!("HTTP/1.1 200 OK\r\nx: {}", "y".repeat(MAX_HEAD_BYTES)),
            chunked("\r\n"),
            chunked("1\r\nab\r\n"),
            chunked("11111111111111111\r\n"),
        ] {
            assert_eq!(read(&reply, 1000), Err(Fault::Garbled));
        }
    }
}
