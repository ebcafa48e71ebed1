//! The limits on heads, connections and open files.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

const PROXY: Part = Part::Proxy(0);

fn too_many() -> (u16, String) {
    (503, "too_many_connections".into())
}

#[test]
fn a_head_is_served_up_to_its_limits() {
    let stack = Stack::start();
    let client = stack.client();
    let ask = |more: &str| client.connect().send(client.head("GET", "/v1/models", more)).reply().refusal();
    let spare_bytes = (64 << 10) - client.head("GET", "/v1/models", "x: \r\n").len();
    // The client has three of its own.
    let spare_headers = 200 - 3;
    for (over, verdict) in [(0, (200, String::new())), (1, (431, "headers_too_large".into()))] {
        assert_eq!(ask(&format!("x: {}\r\n", "x".repeat(spare_bytes + over))), verdict);
        assert_eq!(ask(&"x: x\r\n".repeat(spare_headers + over)), verdict);
    }
    assert_eq!(ask(&format!("x: {}\r\n", "x".repeat(1 << 20))).0, 431);
}

#[test]
fn strangers_make_way_for_each_other_and_never_keep_a_tenant_out() {
    let stack = Stack::builder().proxy_setting("max_anonymous_connections", 8).start();
    let (client, body) = (stack.client(), stack.chat(json!({})).to_string());
    let (mut known, mut oldest) = (client.connect(), client.connect());
    oldest.send("POST /v1/chat/completions HTTP/1.1\r\n");
    known.send(client.encode("POST", CHAT, &body)).reply().expect(200);

    let _crowd: Vec<_> = (0..100).map(|_| client.connect()).collect();
    assert_eq!(oldest.reply().refusal(), too_many());
    wait_until("the crowd is cut down", || {
        stack.metrics(PROXY).get("saltgate_proxy_open_connections") == 9.0
    });
    client.request("POST", CHAT, &body).expect(200);
    known.send(client.encode("POST", CHAT, &body)).reply().expect(200);
}

#[test]
fn past_the_limit_on_connections_an_idle_one_makes_way_and_a_busy_one_does_not() {
    for driver in DRIVERS {
        let stack = Stack::builder().driver(driver).proxy_setting("max_connections", 3).start();
        let (client, body) = (stack.client(), stack.chat(json!({})));
        let mut streams = [(); 3].map(|()| stack.hold(&client));
        stack.sim().wait_held(3);
        let refusal = client.post(CHAT, &body);
        assert!(refusal.refusal() == too_many() && refusal.header("retry-after").is_some(), "{refusal:?}");
        client.get("/ready").expect(200);

        stack.sim().release();
        assert!(streams.iter_mut().all(|stream| stream.reply().is_done()));
        wait_until("an idle connection has made way", || client.post(CHAT, &body).status == 200);
    }
}

#[test]
fn running_out_of_files_cuts_no_stream_and_ends_with_the_shortage() {
    for driver in DRIVERS {
        let stack = Stack::builder().driver(driver).start();
        let (client, body, pid) = (stack.client(), stack.chat(json!({})).to_string(), stack.pid(PROXY));
        let allow_files = |files: usize| {
            let mut command = Command::new("prlimit");
            command.args([format!("--pid={pid}"), format!("--nofile={files}:")]);
            run(command).ok();
        };
        let (mut stream, mut known) = (stack.hold(&client), client.connect());
        stream.next_event().unwrap();
        known.send(client.encode("GET", "/v1/models", "")).reply().expect(200);

        allow_files(3);
        assert_eq!(known.send(client.encode("POST", CHAT, &body)).reply().refusal(), too_many());
        let mut waiting = client.open(CHAT, &stack.chat(json!({})));
        wait_until("the shortage is logged", || stack.log(PROXY).contains("cannot accept a connection"));
        stack.sim().release();
        let streamed = stream.reply();
        assert!(streamed.is_done());

        allow_files(1024);
        for reply in [streamed, waiting.reply().expect(200)] {
            assert_eq!(stack.bill(reply.request_id()).outcome.as_str(), "completed");
        }
    }
}
