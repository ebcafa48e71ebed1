//! Replies, events and errors of Anthropic's Messages API.

use saltgate_core::{ids::RequestId, usage::Tokens};
use serde_json::{Value, json, value::RawValue};

use super::{
    Bill, Dialect, Emit, quoted,
    transcript::{Kind, Part, Step, Transcript},
};

/// Some clients drop a thinking block that has none. Nothing checks it when it comes back.
const SIGNATURE: &str = "unsigned";

pub struct Messages {
    pub id: RequestId,
    /// As JSON.
    pub model: String,
}

impl Messages {
    fn message(&self, content: &str, stop: &str, usage: &str) -> String {
        let (id, model) = (self.id.0.simple(), &self.model);
        format!(
            r#"{{"id":"msg_{id}","type":"message","role":"assistant","model":{model},"content":[{content}],{stop},"usage":{{{usage}}}}}"#
        )
    }
}

fn event(name: &'static str, members: &str, emit: Emit<'_>) {
    emit(name, format!(r#"{{"type":"{name}",{members}}}"#));
}

impl Dialect for Messages {
    fn begin(&mut self, tokens: Tokens, emit: Emit<'_>) {
        let usage = counts(Tokens { completion: 0, ..tokens });
        let message = self.message("", r#""stop_reason":null,"stop_sequence":null"#, &usage);
        event("message_start", &format!(r#""message":{message}"#), emit);
    }

    fn step(&mut self, transcript: &Transcript, step: Step<'_>, emit: Emit<'_>) {
        let mut delta = |index: usize, kind: &str, name: &str, text: &str| {
            let members =
                format!(r#""index":{index},"delta":{{"type":"{kind}_delta","{name}":{}}}"#, quoted(text));
            event("content_block_delta", &members, emit);
        };
        match step {
            Step::Open(index) => {
                let members =
                    format!(r#""index":{index},"content_block":{}"#, block(&transcript.parts[index], ""));
                event("content_block_start", &members, emit);
            }
            Step::Add(index, text) => match transcript.parts[index].kind {
                Kind::Reasoning => delta(index, "thinking", "thinking", text),
                Kind::Text => delta(index, "text", "text", text),
                Kind::Call { .. } => delta(index, "input_json", "partial_json", text),
            },
            Step::Close(index) => {
                if transcript.parts[index].kind == Kind::Reasoning {
                    delta(index, "signature", "signature", SIGNATURE);
                }
                event("content_block_stop", &format!(r#""index":{index}"#), emit);
            }
        }
    }

    fn end(&mut self, transcript: &Transcript, bill: Bill, emit: Emit<'_>) {
        event(
            "message_delta",
            &format!(r#""delta":{{{}}},"usage":{{{}}}"#, stop(transcript), usage(bill)),
            emit,
        );
        emit("message_stop", r#"{"type":"message_stop"}"#.to_owned());
    }

    fn fail(&mut self, status: u16, error: &[u8], emit: Emit<'_>) {
        emit("error", anthropic_error(status, error));
    }

    fn error(&self, status: u16, error: Vec<u8>) -> Vec<u8> {
        anthropic_error(status, &error).into()
    }

    fn whole(&self, transcript: &Transcript, bill: Bill) -> String {
        let blocks = Vec::from_iter(transcript.parts.iter().map(|part| block(part, SIGNATURE)));
        self.message(&blocks.join(","), &stop(transcript), &usage(bill))
    }
}

fn block(Part { kind, text }: &Part, signature: &str) -> String {
    match kind {
        Kind::Reasoning => {
            format!(r#"{{"type":"thinking","thinking":{},"signature":"{signature}"}}"#, quoted(text))
        }
        Kind::Text => format!(r#"{{"type":"text","text":{}}}"#, quoted(text)),
        Kind::Call { id, name, .. } => {
            // The format has no place for arguments that are cut short, or no object.
            let input = serde_json::from_str::<&RawValue>(text).map(RawValue::get).ok();
            let input = input.filter(|json| json.starts_with('{')).unwrap_or("{}");
            format!(r#"{{"type":"tool_use","id":{},"name":{},"input":{input}}}"#, quoted(id), quoted(name))
        }
    }
}

fn stop(transcript: &Transcript) -> String {
    let (reason, sequence) = match &transcript.stop_string {
        _ if transcript.is_cut_short => ("max_tokens", None),
        _ if transcript.has_call() => ("tool_use", None),
        Some(sequence) => ("stop_sequence", Some(sequence)),
        None => ("end_turn", None),
    };
    format!(r#""stop_reason":"{reason}","stop_sequence":{}"#, json!(sequence))
}

/// Here the input does not include what was cached.
fn counts(Tokens { prompt, cached, completion }: Tokens) -> String {
    let input = prompt.saturating_sub(cached);
    format!(
        r#""input_tokens":{input},"cache_creation_input_tokens":0,"cache_read_input_tokens":{cached},"output_tokens":{completion}"#
    )
}

fn usage(bill: Bill) -> String {
    format!(r#"{},"cost":{}"#, counts(bill.tokens), bill.cost_json())
}

/// From an error in chat's shape, whose `code` and `param` it keeps.
pub fn anthropic_error(status: u16, error: &[u8]) -> String {
    let mut error = serde_json::from_slice::<Value>(error).expect("the gateway wrote it")["error"].take();
    error["type"] = json!(match status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 | 410 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        504 => "timeout_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    });
    if error["code"] == "context_length_exceeded" {
        // Agents look for these words to decide to shorten a conversation.
        error["message"] =
            json!(format!("prompt is too long. {}", error["message"].as_str().unwrap_or_default()));
    }
    if error["param"] == "thread" {
        // With this, the SDKs' tool runners try again without a thread.
        error["details"] = json!({"error_code": "thread_unsupported_request"});
    }
    json!({"type": "error", "error": error}).to_string()
}
