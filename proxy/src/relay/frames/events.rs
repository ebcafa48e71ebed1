//! Cuts server-sent events out of bytes that arrive in pieces of any size.

use std::ops::Range;

use crate::relay::fault::Fault;

const DATA: &[u8] = b"data:";

/// Where an event's data lies.
pub enum Data {
    /// In the input: the usual case, in which nothing was copied.
    Input(Range<usize>),
    /// In [`Splitter::gathered`].
    Gathered,
}

pub struct Splitter {
    /// The data lines of an unfinished event, then its unfinished line.
    lines: Vec<u8>,
    line_start: usize,
    /// A line feed that comes next belongs to the line that a carriage return ended.
    after_return: bool,
    delivered: bool,
    limit_bytes: usize,
}

impl Splitter {
    pub fn new(limit_bytes: usize) -> Self {
        Self { lines: Vec::new(), line_start: 0, after_return: false, delivered: false, limit_bytes }
    }

    /// The next event that ends within `input[*rest]`, which is shortened by what was read.
    pub fn next(&mut self, input: &[u8], rest: &mut Range<usize>) -> Result<Option<Data>, Fault> {
        self.forget_delivered();
        while rest.start < rest.end {
            if std::mem::take(&mut self.after_return) && input[rest.start] == b'\n' {
                rest.start += 1;
                continue;
            }
            let (start, text) = (rest.start, &input[rest.clone()]);
            let len = memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len());
            let (line, after) = text.split_at(len);
            if self.lines.len() + len > self.limit_bytes {
                return Err(Fault::EventTooLarge);
            }
            if self.lines.is_empty()
                && line.starts_with(DATA)
                && let Some(ending) =
                    [&b"\n\n"[..], b"\r\n\r\n"].iter().find(|ending| after.starts_with(ending))
            {
                rest.start += len + ending.len();
                return Ok(Some(Data::Input(start + DATA.len()..start + len)));
            }
            self.lines.extend_from_slice(line);
            rest.start += len;
            let Some(&ending) = after.first() else { break };
            rest.start += 1;
            self.after_return = ending == b'\r';
            if self.end_line() {
                self.delivered = true;
                return Ok(Some(Data::Gathered));
            }
        }
        Ok(None)
    }

    pub fn gathered(&self) -> &[u8] {
        &self.lines
    }

    /// Gives back what a large event made it allocate.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.forget_delivered();
        if self.lines.is_empty() {
            self.lines.shrink_to(bytes);
        }
    }

    fn forget_delivered(&mut self) {
        if std::mem::take(&mut self.delivered) {
            self.lines.clear();
            self.line_start = 0;
        }
    }

    /// Whether the line was the blank one that ends an event with data.
    fn end_line(&mut self) -> bool {
        let line = &self.lines[self.line_start..];
        if line.is_empty() {
            return !self.lines.is_empty();
        }
        if line.starts_with(DATA) {
            // To JSON a tab is as good as the line break between two data lines, and as bad inside a string.
            self.lines[self.line_start..][..DATA.len()].fill(b'\t');
            self.line_start = self.lines.len();
        } else {
            self.lines.truncate(self.line_start);
        }
        false
    }
}
