//! Affinity, spilling, draining, and engines that fail in service.

use std::collections::BTreeSet;

use super::*;

fn open_held(stack: &Stack, key: &Tenant) -> (Connection, usize) {
    let body = stack.completion(json!({"prompt": "held", "stream": true}));
    let mut stream = stack.client().with_key(&key.key).open(COMPLETIONS, &body);
    let engine = engine_of(stack, stream.head().request_id());
    (stream, engine)
}

#[test]
fn a_trust_group_keeps_to_one_engine_until_that_is_loaded_or_drained() {
    let stack = pool_of([(); 3].map(|()| Sim::config()))
        .proxies(2)
        .workers(2)
        .proxy_setting("spill_floor", 4)
        .start();
    stack
        .sims
        .iter()
        .for_each(|sim| sim.fault(json!({"kind": "silence", "after_frames": 1, "marker": "held"})));
    let keys = [0, 1, 2].map(|engine| key_at(&stack, engine));
    let homes = |proxy| keys.each_ref().map(|key| home(&stack, proxy, key));
    assert_eq!([homes(0), homes(1)], [[0, 1, 2]; 2]);
    for key in &keys {
        let colleague = stack.key(&stack.first, json!({"trust_group": key.trust_group}));
        assert_eq!(home(&stack, 1, &colleague), home(&stack, 0, key));
    }

    let wait_until_unloaded = || {
        let foreign =
            |proxy| stack.metrics(Part::Proxy(proxy)).sum("saltgate_proxy_engine_foreign_requests", &[]);
        wait_until("no proxy knows of another's request", || foreign(0) + foreign(1) == 0.0);
    };
    wait_until_unloaded();

    // Under load the group fills its first engine, then its second, and only then reaches the third.
    let (streams, engines): (Vec<_>, Vec<_>) = (0..9).map(|_| open_held(&stack, &keys[0])).unzip();
    let (second, third) = (engines[4], engines[8]);
    assert_eq!(engines, [0, 0, 0, 0, second, second, second, second, third]);
    assert_eq!(BTreeSet::from([0, second, third]).len(), 3);
    assert_eq!(stack.metrics(PROXY).get("saltgate_proxy_engine_spills_total"), 5.0);

    let url = stack.sims[0].url();
    assert!(stack.admin().set_draining(&stack.pool, &url, true).unwrap().unconfirmed.is_empty());
    assert!([homes(0), homes(1)].iter().flatten().all(|&engine| engine != 0));
    let open_there = || {
        let pool = stack.admin().pool(&stack.pool).unwrap();
        let engine = pool.engines.iter().find(|engine| engine.url == url).unwrap();
        engine.proxies.iter().map(|view| view.open_requests).sum::<u64>()
    };
    wait_until("the drained engine is reported busy", || open_there() == 4);
    // Even a removal cuts no stream.
    stack.admin().remove_engine(&stack.pool, &stack.sims[third].url()).unwrap();
    stack.sims.iter().for_each(Sim::release);
    assert!(streams.into_iter().all(|mut stream| stream.reply().is_done()));
    wait_until("the drained engine is reported idle", || open_there() == 0);
    assert_eq!(homes(0), [second; 3]);

    stack.admin().add_engine(&stack.pool, &stack.sims[third].url()).unwrap();
    stack.wait_ready();
    wait_until_unloaded();
    let moved = [homes(0), homes(1)];
    assert_eq!(moved, [[second, 1, 2]; 2], "only the drained engine's group moves, and to its second choice");
    stack.admin().set_draining(&stack.pool, &url, false).unwrap();
    assert_eq!([homes(0), homes(1)], [[0, 1, 2]; 2]);
}

#[test]
fn a_silent_or_dead_replica_costs_the_others_nothing() {
    // No health check comes in time to help: the proxy learns of each fault from a request.
    let stack = pool_of([Sim::config(), Sim::config()]).proxy_setting("health_interval_ms", 600_000);
    let stack =
        stack.proxy_setting("relay.first_event_timeout_ms", 3_000).proxy_setting("proof_timeout_ms", 3_000);
    let stack = stack.start();
    let (unlucky, lucky) = (key_at(&stack, 0), key_at(&stack, 1));
    let metric = |name, sim: usize| stack.metrics(PROXY).sum(name, &[("engine", &stack.sims[sim].url())]);

    stack.sims[0].fault(json!({"kind": "silence_before_head"}));
    let body = stack.chat(json!({"stream": true}));
    let stuck = [(); 3].map(|()| stack.client().with_key(&unlucky.key).open(CHAT, &body));
    stack.sims[0].wait_held(3);
    assert_eq!(home(&stack, 0, &lucky), 1);
    for mut request in stuck {
        let reply = request.reply().expect(504);
        let bill = stack.bill(reply.request_id());
        assert_eq!((bill.outcome.as_str(), bill.cost), ("timed_out", money("0")));
    }
    assert_eq!(metric("saltgate_proxy_engine_open_requests", 0), 0.0);
    // Its /health still answers, so it takes a proof to find it out.
    wait_kept_out(&stack, &stack.sims[0].url(), "did not answer the isolation proof in time");
    assert_eq!(home(&stack, 0, &unlucky), 1);

    stack.sims[0].restart();
    stack.admin().remove_engine(&stack.pool, &stack.sims[0].url()).unwrap();
    wait_until("the engine is forgotten", || !stack.metrics(PROXY).text.contains(&stack.sims[0].url()));
    stack.admin().add_engine(&stack.pool, &stack.sims[0].url()).unwrap();
    wait_until("it serves again", || home(&stack, 0, &unlucky) == 0);

    stack.sims[1].stop();
    assert_eq!(home(&stack, 0, &lucky), 0, "the request is retried on the next engine");
    wait_kept_out(&stack, &stack.sims[1].url(), "cannot be reached");
    let attempts = metric("saltgate_proxy_engine_requests_total", 1);
    assert_eq!(home(&stack, 0, &lucky), 0);
    assert_eq!(metric("saltgate_proxy_engine_requests_total", 1), attempts);
}

#[test]
fn errors_eject_an_engine_only_if_it_fails_a_proof_too() {
    let stack = pool_of([Sim::config(), Sim::config()]).start();
    let (key, url) = (key_at(&stack, 0), stack.sims[0].url());
    let send = |prompt: &str| {
        stack.client().with_key(&key.key).post(COMPLETIONS, &stack.completion(json!({"prompt": prompt})))
    };
    let metric =
        |name, result: &[_]| stack.metrics(PROXY).sum(name, &[&[("engine", &*url)], result].concat());

    stack.sims[0].fault(json!({"kind": "status", "status": 500, "marker": "poison"}));
    (0..5).for_each(|_| drop(send("poison")));
    assert_eq!(metric("saltgate_proxy_engine_failures_total", &[]), 5.0);
    wait_until("it passes a proof", || {
        metric("saltgate_proxy_engine_proofs_total", &[("result", "passed")]) == 2.0
    });
    assert_eq!(home(&stack, 0, &key), 0);

    // As vLLM does while it shuts down: /health stays 200.
    stack.sims[0].fault(json!({"kind": "status", "status": 500}));
    (0..5).for_each(|_| drop(send("harmless")));
    wait_kept_out(&stack, &url, "answered the isolation proof with 500");
    assert_eq!(home(&stack, 0, &key), 1);
}
