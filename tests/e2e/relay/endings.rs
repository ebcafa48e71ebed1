//! Requests that the engine, the client, the operator or a stopping proxy cuts short.

use std::net::Shutdown;

use serde_json::{Value, json};

use super::rig::*;
use crate::harness::*;

super::on_both_drivers!(each_early_ending_is_told_and_billed);

fn each_early_ending_is_told_and_billed(driver: &'static str) {
    let settings = [
        ("relay.stuck_reader_ms", 300),
        ("relay.shutdown_grace_ms", 300),
        ("relay.reply_limit_bytes", 100_000),
    ];
    let builder =
        settings.iter().fold(Stack::builder(), |builder, (key, value)| builder.proxy_setting(key, value));
    let rig = Rig::start(driver, builder.log("trace"));
    a_stream_that_breaks_off_ends_in_an_error_event(&rig);
    a_failure_before_output_is_a_status_and_is_free(&rig);
    a_refusal_keeps_its_words_unless_they_quote_the_salt(&rig);
    a_client_that_leaves_a_silent_stream_closes_the_engine(&rig);
    an_abort_bills_every_choice_and_the_prompt_once(&rig);
    a_client_that_leaves_before_any_usage_pays_for_its_prompt(&rig);
    a_stuck_reader_counts_as_gone(&rig);
    revoking_a_key_ends_its_silent_requests(&rig);
    a_stopping_proxy_tells_what_outlasts_the_grace_period(&rig);
    assert!(!rig.log(Part::Proxy(0)).contains(MARKER), "an engine's message was logged");
    rig.audit().ok();
}

fn a_stream_that_breaks_off_ends_in_an_error_event(rig: &Rig) {
    let error = json!({"error": {"message": MARKER, "code": 500}});
    for steps in [
        vec![json!("close")],
        vec![json!("end_body")],
        vec![chunk(DONE), json!("end_body")],
        vec![chunk("data: {\"choi"), json!("close")],
        vec![json!("reset")],
        vec![chunk(format!("data: {error}\n\n{DONE}")), json!("end_body")],
        vec![chunk(format!("data: {{\"object\":\"error\",\"message\":\"{MARKER}\"}}\n\n")), json!("hold")],
        vec![json!({"raw": "not a chunk\r\n"}), json!("hold")],
    ] {
        let (reply, bill) = rig.play(json!({}), [vec![chunk(delta(0, "b", None, 3))], steps].concat());
        assert_broke_off(&reply, "engine_failed");
        assert!(reply.content() == "ab" && !reply.text().contains(MARKER), "{reply:?}");
        assert_eq!((summary(&bill), bill.cost), (("engine_failed", PROMPT, 3), money("0.000016")));
    }
}

fn a_failure_before_output_is_a_status_and_is_free(rig: &Rig) {
    let raw = |text: &str| json!({"kind": "script", "steps": [{"raw": text}, "close"]});
    let free = |fault: &Value, fields: Value, (status, code): (u16, &str), outcome| {
        rig.fault(fault.clone());
        let reply = rig.client().post(CHAT, &rig.ask(fields));
        assert_eq!(reply.refusal(), (status, code.to_owned()), "{fault}");
        assert!(reply.complete && !reply.text().contains(MARKER), "{reply:?}");
        assert_eq!(reply.header("retry-after-ms").is_some(), status == 503);
        let bill = rig.bill(reply.request_id());
        assert_eq!((summary(&bill), bill.cost), ((outcome, 0, 0), money("0")), "{fault}");
    };
    for (fault, refusal, outcome) in [
        (
            json!({"kind": "error_event", "code": 400, "quote_prompt": true}),
            (400, "engine_refused"),
            "engine_refused",
        ),
        (
            json!({"kind": "error_event", "code": 500, "quote_prompt": true}),
            (502, "engine_failed"),
            "engine_failed",
        ),
        (
            json!({"kind": "status", "status": 404, "quote_prompt": true}),
            (502, "engine_failed"),
            "engine_failed",
        ),
        (json!({"kind": "status", "status": 503}), (503, "engine_busy"), "engine_failed"),
        (raw("HTTP/1.1 200 OK\r\ncontent-length: 90\r\n\r\n{"), (502, "engine_failed"), "engine_failed"),
        (raw("HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"), (502, "engine_failed"), "engine_failed"),
        (raw("not HTTP\r\n\r\n"), (502, "engine_failed"), "engine_failed"),
    ] {
        for stream in [true, false] {
            free(&fault, json!({"stream": stream}), refusal, outcome);
        }
    }
    let long = "x".repeat(100_001);
    for framing in ["content-length: 100001\r\n\r\n", "transfer-encoding: chunked\r\n\r\n186a1\r\n"] {
        let fault = raw(&format!("HTTP/1.1 200 OK\r\n{framing}{long}"));
        free(&fault, json!({"stream": false}), (400, "reply_too_large"), "engine_failed");
    }
}

fn a_refusal_keeps_its_words_unless_they_quote_the_salt(rig: &Rig) {
    let error = json!({"error": {"message": "Grammar error", "param": "body.response_format", "code": 400}});
    rig.fault(json!({"kind": "script", "steps": ["stream_head", chunk(format!("data: {error}\n\n{DONE}")), "end_body"]}));
    let error = rig.client().post(CHAT, &rig.ask(json!({}))).expect(400).error();
    assert_eq!((&error["message"], &error["param"]), (&json!("Grammar error"), &json!("response_format")));

    rig.fault(json!({"kind": "status", "status": 400, "quote_prompt": true}));
    let error = rig.client().post(CHAT, &rig.ask(json!({}))).expect(400).error();
    assert_eq!(error["message"], "The engine refused the request.");
}

fn a_client_that_leaves_a_silent_stream_closes_the_engine(rig: &Rig) {
    let half_close = |connection: Connection| {
        connection.socket().shutdown(Shutdown::Write).unwrap();
        Some(connection)
    };
    let reset = |connection: Connection| {
        connection.reset();
        None
    };
    for leave in [|_| None, reset, half_close] {
        let mut connection = rig.held(&rig.client(), json!({}), vec![]);
        let id = connection.head().request_id().to_owned();
        let _half_open = leave(connection);
        rig.wait_engine_idle();
        let bill = rig.bill(&id);
        assert_eq!((summary(&bill), bill.estimated), (("client_left", PROMPT, 1), false));
    }
}

fn an_abort_bills_every_choice_and_the_prompt_once(rig: &Rig) {
    let frames = [delta(1, "b", None, 2), delta(0, "c", None, 7), delta(1, "d", None, 4)];
    let steps = frames.iter().map(chunk).chain([json!("hold")]).collect();
    let mut connection = rig.held(&rig.client(), json!({"n": 2}), steps);
    rig.sim().release();
    frames.iter().for_each(|_| drop(connection.next_event().unwrap()));
    let id = connection.head().request_id().to_owned();
    drop(connection);
    assert_eq!(summary(&rig.bill(&id)), ("client_left", PROMPT, 11));
    rig.wait_engine_idle();
}

fn a_client_that_leaves_before_any_usage_pays_for_its_prompt(rig: &Rig) {
    let served = rig.client().post(CHAT, &rig.ask(json!({"stream": false}))).expect(200);
    let prompt = served.usage()["prompt_tokens"].as_u64().unwrap();
    for (kind, stream) in [("silence", true), ("silence", false), ("silence_before_head", true)] {
        let tenant = rig.tenant(json!({}), "1");
        rig.fault(json!({"kind": kind}));
        let connection = rig.client().with_key(&tenant.key).open(CHAT, &rig.ask(json!({"stream": stream})));
        rig.sim().wait_held(1);
        drop(connection);
        rig.wait_engine_idle();
        let bill = rig.bills(&tenant, 1).remove(0);
        assert_eq!((summary(&bill), bill.estimated), (("client_left", prompt, 0), true));
    }
}

fn a_stuck_reader_counts_as_gone(rig: &Rig) {
    // More than the pump's two backlogs and the kernel's buffers can hold.
    let frames: String = (2..7_000).map(|tokens| delta(0, &"x".repeat(4_000), None, tokens)).collect();
    let mut connection =
        rig.held(&rig.client(), json!({"max_tokens": 7_000}), vec![chunk(frames), json!("hold")]);
    rig.sim().release();
    let bill = rig.bill(connection.head().request_id());
    rig.wait_engine_idle();
    let reply = connection.reply();
    assert!(bill.outcome.as_str() == "client_left" && !reply.complete);
    let delivered = reply.events().len() as u64 - 1;
    assert!((delivered..6_999).contains(&bill.completion_tokens), "{delivered} {}", bill.completion_tokens);
}

fn revoking_a_key_ends_its_silent_requests(rig: &Rig) {
    let tenant = rig.tenant(json!({}), "1");
    let client = rig.client().with_key(&tenant.key);
    let mut stream = rig.held(&client, json!({}), vec![]);
    rig.fault(json!({"kind": "silence"}));
    let mut whole = client.open(CHAT, &rig.ask(json!({"stream": false})));
    rig.sim().wait_held(2);
    rig.admin().revoke_key(&tenant.key_id).unwrap();

    let (stream, whole) = (stream.reply(), whole.reply());
    assert_broke_off(&stream, "key_revoked");
    assert_eq!(whole.refusal(), (401, "key_revoked".to_owned()));
    assert_eq!(summary(&rig.bill(stream.request_id())), ("revoked", PROMPT, 1));
    assert_eq!(rig.bill(whole.request_id()).outcome.as_str(), "revoked");
    rig.wait_engine_idle();
}

fn a_stopping_proxy_tells_what_outlasts_the_grace_period(rig: &Rig) {
    let mut stream = rig.held(&rig.client(), json!({}), vec![]);
    rig.fault(json!({"kind": "silence"}));
    let mut waiting = rig.client().open(CHAT, &rig.ask(json!({})));
    rig.sim().wait_held(2);
    assert!(rig.stop(Part::Proxy(0)).unwrap().success());

    let (stream, waiting) = (stream.reply(), waiting.reply());
    assert_broke_off(&stream, "shutting_down");
    assert_eq!(waiting.refusal().1, "shutting_down");
    // The last records may have been left in the spool.
    rig.restart(Part::Proxy(0));
    assert_eq!(summary(&rig.bill(stream.request_id())), ("interrupted", PROMPT, 1));
    assert_eq!(summary(&rig.bill(waiting.request_id())), ("interrupted", 0, 0));
}
