//! Lays out events for the client: over the input that they came from, or in a queue.

use std::ops::Range;

const OPENING: &[u8] = b"data: ";
const CLOSING: &[u8] = b"\n\n";
const CHUNK_CLOSING: &[u8] = b"\n\n\r\n";
/// Sixteen hexadecimal digits, a line break and the opening.
const MAX_PREFIX_BYTES: usize = 24;

/// How the client's protocol carries a body of unknown length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// HTTP/1.1. Each event is one chunk, so the bytes sent do not depend on how the engine's were split.
    Chunked,
    /// HTTP/2 frames the body itself, and HTTP/1.0 not at all.
    Bare,
}

impl Framing {
    /// Queues the event whose data is these parts.
    pub fn event(self, data: [&[u8]; 2], queue: &mut Vec<u8>) {
        let mut prefix = [0; MAX_PREFIX_BYTES];
        let parts =
            [self.prefix(data[0].len() + data[1].len(), &mut prefix), data[0], data[1], self.suffix()];
        queue.reserve(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| queue.extend_from_slice(part));
    }

    /// Queues an event whose data has another line before it.
    pub fn named_event(self, line: &[u8], data: &[u8], queue: &mut Vec<u8>) {
        let mut prefix = [0; MAX_PREFIX_BYTES];
        let prefix = self.prefix(line.len() + data.len(), &mut prefix);
        let size = &prefix[..prefix.len() - OPENING.len()];
        [size, line, OPENING, data, self.suffix()].iter().for_each(|part| queue.extend_from_slice(part));
    }

    /// Queues a comment that is as long as an event with this data would be.
    pub fn long_comment(self, data: &[u8], queue: &mut Vec<u8>) {
        self.event([data, b""], queue);
        let opening = queue.len() - self.suffix().len() - data.len() - OPENING.len();
        queue[opening..][..OPENING.len()].copy_from_slice(b": pad ");
    }

    pub fn comment(self) -> &'static [u8] {
        match self {
            Self::Chunked => b"e\r\n: keep-alive\n\n\r\n",
            Self::Bare => b": keep-alive\n\n",
        }
    }

    /// The last event of a stream that succeeded, and the end of its body.
    pub fn done(self) -> &'static [u8] {
        match self {
            Self::Chunked => b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n",
            Self::Bare => b"data: [DONE]\n\n",
        }
    }

    /// The end of a body alone.
    pub fn end(self) -> &'static [u8] {
        if self == Self::Chunked { b"0\r\n\r\n" } else { b"" }
    }

    /// Rewrites the two parts of an event's data as an event at the start of `room`, and returns its end.
    /// None, with nothing changed, if it would leave `room` or overwrite data that is yet to be moved.
    pub fn event_in_place(
        self,
        buffer: &mut [u8],
        data: &[Range<usize>; 2],
        room: Range<usize>,
    ) -> Option<usize> {
        let (len, mut prefix) = (data[0].len() + data[1].len(), [0; MAX_PREFIX_BYTES]);
        let (prefix, suffix) = (self.prefix(len, &mut prefix), self.suffix());
        let first = room.start + prefix.len();
        let end = first + len + suffix.len();
        if first > data[0].start || end > room.end {
            return None;
        }
        buffer[room.start..first].copy_from_slice(prefix);
        buffer.copy_within(data[0].clone(), first);
        buffer.copy_within(data[1].clone(), first + data[0].len());
        buffer[first + len..end].copy_from_slice(suffix);
        Some(end)
    }

    fn prefix(self, data_len: usize, prefix: &mut [u8; MAX_PREFIX_BYTES]) -> &[u8] {
        if self == Self::Bare {
            return OPENING;
        }
        let mut start = MAX_PREFIX_BYTES - OPENING.len() - 2;
        prefix[start..].copy_from_slice(b"\r\ndata: ");
        let mut size = OPENING.len() + data_len + CLOSING.len();
        while size > 0 {
            start -= 1;
            prefix[start] = b"0123456789abcdef"[size % 16];
            size /= 16;
        }
        &prefix[start..]
    }

    fn suffix(self) -> &'static [u8] {
        if self == Self::Chunked { CHUNK_CLOSING } else { CLOSING }
    }
}
