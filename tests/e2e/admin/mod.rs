//! The operator's side: the admin API, the CLI over it, corrections, invoices and the audit.

mod audit;
mod catalog;
mod closing;
mod corrections;
mod invoices;
mod routes;

use serde_json::{Value, json};

use crate::harness::*;

/// A token costs 0.01 in, 0.02 out and 0.001 cached.
fn start() -> Stack {
    Stack::builder().price("10000,20000,1000").start()
}

/// Sends a request for which the engine reports these prompt, cached and completion tokens, and waits
/// for its row. The output limit is 10, so a record with more is quarantined.
#[track_caller]
fn spend(stack: &Stack, tenant: &Tenant, [prompt, cached, completion]: [u32; 3]) -> String {
    let body = json!({
        "choices": [{"index": 0, "text": "Yes.", "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        },
    })
    .to_string();
    let raw = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    stack.sim().fault(json!({"kind": "script", "marker": "Scripted?", "count": 1, "steps": [{"raw": raw}]}));
    let request = stack.completion(json!({"prompt": "Scripted?", "max_tokens": 10}));
    let reply = stack.client().with_key(&tenant.key).post(COMPLETIONS, &request).expect(200);
    stack.bill(reply.request_id()).request_id.to_string()
}

/// Runs a command, whose words hold no spaces.
fn cli(stack: &Stack, line: &str) -> Output {
    stack.cli(&line.split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn cli_json(stack: &Stack, line: &str) -> Value {
    cli(stack, &format!("{line} --json")).json()
}

/// One field of each element.
#[track_caller]
fn column(rows: &Value, field: &str) -> Vec<String> {
    let text = |row: &Value| row[field].as_str().map_or_else(|| row[field].to_string(), str::to_owned);
    rows.as_array().unwrap().iter().map(text).collect()
}

fn chat(stack: &Stack, key: &str, fields: Value) -> Reply {
    stack.client().with_key(key).post(CHAT, &stack.chat(fields))
}

/// The salt and the priority that the engine gets for a key's request.
#[track_caller]
fn upstream(stack: &Stack, key: &str) -> (String, i64) {
    chat(stack, key, json!({})).expect(200);
    let sent = stack.sim().requests("Say hello.").pop().unwrap();
    let body: Value = serde_json::from_str(sent["body"].as_str().unwrap()).unwrap();
    (body["cache_salt"].as_str().unwrap().to_owned(), body["priority"].as_i64().unwrap())
}
