//! Finds the end of an HTTP/1 request's head, within its limits. Pingora parses it once it is whole.

use bytes::{Buf, BytesMut};
use http::HeaderMap;

use crate::refusal::Refusal;

pub const MAX_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 200;
const TOO_LARGE: Refusal = Refusal::HeadTooLarge { limit_bytes: MAX_BYTES, limit_headers: MAX_HEADERS };

pub fn malformed() -> Refusal {
    Refusal::Invalid { param: None, message: "The request's head is not valid HTTP.".to_owned() }
}

/// HTTP/2 hands over a head that is parsed already.
pub fn check(headers: &HeaderMap) -> Result<(), Refusal> {
    let bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if bytes > MAX_BYTES || headers.len() > MAX_HEADERS { Err(TOO_LARGE) } else { Ok(()) }
}

#[derive(Default)]
pub struct HeadFinder {
    scanned: usize,
    lines: usize,
}

impl HeadFinder {
    /// Whether `buffer` now starts with a whole head. Each byte is looked at once.
    pub fn is_whole(&mut self, buffer: &mut BytesMut) -> Result<bool, Refusal> {
        // Some clients end a body with a line break that its length leaves out.
        buffer.advance(buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        // Such as a TLS hello, whose sender would otherwise wait for the deadline.
        if buffer.first().is_some_and(|byte| !byte.is_ascii_alphabetic()) {
            return Err(malformed());
        }
        let head = &buffer[..buffer.len().min(MAX_BYTES)];
        for end in memchr::memchr_iter(b'\n', &head[self.scanned..]) {
            if matches!(head[..self.scanned + end], [.., b'\n'] | [.., b'\n', b'\r']) {
                return Ok(true);
            }
            self.lines += 1;
            if self.lines > 1 + MAX_HEADERS {
                return Err(TOO_LARGE);
            }
        }
        self.scanned = head.len();
        if head.len() == MAX_BYTES { Err(TOO_LARGE) } else { Ok(false) }
    }
}
