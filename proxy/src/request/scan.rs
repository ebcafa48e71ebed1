//! A strict JSON scanner that hands out slices of its input.
//!
//! A general parser would decode each string only for us to encode it again, and the prompt is nearly all
//! of a request. Whatever this accepts, `serde_json` reads too.

use std::borrow::Cow;

use crate::refusal::Refusal;

/// The deepest nesting inside one value of the user's own data.
pub const MAX_DEPTH: usize = 100;

/// A float's range ends near 1e308, so a shorter number with no exponent is within it.
const SAFE_NUMBER_BYTES: usize = 300;

#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

/// The text of a string that the scanner has accepted.
pub fn decode(json: &str) -> Cow<'_, str> {
    if json.contains('\\') {
        serde_json::from_str::<String>(json).unwrap_or_default().into()
    } else {
        json.get(1..json.len().saturating_sub(1)).unwrap_or_default().into()
    }
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// The first byte of the next token, or 0 at the end.
    pub fn peek(&mut self) -> u8 {
        while matches!(self.byte(), b' ' | b'\t' | b'\n' | b'\r') {
            self.at += 1;
        }
        self.byte()
    }

    /// Where the next token starts.
    pub fn mark(&mut self) -> usize {
        self.peek();
        self.at
    }

    pub fn since(&self, mark: usize) -> &'a str {
        &self.text[mark..self.at]
    }

    /// Consumes `token` if it is next.
    pub fn eat(&mut self, token: &str) -> bool {
        let mark = self.mark();
        let found = self.text.as_bytes()[mark..].starts_with(token.as_bytes());
        self.at += if found { token.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<(), Refusal> {
        if self.eat(token) { Ok(()) } else { Err(self.error(&format!("expected `{token}`"))) }
    }

    /// Steps to the next element of an open object or list. False once `close` has been consumed.
    pub fn next(&mut self, close: &str, first: bool) -> Result<bool, Refusal> {
        if self.eat(close) {
            Ok(false)
        } else if first || self.eat(",") {
            Ok(true)
        } else {
            Err(self.error(&format!("expected `,` or `{close}`")))
        }
    }

    /// A member's name as JSON, and the colon after it.
    pub fn key(&mut self) -> Result<&'a str, Refusal> {
        let key = self.string()?;
        self.expect(":")?;
        Ok(key)
    }

    /// A string, with its quotes and escapes.
    pub fn string(&mut self) -> Result<&'a str, Refusal> {
        let mark = self.mark();
        self.expect("\"")?;
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            let Some(run) = memchr::memchr2(b'"', b'\\', rest) else {
                return Err(self.error("a string is not closed"));
            };
            // With no early exit, the compiler vectorises this.
            if rest[..run].iter().fold(u8::MAX, |least, &byte| least.min(byte)) < b' ' {
                return Err(self.error("a string has a control character that is not escaped"));
            }
            self.at += run + 1;
            if rest[run] == b'"' {
                return Ok(self.since(mark));
            }
            self.escape()?;
        }
    }

    pub fn number(&mut self) -> Result<&'a str, Refusal> {
        let mark = self.mark();
        self.skip(b"-");
        let mut valid = self.skip(b"0") || self.digits();
        if self.skip(b".") {
            valid &= self.digits();
        }
        let exponent = self.skip(b"eE");
        if exponent {
            self.skip(b"+-");
            valid &= self.digits();
        }
        let number = self.since(mark);
        if !valid {
            Err(self.error("a number is malformed"))
        } else if (exponent || number.len() > SAFE_NUMBER_BYTES)
            && serde_json::from_str::<f64>(number).is_err()
        {
            Err(self.error("a number is out of range"))
        } else {
            Ok(number)
        }
    }

    /// Any value, exactly as written.
    pub fn value(&mut self) -> Result<&'a str, Refusal> {
        let mark = self.mark();
        self.nested(MAX_DEPTH)?;
        Ok(self.since(mark))
    }

    pub fn finish(&mut self) -> Result<(), Refusal> {
        if self.mark() == self.text.len() {
            Ok(())
        } else {
            Err(self.error("there is more after the object"))
        }
    }

    fn nested(&mut self, depth_left: usize) -> Result<(), Refusal> {
        let close = match self.peek() {
            b'"' => return self.string().map(drop),
            b'-' | b'0'..=b'9' => return self.number().map(drop),
            b'{' => "}",
            b'[' => "]",
            _ if self.eat("true") || self.eat("false") || self.eat("null") => return Ok(()),
            _ => return Err(self.error("expected a value")),
        };
        if depth_left == 0 {
            return Err(self.error(&format!("a value is nested more than {MAX_DEPTH} deep")));
        }
        self.at += 1;
        let mut first = true;
        while self.next(close, std::mem::take(&mut first))? {
            if close == "}" {
                self.key()?;
            }
            self.nested(depth_left - 1)?;
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<(), Refusal> {
        if self.skip(b"\"\\/bfnrt") {
            return Ok(());
        }
        // Half a surrogate pair is no character. Python would accept it, and its tokenizer then fail.
        match self.code_unit() {
            None => Err(self.error("a string has an invalid escape")),
            Some(0xD800..0xDC00) if self.skip(b"\\") && matches!(self.code_unit(), Some(0xDC00..0xE000)) => {
                Ok(())
            }
            Some(0xD800..0xE000) => Err(self.error("a string has half of a surrogate pair")),
            Some(_) => Ok(()),
        }
    }

    fn code_unit(&mut self) -> Option<u32> {
        let digits = self.text.as_bytes().get(self.at..self.at + 5)?.strip_prefix(b"u")?;
        let unit =
            digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))?;
        self.at += 5;
        Some(unit)
    }

    fn digits(&mut self) -> bool {
        let start = self.at;
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        self.at > start
    }

    fn skip(&mut self, one_of: &[u8]) -> bool {
        let found = one_of.contains(&self.byte());
        self.at += usize::from(found);
        found
    }

    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    fn error(&self, cause: &str) -> Refusal {
        Refusal::Invalid {
            param: None,
            message: format!("The body is not valid JSON at byte {}: {cause}.", self.at),
        }
    }
}
