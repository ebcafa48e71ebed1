//! From the Responses API to chat.

use super::{Conversation, Fields, Part, chat, function, list, object};
use crate::refusal::Refusal;

/// A stream keeps what it repeats of its request until it ends.
const MAX_ECHO_BYTES: usize = 64 << 10;
const NO_REFERENCES: &str = "refers to an item of an earlier reply, and nothing is stored. Send the item itself. \
    With Vercel's AI SDK, set `providerOptions: { openai: { store: false } }`.";

pub fn to_chat(body: &Fields<'_>, model: &str) -> Result<String, Refusal> {
    let messages = conversation(body)?.finish();
    let messages =
        messages.ok_or_else(|| Refusal::invalid("input", "`input` holds no message. Send one."))?;
    let tools = list(body.list("tools").iter().map(|tool| function(tool, "parameters")));
    let choice = body.get("tool_choice").map(|json| match body.string("tool_choice") {
        Some(_) => json.to_owned(),
        None => function(&Fields::of(json), "parameters"),
    });
    let format = body.object("text").get("format").map(|json| {
        let format = Fields::of(json);
        let schema = object(["name", "description", "schema", "strict"].map(|name| (name, format.get(name))));
        object([("type", format.get("type")), ("json_schema", format.get("name").map(|_| &*schema))])
    });
    let members = [
        ("messages", Some(&*messages)),
        ("max_tokens", body.get("max_output_tokens")),
        ("tools", tools.as_deref()),
        ("tool_choice", choice.as_deref()),
        ("parallel_tool_calls", body.get("parallel_tool_calls")),
        ("response_format", format.as_deref()),
        ("reasoning_effort", body.object("reasoning").get("effort")),
    ];
    Ok(chat(body, model, members))
}

fn conversation<'a>(body: &Fields<'a>) -> Result<Conversation<'a>, Refusal> {
    let (mut conversation, items) = (Conversation::default(), body.list("input"));
    for (role, name) in [("system", "instructions"), ("user", "input")] {
        body.string(name).into_iter().for_each(|text| conversation.say(role.into(), vec![Part::Text(text)]));
    }
    for (index, item) in items.iter().enumerate() {
        match &*item.text("type") {
            "message" if item.text("role") == "assistant" && conversation.turn().parts.is_empty() => {
                conversation.turn().parts = parts(item, "content");
            }
            "message" => conversation.say(item.text("role"), parts(item, "content")),
            "function_call" => {
                conversation.call(item.get("call_id"), item.get("name"), item.get("arguments"))
            }
            "function_call_output" => conversation.answer(item.get("call_id"), parts(item, "output")),
            "reasoning" => {
                let thoughts = item.list(if item.get("content").is_some() { "content" } else { "summary" });
                thoughts
                    .iter()
                    .filter_map(|thought| thought.get("text"))
                    .for_each(|text| conversation.think(text));
            }
            // Vercel's provider sends these by default within a round trip, which is whole without them.
            _ if item.text("id").starts_with("rs_")
                || items.get(index + 1).is_some_and(|next| next.text("type") == "function_call") => {}
            _ => {
                return Err(Refusal::invalid(
                    format!("input[{index}]"),
                    format!("`input[{index}]` {NO_REFERENCES}"),
                ));
            }
        }
    }
    Ok(conversation)
}

fn parts<'a>(item: &Fields<'a>, name: &str) -> Vec<Part<'a>> {
    let listed = item.list(name).into_iter().filter_map(|part| {
        let text = part.get("text").or(part.get("refusal")).map(Part::Text);
        text.or(part.get("image_url").map(|url| Part::Image(url.into())))
    });
    item.string(name).map(Part::Text).into_iter().chain(listed).collect()
}

/// The members of a response that repeat its request, on one line.
pub fn echo(body: &Fields<'_>, metadata: Option<&str>) -> String {
    let members = [
        ("instructions", "null"),
        ("tools", "[]"),
        ("tool_choice", "\"auto\""),
        ("parallel_tool_calls", "true"),
        ("max_output_tokens", "null"),
        ("temperature", "null"),
        ("top_p", "null"),
        ("reasoning", "null"),
        ("text", r#"{"format":{"type":"text"}}"#),
        ("metadata", "{}"),
    ];
    let json = object(members.map(|(name, usual)| {
        let given = if name == "metadata" { metadata } else { body.get(name) };
        (name, Some(given.filter(|json| json.len() <= MAX_ECHO_BYTES).unwrap_or(usual)))
    }));
    json[1..json.len() - 1].replace(['\r', '\n'], " ")
}
