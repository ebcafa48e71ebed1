//! Responses, messages, embeddings and images, through the one path that chat takes.

mod embeddings;
pub mod images;

use saltgate_admin::Usage;
use saltgate_core::{money::Money, usage::Outcome};
use serde_json::{Value, json};

use crate::harness::*;

const STORY: &str =
    "The lighthouse keeper wrote down each ship that passed the rocks, and the hour at which it did. ";

fn billed(bill: &Usage) -> ([u64; 3], Money) {
    ([bill.prompt_tokens, bill.cached_tokens, bill.completion_tokens], bill.cost)
}

/// Also run against vLLM. Each dialect finds in the cache what another has put there, and no other key does.
pub fn assert_one_conversation_costs_the_same(stack: &Stack) {
    let (text, mut bills) = (STORY.repeat(5), Vec::new());
    for (path, stream) in DIALECTS.into_iter().flat_map(|path| [(path, true), (path, false)]) {
        let tenant = stack.tenant(json!({}), "1");
        let send = |tenant: &Tenant, path| {
            let body =
                stack.ask(path, &text, 4, merged(streaming(path, stream), json!({"ignore_eos": true})));
            let reply = stack.client().with_key(&tenant.key).post(path, &body).expect(200);
            let bill = stack.bill(reply.request_id());
            assert!(reply.complete && bill.endpoint.path() == path, "{reply:?}");
            assert_eq!((reply.counts(), reply.cost()), billed(&bill), "{path}");
            billed(&bill)
        };
        bills.push([
            send(&tenant, path),
            send(&tenant, CHAT),
            send(&tenant, path),
            send(&stack.key(&tenant, json!({})), path),
        ]);
    }
    let [cold, warm, again, stranger] = bills[0];
    assert!(
        cold.0[1] == 0 && warm.0[1] >= 64 && warm.1 < cold.1 && (again, stranger) == (warm, cold),
        "{bills:?}"
    );
    assert!(bills.iter().all(|each| *each == bills[0]), "{bills:?}");
}

#[test]
fn one_conversation_costs_the_same_in_each_dialect_to_the_last_digit_on_both_drivers() {
    for driver in DRIVERS {
        assert_one_conversation_costs_the_same(
            &Stack::builder().driver(driver).price("0.123457,7.654321,0.000003").start(),
        );
    }
}

#[test]
fn an_abort_costs_the_same_in_each_dialect() {
    let stack = Stack::start();
    for (after_frames, stream) in [(0, true), (4, true), (4, false)] {
        stack.sim().clear_faults();
        stack.sim().fault(json!({"marker": "lighthouse", "kind": "silence", "after_frames": after_frames}));
        let bills = DIALECTS.map(|path| {
            let tenant = stack.tenant(json!({}), "1");
            let mut open = stack
                .client()
                .with_key(&tenant.key)
                .open(path, &stack.ask(path, STORY, 99, json!({"stream": stream})));
            stack.sim().wait_held(1);
            // The third token.
            while stream && after_frames > 0 && !open.next_event().unwrap().contains("\" a\"") {}
            open.reset();
            stack.sim().wait_held(0);
            let bill = stack.bills(&tenant, 1).remove(0);
            assert_eq!((bill.outcome, bill.estimated), (Outcome::ClientLeft, !stream || after_frames == 0));
            billed(&bill)
        });
        assert!(bills[0].1 > Money::ZERO && bills.iter().all(|bill| *bill == bills[0]), "{bills:?}");
    }
}

#[test]
fn a_count_is_what_would_be_billed_and_costs_nothing() {
    let stack = Stack::start();
    let tools = json!([{"name": "look", "input_schema": {"type": "object"}}]);
    let body = stack.ask(MESSAGES, STORY, 1, json!({"system": "Be brief.", "tools": tools}));
    let count = |client: &Client, body: &Value| client.post("/v1/messages/count_tokens?beta=true", body);
    let counted =
        count(&stack.client(), &merged(body.clone(), json!({"max_tokens": null}))).expect(200).json();
    assert_eq!(counted, json!({"input_tokens": stack.client().post(MESSAGES, &body).counts()[0]}));
    assert_eq!(stack.bills(&stack.first, 1).len(), 1);

    let huge = stack.ask(MESSAGES, &"a ".repeat(500_000), 1, json!({}));
    assert_has(&count(&stack.client(), &huge).expect(400).text(), "prompt is too long");
    let other = stack.key(&stack.first, json!({"scopes": ["completions"]}));
    assert_eq!(
        count(&stack.client().with_key(&other.key), &body).refusal(),
        (403, "insufficient_scope".into())
    );
}

#[test]
fn messages_takes_either_header_and_fails_in_anthropics_shape_at_every_stage() {
    let stack = Stack::builder().proxy_setting("relay.comment_interval_ms", 100).start();
    let (bare, ask) = (stack.client().without_header("authorization"), |text| {
        stack.ask(MESSAGES, text, 9, json!({"stream": true}))
    });
    let reply =
        bare.with_header("x-api-key", &stack.first.key).post("/api/v1/messages", &ask("Hi")).expect(200);
    assert_eq!(reply.header("request-id"), Some(reply.request_id()));

    stack.sim().fault(json!({"marker": "At once", "kind": "status", "status": 500}));
    stack.sim().fault(json!({"marker": "Midway", "kind": "eof", "after_frames": 3}));
    stack.sim().fault(json!({"marker": "Late", "kind": "silence", "after_frames": 0, "ms": 800}));
    stack.sim().fault(json!({"marker": "Late", "kind": "error_event", "code": 400}));
    let broke = stack.client().with_key(&stack.tenant(json!({}), "0").key);
    for (client, body, status, kind) in [
        (&bare, ask("Hi"), 401, "authentication_error"),
        (&broke, ask("Hi"), 402, "billing_error"),
        (&stack.client(), merged(ask("Hi"), json!({"model": "other"})), 404, "not_found_error"),
        (&stack.client(), merged(ask("Hi"), json!({"cache_salt": "a"})), 400, "invalid_request_error"),
        (&stack.client(), ask("At once"), 502, "api_error"),
        (&stack.client(), ask("Midway"), 200, "api_error"),
        (&stack.client(), ask("Late"), 200, "invalid_request_error"),
    ] {
        let reply = client.post(MESSAGES, &body).expect(status);
        let last = reply.frames().pop().unwrap();
        assert_eq!(json!([last["type"], last["error"]["type"]]), json!(["error", kind]), "{reply:?}");
        assert_eq!(reply.is_stream(), reply.text().contains("event: error\n") && !reply.complete);
        assert_eq!(reply.header("request-id"), Some(reply.request_id()));
    }
}

#[test]
fn a_padded_tenants_streams_are_padded_in_each_dialect() {
    let stack = Stack::start();
    stack.cli(&["tenant", "set", &stack.first.id, "--padding"]).ok();
    for path in DIALECTS {
        let reply = stack.client().post(path, &stack.ask(path, "Hi", 99, streaming(path, true))).expect(200);
        let text = reply.text();
        let mut sizes = text.split_terminator("\n\n").filter(|event| *event != "data: [DONE]").map(str::len);
        assert!(reply.complete && sizes.all(|size| [1030, 2054].contains(&size)), "{reply:?}");
        assert_eq!(reply.cost(), stack.bill(reply.request_id()).cost);
    }
}
