//! Each fault does what the manual says.

use std::io::Write;

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Reply, Sim, chat, request, streamed};

fn stream_with(fault: Value) -> Reply {
    let sim = Sim::start();
    sim.fault(fault);
    sim.post(CHAT, &streamed(chat(json!({"cache_salt": "the-salt"}))))
}

#[test]
fn a_fault_applies_to_its_count_marker_and_endpoint() {
    let sim = Sim::start();
    sim.fault(
        json!({"kind": "status", "status": 503, "count": 1, "marker": "victim", "endpoint": "completions"}),
    );
    sim.fault(json!({"kind": "status", "status": 429, "marker": "victim", "endpoint": "completions"}));
    let complete = |prompt| sim.post(COMPLETIONS, &json!({"prompt": prompt})).status;
    assert_eq!(sim.post(CHAT, &chat(json!({"user": "victim"}))).status, 200);
    assert_eq!(["bystander", "victim", "victim", "victim"].map(complete), [200, 503, 429, 429]);
    sim.call("DELETE /sim/faults");
    assert_eq!(complete("victim"), 200);
}

#[test]
fn a_bad_fault_is_refused_with_its_cause() {
    let sim = Sim::start();
    for (fault, cause) in [
        (json!({"kind": "explode"}), "explode"),
        (json!({"kind": "unhealthy", "markr": "a"}), "markr"),
        (json!({"kind": "status"}), "status"),
        (json!({"kind": "status", "status": 200}), "200"),
        (json!({"kind": "reset", "count": 0}), "count"),
    ] {
        let reply = sim.post("/sim/faults", &fault);
        assert!(reply.status == 400 && reply.body.contains(cause), "{reply:?}");
    }
}

#[test]
fn an_error_event_follows_its_frames_and_can_quote_the_request() {
    let fault = json!({"kind": "error_event", "code": 400, "after_frames": 3, "quote_prompt": true});
    let reply = stream_with(fault.clone());
    let events = reply.events();
    assert_eq!((events.len(), &events[4], reply.last_chunk_came), (5, &json!("[DONE]"), true));
    assert!(events[3]["error"]["message"].as_str().unwrap().contains("the-salt"));

    let sim = Sim::start();
    sim.fault(fault);
    assert_eq!(sim.post(CHAT, &chat(json!({}))).status, 400);
}

#[test]
fn a_stream_can_be_cut_in_three_ways() {
    for (fault, last_chunk_came, was_reset) in [
        (json!({"kind": "eof", "after_frames": 2}), false, false),
        (json!({"kind": "eof", "after_frames": 2, "end_body": true}), true, false),
        (json!({"kind": "reset", "after_frames": 2}), false, true),
    ] {
        let reply = stream_with(fault);
        assert_eq!(
            (reply.events().len(), reply.last_chunk_came, reply.was_reset),
            (2, last_chunk_came, was_reset)
        );
    }
}

#[test]
fn silences_and_a_pause_last_until_the_release() {
    let sim = Sim::start();
    sim.fault(json!({"kind": "silence_before_head", "marker": "first"}));
    sim.fault(json!({"kind": "silence", "after_frames": 2, "marker": "second"}));
    let begin =
        |prompt| sim.begin("POST /v1/completions", "", &streamed(json!({"prompt": prompt})).to_string());
    let (first, second) = (begin("first"), begin("second"));
    sim.await_state(2, 2);
    sim.call("POST /sim/pause");
    let third = begin("third");
    sim.await_state(3, 3);
    sim.call("POST /sim/release");
    assert_eq!([first, second, third].map(|stream| Reply::read(stream).events().len()), [16; 3]);
}

#[test]
fn a_request_left_in_prefill_is_aborted_and_stays_cached() {
    let sim = Sim::start();
    sim.fault(json!({"kind": "slow_prefill", "ms": 600_000, "count": 1}));
    let body = json!({"prompt": "word ".repeat(40)});
    let stream = sim.begin("POST /v1/completions", "X-Request-Id: left\r\n", &body.to_string());
    sim.await_state(1, 0);
    drop(stream);
    sim.await_state(0, 0);
    assert_eq!(sim.call("GET /sim/tally").json()["requests"]["left"]["state"], "aborted");
    assert_eq!(sim.post(COMPLETIONS, &body).json()["usage"]["prompt_tokens_details"]["cached_tokens"], 32);
}

#[test]
fn close_reused_spares_a_fresh_connection() {
    let sim = Sim::start();
    sim.fault(json!({"kind": "close_reused"}));
    let mut stream = sim.connect();
    stream.write_all(request("POST /v1/completions", "", r#"{"prompt": "a"}"#).repeat(2).as_bytes()).unwrap();
    assert_eq!(Reply::read(stream).json()["object"], "text_completion");
}

#[test]
fn unhealthy_fails_only_the_health_check() {
    let sim = Sim::start();
    sim.fault(json!({"kind": "unhealthy"}));
    assert_eq!((sim.call("GET /health").status, sim.post(CHAT, &chat(json!({}))).status), (503, 200));
}

#[test]
fn the_cache_can_leak_forget_or_keep_quiet() {
    for (kind, cached) in [
        ("unhealthy", json!([0, 0, 32])),
        ("ignore_salt", json!([0, 32, 32])),
        ("no_prefix_cache", json!([0, 0, 0])),
        ("no_token_details", json!([null, null, null])),
    ] {
        let sim = Sim::start();
        sim.fault(json!({"kind": kind}));
        let probe = |salt| {
            let reply = sim.post(COMPLETIONS, &json!({"prompt": "word ".repeat(40), "cache_salt": salt}));
            reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"].clone()
        };
        assert_eq!(json!(["a", "b", "a"].map(probe)), cached, "{kind}");
    }
}

#[test]
fn a_script_is_sent_as_written() {
    let sim = Sim::start();
    let steps = json!(["stream_head", {"chunk": "da"}, "hold", {"sleep_ms": 1}, {"chunk": [116, 97]},
        {"raw": "1\r\n:\r\n"}, "end_body"]);
    sim.fault(json!({"kind": "script", "steps": steps}));
    let stream = sim.begin("POST /v1/completions", "", "not even JSON");
    sim.await_state(1, 1);
    sim.call("POST /sim/release");
    let reply = Reply::read(stream);
    assert_eq!((reply.body.as_str(), reply.last_chunk_came), ("data:", true));
}

#[test]
fn a_paced_stream_can_carry_the_time_of_each_frame() {
    let sim = Sim::start();
    sim.fault(json!({"kind": "pace", "frames_per_second": 20}));
    sim.fault(json!({"kind": "clock"}));
    let now_us = || std::time::UNIX_EPOCH.elapsed().unwrap().as_micros();
    let began = now_us();
    let reply =
        sim.post(COMPLETIONS, &json!({"prompt": "a", "max_tokens": 3, "ignore_eos": true, "stream": true}));
    let time = |event: &Value| event["choices"][0]["text"].as_str()?.trim().parse().ok();
    let times: Vec<u128> = reply.events().iter().filter_map(time).collect();
    assert!(times.len() == 3 && [began, times[0], times[1], times[2], now_us()].is_sorted(), "{reply:?}");
    assert!(times[2] - began >= 90_000, "{times:?}");
}
