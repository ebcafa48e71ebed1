//! The registry: its file, a model's way from staging to retirement, and who may change what.

mod adapters;
mod approvals;
mod files;
mod gate;
mod lifecycle;
mod local_pools;

use serde_json::{Value, json};

use crate::harness::*;

/// A sweep of a second or two, which a busy machine passes too.
pub const QUICK: &str = "--repeats 1 --min-requests 4 --max-concurrency 2 --prompt-tokens 32 --output-tokens 4 \
                     --no-kv-probe --slo ttft=30000";

fn ask(stack: &Stack, tenant: &Tenant, model: &str) -> Reply {
    stack.client().with_key(&tenant.key).post(CHAT, &stack.chat(json!({"model": model, "max_tokens": 3})))
}

fn listed(stack: &Stack, tenant: &Tenant) -> Vec<String> {
    let listing = stack.client().with_key(&tenant.key).get("/v1/models").expect(200).json();
    listing["data"].as_array().unwrap().iter().map(|card| card["id"].as_str().unwrap().to_owned()).collect()
}

fn tester(stack: &Stack) -> Tenant {
    let tenant = stack.tenant(json!({}), "100");
    stack.run(&format!("tenant set {} --tester", tenant.id)).ok();
    tenant
}

fn local(replicas: u32) -> Value {
    json!({"hardware": "simulator", "local": {"replicas": replicas}})
}

/// The stack's own model as a catalog has it, with these fields changed.
fn own_model(stack: &Stack, fields: Value) -> Value {
    let entry = stack.run("export --json").json()["models"][&stack.model].take();
    json!({"models": {&stack.model: merged(entry, fields)}})
}

/// The status and the body, which must not tell a model that is hidden from one that does not exist.
#[track_caller]
fn assert_hidden(stack: &Stack, tenant: &Tenant, model: &str) {
    let card = |name: &str| stack.client().with_key(&tenant.key).get(&format!("/v1/models/{name}"));
    for (hidden, absent) in
        [(ask(stack, tenant, model), ask(stack, tenant, "absent")), (card(model), card("absent"))]
    {
        assert_eq!((hidden.status, hidden.text()), (404, absent.text()));
    }
    assert!(!listed(stack, tenant).iter().any(|name| name == model));
}
