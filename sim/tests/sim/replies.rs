//! What the simulated model says, and how it is counted.

use std::io::{Read, Write};
use std::net::TcpStream;

use saltgate_sim::{Config, Pace, REPLY, Server};
use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Reply, Sim, chat, request, streamed};

fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

#[test]
fn limits_and_stops_give_the_same_reply_streamed_or_not() {
    let sim = Sim::with(Config { pace: Pace::FramesPerSecond(2000), ..Config::default() });
    let twice = format!("{REPLY} This is");
    let cases = [
        (json!({}), REPLY, 14, "stop"),
        (json!({"max_tokens": 13}), REPLY, 13, "length"),
        (json!({"max_tokens": 9, "max_completion_tokens": 2}), "This is", 2, "length"),
        (json!({"max_tokens": 15, "ignore_eos": true}), &twice, 15, "length"),
        (json!({"min_tokens": 15}), &twice, 16, "stop"),
        (json!({"stop": ["never", "a simulated re"]}), "This is ", 5, "stop"),
        (json!({"stop": "é雪🙂"}), REPLY, 14, "stop"),
    ];
    for (fields, text, tokens, reason) in cases {
        let whole = sim.post(CHAT, &chat(fields.clone())).json();
        assert_eq!(whole["choices"][0]["message"]["content"], text, "{fields}");
        assert_eq!(whole["choices"][0]["finish_reason"], reason, "{fields}");
        assert_eq!(whole["usage"]["completion_tokens"], tokens, "{fields}");
        let events = sim.post(CHAT, &streamed(chat(fields.clone()))).events();
        assert_eq!(joined(&events, "/choices/0/delta/content"), text, "{fields}");
        assert_eq!(joined(&events, "/choices/0/finish_reason"), reason, "{fields}");
        assert_eq!(events[events.len() - 2]["usage"]["completion_tokens"], tokens, "{fields}");
    }
}

#[test]
fn running_usage_counts_each_choice_and_its_own_prompt() {
    let body = json!({"prompt": ["one", "one two three"], "n": 2, "max_tokens": 2});
    let events = Sim::start().post(COMPLETIONS, &streamed(body)).events();
    let counts = |e: &Value| {
        json!([e["choices"][0]["index"], e["usage"]["prompt_tokens"], e["usage"]["completion_tokens"]])
    };
    let expected = json!([
        [0, 1, 1],
        [1, 1, 1],
        [2, 3, 1],
        [3, 3, 1],
        [0, 1, 2],
        [1, 1, 2],
        [2, 3, 2],
        [3, 3, 2],
        [null, 4, 8]
    ]);
    assert_eq!(events[..9].iter().map(counts).collect::<Value>(), expected);
}

#[test]
fn a_tool_is_called_until_its_result_comes() {
    let sim = Sim::start();
    let parameters =
        json!({"type": "object", "properties": {"city": {"enum": ["Zürich"]}, "days": {"type": "integer"}}});
    let tools = json!([{"type": "function", "function": {"name": "weather", "parameters": parameters}}]);
    let arguments = r#"{"city":"Zürich","days":1}"#;
    let events = sim.post(CHAT, &streamed(chat(json!({"tools": tools})))).events();
    assert_eq!(joined(&events, "/choices/0/delta/tool_calls/0/function/name"), "weather");
    assert_eq!(joined(&events, "/choices/0/delta/tool_calls/0/function/arguments"), arguments);
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "tool_calls");

    let mut body = chat(json!({"tools": tools}));
    let message = sim.post(CHAT, &body).json()["choices"][0]["message"].clone();
    assert_eq!(message["tool_calls"][0]["function"]["arguments"], arguments);
    let result = json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Snow"});
    body["messages"].as_array_mut().unwrap().extend([message, result]);
    assert_eq!(sim.post(CHAT, &body).json()["choices"][0]["message"]["content"], REPLY);
}

#[test]
fn tokenize_equals_the_billed_prompt() {
    let (sim, body) = (Sim::start(), chat(json!({})));
    let count = sim.post("/tokenize", &body).json()["count"].as_u64().unwrap();
    assert_eq!(sim.post(CHAT, &body).json()["usage"]["prompt_tokens"], count);
}

#[test]
fn a_chunked_body_and_a_pipelined_request_are_served() {
    let sim = Sim::start();
    let mut stream = sim.connect();
    let first = "POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
                 a\r\n{\"prompt\":\r\n4\r\n\"a\"}\r\n0\r\n\r\n";
    let both = first.to_owned() + &request("GET /version", "Connection: close\r\n", "");
    stream.write_all(both.as_bytes()).unwrap();
    let replies = Reply::read(stream).body;
    assert!(replies.contains(REPLY) && replies.ends_with(r#"{"version":"0.35.0"}"#), "{replies}");
}

#[test]
fn a_body_over_the_limit_is_refused_before_it_is_sent() {
    let sim = Sim::start();
    let mut stream = sim.connect();
    stream.write_all(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 67108865\r\n\r\n").unwrap();
    assert_eq!(Reply::read(stream).status, 413);
}

#[test]
fn an_idle_connection_is_closed() {
    let sim = Sim::start();
    assert_eq!(sim.connect().read(&mut [0]).unwrap(), 0);
}

#[test]
fn dropping_the_simulator_closes_its_connections_and_frees_its_port() {
    let sim = Sim::start();
    sim.call("POST /sim/pause");
    let held = sim.begin("POST /v1/completions", "", r#"{"prompt": "a"}"#);
    sim.await_state(1, 1);
    let listen = sim.0.addr();
    drop(sim);
    assert_eq!(Reply::read(held).status, 0);
    assert!(TcpStream::connect(listen).is_err());
    Server::bind(Config { listen, ..Config::default() }).unwrap();
}
