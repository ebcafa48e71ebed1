//! A chat request, and the conversation that vLLM makes of it before any template sees it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

/// vLLM drops a first line that starts like this from system text.
const ATTRIBUTION_LINE: &str = "x-anthropic-billing-header";

/// The parts of a chat request that decide its prompt. Deserialize it from the request's body;
/// other fields are passed over.
#[derive(Deserialize)]
pub struct Chat {
    messages: Vec<Message>,
    tools: Option<Vec<Tool>>,
    reasoning_effort: Option<String>,
    chat_template_kwargs: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Option<Content>,
    name: Option<String>,
    refusal: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    tool_call_id: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    #[serde(alias = "refusal")]
    text: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Invocation,
}

#[derive(Deserialize)]
struct Invocation {
    name: String,
    arguments: Option<String>,
}

#[derive(Deserialize)]
struct Tool {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
}

/// What a template expects of a conversation.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    /// Content arrives as a list of parts, and not as one string.
    pub parts: bool,
    pub developer_role: bool,
}

impl Chat {
    pub(crate) fn has_tools(&self) -> bool {
        self.tools.as_ref().is_some_and(|tools| !tools.is_empty())
    }

    /// The variables that a template is rendered with.
    pub(crate) fn variables(&self, dialect: Dialect) -> Map<String, Value> {
        let mut variables = self.chat_template_kwargs.clone().unwrap_or_default();
        variables.retain(|_, value| !value.is_null());
        if let Some(effort) = &self.reasoning_effort {
            variables.entry("enable_thinking").or_insert((effort != "none").into());
            variables.insert("reasoning_effort".to_owned(), effort.as_str().into());
        }
        let tools = self.tools.iter().flatten().map(Tool::to_value).collect();
        variables.insert("tools".to_owned(), if self.has_tools() { tools } else { Value::Null });
        variables.insert("messages".to_owned(), self.conversation(dialect).into());
        variables.insert("documents".to_owned(), Value::Null);
        variables.insert("add_generation_prompt".to_owned(), true.into());
        variables
    }

    fn conversation(&self, dialect: Dialect) -> Vec<Value> {
        let convert = |message: &Message| message.to_value(dialect);
        if dialect.developer_role || self.messages.iter().all(|message| message.role != "developer") {
            return self.messages.iter().map(convert).collect();
        }
        // Developer messages become system messages, and those are then gathered at the front.
        let instructs = |message: &&Message| matches!(message.role.as_str(), "system" | "developer");
        let first = if self.messages[1..].iter().any(|message| instructs(&message)) {
            let texts = self.messages.iter().filter(instructs).map(|message| join(&message.parts()));
            let texts: Vec<_> = texts.filter(|text| !text.is_empty()).collect();
            json!({"role": "system", "content": texts.join("\n\n")})
        } else {
            let mut first = convert(&self.messages[0]);
            first["role"] = "system".into();
            first
        };
        let others = self.messages.iter().filter(|message| !instructs(message)).map(convert);
        std::iter::once(first).chain(others).collect()
    }
}

impl Message {
    /// Each part's text, or `None` for an image.
    fn parts(&self) -> Vec<Option<&str>> {
        let mut parts = match &self.content {
            None => Vec::new(),
            Some(Content::Text(text)) => vec![Some(text.as_str())],
            Some(Content::Parts(parts)) => parts.iter().map(|part| part.text.as_deref()).collect(),
        };
        let silent =
            parts.is_empty() || matches!(&self.content, Some(Content::Text(text)) if text.is_empty());
        if let Some(refusal) = self.refusal.as_deref().filter(|text| !text.is_empty())
            && self.role == "assistant"
            && silent
        {
            return vec![Some(refusal)];
        }
        if self.role == "system" {
            parts.retain_mut(|part| match part {
                Some(text) if text.starts_with(ATTRIBUTION_LINE) => {
                    *text = text.split_once('\n').map_or("", |(_, rest)| rest);
                    !text.is_empty()
                }
                _ => true,
            });
        }
        parts
    }

    fn content(&self, dialect: Dialect) -> Value {
        let mut parts = self.parts();
        if !dialect.parts {
            parts.retain(|part| *part != Some(""));
        }
        if !dialect.parts || (self.role == "tool" && parts.iter().all(Option::is_some)) {
            return join(&parts).into();
        }
        let wrap = |part: Option<&str>| match part {
            Some(text) => json!({"type": "text", "text": text}),
            None => json!({"type": "image"}),
        };
        parts.into_iter().map(wrap).collect()
    }

    fn to_value(&self, dialect: Dialect) -> Value {
        let mut message = json!({"role": self.role});
        message["content"] = self.content(dialect);
        if self.role == "assistant" {
            if let Some(calls) = self.tool_calls.as_ref().filter(|calls| !calls.is_empty()) {
                message["tool_calls"] = calls.iter().map(Call::to_value).collect();
            }
            if let Some(reasoning) = self.reasoning.as_deref().or(self.reasoning_content.as_deref()) {
                message["reasoning"] = reasoning.into();
                message["reasoning_content"] = reasoning.into();
            }
        }
        if let Some(id) = self.tool_call_id.as_deref().filter(|_| self.role == "tool") {
            message["tool_call_id"] = id.into();
        }
        if let Some(name) = self.name.as_deref() {
            message["name"] = name.into();
        }
        message
    }
}

fn join(parts: &[Option<&str>]) -> String {
    parts.iter().flatten().copied().collect::<Vec<_>>().join("\n")
}

impl Call {
    fn to_value(&self) -> Value {
        let text = self.function.arguments.as_deref().unwrap_or_default();
        let arguments = match serde_json::from_str(text) {
            Ok(object @ Value::Object(_)) => object,
            // Python reads some JSON that we cannot hold (NaN, 1e999, great depth). Dropping it would
            // hide any amount of prompt from the count, so it is counted as text.
            Err(_) if python_reads(text) => json!({"": text}),
            _ => json!({}),
        };
        json!({"id": self.id, "function": {"arguments": arguments, "name": self.function.name}, "type": "function"})
    }
}

fn python_reads(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(&text.replace("NaN", "0").replace("Infinity", "0")).is_ok()
}

impl Tool {
    /// In the engine's key order, with its explicit nulls: templates print this whole.
    fn to_value(&self) -> Value {
        let Function { name, description, parameters, strict } = &self.function;
        let mut function = json!({"name": name, "description": description, "parameters": parameters});
        if let Some(strict) = *strict {
            function["strict"] = strict.into();
        }
        json!({"type": "function", "function": function})
    }
}
