//! Replays what real client libraries sent, headers included.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::harness::*;

const MODEL: &str = "acme/demo-8b";

#[derive(Deserialize)]
struct Recording {
    client: String,
    scenario: String,
    method: String,
    path: String,
    headers: BTreeMap<String, String>,
    body: Option<Box<RawValue>>,
}

impl Recording {
    fn text(&self) -> &str {
        self.body.as_ref().map_or("", |body| body.get())
    }

    fn is_for_agents(&self) -> bool {
        [RESPONSES, MESSAGES, EMBEDDINGS].iter().any(|path| self.path.starts_with(path))
    }

    fn replay(&self, stack: &Stack) -> Reply {
        let bare = stack.client().without_header("content-type").without_header("authorization");
        let client = self.headers.iter().fold(bare, |client, (name, value)| {
            client.with_header(name, &value.replace("<KEY>", &stack.first.key))
        });
        client.request(&self.method, &self.path, self.text())
    }
}

fn recordings(lines: &str) -> impl Iterator<Item = Recording> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

/// The JSON of each schema and each call's arguments, exactly as written.
fn own_data(json: &str) -> Vec<String> {
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        return items.iter().flat_map(|item| own_data(item.get())).collect();
    }
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
    let within = |(name, value): (String, &RawValue)| match name.as_str() {
        "parameters" | "schema" | "arguments" => vec![value.get().to_owned()],
        _ => own_data(value.get()),
    };
    members.into_iter().flat_map(within).collect()
}

/// Returns how many pieces of the client's own data were compared.
fn assert_served(stack: &Stack, recording: &Recording, reply: Reply) -> usize {
    let reply = reply.expect(200);
    let sent: Value = serde_json::from_str(recording.text()).unwrap();
    assert_eq!(reply.is_stream() && reply.is_done(), sent["stream"] == true, "{reply:?}");
    assert!(reply.error().is_null() && reply.header("content-encoding").is_none(), "{reply:?}");
    let wants_usage = sent["stream"] != true || sent["stream_options"]["include_usage"] == true;
    assert_eq!(reply.usage().is_object(), wants_usage, "{reply:?}");

    let arrived = stack.sim().requests("");
    let arrived = arrived.iter().find(|seen| seen["headers"]["x-request-id"] == reply.request_id()).unwrap();
    for (name, value) in
        recording.headers.iter().filter(|(name, _)| !["content-type", "accept"].contains(&&***name))
    {
        assert_ne!(
            arrived["headers"][name],
            *value.replace("<KEY>", &stack.first.key),
            "{name} was forwarded"
        );
    }
    let data = own_data(recording.text());
    assert_eq!(own_data(arrived["body"].as_str().unwrap()), data);
    data.len()
}

#[test]
fn every_recorded_request_is_served_or_refused_for_a_documented_reason() {
    let stack = Stack::builder().sim(saltgate_sim::Config { model: MODEL.into(), ..Sim::config() }).start();
    let lines = include_str!("../recordings/client-requests.jsonl");
    let (mut served, mut compared, mut images) = (0, 0, Vec::new());
    for recording in recordings(lines).filter(|recording| !recording.is_for_agents()) {
        println!("{} {}: {}", recording.client, recording.scenario, recording.path);
        let reply = recording.replay(&stack);
        match recording.path.as_str() {
            CHAT if recording.scenario == "image" => {
                assert_eq!(reply.expect(400).error()["param"], "messages[0].content[1].image_url.url");
                images.push(recording);
            }
            CHAT | COMPLETIONS => {
                compared += assert_served(&stack, &recording, reply);
                served += 1;
            }
            "/health" => assert_eq!(reply.status, 200),
            "/v1/models" => assert_eq!(reply.expect(200).json()["data"][0]["id"], MODEL),
            "/v1/models/acme%2Fdemo-8b" => assert_eq!(reply.expect(200).json()["id"], MODEL),
            other => panic!("{other}"),
        }
    }
    assert_eq!((served, images.len()), (110, 1));
    assert!(compared > 50);

    stack.admin().change_model(MODEL, &serde_json::from_value(json!({"vision": true})).unwrap()).unwrap();
    // The simulated model has no vision, so it is the engine that refuses now.
    assert_eq!(images[0].replay(&stack).refusal(), (400, "engine_refused".to_owned()));
    assert_eq!(stack.sim().requests("data:image/").len(), 1);

    for bill in stack.bills(&stack.first, served + 1) {
        let engine = stack.sim().account(&bill.request_id.to_string());
        assert_eq!(
            (bill.prompt_tokens, bill.cached_tokens, bill.completion_tokens),
            (engine.prompt_tokens, engine.cached_tokens, engine.completion_tokens)
        );
    }
}

#[test]
fn every_recorded_request_of_an_agent_is_served_unless_it_needs_state_or_another_tokenizer() {
    let config = |model: &str| saltgate_sim::Config { model: model.into(), vision: true, ..Sim::config() };
    let stack = Stack::builder().sim(config(MODEL)).start();
    let embedder =
        Sim::start(saltgate_sim::Config { embeds: true, cache_tokens: 0, ..config("acme/demo-embed") });
    stack.add_embedder(&embedder.url());
    stack.cli(&["model", "set", MODEL, "--vision", "true", "--aliases", "demo-8b"]).ok();
    // These name one model for every route.
    let older = include_str!("../recordings/client-requests.jsonl").lines();
    let older = older.map(|line| {
        line.replace(MODEL, if line.contains(EMBEDDINGS) { "acme/demo-embed" } else { MODEL }) + "\n"
    });
    let older = String::from_iter(older);
    let older = recordings(&older).filter(Recording::is_for_agents);
    let refused =
        recordings(include_str!("../recordings/agent-requests.jsonl")).chain(older).filter_map(|recording| {
            let reply = recording.replay(&stack);
            assert!(reply.complete, "{reply:?}");
            (reply.status != 200)
                .then(|| format!("{} {} {}", recording.client, reply.status, reply.error()["param"]))
        });
    let expected = [
        r#"py:anthropic 400 "thread""#,
        r#"npm:@ai-sdk/openai 400 "input[2]""#,
        r#"npm:@anthropic-ai/sdk 400 "thread""#,
        r#"py:langchain-openai 400 "input[0]""#,
    ];
    assert_eq!(Vec::from_iter(refused), expected);
}

#[test]
fn tool_properties_keep_their_order_and_may_have_reserved_names() {
    let stack = Stack::start();
    let schema = r#"{"type": "object",  "properties": {"working": {"type": "string"}, "answer": {"maximum": 1.50},
        "priority": {"type": "integer"}, "cache_salt": {"title": "\u00e9"}}}"#;
    let tools = json!([{"type": "function", "function": {"name": "solve", "parameters": "SCHEMA"}}]);
    let body = stack.chat(json!({"tools": tools})).to_string().replace("\"SCHEMA\"", schema);
    stack.client().request("POST", CHAT, body).expect(200);
    assert_eq!(own_data(stack.sim().requests("solve")[0]["body"].as_str().unwrap()), [schema]);
}
