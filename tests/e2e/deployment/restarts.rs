//! Behind nginx, with the configuration in `deploy/`.

use std::thread;

use saltgate_sim::{Config, Pace};
use serde_json::json;

use super::assert_billed;
use crate::harness::*;

const STREAMS: usize = 1000;
const KEYS: usize = 20;

#[test]
fn a_rolling_restart_under_a_thousand_streams_cuts_none_and_loses_no_usage() {
    let file: toml::Table = include_str!("../../../deploy/saltgate.toml").parse().unwrap();
    let mut builder = Stack::builder().proxies(2).sim(Config { log_requests: false, ..Sim::config() });
    for key in ["start_wait_ms", "drain_delay_ms"] {
        builder = builder.proxy_setting(key, &file["proxy"][key]);
    }
    let stack = builder
        .proxy_setting("relay.shutdown_grace_ms", &file["proxy"]["relay"]["shutdown_grace_ms"])
        .start();
    let nginx = Nginx::before_proxies(&stack, None);
    let tenants = [(); KEYS].map(|()| stack.tenant(json!({}), "100"));
    let clients = tenants.each_ref().map(|tenant| nginx.client().with_key(&tenant.key));
    let open_at = |proxy| stack.metrics(Part::Proxy(proxy)).get("saltgate_proxy_open_requests");

    let mut streamed = Vec::new();
    let short_request = || {
        thread::sleep(std::time::Duration::from_millis(10));
        clients[rand::random_range(0..KEYS)].post(CHAT, &stack.chat(json!({}))).expect(200)
    };
    let short = throughout(short_request, || {
        for proxy in 0..2 {
            let mut streams: Vec<_> =
                clients.iter().cycle().take(STREAMS).map(|client| stack.hold(client)).collect();
            streams.iter_mut().for_each(|stream| drop(stream.next_event().unwrap()));
            stack.sim().wait_held(STREAMS as u64);
            // Whole keys, and at most the two short requests.
            let open = open_at(proxy) as usize;
            assert!(open >= STREAMS / KEYS && open % (STREAMS / KEYS) <= 2, "{open} are open");

            stack.signal(Part::Proxy(proxy), Signal::SIGTERM);
            wait_until("it is not ready", || stack.readiness(Part::Proxy(proxy)).status == 503);
            stack.wait_until_deaf(proxy);
            stack.sim().release();
            streamed.extend(streams.iter_mut().map(Connection::reply));
            wait_until("the proxy exits", || !stack.is_running(Part::Proxy(proxy)));
            assert!(stack.stop(Part::Proxy(proxy)).unwrap().success());
            stack.restart(Part::Proxy(proxy));
            wait_until("nginx uses it again", || {
                stack.metrics(Part::Proxy(proxy)).get("saltgate_proxy_requests_total") > 0.0
            });
        }
    });
    assert_eq!(streamed.iter().filter(|reply| reply.is_done()).count(), 2 * STREAMS);
    assert_billed(&stack, &tenants, &[streamed, short].concat());
}

/// `SALTGATE_STREAM_SECONDS` says how long.
#[test]
fn a_long_stream_arrives_whole_directly_and_behind_nginx() {
    let seconds = number("SALTGATE_STREAM_SECONDS").unwrap_or(3);
    let stream = |stack: &Stack, client: Client| {
        let body = stack.completion(json!({"stream": true, "ignore_eos": true, "max_tokens": seconds + 1}));
        let mut connection = client.with_key(&stack.first.key).open(COMPLETIONS, &body);
        connection.next_event().unwrap();
        assert!(stack.sim().open() > 0, "the reply was buffered");
        let reply = connection.reply();
        assert!(reply.is_done() && reply.frames().len() as u64 == seconds + 1, "{reply:?}");
        let bill = stack.bill(reply.request_id());
        assert!(bill.completion_tokens == seconds + 1 && bill.duration_ms >= seconds * 990, "{bill:?}");
    };
    let engine = Config { pace: Pace::FramesPerSecond(1), ..Sim::config() };
    let stacks = DRIVERS.map(|driver| Stack::builder().driver(driver).sim(engine.clone()).start());
    thread::scope(|scope| {
        for stack in &stacks {
            scope.spawn(|| stream(stack, stack.client()));
            scope.spawn(|| stream(stack, Nginx::before_proxies(stack, None).client()));
        }
    });
}
