//! What a proxy serves without control, for how long, and how it says so.

use std::collections::HashMap;

use saltgate_admin::{TenantChange, TenantStatus};

use super::*;

/// Sends until it is refused. Returns the ids served, and the refusal.
fn exhaust(stack: &Stack, tenant: &Tenant) -> (Vec<String>, (u16, String)) {
    let mut ids = Vec::new();
    loop {
        let reply = send(stack, 0, tenant);
        if !reply.is_done() {
            return (ids, reply.refusal());
        }
        ids.push(reply.request_id().to_owned());
        assert!(ids.len() < 100, "nothing bounds this tenant");
    }
}

fn unavailable() -> (u16, String) {
    (503, "control_unavailable".into())
}

#[test]
fn degraded_mode_shows_and_keeps_each_tenant_to_this_proxys_share() {
    let stack = Stack::builder().price(PRICES).proxies(2).start();
    let (broke, poor) = (stack.tenant(json!({}), "0"), stack.tenant(json!({}), "0.04"));
    let (slow, narrow) = (stack.tenant(json!({"rpm": 5}), "10"), stack.tenant(json!({"streams": 3}), "10"));
    let suspended = stack.tenant(json!({}), "10");
    let suspension = TenantChange { status: Some(TenantStatus::Suspended), ..TenantChange::default() };
    stack.admin().change_tenant(&suspended.id, &suspension).unwrap();
    let in_mode = |mode| stack.metrics(Part::Proxy(0)).sum("saltgate_proxy_mode", &[("mode", mode)]);
    assert_eq!((in_mode("connected"), in_mode("degraded")), (1.0, 0.0));

    stack.kill(Part::Control(0));
    wait_mode(&stack, 0, "degraded");
    assert_eq!(stack.client().get("/ready").status, 200);
    assert_eq!((in_mode("connected"), in_mode("degraded")), (0.0, 1.0));
    wait_until("the log tells of it", || stack.log(Part::Proxy(0)).contains("degraded"));

    assert_eq!(send(&stack, 0, &broke).refusal(), (402, "insufficient_balance".into()));
    assert_eq!(send(&stack, 0, &suspended).refusal(), (403, "tenant_suspended".into()));
    let (half_the_balance, refusal) = exhaust(&stack, &poor);
    assert_eq!((half_the_balance.len(), refusal), (2, unavailable()));
    let (slow_ids, refusal) = exhaust(&stack, &slow);
    assert_eq!(refusal, (429, "rpm".into()));
    let streams = [(); 2].map(|()| hold_stream(&stack, 0, &narrow));
    assert_eq!(send(&stack, 0, &narrow).refusal(), (429, "streams".into()));
    let admitted = (half_the_balance.len() + slow_ids.len() + streams.len()) as f64;
    let counted = || stack.metrics(Part::Proxy(0)).get("saltgate_proxy_degraded_admissions_total");
    wait_until("each admission is counted", || counted() == admitted);

    stack.restart(Part::Control(0));
    wait_replayed(&stack, 0);
    assert_eq!(in_mode("connected"), 1.0);
    assert_eq!(stack.balance(&poor), money("0.02"));
    let mut by_minute = HashMap::<_, u32>::new();
    for row in assert_paid_once(&stack, &slow, &slow_ids) {
        *by_minute.entry(row.admitted_at.as_second() / 60).or_default() += 1;
    }
    assert_eq!(by_minute.values().max(), Some(&3), "half of 5, rounded up");
    stack.audit().ok();
}

#[test]
fn grace_is_refilled_by_settlement_and_not_by_a_restart() {
    let stack = Stack::builder().price(PRICES).control_setting("grace", "0.05").start();
    let (tenant, other) = (stack.tenant(json!({}), "10"), stack.tenant(json!({}), "10"));
    stack.kill(Part::Control(0));
    wait_mode(&stack, 0, "degraded");
    let (mut ids, refusal) = exhaust(&stack, &tenant);
    assert_eq!((ids.len(), refusal), (5, unavailable()));
    wait_on_disk(&stack, 0, &ids[4], TOKENS);

    let mut other_ids = Vec::new();
    for end in [Stack::kill as fn(&Stack, Part), |stack, part| assert!(stack.stop(part).unwrap().success())] {
        end(&stack, Part::Proxy(0));
        stack.restart(Part::Proxy(0));
        wait_until("the proxy serves from its saved snapshot", || stack.client().get("/ready").status == 200);
        assert_eq!(mode(&stack, 0), "degraded");
        assert_eq!(send(&stack, 0, &tenant).refusal(), unavailable());
        other_ids.push(serve(&stack, 0, &other));
    }

    stack.restart(Part::Control(0));
    wait_replayed(&stack, 0);
    assert_paid_once(&stack, &tenant, &ids);
    assert_paid_once(&stack, &other, &other_ids);

    stack.kill(Part::Control(0));
    wait_mode(&stack, 0, "degraded");
    ids.extend(exhaust(&stack, &tenant).0);
    assert_eq!(ids.len(), 10);
}

#[test]
fn degraded_mode_ends_at_its_time_limit_and_a_restart_does_not_extend_it() {
    let stack = Stack::builder().price(PRICES).proxy_setting("degraded_limit_ms", 4000).start();
    let tenant = stack.tenant(json!({}), "10");
    // This leaves the proxy with grants, which must not outlast the limit either.
    let mut ids = vec![serve(&stack, 0, &tenant)];
    stack.kill(Part::Postgres);
    wait_mode(&stack, 0, "expired");
    let refuses = || {
        assert_eq!(send(&stack, 0, &tenant).refusal(), unavailable());
        let ready = stack.client().get("/ready").expect(503).json();
        assert_eq!(ready["cause"], "control_unavailable");
        assert_eq!(stack.client().get("/health").status, 200);
    };
    refuses();
    assert!(stack.metrics(Part::Proxy(0)).get("saltgate_proxy_degraded_seconds_total") > 0.0);

    stack.restart(Part::Proxy(0));
    assert_eq!(wait_for("a mode", || Some(mode(&stack, 0)).filter(|mode| mode != "starting")), "expired");
    refuses();

    stack.restart(Part::Postgres);
    wait_replayed(&stack, 0);
    ids.push(serve(&stack, 0, &tenant));
    stack.bills(&tenant, 2);
    assert_paid_once(&stack, &tenant, &ids);
}

#[test]
fn a_full_spool_refuses_rather_than_serve_unmetered() {
    let stack = Stack::builder().price(PRICES).proxy_setting("spool_limit_bytes", 2000).start();
    let tenant = stack.tenant(json!({}), "10");
    stack.kill(Part::Control(0));
    wait_mode(&stack, 0, "degraded");
    let mut ids = Vec::new();
    let refusal = wait_for("the spool fills", || {
        let reply = send(&stack, 0, &tenant);
        ids.extend(reply.is_done().then(|| reply.request_id().to_owned()));
        (!reply.is_done()).then(|| reply.refusal())
    });
    assert_eq!(refusal, (503, "spool_full".into()));
    assert_eq!(stack.client().get("/ready").expect(503).json()["cause"], "spool_full");

    stack.restart(Part::Control(0));
    wait_replayed(&stack, 0);
    assert_paid_once(&stack, &tenant, &ids);
    serve(&stack, 0, &tenant);
}
