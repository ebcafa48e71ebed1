//! A strict JSON scanner that hands out slices of its input.
//!
//! A general parser would decode each string only for us to encode it again, and text is nearly all of a
//! request or a reply. It accepts what `serde_json` does, up to a depth.

use std::borrow::Cow;

use wide::u8x16;

/// The deepest nesting inside one value of the user's own data.
pub const MAX_DEPTH: usize = 100;
const TOO_DEEP: &str = "a value is nested more than 100 deep";

/// A float's range ends near 1e308, so a shorter number with no exponent is within it.
const SAFE_NUMBER_BYTES: usize = 300;

#[derive(Debug)]
pub struct Malformed {
    pub at: usize,
    pub cause: &'static str,
}

#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    escapes: usize,
}

/// The text of a string that the scanner has accepted.
pub fn decode(json: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\\', json.as_bytes()).is_some() {
        serde_json::from_str::<String>(json).unwrap_or_default().into()
    } else {
        json.get(1..json.len().saturating_sub(1)).unwrap_or_default().into()
    }
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, escapes: 0 }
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
    #[inline(always)]
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token.as_bytes()[0]
            && (token.len() == 1 || self.text.as_bytes()[self.at..].starts_with(token.as_bytes()));
        self.at += if found { token.len() } else { 0 };
        found
    }

    /// `token` opens a string, an object or a list, or is a colon.
    #[inline(always)]
    pub fn expect(&mut self, token: &str) -> Result<(), Malformed> {
        if self.eat(token) {
            return Ok(());
        }
        Err(self.error(match token {
            "{" => "expected `{`",
            "[" => "expected `[`",
            ":" => "expected `:`",
            _ => "expected `\"`",
        }))
    }

    /// Steps to the next element of an open object or list. False once `close` has been consumed.
    #[inline(always)]
    pub fn next(&mut self, close: &str, first: bool) -> Result<bool, Malformed> {
        if self.eat(close) {
            Ok(false)
        } else if first || self.eat(",") {
            Ok(true)
        } else {
            Err(self.error(if close == "}" { "expected `,` or `}`" } else { "expected `,` or `]`" }))
        }
    }

    /// A member's name as JSON, and the colon after it.
    pub fn key(&mut self) -> Result<&'a str, Malformed> {
        let key = self.string()?;
        self.expect(":")?;
        Ok(key)
    }

    /// The same, decoded.
    #[inline(always)]
    pub fn name(&mut self) -> Result<Cow<'a, str>, Malformed> {
        let (escapes, key) = (self.escapes, self.key()?);
        Ok(if self.escapes == escapes { key[1..key.len() - 1].into() } else { decode(key) })
    }

    /// A string, with its quotes and escapes.
    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        let mark = self.mark();
        self.expect("\"")?;
        loop {
            self.at += plain_run(&self.text.as_bytes()[self.at..]);
            match self.text.as_bytes().get(self.at) {
                Some(b'"') => {
                    self.at += 1;
                    return Ok(self.since(mark));
                }
                Some(b'\\') => {
                    (self.at, self.escapes) = (self.at + 1, self.escapes + 1);
                    self.escape()?;
                }
                Some(_) => return Err(self.error("a string has a control character that is not escaped")),
                None => return Err(self.error("a string is not closed")),
            }
        }
    }

    pub fn number(&mut self) -> Result<&'a str, Malformed> {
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
    pub fn value(&mut self) -> Result<&'a str, Malformed> {
        let mark = self.mark();
        self.nested(MAX_DEPTH)?;
        Ok(self.since(mark))
    }

    pub fn finish(&mut self) -> Result<(), Malformed> {
        if self.mark() == self.text.len() {
            Ok(())
        } else {
            Err(self.error("there is more after the object"))
        }
    }

    fn nested(&mut self, depth_left: usize) -> Result<(), Malformed> {
        let close = match self.peek() {
            b'"' => return self.string().map(drop),
            b'-' | b'0'..=b'9' => return self.number().map(drop),
            b'{' => "}",
            b'[' => "]",
            _ if self.eat("true") || self.eat("false") || self.eat("null") => return Ok(()),
            _ => return Err(self.error("expected a value")),
        };
        if depth_left == 0 {
            return Err(self.error(TOO_DEEP));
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

    fn escape(&mut self) -> Result<(), Malformed> {
        if matches!(self.byte(), b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') {
            self.at += 1;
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

    #[inline(always)]
    fn skip(&mut self, one_of: &[u8]) -> bool {
        let found = one_of.iter().any(|&byte| byte == self.byte());
        self.at += usize::from(found);
        found
    }

    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    fn error(&self, cause: &'static str) -> Malformed {
        Malformed { at: self.at, cause }
    }
}

/// How many bytes come before a quote, a backslash or a control character. One pass looks for all three.
#[inline(always)]
fn plain_run(bytes: &[u8]) -> usize {
    let (blocks, tail) = bytes.as_chunks::<16>();
    for (index, &block) in blocks.iter().enumerate() {
        let block = u8x16::from_array(block);
        let is_control = block.min(u8x16::splat(b' ' - 1)).simd_eq(block);
        let stops = is_control | block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'));
        if let found @ 1.. = stops.to_bitmask() {
            return index * 16 + found.trailing_zeros() as usize;
        }
    }
    blocks.len() * 16 + tail.iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count()
}
