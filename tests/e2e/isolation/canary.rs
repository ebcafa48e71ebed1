use std::collections::HashSet;

use saltgate_admin::Canary;
use saltgate_core::isolation::Verdict;
use serde_json::{Value, json};

use crate::harness::*;

fn start(interval_ms: u64) -> Stack {
    Stack::builder()
        .proxies(2)
        .sim(Sim::config())
        .sim(Sim::config())
        .control_setting("canary_interval_ms", interval_ms)
        .start()
}

fn findings(stack: &Stack) -> [f64; 4] {
    let metrics = stack.metrics(Part::Control(0));
    ["leak", "blind", "timing", "salts"]
        .map(|kind| metrics.sum("saltgate_control_canary_findings", &[("kind", kind)]))
}

fn of_engine(stack: &Stack, sim: usize) -> Vec<Canary> {
    stack
        .admin()
        .isolation()
        .unwrap()
        .canaries
        .into_iter()
        .filter(|canary| canary.engine == stack.sims[sim].url())
        .collect()
}

/// Whether any of a dozen new trust groups, over both proxies, reaches the engine.
fn gets_traffic(stack: &Stack, sim: usize) -> bool {
    let marker = format!("marker-{}", rand::random::<u64>());
    for index in 0..24 {
        let key = stack.key(&stack.first, json!({})).key;
        stack
            .proxy(index % 2)
            .with_key(&key)
            .post(COMPLETIONS, &stack.completion(json!({"prompt": marker})))
            .expect(200);
    }
    !stack.sims[sim].requests(&marker).is_empty()
}

#[test]
fn one_round_takes_a_leaking_engine_from_every_proxy_until_it_is_readmitted() {
    let stack = start(86_400_000);
    assert_has(&stack.run("isolation report").error(), "without a recent trial: 2");
    let report = stack.run("isolation report --run").ok();
    (1..=11).for_each(|threat| assert_has(&report, &format!("| T{threat} |")));
    let sent = stack.sims[0].requests("cache_salt");
    let salts = HashSet::<_>::from_iter(sent.iter().map(|request| {
        serde_json::from_str::<Value>(request["body"].as_str().unwrap()).unwrap()["cache_salt"].take()
    }));
    assert!(salts.iter().all(|salt| !(report.clone() + &stack.dump()).contains(salt.as_str().unwrap())));
    let isolation = stack.admin().isolation().unwrap();
    assert_eq!(
        (isolation.canaries.len(), isolation.salts.len(), isolation.salts[0].sample.unwrap().trust_groups),
        (4, 2, 1)
    );

    let url = stack.sims[1].url();
    for endpoint in ["completions", "chat"] {
        stack.sims[1].fault(json!({"kind": "ignore_salt", "endpoint": endpoint}));
        assert_has(&stack.run("isolation report --run").error(), "endpoints that leak");
        assert_eq!(findings(&stack), [1.0, 0.0, 0.0, 0.0]);
        stack.sims[1].clear_faults();
        stack.restart(Part::Control(0));
        stack.wait_connected();
        stack.admin().add_engine(&stack.pool, &url).unwrap();
        assert!(!gets_traffic(&stack, 1));
        assert_has(&stack.run("pool list").ok(), "leaked");

        stack.run(&format!("pool readmit {} {url}", stack.pool)).ok();
        stack.wait_ready();
        stack.run("isolation report --run").ok();
    }
    let leaks = stack.run("log --action engine.leak --json").json();
    assert_eq!(
        [&leaks[0]["actor"], &leaks[0]["detail"]["endpoint"], &leaks[1]["detail"]["endpoint"]],
        ["canary", "completions", "chat"]
    );
}

#[test]
fn the_schedule_finds_a_leak_in_its_first_trial_after_it_begins() {
    let stack = start(200);
    wait_until("a trial has passed", || of_engine(&stack, 1).iter().any(|canary| canary.isolated > 0));
    stack.sims[1].fault(json!({"kind": "ignore_salt"}));
    let passed = |canaries: Vec<Canary>| canaries.iter().map(|canary| canary.isolated).max().unwrap();
    let before = passed(of_engine(&stack, 1));
    wait_until("the leak is a finding", || findings(&stack)[0] == 1.0);
    // A round may have ended, and not been stored, as the fault began.
    assert!(passed(of_engine(&stack, 1)) <= before + 1);
    assert!(!gets_traffic(&stack, 1));
}

#[test]
fn timing_and_blindness_alert_and_take_nothing_out() {
    let stack = start(100);
    stack.sims[1].fault(json!({"kind": "timing_leak", "ms": 100, "endpoint": "completions"}));
    wait_until("timing alerts", || findings(&stack)[2] == 1.0);
    let suspects = |sim| {
        Vec::from_iter(of_engine(&stack, sim).iter().map(|canary| (canary.verdict, canary.timing.suspect)))
    };
    assert_eq!(suspects(1), [(Verdict::Isolated, false), (Verdict::Isolated, true)]);
    assert_has(&stack.run("isolation report").error(), "timing suggests a leak: 1");

    stack.sims[0].fault(json!({"kind": "no_prefix_cache"}));
    wait_until("blindness alerts", || findings(&stack)[1] == 1.0);
    assert!(stack.admin().pool(&stack.pool).unwrap().engines.iter().all(|engine| engine.is_ready()));
    stack.sims[0].clear_faults();
    wait_until("it sees again", || findings(&stack)[1] == 0.0);
    for proxy in 0..2 {
        stack.stop(Part::Proxy(proxy));
    }
    wait_until("it has no proxy", || findings(&stack)[1] == 2.0);
}
