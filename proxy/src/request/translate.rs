//! Writes a request of another dialect as the chat request that means the same.
//!
//! It reads what the dialect's own policy has rebuilt, so every value has its shape, and what it writes goes
//! through chat's policy. Texts and schemas are copied as JSON, never decoded.

pub mod messages;
pub mod responses;

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::value::RawValue;

use super::policy;
use crate::json::decode;

/// An object that a policy has rebuilt.
#[derive(Default)]
pub struct Fields<'a>(BTreeMap<&'a str, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn of(json: &'a str) -> Self {
        Self(serde_json::from_str(json).expect("a policy writes objects, with plain names"))
    }

    /// The JSON of a value.
    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|value| value.get())
    }

    fn text(&self, name: &str) -> Cow<'a, str> {
        self.get(name).map(decode).unwrap_or_default()
    }

    fn object(&self, name: &str) -> Self {
        self.get(name).map(Self::of).unwrap_or_default()
    }

    /// Empty for a value that is absent, or a string.
    fn list(&self, name: &str) -> Vec<Self> {
        let list = self.get(name).filter(|json| json.starts_with('['));
        let items: Vec<&RawValue> =
            list.map_or_else(Vec::new, |json| serde_json::from_str(json).expect("it is a list"));
        items.into_iter().map(|item| Self::of(item.get())).collect()
    }

    /// The JSON of a value that is a string, where a list could be.
    fn string(&self, name: &str) -> Option<&'a str> {
        self.get(name).filter(|json| json.starts_with('"'))
    }
}

/// An object with those of the members that have a value. Their names need no escaping.
fn object<'a>(members: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let mut json = String::from("{");
    for (name, value) in members.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        json.extend([if json.len() > 1 { ",\"" } else { "\"" }, name, "\":", value]);
    }
    json + "}"
}

/// None if it would be empty.
fn list(items: impl IntoIterator<Item = String>) -> Option<String> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| format!("[{}]", items.join(",")))
}

/// Chat wraps a tool, and the choice of one, in the same way.
fn function(fields: &Fields<'_>, parameters: &str) -> String {
    let own = ["name", "description", "strict"].map(|name| (name, fields.get(name)));
    format!(
        r#"{{"type":"function","function":{}}}"#,
        object(own.into_iter().chain([("parameters", fields.get(parameters))]))
    )
}

/// The chat request: the dialect's own `members`, and the fields that need no translating.
fn chat<'a>(
    body: &Fields<'a>,
    model: &'a str,
    members: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> String {
    let common = policy::common_names().map(|name| (name, body.get(name)));
    object([("model", Some(model))].into_iter().chain(members).chain(common))
}

/// Each holds JSON: a string, or a `data:` URL.
enum Part<'a> {
    Text(&'a str),
    Image(Cow<'a, str>),
}

#[derive(Default)]
struct Message<'a> {
    role: Cow<'a, str>,
    parts: Vec<Part<'a>>,
    /// The insides of JSON strings.
    reasoning: Vec<&'a str>,
    calls: Vec<String>,
    answers: Option<&'a str>,
}

#[derive(Default)]
struct Conversation<'a> {
    messages: Vec<Message<'a>>,
    /// From tools' results. Most templates take images only from the user, so they follow the results as theirs.
    images: Vec<Part<'a>>,
}

impl<'a> Conversation<'a> {
    fn say(&mut self, role: Cow<'a, str>, parts: Vec<Part<'a>>) {
        self.show_images();
        self.messages.push(Message { role, parts, ..Message::default() });
    }

    /// The assistant's reasoning, words and calls are one message in chat.
    fn turn(&mut self) -> &mut Message<'a> {
        if !self.ends_with_assistant() {
            self.say("assistant".into(), Vec::new());
        }
        self.messages.last_mut().expect("one was just added")
    }

    fn think(&mut self, json: &'a str) {
        self.turn().reasoning.push(inside(json));
    }

    fn call(&mut self, id: Option<&str>, name: Option<&str>, arguments: Option<&str>) {
        let function = object([("name", name), ("arguments", arguments)]);
        self.turn().calls.push(object([("id", id), ("function", Some(&*function))]));
    }

    fn answer(&mut self, answers: Option<&'a str>, parts: Vec<Part<'a>>) {
        let (parts, mut images) = parts.into_iter().partition(|part| matches!(part, Part::Text(_)));
        self.images.append(&mut images);
        self.messages.push(Message { role: "tool".into(), parts, answers, ..Message::default() });
    }

    fn ends_with_assistant(&self) -> bool {
        self.messages.last().is_some_and(|message| message.role == "assistant")
    }

    fn show_images(&mut self) {
        if !self.images.is_empty() {
            let parts = std::mem::take(&mut self.images);
            self.messages.push(Message { role: "user".into(), parts, ..Message::default() });
        }
    }

    fn finish(mut self) -> Option<String> {
        self.show_images();
        list(self.messages.into_iter().map(Message::finish))
    }
}

impl Message<'_> {
    fn finish(self) -> String {
        let content = match &self.parts[..] {
            [] => self.calls.is_empty().then_some("\"\"".into()),
            [Part::Text(text)] => Some(Cow::from(*text)),
            parts => list(parts.iter().map(|part| match part {
                Part::Text(text) => format!(r#"{{"type":"text","text":{text}}}"#),
                Part::Image(url) => format!(r#"{{"type":"image_url","image_url":{{"url":{url}}}}}"#),
            }))
            .map(Cow::from),
        };
        let reasoning = (!self.reasoning.is_empty()).then(|| format!("\"{}\"", self.reasoning.join("\\n")));
        object([
            ("role", Some(&*format!("\"{}\"", self.role))),
            ("content", content.as_deref()),
            ("reasoning", reasoning.as_deref()),
            ("tool_calls", list(self.calls).as_deref()),
            ("tool_call_id", self.answers),
        ])
    }
}

/// Of a JSON string.
fn inside(json: &str) -> &str {
    &json[1..json.len() - 1]
}
