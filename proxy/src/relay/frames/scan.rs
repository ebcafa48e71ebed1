//! Finds what the relay needs in an engine's JSON, in one pass and without allocating.
//!
//! It follows the structure, so text inside a string, or a name at another depth, never matches. It does
//! not check the values that it skips.

use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt: u32,
    pub completion: u32,
    pub cached: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub error: bool,
    pub has_choices: bool,
    /// The index of the first choice.
    pub choice: Option<u32>,
    pub usage: Option<Usage>,
    /// The member `usage` and one comma beside it. Empty when there is none.
    pub usage_span: Range<usize>,
}

/// Calls `finished` with the index of each choice that has a `finish_reason`. None for what is no object.
pub fn scan(json: &[u8], mut finished: impl FnMut(u32)) -> Option<Findings> {
    let mut cursor = Cursor { json, at: 0 };
    let mut found = Findings::default();
    cursor.members(|cursor, name, start| {
        match name {
            b"usage" if !found.usage_span.is_empty() => return None,
            b"usage" => {
                found.usage = if cursor.null() { None } else { Some(cursor.usage()?) };
                let comma_follows = json[start] != b',' && cursor.peek()? == b',';
                found.usage_span = start..cursor.at + usize::from(comma_follows);
            }
            b"choices" | b"error" if cursor.null() => {}
            b"choices" => {
                found.has_choices = true;
                cursor.choices(|index, is_finished| {
                    found.choice.get_or_insert(index);
                    if is_finished {
                        finished(index);
                    }
                })?;
            }
            _ => {
                found.error |= name == b"error";
                cursor.skip()?;
            }
        }
        Some(())
    })?;
    cursor.peek().is_none().then_some(found)
}

struct Cursor<'a> {
    json: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    fn choices(&mut self, mut each: impl FnMut(u32, bool)) -> Option<()> {
        self.eat(b'[').then_some(())?;
        while !self.eat(b']') {
            self.eat(b',');
            let (mut index, mut finished) = (0, false);
            self.members(|cursor, name, _| match name {
                b"index" => cursor.count().map(|count| index = count),
                _ => {
                    finished |= name == b"finish_reason" && cursor.peek()? == b'"';
                    cursor.skip()
                }
            })?;
            each(index, finished);
        }
        Some(())
    }

    fn usage(&mut self) -> Option<Usage> {
        let mut usage = Usage::default();
        self.members(|cursor, name, _| match name {
            _ if cursor.null() => Some(()),
            b"prompt_tokens" => cursor.count().map(|count| usage.prompt = count),
            b"completion_tokens" => cursor.count().map(|count| usage.completion = count),
            b"prompt_tokens_details" => cursor.members(|cursor, name, _| match name {
                _ if cursor.null() => Some(()),
                b"cached_tokens" => cursor.count().map(|count| usage.cached = Some(count)),
                _ => cursor.skip(),
            }),
            _ => cursor.skip(),
        })?;
        Some(usage)
    }

    /// Calls `member` at each value of an object, with its name and the offset of the comma before that
    /// name, or of the first name itself.
    fn members(&mut self, mut member: impl FnMut(&mut Self, &'a [u8], usize) -> Option<()>) -> Option<()> {
        self.eat(b'{').then_some(())?;
        let mut first = true;
        while !self.eat(b'}') {
            let start = self.at;
            (std::mem::take(&mut first) || self.eat(b',')).then_some(())?;
            let name = self.string()?;
            self.eat(b':').then_some(())?;
            member(self, name, start)?;
        }
        Some(())
    }

    /// Counts brackets in place of recursing, so that no nesting can exhaust the stack.
    fn skip(&mut self) -> Option<()> {
        let mut depth = 0usize;
        loop {
            match self.peek()? {
                b'"' => drop(self.string()?),
                b'{' | b'[' => (depth, self.at) = (depth + 1, self.at + 1),
                b'}' | b']' => (depth, self.at) = (depth.checked_sub(1)?, self.at + 1),
                b',' | b':' if depth > 0 => self.at += 1,
                _ => {
                    let is_literal =
                        |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
                    let len = self.json[self.at..].iter().take_while(is_literal).count();
                    self.at += (len > 0).then_some(len)?;
                }
            }
            if depth == 0 {
                return Some(());
            }
        }
    }

    /// The text between the quotes, its escapes left as they are.
    fn string(&mut self) -> Option<&'a [u8]> {
        self.eat(b'"').then_some(())?;
        let start = self.at;
        loop {
            self.at += memchr::memchr2(b'"', b'\\', self.json.get(self.at..)?)? + 1;
            if self.json[self.at - 1] == b'"' {
                return Some(&self.json[start..self.at - 1]);
            }
            self.at += 1;
        }
    }

    /// Saturates, which makes the usage record an impossible one.
    fn count(&mut self) -> Option<u32> {
        self.peek().filter(u8::is_ascii_digit)?;
        let mut count = 0u32;
        while let Some(digit) = self.json.get(self.at).filter(|byte| byte.is_ascii_digit()) {
            count = count.saturating_mul(10).saturating_add(u32::from(digit - b'0'));
            self.at += 1;
        }
        Some(count)
    }

    fn null(&mut self) -> bool {
        let found = self.peek() == Some(b'n') && self.json[self.at..].starts_with(b"null");
        self.at += 4 * usize::from(found);
        found
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Moves to the next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.json.get(self.at)?;
            if byte > b' ' {
                return Some(byte);
            }
            self.at += 1;
        }
    }
}
