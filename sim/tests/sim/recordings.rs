//! Replays what a real vLLM was sent, and compares the replies.

use std::collections::BTreeSet;

use saltgate_sim::{Config, Frontend, Pace};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Reply, Sim, events};

/// Recordings that are not replayed, by the start of their names.
const NOT_REPLAYED: [(&str, &str); 6] = [
    ("b_", "the engine ran with other flags"),
    ("sigterm_", "the engine was stopped"),
    ("salt_anthropic_", "/v1/messages is not simulated"),
    ("salt_responses_", "/v1/responses is not simulated"),
    ("salt_echo_logprobs", "log probabilities of the prompt are not simulated"),
    ("tool_named_nonstream", "the real model failed to call the tool"),
];

#[derive(Deserialize)]
struct Recording {
    name: String,
    request_head: Vec<String>,
    request_body: Option<String>,
    response_head: Vec<String>,
    response_body: String,
}

/// Makes the simulated model do what the real one happened to.
fn staging(name: &str) -> Option<Value> {
    let say = |text: &str| json!({"kind": "say", "text": text, "count": 1});
    match name {
        "core_crash_midstream" => {
            Some(json!({"kind": "error_event", "code": 500, "after_frames": 4, "count": 1}))
        }
        "chat_stream_interval" => Some(say("Hugging Face is here")),
        "chat_stream_stop" => Some(say(&"and so on ".repeat(9))),
        "tool_auto_nonstream" => Some(say("Paris , the City of Light")),
        "comp_default_max_tokens" => Some(say(&"Paris ".repeat(20))),
        _ => None,
    }
}

#[test]
fn the_python_frontend_answers_as_recorded() {
    assert_eq!(replay(include_str!("../../recordings/exchanges.jsonl"), Frontend::Python), 111);
}

#[test]
fn the_rust_frontend_answers_as_recorded() {
    assert_eq!(replay(include_str!("../../recordings/exchanges-rust-frontend.jsonl"), Frontend::Rust), 16);
}

/// Returns how many recordings were compared.
fn replay(lines: &str, frontend: Frontend) -> usize {
    let config = Config {
        model: "smol".into(),
        context_tokens: 4096,
        pace: Pace::Instant,
        frontend,
        ..Config::default()
    };
    let sim = Sim::with(config);
    let mut recordings: Vec<Recording> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    recordings.retain(|recording| !NOT_REPLAYED.iter().any(|(start, _)| recording.name.starts_with(start)));
    // What the cache holds depends on the order in which the requests really ran.
    recordings.sort_by_key(|recording| {
        let date = recording.response_head.iter().find(|line| line.starts_with("date:"));
        date.cloned()
    });
    let mut differences = Vec::new();
    for recording in &recordings {
        if let Some(fault) = staging(&recording.name) {
            sim.fault(fault);
        }
        let headers: String = recording
            .request_head
            .iter()
            .filter(|line| line.starts_with("X-"))
            .map(|line| format!("{line}\r\n"))
            .collect();
        let target = recording.request_head[0].trim_end_matches(" HTTP/1.1");
        let mut body = recording.request_body.clone().unwrap_or_default();
        // The real model rambled until the limit cut its call short. The simulated one needs a lower limit.
        if matches!(recording.name.as_str(), "tool_named_stream" | "tool_required_stream") {
            body = body.replace(r#""max_tokens": 60"#, r#""max_tokens": 3"#);
        }
        let reply = Reply::read(sim.begin(target, &headers, &body));
        let status = recording.response_head[0][9..12].parse().unwrap();
        let mut real_body = recording.response_body.clone();
        // One of the real model's two choices happened to sample a token that has no text.
        if recording.name == "chat_n2_cold" {
            real_body = real_body.replace(r#""delta":{}"#, r#""delta":{"content":"."}"#);
        }
        let real = facts(recording, status, &recording.response_head[1..], &real_body);
        let simulated = facts(recording, reply.status, &reply.headers, &reply.body);
        if real != simulated {
            differences.push(format!("{}\n  real:      {real}\n  simulated: {simulated}", recording.name));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    recordings.len()
}

/// All that does not depend on the model's words or its tokenizer.
fn facts(recording: &Recording, status: u16, headers: &[String], body: &str) -> Value {
    let varies = |line: &&String| line.starts_with("date:") || line.starts_with("content-length:");
    let headers: BTreeSet<_> = headers.iter().filter(|line| !varies(line)).collect();
    let documents = match body {
        "" => Vec::new(),
        _ if body.starts_with("data: ") => events(body),
        _ => vec![serde_json::from_str(body).unwrap()],
    };
    let mut shapes: Vec<String> = Vec::new();
    for shape in documents.iter().map(|document| shape(document).to_string()) {
        if !shapes.contains(&shape) {
            shapes.push(shape);
        }
    }
    let mut facts = json!({"status": status, "headers": headers, "shapes": shapes, "spaced": body.contains("\"error\": ")});
    let usage = documents.iter().rev().find_map(|document| document.get("usage")).unwrap_or(&Value::Null);
    // These ran into their output limit, so the count does not depend on the model.
    if !recording.response_body.contains(r#""finish_reason":"stop""#) && !recording.name.starts_with("tool_")
    {
        facts["completion_tokens"] = usage["completion_tokens"].clone();
    }
    if recording.name.starts_with("salt_") || recording.name.contains("_cold") {
        facts["cache_hit"] = json!(usage["prompt_tokens_details"]["cached_tokens"].as_u64() > Some(100));
    }
    if recording.name.starts_with("rid_") {
        facts["id"] = documents[0]["id"].clone();
    }
    facts
}

/// Keys in their order and the type of each value. An error keeps all but its message.
fn shape(value: &Value) -> Value {
    let kept = |key: &str| matches!(key, "object" | "model" | "role" | "type" | "param" | "code" | "detail");
    match value {
        Value::Object(fields) => {
            let field = |(key, value): (&String, &Value)| {
                (key.clone(), if kept(key) { value.clone() } else { shape(value) })
            };
            Value::Object(fields.iter().map(field).collect())
        }
        Value::Array(items) => {
            let mut shapes: Vec<_> = items.iter().map(shape).collect();
            shapes.dedup();
            Value::Array(shapes)
        }
        Value::String(text) if text != "[DONE]" => json!("text"),
        Value::Number(_) => json!(0),
        other => other.clone(),
    }
}

#[test]
fn every_metric_has_a_recorded_name_and_labels() {
    let series = |text: &str| -> Vec<(String, BTreeSet<String>)> {
        let samples =
            text.lines().filter(|line| line.starts_with("vllm:")).map(|line| line.split_once('{').unwrap());
        let names = |labels: &str| {
            labels.split("\",").map(|label| label.split('=').next().unwrap().to_owned()).collect()
        };
        samples.map(|(name, labels)| (name.to_owned(), names(labels))).collect()
    };
    let real = series(include_str!("../../recordings/metrics.txt"));
    let sim = Sim::start();
    sim.post(crate::client::CHAT, &crate::client::chat(json!({})));
    let simulated = series(&sim.call("GET /metrics").body);
    assert!(simulated.iter().any(|(name, _)| name == "vllm:num_requests_waiting"));
    for (name, labels) in &simulated {
        let fits = |real: &BTreeSet<_>| {
            if name == "vllm:cache_config_info" { labels.is_subset(real) } else { labels == real }
        };
        assert!(real.iter().any(|(real_name, real)| real_name == name && fits(real)), "{name} {labels:?}");
    }
}
