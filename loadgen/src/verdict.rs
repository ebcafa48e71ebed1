//! Decides from a reply's body whether its request succeeded.

use std::{fmt, io};

use nix::errno::Errno;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::recorder;

/// For a whole reply, and for one line of a stream.
const MAX_BUFFERED_BYTES: usize = 64 << 20;
const MAX_CODE_BYTES: usize = 40;

/// Why a request failed. It holds none of the server's message, which may quote the prompt.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Io(io::ErrorKind),
    Tls(String),
    Status(u16, Option<String>),
    ErrorEvent(Option<String>),
    CutShort,
    NoFinish,
    Malformed,
    TimedOut,
    ConcurrencyLimit,
    OutOfFiles,
}

impl Failure {
    pub(crate) fn is_the_generators(&self) -> bool {
        matches!(self, Self::ConcurrencyLimit | Self::OutOfFiles | Self::Io(io::ErrorKind::AddrNotAvailable))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ENFILE) => Self::OutOfFiles,
            _ => Self::Io(error.kind()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Io(kind) => write!(f, "{kind}"),
            Self::Tls(cause) => write!(f, "TLS: {cause:.120}"),
            Self::Status(status, None) => write!(f, "status {status}"),
            Self::Status(status, Some(code)) => write!(f, "status {status} {code}"),
            Self::ErrorEvent(None) => f.write_str("error event"),
            Self::ErrorEvent(Some(code)) => write!(f, "error event {code}"),
            Self::CutShort => f.write_str("cut short"),
            Self::NoFinish => f.write_str("no finish"),
            Self::Malformed => f.write_str("malformed reply"),
            Self::TimedOut => f.write_str("timed out"),
            Self::ConcurrencyLimit => f.write_str("concurrency limit"),
            Self::OutOfFiles => f.write_str("too many open files"),
        }
    }
}

/// An event, or a whole reply.
#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Usage>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    delta: Option<Delta<'a>>,
    finish_reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    role: Option<IgnoredAny>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    reasoning_content: Option<&'a RawValue>,
    tool_calls: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    prompt_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u32>,
}

fn is_filled(value: Option<&RawValue>) -> bool {
    value.is_some_and(|value| !matches!(value.get(), "\"\"" | "[]"))
}

impl Choice<'_> {
    /// A token can have no text. But an empty chunk that opens or closes a reply is no token: some servers
    /// send the role long before the first one.
    fn has_output(&self) -> bool {
        let delta = self.delta.as_ref();
        let parts = delta.map_or([None; 4], |delta| {
            [delta.content, delta.reasoning, delta.reasoning_content, delta.tool_calls]
        });
        let is_framing = is_filled(self.finish_reason) || delta.is_some_and(|delta| delta.role.is_some());
        parts.into_iter().chain([self.text]).any(|part| is_filled(part) || (part.is_some() && !is_framing))
    }
}

#[derive(Default)]
pub struct Verdict {
    buffered: Vec<u8>,
    /// Events that carried output.
    pub chunks: u64,
    tokens: Option<recorder::Usage>,
    has_finished: bool,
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
            None | Some(b"[DONE]" | b"") => {}
            Some(data) => self.read_document(data),
        }
    }

    fn read_document(&mut self, json: &[u8]) {
        let Ok(Document { choices, usage, error }) = serde_json::from_slice(json) else {
            self.error.get_or_insert(Failure::Malformed);
            return;
        };
        if let Some(error) = error {
            self.error = Some(Failure::ErrorEvent(error_code(&error)));
        }
        let choices = choices.unwrap_or_default();
        self.chunks += u64::from(choices.iter().any(Choice::has_output));
        self.has_finished |= choices.iter().any(|choice| is_filled(choice.finish_reason));
        if let Some(Usage {
            prompt_tokens: Some(prompt),
            completion_tokens: Some(completion),
            prompt_tokens_details,
        }) = usage
        {
            let cached = prompt_tokens_details.and_then(|details| details.cached_tokens).map(u64::from);
            self.tokens =
                Some(recorder::Usage { prompt: prompt.into(), cached, completion: completion.into() });
        }
    }

    /// `ending` tells whether the body itself ended properly.
    pub fn conclude(
        mut self,
        status: u16,
        stream: bool,
        ending: Result<(), Failure>,
    ) -> Result<Option<recorder::Usage>, Failure> {
        let rest = std::mem::take(&mut self.buffered);
        if !matches!(status, 0 | 200) {
            let document: Value = serde_json::from_slice(&rest).unwrap_or_default();
            return Err(Failure::Status(status, error_code(&document["error"])));
        }
        match (&ending, stream) {
            (Ok(()), true) => self.read_line(&rest),
            (Ok(()), false) => self.read_document(&rest),
            (Err(_), _) => {}
        }
        match (self.error, ending) {
            (Some(failure), _) | (None, Err(failure)) => Err(failure),
            _ if !self.has_finished => Err(Failure::NoFinish),
            _ => Ok(self.tokens),
        }
    }
}

fn error_code(error: &Value) -> Option<String> {
    let is_name = |code: &&str| {
        code.len() <= MAX_CODE_BYTES && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    error["code"].as_str().filter(is_name).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_gives_the_same_verdict() {
        let stream = ": keep-alive\n\n\
            data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}],\"usage\":null}\n\n\
            data:{\"choices\":[{\"delta\":{\"content\":\"\\\"error\\\"\"},\"finish_reason\":null}]}\r\n\r\n\
            data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n\
            data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\n\
            data: {\"usage\": {\"prompt_tokens\": 3, \"completion_tokens\": 2}}\n\ndata: [DONE]\n\n";
        for size in 1..=stream.len() {
            let mut verdict = Verdict::default();
            stream.as_bytes().chunks(size).for_each(|piece| verdict.read_events(piece).unwrap());
            assert_eq!(verdict.chunks, 2);
            assert_eq!(
                verdict.conclude(200, true, Ok(())),
                Ok(Some(recorder::Usage { prompt: 3, cached: None, completion: 2 }))
            );
        }
    }

    #[test]
    fn done_is_no_finish() {
        let mut verdict = Verdict::default();
        verdict
            .read_events(b"data: {\"choices\":[{\"text\":\"a\",\"finish_reason\":null}]}\n\ndata: [DONE]\n\n")
            .unwrap();
        assert_eq!(verdict.conclude(200, true, Ok(())), Err(Failure::NoFinish));
    }

    #[test]
    fn a_refusal_is_named_by_its_code_and_never_its_message() {
        let mut verdict = Verdict::default();
        verdict.read_whole(br#"{"error": {"message": "a prompt", "code": "rpm"}}"#).unwrap();
        assert_eq!(verdict.conclude(429, true, Ok(())).unwrap_err().to_string(), "status 429 rpm");
    }
}
