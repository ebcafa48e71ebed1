//! Writes each request of a plan.

use std::io::Write;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::server::{Endpoint, Server};
use crate::source::Conversation;
use crate::wording::Wording;

/// A word and its space, with some to spare.
const BYTES_PER_TOKEN: usize = 7;

pub struct RequestWriter {
    /// One for each key, up to the value of `content-length`.
    heads: Vec<String>,
    /// The fields that every request has, without the closing brace.
    opening: String,
    endpoint: Endpoint,
    wording: Arc<Wording>,
}

impl RequestWriter {
    pub fn new(server: &Server) -> anyhow::Result<Self> {
        let url = server.locate(match server.endpoint {
            Endpoint::Chat => "v1/chat/completions",
            Endpoint::Completions => "v1/completions",
        })?;
        let head = |authorization: &str| {
            format!(
                "POST {} HTTP/1.1\r\nhost: {}\r\n{authorization}content-type: application/json\r\ncontent-length: ",
                url.path(),
                url.authority()
            )
        };
        let heads = match server.api_keys.as_slice() {
            [] => vec![head("")],
            keys => keys.iter().map(|key| head(&format!("authorization: Bearer {key}\r\n"))).collect(),
        };
        let own = [
            ("model", json!(server.model)),
            ("ignore_eos", json!(true)),
            ("stream", json!(server.stream.then_some(true))),
            ("stream_options", json!(server.stream.then(|| json!({"include_usage": true})))),
        ];
        let mut fields: Map<_, _> = own.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        fields.extend(server.extra_fields.clone());
        fields.retain(|_, value| !value.is_null());
        let mut opening = Value::Object(fields).to_string();
        opening.pop();
        Ok(Self { heads, opening, endpoint: server.endpoint, wording: Arc::clone(&server.wording) })
    }

    pub fn write(&self, conversation: &Conversation, turn: usize) -> Vec<u8> {
        let sizes = &conversation.turns[turn];
        let mut body =
            Vec::with_capacity(sizes.prompt_tokens as usize * BYTES_PER_TOKEN + 2 * self.opening.len());
        write!(body, r#"{},"max_tokens":{},"#, self.opening, sizes.output_tokens)
            .expect("a vector takes any text");
        self.wording.write(self.endpoint, conversation.messages(turn), &mut body);
        body.push(b'}');
        [format!("{}{}\r\n\r\n", self.heads[conversation.tenant], body.len()).as_bytes(), &body].concat()
    }
}
