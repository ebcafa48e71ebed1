//! From Anthropic's Messages API to chat.

use serde_json::Value;

use super::{Conversation, Fields, Part, chat, function, inside, list};
use crate::refusal::Refusal;

pub fn to_chat(body: &Fields<'_>, model: &str) -> Result<String, Refusal> {
    let conversation = conversation(body)?;
    // Only a count has no limit.
    if conversation.ends_with_assistant() && body.get("max_tokens").is_some() {
        let message =
            "`messages` ends with the assistant's, which the model cannot continue. End with the user's.";
        return Err(Refusal::invalid("messages", message));
    }
    let (messages, choice, config) =
        (conversation.finish(), body.object("tool_choice"), body.object("output_config"));
    let tools = list(body.list("tools").iter().map(|tool| function(tool, "input_schema")));
    let chosen = choice.get("type").map(|json| match &*choice.text("type") {
        "any" => "\"required\"".to_owned(),
        "tool" => function(&choice, "input_schema"),
        _ => json.to_owned(),
    });
    let schema =
        config.get("format").or(body.get("output_format")).and_then(|json| Fields::of(json).get("schema"));
    let format = schema.map(|schema| {
        format!(r#"{{"type":"json_schema","json_schema":{{"name":"output","schema":{schema}}}}}"#)
    });
    let effort = match &*body.object("thinking").text("type") {
        "" => None,
        "disabled" => Some("\"none\""),
        _ => config.get("effort").or(Some("\"medium\"")),
    };
    let members = [
        ("messages", messages.as_deref()),
        ("max_tokens", body.get("max_tokens")),
        ("stop", body.get("stop_sequences")),
        ("tools", tools.as_deref()),
        ("tool_choice", chosen.as_deref()),
        ("parallel_tool_calls", (choice.get("disable_parallel_tool_use") == Some("true")).then_some("false")),
        ("response_format", format.as_deref()),
        ("reasoning_effort", effort),
    ];
    Ok(chat(body, model, members))
}

fn conversation<'a>(body: &Fields<'a>) -> Result<Conversation<'a>, Refusal> {
    let mut conversation = Conversation::default();
    if body.get("system").is_some() {
        conversation.say("system".into(), parts(body, "system"));
    }
    for (index, message) in body.list("messages").iter().enumerate() {
        let (role, blocks) = (message.text("role"), message.list("content"));
        let said = Vec::from_iter(
            message.string("content").map(Part::Text).into_iter().chain(blocks.iter().filter_map(part)),
        );
        let (mut said, mut has_results) = (Some(said), false);
        if role == "assistant" {
            conversation.say(role.clone(), said.take().unwrap_or_default());
        }
        for (place, block) in blocks.iter().enumerate() {
            match (&*block.text("type"), &*role) {
                ("text" | "image" | "redacted_thinking", _) => {}
                ("thinking", "assistant") => {
                    block.get("thinking").into_iter().for_each(|text| conversation.think(text))
                }
                ("tool_use", "assistant") => {
                    let arguments = Value::from(block.get("input")).to_string();
                    conversation.call(block.get("id"), block.get("name"), Some(&arguments));
                }
                ("tool_result", "user") => {
                    has_results = true;
                    conversation.answer(block.get("tool_use_id"), parts(block, "content"));
                }
                (kind, _) => {
                    let param = format!("messages[{index}].content[{place}]");
                    let message =
                        format!("`{param}` is a {kind} block, which the role \"{role}\" cannot have.");
                    return Err(Refusal::invalid(param, message));
                }
            }
        }
        if let Some(said) = said.filter(|said| !(has_results && said.is_empty())) {
            conversation.say(role, said);
        }
    }
    Ok(conversation)
}

fn parts<'a>(fields: &Fields<'a>, name: &str) -> Vec<Part<'a>> {
    fields.string(name).map(Part::Text).into_iter().chain(fields.list(name).iter().filter_map(part)).collect()
}

fn part<'a>(block: &Fields<'a>) -> Option<Part<'a>> {
    block.get("text").map(Part::Text).or_else(|| {
        let source = block.object("source");
        let url = format!("\"data:{};base64,{}\"", source.text("media_type"), inside(source.get("data")?));
        Some(Part::Image(url.into()))
    })
}
