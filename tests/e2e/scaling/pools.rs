use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use saltgate_admin::Reason;
use serde_json::{Value, json};

use crate::catalog::QUICK;
use crate::harness::*;

struct Rig {
    fleet: Process,
    stack: Stack,
    shelf: Shelf,
}

impl Rig {
    /// The live model `m`, whose replicas each run a request or two at a time.
    fn start(local: Value) -> Self {
        let builder =
            Stack::builder().proxy_setting("health_interval_ms", 100).proxy_setting("ease_in_ms", 0);
        let stack = builder.proxy_setting("spill_floor", 1).proxies(2).start();
        let rig = Self { fleet: stack.fleet(&[]), stack, shelf: Shelf::new() };
        rig.size(local).ok();
        rig.stack.run(&format!("onboard m {QUICK}")).ok();
        rig
    }

    fn size(&self, local: Value) -> Output {
        let local = merged(json!({"scaling": {"intervalSeconds": 1}}), local);
        self.stack.apply(json!({"pools": {"m": {"hardware": "simulator", "local": local}}, "models": {"m": self.shelf.entry("m", json!({}))}}))
    }

    fn stream(&self, proxy: usize, tokens: u32) -> Reply {
        let body = json!({"model": "m", "prompt": "Count.", "stream": true, "max_tokens": tokens, "ignore_eos": true});
        self.stack.proxy(proxy).post(COMPLETIONS, &body)
    }

    fn load(&self, clients: u64, tokens: u32, steps: impl FnOnce()) -> usize {
        let client = |index: u64, running: &AtomicBool| {
            let replies =
                std::iter::from_fn(|| running.load(SeqCst).then(|| self.stream(index as usize % 2, tokens)));
            replies.map(|reply| assert!(reply.expect(200).is_done())).collect()
        };
        beside(clients, client, steps).0.len()
    }

    /// After the first, which launched the gate's replica.
    fn moves(&self) -> Vec<(u32, Reason)> {
        let decisions = self
            .stack
            .admin()
            .decisions("m")
            .unwrap()
            .into_iter()
            .filter(|decision| decision.reason != Reason::Ready);
        decisions.skip(1).map(|decision| (decision.to, decision.reason)).collect()
    }
}

#[test]
fn a_burst_scales_up_once_and_down_once_and_no_stream_is_cut() {
    let scaling =
        json!({"targetWaitingPerReplica": 2, "scaleDownStabilizationSeconds": 3, "targetUtilization": 1});
    let mut rig = Rig::start(json!({"replicas": {"min": 1, "max": 4}, "scaling": scaling}));
    let mut requests = rig.load(24, 16, || {
        rig.stack.wait_serving("m", 4);
        let sent = || rig.stack.admin().pool("m").unwrap().demand.sent_total;
        let enough = sent() + 200;
        wait_until("the burst has gone on", || sent() >= enough);
    });
    assert_eq!(Vec::from_iter(rig.moves().into_iter().map(|(to, _)| to)), [3, 4]);
    assert_eq!(rig.moves()[0].1, Reason::Queue);

    requests += rig.load(1, 300, || drop(rig.stack.wait_serving("m", 1)));
    let down = &rig.moves()[2..];
    assert!(
        down.is_sorted_by(|a, b| a.0 > b.0) && down.iter().all(|&(_, reason)| reason == Reason::Surplus),
        "{down:?}"
    );
    let status = rig.stack.run("pool status m").ok();
    for words in ["1 to 4", "waiting, at 2 a replica", "needed for 3 s", "s after the order", "the median of"]
    {
        assert_has(&status, words);
    }
    rig.stack.bills(&rig.stack.first, requests);

    // A new controller starts from the last decision, and not from the minimum.
    rig.size(json!({"replicas": 2})).ok();
    rig.stack.wait_serving("m", 2);
    rig.size(json!({"replicas": {"min": 1, "max": 4}})).ok();
    rig.fleet.signal(Signal::SIGTERM);
    rig.fleet.wait();
    let moves = rig.moves();
    rig.fleet = rig.stack.fleet(&[]);
    rig.stack.wait_serving("m", 2);
    assert_eq!(rig.moves(), moves);
}

#[test]
fn an_idle_pool_goes_to_zero_and_a_request_wakes_it() {
    let sizing = |wait: u32| json!({"replicas": {"min": 0, "max": 2}, "scaling": {"idleSeconds": 2, "wakeWaitSeconds": wait}});
    let rig = Rig::start(sizing(60));
    let stack = &rig.stack;
    stack.run(&format!("pool remove-engine main {}", stack.sim().url())).ok();
    stack.wait_serving("m", 0);
    assert_eq!(stack.readiness(Part::Proxy(0)).status, 200);
    let broke = stack.client().with_key(&stack.tenant(json!({}), "0").key);
    broke.post(COMPLETIONS, &json!({"model": "m", "prompt": "Wake up."})).expect(402);
    assert!(rig.stream(1, 4).expect(200).is_done());
    assert_eq!(rig.moves()[..2], [(0, Reason::Idle), (1, Reason::Wake)]);

    stack.wait_serving("m", 0);
    rig.size(sizing(0)).ok();
    let refused = rig.stream(0, 4);
    assert_eq!(
        (refused.refusal(), refused.header("retry-after")),
        ((503, "model_waking".into()), Some("10"))
    );
    let cold_starts = || {
        stack
            .admin()
            .decisions("m")
            .unwrap()
            .iter()
            .filter(|decision| decision.cold_start_ms.is_some())
            .count()
    };
    wait_until("the refused request has woken it", || cold_starts() == 3);
    stack.bills(&stack.first, 1);
    stack.audit().ok();
}

#[test]
fn a_pool_keeps_what_its_reservations_need_and_takes_one_kind_of_controller() {
    let rig = Rig::start(json!({"replicas": 2}));
    let stack = &rig.stack;
    stack.wait_serving("m", 2);
    stack.run("pool set m --kv-tokens 1000").ok();
    let reserve = |tokens: u32| {
        stack.run(&format!("pool reserve m {} --percent 50 --cache-tokens {tokens}", stack.first.id))
    };
    assert_has(&reserve(1001).error(), "reservations would take");
    reserve(600).ok();
    rig.size(json!({"replicas": {"min": 0, "max": 3}, "scaling": {"idleSeconds": 1, "scaleDownStabilizationSeconds": 0}})).ok();
    wait_until("it has been judged", || stack.run("pool status m").ok().contains("within 2 to 3"));
    stack.run(&format!("pool release m {}", stack.first.id)).ok();
    stack.wait_serving("m", 0);

    assert_has(&rig.size(json!({"replicas": {"min": 3, "max": 2}})).error(), "replicas.min is from 0 to 2");
    let claim =
        saltgate_admin::Claim { namespace: "inference".into(), sizing: saltgate_admin::Sizing::fixed(1) };
    for pool in ["m", "main"] {
        assert_has(
            &stack.admin().claim_pool(pool, &claim).unwrap_err().to_string(),
            "takes only one that is empty",
        );
    }
    assert_has(&stack.run("pool status main").error(), "does not launch the engines");
}
