//! Whether the engine's parsers suit the model. A wrong one reports no error, and leaves markup in the content.
//! vLLM parses a stream and a whole reply with different code, so each is tried.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use saltgate_core::catalog::Endpoint::Chat;
use serde_json::{Value, json};

use super::{Outcome, engine::Engine};

const TOOL: &str = "get_weather";
const QUESTIONS: [&str; 3] = [
    "What is the weather in Lisbon right now?",
    "Use the tool to look up the weather in Oslo.",
    "Should I take an umbrella in Nairobi today? Check first.",
];
/// In lower case.
const TOOL_MARKUP: [&str; 10] = [
    "<tool_call",
    "</tool_call",
    "<|tool",
    "<｜tool",
    "[tool_calls]",
    "<|python_tag|>",
    "<function",
    "<|channel|>",
    "get_weather(",
    "\"get_weather\"",
];
const THOUGHT_MARKUP: [&str; 6] = ["<think>", "</think>", "[think]", "[/think]", "◁think▷", "<|channel|>"];
const MOST_OUTPUT_TOKENS: u32 = 2048;

#[derive(Default)]
struct Message {
    content: String,
    reasoning: String,
    /// Each one's name and arguments, by its index.
    calls: BTreeMap<u64, (String, String)>,
}

impl Message {
    fn ask(engine: &Engine, question: &str, mut fields: Value, stream: bool) -> anyhow::Result<Self> {
        fields["max_tokens"] = (engine.context_tokens() / 2).min(MOST_OUTPUT_TOKENS).into();
        (fields["temperature"], fields["seed"]) = (0.6.into(), 1.into());
        let events = if stream {
            engine.events(Chat, question, &fields)?
        } else {
            vec![engine.whole(Chat, question, &fields)?]
        };
        let (mut message, text) =
            (Self::default(), |value: &Value| value.as_str().unwrap_or_default().to_owned());
        for part in events.iter().map(|event| &event["choices"][0][if stream { "delta" } else { "message" }])
        {
            message.content += &text(&part["content"]);
            message.reasoning += &text(
                part.get("reasoning")
                    .filter(|thought| thought.is_string())
                    .unwrap_or(&part["reasoning_content"]),
            );
            for (call, place) in part["tool_calls"].as_array().into_iter().flatten().zip(0..) {
                let (name, arguments) =
                    message.calls.entry(call["index"].as_u64().unwrap_or(place)).or_default();
                *name += &text(&call["function"]["name"]);
                *arguments += &text(&call["function"]["arguments"]);
            }
        }
        Ok(message)
    }

    fn check_content(&self, markup: &[&str], parser: &str) -> anyhow::Result<()> {
        let content = self.content.to_lowercase();
        match markup.iter().find(|mark| content.contains(*mark)) {
            Some(mark) => bail!("`{mark}` leaks into the content; {parser} does not suit the model"),
            None => Ok(()),
        }
    }

    /// Returns how many calls it has.
    fn check_calls(&self) -> anyhow::Result<usize> {
        self.check_content(&TOOL_MARKUP, "toolCallParser")?;
        for (name, arguments) in self.calls.values() {
            ensure!(name == TOOL, "a call names a tool that was not offered");
            let arguments: Value =
                serde_json::from_str(arguments).ok().context("a call's arguments are not JSON")?;
            ensure!(arguments["city"].is_string(), "a call lacks its one required argument");
        }
        Ok(self.calls.len())
    }
}

fn mode(stream: bool) -> &'static str {
    if stream { "streamed" } else { "not streamed" }
}

/// A forced call is held to a grammar, and goes round the parser. So the model must also choose to call.
pub fn check_tools(engine: &Engine) -> anyhow::Result<Outcome> {
    let parameters =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let tools = json!([{"type": "function", "function": {"name": TOOL, "description": "The weather in a city", "parameters": parameters}}]);
    let mut total = 0;
    for stream in [false, true] {
        let calls = |question, choice: &str| {
            let message =
                Message::ask(engine, question, json!({"tools": tools, "tool_choice": choice}), stream);
            message
                .and_then(|message| message.check_calls())
                .with_context(|| format!("with tool_choice {choice}, {}", mode(stream)))
        };
        let chosen =
            QUESTIONS.into_iter().map(|question| calls(question, "auto")).sum::<anyhow::Result<usize>>()?;
        ensure!(chosen > 0, "none of {} questions brought a call, {}", QUESTIONS.len(), mode(stream));
        let forced = calls(QUESTIONS[0], "required")?;
        ensure!(forced > 0, "tool_choice required brought no call, {}", mode(stream));
        total += chosen + forced;
    }
    Ok(Outcome::Passed(format!("{total} calls parsed, and no markup leaked")))
}

pub fn check_reasoning(engine: &Engine) -> anyhow::Result<Outcome> {
    for stream in [false, true] {
        let fields = json!({"chat_template_kwargs": {"enable_thinking": true}});
        let message = Message::ask(engine, "What is 17 + 25?", fields, stream)?;
        message.check_content(&THOUGHT_MARKUP, "reasoningParser").context(mode(stream))?;
        ensure!(!message.reasoning.trim().is_empty(), "the reply has no reasoning, {}", mode(stream));
        ensure!(
            !message.content.trim().is_empty(),
            "the whole reply was taken for reasoning, {}",
            mode(stream)
        );
    }
    Ok(Outcome::Passed("reasoning and answer come in their own fields".to_owned()))
}
