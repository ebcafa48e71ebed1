//! Engines that stay silent.

use serde_json::json;

use super::rig::*;
use crate::harness::*;

super::on_both_drivers!(silence_gets_comments_and_then_an_error);

const COMMENT: &str = ": keep-alive\n\n";

fn silence_gets_comments_and_then_an_error(driver: &'static str) {
    let deadlines = ["first_event_timeout_ms", "silence_timeout_ms", "reply_timeout_ms"];
    let set = |builder: Builder, key| builder.proxy_setting(&format!("relay.{key}"), 3_000);
    let rig = Rig::start(
        driver,
        deadlines.into_iter().fold(Stack::builder(), set).proxy_setting("relay.comment_interval_ms", 500),
    );
    a_late_first_event_follows_an_early_200(&rig);
    a_refusal_after_the_early_200_is_an_event(&rig);
    silent_requests_end_at_their_deadlines_and_delay_no_other(&rig);
}

fn a_late_first_event_follows_an_early_200(rig: &Rig) {
    rig.fault(json!({"kind": "silence_before_head"}));
    let mut connection = rig.client().open(CHAT, &rig.ask(json!({})));
    assert!(connection.head().is_stream());
    rig.sim().wait_held(1);
    rig.sim().release();
    let reply = connection.reply();
    assert!(reply.is_done() && reply.text().starts_with(COMMENT), "{reply:?}");
    assert_eq!(rig.bill(reply.request_id()).completion_tokens, 14);
}

fn a_refusal_after_the_early_200_is_an_event(rig: &Rig) {
    let error = json!({"error": {"message": "Grammar error", "code": 400}});
    rig.fault(
        json!({"kind": "script", "steps": ["stream_head", "hold", chunk(format!("data: {error}\n\n"))]}),
    );
    let mut connection = rig.client().open(CHAT, &rig.ask(json!({})));
    connection.head();
    rig.sim().wait_held(1);
    rig.sim().release();
    let reply = connection.reply();
    assert_broke_off(&reply, "engine_refused");
    assert_eq!(reply.error()["message"], "Grammar error");
    assert_eq!(summary(&rig.bill(reply.request_id())), ("engine_refused", 0, 0));
}

fn silent_requests_end_at_their_deadlines_and_delay_no_other(rig: &Rig) {
    let tenant = rig.tenant(json!({"streams": 3}), "1");
    let client = rig.client().with_key(&tenant.key);
    let mut midway = rig.held(&client, json!({}), vec![]);
    rig.sim().fault(json!({"kind": "silence", "marker": MARKER, "count": 2}));
    let [mut unstarted, mut whole] =
        [true, false].map(|stream| client.open(CHAT, &rig.ask(json!({"stream": stream}))));
    assert!(rig.client().post(CHAT, &rig.chat(json!({"stream": true}))).is_done());

    let [midway, unstarted, whole] = [&mut midway, &mut unstarted, &mut whole].map(Connection::reply);
    for stream in [&midway, &unstarted] {
        assert_broke_off(stream, "engine_timeout");
        assert!(stream.text().matches(COMMENT).count() >= 2, "{stream:?}");
    }
    assert_eq!(whole.refusal(), (504, "engine_timeout".to_owned()));
    client.post(CHAT, &rig.chat(json!({}))).expect(200);
    rig.wait_engine_idle();
    let bills = [midway, unstarted, whole].map(|reply| summary(&rig.bill(reply.request_id())));
    assert_eq!(bills, [("timed_out", PROMPT, 1), ("timed_out", 0, 0), ("timed_out", 0, 0)]);
}
