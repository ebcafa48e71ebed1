//! Watermarks, the queue and shedding, with engines that report what a test wants.

use PoolCondition::*;
use nix::sys::signal::Signal;

use super::*;

fn start(wait_ms: u64) -> Stack {
    let stack = Stack::builder().proxies(2).watched().proxy_setting("queue_wait_ms", wait_ms).start();
    wait_for_condition(&stack, 2, Normal);
    stack
}

/// Fills the engine's queue, and waits until the lowest tier gets no pass.
fn jam(stack: &Stack, proxies: usize) {
    show(stack, json!({"waiting": 100}));
    wait_for_condition(stack, proxies, Saturated);
    // Control cuts only a tier that it has seen in the pool.
    send(stack, 0, &stack.tenant(json!({}), "1"));
    wait_until("the tier is cut", || pool(stack).cut_priority.is_some());
    // A change is confirmed after all that control has sent before it.
    stack.tenant(json!({}), "0");
}

/// A request that waits in a jammed pool's queue.
#[track_caller]
fn queued(stack: &Stack, tenant: &Tenant, fields: Value) -> Connection {
    let before = pool(stack).queued;
    let request = stack.client().with_key(&tenant.key).open(CHAT, &stack.chat(fields));
    wait_until("it waits", || pool(stack).queued > before);
    request
}

#[test]
fn the_tenant_over_its_share_is_shed_first_on_every_proxy_and_then_the_lowest_tier() {
    let stack = start(200);
    show(&stack, json!({"running": 1, "kv_usage": 0.99}));
    stack.sim().fault(json!({"kind": "silence", "after_frames": 1, "marker": "held"}));
    wait_for_condition(&stack, 2, Saturated);
    let heavy = &stack.first;
    let mut held = stack
        .client()
        .open(COMPLETIONS, &stack.completion(json!({"prompt": "held ".repeat(8_000), "stream": true})));
    held.next_event().unwrap();

    let shed = wait_for("the other proxy to shed it", || {
        Some(send(&stack, 1, heavy)).filter(|reply| reply.status != 200)
    });
    assert_eq!((shed.refusal(), shed.header("retry-after")), ((503, SHED.into()), Some("2")));
    send(&stack, 1, &stack.tenant(json!({}), "1")).expect(200);

    // Now tenants within their share are all that keeps the pool past its watermark.
    stack.sim().release();
    assert!(held.reply().is_done());
    let higher = stack.tenant(json!({}), "1");
    cli(&stack, &format!("tenant set {} --tier reserved", higher.id)).ok();
    jam(&stack, 2);
    assert_eq!(send(&stack, 0, &stack.tenant(json!({}), "1")).refusal(), (503, SHED.into()));
    send(&stack, 0, &higher).expect(200);

    stack.sim().clear_faults();
    wait_for_condition(&stack, 2, Normal);
    send(&stack, 0, heavy).expect(200);
    assert!(stack.usage(heavy).iter().all(|row| row.request_id.to_string() != shed.request_id()));
    stack.audit().ok();
}

#[test]
fn a_request_waits_its_turn_and_one_that_leaves_the_queue_pays_nothing() {
    let stack = start(60_000);
    jam(&stack, 2);
    let [patient, hasty, revoked] = [(); 3].map(|()| stack.tenant(json!({"streams": 1}), "1"));
    let mut waiting = queued(&stack, &patient, json!({"stream": true}));
    assert_eq!(
        send(&stack, 1, &patient).refusal(),
        (429, "streams".into()),
        "a tenant's own caps come first"
    );

    let (leaving, mut doomed) = (queued(&stack, &hasty, json!({})), queued(&stack, &revoked, json!({})));
    let seen = stack.sim().tally().len();
    drop(leaving);
    let pressure = wait_for_pressure(&stack, &hasty, |pressure| pressure.left_queue == 1);
    assert_eq!((pressure.shed, pressure.aborted), (0, 0));
    stack.admin().revoke_key(&revoked.key_id).unwrap();

    stack.sim().clear_faults();
    let reply = waiting.reply().expect(200);
    assert!(reply.is_done() && stack.bill(reply.request_id()).completion_tokens == 14);
    assert_eq!(doomed.reply().refusal(), (401, "invalid_api_key".into()));
    assert_eq!(stack.sim().tally().len(), seen + 1, "only the patient one reached the engine");
    wait_for_condition(&stack, 2, Normal);
    stack.bill(send(&stack, 0, &hasty).expect(200).request_id());
    for tenant in [&hasty, &revoked] {
        assert!(stack.usage(tenant).iter().all(|row| row.outcome.as_str() == "completed"));
    }
    stack.audit().ok();
}

#[test]
fn a_shed_request_uses_none_of_its_tenants_limits_and_operators_see_sheds_and_aborts() {
    let stack = start(20);
    let mut aborted = stack.begin_held();
    let id = aborted.head().request_id().to_owned();
    wait_until("the request has run for a while", || {
        pool(&stack).engines[0].proxies.iter().any(|view| view.open_requests == 1)
    });
    drop(aborted);
    let engine_ms = stack.bill(&id).duration_ms;

    jam(&stack, 2);
    let shed = || stack.metrics(Part::Proxy(0)).sum("saltgate_proxy_refusals_total", &[("code", SHED)]);
    let shed_before = shed();
    cli(&stack, &format!("tenant set {} --rpm 3 --streams 1", stack.first.id)).ok();
    (0..9).for_each(|_| assert_eq!(send(&stack, 0, &stack.first).refusal(), (503, SHED.into())));

    let pressure =
        wait_for_pressure(&stack, &stack.first, |pressure| (pressure.shed, pressure.requests) == (9, 1));
    assert_eq!((pressure.aborted, pressure.aborted_engine_ms), (1, engine_ms));
    assert_eq!((pressure.shed_rate, pressure.abort_rate), (0.9, 1.0));
    assert!(cli(&stack, "tenant pressure --json").json().as_array().unwrap().contains(&json!(pressure)));
    assert_eq!(cli(&stack, "tenant pressure --to 2020-01-01 --json").json(), json!([]));
    assert_eq!(shed(), shed_before + 9.0);
}

#[test]
fn a_pool_that_can_grow_is_not_shed_for_its_queue() {
    let stack = start(20);
    cli(&stack, "pool set main --max-replicas 2").ok();
    show(&stack, json!({"waiting": 100}));
    wait_for_condition(&stack, 2, Growing);
    (0..20).for_each(|_| drop(send(&stack, 0, &stack.first).expect(200)));
    cli(&stack, "pool set main --max-replicas none").ok();
    jam(&stack, 2);
    assert_eq!(send(&stack, 0, &stack.first).refusal(), (503, SHED.into()));
    assert_eq!(
        stack.metrics(Part::Control(0)).sum("saltgate_control_pools", &[("condition", "saturated")]),
        1.0
    );
    cli(&stack, "pool set main --max-waiting 500").ok();
    wait_for_condition(&stack, 2, Normal);
}

#[test]
fn without_metrics_or_without_control_the_queue_opens() {
    let stack = start(60_000);
    let saturate = || {
        jam(&stack, 2);
        queued(&stack, &stack.first, json!({}))
    };
    let mut waiting = saturate();
    stack.sim().fault(json!({"kind": "no_metrics"}));
    waiting.reply().expect(200);
    wait_for_condition(&stack, 2, Unmeasured);
    assert!(cli(&stack, "pool show main").ok().contains("GET /metrics answered 503"));
    assert_eq!(stack.metrics(Part::Control(0)).get("saltgate_control_unmeasured_engines"), 1.0);

    let mut waiting = saturate();
    stack.kill(Part::Control(0));
    let reply = waiting.reply().expect(200);
    stack.restart(Part::Control(0));
    assert_eq!(stack.bill(reply.request_id()).completion_tokens, 14);
}

#[test]
fn a_proxy_that_stops_answers_its_queue_and_bills_none_of_it() {
    let builder = Stack::builder().watched().proxy_setting("relay.shutdown_grace_ms", 0);
    let stack = builder.proxy_setting("queue_wait_ms", 60_000).start();
    jam(&stack, 1);
    let mut waiting = queued(&stack, &stack.first, json!({}));
    stack.signal(Part::Proxy(0), Signal::SIGTERM);
    let reply = waiting.reply();
    assert_eq!(reply.refusal(), (503, "shutting_down".into()));
    stack.stop(Part::Proxy(0));
    assert!(stack.usage(&stack.first).iter().all(|row| row.request_id.to_string() != reply.request_id()));
}

#[test]
fn metrics_can_come_from_another_port() {
    let (stack, sidecar) = (start(20), Sim::start(Sim::config()));
    sidecar.fault(json!({"kind": "gauges", "running": 7}));
    let port = sidecar.url().rsplit(':').next().unwrap().to_owned();
    cli(&stack, &format!("pool set main --metrics-port {port}")).ok();
    wait_until("the other port is read", || {
        pool(&stack).engines[0].gauges.is_some_and(|gauges| gauges.running == 7)
    });
}
