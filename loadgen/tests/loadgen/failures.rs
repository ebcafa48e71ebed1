use std::ops::ControlFlow;
use std::time::Duration;

use saltgate_loadgen::{Arrivals, Plan, Requests, Server, Threshold};
use saltgate_sim::Pace;
use serde_json::json;

use crate::*;

#[test]
fn each_way_to_fail_is_counted_under_its_cause() {
    let unfinished = r#"data: {"choices":[{"delta":{"content":"a"}}]}"#.to_owned() + "\n\ndata: [DONE]\n\n";
    for (mut fault, cause) in [
        (json!({"kind": "status", "status": 503}), "status 503"),
        (json!({"kind": "error_event", "code": 500, "after_frames": 2}), "error event"),
        (json!({"kind": "eof", "after_frames": 2}), "cut short"),
        (json!({"kind": "eof", "after_frames": 2, "end_body": true}), "no finish"),
        (json!({"kind": "script", "steps": ["stream_head", {"chunk": unfinished}, "end_body"]}), "no finish"),
        (json!({"kind": "reset"}), "connection reset"),
        (json!({"kind": "script", "steps": [{"raw": "nonsense\r\n\r\n"}]}), "malformed reply"),
    ] {
        fault["count"] = json!(1);
        let sim = sim(Pace::Instant, &[fault]);
        let report = run(&Plan { requests: Some(2), concurrency: 2, ..plan(&sim) });
        assert_eq!(report.requests, Requests { sent: 2, succeeded: 1, failed: 1, ..Requests::default() });
        assert_eq!(json!(report.failures), json!({cause: 1}));
    }
}

#[test]
fn an_open_loop_keeps_arriving_while_the_server_is_silent_and_owns_up_to_its_limit() {
    let sim = sim(Pace::Instant, &[json!({"kind": "silence"})]);
    let arrivals = Arrivals::Constant { rate: 1e6 };
    let mut plan = Plan { arrivals, requests: Some(10), concurrency: 6, ..plan(&sim) };
    plan.server.timeout = Duration::from_secs(3);
    let report = run(&plan);
    assert_eq!(json!(report.failures), json!({"concurrency limit": 4, "timed out": 6}));
    assert_noted(&report, "The load generator was the bottleneck");
}

#[test]
fn a_stopped_run_reports_what_had_ended() {
    let sim = sim(Pace::Instant, &[json!({"kind": "silence", "count": 1})]);
    let plan = Plan { requests: Some(5), ..plan(&sim) };
    let report = saltgate_loadgen::run_watched(&plan, |_, counts| {
        if counts.ended == 4 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let report = report.unwrap();
    assert_eq!(report.requests, Requests { sent: 5, succeeded: 4, interrupted: 1, ..Requests::default() });
    assert!(report.interrupted);
}

#[test]
fn a_threshold_is_missed_by_a_worse_figure_and_by_none() {
    let sim = sim(Pace::Instant, &[json!({"kind": "status", "status": 500, "count": 2})]);
    let report = run(&plan(&sim));
    let miss = |text: &str| text.parse::<Threshold>().unwrap().miss(&report);
    assert_eq!([miss("requests.failed<=2"), miss("requests.succeeded = 98")], [None, None]);
    assert_eq!(miss("requests.failed<2").unwrap(), "requests.failed<2 (it was 2)");
    assert!(miss("goodput.share>0.5").unwrap().contains("not measured"));
    assert!(
        ["ttft.p99<5", "ttft_ms<5", "ttft_ms.p99<soon"].iter().all(|text| text.parse::<Threshold>().is_err())
    );
}

#[test]
fn a_bad_plan_is_refused_with_its_cause() {
    let sim = sim(Pace::Instant, &[]);
    let plan = plan(&sim);
    let with = |server| Plan { server, ..plan.clone() };
    let mut endless = Plan { requests: None, duration: Some(Duration::from_secs(600)), ..plan.clone() };
    endless.workload.prompt_tokens = 9000.into();
    for (plan, cause) in [
        (with(Server { url: sim.addr().to_string(), ..plan.server.clone() }), "http://"),
        (with(Server { api_keys: vec!["a".into(), "b\r\nx: y".into()], ..plan.server.clone() }), "API key 2"),
        (Plan { arrivals: Arrivals::Poisson { rate: f64::NAN }, ..plan.clone() }, "rate"),
        (with(Server { url: sim.url() + "/v1/chat/completions", ..plan.server.clone() }), "ends at /v1"),
        (Plan { concurrency: 0, ..plan.clone() }, "concurrency"),
        (endless, "no request fits"),
    ] {
        let error = saltgate_loadgen::run(&plan).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(logged(&sim).is_empty());
}

#[test]
fn a_connection_that_the_server_closed_while_it_was_idle_is_not_used() {
    let event = r#"data: {"choices":[{"text":"a","finish_reason":"stop"}]}"#.to_owned() + "\n\n";
    let steps = json!(["stream_head", {"chunk": event}, "end_body", "close"]);
    let sim = sim(Pace::Instant, &[json!({"kind": "script", "steps": steps})]);
    let mut plan = Plan { requests: Some(2), ..plan(&sim) };
    (plan.workload.turns, plan.workload.think) = (2.into(), Duration::from_secs(1));
    assert_eq!(run(&plan).requests.succeeded, 2);
}
