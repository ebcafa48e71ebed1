//! Once the admin API has confirmed a change, it holds on every proxy.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;

use super::*;

#[test]
fn a_confirmed_change_holds_on_every_proxy() {
    let stack = cluster().start();
    a_lowered_limit_counts_what_is_already_used(&stack);
    a_lowered_stream_cap_counts_what_is_open(&stack);
    money_blocks_and_unblocks(&stack);

    let tenant = stack.tenant(json!({}), "1000");
    let suspend = || change(&stack, &tenant, json!({"status": "suspended"}));
    assert_cuts_off_steady_traffic(&stack, &tenant, suspend, (403, "tenant_suspended"));
    change(&stack, &tenant, json!({"status": "active"}));

    let mut open: Vec<_> =
        (0..PROXIES).map(|at| ask(&stack, at, &tenant, CHAT, &held(&stack)).unwrap()).collect();
    let revoke = || assert!(stack.admin().revoke_key(&tenant.key_id).unwrap().unconfirmed.is_empty());
    assert_cuts_off_steady_traffic(&stack, &tenant, revoke, (401, "invalid_api_key"));
    for reply in open.iter_mut().map(Connection::reply) {
        assert!(!reply.is_done() && reply.error().is_object(), "{reply:?}");
        assert_eq!(stack.bill(reply.request_id()).outcome.as_str(), "revoked");
    }
}

/// The first requests leave every proxy with grants far above the new limit.
fn a_lowered_limit_counts_what_is_already_used(stack: &Stack) {
    let [lowered, raised] = within_one_minute(|| {
        let tenant = stack.tenant(json!({}), "1000");
        assert_eq!(Burst::send(stack, &tenant, &brief(stack), 12).counts(), [("200", 12)]);
        [17, 20].map(|rpm| {
            change(stack, &tenant, json!({"limits": {"rpm": rpm}}));
            Burst::send(stack, &tenant, &brief(stack), 30)
        })
    });
    assert_eq!(lowered.counts(), [("200", 5), ("429 rpm", 25)]);
    assert_eq!(raised.counts(), [("200", 3), ("429 rpm", 27)]);
}

fn a_lowered_stream_cap_counts_what_is_open(stack: &Stack) {
    let tenant = stack.tenant(json!({}), "1000");
    let mut first = Burst::send(stack, &tenant, &held(stack), 6);
    change(stack, &tenant, json!({"limits": {"streams": 8}}));
    let mut second = Burst::send(stack, &tenant, &held(stack), 30);
    assert_eq!(second.counts(), [("200", 2), ("429 streams", 28)]);
    // A cap below what is open cuts no stream.
    change(stack, &tenant, json!({"limits": {"streams": 1}}));
    assert_refused_everywhere(stack, &tenant, 429, "streams");
    first.finish(stack);
    second.finish(stack);
    assert_served_everywhere(stack, &tenant);
}

fn money_blocks_and_unblocks(stack: &Stack) {
    let tenant = stack.tenant(json!({}), "0");
    assert_refused_everywhere(stack, &tenant, 402, "insufficient_balance");
    stack.credit(&tenant, "100");
    assert_served_everywhere(stack, &tenant);

    change(stack, &tenant, json!({"limits": {"monthly_budget": "0.05"}}));
    assert_refused_everywhere(stack, &tenant, 402, "monthly_budget");
    change(stack, &tenant, json!({"limits": {"monthly_budget": "100"}}));
    assert_served_everywhere(stack, &tenant);

    // A key's limit counts what it spent before it had one.
    let limit_key = |limit: Value| {
        let change = serde_json::from_value(json!({"spend_limit": limit})).unwrap();
        assert!(stack.admin().change_key(&tenant.key_id, &change).unwrap().unconfirmed.is_empty());
    };
    stack.bills(&tenant, 2 * PROXIES);
    limit_key(json!("0.05"));
    assert_refused_everywhere(stack, &tenant, 402, "key_spend_limit");
    limit_key(Value::Null);
    assert_served_everywhere(stack, &tenant);
}

#[track_caller]
fn assert_cuts_off_steady_traffic(stack: &Stack, tenant: &Tenant, cut: impl FnOnce(), refusal: (u16, &str)) {
    let (flowing, confirmed) = (Barrier::new(PROXIES + 1), AtomicBool::new(false));
    let traffic = |proxy| {
        let send = || call(stack, proxy, tenant, CHAT, &brief(stack));
        let first = send();
        flowing.wait();
        wait_until("the change is confirmed", || {
            send();
            confirmed.load(Ordering::SeqCst)
        });
        first.expect(200);
        (0..10).for_each(|_| assert_eq!(send().refusal(), (refusal.0, refusal.1.into()), "proxy {proxy}"));
    };
    thread::scope(|scope| {
        (0..PROXIES).for_each(|proxy| drop(scope.spawn(move || traffic(proxy))));
        flowing.wait();
        cut();
        confirmed.store(true, Ordering::SeqCst);
    });
}
