//! Clients that misbehave and engines that fail, for `SALTGATE_SOAK_SECONDS`. Nothing may pile up.

use std::collections::VecDeque;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use saltgate_sim::{Config, Pace};
use serde_json::json;

use crate::chaos::no_slot_was_lost_or_gained;
use crate::harness::*;

const PROXY: Part = Part::Proxy(0);
const CLIENTS: u64 = 16;
const STREAM_CAP: usize = 12;
const SAMPLES: u32 = 30;
const REST: Duration = Duration::from_millis(10);
const STUCK_MS: u64 = 500;
/// What an allocator may keep. In a full run, a leak of 40 bytes a request exceeds it.
const SLACK_KIB: u64 = 12 << 10;
const FAILURES: [&str; 4] = ["eof", "reset", "error_event", "status"];

fn engine() -> Config {
    let mut faults = vec![
        json!({"kind": "status", "status": 500, "marker": "fail-status"}),
        json!({"kind": "error_event", "code": 500, "after_frames": 3, "marker": "fail-error_event"}),
        json!({"kind": "say", "text": format!("{} ", "x".repeat(16_000)), "marker": "flood"}),
        json!({"kind": "pace", "frames_per_second": 1000, "marker": "flood"}),
    ];
    faults.extend(
        ["eof", "reset"]
            .map(|kind| json!({"kind": kind, "after_frames": 3, "marker": format!("fail-{kind}")})),
    );
    let faults = serde_json::from_value(faults.into()).unwrap();
    Config { pace: Pace::FramesPerSecond(200), faults, ..Config::default() }
}

/// Returns how many requests it made.
fn misbehave(stack: &Stack, client: &Client, running: &AtomicBool) -> u64 {
    let (mut rng, mut unread, mut requests) = (rand::rng(), VecDeque::new(), 0);
    let ask = |prompt: &str, stream: bool, tokens: u32| {
        stack
            .completion(json!({"prompt": prompt, "stream": stream, "max_tokens": tokens, "ignore_eos": true}))
    };
    while running.load(SeqCst) {
        match rand::random_range(0..1000) {
            0..400 => {
                let reply = client.post(COMPLETIONS, &ask("plain", rand::random(), 5));
                assert!(matches!(reply.status, 200 | 429 | 502 | 503), "{reply:?}");
            }
            400..550 => {
                let failing = ask(&format!("fail-{}", FAILURES.choose(&mut rng).unwrap()), rand::random(), 9);
                assert!(!client.post(COMPLETIONS, &failing).is_done());
            }
            choice @ 550..850 => {
                let mut stream = client.open(COMPLETIONS, &ask("abandoned", choice % 4 > 0, 2000));
                (0..choice % 4).for_each(|_| drop(stream.next_event()));
                if rand::random() {
                    stream.reset();
                }
            }
            850..930 => {
                let request = client.encode("POST", CHAT, " ".repeat(100_000));
                client.connect().send(&request[..rand::random_range(0..request.len())]);
            }
            930..997 => {
                drop(client.with_key("sg-wrong").post(COMPLETIONS, &ask("refused", true, 5)).expect(401))
            }
            _ => unread.push_back((Instant::now(), client.open(COMPLETIONS, &ask("flood", true, 4000)))),
        }
        unread.retain(|(since, _)| since.elapsed() < 10 * Duration::from_millis(STUCK_MS));
        requests += 1;
        sleep(REST);
    }
    requests
}

/// Resident memory that no file backs.
fn memory_kib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn soak(driver: &str, length: Duration) {
    let stack = Stack::builder().driver(driver).workers(2).sim(engine()).sim(engine());
    // Otherwise only root could count its open files.
    let stack = stack.proxy_setting("allow_core_dumps", true);
    let stack = stack.proxy_setting("relay.stuck_reader_ms", STUCK_MS).start();
    let tenants = [json!({}), json!({"streams": STREAM_CAP})].map(|limits| stack.tenant(limits, "100000"));
    let pids = [PROXY, Part::Control(0)].map(|part| stack.pid(part));
    // The spool opens its file with the first record.
    let files_at_rest = open_files(pids[0]) + 1;

    let client = |index: u64, running: &AtomicBool| {
        vec![misbehave(&stack, &stack.client().with_key(&tenants[index as usize % 2].key), running)]
    };
    let sample = |index: u32| {
        sleep(length / SAMPLES);
        if index % 3 == 1 {
            stack.sims[index as usize % 2].restart();
        }
        pids.map(|pid| (memory_kib(pid), open_files(pid)))
    };
    let (requests, samples) = beside(CLIENTS, client, || Vec::from_iter((0..SAMPLES).map(sample)));
    println!("{driver}: {} requests in {length:?}", requests.iter().sum::<u64>());
    for (index, name) in ["proxy", "control"].into_iter().enumerate() {
        let (memory, files): (Vec<_>, Vec<_>) = samples.iter().map(|sample| sample[index]).unzip();
        println!("{driver}, {name}: KiB {memory:?}\n{driver}, {name}: open files {files:?}");
        // The first third is for buffers and pools to fill.
        let [middle, last] = [1, 2].map(|third| {
            let mut sorted = memory.chunks(memory.len() / 3).nth(third).unwrap().to_vec();
            sorted.sort();
            sorted[sorted.len() / 2]
        });
        assert!(last <= middle + SLACK_KIB, "{name}'s memory grows");
    }

    for gauge in ["open_requests", "open_connections", "engine_open_requests", "body_bytes", "spool_records"]
    {
        wait_until(&format!("{gauge} is 0"), || {
            stack.metrics(PROXY).get(&format!("saltgate_proxy_{gauge}")) == 0.0
        });
    }
    wait_until("the engines are idle", || stack.sims.iter().all(|sim| sim.open() == 0));
    wait_until("the files are closed", || open_files(pids[0]) <= files_at_rest);
    assert_eq!(stack.metrics(PROXY).get("saltgate_proxy_panics_total"), 0.0);
    let admitted = stack.metrics(PROXY).get("saltgate_proxy_requests_total").to_string();
    assert_eq!(stack.sql("SELECT count(*) FROM journal"), [[admitted]]);
    println!("{driver}: {:?}", stack.sql("SELECT outcome, count(*) FROM journal GROUP BY 1"));
    stack.wait_ready();
    stack.admin().set_draining(&stack.pool, &stack.sims[1].url(), true).unwrap();
    no_slot_was_lost_or_gained(&stack, &tenants[1], STREAM_CAP);
    stack.stop(PROXY);
    stack.audit().ok();
}

#[test]
fn memory_and_files_stay_flat_and_every_slot_returns() {
    let length = Duration::from_secs(number("SALTGATE_SOAK_SECONDS").unwrap_or(6));
    thread::scope(|scope| DRIVERS.map(|driver| scope.spawn(move || soak(driver, length))).map(drop));
}
