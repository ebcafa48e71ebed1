//! The ways in which a body can arrive, or fail to.

use std::io::{Read, Write};
use std::net::Shutdown;

use serde_json::json;

use crate::harness::*;

const LIMIT_BYTES: usize = 4 << 20;
const CHUNKED: &str = "transfer-encoding: chunked\r\n";

fn in_chunks(body: &str, chunk_bytes: usize) -> Vec<u8> {
    let framed = |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    body.as_bytes().chunks(chunk_bytes).chain([&b""[..]]).flat_map(framed).collect()
}

#[test]
fn a_body_is_served_however_it_arrives_up_to_the_limit() {
    let sim = saltgate_sim::Config { context_tokens: 400_000, ..Sim::config() };
    let stack = Stack::builder().sim(sim).proxy_setting("body_limit_bytes", LIMIT_BYTES).start();
    let roomy = stack.tenant(json!({"max_context_tokens": 400_000}), "10");
    let client = stack.client().with_key(&roomy.key);
    let body =
        stack.chat(json!({"messages": [{"role": "user", "content": "é雪🙂"}], "stream": true})).to_string();
    let padded = |bytes: usize| body.clone() + &" ".repeat(bytes - body.len());
    let expecting = |client: &Client, bytes: usize| {
        client.head("POST", CHAT, &format!("expect: 100-continue\r\ncontent-length: {bytes}\r\n"))
    };

    let mut connection = client.connect();
    connection.send(expecting(&client, body.len())).reply().expect(100);
    assert!(connection.send(&body).reply().expect(200).is_done());
    connection.send(client.head("POST", CHAT, CHUNKED)).send(in_chunks(&body, 1));
    assert!(connection.reply().expect(200).is_done());
    assert_eq!(stack.sim().requests("é雪🙂").len(), 2);
    client.with_header("content-encoding", "identity").request("POST", CHAT, padded(LIMIT_BYTES)).expect(200);

    let three_mib = " fifteen-letters".repeat(3 << 16);
    let reply = client.post(COMPLETIONS, &stack.completion(json!({"prompt": three_mib}))).expect(200);
    assert_eq!(stack.bill(reply.request_id()).prompt_tokens, 3 << 16);

    // A client that sends everything before it reads must get the refusal, not a reset.
    let too_large = (413, "body_too_large".to_owned());
    let flood = padded(4 * LIMIT_BYTES);
    assert_eq!(client.connect().send(client.encode("POST", CHAT, &flood)).reply().refusal(), too_large);
    let mut connection = client.connect();
    connection.send(client.head("POST", CHAT, CHUNKED)).send(in_chunks(&flood, 50_000));
    assert_eq!(connection.reply().refusal(), too_large);
    let stranger = client.with_key("sg-wrong");
    stranger.connect().send(stranger.encode("POST", CHAT, &flood)).reply().expect(401);

    // A client that asks first is refused without being told to continue.
    assert_eq!(client.connect().send(expecting(&client, LIMIT_BYTES + 1)).reply().refusal(), too_large);
    client.connect().send(expecting(&stranger, 10)).reply().expect(401);

    for header in ["content-encoding: br", "content-encoding: identity\r\ncontent-encoding: gzip"] {
        let head = client.head("POST", CHAT, &format!("{header}\r\ncontent-length: {}\r\n", body.len()));
        client.connect().send(head + &body).reply().expect(415);
    }
    client
        .connect()
        .send(client.head("POST", CHAT, "transfer-encoding: gzip, chunked\r\n"))
        .reply()
        .expect(415);

    let mut connection = client.connect();
    connection.send(client.head("POST", CHAT, CHUNKED)).send("not a size\r\n").reply().expect(400);
    assert!(connection.is_closed());
    // Whole JSON, but less than was declared.
    let mut connection = client.connect();
    connection.send(client.head("POST", CHAT, "content-length: 9999\r\n")).send(&body);
    connection.socket().shutdown(Shutdown::Write).unwrap();
    connection.reply().expect(400);
    assert_eq!(stack.usage(&roomy).len(), 4);
}

#[test]
fn a_client_that_stalls_or_trickles_is_let_go() {
    let timeouts = ["header_timeout_ms", "body_timeout_ms", "keepalive_timeout_ms"];
    let stack = timeouts.iter().fold(Stack::builder(), |stack, key| stack.proxy_setting(key, 1_500)).start();
    let client = stack.client();
    // Only the proxy's own wait is limited: a reply may take longer than any of these.
    stack.sim().fault(json!({"kind": "silence", "after_frames": 1, "marker": "patient"}));
    let mut patient =
        client.open(COMPLETIONS, &stack.completion(json!({"prompt": "patient", "stream": true})));
    patient.next_event().unwrap();

    let [mut mute, mut half_h2, mut idle, mut half_head, mut half_body, mut slow_head, mut slow_body] =
        [(); 7].map(|()| client.connect());
    half_h2.send("PRI * HTTP/2.0\r\n");
    idle.send(client.encode("GET", "/health", "")).reply().expect(200);
    half_head.send("GET /health HTTP/1.1\r\n");
    half_body.send(client.head("POST", CHAT, "content-length: 100\r\n")).send("{");
    slow_head.send("GET /health HTTP/1.1\r\nx-slow: ");
    slow_body.send(client.head("POST", CHAT, "content-length: 1000000\r\n"));
    wait_until("both trickles are cut", || {
        [&slow_head, &slow_body].map(|slow| slow.socket().write_all(b"a").is_err()) == [true; 2]
    });

    half_h2.socket().read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(half_head.reply().refusal(), (408, "header_timeout".into()));
    assert_eq!(half_body.reply().refusal(), (408, "body_timeout".into()));
    assert!([&mut mute, &mut idle, &mut half_body].into_iter().all(Connection::is_closed));
    stack.sim().release();
    assert!(patient.reply().is_done());
}

#[test]
fn large_bodies_share_a_bound_on_memory_that_small_ones_never_meet() {
    let stack = Stack::builder().proxy_setting("body_limit_bytes", LIMIT_BYTES);
    let stack = stack.proxy_setting("body_memory_bytes", LIMIT_BYTES).start();
    let (client, small) = (stack.client(), stack.chat(json!({})).to_string());
    let large = client.encode("POST", CHAT, small.clone() + &" ".repeat(LIMIT_BYTES * 3 / 4));
    let (most, last_byte) = large.split_at(large.len() - 1);

    // Two such bodies do not fit, so the proxy refuses one of them and goes on with the other.
    let mut both = [(); 2].map(|()| client.connect());
    both.iter_mut().for_each(|connection| _ = connection.send(most));
    let refusals = || stack.metrics(Part::Proxy(0)).get("saltgate_proxy_refusals_total");
    wait_until("one is refused", || refusals() == 1.0);
    client.request("POST", CHAT, &small).expect(200);
    let mut verdicts = both.map(|mut connection| connection.send(last_byte).reply().refusal());
    verdicts.sort();
    assert_eq!(verdicts, [(200, String::new()), (503, "overloaded".into())]);

    for _ in 0..2 {
        client.connect().send(&large).reply().expect(200);
    }
}
