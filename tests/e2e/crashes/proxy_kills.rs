//! `kill -9` of a proxy at each point on a record's way to the journal.

use saltgate_core::usage::Outcome;

use super::*;

#[test]
fn a_crash_before_the_checkpoint_errs_in_the_tenants_favour_until_the_disk_returns() {
    let stack = Stack::builder().price(PRICES).proxies(2).tapped().start();
    let tenant = stack.tenant(json!({"streams": 2}), "10");
    let (mut checkpointed, first) = hold_stream(&stack, 0, &tenant);
    wait_checkpointed(&stack, &first);
    stack.sim().fault(json!({"kind": "silence_before_head", "marker": "Wait.", "count": 1}));
    let mut unseen = stack.client().with_key(&tenant.key).open(CHAT, &request(&stack, "Wait."));
    stack.sim().wait_held(2);
    assert_eq!(send(&stack, 1, &tenant).refusal(), (429, "streams".into()));

    // Both streams finish, and control hears nothing more of either.
    stack.taps[0].cut();
    stack.sim().release();
    assert!(checkpointed.reply().is_done());
    let second = unseen.reply().request_id().to_owned();
    wait_on_disk(&stack, 0, &first, TOKENS);
    wait_on_disk(&stack, 0, &second, TOKENS);
    stack.kill(Part::Proxy(0));

    let swept = stack.bill(&first);
    assert_eq!((swept.outcome, swept.completion_tokens), (Outcome::ProxyDied, TOKENS_BEFORE_HOLD));
    assert_eq!(stack.balance(&tenant), money("9.996"));
    let third =
        wait_for("the dead proxy's slots return", || Some(send(&stack, 1, &tenant)).filter(Reply::is_done));
    stack.bill(third.request_id());

    stack.taps[0].mend();
    for _ in 0..2 {
        stack.restart(Part::Proxy(0));
        wait_replayed(&stack, 0);
        let rows =
            assert_paid_once(&stack, &tenant, &[first.clone(), second.clone(), third.request_id().into()]);
        assert!(rows.iter().all(|row| row.outcome == Outcome::Completed), "{rows:?}");
    }
    stack.audit().ok();
}

#[test]
fn a_record_that_was_spooled_and_never_sent_is_charged_once() {
    let stack = Stack::builder().price(PRICES).tapped().start();
    let tenant = stack.tenant(json!({}), "10");
    let (mut stream, id) = hold_stream(&stack, 0, &tenant);
    stack.taps[0].mute(Direction::ToControl);
    stack.sim().release();
    assert!(stream.reply().is_done());
    wait_on_disk(&stack, 0, &id, TOKENS);
    stack.kill(Part::Proxy(0));
    assert_eq!(stack.balance(&tenant), money("10"));

    stack.taps[0].mend();
    stack.restart(Part::Proxy(0));
    wait_replayed(&stack, 0);
    assert_eq!(assert_paid_once(&stack, &tenant, &[id])[0].outcome, Outcome::Completed);
    stack.audit().ok();
}

#[test]
fn a_record_whose_acknowledgement_was_lost_is_charged_once() {
    let stack = Stack::builder().price(PRICES).tapped().start();
    let tenant = stack.tenant(json!({}), "10");
    let (mut stream, id) = hold_stream(&stack, 0, &tenant);
    stack.taps[0].mute(Direction::ToProxy);
    stack.sim().release();
    assert!(stream.reply().is_done());
    assert_eq!(stack.bill(&id).outcome, Outcome::Completed);
    assert_eq!(stack.metrics(Part::Proxy(0)).get("saltgate_proxy_spool_records"), 1.0);

    // A new leader too, so that only the journal can know that this is a repeat.
    stack.kill(Part::Proxy(0));
    stack.stop(Part::Control(0));
    stack.restart(Part::Control(0));
    stack.taps[0].mend();
    stack.restart(Part::Proxy(0));
    wait_replayed(&stack, 0);
    let repeats =
        stack.metrics(Part::Control(0)).sum("saltgate_control_records_total", &[("result", "repeated")]);
    assert!(repeats >= 1.0, "the record was not sent again");
    assert_paid_once(&stack, &tenant, &[id]);
    stack.audit().ok();
}

#[test]
fn a_killed_proxys_stream_is_billed_to_its_checkpoint_and_frees_a_cap_of_one() {
    let stack = Stack::builder().price(PRICES).start();
    let tenant = stack.tenant(json!({"streams": 1}), "10");
    let (mut stream, id) = hold_stream(&stack, 0, &tenant);
    assert_eq!(send(&stack, 0, &tenant).refusal(), (429, "streams".into()));
    wait_checkpointed(&stack, &id);

    stack.restart(Part::Proxy(0));
    assert!(!stream.reply().complete, "a cut stream must not read as a whole one");
    wait_replayed(&stack, 0);
    stack.bill(&serve(&stack, 0, &tenant));
    let row = stack.bill(&id);
    assert_eq!((row.outcome, row.completion_tokens), (Outcome::ProxyDied, TOKENS_BEFORE_HOLD));
    assert_eq!(stack.balance(&tenant), money("9.986"));
    stack.audit().ok();
}

#[test]
fn a_proxy_killed_during_an_outage_loses_nothing_that_reached_its_disk() {
    let stack = Stack::builder().price(PRICES).start();
    let tenant = stack.tenant(json!({}), "10");
    stack.kill(Part::Control(0));
    wait_mode(&stack, 0, "degraded");
    let finished = serve(&stack, 0, &tenant);
    let (_stream, open) = hold_stream(&stack, 0, &tenant);
    wait_on_disk(&stack, 0, &finished, TOKENS);
    wait_on_disk(&stack, 0, &open, TOKENS_BEFORE_HOLD);

    // Twice, so that the second run has only what the first one recovered.
    stack.restart(Part::Proxy(0));
    stack.restart(Part::Proxy(0));
    stack.restart(Part::Control(0));
    wait_replayed(&stack, 0);
    assert_eq!(stack.bill(&finished).completion_tokens, TOKENS);
    assert_eq!(stack.bill(&open).completion_tokens, TOKENS_BEFORE_HOLD);
    assert_eq!(stack.balance(&tenant), money("9.986"));
    stack.audit().ok();
}
