//! Control or Postgres goes away under open streams, and a standby takes over.

use std::time::{Duration, Instant};

use saltgate_core::usage::Outcome;

use super::*;

const TAKEOVER_LIMIT: Duration = Duration::from_secs(5);

/// One stream ends during the outage, one spans it, and three requests start in it.
fn outage_and_replay(part: Part, fault: fn(&Stack, Part), cure: fn(&Stack, Part)) {
    let stack = Stack::builder().price(PRICES).start();
    let tenant = stack.tenant(json!({}), "10");
    let newcomer = stack.tenant(json!({}), "10");
    let (mut early, early_id) = hold_stream(&stack, 0, &tenant);
    wait_checkpointed(&stack, &early_id);
    let mut ids = vec![early_id, serve(&stack, 0, &tenant)];

    fault(&stack, part);
    wait_mode(&stack, 0, "degraded");
    stack.sim().release();
    assert!(early.reply().is_done());
    let (mut late, late_id) = hold_stream(&stack, 0, &tenant);
    ids.push(late_id.clone());
    let during: Vec<_> = (0..3).map(|_| serve(&stack, 0, &newcomer)).collect();

    cure(&stack, part);
    wait_replayed(&stack, 0);
    stack.sim().release();
    assert!(late.reply().is_done());
    stack.bill(&late_id);
    wait_replayed(&stack, 0);
    let rows = assert_paid_once(&stack, &tenant, &ids);
    assert!(rows.iter().all(|row| row.outcome == Outcome::Completed), "{rows:?}");
    assert!(assert_paid_once(&stack, &newcomer, &during).iter().all(|row| row.degraded));
    assert!(!stack.bill(&serve(&stack, 0, &newcomer)).degraded);
    assert_eq!(
        stack.sql("SELECT count(*) FROM journal WHERE swept"),
        [["0"]],
        "an outage is no reason to sweep"
    );
    stack.audit().ok();
}

#[test]
fn killing_control_loses_nothing_and_cuts_no_stream() {
    outage_and_replay(Part::Control(0), Stack::kill, Stack::restart);
}

#[test]
fn killing_postgres_loses_nothing_and_cuts_no_stream() {
    outage_and_replay(Part::Postgres, Stack::kill, Stack::restart);
}

#[test]
fn a_frozen_postgres_loses_nothing_and_cuts_no_stream() {
    outage_and_replay(Part::Postgres, Stack::pause, Stack::resume);
}

#[test]
fn a_standby_takes_over_from_a_killed_and_from_a_paused_leader() {
    let stack = Stack::builder().price(PRICES).controls(2).start();
    let tenant = stack.tenant(json!({"streams": 1}), "10");
    let (mut stream, id) = hold_stream(&stack, 0, &tenant);
    let take_over = |fault: fn(&Stack, Part), from: usize| {
        assert_eq!(stack.leader(), from);
        fault(&stack, Part::Control(from));
        let began = Instant::now();
        assert_eq!(stack.leader(), 1 - from);
        assert!(began.elapsed() < TAKEOVER_LIMIT, "the takeover took {:?}", began.elapsed());
        stack.wait_ready();
        wait_mode(&stack, 0, "connected");
        assert_eq!(
            send(&stack, 0, &tenant).refusal(),
            (429, "streams".into()),
            "the open stream was forgotten"
        );
    };

    take_over(Stack::kill, 0);
    stack.restart(Part::Control(0));
    take_over(Stack::pause, 1);

    // This waits in the socket of a daemon that still believes that it leads.
    let credit = json!({"id": "stale", "amount": "5"});
    let mut stale = stack.admin_http(1).open(&format!("/admin/v1/tenants/{}/credits", tenant.id), &credit);
    stack.resume(Part::Control(1));
    assert_eq!(stale.reply().status, 503);
    assert_eq!(stack.leader(), 0);

    stack.sim().release();
    assert!(stream.reply().is_done());
    stack.bill(&id);
    assert_paid_once(&stack, &tenant, &[id]);
    stack.audit().ok();
}
