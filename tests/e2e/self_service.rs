//! What a tenant reads and changes of its own account, and cannot of another's.

use saltgate_core::money::Money;
use serde_json::{Value, json};

use crate::harness::*;

fn manager(stack: &Stack, tenant: &Tenant) -> Client {
    stack.client().with_key(&stack.key(tenant, json!({"scopes": ["management"]})).key)
}

fn data(client: &Client, path: &str) -> Value {
    client.get(path).expect(200).json()["data"].take()
}

#[test]
fn a_tenant_reads_each_charge_to_the_last_digit_under_either_prefix() {
    let stack = Stack::builder().price("0.123457,7.654321,0.000003").start();
    let (client, mut total) = (stack.client(), Money::ZERO);
    for (path, stream) in [(CHAT, true), (COMPLETIONS, false), (RESPONSES, false), (MESSAGES, true)] {
        let reply = client
            .post(&format!("/api{path}"), &stack.ask(path, "Hi", 3, streaming(path, stream)))
            .expect(200);
        total += reply.cost();
        // At once, and so before the record has settled.
        for route in [
            format!("/v1/generation?id={}", reply.id()),
            format!("/api/v1/generation?id={}", reply.request_id()),
        ] {
            let found = client.get(&route).expect(200);
            let ([prompt, cached, _], seen) = (reply.counts(), found.json()["data"].take());
            let shown = [
                "model",
                "tokens_prompt",
                "native_tokens_cached",
                "tokens_completion",
                "streamed",
                "cancelled",
                "finish_reason",
            ];
            assert_eq!(
                json!(shown.map(|name| &seen[name])),
                json!([stack.model, prompt, cached, 3, stream, false, "length"])
            );
            assert!(
                found.amount("total_cost") == reply.cost()
                    && seen["latency"].is_u64()
                    && seen["generation_time"].is_u64()
            );
        }
    }
    let key = client.get("/api/v1/key").expect(200);
    assert_eq!(["usage", "usage_monthly"].map(|name| key.amount(name)), [total; 2]);
    let credits = client.get("/v1/credits").expect(200);
    assert_eq!(["total_credits", "total_usage"].map(|name| credits.amount(name)), [money("1000"), total]);
    let days = data(&client, "/v1/activity");
    assert_eq!(days.as_array().unwrap().iter().map(|day| day["requests"].as_u64().unwrap()).sum::<u64>(), 4);
    assert_eq!(json!([days[0]["model"], days[0]["api_key_hash"]]), json!([stack.model, stack.first.key_id]));
    assert_eq!(data(&client, "/v1/activity?date=2020-01-01"), json!([]));

    let card = &data(&client, "/api/v1/models")[0];
    let pricing = json!({"prompt": "0.000000123457", "completion": "0.000007654321", "input_cache_read": "0.000000000003"});
    assert_eq!((&card["pricing"], &card["context_length"]), (&pricing, &json!(8192)));
    assert!(card["supported_parameters"].as_array().unwrap().contains(&json!("tools")));
}

#[test]
fn a_management_key_creates_limits_disables_and_revokes_keys_on_every_proxy() {
    let stack = Stack::builder().proxies(2).start();
    let (manager, hi) = (manager(&stack, &stack.first), stack.ask(CHAT, "Hi", 1, json!({})));
    let new = json!({"name": "<b>app</b>", "limit": 1, "limit_reset": "monthly", "expires_at": "2099-01-01T00:00:00.000Z"});
    let created = manager.post("/v1/keys", &new).expect(201).json();
    let (path, app) = (
        format!("/v1/keys/{}", created["data"]["hash"].as_str().unwrap()),
        stack.proxy(1).with_key(created["key"].as_str().unwrap()),
    );
    let change = |body: String| manager.request("PATCH", &path, body).expect(200).json()["data"].take();

    let first = app.post(CHAT, &hi).expect(200);
    stack.bill(first.request_id());
    let own = app.get("/v1/key").expect(200);
    assert_eq!(
        (own.amount("limit_remaining"), &own.json()["data"]["label"]),
        (money("1") - first.cost(), &new["name"])
    );
    assert_eq!(
        change(format!(r#"{{"limit": {}, "limit_reset": "daily"}}"#, first.cost()))["limit_remaining"],
        0
    );
    assert_eq!(app.post(CHAT, &hi).refusal(), (402, "key_spend_limit".into()));
    // As the next day finds it.
    stack.sql("UPDATE key_spend SET period = period - 1");
    stack.stop(Part::Control(0));
    stack.restart(Part::Control(0));
    stack.wait_ready();
    wait_until("the limit has been reset", || app.post(CHAT, &hi).status == 200);

    assert_eq!(change(json!({"limit": null, "disabled": true}).to_string())["limit"], Value::Null);
    assert_eq!(app.post(CHAT, &hi).refusal(), (401, "expired_api_key".into()));
    let count = |query| data(&manager, &format!("/v1/keys{query}")).as_array().unwrap().len();
    assert_eq!(["", "?include_disabled=true", "?include_disabled=true&offset=2"].map(count), [2, 3, 1]);
    change(json!({"disabled": false}).to_string());
    app.post(CHAT, &hi).expect(200);
    assert_eq!(manager.request("DELETE", &path, "").expect(200).json(), json!({"deleted": true}));
    assert_eq!([app.post(CHAT, &hi).status, manager.get(&path).status], [401, 404]);
    assert_has(
        &stack.cli(&["log", "--action", "key.revoke"]).ok(),
        data(&manager, "/v1/key")["hash"].as_str().unwrap(),
    );
}

#[test]
fn what_is_another_tenants_is_as_missing_as_what_is_nobodys() {
    let stack = Stack::start();
    let reply = stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
    stack.bill(reply.request_id());
    let rival = manager(&stack, &stack.tenant(json!({}), "5"));
    let pairs = [
        ("GET", "/v1/generation?id=", reply.id(), format!("chatcmpl-{}", uuid::Uuid::now_v7())),
        ("GET", "/v1/activity?api_key_hash=", stack.first.key_id.clone(), "key-0".to_owned()),
    ];
    let keys = ["GET", "PATCH", "DELETE"]
        .map(|method| (method, "/v1/keys/", stack.first.key_id.clone(), "key-0".to_owned()));
    for (method, path, theirs, nobodys) in pairs.into_iter().chain(keys) {
        let [theirs, nobodys] = [theirs, nobodys]
            .map(|id| rival.request(method, &format!("{path}{id}"), r#"{"disabled": true}"#));
        assert_eq!((theirs.status, theirs.text()), (nobodys.status, nobodys.text()), "{method} {path}");
        assert!(theirs.status == 404 || theirs.json()["data"] == json!([]), "{theirs:?}");
    }
    assert!(!rival.get("/v1/keys").expect(200).text().contains(&stack.first.key_id));
    assert_eq!(
        (data(&rival, "/v1/credits"), data(&rival, "/v1/activity")),
        (json!({"total_credits": 5, "total_usage": 0}), json!([]))
    );
    stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
}

#[test]
fn no_key_gets_more_rights_than_it_was_given_and_bad_input_is_named() {
    let stack = Stack::start();
    let (manager, client) = (manager(&stack, &stack.first), stack.client());
    let own = format!("/v1/keys/{}", data(&manager, "/v1/key")["hash"].as_str().unwrap());
    let secret = format!("/v1/keys/{}", stack.first.key);
    for (client, method, path, body, status, words) in [
        (&client, "GET", "/v1/keys", "", 403, "management scope"),
        (&client, "POST", "/v1/keys", "{}", 403, "management scope"),
        (&client, "GET", "/v1/activity?api_key_hash=key-0", "", 403, "management scope"),
        (&manager, "PATCH", &own, r#"{"expires_at": null}"#, 403, "Only the operator"),
        (&manager, "POST", "/v1/keys", r#"{"scopes": ["management"]}"#, 400, "unknown field `scopes`"),
        (&manager, "POST", "/v1/keys", r#"{"limit": -1}"#, 400, "limit may not"),
        (&manager, "POST", "/v1/keys", r#"{"limit_reset": "hourly"}"#, 400, "`daily`"),
        (&manager, "POST", "/v1/keys", r#"{"expires_at": "2001-01-01T00:00:00Z"}"#, 400, "has passed"),
        (&manager, "POST", "/v1/keys", r#"{"name": "a\u0000"}"#, 400, "control characters"),
        (&manager, "POST", "/v1/keys", &" ".repeat(5_000), 413, "limit of 4096"),
        (&manager, "GET", "/v1/activity?api_key_hash=%00", "", 400, "U+0000"),
        (&manager, "GET", "/v1/generation", "", 400, "missing field `id`"),
        (&manager, "DELETE", &secret, "", 400, "a key itself"),
        (&manager, "PUT", "/v1/keys", "", 405, "method"),
    ] {
        let error = client.request(method, path, body).expect(status).error();
        assert_eq!(error["code"], status);
        assert_has(error["message"].as_str().unwrap(), words);
    }
    assert_eq!(manager.post(CHAT, &stack.chat(json!({}))).refusal(), (403, "insufficient_scope".into()));
}

#[test]
fn the_routes_have_a_limit_of_their_own_and_need_control_but_no_database_connection() {
    let stack = Stack::builder().proxy_setting("free_rpm", 3).start();
    // Twice the limit and one more, in case a minute ends.
    let replies = [(); 7].map(|()| stack.client().get("/v1/key"));
    let refused = replies.iter().find(|reply| reply.status != 200).unwrap();
    assert_eq!((refused.status, &refused.error()["metadata"]["code"]), (429, &json!("free_rpm")));
    assert!(refused.header("retry-after").is_some());
    manager(&stack, &stack.first).get("/v1/keys").expect(200);
    stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
    let other = stack.client().with_key(&stack.tenant(json!({}), "1").key);
    other.get("/v1/credits").expect(200);

    stack.stop(Part::Control(0));
    assert_eq!(other.get("/v1/credits").expect(503).error()["metadata"]["code"], "control_unavailable");
    let clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    wait_until("nothing but control was connected to Postgres", || stack.sql(clients) == [["0"]]);
}
