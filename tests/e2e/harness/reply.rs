//! An HTTP reply, read as JSON or as server-sent events.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Without its chunk framing.
    pub body: Vec<u8>,
    /// Whether the body ended as HTTP says it should, and not by a broken connection.
    pub complete: bool,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn request_id(&self) -> &str {
        self.header("x-request-id").unwrap_or_else(|| panic!("no x-request-id in {self:?}"))
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    pub fn is_stream(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"))
    }

    /// The data of each event, `[DONE]` included.
    pub fn events(&self) -> Vec<String> {
        self.body.split_inclusive(|&byte| byte == b'\n').filter_map(event_data).collect()
    }

    /// Each event but `[DONE]`; or the body, if it is no stream.
    #[track_caller]
    pub fn frames(&self) -> Vec<Value> {
        if !self.is_stream() {
            return vec![self.json()];
        }
        let parse =
            |data: &String| serde_json::from_str(data).unwrap_or_else(|error| panic!("{error}: {data}"));
        self.events().iter().filter(|data| *data != "[DONE]").map(parse).collect()
    }

    /// Whether a stream ended with `[DONE]` and a proper end of body.
    pub fn is_done(&self) -> bool {
        self.complete && self.events().last().is_some_and(|data| data == "[DONE]")
    }

    /// The generated text of the first choice, on either endpoint, streamed or not.
    #[track_caller]
    pub fn content(&self) -> String {
        let frames = self.frames();
        let choices = frames.iter().filter_map(|frame| frame["choices"].as_array()).flatten();
        choices
            .filter(|choice| choice["index"] == 0)
            .flat_map(|choice| [&choice["text"], &choice["delta"]["content"], &choice["message"]["content"]])
            .filter_map(Value::as_str)
            .collect()
    }

    /// The last `usage` object, or null.
    #[track_caller]
    pub fn usage(&self) -> Value {
        self.last("usage")
    }

    /// The `error` object of the body or of an event, or null.
    #[track_caller]
    pub fn error(&self) -> Value {
        self.last("error")
    }

    /// The status and `error.code`, which is empty if there is none.
    #[track_caller]
    pub fn refusal(&self) -> (u16, String) {
        (self.status, self.error()["code"].as_str().unwrap_or_default().to_owned())
    }

    #[track_caller]
    fn last(&self, key: &str) -> Value {
        let mut values = self.frames().into_iter().rev().map(|frame| frame[key].clone());
        values.find(|value| !value.is_null()).unwrap_or_default()
    }
}

/// The data of one whole line, if it carries any.
pub(super) fn event_data(line: &[u8]) -> Option<String> {
    let data = line.strip_prefix(b"data:")?.strip_suffix(b"\n")?;
    Some(String::from_utf8_lossy(data).trim().to_owned())
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = if self.complete { "" } else { " (unfinished)" };
        write!(f, "{} {:?}\n{:.4000}{ending}", self.status, self.headers, self.text())
    }
}
