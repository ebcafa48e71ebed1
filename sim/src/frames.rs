//! Lays out a stream's events as vLLM does, key for key. They are written by hand because a benchmark's
//! engine must cost less per frame than the gateway that it feeds.

use std::io::{self, Write};
use std::ops::Range;

use serde_json::{Value, json};

use crate::cache::CacheUse;
use crate::config::Frontend;
use crate::error::EngineError;
use crate::generation::Delta;
use crate::reply::Reply;
use crate::request::{Endpoint, Params, UsageFrames};

pub const FINGERPRINT: &str = "vllm-0.35.0-simulated";

/// What every frame of one reply shares.
pub struct Layout<'a> {
    pub params: &'a Params,
    pub reply: &'a Reply,
    pub frontend: Frontend,
    pub id: &'a str,
    pub model: &'a str,
    /// Of every token.
    pub logprob: f64,
    pub created_s: u64,
    /// Of all prompts together.
    pub prompt_tokens: u64,
    /// Absent when the engine reports no details of prompt tokens.
    pub cache_use: Option<CacheUse>,
}

impl Layout<'_> {
    pub fn reply_id(&self) -> String {
        match self.params.endpoint {
            Endpoint::Chat => format!("chatcmpl-{}", self.id),
            Endpoint::Completions | Endpoint::Embeddings => format!("cmpl-{}", self.id),
        }
    }

    pub fn logprobs(&self, tokens: Range<u64>) -> Value {
        let Some(alternatives) = self.params.logprobs else { return Value::Null };
        let texts = || tokens.clone().map(|position| self.reply.token(position));
        let rank =
            |text: &str, rank: usize| (format!("{text}{}", "_".repeat(rank)), self.logprob - rank as f64);
        if self.params.endpoint == Endpoint::Chat {
            let entry = |(token, logprob): (String, f64)| json!({"token": token, "logprob": logprob, "bytes": token.as_bytes()});
            let content = texts().map(|text| {
                let mut chosen = entry(rank(text, 0));
                chosen["top_logprobs"] = (0..alternatives).map(|n| entry(rank(text, n))).collect();
                chosen
            });
            return json!({"content": content.collect::<Value>()});
        }
        let offsets = texts().scan(0, |offset, text| Some(std::mem::replace(offset, *offset + text.len())));
        let top = texts().map(|text| (0..alternatives.max(1)).map(|n| rank(text, n)).collect::<Value>());
        json!({
            "text_offset": offsets.collect::<Value>(),
            "token_logprobs": texts().map(|text| rank(text, 0).1).collect::<Value>(),
            "tokens": texts().collect::<Value>(),
            "top_logprobs": top.collect::<Value>(),
        })
    }
}

pub fn call_id() -> String {
    format!("chatcmpl-tool-{:016x}", rand::random::<u64>())
}

/// Each method returns one whole event.
pub struct Frames<'a> {
    layout: &'a Layout<'a>,
    event: Vec<u8>,
    /// How much of `event` is the same in every frame.
    opening_bytes: usize,
    chat: bool,
    python: bool,
}

impl<'a> Frames<'a> {
    pub fn new(layout: &'a Layout<'a>) -> Self {
        let chat = layout.params.endpoint == Endpoint::Chat;
        let event = format!(
            r#"data: {{"id":{},"object":"{}","created":{},"model":{},"choices":["#,
            json!(layout.reply_id()),
            if chat { "chat.completion.chunk" } else { "text_completion" },
            layout.created_s,
            json!(layout.model),
        );
        let python = layout.frontend == Frontend::Python;
        Self { layout, opening_bytes: event.len(), event: event.into_bytes(), chat, python }
    }

    pub fn role(&mut self, index: usize, prompt_tokens: u64) -> io::Result<&[u8]> {
        self.open_choice(index);
        self.push(match self.python {
            true => r#","delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}]"#,
            false => r#","delta":{"role":"assistant"},"finish_reason":null}]"#,
        });
        if self.layout.params.usage_frames == UsageFrames::Every {
            self.open_usage(prompt_tokens, 0);
            if let Some(CacheUse { cached_tokens, created_tokens }) =
                self.layout.cache_use.filter(|_| self.python)
            {
                write!(self.event, r#","prompt_tokens_details":{{"cached_tokens":{cached_tokens},"#)?;
                write!(self.event, r#""created_cache_tokens":{created_tokens},"multimodal_tokens":null}}"#)?;
            }
            self.push(r#","completion_tokens_details":null}"#);
        }
        self.push(r#","prompt_token_ids":null,"prompt_text":null"#);
        Ok(self.close())
    }

    pub fn delta(&mut self, delta: &Delta) -> io::Result<&[u8]> {
        self.open_choice(delta.index);
        self.push_content(delta)?;
        if self.layout.params.logprobs.is_some() {
            write!(self.event, r#","logprobs":{}"#, self.layout.logprobs(delta.tokens.clone()))?;
        } else if self.python {
            self.push(r#","logprobs":null"#);
        }
        self.push_finish(delta)?;
        let usage_frames = self.layout.params.usage_frames;
        if usage_frames == UsageFrames::Every {
            self.open_usage(delta.prompt_tokens, delta.tokens.end);
            self.push(if self.python && !self.chat { "}" } else { r#","completion_tokens_details":null}"# });
        }
        if delta.is_last && usage_frames == UsageFrames::None {
            write!(self.event, r#","system_fingerprint":"{FINGERPRINT}""#)?;
        }
        if self.python {
            self.push(r#","kv_transfer_params":null"#);
        }
        Ok(self.close())
    }

    pub fn final_usage(&mut self, completion_tokens: u64) -> io::Result<&[u8]> {
        self.event.truncate(self.opening_bytes);
        self.push("]");
        self.open_usage(self.layout.prompt_tokens, completion_tokens);
        if let Some(CacheUse { cached_tokens, created_tokens }) = self.layout.cache_use {
            write!(self.event, r#","prompt_tokens_details":{{"cached_tokens":{cached_tokens}"#)?;
            if self.chat || !self.python {
                write!(self.event, r#","created_cache_tokens":{created_tokens}"#)?;
            }
            self.push("}");
        }
        self.push(if self.python { "}" } else { r#","completion_tokens_details":null}"# });
        write!(self.event, r#","system_fingerprint":"{FINGERPRINT}""#)?;
        Ok(self.close())
    }

    fn push_content(&mut self, delta: &Delta) -> io::Result<()> {
        let closing = match &self.layout.reply.call {
            _ if !self.chat => {
                self.push(r#","text":"#);
                ""
            }
            Some(call) if delta.tokens == (0..1) => {
                write!(self.event, r#","delta":{{"content":null,"tool_calls":[{{"id":"{}","#, call_id())?;
                let name = json!(call.name);
                return write!(
                    self.event,
                    r#""type":"function","index":0,"function":{{"name":{name}}}}}]}}"#
                );
            }
            _ if delta.text.is_empty() => {
                self.push(r#","delta":{}"#);
                return Ok(());
            }
            Some(_) => {
                self.push(r#","delta":{"content":null,"tool_calls":[{"index":0,"function":{"arguments":"#);
                "}}]}"
            }
            None if delta.tokens.end <= self.layout.reply.thought_tokens => {
                self.push(r#","delta":{"reasoning":"#);
                "}"
            }
            None => {
                self.push(r#","delta":{"content":"#);
                "}"
            }
        };
        serde_json::to_writer(&mut self.event, delta.text)?;
        self.push(closing);
        Ok(())
    }

    fn push_finish(&mut self, delta: &Delta) -> io::Result<()> {
        self.push(r#","finish_reason":"#);
        serde_json::to_writer(&mut self.event, &delta.finish.map(|finish| finish.reason))?;
        let stop = delta.finish.and_then(|finish| finish.stop);
        if stop.is_some() || (self.python && (!self.chat || delta.finish.is_some())) {
            self.push(r#","stop_reason":"#);
            serde_json::to_writer(&mut self.event, &stop)?;
        }
        self.push(match (self.python, self.chat, delta.finish.is_some()) {
            (false, ..) => "}]",
            (true, true, false) => r#","token_ids":null}]"#,
            (true, true, true) => r#","token_ids":null,"weight_versions":null}]"#,
            (true, false, _) => r#","prompt_token_ids":null,"token_ids":null,"weight_versions":null}]"#,
        });
        Ok(())
    }

    fn open_choice(&mut self, index: usize) {
        self.event.truncate(self.opening_bytes);
        self.push_number(r#"{"index":"#, index as u64);
    }

    fn open_usage(&mut self, prompt_tokens: u64, completion_tokens: u64) {
        self.push_number(r#","usage":{"prompt_tokens":"#, prompt_tokens);
        self.push_number(r#","total_tokens":"#, prompt_tokens + completion_tokens);
        self.push_number(r#","completion_tokens":"#, completion_tokens);
    }

    fn close(&mut self) -> &[u8] {
        self.push("}\n\n");
        &self.event
    }

    fn push_number(&mut self, key: &str, number: u64) {
        self.push(key);
        self.push(itoa::Buffer::new().format(number));
    }

    fn push(&mut self, text: &str) {
        self.event.extend_from_slice(text.as_bytes());
    }
}

pub fn error_event(error: &EngineError, endpoint: Endpoint, frontend: Frontend) -> String {
    match (endpoint, frontend) {
        (Endpoint::Completions, Frontend::Python) => format!("data: {}\n\n", error.to_spaced_json()),
        _ => format!("data: {}\n\n", error.to_json()),
    }
}
