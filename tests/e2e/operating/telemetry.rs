use std::collections::BTreeMap;

use opentelemetry_proto::tonic::{common::v1::any_value::Value as Any, trace::v1::Span};
use serde_json::{Value, json};

use crate::harness::*;

const PROXY: Part = Part::Proxy(0);

#[test]
fn each_pool_and_tier_has_its_own_latency_availability_and_goodput() {
    let stack = Stack::builder()
        .workers(2)
        .proxy_setting("slo_ttft_ms", 1_500)
        .proxy_setting("slo_tpot_ms", 10_000)
        .start();
    let [limited, reserved] = [json!({"rpm": 0}), json!({})].map(|limits| stack.tenant(limits, "1"));
    stack.cli(&["tenant", "set", &reserved.id, "--tier", "reserved"]).ok();
    stack.sim().fault(json!({"marker": "Slow", "kind": "slow_prefill", "ms": 2_600}));
    stack.sim().fault(json!({"marker": "Break", "kind": "eof", "after_frames": 3}));
    let send = |key: &str, text: &str| {
        stack.client().with_key(key).post(CHAT, &stack.ask(CHAT, text, 5, json!({"stream": true})))
    };
    let long = "A prompt that is long enough to fill a block of the cache, and a second one too. ".repeat(2);
    for (tenant, text) in [
        (&stack.first, &*long),
        (&stack.first, &long),
        (&stack.first, "Break"),
        (&limited, "Hi"),
        (&reserved, "Slow"),
    ] {
        send(&tenant.key, text);
    }
    send("wrong", "Hi");
    stack.client().post(CHAT, &json!({})).expect(400);

    let metrics = wait_for("all to be counted", || {
        Some(stack.metrics(PROXY)).filter(|m| m.get("saltgate_proxy_responses_total") == 7.0)
    });
    let of = |name: &str, tier, more: &[(&str, &str)]| {
        metrics.sum(&format!("saltgate_proxy_{name}"), &[&[("pool", "main"), ("tier", tier)], more].concat())
    };
    let results = ["served", "failed", "shed", "limited", "rejected"];
    assert_eq!(
        results.map(|result| of("responses_total", "shared", &[("result", result)])),
        [2.0, 1.0, 0.0, 1.0, 0.0]
    );
    assert_eq!(
        metrics.sum("saltgate_proxy_responses_total", &[("pool", "none"), ("result", "rejected")]),
        2.0
    );
    assert_eq!(of("limited_total", "shared", &[("cap", "rpm")]), 1.0);
    assert_eq!(["2.5", "60.0"].map(|le| of("ttft_seconds_bucket", "reserved", &[("le", le)])), [0.0, 1.0]);
    assert_eq!(
        ["ttft_seconds_count", "time_per_token_seconds_count"].map(|name| of(name, "shared", &[])),
        [3.0, 2.0]
    );
    assert_eq!(["shared", "reserved"].map(|tier| of("good_tokens_total", tier, &[])), [10.0, 0.0]);
    assert!(of("tokens_total", "shared", &[("kind", "cached")]) >= 32.0);
    assert!(!(metrics.text + &stack.metrics(Part::Control(0)).text).contains("tenant-"));
}

#[test]
fn a_client_that_gives_up_on_a_silent_engine_counts_against_the_time_to_first_token() {
    let stack = Stack::builder()
        .proxy_setting("slo_ttft_ms", 1)
        .proxy_setting("relay.comment_interval_ms", 100)
        .start();
    assert_eq!(stack.metrics(PROXY).values("saltgate_proxy_responses_total", &[("pool", "none")]), [0.0; 5]);
    stack.sim().fault(json!({"marker": "Hang", "kind": "silence", "after_frames": 0}));
    let mut open = stack.client().open(CHAT, &stack.ask(CHAT, "Hang", 5, json!({"stream": true})));
    open.head();
    open.reset();
    wait_until("it is counted", || stack.metrics(PROXY).get("saltgate_proxy_ttft_seconds_count") == 1.0);
    assert_eq!(stack.metrics(PROXY).sum("saltgate_proxy_ttft_seconds_bucket", &[("le", "0.05")]), 0.0);
}

#[test]
fn usage_that_cannot_settle_ages_and_a_failed_write_is_counted() {
    let stack = Stack::start();
    let (age, hi) =
        (|| stack.metrics(PROXY).get("saltgate_proxy_oldest_unsettled_seconds"), stack.chat(json!({})));
    assert_eq!(age(), 0.0);
    stack.sql("ALTER TABLE quarantine RENAME TO away");
    stack.client().post(CHAT, &hi).expect(200);
    wait_until("it ages", || {
        age() >= 2.0 && stack.metrics(Part::Control(0)).get("saltgate_control_ingest_failures_total") > 0.0
    });
    stack.sql("ALTER TABLE away RENAME TO quarantine");
    wait_until("it has settled", || age() == 0.0);
    stack.bills(&stack.first, 1);
}

fn attributes(span: &Span) -> BTreeMap<&str, Value> {
    fn json(value: &Any) -> Value {
        match value {
            Any::StringValue(text) => json!(text),
            Any::IntValue(number) => json!(number),
            Any::DoubleValue(number) => json!(number),
            Any::ArrayValue(list) => {
                list.values.iter().map(|item| json(item.value.as_ref().unwrap())).collect()
            }
            other => panic!("{other:?}"),
        }
    }
    span.attributes
        .iter()
        .map(|pair| (&*pair.key, json(pair.value.as_ref().unwrap().value.as_ref().unwrap())))
        .collect()
}

#[test]
fn a_span_follows_the_conventions_and_joins_its_callers_trace() {
    let collector = Collector::start();
    let stack = Stack::builder().traced(&collector).start();
    let parent = format!("00-{}-{}-00", "ab".repeat(16), "cd".repeat(8));
    let reply = stack
        .client()
        .with_header("traceparent", &parent)
        .post(MESSAGES, &stack.ask(MESSAGES, "Hi", 3, json!({"stream": true})));
    let span = collector.span(reply.request_id());
    assert_eq!(
        (&span.name, &span.trace_id, &span.parent_span_id),
        (&format!("chat {}", stack.model), &vec![0xab; 16], &vec![0xcd; 8])
    );
    let found = attributes(&span);
    let names = [
        "operation.name",
        "request.model",
        "request.max_tokens",
        "usage.input_tokens",
        "usage.output_tokens",
        "response.finish_reasons",
    ];
    assert_eq!(
        json!(names.map(|name| &found[&*format!("gen_ai.{name}")])),
        json!(["chat", stack.model, 3, reply.counts()[0], 3, ["length"]])
    );
    assert!(
        found["gen_ai.response.time_to_first_chunk"].as_f64() > Some(0.0)
            && span.start_time_unix_nano < span.end_time_unix_nano
    );

    stack.sim().fault(json!({"marker": "Break", "kind": "eof", "after_frames": 3}));
    let reply =
        stack.client().post(COMPLETIONS, &stack.ask(COMPLETIONS, "Break", 9, json!({"stream": true})));
    let span = collector.span(reply.request_id());
    assert_eq!(span.trace_id, reply.request_id().parse::<uuid::Uuid>().unwrap().as_bytes());
    assert_eq!(
        (&attributes(&span)["error.type"], span.status.as_ref().unwrap().code),
        (&json!("engine_failed"), 2)
    );

    drop(collector);
    stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
    wait_until("the span is dropped", || {
        stack.metrics(PROXY).sum("saltgate_proxy_spans_total", &[("result", "dropped")]) > 0.0
    });
}

#[test]
fn only_sampled_requests_have_spans_and_each_can_have_a_line_of_json() {
    let collector = Collector::start();
    let builder = Stack::builder().traced(&collector).proxy_setting("otlp_sample_ratio", "0.25");
    let stack = builder.proxy_setting("log_requests", true).start();
    stack.stop(PROXY);
    let mut command = stack.command(PROXY);
    command.env("SALTGATE_LOG_FORMAT", "json");
    let mut proxy = Process::spawn(command, &stack.dir().join("json.log"));
    proxy.wait_for_line("listening on");
    let client =
        stack.client().with_header("traceparent", &format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)));
    wait_until("it serves", || client.get("/ready").status == 200);

    let replies = Vec::from_iter((0..200).map(|_| client.post(CHAT, &stack.chat(json!({}))).expect(200)));
    let id = replies[199].request_id();
    proxy.wait_for_line(id);
    let line: Value =
        serde_json::from_str(proxy.log().lines().find(|line| line.contains(id)).unwrap()).unwrap();
    let shown =
        ["level", "request_id", "tenant", "status", "outcome", "prompt_tokens"].map(|name| &line[name]);
    assert_eq!(json!(shown), json!(["INFO", id, stack.first.id, 200, "completed", replies[199].counts()[0]]));
    wait_until("spans have come", || collector.spans().len() >= 15);
    assert!(collector.spans().len() < 100);
}
