//! Replies that succeed, however the engine writes them and the client reads them.

use std::thread;

use saltgate_sim::{Config, Pace, REPLY};
use serde_json::{Value, json};

use super::rig::*;
use crate::harness::*;

super::on_both_drivers!(every_spelling_of_a_reply_is_relayed_and_billed_alike, many_streams_stay_apart);

fn every_spelling_of_a_reply_is_relayed_and_billed_alike(driver: &'static str) {
    let builder = Stack::builder().price("10,20,1").proxy_setting("relay.stuck_reader_ms", 60_000);
    let rig = Rig::start(driver, builder);
    splitting_and_spacing_change_nothing(&rig);
    a_large_event_passes_and_one_past_the_cap_does_not(&rig);
    usage_comes_only_on_request(&rig);
    only_the_usage_leaves_the_last_delta(&rig);
    cached_tokens_have_their_own_price(&rig);
    no_header_is_forwarded_and_nothing_is_held_back(&rig);
    both_connections_are_used_again(&rig);
    a_request_sent_ahead_is_served_next(&rig);
    an_http_10_client_gets_a_bare_stream(&rig);
    a_reader_that_falls_far_behind_loses_nothing(&rig);
    whole_replies_are_billed_as_the_engine_counted(&rig);
    rig.audit().ok();
}

fn splitting_and_spacing_change_nothing(rig: &Rig) {
    let frame = delta(0, "é雪🙂", None, 2);
    let frames = frame.len();
    let play = |mut steps: Vec<Value>| {
        steps.extend(ending(2));
        let (reply, bill) = rig.play(json!({}), steps);
        assert!(reply.is_done(), "{reply:?}");
        assert_eq!(summary(&bill), ("completed", PROMPT, 2));
        reply
    };
    let whole = play(vec![chunk(frame.repeat(frames))]);
    assert_eq!(whole.content(), format!("a{}", "é雪🙂".repeat(frames)));

    let pause = json!({"sleep_ms": 1});
    let wire = format!("{frames:x}\r\n{frame}\r\n").into_bytes();
    let cut =
        |key: &str, bytes: &[u8], at| [json!({key: bytes[..at]}), pause.clone(), json!({key: bytes[at..]})];
    let cut_events = (1..frames).flat_map(|at| cut("chunk", frame.as_bytes(), at));
    assert_eq!(play(cut_events.chain([chunk(&frame)]).collect()).text(), whole.text());
    let cut_framing = (1..6).chain(wire.len() - 4..wire.len()).flat_map(|at| cut("raw", &wire, at));
    assert_eq!(play(cut_framing.chain([chunk(frame.repeat(frames - 9))]).collect()).text(), whole.text());
    let bytewise = wire.iter().flat_map(|byte| [json!({"raw": [byte]}), pause.clone()]);
    assert_eq!(play(bytewise.chain([chunk(frame.repeat(frames - 1))]).collect()).text(), whole.text());
    let terse = frame.replace("data: ", "data:").replace('\n', "\r\n");
    assert_eq!(play(vec![chunk(&terse); frames]).text(), whole.text());
}

fn a_large_event_passes_and_one_past_the_cap_does_not(rig: &Rig) {
    let text = "x".repeat(2 << 20);
    let (reply, bill) = rig.play(json!({}), [vec![chunk(delta(0, &text, None, 5))], ending(5)].concat());
    assert!(reply.is_done() && reply.content() == format!("a{text}"));
    assert_eq!(summary(&bill), ("completed", PROMPT, 5));

    let (reply, bill) = rig.play(json!({}), vec![chunk(delta(0, &text.repeat(2), None, 5)), json!("hold")]);
    assert_broke_off(&reply, "event_too_large");
    assert_eq!(summary(&bill), ("engine_failed", PROMPT, 1));
}

fn usage_comes_only_on_request(rig: &Rig) {
    let counts = |options: Value| {
        let (reply, bill) = rig.play(json!({"stream_options": options}), ending(3));
        assert_eq!(summary(&bill), ("completed", PROMPT, 3));
        assert!(reply.is_done());
        let count =
            |frame: &Value| frame.get("usage").map(|usage| usage["completion_tokens"].as_u64().unwrap());
        reply.frames().iter().map(count).collect::<Vec<_>>()
    };
    assert_eq!(counts(json!(null)), [None; 3]);
    assert_eq!(counts(json!({"continuous_usage_stats": true})), [None; 3]);
    assert_eq!(counts(json!({"include_usage": true})), [None, None, None, Some(3)]);
    assert_eq!(
        counts(json!({"include_usage": true, "continuous_usage_stats": true})),
        [0, 1, 3, 3].map(Some)
    );
}

fn only_the_usage_leaves_the_last_delta(rig: &Rig) {
    let (choices, rest) =
        (r#"{"choices":[{"index":0,"delta":{},"finish_reason":"length"}]"#, r#","id": "z"}"#);
    let last =
        format!("data: {choices},\"usage\":{{\"prompt_tokens\":10,\"completion_tokens\":4}}{rest}\n\n");
    let (reply, bill) = rig.play(json!({}), vec![chunk(last + DONE), json!("end_body")]);
    assert!(reply.text().ends_with(&format!("data: {choices}{rest}\n\n{DONE}")), "{reply:?}");
    assert_eq!(summary(&bill), ("completed", PROMPT, 4));
}

fn cached_tokens_have_their_own_price(rig: &Rig) {
    let last = delta(0, "", Some("stop"), 1) + &totals(1000, 900, 0) + DONE;
    let (_, bill) = rig.play(json!({}), vec![chunk(last), json!("end_body")]);
    assert_eq!((bill.cached_tokens, bill.cost), (900, money("0.0019")));
}

fn no_header_is_forwarded_and_nothing_is_held_back(rig: &Rig) {
    let headers = [("accept-encoding", "gzip"), ("x-vllm-priority", "-9"), ("x-request-id", "mine")];
    let client = headers.iter().fold(rig.client(), |client, (name, value)| client.with_header(name, value));
    // The engine holds each event until the client has the one before.
    let mut connection = rig.held(&client, json!({"seed": 4242}), ending(1));
    rig.sim().release();
    let reply = connection.reply();
    assert!(reply.is_done() && reply.header("content-encoding").is_none());

    let sent = rig.sim().requests("\"seed\":4242").remove(0)["headers"].take();
    let mut names: Vec<_> = sent.as_object().unwrap().keys().collect();
    names.sort();
    assert_eq!(names, ["content-length", "content-type", "host", "x-request-id"]);
    assert_eq!(sent["x-request-id"], reply.request_id());
}

fn both_connections_are_used_again(rig: &Rig) {
    let (client, mut connection) = (rig.client(), rig.client().connect());
    // An idle connection lasts 3 s, which a busy machine can outlast between two requests.
    wait_until("two streams in a row share the engine's connection", || {
        for _ in 0..2 {
            rig.script(ending(1));
            connection.send(client.encode("POST", CHAT, rig.ask(json!({"seed": 777})).to_string()));
            rig.drive(&mut connection);
            rig.sim().release();
            assert!(connection.reply().is_done());
        }
        let requests = rig.sim().requests("\"seed\":777");
        requests[requests.len() - 1]["connection"] == requests[requests.len() - 2]["connection"]
    });
}

fn a_request_sent_ahead_is_served_next(rig: &Rig) {
    let next = rig.client().encode("POST", CHAT, rig.chat(json!({})).to_string());
    let (early, late) = next.split_at(30);
    rig.script(ending(1));
    let mut connection = rig.client().connect();
    connection.send([&rig.client().encode("POST", CHAT, rig.ask(json!({})).to_string()), early].concat());
    rig.drive(&mut connection);
    connection.send(late);
    rig.sim().release();
    assert!(connection.reply().is_done());
    assert_eq!(connection.reply().expect(200).content(), REPLY);
}

fn an_http_10_client_gets_a_bare_stream(rig: &Rig) {
    let request =
        String::from_utf8(rig.client().encode("POST", CHAT, rig.ask(json!({})).to_string())).unwrap();
    rig.script(ending(1));
    let mut connection = rig.client().connect();
    rig.drive(connection.send(request.replacen("HTTP/1.1", "HTTP/1.0", 1)));
    rig.sim().release();
    let reply = connection.reply();
    assert!(reply.is_done() && reply.header("transfer-encoding").is_none(), "{reply:?}");
}

fn a_reader_that_falls_far_behind_loses_nothing(rig: &Rig) {
    // More than the kernel's buffers and the backlog hold together, so that the engine is made to wait.
    let texts: Vec<_> = (0..3_000).map(|index| format!("{index:4000}")).collect();
    let frames: String = texts.iter().map(|text| delta(0, text, None, 2)).collect();
    let mut connection = rig.held(&rig.client(), json!({}), [vec![chunk(frames)], ending(2)].concat());
    let before = rig.frames_read_by(rig.driver);
    rig.sim().release();
    let mut seen = before;
    wait_until("the relay has stopped reading", || {
        let earlier = std::mem::replace(&mut seen, rig.frames_read_by(rig.driver));
        seen == earlier && seen > before + 100.0
    });
    assert!(seen < before + 3_000.0, "nothing held the engine back");
    let reply = connection.reply();
    assert!(reply.is_done() && reply.content() == format!("a{}", texts.concat()));
    assert_eq!(summary(&rig.bill(reply.request_id())), ("completed", PROMPT, 2));
}

fn whole_replies_are_billed_as_the_engine_counted(rig: &Rig) {
    let list = rig.completion(json!({"prompt": ["one", "two and three"], "n": 2}));
    for (path, body) in [(CHAT, rig.chat(json!({}))), (COMPLETIONS, list)] {
        let reply = rig.client().post(path, &body).expect(200);
        let account = rig.sim().account(reply.request_id());
        assert_eq!(
            (reply.content().as_str(), &reply.usage()["prompt_tokens"]),
            (REPLY, &json!(account.prompt_tokens))
        );
        let counted = ("completed", account.prompt_tokens, account.completion_tokens);
        assert_eq!(summary(&rig.bill(reply.request_id())), counted);
    }
}

/// More streams than the pump has buffers, all woken at once, each with a length of its own.
fn many_streams_stay_apart(driver: &'static str) {
    let rig = Rig::start(
        driver,
        Stack::builder().sim(Config { pace: Pace::FramesPerSecond(500), ..Sim::config() }),
    );
    rig.sim().fault(json!({"kind": "silence", "after_frames": 1, "marker": MARKER}));
    let lengths = (0..300).map(|index| 5 + index % 20);
    let open = |tokens| rig.client().open(CHAT, &rig.ask(json!({"max_tokens": tokens, "ignore_eos": true})));
    let mut streams: Vec<_> = lengths.map(|tokens| (tokens, open(tokens))).collect();
    streams.iter_mut().for_each(|(_, stream)| drop(stream.next_event().unwrap()));
    rig.sim().wait_held(300);
    let before = rig.frames_read_by(driver);
    rig.pause(Part::Proxy(0));
    rig.sim().release();
    rig.wait_engine_idle();
    rig.resume(Part::Proxy(0));

    let replies: Vec<_> = streams.iter_mut().map(|(tokens, stream)| (*tokens, stream.reply())).collect();
    let bills = rig.bills(&rig.first, 300);
    for (tokens, reply) in &replies {
        let (id, frames) = (reply.request_id(), reply.frames());
        assert!(
            reply.is_done() && frames.iter().all(|frame| frame["id"] == format!("chatcmpl-{id}")),
            "{reply:?}"
        );
        let bill = bills.iter().find(|bill| bill.request_id.to_string() == id).unwrap();
        assert_eq!((frames.len() as u64, bill.completion_tokens), (tokens + 1, *tokens));
    }
    let frames: u64 = replies.iter().map(|(tokens, _)| tokens + 1).sum();
    assert_eq!(rig.frames_read_by(driver) - before, frames as f64);
}

#[test]
fn ten_thousand_one_token_calls_cost_exactly_their_price() {
    let stack = Stack::builder().price("0,0.03,0").start();
    thread::scope(|scope| {
        for stream in [false, true, false, true] {
            let body = stack.completion(json!({"max_tokens": 1, "stream": stream})).to_string();
            let (request, mut connection) =
                (stack.client().encode("POST", COMPLETIONS, body), stack.client().connect());
            scope.spawn(move || (0..2_500).for_each(|_| drop(connection.send(&request).reply().expect(200))));
        }
    });
    wait_until("all of it is charged", || stack.balance(&stack.first) <= money("999.9997"));
    assert_eq!((stack.usage(&stack.first).len(), stack.balance(&stack.first)), (10_000, money("999.9997")));
}
