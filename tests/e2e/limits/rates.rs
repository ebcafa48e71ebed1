//! Requests a minute, tokens a minute and streams.

use super::*;

#[test]
fn three_proxies_admit_exactly_the_requests_tokens_and_streams_that_a_tenant_has() {
    let stack = cluster().start();
    exactly_100_requests_of_1000(&stack);
    exactly_the_stream_cap(&stack);
    exactly_the_tokens(&stack);
    a_default_output_limit_is_made_to_fit(&stack);
    stack.audit().ok();
}

fn exactly_100_requests_of_1000(stack: &Stack) {
    let (tenant, burst, last) = within_one_minute(|| {
        let tenant = stack.tenant(json!({"rpm": 100}), "1000");
        let burst = Burst::send(stack, &tenant, &brief(stack), 1_000);
        let last = call(stack, 1, &tenant, CHAT, &brief(stack));
        (tenant, burst, last)
    });
    assert_eq!(burst.counts(), [("200", 100), ("429 rpm", 900)]);
    assert_eq!(stack.bills(&tenant, 100).len(), 100);

    let number = |name| last.header(name).unwrap().trim_end_matches('s').parse::<u64>().unwrap();
    assert_eq!((number("x-ratelimit-limit-requests"), number("x-ratelimit-remaining-requests")), (100, 0));
    assert!((1..=60_000).contains(&number("retry-after-ms")), "{last:?}");
    assert_eq!(number("retry-after"), number("retry-after-ms").div_ceil(1_000));
    assert!(number("x-ratelimit-reset-requests").abs_diff(number("retry-after")) <= 1, "{last:?}");
}

fn exactly_the_stream_cap(stack: &Stack) {
    let tenant = stack.tenant(json!({"streams": 7}), "1000");
    // The second round finds the slots wherever the first left them. All three rounds together stay under
    // the 64 refusals a second beyond which a proxy may repeat one that is 20 ms old.
    for _ in 0..2 {
        let mut burst = Burst::send(stack, &tenant, &held(stack), 30);
        assert_eq!(burst.counts(), [("200", 7), ("429 streams", 23)]);
        burst.finish(stack);
    }
    let mut on_one_proxy = Burst::over(1, stack, &tenant, &held(stack), 8);
    assert_eq!(on_one_proxy.counts(), [("200", 7), ("429 streams", 1)]);
    on_one_proxy.finish(stack);
}

fn exactly_the_tokens(stack: &Stack) {
    let each = sample(stack).prompt_tokens + OUTPUT_TOKENS;
    for (tpm, admitted) in [(7 * each, 7), (7 * each - 1, 6), (100 * each, 100)] {
        let burst = within_one_minute(|| {
            let mut burst = Burst::send(stack, &stack.tenant(json!({"tpm": tpm}), "1000"), &held(stack), 130);
            burst.finish(stack);
            burst
        });
        assert_eq!(burst.counts(), [("200", admitted), ("429 tpm", 130 - admitted)]);
    }
    assert_refused_everywhere(
        stack,
        &stack.tenant(json!({"tpm": each - 1}), "1000"),
        400,
        "request_exceeds_tpm",
    );
}

fn a_default_output_limit_is_made_to_fit(stack: &Stack) {
    let cap = json!({"max_output_tokens": 8_192, "default_output_tokens": 8_192});
    stack.admin().change_model(&stack.model, &serde_json::from_value(cap).unwrap()).unwrap();
    let tenant = stack.tenant(json!({"tpm": 500}), "1000");
    let reply = call(stack, 2, &tenant, CHAT, &stack.chat(json!({"ignore_eos": true}))).expect(200);
    assert_eq!(reply.header("x-saltgate-max-tokens"), Some("256"));
    assert_eq!(reply.usage()["completion_tokens"], 256);
}

#[test]
fn a_single_slot_comes_back_however_a_request_ends() {
    let stack = cluster().proxy_setting("relay.first_event_timeout_ms", 2_000).start();
    let tenant = stack.tenant(json!({"streams": 1}), "1000");
    let hold = || {
        let connection = ask(&stack, 0, &tenant, CHAT, &held(&stack)).unwrap();
        assert_refused_everywhere(&stack, &tenant, 429, "streams");
        connection
    };

    let aborted = hold().head().request_id().to_owned();
    assert_eq!(stack.bill(&aborted).outcome.as_str(), "client_left");
    assert_served_everywhere(&stack, &tenant);

    stack.sim().fault(json!({"kind": "status", "status": 500, "marker": "failing"}));
    stack.sim().fault(json!({"kind": "silence", "marker": "silent"}));
    for (body, status) in [
        (stream_of(&stack, "failing"), 502),
        (stream_of(&stack, "silent"), 504),
        (stack.chat(json!({"model": "absent"})), 404),
    ] {
        call(&stack, 0, &tenant, CHAT, &body).expect(status);
        assert_served_everywhere(&stack, &tenant);
    }

    let _cut = hold();
    stack.restart(Part::Proxy(0));
    wait_until("the proxy is ready", || stack.proxy(0).get("/ready").status == 200);
    assert_served_everywhere(&stack, &tenant);
}
