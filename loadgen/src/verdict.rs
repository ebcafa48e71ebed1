//! Decides from a reply's body whether its request succeeded.

use std::fmt;
use std::io::ErrorKind;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::Value;

use crate::report::Tokens;

/// For a whole reply, and for one line of a stream.
const MAX_BUFFERED_BYTES: usize = 64 << 20;
const MAX_CODE_BYTES: usize = 40;

/// An event is parsed only if it holds one of these.
static KEYS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| [r#""error""#, r#""completion_tokens""#].map(Finder::new));

/// Why a request failed. It holds none of the server's message, which may quote the prompt.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Io(ErrorKind),
    Status(u16, Option<String>),
    ErrorEvent(Option<String>),
    CutShort,
    Malformed,
    TimedOut,
    ConcurrencyLimit,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Io(kind) => write!(f, "{kind}"),
            Self::Status(status, None) => write!(f, "status {status}"),
            Self::Status(status, Some(code)) => write!(f, "status {status} {code}"),
            Self::ErrorEvent(None) => f.write_str("error event"),
            Self::ErrorEvent(Some(code)) => write!(f, "error event {code}"),
            Self::CutShort => f.write_str("cut short"),
            Self::Malformed => f.write_str("malformed reply"),
            Self::TimedOut => f.write_str("timed out"),
            Self::ConcurrencyLimit => f.write_str("concurrency limit"),
        }
    }
}

#[derive(Default)]
pub struct Verdict {
    buffered: Vec<u8>,
    /// Data events so far, `[DONE]` apart.
    pub frames: u64,
    tokens: Tokens,
    done: bool,
    error: Option<Failure>,
}

impl Verdict {
    pub fn read_whole(&mut self, piece: &[u8]) -> Result<(), Failure> {
        self.buffered.extend_from_slice(piece);
        if self.buffered.len() > MAX_BUFFERED_BYTES { Err(Failure::Malformed) } else { Ok(()) }
    }

    pub fn read_events(&mut self, piece: &[u8]) -> Result<(), Failure> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', piece) {
            if self.buffered.is_empty() {
                self.read_line(&piece[start..end]);
            } else {
                let line = [&std::mem::take(&mut self.buffered), &piece[start..end]].concat();
                self.read_line(&line);
            }
            start = end + 1;
        }
        self.read_whole(&piece[start..])
    }

    fn read_line(&mut self, line: &[u8]) {
        match line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
            Some(b"[DONE]") => self.done = true,
            Some(data) => {
                self.frames += 1;
                if KEYS.iter().any(|key| key.find(data).is_some()) {
                    self.read_document(data);
                }
            }
            None => {}
        }
    }

    fn read_document(&mut self, json: &[u8]) {
        let Ok(document) = serde_json::from_slice::<Value>(json) else {
            self.error = Some(Failure::Malformed);
            return;
        };
        if document["error"].is_object() {
            self.error = Some(Failure::ErrorEvent(error_code(&document)));
        } else if let Some(usage) = document.get("usage").filter(|usage| usage.is_object()) {
            let count = |value: &Value| value.as_u64().unwrap_or(0).min(u32::MAX.into());
            self.tokens = Tokens {
                prompt: count(&usage["prompt_tokens"]),
                cached: count(&usage["prompt_tokens_details"]["cached_tokens"]),
                completion: count(&usage["completion_tokens"]),
            };
        }
    }

    /// `ending` tells whether the body itself ended properly.
    pub fn conclude(
        mut self,
        status: u16,
        stream: bool,
        ending: Result<(), Failure>,
    ) -> Result<Tokens, Failure> {
        if !matches!(status, 0 | 200) {
            let document = serde_json::from_slice(&self.buffered).unwrap_or_default();
            return Err(Failure::Status(status, error_code(&document)));
        }
        if !stream && ending.is_ok() {
            let body = std::mem::take(&mut self.buffered);
            self.read_document(&body);
        }
        match (self.error, ending) {
            (Some(failure), _) | (None, Err(failure)) => Err(failure),
            _ if stream && !self.done => Err(Failure::CutShort),
            _ => Ok(self.tokens),
        }
    }
}

fn error_code(document: &Value) -> Option<String> {
    let is_name = |code: &&str| {
        code.len() <= MAX_CODE_BYTES && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    document["error"]["code"].as_str().filter(is_name).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_gives_the_same_verdict() {
        let stream = ": keep-alive\n\ndata:{\"choices\":[{\"text\":\"error\"}]}\r\n\r\n\
            data: {\"usage\": {\"prompt_tokens\": 3, \"completion_tokens\": 1}}\n\ndata: [DONE]\n\n";
        for size in 1..=stream.len() {
            let mut verdict = Verdict::default();
            stream.as_bytes().chunks(size).for_each(|piece| verdict.read_events(piece).unwrap());
            assert_eq!(verdict.frames, 2);
            assert_eq!(
                verdict.conclude(200, true, Ok(())),
                Ok(Tokens { prompt: 3, cached: 0, completion: 1 })
            );
        }
    }

    #[test]
    fn a_refusal_is_named_by_its_code_and_never_its_message() {
        let mut verdict = Verdict::default();
        verdict.read_whole(br#"{"error": {"message": "a prompt", "code": "rpm"}}"#).unwrap();
        assert_eq!(verdict.conclude(429, true, Ok(())).unwrap_err().to_string(), "status 429 rpm");
    }
}
