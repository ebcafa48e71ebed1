//! The control daemon as a process: its probes, its stopping, and how it takes a mistaken setting.

use std::fs;

use serde_json::json;

use crate::harness::*;

/// `/ready`'s status and cause.
fn readiness(stack: &Stack, control: usize) -> (u16, String) {
    let reply = Client::new(&stack.url(Part::Control(control))).get("/ready");
    (reply.status, reply.json()["cause"].as_str().unwrap_or_default().to_owned())
}

#[track_caller]
fn wait_for_readiness(stack: &Stack, control: usize, status: u16, cause: &str) {
    wait_until(&format!("/ready is {status} {cause}"), || {
        readiness(stack, control) == (status, cause.into())
    });
}

#[test]
fn probes_and_metrics_follow_leadership_through_a_handover_and_an_outage() {
    let stack = Stack::builder().controls(2).start();
    let (first, second) = (stack.leader(), 1 - stack.leader());
    let gauge =
        |control, name: &str| stack.metrics(Part::Control(control)).get(&format!("saltgate_control_{name}"));
    wait_for_readiness(&stack, first, 200, "");
    wait_for_readiness(&stack, second, 503, "standby");
    assert_eq!((gauge(first, "leader"), gauge(second, "leader")), (1.0, 0.0));

    stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
    wait_until("the record is counted", || {
        stack.metrics(Part::Control(first)).sum("saltgate_control_records_total", &[("result", "settled")])
            == 1.0
    });
    assert_eq!(
        stack.metrics(Part::Control(first)).sum("saltgate_control_proxies", &[("state", "connected")]),
        1.0
    );

    // Paused, the standby leaves the row as the leader left it.
    stack.pause(Part::Control(second));
    assert!(stack.stop(Part::Control(first)).unwrap().success());
    assert_eq!(stack.sql("SELECT expires_at FROM leadership"), [["-infinity"]]);
    stack.resume(Part::Control(second));
    wait_for_readiness(&stack, second, 200, "");

    stack.kill(Part::Postgres);
    wait_for_readiness(&stack, second, 503, "database_unavailable");
    assert_eq!((gauge(second, "leader"), gauge(second, "database_up")), (0.0, 0.0));
    // A daemon that starts during the outage waits for it to end, and can be stopped meanwhile.
    stack.restart(Part::Control(first));
    Client::new(&stack.url(Part::Control(first))).get("/health").expect(200);
    assert!(stack.stop(Part::Control(first)).unwrap().success());
    stack.restart(Part::Postgres);
    wait_for_readiness(&stack, second, 200, "");
    assert_eq!(gauge(second, "terms_total"), 2.0);
}

#[test]
fn a_setting_that_cannot_work_stops_the_daemon_and_is_named() {
    let stack = Stack::start();
    let (url, short) = (stack.database_url(), stack.dir().join("short"));
    fs::write(&short, "hunter2\n").unwrap();
    let server = url.rsplit_once('@').unwrap().1;
    let taken = stack.url(Part::Control(0)).replace("http://", "");
    for (setting, cause) in [
        (format!("database_url=postgres://saltgate:hunter2@{server}"), "password authentication failed"),
        (format!("database_url={url}_missing"), "does not exist"),
        (format!("database_url={url}?sslmode=on"), "sslmode is"),
        (format!("admin_token_file={}", short.display()), "at least 16 characters"),
        (
            format!("sync_credential_file={}.missing", short.display()),
            "cannot read control.sync_credential_file",
        ),
        (format!("admin_listen={taken}"), "control.admin_listen"),
        ("grace=-1".to_owned(), "cannot be negative"),
        ("retention_days=0".to_owned(), "retention_days"),
    ] {
        let mut command = stack.command(Part::Control(0));
        command.args(["admin", "sync", "metrics"].map(|name| format!("--set={name}_listen=127.0.0.1:0")));
        command.arg(format!("--set={setting}"));
        let error = run(command).error();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
