//! What the model has said, as parts in the order of saying. Both dialects list a reply in this way.

use saltgate_core::ids::RequestId;
use serde::Deserialize;
use serde_json::Value;

use crate::relay::fault::Fault;

/// What a part takes beside its text.
const PART_BYTES: usize = 256;
const MAX_CALLS: usize = 4096;

/// One chunk of a chat stream, or a whole reply.
#[derive(Deserialize)]
pub struct Chunk {
    choices: Vec<Choice>,
}

impl Chunk {
    /// Refuses what neither dialect has words for. `last_call` is the index that the reply's calls have reached.
    pub fn read(json: &[u8], last_call: &mut usize) -> Result<Self, Fault> {
        let chunk: Self = serde_json::from_slice(json).map_err(|_| Fault::Garbled)?;
        let Some(choice) = chunk.choices.first() else { return Ok(chunk) };
        if matches!(choice.finish_reason.as_deref(), Some("abort" | "error")) {
            return Err(Fault::BrokeOff);
        }
        for (place, call) in choice.delta.iter().flat_map(|delta| &delta.tool_calls).flatten().enumerate() {
            // A client may run a call as soon as the next one begins, so it cannot be added to then.
            let index = call.index.unwrap_or(place);
            if index < std::mem::replace(last_call, index) || index >= MAX_CALLS {
                return Err(Fault::Garbled);
            }
        }
        Ok(chunk)
    }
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
    /// Reasoning and text that came after a call began. They wait, since more of the call may follow.
    later: [String; 2],
    pub bytes: usize,
    /// Whether it ran into its output limit.
    pub is_cut_short: bool,
    pub stop_string: Option<String>,
}

impl Transcript {
    pub fn new(id: RequestId) -> Self {
        Self {
            id,
            parts: Vec::new(),
            later: Default::default(),
            bytes: 0,
            is_cut_short: false,
            stop_string: None,
        }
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
        let said = [reasoning.or(reasoning_content), content].map(Option::unwrap_or_default);
        if self.has_call_open() {
            self.bytes += said.iter().map(String::len).sum::<usize>();
            self.later.iter_mut().zip(said).for_each(|(later, text)| later.push_str(&text));
        } else {
            self.say(said, tell);
        }
        for (place, Call { index, id, function }) in tool_calls.into_iter().flatten().enumerate() {
            let (index, Function { name, arguments }) =
                (index.unwrap_or(place), function.unwrap_or_default());
            let is_open =
                |part: &Part| matches!(part.kind, Kind::Call { index: other, .. } if other == index);
            if !self.parts.last().is_some_and(is_open) {
                let id = id.unwrap_or_else(|| format!("call_{}_{index}", self.id.0.simple()));
                self.open(Kind::Call { index, id, name: name.unwrap_or_default() }, tell);
            }
            self.add(&arguments.unwrap_or_default(), tell);
        }
    }

    /// Says what has waited, unless it is only the space between calls, and ends the last part.
    pub fn finish(&mut self, tell: Tell<'_>) {
        let later = std::mem::take(&mut self.later);
        self.say(later.map(|text| if text.trim().is_empty() { String::new() } else { text }), tell);
        self.close(tell);
    }

    pub fn has_call(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.kind, Kind::Call { .. }))
    }

    fn has_call_open(&self) -> bool {
        self.parts.last().is_some_and(|part| matches!(part.kind, Kind::Call { .. }))
    }

    fn say(&mut self, said: [String; 2], tell: Tell<'_>) {
        for (kind, text) in [Kind::Reasoning, Kind::Text].into_iter().zip(said) {
            if !text.is_empty() && self.parts.last().is_none_or(|part| part.kind != kind) {
                self.open(kind, tell);
            }
            self.add(&text, tell);
        }
    }

    fn close(&self, tell: Tell<'_>) {
        self.parts.len().checked_sub(1).into_iter().for_each(|last| tell(self, Step::Close(last)));
    }

    fn open(&mut self, kind: Kind, tell: Tell<'_>) {
        self.close(tell);
        self.bytes += PART_BYTES;
        self.parts.push(Part { kind, text: String::new() });
        tell(self, Step::Open(self.parts.len() - 1));
    }

    /// To the last part.
    fn add(&mut self, text: &str, tell: Tell<'_>) {
        if let Some(part) = self.parts.last_mut().filter(|_| !text.is_empty()) {
            part.text.push_str(text);
            self.bytes += text.len();
            tell(self, Step::Add(self.parts.len() - 1, text));
        }
    }
}
