//! Random kills and pauses under streaming load. Then the bills are compared with the simulated
//! engine's own tally and with what the clients saw.
//!
//! `SALTGATE_CHAOS_FAULTS` sets the number of faults. `SALTGATE_CHAOS_SEED` repeats their order and
//! lengths, though not the timing of real processes.

mod faults;
mod load;
mod verdict;

use std::sync::atomic::AtomicBool;

use rand::SeedableRng;
use rand::rngs::StdRng;
use saltgate_sim::{Config, Pace};
use serde_json::json;

use crate::harness::*;

const PROXIES: usize = 3;
const CONTROLS: usize = 2;
const CLIENTS: u64 = 12;
const FRAMES_PER_SECOND: u32 = 40;
const STREAM_CAP: usize = 3;
const CREDIT: &str = "100";
/// Each kind of fault twice.
const FEW_FAULTS: u64 = 12;

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[test]
fn random_kills_and_pauses_charge_nothing_twice_and_lose_little() {
    let count = number("SALTGATE_CHAOS_FAULTS").unwrap_or(FEW_FAULTS);
    let seed = number("SALTGATE_CHAOS_SEED").unwrap_or_else(|| rand::random::<u32>().into());
    println!("SALTGATE_CHAOS_SEED={seed} SALTGATE_CHAOS_FAULTS={count}");
    let engine =
        Config { pace: Pace::FramesPerSecond(FRAMES_PER_SECOND), log_requests: false, ..Sim::config() };
    let stack = Stack::builder().proxies(PROXIES).controls(CONTROLS).sim(engine).start();
    let tenants =
        [json!({}), json!({}), json!({"streams": STREAM_CAP})].map(|limits| stack.tenant(limits, CREDIT));

    let client = |index: u64, running: &AtomicBool| {
        let tenant = &tenants[index as usize % tenants.len()];
        load::run(&stack, tenant, running, StdRng::seed_from_u64(seed ^ (index + 1)))
    };
    let (seen, kills) =
        beside(CLIENTS, client, || faults::inflict(&stack, count, StdRng::seed_from_u64(seed)));

    stack.wait_ready();
    wait_until("every request has ended and settled", || {
        (0..PROXIES).all(|index| {
            let metrics = stack.metrics(Part::Proxy(index));
            metrics.sum("saltgate_proxy_mode", &[("mode", "connected")]) == 1.0
                && metrics.get("saltgate_proxy_open_requests") + metrics.get("saltgate_proxy_spool_records")
                    == 0.0
        })
    });
    no_slot_was_lost_or_gained(&stack, &tenants[2], STREAM_CAP);
    // A proxy that stops settles all that it has, so nothing can be on its way after this.
    (0..PROXIES).for_each(|index| assert!(stack.stop(Part::Proxy(index)).unwrap().success()));
    verdict::judge(&stack, &tenants, &kills, &seen);
    stack.audit().ok();
}

pub fn no_slot_was_lost_or_gained(stack: &Stack, capped: &Tenant, cap: usize) {
    let request = stack.chat(json!({"stream": true, "messages": [{"role": "user", "content": "Hold."}]}));
    stack.sim().fault(json!({"kind": "silence", "after_frames": 1, "marker": "Hold."}));
    let open = |index: usize| {
        wait_for("control decides", || {
            let mut stream = stack.proxy(index % stack.proxies).with_key(&capped.key).open(CHAT, &request);
            (stream.head().status != 503).then_some(stream)
        })
    };
    let mut streams: Vec<_> = (0..=cap).map(open).collect();
    stack.sim().wait_held(streams.iter_mut().map(|stream| u64::from(stream.head().status == 200)).sum());
    stack.sim().release();
    let statuses: Vec<_> = streams.iter_mut().map(|stream| stream.reply().status).collect();
    assert_eq!(statuses, [vec![200; cap], vec![429]].concat());
}
