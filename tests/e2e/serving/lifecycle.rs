//! Starting, readiness without control, and stopping.

use serde_json::json;

use crate::harness::*;

const PROXY: Part = Part::Proxy(0);

#[test]
fn a_stopping_proxy_waits_for_open_requests_and_for_nothing_else() {
    for driver in DRIVERS {
        // Longer than the test's patience, so a proxy that waited it out would fail.
        let stack =
            Stack::builder().workers(2).driver(driver).proxy_setting("relay.shutdown_grace_ms", 600_000);
        let (stack, body) = (stack.start(), |stack: &Stack| stack.chat(json!({})).to_string());
        let client = stack.client();

        let (mut stream, mut idle, mut uploading) = (stack.begin_held(), client.connect(), client.connect());
        idle.send(client.encode("GET", "/health", "")).reply().expect(200);
        let expecting = format!("expect: 100-continue\r\ncontent-length: {}\r\n", body(&stack).len());
        uploading.send(client.head("POST", CHAT, &expecting)).reply().expect(100);
        let mut late = client.connect();
        stack.signal(PROXY, Signal::SIGTERM);
        stack.wait_until_deaf(0);
        let late = late.send(client.encode("POST", CHAT, body(&stack))).reply().expect(200);
        assert_eq!(late.header("connection"), Some("close"));

        let uploaded = uploading.send(body(&stack)).reply().expect(200);
        stack.sim().release();
        let streamed = stream.reply();
        assert!(streamed.is_done());
        wait_until("the proxy exits", || !stack.is_running(PROXY));
        assert!(stack.stop(PROXY).unwrap().success() && idle.is_closed());
        for reply in [streamed, uploaded, late] {
            assert_eq!(stack.bill(reply.request_id()).outcome.as_str(), "completed");
        }

        stack.restart(PROXY);
        let _never_speaks = client.connect();
        assert!(stack.stop(PROXY).unwrap().success());

        stack.restart(PROXY);
        wait_until("the proxy is ready", || client.get("/ready").status == 200);
        let stream = stack.begin_held();
        stack.signal(PROXY, Signal::SIGINT);
        stack.wait_until_deaf(0);
        assert!(stack.stop(PROXY).unwrap().success());
        assert_interrupted(&stack, stream);
    }
}

#[test]
fn a_load_balancer_is_given_time_at_both_ends_of_a_proxys_life() {
    let stack = Stack::builder().proxy_setting("drain_delay_ms", 600_000);
    let stack = stack.proxy_setting("start_wait_ms", 600_000).start();
    stack.restart(PROXY);
    stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);

    stack.signal(PROXY, Signal::SIGTERM);
    wait_until("it is not ready", || stack.client().get("/ready").json()["cause"] == "shutting_down");
    let reply = stack.client().post(CHAT, &stack.chat(json!({"stream": true})));
    assert!(reply.is_done() && reply.header("connection") == Some("close"), "{reply:?}");
    assert!(stack.stop(PROXY).unwrap().success());
    assert_eq!(stack.usage(&stack.first).len(), 2);
}

#[track_caller]
fn assert_interrupted(stack: &Stack, mut stream: Connection) {
    let reply = stream.reply();
    assert!(!reply.is_done() && reply.error().is_object(), "{reply:?}");
    let bill = stack.bill(reply.request_id());
    assert_eq!(
        (bill.outcome.as_str(), bill.completion_tokens),
        ("interrupted", reply.events().len() as u64 - 1)
    );
}

#[test]
fn the_grace_period_ends_and_readiness_follows_control() {
    let stack = Stack::builder().proxy_setting("relay.shutdown_grace_ms", 200).tapped();
    let stack = stack.proxy_setting("degraded_limit_ms", 6_000).start();
    let wait_for_mode = |mode: &str| {
        let reply = wait_for(mode, || {
            Some(stack.client().get("/ready")).filter(|reply| reply.json()["mode"] == mode)
        });
        assert_eq!(stack.metrics(PROXY).values("saltgate_proxy_mode", &[("mode", mode)]), [1.0]);
        (reply.status, reply.json()["cause"].take())
    };
    stack.taps[0].cut();
    assert_eq!(wait_for_mode("degraded"), (200, json!(null)));
    assert_eq!(wait_for_mode("expired"), (503, json!("control_unavailable")));
    stack.client().get("/health").expect(200);
    stack.taps[0].mend();
    assert_eq!(wait_for_mode("connected"), (200, json!(null)));

    let fails_with = |settings: &[&str], complaint: &str| {
        let mut command = stack.command(PROXY);
        command.args(settings.iter().map(|setting| format!("--set={setting}")));
        let error = run(command).error();
        assert!(error.contains(complaint), "{error}");
    };
    let free_ports = ["listen=127.0.0.1:0", "metrics_listen=127.0.0.1:0"];
    fails_with(&[], "proxy.listen: cannot listen on");
    fails_with(&free_ports, "state directory");
    fails_with(&[free_ports[0], free_ports[1], "master_secret_file=absent"], "proxy.master_secret_file");
    fails_with(&["tls_cert_file=absent.pem", "tls_key_file=absent.pem"], "proxy.tls_cert_file");

    let stream = stack.begin_held();
    assert!(stack.stop(PROXY).unwrap().success());
    assert_interrupted(&stack, stream);
}
