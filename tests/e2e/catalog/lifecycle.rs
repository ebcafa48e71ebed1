use jiff::{SignedDuration, Timestamp};

use super::*;

#[test]
fn staging_and_tiers_decide_who_can_see_a_model() {
    let stack = Stack::start();
    let (model, tester) = (&stack.model, tester(&stack));
    stack.apply(own_model(&stack, json!({"state": "staging"}))).ok();
    assert_hidden(&stack, &stack.first, model);
    ask(&stack, &tester, model).expect(200);

    stack
        .apply(own_model(
            &stack,
            json!({"state": "live", "tiers": ["reserved"], "capabilities": ["vision"], "aliases": ["best"]}),
        ))
        .ok();
    assert_hidden(&stack, &tester, model);
    stack.run(&format!("tenant set {} --tier reserved", stack.first.id)).ok();
    let card = stack.client().get("/v1/models/best").expect(200).json();
    assert_eq!(
        [&card["state"], &card["aliases"], &card["capabilities"]],
        [&json!("live"), &json!(["best"]), &json!(["vision"])]
    );
    let with_tools = stack.chat(json!({"tools": [{"function": {"name": "f"}}]}));
    assert_eq!(stack.client().post(CHAT, &with_tools).expect(400).error()["param"], "tools");
}

#[test]
fn a_deprecated_model_says_so_until_its_sunset_which_needs_no_control() {
    let stack = Stack::start();
    let model = &stack.model;
    assert_eq!(ask(&stack, &stack.first, model).expect(200).header("deprecation"), None);
    let began = Timestamp::now().as_second() - 1;
    stack.run(&format!("model deprecate {model} --sunset 2099-03-01")).ok();
    for stream in [false, true] {
        let reply = stack.client().post(CHAT, &stack.chat(json!({"stream": stream}))).expect(200);
        let since: i64 = reply.header("deprecation").unwrap().strip_prefix('@').unwrap().parse().unwrap();
        assert!((began..=Timestamp::now().as_second() + 1).contains(&since));
        assert_eq!(reply.header("sunset"), Some("Sun, 01 Mar 2099 00:00:00 GMT"));
    }
    assert_has(&stack.run(&format!("model deprecate {model} --sunset 2001-01-01")).error(), "has passed");
    stack.run(&format!("model promote {model}")).ok();
    assert_eq!(ask(&stack, &stack.first, model).expect(200).header("sunset"), None);

    stack
        .run(&format!("model deprecate {model} --sunset {}", Timestamp::now() + SignedDuration::from_secs(5)))
        .ok();
    stack.kill(Part::Control(0));
    wait_until("the sunset", || ask(&stack, &stack.first, model).refusal() == (410, "model_retired".into()));
    assert!(listed(&stack, &stack.first).is_empty());
}

#[test]
fn the_kill_switch_ends_open_streams_where_retiring_and_a_new_price_let_them_finish() {
    for driver in DRIVERS {
        let stack = Stack::builder().driver(driver).price("1000,1000,1000").start();
        let (model, mut held) = (&stack.model, stack.begin_held());
        stack.run(&format!("model kill {model}")).ok();
        let cut = held.reply();
        assert_eq!(cut.error()["code"], "model_disabled");
        assert_eq!(stack.bill(cut.request_id()).completion_tokens, 2);
        stack.restart(Part::Proxy(0));
        stack.wait_ready();
        assert_eq!(ask(&stack, &stack.first, model).refusal(), (503, "model_disabled".into()));

        stack.run(&format!("model revive {model}")).ok();
        let mut held = stack.begin_held();
        stack.run(&format!("model price {model} 2000,2000,2000")).ok();
        stack.run(&format!("model retire {model}")).ok();
        assert_eq!(ask(&stack, &stack.first, model).refusal(), (410, "model_retired".into()));
        stack.sim().release();
        let reply = held.reply();
        let bill = stack.bill(reply.request_id());
        assert!(reply.is_done());
        assert_eq!(bill.cost, money(&format!("0.{:03}", bill.prompt_tokens + bill.completion_tokens)));
    }
}

#[test]
fn a_price_is_in_force_when_a_model_opens_and_a_rollback_changes_none() {
    let stack = Stack::start();
    let (one, two) = (json!({"input": "1", "output": "2"}), json!({"input": "1", "output": "3"}));
    let apply = |fields| {
        let usual = json!({"pool": "main", "tokenizer": "builtin:simulated", "contextTokens": 99});
        stack.apply(json!({"models": {"new": merged(usual, fields)}}))
    };
    apply(json!({"scheduledPrices": [{"from": "2099-01-01", "price": one}]})).ok();
    assert_has(&stack.run("model promote new").error(), "without a price in force");
    let shadowed = apply(json!({"price": two, "scheduledPrices": [{"from": "2020-01-01", "price": one}]}));
    assert_has(&shadowed.error(), "`price` would never apply");

    apply(json!({"price": one})).ok();
    stack.run(&format!("model set {} --aliases chat", stack.model)).ok();
    stack.run("model promote new --alias chat").ok();
    stack.run(&format!("model price {} 2,4,1", stack.model)).ok();
    assert_has(&stack.run("model rollback chat").error(), "a price has changed");
}
