//! Real processes are killed, paused and cut off, and the books stay right.

mod degraded;
mod outages;
mod proxy_kills;

use std::fs;
use std::path::Path;

use saltgate_admin::Usage;
use saltgate_core::money::Money;
use serde_json::{Value, json};

use crate::harness::*;

/// Only output is charged, at 0.001 a token, so that each of these requests costs 0.01.
const PRICES: &str = "0,1000,0";
const TOKENS: u64 = 10;
const TOKENS_BEFORE_HOLD: u64 = 4;

fn request(stack: &Stack, text: &str) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    stack.chat(json!({"messages": messages, "stream": true, "max_tokens": TOKENS, "ignore_eos": true}))
}

fn send(stack: &Stack, proxy: usize, tenant: &Tenant) -> Reply {
    stack.proxy(proxy).with_key(&tenant.key).post(CHAT, &request(stack, "Count."))
}

/// The id of a request that was served in full.
#[track_caller]
fn serve(stack: &Stack, proxy: usize, tenant: &Tenant) -> String {
    let reply = send(stack, proxy, tenant);
    assert!(reply.is_done(), "{reply:?}");
    reply.request_id().to_owned()
}

/// A stream that the engine holds after `TOKENS_BEFORE_HOLD` tokens, and its id.
#[track_caller]
fn hold_stream(stack: &Stack, proxy: usize, tenant: &Tenant) -> (Connection, String) {
    let frames = TOKENS_BEFORE_HOLD + 1;
    stack.sim().fault(json!({"kind": "silence", "after_frames": frames, "marker": "Hold.", "count": 1}));
    let mut stream = stack.proxy(proxy).with_key(&tenant.key).open(CHAT, &request(stack, "Hold."));
    let id = stream.head().clone().expect(200).request_id().to_owned();
    for _ in 0..frames {
        stream.next_event().unwrap();
    }
    (stream, id)
}

/// Whether one line of `text` has the request's record with this many output tokens.
fn has_record(text: &str, id: &str, tokens: u64) -> bool {
    let counts = format!("\"completion\":{tokens}}}");
    let mut records = text.split("\"request_id\":");
    records.any(|record| record.starts_with(&format!("\"{id}\"")) && record.contains(&counts))
}

fn read_all(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| read_all(&entry.path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    }
}

#[track_caller]
fn wait_on_disk(stack: &Stack, proxy: usize, id: &str, tokens: u64) {
    wait_until("the record is on disk", || has_record(&read_all(&stack.state_dir(proxy)), id, tokens));
}

#[track_caller]
fn wait_checkpointed(stack: &Stack, id: &str) {
    wait_until("control has stored the checkpoint", || {
        has_record(&stack.sql("SELECT checkpoint FROM roster").concat().concat(), id, TOKENS_BEFORE_HOLD)
    });
}

fn mode(stack: &Stack, proxy: usize) -> String {
    stack.proxy(proxy).get("/ready").json()["mode"].as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_mode(stack: &Stack, proxy: usize, wanted: &str) {
    wait_until(&format!("proxy {proxy} is {wanted}"), || mode(stack, proxy) == wanted);
}

/// Waits until the proxy is back with control, and has nothing left to send.
#[track_caller]
fn wait_replayed(stack: &Stack, proxy: usize) {
    wait_mode(stack, proxy, "connected");
    wait_until("the spool is empty", || {
        stack.metrics(Part::Proxy(proxy)).get("saltgate_proxy_spool_records") == 0.0
    });
    stack.wait_ready();
}

/// The tenant started with 10.00, and has paid for exactly these requests, each in full and once.
#[track_caller]
fn assert_paid_once(stack: &Stack, tenant: &Tenant, ids: &[String]) -> Vec<Usage> {
    let rows = stack.usage(tenant);
    let mut billed: Vec<_> = rows.iter().map(|row| (row.request_id.to_string(), row.cost)).collect();
    let mut expected: Vec<_> = ids.iter().map(|id| (id.clone(), money("0.01"))).collect();
    billed.sort();
    expected.sort();
    assert_eq!(billed, expected);
    let paid = Money::from_picos(money("0.01").picos() * ids.len() as i128);
    assert_eq!(stack.balance(tenant), money("10") - paid);
    rows
}
