//! What each route answers, and the headers and metrics that go with it.

use serde_json::{Value, json};

use crate::harness::*;

const PROXY: Part = Part::Proxy(0);

#[test]
fn four_workers_serve_every_route() {
    let stack = Stack::builder().workers(4).log("debug").start();
    health_needs_no_key(&stack);
    models_are_found_by_any_spelling(&stack);
    a_reply_carries_the_gateways_id_and_the_limits(&stack);
    one_connection_serves_request_after_request(&stack);
    a_panic_costs_one_request(&stack);

    wait_until("every worker has had a connection", || {
        stack.client().post(CHAT, &stack.chat(json!({"stream": true}))).expect(200);
        let connections = stack.metrics(PROXY).values("saltgate_proxy_connections_total", &[]);
        assert_eq!(connections.len(), 4);
        connections.iter().all(|&count| count > 0.0)
    });
    the_manual_lists_every_metric(&stack);
}

fn health_needs_no_key(stack: &Stack) {
    let client = stack.client().without_header("authorization");
    assert_eq!(client.get("/health").expect(200).json(), json!({"status": "ok"}));
    let ready = json!({"ready": true, "mode": "connected", "cause": null});
    assert_eq!(client.get("/ready?from=balancer").expect(200).json(), ready);
    // The shortest check that a load balancer sends.
    assert_eq!(client.connect().send("GET /ready HTTP/1.0\n\n").reply().json(), ready);
    assert_eq!(client.connect().send(client.head("HEAD", "/health", "")).head().status, 200);
}

fn models_are_found_by_any_spelling(stack: &Stack) {
    let (client, owner) = (stack.client(), stack.tenant(json!({}), "1"));
    stack
        .admin()
        .change_model(&stack.model, &serde_json::from_value(json!({"aliases": ["sim"]})).unwrap())
        .unwrap();
    let private = json!({"name": "private/tuned", "owner": owner.id, "pool": stack.pool, "context_tokens": 512,
        "tokenizer": saltgate_tokens::SIMULATED, "prices": {"input": "1", "output": "1"}});
    stack.admin().create_model(&serde_json::from_value(private).unwrap()).unwrap();

    let list = client.get("/v1/models").expect(200).json();
    let created = list["data"][0]["created"].as_i64().unwrap();
    assert!(created.abs_diff(jiff::Timestamp::now().as_second()) < 3_600);
    let own = json!({"id": "saltgate/simulated", "object": "model", "created": created, "owned_by": "saltgate",
        "max_model_len": 8_192, "aliases": ["sim"], "state": "live", "sunset": null, "capabilities": ["tools"],
        "revision": null, "parent": null, "root": "builtin:simulated"});
    let card = list["data"][0].clone();
    assert_eq!((&list["object"], &list["data"]), (&json!("list"), &json!([card])));
    for (field, value) in own.as_object().unwrap() {
        assert_eq!(card.get(field), Some(value), "{field}");
    }
    for id in ["saltgate/simulated", "saltgate%2Fsimulated", "saltgate%2fsimulated?x=1", "sim"] {
        assert_eq!(client.get(&format!("/v1/models/{id}")).expect(200).json(), card, "{id}");
    }
    for id in ["private/tuned", "saltgate", "saltgate%252Fsimulated", "%FF", "%"] {
        assert_eq!(
            client.get(&format!("/v1/models/{id}")).refusal(),
            (404, "model_not_found".into()),
            "{id}"
        );
    }
    let owners_view = client.with_key(&owner.key);
    assert_eq!(owners_view.get("/v1/models").json()["data"].as_array().unwrap().len(), 2);
    assert_eq!(owners_view.get("/v1/models/private/tuned").expect(200).json()["owned_by"], owner.id);
    client.post(CHAT, &stack.chat(json!({"model": "sim"}))).expect(200);
}

fn a_reply_carries_the_gateways_id_and_the_limits(stack: &Stack) {
    let tenant = stack.tenant(json!({"rpm": 50, "tpm": 90_000}), "10");
    let own_id = "0198c0de-0000-7000-8000-000000000001";
    let client = stack.client().with_header("authorization", &format!("bearer  {}", tenant.key));
    for stream in [false, true] {
        let body = stack.chat(json!({"stream": stream, "max_tokens": 100}));
        let reply = client.with_header("x-request-id", own_id).post(CHAT, &body).expect(200);
        assert_ne!(reply.request_id(), own_id);
        assert_eq!(stack.sim().account(reply.request_id()).seen, 1);
        let tags = |line: &str| line.contains(reply.request_id()) && line.contains(own_id);
        wait_until("a log line has both ids", || stack.log(PROXY).lines().any(tags));

        let number =
            |name: &str| reply.header(&format!("x-ratelimit-{name}")).unwrap().parse::<u64>().unwrap();
        assert_eq!((number("limit-requests"), number("limit-tokens")), (50, 90_000));
        assert!((48..=50).contains(&number("remaining-requests")), "{reply:?}");
        assert!((89_000..=90_000).contains(&number("remaining-tokens")), "{reply:?}");
        for name in ["x-ratelimit-reset-requests", "x-ratelimit-reset-tokens"] {
            let seconds = reply.header(name).unwrap().strip_suffix('s').unwrap().parse().unwrap();
            assert!((1..=60).contains(&seconds));
        }
        assert_eq!(reply.header("x-saltgate-max-tokens"), None);
    }
    // The same id from the client twice is still two charges.
    assert_eq!(stack.bills(&tenant, 2).len(), 2);

    let reply =
        client.post(COMPLETIONS, &stack.completion(json!({"prompt": vec![7; 8_000], "max_tokens": 500})));
    assert_eq!(reply.expect(200).header("x-saltgate-max-tokens"), Some("192"));
}

fn one_connection_serves_request_after_request(stack: &Stack) {
    let (client, mut connection) = (stack.client(), stack.client().connect());
    let post = |client: &Client, fields: Value| client.encode("POST", CHAT, stack.chat(fields).to_string());
    for (request, status) in [
        (post(&client, json!({"stream": true})), 200),
        (post(&client.with_key("sg-wrong"), json!({})), 401),
        (post(&client, json!({})), 200),
        (post(&client, json!({"n": "two"})), 400),
        (client.encode("GET", "/v1/models", ""), 200),
        (post(&client, json!({"stream": true})), 200),
        (post(&client.with_header("connection", "close"), json!({"stream": true})), 200),
    ] {
        assert!(connection.send(request).reply().expect(status).complete);
    }
    assert!(connection.is_closed());
}

fn a_panic_costs_one_request(stack: &Stack) {
    let tenant = stack.tenant(json!({"streams": 1}), "10");
    let client = stack.client().with_key(&tenant.key);
    let body = stack.completion(json!({"prompt": "A secret of the tenant"}));
    let reply = client.with_header("x-saltgate-debug-panic", "1").post(COMPLETIONS, &body);
    assert_eq!(reply.refusal(), (500, "internal_error".into()));
    let bill = stack.bill(reply.request_id());
    assert_eq!((bill.outcome.as_str(), bill.cost), ("interrupted", money("0")));
    client.post(COMPLETIONS, &body).expect(200);

    assert_eq!(stack.metrics(PROXY).get("saltgate_proxy_panics_total"), 1.0);
    let log = stack.log(PROXY);
    assert!(log.contains("panic") && !log.contains("secret of the tenant") && !log.contains(&tenant.key));
}

fn the_manual_lists_every_metric(stack: &Stack) {
    let (metrics, manual) = (stack.metrics(PROXY), include_str!("../../../docs/metrics.md"));
    for family in metrics.text.lines().filter_map(|line| line.strip_prefix("# TYPE saltgate_proxy_")) {
        let (name, kind) = family.split_once(' ').unwrap();
        let name = if kind == "counter" { format!("{name}_total") } else { name.to_owned() };
        assert!(manual.contains(&format!("| `{name}` | {kind} |")), "docs/metrics.md lacks {name}");
    }
    let completed = [("endpoint", "completions"), ("outcome", "completed")];
    assert_eq!(metrics.sum("saltgate_proxy_requests_total", &completed), 2.0);
    assert_eq!(metrics.values("saltgate_proxy_mode", &[("mode", "connected")]), [1.0]);
}
