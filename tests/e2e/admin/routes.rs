//! The admin API as a script meets it: bare HTTP and JSON.

use super::*;

fn call(stack: &Stack, method: &str, path: &str, body: Value) -> Reply {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    stack.admin_http(0).request(method, &format!("/admin/v1{path}"), body)
}

#[test]
fn a_script_creates_funds_limits_and_reads_a_tenant() {
    let stack = start();
    let ok = |method, path: &str, body| call(&stack, method, path, body).expect(200).json();
    let limits = json!({"rpm": 50, "tpm": 90000, "streams": 4, "monthly_budget": "25.5"});
    ok("POST", "/tenants", json!({"id": "acme", "tier": "reserved", "padding": false, "limits": limits}));
    assert_eq!(call(&stack, "POST", "/tenants", json!({"id": "acme"})).refusal(), (409, "conflict".into()));

    let credit =
        |amount| call(&stack, "POST", "/tenants/acme/credits", json!({"id": "wire-1", "amount": amount}));
    assert_eq!(credit("20").expect(200).json()["repeated"], false);
    assert_eq!(credit("20.00").expect(200).json()["repeated"], true);
    credit("21").expect(409);

    let issued = ok("POST", "/tenants/acme/keys", json!({}));
    let text = |field: &str| issued[field].as_str().unwrap().to_owned();
    let acme =
        Tenant { id: "acme".into(), key: text("key"), key_id: text("id"), trust_group: text("trust_group") };
    assert!(ok("GET", &format!("/keys/{}", acme.key_id), Value::Null).get("key").is_none());

    let ids = [[100, 90, 5], [7, 0, 1], [1, 0, 0]].map(|tokens| spend(&stack, &acme, tokens));
    let first = ok("GET", "/usage?tenant=acme&limit=2", Value::Null);
    let rest =
        ok("GET", &format!("/usage?tenant=acme&after={}", first["next"].as_str().unwrap()), Value::Null);
    assert_eq!([column(&first["data"], "request_id"), column(&rest["data"], "request_id")].concat(), ids);
    assert!(rest["next"].is_null());
    let expected = json!({
        "state": "settled", "outcome": "completed", "prompt_tokens": 100, "cached_tokens": 90,
        "completion_tokens": 5, "estimated": false, "cost": "0.29",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&first["data"][0][field], value, "{field}");
    }

    ok("PATCH", "/tenants/acme", json!({"limits": {"rpm": 60, "streams": null}}));
    let tenant = ok("GET", "/tenants/acme", Value::Null);
    assert_eq!([&tenant["balance"], &tenant["arrears"], &tenant["status"]], ["19.61", "0", "active"]);
    assert_eq!(["rpm", "tpm", "streams"].map(|name| &tenant["limits"][name]), [60, 90000, 2048]);

    let (salt, priority) = upstream(&stack, &acme.key);
    assert_eq!(
        ok("POST", &format!("/trust-groups/{}/rotate", acme.trust_group), Value::Null)["generation"],
        2
    );
    assert_ne!(upstream(&stack, &acme.key).0, salt);
    assert_eq!((priority, upstream(&stack, &stack.first.key).1), (1, 2));
    ok("DELETE", &format!("/keys/{}", acme.key_id), Value::Null);
    chat(&stack, &acme.key, json!({})).expect(401);

    let log = ok("GET", "/audit-log?tenant=acme", Value::Null);
    assert_eq!(
        column(&log["data"], "action"),
        ["tenant.create", "credit.create", "key.create", "tenant.change", "trust_group.rotate", "key.revoke"]
    );

    stack.pause(Part::Proxy(0));
    let late = call(&stack, "PATCH", "/tenants/acme", json!({"status": "suspended"})).expect(202).json();
    assert_eq!(
        (late["status"].as_str(), late["unconfirmed"].as_array().unwrap().len()),
        (Some("suspended"), 1)
    );
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let stack = start();
    let (tenant, other) = (format!("/tenants/{}", stack.first.id), stack.tenant(json!({}), "1"));
    let (credits, keys) = (format!("{tenant}/credits"), format!("{tenant}/keys"));
    let model = |fields: Value| {
        let mut model = json!({
            "name": "m", "pool": "main", "tokenizer": "builtin:simulated", "context_tokens": 100,
            "prices": {"input": "1", "output": "1"},
        });
        model.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        model
    };
    let changes = || stack.sql("SELECT count(*) FROM audit_log");
    let before = changes();
    for (method, path, body, status, names) in [
        ("POST", "/tenants", json!({"id": "a b"}), 400, "letters, digits"),
        ("POST", "/tenants", json!({"id": "a", "teir": "shared"}), 400, "teir"),
        ("POST", "/tenants", json!({"id": "a", "tier": "gold"}), 400, "gold"),
        ("POST", "/tenants", json!({"id": "a", "limits": {"rpm": -1}}), 400, "limits.rpm"),
        ("POST", "/tenants", json!({"id": "a", "limits": {"tpm": u64::MAX}}), 400, "tpm"),
        ("POST", "/tenants", json!({"id": "a", "limits": {"monthly_budget": "-1"}}), 400, "monthly_budget"),
        ("POST", "/tenants", json!([]), 400, "object"),
        ("POST", "/tenants", json!({"id": "a".repeat(2 << 20)}), 413, "at most"),
        ("PATCH", &tenant, json!({"status": "closed"}), 400, "close"),
        ("PATCH", "/tenants/nobody", json!({}), 404, "nobody"),
        ("GET", "/tenants/a'%3B--", Value::Null, 404, "a';--"),
        ("GET", "/tenants/%00", Value::Null, 400, "U+0000"),
        ("POST", &credits, json!({"id": "c", "amount": 1.5}), 400, "amount"),
        ("POST", &credits, json!({"id": "c", "amount": "1,50"}), 400, "decimal"),
        ("POST", &credits, json!({"id": "c", "amount": "-1"}), 400, "above zero"),
        ("POST", &credits, json!({"id": "c", "amount": "0.0000000000001"}), 400, "12 decimal places"),
        ("POST", &credits, json!({"amount": "1"}), 400, "id"),
        ("POST", &keys, json!({"scopes": ["admin"]}), 400, "admin"),
        ("POST", &keys, json!({"expires_at": "2001-01-01T00:00:00Z"}), 400, "has passed"),
        ("POST", &keys, json!({"trust_group": other.trust_group}), 400, &other.trust_group),
        ("POST", "/models", model(json!({"pool": "none"})), 400, "none"),
        ("POST", "/models", model(json!({"tokenizer": "/no/such/folder"})), 400, "/no/such/folder"),
        ("POST", "/models", model(json!({"aliases": [stack.model]})), 409, "already names"),
        (
            "POST",
            "/models",
            model(json!({"prices": {"input": "1", "output": "1", "cached": "2"}})),
            400,
            "cached",
        ),
        ("POST", "/pools/main/engines", json!({"url": "gpu-1:8000"}), 400, "http://"),
        ("DELETE", "/pools/main", Value::Null, 409, &stack.model),
        ("GET", "/usage?limit=0", Value::Null, 400, "limit"),
        ("GET", "/usage?after=x", Value::Null, 400, "after"),
        ("GET", "/usage?tennant=a", Value::Null, 400, "tennant"),
        ("PUT", "/tenants", json!({}), 405, "PUT"),
        ("GET", "/tenant", Value::Null, 404, "openapi.json"),
    ] {
        let reply = call(&stack, method, path, body).expect(status);
        assert_has(reply.error()["message"].as_str().unwrap(), names);
    }
    assert_eq!(changes(), before);
}

#[test]
fn the_openapi_document_is_whole_and_each_route_in_it_needs_the_token() {
    let stack = Stack::builder().proxies(0).start();
    let stranger = stack.admin_http(0).without_header("authorization");
    let reply = stranger.get("/admin/v1/openapi.json").expect(200);
    let (document, text) = (reply.json(), reply.text());
    for reference in text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document.pointer(reference).is_some(), "{reference} leads nowhere");
    }

    let manual = include_str!("../../../docs/admin.md");
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.contains_key("/tenants/{id}/credits"));
    for (path, operations) in paths {
        assert_has(manual, &format!("{path}`"));
        let url = format!("/admin/v1{}", path.replace(['{', '}'], ""));
        for method in operations.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            stranger.request(&method, &url, "").expect(401);
            stranger.with_key(&stack.first.key).request(&method, &url, "").expect(401);
            let reply = stack.admin_http(0).request(&method, &url, "");
            assert!(
                reply.status < 500 && reply.status != 405 && reply.refusal().1 != "no_route",
                "{reply:?}"
            );
        }
    }
}
