//! Each refusal has the OpenAI shape, reaches no engine and costs nothing.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::*;

const MARKER: &str = "never for the engine";

#[test]
fn each_refusal_names_its_cause_and_costs_nothing() {
    let stack = Stack::builder().proxy_setting("body_limit_bytes", 100_000).start();
    // One request a minute: had any refusal counted, the last request here would be refused.
    let limits = json!({"rpm": 1, "tpm": 1_000, "streams": 1, "max_context_tokens": 2_000, "max_n": 4});
    let (tenant, broke) = (stack.tenant(limits, "10"), stack.tenant(json!({}), "0"));
    let with = |key: &Tenant| stack.client().with_key(&key.key);
    let client = with(&tenant);
    let body = |fields| stack.completion(fields).to_string().replace("Say hello.", MARKER);
    let post = |client: &Client, fields| client.request("POST", COMPLETIONS, body(fields));

    let expiry = Timestamp::now() + SignedDuration::from_secs(3);
    let expired = with(&stack.key(&tenant, json!({"expires_at": expiry})));
    wait_until("the key has expired", || expired.get("/v1/models").status == 401);
    let suspended = stack.tenant(json!({}), "10");
    let suspension = serde_json::from_value(json!({"status": "suspended"})).unwrap();
    stack.admin().change_tenant(&suspended.id, &suspension).unwrap();
    let no_budget = stack.tenant(json!({"monthly_budget": "0.000001"}), "10");

    let mut replies = vec![
        (401, "missing_api_key", post(&client.without_header("authorization"), json!({}))),
        (401, "missing_api_key", post(&client.with_header("authorization", &tenant.key), json!({}))),
        (401, "invalid_api_key", client.with_key("sg-wrong").get("/v1/models")),
        (401, "expired_api_key", post(&expired, json!({}))),
        (403, "insufficient_scope", post(&with(&stack.key(&tenant, json!({"scopes": ["chat"]}))), json!({}))),
        (403, "tenant_suspended", post(&with(&suspended), json!({}))),
        (402, "insufficient_balance", post(&with(&broke), json!({}))),
        (402, "monthly_budget", post(&with(&no_budget), json!({}))),
        (
            402,
            "key_spend_limit",
            post(&with(&stack.key(&tenant, json!({"spend_limit": "0.000001"}))), json!({})),
        ),
        (404, "model_not_found", post(&client, json!({"model": "absent"}))),
        (404, "unknown_route", client.request("POST", "/v1/batches", body(json!({})))),
        (405, "method_not_allowed", client.get(COMPLETIONS)),
        (405, "method_not_allowed", client.request("DELETE", "/v1/models/sim", "")),
        (400, "invalid_request", client.request("POST", COMPLETIONS, "")),
        (400, "invalid_request", client.request("POST", COMPLETIONS, b"{\"prompt\": \"\xff\"}")),
        (400, "invalid_request", post(&client, json!({"cache_salt": "mine"}))),
        (400, "invalid_request", post(&client, json!({"n": 5}))),
        (
            400,
            "invalid_request",
            client.connect().send("POST /v1/completions HTTP/1.1\r\nno colon\r\n\r\n").reply(),
        ),
        (400, "context_length_exceeded", post(&client, json!({"prompt": MARKER.repeat(1_000)}))),
        (400, "request_exceeds_tpm", post(&client, json!({"max_tokens": 1_500}))),
        (413, "body_too_large", post(&client, json!({"user": "u".repeat(100_000)}))),
        (415, "unsupported_encoding", post(&client.with_header("content-encoding", "gzip"), json!({}))),
    ];
    stack.admin().set_draining(&stack.pool, &stack.sim().url(), true).unwrap();
    replies.push((503, "no_engine", post(&client, json!({}))));
    stack.admin().set_draining(&stack.pool, &stack.sim().url(), false).unwrap();

    let metrics = stack.metrics(Part::Proxy(0));
    for (status, code, reply) in &replies {
        assert_eq!(reply.refusal(), (*status, (*code).into()));
        assert_eq!(reply.header("content-type"), Some("application/json"));
        let error = reply.error();
        assert!(error["message"].is_string() && error["type"].is_string() && error.get("param").is_some());
        assert!(reply.request_id().parse::<uuid::Uuid>().is_ok());
        assert_eq!(reply.header("retry-after-ms").is_some(), *status == 503, "{reply:?}");
        assert_eq!(reply.header("retry-after").is_some(), *status == 503, "{reply:?}");
        assert_eq!(reply.header("www-authenticate").is_some(), *status == 401, "{reply:?}");
        assert_eq!(reply.header("allow").is_some(), *status == 405, "{reply:?}");
        let count = replies.iter().filter(|(_, other, _)| other == code).count() as f64;
        let counted = metrics.sum("saltgate_proxy_refusals_total", &[("code", code)]);
        assert!(counted == count || *code == "expired_api_key" && counted == 2.0, "{code}: {counted}");
    }
    assert_eq!(stack.sim().requests(MARKER), [] as [serde_json::Value; 0]);

    let served = post(&client, json!({"max_tokens": 990})).expect(200);
    let bill = stack.bill(served.request_id());
    assert_eq!(stack.sql("SELECT count(*) FROM journal"), [["1"]]);
    assert_eq!(stack.balance(&tenant), money("10") - bill.cost);
}
