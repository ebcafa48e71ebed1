//! Gathers a reply that is not streamed, and lays it out as vLLM does.

use serde_json::{Value, json};

use crate::config::Frontend;
use crate::frames::{FINGERPRINT, Layout, call_id};
use crate::generation::Delta;
use crate::request::Endpoint;

#[derive(Clone, Default)]
struct Choice {
    text: String,
    tokens: u64,
    echoed_tokens: u64,
    finish_reason: &'static str,
    stop: Option<String>,
}

#[derive(Default)]
pub struct Whole {
    choices: Vec<Choice>,
}

impl Whole {
    pub fn add(&mut self, delta: &Delta, echo: bool) {
        if self.choices.len() <= delta.index {
            self.choices.resize(delta.index + 1, Choice::default());
        }
        let choice = &mut self.choices[delta.index];
        choice.text.push_str(delta.text);
        choice.tokens = delta.tokens.end;
        choice.echoed_tokens = if echo { delta.prompt_tokens } else { 0 };
        if let Some(finish) = delta.finish {
            (choice.finish_reason, choice.stop) = (finish.reason, finish.stop.map(str::to_owned));
        }
    }

    pub fn to_json(&self, layout: &Layout) -> Value {
        let chat = layout.params.endpoint == Endpoint::Chat;
        let choices = self.choices.iter().enumerate().map(|(index, choice)| choice.to_json(index, layout));
        let mut body = json!({
            "id": layout.reply_id(), "object": if chat { "chat.completion" } else { "text_completion" },
            "created": layout.created_s, "model": layout.model, "choices": choices.collect::<Value>(),
        });
        let first: &[_] = match layout.frontend {
            Frontend::Python => &["service_tier", "system_fingerprint", "usage"],
            Frontend::Rust => &["service_tier", "usage", "metrics", "system_fingerprint"],
        };
        add_nulls(&mut body, first);
        if chat {
            add_nulls(&mut body, &["prompt_logprobs", "prompt_token_ids", "prompt_text"]);
        }
        add_nulls(&mut body, &["kv_transfer_params", "ec_transfer_params", "metrics"]);
        body["system_fingerprint"] = json!(FINGERPRINT);
        body["usage"] = usage(layout, self.choices.iter().map(|choice| choice.tokens).sum());
        body
    }
}

impl Choice {
    fn to_json(&self, index: usize, layout: &Layout) -> Value {
        let mut choice = json!({"index": index});
        match layout.params.endpoint {
            Endpoint::Chat => choice["message"] = self.message(layout),
            Endpoint::Completions | Endpoint::Embeddings => choice["text"] = json!(self.text),
        }
        choice["logprobs"] = layout.logprobs(0..self.tokens);
        if let Some(logprobs) = choice["logprobs"].get_mut("token_logprobs").and_then(Value::as_array_mut) {
            let echoed = (0..self.echoed_tokens).map(|at| json!((at > 0).then_some(layout.logprob)));
            logprobs.splice(..0, echoed);
        }
        choice["finish_reason"] = json!(self.finish_reason);
        choice["stop_reason"] = json!(self.stop);
        let ids: &[_] = match (layout.params.endpoint, layout.frontend) {
            (Endpoint::Chat, _) => &["token_ids"],
            (_, Frontend::Python) => &["token_ids", "prompt_logprobs", "prompt_token_ids"],
            (_, Frontend::Rust) => &["prompt_logprobs", "token_ids", "prompt_token_ids"],
        };
        add_nulls(&mut choice, ids);
        add_nulls(&mut choice, &["routed_experts", "weight_versions"]);
        choice
    }

    fn message(&self, layout: &Layout) -> Value {
        let mut message = json!({"role": "assistant", "content": self.text});
        add_nulls(&mut message, &["refusal", "audio", "function_call"]);
        if let Some(call) = &layout.reply.call {
            let function = json!({"name": call.name, "arguments": self.text});
            message["content"] = json!("");
            message["tool_calls"] = json!([{"id": call_id(), "type": "function", "function": function}]);
        }
        add_nulls(&mut message, &["reasoning"]);
        let thought: String =
            (0..layout.reply.thought_tokens.min(self.tokens)).map(|at| layout.reply.token(at)).collect();
        if let Some(answer) = self.text.strip_prefix(&thought).filter(|_| !thought.is_empty()) {
            (message["content"], message["reasoning"]) = (json!(answer), json!(thought));
        }
        message
    }
}

fn usage(layout: &Layout, completion_tokens: u64) -> Value {
    let details = layout.cache_use.map(|cache| {
        let mut details =
            json!({"cached_tokens": cache.cached_tokens, "created_cache_tokens": cache.created_tokens});
        match (layout.frontend, layout.params.endpoint) {
            (Frontend::Python, Endpoint::Chat) => add_nulls(&mut details, &["multimodal_tokens"]),
            (Frontend::Python, _) => add_nulls(&mut details, &["created_cache_tokens", "multimodal_tokens"]),
            (Frontend::Rust, _) => {}
        }
        details
    });
    json!({
        "prompt_tokens": layout.prompt_tokens, "total_tokens": layout.prompt_tokens + completion_tokens,
        "completion_tokens": completion_tokens, "prompt_tokens_details": details,
        "completion_tokens_details": null,
    })
}

fn add_nulls(object: &mut Value, keys: &[&str]) {
    for &key in keys {
        object[key] = Value::Null;
    }
}
