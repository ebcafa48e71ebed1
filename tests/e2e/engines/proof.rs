//! No engine gets traffic before its isolation is proven.

use std::collections::HashSet;

use saltgate_control::cluster::Port;
use serde_json::Value;

use super::*;

fn faulty(fault: Value) -> saltgate_sim::Config {
    saltgate_sim::Config { faults: vec![fault.to_string().parse().unwrap()], ..Sim::config() }
}

fn assert_no_engine(stack: &Stack) {
    for (path, body) in [(CHAT, stack.chat(json!({}))), (COMPLETIONS, stack.completion(json!({})))] {
        assert_eq!(stack.client().post(path, &body).refusal(), (503, "no_engine".into()));
    }
    assert_eq!(stack.client().get("/ready").expect(503).json()["cause"], "no_engine");
}

#[test]
fn an_unfit_engine_is_kept_out_with_the_cause_and_the_cure() {
    let status = |status| faulty(json!({"kind": "status", "status": status, "quote_prompt": true}));
    let unfit = [
        (
            faulty(json!({"kind": "ignore_salt", "endpoint": "chat"})),
            "/v1/chat/completions ignores cache_salt",
        ),
        (
            faulty(json!({"kind": "ignore_salt", "endpoint": "completions"})),
            "/v1/completions ignores cache_salt",
        ),
        (faulty(json!({"kind": "no_prefix_cache"})), "--enable-prefix-caching"),
        (faulty(json!({"kind": "no_token_details"})), "--enable-prompt-tokens-details"),
        (
            saltgate_sim::Config { model: "other".into(), ..Sim::config() },
            "--served-model-name saltgate/simulated",
        ),
        (status(400), "--chat-template"),
        (status(401), "without --api-key"),
        (status(503), "--max-num-queued-reqs"),
        (faulty(json!({"kind": "unhealthy"})), "GET /health answered 503"),
    ];
    let stack = pool_of(unfit.iter().map(|(sim, _)| sim.clone())).log("trace").unproven().start();
    let closed = Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("http://{}", closed.address());
    stack.admin().add_engine(&stack.pool, &closed).unwrap();

    let causes = stack.sims.iter().map(Sim::url).zip(unfit.iter().map(|(_, words)| *words));
    for (url, words) in causes.chain([(closed, "connection refused")]) {
        wait_kept_out(&stack, &url, words);
        assert!(stack.log(PROXY).lines().any(|line| line.contains(&url) && line.contains(words)), "{words}");
    }
    assert_no_engine(&stack);
    assert_eq!(stack.metrics(PROXY).values("saltgate_proxy_engine_ready", &[]), [0.0; 10]);
    // The engine's error quoted a probe.
    let probe: Value = serde_json::from_str(stack.sims[5].requests("")[0]["body"].as_str().unwrap()).unwrap();
    assert!(!stack.log(PROXY).contains(probe["cache_salt"].as_str().unwrap()));

    stack.sims[3].clear_faults();
    wait_for_report(&stack, &stack.sims[3].url(), "ready", |view| view.ready && view.problem.is_none());
    for _ in 0..20 {
        assert_eq!(home(&stack, 0, &stack.key(&stack.first, json!({}))), 3);
    }
}

#[test]
fn an_engine_is_proven_on_each_endpoint_and_again_whenever_it_returns() {
    // Too small for the usual probe, which must then shrink to fit.
    let stack = pool_of([saltgate_sim::Config { context_tokens: 128, ..Sim::config() }]).start();
    let (sim, url) = (stack.sim(), &stack.sim().url());
    let assert_proven_once = || {
        for path in [CHAT, COMPLETIONS] {
            let probes = sim.requests("").into_iter().filter(|request| request["path"] == path);
            let bodies: Vec<Value> =
                probes.map(|p| serde_json::from_str(p["body"].as_str().unwrap()).unwrap()).collect();
            let salts: Vec<_> = bodies.iter().map(|body| body["cache_salt"].as_str().unwrap()).collect();
            assert_eq!((salts.len(), HashSet::<_>::from_iter(&salts).len(), salts[0]), (4, 3, salts[2]));
        }
    };
    assert_proven_once();

    sim.stop();
    wait_kept_out(&stack, url, "cannot be reached");
    assert_no_engine(&stack);
    sim.restart();
    stack.wait_ready();
    assert_proven_once();

    // It comes back healthy but unproven, and then turns out to share its cache.
    sim.fault(json!({"kind": "unhealthy"}));
    wait_kept_out(&stack, url, "503");
    sim.pause();
    sim.clear_faults();
    sim.fault(json!({"kind": "ignore_salt"}));
    sim.wait_held(1);
    assert_no_engine(&stack);
    sim.release();
    wait_kept_out(&stack, url, "ignores cache_salt");
    assert_no_engine(&stack);

    sim.clear_faults();
    stack.wait_ready();
    let served = stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
    stack.bill(served.request_id());
    assert_eq!(stack.sql("SELECT count(*) FROM journal"), [["1"]], "a probe was billed");
}

#[test]
fn an_engine_in_service_that_starts_to_share_its_cache_is_ejected() {
    let stack = pool_of([Sim::config()]).proxy_setting("proof_interval_ms", 200).start();
    let passed = || stack.metrics(PROXY).sum("saltgate_proxy_engine_proofs_total", &[("result", "passed")]);
    wait_until("proofs pass while the engine serves", || {
        stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
        passed() >= 3.0
    });
    stack.sim().fault(json!({"kind": "ignore_salt"}));
    wait_kept_out(&stack, &stack.sim().url(), "ignores cache_salt");
    assert_no_engine(&stack);
}
