//! A cheap upper bound on a chat's tokens.
//!
//! No token is shorter than a byte, so the length of the rendered chat bounds its tokens. That length is
//! bounded in turn by the request's own bytes and what the template adds, which is measured once, when the
//! template is loaded, by rendering probes.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::Chat;
use crate::template::Template;

/// JSON nested deeper than this is not parsed, and so is never indented.
const MAX_DEPTH: u64 = 128;
/// `1e15` is printed as `1000000000000000.0`.
const EXPONENT_BYTES: u64 = 16;
/// Covers a counter, a date or a role's name that is longer in use than in the probes.
const SLACK_BYTES: u64 = 12;
/// The size of a probe's repeated element.
const PROBE: u64 = 64;

/// The shape of a chat request, gathered while it is parsed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outline {
    /// Messages, content parts and tool calls: all that a template may wrap in markers.
    pub items: u64,
    pub tools: u64,
    /// The length, as JSON, of every string that a template can print.
    pub text_bytes: u64,
    custom_variables: bool,
    json_bytes: u64,
    json_marks: u64,
    json_levels: u64,
}

impl Outline {
    /// Adds JSON that a template will lay out afresh: a schema, or the string that holds a call's arguments.
    /// Punctuation inside strings is counted too, which only errs high.
    pub fn add_json(&mut self, json: &[u8]) {
        let count = |wanted: fn(u8) -> bool| json.iter().filter(|&&byte| wanted(byte)).count() as u64;
        // In a string of arguments, an escape may stand for any punctuation or exponent.
        let escapes = json.windows(4).filter(|four| four == b"\\u00").count() as u64;
        let opens = count(|byte| byte == b'{' || byte == b'[') + escapes;
        let marks = 2 * opens + count(|byte| byte == b',' || byte == b':');
        let exponents =
            json.windows(2).filter(|two| two[0].is_ascii_digit() && two[1] | 0x20 == b'e').count();
        self.json_bytes += json.len() as u64 + EXPONENT_BYTES * (exponents as u64 + escapes);
        self.json_marks += marks;
        self.json_levels += marks * opens.min(MAX_DEPTH);
    }

    /// Adds the value of a template variable other than `enable_thinking`. No probe has tried it, so it
    /// may switch on any part of the template.
    pub fn add_variable(&mut self, json: &[u8]) {
        self.custom_variables = true;
        self.text_bytes += 2 * json.len() as u64;
        self.add_json(json);
    }
}

/// What one template adds, in bytes.
pub(crate) struct Overhead {
    source: u64,
    base: u64,
    per_item: u64,
    tools_base: u64,
    per_tool: u64,
    /// How many times a byte of text, or of JSON, may be printed.
    text_copies: u64,
    json_copies: u64,
    per_mark: u64,
    per_level: u64,
}

impl Overhead {
    pub fn measure(template: &Template, source_bytes: usize) -> Self {
        let source = source_bytes as u64;
        let length = |chat: &Value| Some(template.render(&Chat::deserialize(chat).ok()?).ok()?.len() as u64);
        // The most that one more of something adds, among the probes that the template accepts.
        let slope = |probes: &[&dyn Fn(usize) -> Value]| {
            let growth = probes.iter().filter_map(|probe| {
                Some(length(&probe(1 + PROBE as usize))?.saturating_sub(length(&probe(1))?).div_ceil(PROBE))
            });
            growth.max()
        };
        let longest =
            |chats: &[Value]| chats.iter().flat_map(variants).filter_map(|chat| length(&chat)).max();

        let turns = |turn: &[Value], n: usize| {
            let repeated = std::iter::repeat_n(turn, n).flatten().cloned();
            json!({"messages": repeated.chain([say("user", "a")]).collect::<Vec<_>>()})
        };
        let parts = |part: Value, n| json!({"messages": [{"role": "user", "content": vec![part; n]}]});
        let per_item = slope(&[
            &|n| turns(&[say("system", "a")], n),
            &|n| turns(&[say("developer", "a")], n),
            &|n| turns(&[say("user", "a"), say("assistant", "a")], n),
            &|n| round_trips(n, "a", &json!({})),
            &|n| parts(json!({"type": "text", "text": "a"}), n),
            &|n| parts(json!({"type": "image_url"}), n),
        ]);
        // A control character or a quote shows a template that escapes text more than the request did.
        let escaped = |json_bytes: u64, slope: Option<u64>| slope.map(|slope| slope.div_ceil(json_bytes));
        let copies = |chat: &dyn Fn(&str) -> Value| {
            [("a", 1), ("é", 2), ("\u{7f}", 1), ("\"'", 3), ("\\", 2)]
                .iter()
                .filter_map(|&(text, json_bytes)| escaped(json_bytes, slope(&[&|n| chat(&text.repeat(n))])))
                .max()
        };
        let text_copies = [
            copies(&|text| json!({"messages": [say("user", text)]})),
            copies(&|text| turns(&[say("system", text)], 1)),
            copies(&|text| turns(&[say("user", "a"), say("assistant", text)], 1)),
            copies(&|text| round_trips(1, text, &json!({}))),
            copies(&|text| offering(vec![tool(text, "a", &json!({}))])),
            copies(&|text| offering(vec![tool("a", text, &json!({}))])),
        ];
        let labels =
            ["1/reasoning", "1/tool_calls/0/id", "1/tool_calls/0/function/name", "2/tool_call_id", "2/name"];
        let label_copies = labels.map(|label| copies(&|text| round_trip_with(label, text)));
        let json_copies = [
            copies(&|text| with_properties(json!({text: {"type": "string"}}))),
            copies(&|text| with_properties(json!({"a": {"type": "string", "description": text}}))),
            copies(&|text| round_trips(1, "a", &json!({"a": text}))),
        ];
        let keyed = |n, value: Value| (0..n).map(|key| (format!("{key}"), value.clone())).collect::<Value>();
        let nested = |n| (0..n).fold(json!(vec![0; PROBE as usize]), |inner, _| json!([inner]));
        let per_level =
            slope(&[&|n| with_properties(json!({"a": {"type": "array", "default": nested(n)}})), &|n| {
                round_trips(1, "a", &json!({"a": nested(n)}))
            }]);
        let plain = [turns(&[], 0), turns(&[say("system", "")], 1), turns(&[say("developer", "")], 1)];
        Self {
            source,
            base: longest(&plain).unwrap_or(source) + SLACK_BYTES,
            per_item: per_item.unwrap_or(source) + SLACK_BYTES,
            tools_base: longest(&[with_properties(json!({}))]).unwrap_or(source),
            per_tool: slope(&[&|n| offering(vec![tool("a", "a", &json!({})); n])]).unwrap_or(source)
                + SLACK_BYTES,
            text_copies: text_copies.into_iter().chain(label_copies).flatten().fold(1, u64::max),
            json_copies: json_copies.into_iter().flatten().max().unwrap_or(1),
            // Each of these elements has at least two marks, and the slope includes its own bytes.
            per_mark: slope(&[&|n| with_properties(keyed(n, json!({"type": "string"}))), &|n| {
                round_trips(1, "a", &keyed(n, json!(0)))
            }])
            .map_or(source, |bytes| bytes.div_ceil(2)),
            // A level's own brackets come to less than one byte for each of the probe's elements.
            per_level: per_level.unwrap_or(0) / PROBE,
        }
    }

    /// `growth_bytes` is what the tokenizer's normalization may add to the request's text.
    pub fn bound(&self, outline: &Outline, growth_bytes: u64) -> u64 {
        let terms = [
            (self.base, 1),
            (self.source, u64::from(outline.custom_variables)),
            (self.per_item, outline.items),
            (self.tools_base, outline.tools.min(1)),
            (self.per_tool, outline.tools),
            (self.text_copies, outline.text_bytes),
            (self.json_copies, outline.json_bytes),
            (self.text_copies.max(self.json_copies), growth_bytes),
            (self.per_mark, outline.json_marks),
            // Schemas sit a few levels down in what is printed.
            (self.per_level, outline.json_levels + 4 * outline.json_marks),
        ];
        terms.iter().fold(0, |sum, (each, count)| sum.saturating_add(each.saturating_mul(*count)))
    }
}

fn say(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn tool(name: &str, description: &str, properties: &Value) -> Value {
    let parameters = json!({"type": "object", "properties": properties, "required": []});
    json!({"function": {"name": name, "description": description, "parameters": parameters, "strict": false}})
}

fn offering(tools: Vec<Value>) -> Value {
    json!({"messages": [say("user", "a")], "tools": tools})
}

fn with_properties(properties: Value) -> Value {
    offering(vec![tool("a", "a", &properties)])
}

/// A user's turn, then `n` tool calls with their results. Some templates insist on ids of nine characters.
fn round_trips(n: usize, result: &str, arguments: &Value) -> Value {
    let call = json!({"id": "abcdefghi", "function": {"name": "a", "arguments": arguments.to_string()}});
    let trip = [
        json!({"role": "assistant", "reasoning": "a", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "abcdefghi", "name": "a", "content": result}),
    ];
    let trips = std::iter::repeat_n(trip, n).flatten();
    json!({"messages": std::iter::once(say("user", "a")).chain(trips).collect::<Vec<_>>()})
}

/// One round trip, with `text` at a JSON pointer into its messages.
fn round_trip_with(pointer: &str, text: &str) -> Value {
    let mut chat = round_trips(1, "a", &json!({}));
    *chat.pointer_mut(&format!("/messages/{pointer}")).expect("a round trip has this field") = text.into();
    chat
}

/// A chat under each of the settings that any request may choose.
fn variants(chat: &Value) -> Vec<Value> {
    let efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max"].map(Value::from);
    let with = |(effort, thinking): (Value, Value)| {
        let mut chat = chat.clone();
        chat["reasoning_effort"] = effort;
        chat["chat_template_kwargs"] = json!({"enable_thinking": thinking});
        chat
    };
    let thinking = |effort: Value| [Value::Null, true.into(), false.into()].map(|on| (effort.clone(), on));
    efforts.into_iter().chain([Value::Null]).flat_map(thinking).map(with).collect()
}
