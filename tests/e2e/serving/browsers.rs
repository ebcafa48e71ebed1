//! CORS.

use serde_json::json;

use crate::harness::*;

const ORIGIN: &str = "https://app.example.com";
const ALLOW_ORIGIN: &str = "access-control-allow-origin";

fn preflight(page: &Client) -> Reply {
    let asking = page.without_header("authorization").with_header("access-control-request-method", "POST");
    asking
        .with_header("access-control-request-headers", "authorization,x-stainless-os")
        .request("OPTIONS", CHAT, "")
}

#[test]
fn no_page_may_call_by_default() {
    let stack = Stack::start();
    let page = stack.client().with_header("origin", ORIGIN);
    for reply in [preflight(&page).expect(405), page.post(CHAT, &stack.chat(json!({}))).expect(200)] {
        assert!(!reply.headers.iter().any(|(name, _)| name.starts_with("access-control")), "{reply:?}");
    }
}

#[test]
fn a_listed_origin_may_read_every_kind_of_reply_and_no_other_may() {
    let stack = Stack::builder().proxy_setting("cors_origins", ORIGIN).start();
    stack.sim().fault(json!({"kind": "status", "status": 500, "marker": "doomed"}));
    let replies = |page: &Client| {
        [
            page.post(CHAT, &stack.chat(json!({}))).expect(200),
            page.post(CHAT, &stack.chat(json!({"stream": true}))).expect(200),
            page.get("/v1/models").expect(200),
            page.with_key("sg-wrong").post(CHAT, &stack.chat(json!({}))).expect(401),
            page.post(COMPLETIONS, &stack.completion(json!({"prompt": "doomed"}))).expect(502),
        ]
    };
    let page = stack.client().with_header("origin", ORIGIN);
    let answer = preflight(&page).expect(204);
    assert_eq!(answer.header(ALLOW_ORIGIN), Some(ORIGIN));
    assert_eq!(answer.header("access-control-allow-headers"), Some("authorization,x-stainless-os"));
    for reply in replies(&page) {
        assert_eq!((reply.header(ALLOW_ORIGIN), reply.header("vary")), (Some(ORIGIN), Some("origin")));
        let exposed = reply.header("access-control-expose-headers").unwrap();
        assert!(reply.headers.iter().all(|(name, _)| !name.starts_with("x-r") || exposed.contains(name)));
    }

    let long = page.with_header("access-control-request-method", "POST");
    let long =
        long.with_header("access-control-request-headers", &"x".repeat(5000)).request("OPTIONS", CHAT, "");
    assert_eq!(long.expect(204).header("access-control-allow-headers"), None);

    let stranger = page.with_header("origin", &format!("{ORIGIN}.example.net"));
    for reply in replies(&stranger).into_iter().chain([preflight(&stranger)]) {
        assert_eq!(reply.header(ALLOW_ORIGIN), None);
    }
}
