//! Chooses what the simulated model says.

use std::rc::Rc;

use saltgate_tokens::simulated_pieces;
use serde_json::{Value, json};

use crate::error::EngineError;
use crate::request::{Endpoint, Fields};
use crate::schema;

/// Every prose reply.
pub const REPLY: &str = "This is a simulated reply from saltgate's built-in engine. No model is running.";

/// Short enough that any JSON reply spans several frames.
const JSON_TOKEN_CHARS: usize = 6;

thread_local! {
    static PROSE: Rc<Reply> = Rc::new(Reply::prose(REPLY));
}

pub struct Reply {
    /// The text, or the arguments of the call. A call's first token is empty: it stands for the name.
    tokens: Vec<String>,
    /// What follows when the reply may not end yet.
    filler: Vec<String>,
    pub call: Option<Call>,
    /// So many of the first tokens are reasoning.
    pub thought_tokens: u64,
}

pub struct Call {
    pub name: String,
    /// vLLM reports a call that `tool_choice` named as a plain stop.
    pub finish_reason: &'static str,
}

impl Reply {
    pub fn choose(fields: &Fields, endpoint: Endpoint) -> Result<Rc<Self>, EngineError> {
        if endpoint == Endpoint::Chat
            && let Some((function, finish_reason)) = tool(fields)?
        {
            let arguments =
                match function.get("parameters").filter(|schema| schema.get("properties").is_some()) {
                    Some(schema) => example(schema)?,
                    None => json!({}),
                };
            let name = function["name"].as_str().unwrap_or_default().to_owned();
            let mut reply = Self::json(&arguments);
            reply.tokens.insert(0, String::new());
            reply.call = Some(Call { name, finish_reason });
            return Ok(Rc::new(reply));
        }
        let format = &fields.0["response_format"];
        Ok(match format["type"].as_str() {
            Some("json_schema") => Rc::new(Self::json(&example(&format["json_schema"]["schema"])?)),
            Some("json_object") => Rc::new(Self::json(&json!({"simulated": true}))),
            _ => PROSE.with(Rc::clone),
        })
    }

    pub fn prose(text: &str) -> Self {
        let tokens = |text| simulated_pieces(text).map(str::to_owned).collect();
        let again = format!(" {text}");
        Self { tokens: tokens(text), filler: tokens(&again), call: None, thought_tokens: 0 }
    }

    pub fn after_thought(thought: &str) -> Self {
        let (mut reply, thought) = (Self::prose(REPLY), Self::prose(thought));
        reply.thought_tokens = thought.length_tokens();
        reply.tokens.splice(..0, thought.tokens);
        reply
    }

    fn json(value: &Value) -> Self {
        let chars: Vec<char> = value.to_string().chars().collect();
        Self {
            tokens: chars.chunks(JSON_TOKEN_CHARS).map(String::from_iter).collect(),
            filler: Vec::new(),
            call: None,
            thought_tokens: 0,
        }
    }

    /// How many tokens come before the end token, unless the request forbids it there.
    pub fn length_tokens(&self) -> u64 {
        self.tokens.len() as u64
    }

    pub fn token(&self, position: u64) -> &str {
        let position = position as usize;
        match self.tokens.get(position) {
            Some(token) => token,
            None if self.filler.is_empty() => " ",
            None => &self.filler[(position - self.tokens.len()) % self.filler.len()],
        }
    }
}

fn example(schema: &Value) -> Result<Value, EngineError> {
    schema::example(schema).map_err(|problem| EngineError::bad_request(format!("Grammar error: {problem}")))
}

/// The function to call, if any, and the finish reason to give.
fn tool(fields: &Fields) -> Result<Option<(&Value, &'static str)>, EngineError> {
    let mut functions = fields.0["tools"].as_array().into_iter().flatten().map(|tool| &tool["function"]);
    let choice = &fields.0["tool_choice"];
    if let Some(name) = choice["function"].get("name") {
        let message = "The tool specified in `tool_choice` does not match any of the specified `tools`";
        let named = functions.find(|function| function["name"] == *name);
        return Ok(Some((named.ok_or_else(|| EngineError::bad_param("tool_choice", message))?, "stop")));
    }
    let last = fields.0["messages"].as_array().and_then(|messages| messages.last());
    let answered = last.is_some_and(|message| message["role"] == "tool");
    let calls = choice == "required" || (choice != "none" && !answered);
    Ok(functions.next().filter(|_| calls).map(|function| (function, "tool_calls")))
}
