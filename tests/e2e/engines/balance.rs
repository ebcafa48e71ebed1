//! Routing by what other proxies and the engines themselves see, and by prefixes.

use std::collections::BTreeSet;

use super::*;

fn foreign(stack: &Stack, proxy: usize, sim: usize) -> f64 {
    let url = stack.sims[sim].url();
    stack.metrics(Part::Proxy(proxy)).sum("saltgate_proxy_engine_foreign_requests", &[("engine", &url)])
}

#[test]
fn a_proxy_spills_for_load_that_another_proxy_or_only_the_engine_knows_of() {
    let stack = pool_of([Sim::config(), Sim::config()]).proxies(2).proxy_setting("spill_floor", 4).start();
    let key = key_at(&stack, 0);
    // The engine admits to nothing, so only the other proxy's report can tell.
    stack.sims[0].fault(json!({"kind": "gauges"}));
    let mut streams = [(); 4].map(|()| stack.hold(&stack.client().with_key(&key.key)));
    streams.iter_mut().for_each(|stream| drop(stream.next_event()));
    wait_until("the other proxy hears of them", || foreign(&stack, 1, 0) == 4.0);
    assert_eq!(home(&stack, 1, &key), 1);
    drop(streams);
    wait_until("it hears that they have ended", || foreign(&stack, 1, 0) == 0.0);
    assert_eq!(home(&stack, 1, &key), 0);

    stack.sims[0].clear_faults();
    stack.sims[0].fault(json!({"kind": "gauges", "running": 30}));
    wait_until("the engine's own count is heard", || foreign(&stack, 1, 0) == 30.0);
    assert_eq!(home(&stack, 1, &key), 1);

    stack.sims[0].clear_faults();
    stack.sims[0].fault(json!({"kind": "gauges", "running": 1, "kv_usage": 0.95}));
    wait_until("the full cache is heard of", || foreign(&stack, 1, 0) == 1.0);
    assert_eq!(home(&stack, 1, &key), 1);
}

#[test]
fn a_large_group_spreads_over_the_pool_and_each_conversation_keeps_to_one_engine() {
    let stack = pool_of([(); 4].map(|()| Sim::config())).proxies(2).start();
    let ask = |proxy, conversation: usize, turns: usize| {
        let mut messages = vec![json!({"role": "system", "content": "Be brief. ".repeat(100)})];
        for turn in 0..2 * turns - 1 {
            let text = format!("{conversation:07}-{turn:07} ").repeat(600);
            messages.push(json!({"role": (["user", "assistant"][turn % 2]), "content": text}));
        }
        let reply = stack.proxy(proxy).post(CHAT, &stack.chat(json!({"messages": messages}))).expect(200);
        (
            engine_of(&stack, reply.request_id()),
            reply.usage()["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap(),
        )
    };
    let small: BTreeSet<_> = (0..20).map(|conversation| ask(conversation % 2, conversation, 1).0).collect();
    assert_eq!(small.len(), 1, "a light load stays with its system prompt");

    let (mut conversations, mut reached) = (20.., [BTreeSet::new(), BTreeSet::new()]);
    wait_until("each proxy has used every engine", || {
        for (proxy, reached) in reached.iter_mut().enumerate() {
            reached.insert(ask(proxy, conversations.next().unwrap(), 4).0);
        }
        reached.iter().all(|engines| engines.len() == 4)
    });
    for conversation in conversations.take(12) {
        let turns = [1, 2, 3].map(|turns| ask(turns % 2, conversation, turns));
        assert!(turns.iter().all(|(engine, _)| *engine == turns[0].0), "{turns:?}");
        assert!(turns[1].1 > 700 && turns[2].1 > 1_900, "{turns:?}");
    }
}

#[test]
fn an_engine_that_joins_a_serving_pool_starts_with_few_of_its_groups() {
    let stack = Stack::builder().proxy_setting("ease_in_ms", 3_600_000).start();
    let (keys, newcomer) = ([(); 80].map(|()| stack.key(&stack.first, json!({}))), Sim::start(Sim::config()));
    let share = || {
        let sent =
            keys.each_ref().map(|key| stack.client().with_key(&key.key).post(CHAT, &stack.chat(json!({}))));
        let tally = newcomer.tally();
        sent.iter().filter(|reply| tally.contains_key(reply.request_id())).count()
    };
    stack.admin().add_engine(&stack.pool, &newcomer.url()).unwrap();
    wait_for_report(&stack, &newcomer.url(), "ready", |view| view.ready);
    assert!(share() < 16, "a tenth of a half is 4");

    // To a proxy that starts, no engine is newer than another.
    stack.restart(PROXY);
    stack.wait_ready();
    assert!(share() > 20, "a half is 40");
}

#[test]
fn an_engine_that_fails_two_tenants_is_ejected_at_once_and_probed_back_but_never_the_last() {
    let stack = pool_of([Sim::config(), Sim::config()]).proxy_setting("health_interval_ms", 2_000).start();
    let at_home = |tenant: &Tenant| home(&stack, 0, tenant) == 0;
    let tenants =
        [(); 2].map(|()| wait_for("a tenant", || Some(stack.tenant(json!({}), "1")).filter(at_home)));
    let send = |number: usize| {
        let client = stack.client().with_key(&tenants[number % 2].key);
        client.post(COMPLETIONS, &stack.completion(json!({"prompt": "cursed"})))
    };
    let ejections =
        || stack.metrics(PROXY).values("saltgate_proxy_engine_ejections_total", &[]).iter().sum::<f64>();

    // Its proofs pass, so only the tenants' requests show the fault.
    stack.sims[0].fault(json!({"kind": "status", "status": 500, "marker": "cursed"}));
    for number in 0..6 {
        let reply = send(number).expect(200);
        assert_eq!(stack.bill(reply.request_id()).completion_tokens, 14);
    }
    wait_kept_out(&stack, &stack.sims[0].url(), "failed several tenants' requests");
    assert_eq!(ejections(), 1.0);
    wait_until("it is back", || at_home(&tenants[0]));

    stack.admin().remove_engine(&stack.pool, &stack.sims[1].url()).unwrap();
    (0..12).for_each(|number| assert_eq!(send(number).refusal().1, "engine_failed"));
    assert!(ejections() == 1.0 && at_home(&tenants[0]));
}
