//! What the model has said, as parts in the order of saying. Both dialects list a reply in this way.

use saltgate_core::ids::RequestId;
use serde::Deserialize;
use serde_json::Value;

/// What a part takes beside its text.
const PART_BYTES: usize = 256;

/// One chunk of a chat stream, or a whole reply.
#[derive(Deserialize)]
pub struct Chunk {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(alias = "message")]
    delta: Option<Delta>,
    finish_reason: Option<String>,
    /// The stop string that was met, or a token's id.
    #[serde(default)]
    stop_reason: Value,
}

#[derive(Default, Deserialize)]
struct Delta {
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    content: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    index: Option<usize>,
    id: Option<String>,
    function: Option<Function>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<String>,
}

#[derive(PartialEq, Eq)]
pub enum Kind {
    Reasoning,
    Text,
    Call { index: usize, id: String, name: String },
}

pub struct Part {
    pub kind: Kind,
    /// Of a call, its arguments.
    pub text: String,
}

/// Each names a part by its place.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Open(usize),
    Add(usize, &'a str),
    Close(usize),
}

type Tell<'a> = &'a mut dyn FnMut(&Transcript, Step<'_>);

pub struct Transcript {
    id: RequestId,
    pub parts: Vec<Part>,
    pub bytes: usize,
    /// Whether it ran into its output limit.
    pub is_cut_short: bool,
    pub stop_string: Option<String>,
}

impl Transcript {
    pub fn new(id: RequestId) -> Self {
        Self { id, parts: Vec::new(), bytes: 0, is_cut_short: false, stop_string: None }
    }

    pub fn absorb(&mut self, chunk: Chunk, tell: Tell<'_>) {
        let Some(Choice { delta, finish_reason, stop_reason }) = chunk.choices.into_iter().next() else {
            return;
        };
        self.is_cut_short |= finish_reason.as_deref() == Some("length");
        if let Value::String(stop) = stop_reason {
            self.stop_string = Some(stop);
        }
        let Delta { reasoning, reasoning_content, content, tool_calls } = delta.unwrap_or_default();
        for (kind, text) in [(Kind::Reasoning, reasoning.or(reasoning_content)), (Kind::Text, content)] {
            let Some(text) = text.filter(|text| !text.is_empty()) else { continue };
            if self.parts.last().is_none_or(|part| part.kind != kind) {
                self.open(kind, tell);
            }
            self.add(self.parts.len() - 1, &text, tell);
        }
        for (place, Call { index, id, function }) in tool_calls.into_iter().flatten().enumerate() {
            let (index, Function { name, arguments }) =
                (index.unwrap_or(place), function.unwrap_or_default());
            let is_it = |part: &Part| matches!(part.kind, Kind::Call { index: other, .. } if other == index);
            let part = self.parts.iter().rposition(is_it).unwrap_or_else(|| {
                let id = id.unwrap_or_else(|| format!("call_{}_{index}", self.id.0.simple()));
                self.open(Kind::Call { index, id, name: name.unwrap_or_default() }, tell);
                self.parts.len() - 1
            });
            if let Some(arguments) = arguments.filter(|arguments| !arguments.is_empty()) {
                self.add(part, &arguments, tell);
            }
        }
    }

    /// Ends the last part.
    pub fn close(&self, tell: Tell<'_>) {
        self.parts.len().checked_sub(1).into_iter().for_each(|last| tell(self, Step::Close(last)));
    }

    pub fn has_call(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.kind, Kind::Call { .. }))
    }

    fn open(&mut self, kind: Kind, tell: Tell<'_>) {
        self.close(tell);
        self.bytes += PART_BYTES;
        self.parts.push(Part { kind, text: String::new() });
        tell(self, Step::Open(self.parts.len() - 1));
    }

    fn add(&mut self, part: usize, text: &str, tell: Tell<'_>) {
        self.bytes += text.len();
        self.parts[part].text.push_str(text);
        tell(self, Step::Add(part, text));
    }
}
