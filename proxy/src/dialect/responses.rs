//! Replies and events of the Responses API.

use std::sync::Arc;

use saltgate_core::{ids::RequestId, usage::Tokens};
use serde_json::{Value, json};

use super::{
    Bill, Dialect, Emit, quoted,
    transcript::{Kind, Part, Step, Transcript},
};

const UNFINISHED: &str = r#""incomplete_details":null,"output":[],"usage":null"#;

pub struct Responses {
    id: RequestId,
    /// As JSON.
    model: String,
    echo: Arc<str>,
    sequence: u64,
}

impl Responses {
    pub fn new(id: RequestId, model: String, echo: Arc<str>) -> Self {
        Self { id, model, echo, sequence: 0 }
    }

    fn event(&mut self, name: &'static str, members: &str, emit: Emit<'_>) {
        emit(name, format!(r#"{{"type":"{name}","sequence_number":{},{members}}}"#, self.sequence));
        self.sequence += 1;
    }

    fn response(&self, status: &str, error: &Value, rest: &str) -> String {
        let Self { id: RequestId(id), model, echo, .. } = self;
        let (created_at, id) = (id.get_timestamp().map_or(0, |at| at.to_unix().0), id.simple());
        format!(
            r#"{{"id":"resp_{id}","object":"response","created_at":{created_at},"model":{model},"status":"{status}","error":{error},{rest},{echo},"store":false,"background":false,"previous_response_id":null,"truncation":"disabled"}}"#
        )
    }

    fn item_id(&self, index: usize, kind: &Kind) -> String {
        let prefix = match kind {
            Kind::Reasoning => "rs",
            Kind::Text => "msg",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}{index:02}", self.id.0.simple())
    }

    /// An item that has no text yet has no parts.
    fn item(&self, index: usize, part: &Part, status: &str) -> String {
        let inner = if part.text.is_empty() { String::new() } else { content(part) };
        let rest = match &part.kind {
            // Some clients show only a summary, and others send back only the content.
            Kind::Reasoning => {
                format!(
                    r#""reasoning","summary":[{inner}],"content":[{}]"#,
                    inner.replacen("summary", "reasoning", 1)
                )
            }
            Kind::Text => format!(r#""message","role":"assistant","content":[{inner}]"#),
            Kind::Call { id, name, .. } => {
                let (id, name, arguments) = (quoted(id), quoted(name), quoted(&part.text));
                format!(r#""function_call","call_id":{id},"name":{name},"arguments":{arguments}"#)
            }
        };
        format!(r#"{{"id":"{}","status":"{status}","type":{rest}}}"#, self.item_id(index, &part.kind))
    }
}

/// Only the last item of a reply that ran into its limit is incomplete.
fn status(transcript: &Transcript, index: usize) -> &'static str {
    if transcript.is_cut_short && index + 1 >= transcript.parts.len() { "incomplete" } else { "completed" }
}

fn content(Part { kind, text }: &Part) -> String {
    match kind {
        Kind::Reasoning => format!(r#"{{"type":"summary_text","text":{}}}"#, quoted(text)),
        _ => format!(r#"{{"type":"output_text","text":{},"annotations":[],"logprobs":[]}}"#, quoted(text)),
    }
}

impl Dialect for Responses {
    fn begin(&mut self, _: Tokens, emit: Emit<'_>) {
        let members = format!(r#""response":{}"#, self.response("in_progress", &Value::Null, UNFINISHED));
        self.event("response.created", &members, emit);
        self.event("response.in_progress", &members, emit);
    }

    fn step(&mut self, transcript: &Transcript, step: Step<'_>, emit: Emit<'_>) {
        let (Step::Open(index) | Step::Add(index, _) | Step::Close(index)) = step;
        let part = &transcript.parts[index];
        let (inner, [added, delta, done, closed]) = match part.kind {
            Kind::Reasoning => (
                r#","summary_index":0"#,
                [
                    "response.reasoning_summary_part.added",
                    "response.reasoning_summary_text.delta",
                    "response.reasoning_summary_text.done",
                    "response.reasoning_summary_part.done",
                ],
            ),
            Kind::Text => (
                r#","content_index":0"#,
                [
                    "response.content_part.added",
                    "response.output_text.delta",
                    "response.output_text.done",
                    "response.content_part.done",
                ],
            ),
            Kind::Call { .. } => (
                "",
                ["", "response.function_call_arguments.delta", "response.function_call_arguments.done", ""],
            ),
        };
        let place =
            format!(r#""item_id":"{}","output_index":{index}{inner}"#, self.item_id(index, &part.kind));
        let logprobs = if part.kind == Kind::Text { r#","logprobs":[]"# } else { "" };
        let item = |this: &Self, status| {
            format!(r#""output_index":{index},"item":{}"#, this.item(index, part, status))
        };
        let with_part = || format!(r#"{place},"part":{}"#, content(part));
        match (step, &part.kind) {
            (Step::Add(_, text), _) => {
                self.event(delta, &format!(r#"{place},"delta":{}{logprobs}"#, quoted(text)), emit)
            }
            (Step::Open(_), kind) => {
                self.event("response.output_item.added", &item(self, "in_progress"), emit);
                if !matches!(kind, Kind::Call { .. }) {
                    self.event(added, &with_part(), emit);
                }
            }
            (Step::Close(_), kind) => {
                let text = quoted(&part.text);
                if let Kind::Call { name, .. } = kind {
                    self.event(done, &format!(r#"{place},"name":{},"arguments":{text}"#, quoted(name)), emit);
                } else {
                    self.event(done, &format!(r#"{place},"text":{text}{logprobs}"#), emit);
                    self.event(closed, &with_part(), emit);
                }
                self.event("response.output_item.done", &item(self, status(transcript, index)), emit);
            }
        }
    }

    fn end(&mut self, transcript: &Transcript, bill: Bill, emit: Emit<'_>) {
        let name = if transcript.is_cut_short { "response.incomplete" } else { "response.completed" };
        self.event(name, &format!(r#""response":{}"#, self.whole(transcript, bill)), emit);
    }

    /// OpenAI's SDKs raise on the nested `error`, the documented event has its members flat, and some agents
    /// heed only `response.failed`.
    fn fail(&mut self, _: u16, error: &[u8], emit: Emit<'_>) {
        let error = &serde_json::from_slice::<Value>(error).expect("the gateway wrote it")["error"];
        let (code, message) = (&error["code"], &error["message"]);
        self.event(
            "error",
            &format!(r#""code":{code},"message":{message},"param":{},"error":{error}"#, error["param"]),
            emit,
        );
        let response = self.response("failed", &json!({"code": code, "message": message}), UNFINISHED);
        self.event("response.failed", &format!(r#""response":{response}"#), emit);
    }

    fn whole(&self, transcript: &Transcript, bill: Bill) -> String {
        let (tokens, cost) = (bill.tokens, bill.cost_json());
        let items = transcript
            .parts
            .iter()
            .enumerate()
            .map(|(index, part)| self.item(index, part, status(transcript, index)));
        let (output, Tokens { prompt, cached, completion }) = (Vec::from_iter(items).join(","), tokens);
        let total = u64::from(prompt) + u64::from(completion);
        let details = if transcript.is_cut_short { r#"{"reason":"max_output_tokens"}"# } else { "null" };
        let rest = format!(
            r#""incomplete_details":{details},"output":[{output}],"usage":{{"input_tokens":{prompt},"input_tokens_details":{{"cached_tokens":{cached},"cache_write_tokens":0}},"output_tokens":{completion},"output_tokens_details":{{"reasoning_tokens":0}},"total_tokens":{total},"cost":{cost}}}"#
        );
        self.response(status(transcript, transcript.parts.len()), &Value::Null, &rest)
    }
}
