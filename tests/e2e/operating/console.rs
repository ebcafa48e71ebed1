use std::fs;

use serde_json::{Value, json};

use crate::{harness::*, sdk::Sdk};

#[test]
fn in_chromium_an_operator_makes_a_tenant_streams_in_the_playground_and_sees_the_charge() {
    let stack = Stack::builder()
        .sim(saltgate_sim::Config { pace: saltgate_sim::Config::default().pace, ..Sim::config() })
        .start();
    let token_file = stack.dir().join("viewer-token");
    let hash = run(saltgate(&["operator", "new-token", token_file.to_str().unwrap()])).ok();
    stack
        .cli(&[
            "operator",
            "create",
            "onlooker",
            "--role",
            "viewer",
            &format!("--token-hash={}", hash.trim()),
        ])
        .ok();
    let (receipts, screenshots) =
        (stack.dir().join("receipts.jsonl"), format!("{}/console", env!("CARGO_TARGET_TMPDIR")));
    fs::create_dir_all(&screenshots).unwrap();
    let setup = json!({
        "console_url": stack.cli(&["console"]).ok().split('#').next().unwrap(),
        "token": stack.admin_token,
        "viewer_token": fs::read_to_string(token_file).unwrap().trim(),
        "model": stack.model,
        "screenshots": screenshots,
        "receipts": receipts,
    });
    Sdk::Node.run("console", &setup);

    let receipts = fs::read_to_string(receipts).unwrap();
    assert_eq!(receipts.lines().count(), 2);
    for receipt in receipts.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        assert_eq!(
            stack.bill(receipt["request_id"].as_str().unwrap()).cost,
            money(receipt["cost"].as_str().unwrap())
        );
    }
}

#[test]
fn its_files_need_no_token_and_nothing_else_is_served_or_open_to_another_site() {
    let stack = Stack::start();
    let browser =
        stack.admin_http(0).without_header("authorization").with_header("origin", "https://other.example");
    assert_eq!(browser.get("/").expect(307).header("location"), Some("/console/"));
    assert_has(
        browser.get("/console/").expect(200).header("content-security-policy").unwrap(),
        "frame-ancestors 'none'",
    );
    for path in ["/console/../Cargo.toml", "/console/%2e%2e/Cargo.toml", "/console//etc/passwd"] {
        browser.get(path).expect(404);
    }
    let preflight = browser.with_header("access-control-request-method", "POST").request(
        "OPTIONS",
        "/admin/v1/tenants",
        "",
    );
    assert!(preflight.status >= 400 && preflight.header("access-control-allow-origin").is_none());
    browser.post("/admin/v1/playground", &json!({})).expect(401);
}
