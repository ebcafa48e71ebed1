//! The load generator, held to the simulator's own account of what it was sent.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use saltgate_loadgen::{Endpoint, Plan, Report, Requests};
use saltgate_sim::{Config, MODEL, Pace, Running, Server};
use serde_json::{Value, json};

fn sim(pace: Pace, faults: &[Value]) -> Running {
    let faults = faults.iter().map(|fault| fault.to_string().parse().unwrap()).collect();
    Server::bind(Config { pace, faults, log_requests: true, ..Config::default() }).unwrap().spawn()
}

fn run(plan: &Plan) -> Report {
    saltgate_loadgen::run(plan, &Arc::default()).unwrap()
}

fn logged(sim: &Running) -> Vec<Value> {
    let (mut stream, mut reply) = (TcpStream::connect(sim.addr()).unwrap(), String::new());
    stream.write_all(b"GET /sim/requests HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    body["requests"].as_array().unwrap().clone()
}

#[test]
fn every_request_has_the_planned_size_on_either_endpoint_and_url() {
    let sim = sim(Pace::Instant, &[]);
    for (suffix, endpoint, stream) in [
        ("", Endpoint::Chat, true),
        ("/v1", Endpoint::Chat, false),
        ("/v1/", Endpoint::Completions, true),
        ("/", Endpoint::Completions, false),
    ] {
        let plan = Plan::new(&(sim.url() + suffix), MODEL);
        let report =
            run(&Plan { endpoint, stream, requests: 20, prompt_words: 50, output_tokens: 30, ..plan });
        assert_eq!(report.requests, Requests { sent: 20, succeeded: 20, failed: 0 });
        assert_eq!((report.tokens.completion, report.tokens.cached), (600, 0));
        assert!(endpoint == Endpoint::Chat || report.tokens.prompt == 1000);
        assert_eq!(report.ttft_ms.p50.is_some(), stream);
    }
}

#[test]
fn keys_take_turns_and_connections_are_kept() {
    let sim = sim(Pace::Instant, &[]);
    let api_keys = vec!["a".into(), "b".into(), "c".into()];
    run(&Plan { api_keys, requests: 30, concurrency: 2, ..Plan::new(&sim.url(), MODEL) });
    let requests = logged(&sim);
    for key in ["Bearer a", "Bearer b", "Bearer c"] {
        assert_eq!(requests.iter().filter(|request| request["headers"]["authorization"] == key).count(), 10);
    }
    assert_eq!(
        requests.iter().map(|request| request["connection"].as_u64()).collect::<BTreeSet<_>>().len(),
        2
    );
}

#[test]
fn a_seed_repeats_its_prompts() {
    let sim = sim(Pace::Instant, &[]);
    let plan = Plan {
        requests: 5,
        prompt_words: 65,
        endpoint: Endpoint::Completions,
        ..Plan::new(&sim.url(), MODEL)
    };
    assert_eq!([1, 2, 1].map(|seed| run(&Plan { seed, ..plan.clone() }).tokens.cached), [0, 0, 5 * 64]);
}

#[test]
fn each_way_to_fail_is_counted_under_its_cause() {
    for (mut fault, cause) in [
        (json!({"kind": "status", "status": 503}), "status 503"),
        (json!({"kind": "error_event", "code": 500, "after_frames": 2}), "error event"),
        (json!({"kind": "eof", "after_frames": 2}), "cut short"),
        (json!({"kind": "eof", "after_frames": 2, "end_body": true}), "cut short"),
        (json!({"kind": "reset"}), "connection reset"),
        (json!({"kind": "script", "steps": [{"raw": "nonsense\r\n\r\n"}]}), "malformed reply"),
    ] {
        fault["count"] = json!(1);
        let sim = sim(Pace::Instant, &[fault]);
        let report = run(&Plan { requests: 2, concurrency: 2, ..Plan::new(&sim.url(), MODEL) });
        assert_eq!(report.requests, Requests { sent: 2, succeeded: 1, failed: 1 }, "{cause}");
        assert_eq!(json!(report.failures), json!({cause: 1}));
    }
}

#[test]
fn an_open_loop_keeps_arriving_while_the_server_is_silent() {
    let sim = sim(Pace::Instant, &[json!({"kind": "silence"})]);
    let plan = Plan { rate: Some(1e6), requests: 10, concurrency: 6, ..Plan::new(&sim.url(), MODEL) };
    let report = run(&Plan { timeout: Duration::from_secs(3), ..plan });
    assert_eq!(json!(report.failures), json!({"concurrency limit": 4, "timed out": 6}));
}

#[test]
fn latencies_are_no_shorter_than_the_engine_made_them() {
    let sim = sim(Pace::FramesPerSecond(100), &[json!({"kind": "slow_prefill", "ms": 200})]);
    let report = json!(run(&Plan {
        rate: Some(50.0),
        requests: 4,
        output_tokens: 11,
        ..Plan::new(&sim.url(), MODEL)
    }));
    assert!(report["ttft_ms"]["p50"].as_f64() >= Some(200.0), "{report}");
    assert!(report["latency_ms"]["p99"].as_f64() >= Some(300.0), "{report}");
    assert!(report["tpot_ms"]["p50"].is_number(), "{report}");
}

#[test]
fn a_bad_plan_is_refused_with_its_cause() {
    let sim = sim(Pace::Instant, &[]);
    let plan = Plan::new(&sim.url(), MODEL);
    for (plan, cause) in [
        (Plan { url: sim.url().replace("http", "https"), ..plan.clone() }, "TLS"),
        (Plan { url: sim.addr().to_string(), ..plan.clone() }, "http://"),
        (Plan { rate: Some(f64::NAN), ..plan.clone() }, "rate"),
        (Plan { concurrency: 0, ..plan.clone() }, "concurrency"),
        (Plan { api_keys: vec!["a".into(), "b\r\nx: y".into()], ..plan.clone() }, "API key 2"),
    ] {
        let error = saltgate_loadgen::run(&plan, &Arc::default()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
