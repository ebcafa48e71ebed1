//! What is tried again before any output, and what never is.

use serde_json::{Value, json};

use super::rig::*;
use crate::harness::*;

super::on_both_drivers!(
    a_stale_connection_costs_one_retry_and_leaves_one_record,
    the_next_engine_is_tried_only_before_output
);

fn a_stale_connection_costs_one_retry_and_leaves_one_record(driver: &'static str) {
    let rig = Rig::start(driver, Stack::builder());
    for stream in [true, false] {
        // The connection must still be in the pool, and a busy machine can outlast its 3 s there.
        wait_until("a request meets a stale connection", || {
            let (tenant, before) = (rig.tenant(json!({}), "1"), rig.retries());
            rig.play(json!({}), ending(1));
            rig.sim().fault(json!({"kind": "close_reused", "marker": MARKER}));
            let reply = rig.client().with_key(&tenant.key).post(CHAT, &rig.ask(json!({"stream": stream})));
            rig.sim().clear_faults();
            assert_eq!(reply.expect(200).content(), saltgate_sim::REPLY);
            // A later request's record comes after any that this one left.
            rig.bill(rig.client().post(CHAT, &rig.chat(json!({}))).request_id());
            assert_eq!(
                rig.usage(&tenant).iter().map(|bill| bill.completion_tokens).collect::<Vec<_>>(),
                [14]
            );
            rig.retries() == before + 1.0
        });
    }
}

fn the_next_engine_is_tried_only_before_output(driver: &'static str) {
    let builder = (0..3).fold(Stack::builder(), |builder, _| builder.sim(Sim::config()));
    // Without health checks, only a request finds out that an engine has gone.
    let rig = Rig::start(driver, builder.proxy_setting("health_interval_ms", 60_000));
    let tried =
        |reply: &Reply| rig.sims.iter().filter(|sim| sim.tally().contains_key(reply.request_id())).count();
    let post = |sims: &[&Sim], mut fault: Value, stream: bool| {
        fault["marker"] = json!(MARKER);
        sims.iter().for_each(|sim| sim.fault(fault.clone()));
        let reply = rig.client().post(CHAT, &rig.ask(json!({"stream": stream})));
        sims.iter().for_each(|sim| sim.clear_faults());
        reply
    };
    let id = rig.client().post(CHAT, &rig.chat(json!({}))).request_id().to_owned();
    let favourite = rig.sims.iter().find(|sim| sim.tally().contains_key(&id)).unwrap();
    let mut requests = 1;

    let failures = [json!({"kind": "status", "status": 503}), json!({"kind": "error_event", "code": 500})];
    for fault in failures.into_iter().chain(["eof", "reset"].map(|kind| json!({"kind": kind}))) {
        for stream in [true, false] {
            let reply = post(&[favourite], fault.clone(), stream).expect(200);
            assert_eq!((reply.content().as_str(), tried(&reply)), (saltgate_sim::REPLY, 2), "{fault}");
            assert_eq!(rig.bill(reply.request_id()).completion_tokens, 14);
            requests += 1;
        }
    }

    let refused = post(&[favourite], json!({"kind": "status", "status": 400}), true);
    assert_eq!((refused.status, tried(&refused)), (400, 1));
    let midway = post(&[favourite], json!({"kind": "eof", "after_frames": 3}), true);
    assert_broke_off(&midway, "engine_failed");
    assert_eq!((tried(&midway), rig.bill(midway.request_id()).completion_tokens), (1, 2));
    let poison =
        post(&rig.sims.iter().collect::<Vec<_>>(), json!({"kind": "error_event", "code": 500}), true);
    assert_eq!((poison.status, tried(&poison)), (502, 2));

    favourite.stop();
    assert!(rig.client().post(CHAT, &rig.ask(json!({}))).is_done());
    rig.sims.iter().for_each(Sim::stop);
    let nowhere = rig.client().post(CHAT, &rig.ask(json!({})));
    assert_eq!(nowhere.refusal(), (502, "engine_unreachable".to_owned()));
    assert_eq!(summary(&rig.bill(nowhere.request_id())), ("engine_failed", 0, 0));
    assert_eq!(rig.usage(&rig.first).len(), requests + 5);

    let streams =
        |driver| rig.metrics(Part::Proxy(0)).sum("saltgate_proxy_streams_total", &[("driver", driver)]);
    assert_eq!(DRIVERS.map(streams), DRIVERS.map(|each| if each == driver { 6.0 } else { 0.0 }));
}
