use saltgate_core::{catalog::Endpoint, ids::RequestId};
use serde_json::{Value, json};

use super::Translator;
use crate::{
    relay::{
        frames::{Frames, Framing, Shape, Whole, tests::PLAIN},
        wire::Body,
    },
    request::Request,
};

fn translator(endpoint: Endpoint) -> Option<Translator> {
    let body = match endpoint {
        Endpoint::Responses => "{\"model\":\"m\",\"input\":\"Hi\",\"metadata\":{\r\n\"a\": \"b\"}}",
        _ => r#"{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"Hi"}]}"#,
    };
    let id = RequestId(uuid::Builder::from_unix_timestamp_millis(5_000, &[0; 10]).into_uuid());
    Translator::of(&Request::parse(endpoint, body.into()).unwrap(), id, "acme/\"m\"")
}

fn usage() -> Value {
    json!({"prompt_tokens": 10, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 4}})
}

/// Reasoning, text and two calls, of which the first has a line break in its midst and the second no arguments.
fn stream(finish: &str) -> String {
    let call = |index, id: Option<&str>, arguments| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": id, "arguments": arguments}}]});
    let deltas = [
        json!({"role": "assistant", "content": ""}),
        json!({"reasoning": "Hm"}),
        json!({"reasoning": ".", "content": "雪\n"}),
        json!({"content": "\"so\""}),
        call(0, Some("a"), "{\"x\":"),
        json!({"content": "\n"}),
        call(0, None, "1}"),
        call(1, Some("b"), ""),
    ];
    let chunk = |delta, finish: Option<&str>| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": usage()});
    let last = [chunk(json!({}), Some(finish)), json!({"choices": [], "usage": usage()})];
    String::from_iter(
        deltas.map(|delta| chunk(delta, None)).iter().chain(&last).map(|json| format!("data: {json}\n\n")),
    )
}

fn whole(endpoint: Endpoint, finish: &str) -> Value {
    let calls = [("a", "{\"x\":1}"), ("b", "")]
        .map(|(id, text)| json!({"id": id, "function": {"name": id, "arguments": text}}));
    let message = json!({"reasoning": "Hm.", "content": "雪\n\"so\"", "tool_calls": calls});
    let reply =
        json!({"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage()});
    serde_json::from_slice(
        &Whole::read(reply.to_string().into(), PLAIN.tariff, translator(endpoint)).unwrap().json,
    )
    .unwrap()
}

fn relay(endpoint: Endpoint, stream: &str, step: usize, padding: bool) -> String {
    let shape = Shape { padding, ..PLAIN };
    let (mut frames, mut out) =
        (Frames::new(Body::UntilClose, shape, translator(endpoint), Framing::Bare, 4096), Vec::new());
    for read in stream.as_bytes().chunks(step) {
        assert_eq!(frames.feed(&mut read.to_vec(), true, &mut out), 0);
    }
    frames.close();
    frames.end(&frames.verdict().unwrap().clone(), &mut out);
    String::from_utf8(out).unwrap()
}

/// Each is checked to be two lines, and to be named by its type.
fn events(text: &str) -> Vec<Value> {
    let event = |event: &str| {
        let [name, data] = Vec::from_iter(event.split(['\r', '\n']))[..] else { panic!("{event}") };
        let json: Value = serde_json::from_str(data.strip_prefix("data: ").unwrap()).unwrap();
        assert_eq!(name.strip_prefix("event: "), json["type"].as_str());
        json
    };
    text.split_terminator("\n\n").map(event).collect()
}

fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

#[test]
fn a_streamed_response_is_numbered_and_ends_as_the_whole_one() {
    for (finish, last) in [("tool_calls", "response.completed"), ("length", "response.incomplete")] {
        let (events, whole) = (
            events(&relay(Endpoint::Responses, &stream(finish), 1, false)),
            whole(Endpoint::Responses, finish),
        );
        assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));
        assert_eq!(
            (&events[0]["type"], &events.last().unwrap()["type"]),
            (&json!("response.created"), &json!(last))
        );
        assert_eq!(events.last().unwrap()["response"], whole);
        assert_eq!(joined(&events, "/delta"), "Hm.雪\n\"so\"{\"x\":1}");
        let done = events.iter().filter(|event| event["type"] == "response.output_item.done");
        assert_eq!(json!(Vec::from_iter(done.map(|event| &event["item"]))), whole["output"]);
        assert_eq!(
            joined(whole["output"].as_array().unwrap(), "/type"),
            "reasoningmessagefunction_callfunction_call"
        );
        assert_eq!(
            json!([whole["created_at"], whole["metadata"], whole["usage"]["total_tokens"]]),
            json!([5, {"a": "b"}, 17])
        );
    }
}

#[test]
fn a_message_has_its_blocks_in_order_and_its_input_leaves_out_what_was_cached() {
    let content = json!([
        {"type": "thinking", "thinking": "Hm.", "signature": "unsigned"},
        {"type": "text", "text": "雪\n\"so\""},
        {"type": "tool_use", "id": "a", "name": "a", "input": {"x": 1}},
        {"type": "tool_use", "id": "b", "name": "b", "input": {}},
    ]);
    // vLLM reports a call that `tool_choice` named as a plain stop.
    for (finish, reason) in [("stop", "tool_use"), ("length", "max_tokens")] {
        let (events, whole) = (
            events(&relay(Endpoint::Messages, &stream(finish), 5, false)),
            whole(Endpoint::Messages, finish),
        );
        assert_eq!((&whole["content"], &whole["stop_reason"]), (&content, &json!(reason)));
        let usage = json!({"input_tokens": 6, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 4, "output_tokens": 7, "cost": 0});
        let [.., delta, stop] = &events[..] else { panic!() };
        assert_eq!(
            [&whole["usage"], &delta["usage"], &delta["delta"]["stop_reason"], &stop["type"]],
            [&usage, &usage, &json!(reason), &json!("message_stop")]
        );
        assert_eq!(joined(&events, "/content_block/type"), "thinkingtexttool_usetool_use");
        assert_eq!(
            ["/delta/thinking", "/delta/text", "/delta/partial_json"].map(|at| joined(&events, at)),
            ["Hm.", "雪\n\"so\"", "{\"x\":1}"]
        );
    }
}

#[test]
fn the_output_is_the_same_however_the_input_is_cut_and_a_padded_event_has_a_plain_ones_size() {
    for endpoint in [Endpoint::Responses, Endpoint::Messages] {
        let (stream, text) =
            (stream("stop"), |events: &[Value]| joined(events, "/delta") + &joined(events, "/delta/text"));
        let whole = relay(endpoint, &stream, usize::MAX, false);
        assert!((1..200).all(|step| relay(endpoint, &stream, step, false) == whole));
        let padded = relay(endpoint, &stream, 7, true);
        assert_eq!(text(&events(&padded)), text(&events(&whole)));
        assert!(
            padded
                .split_terminator("\n\n")
                .all(|event| [1024, 2048].contains(&(event.len() - "data: ".len())))
        );
    }
}

#[test]
fn a_stream_that_breaks_off_is_garbled_or_grows_too_long_ends_with_an_error_that_clients_raise() {
    let said =
        |content: Value| format!("data: {}\n\n", json!({"choices": [{"delta": {"content": content}}]}));
    let calls = |indexes: &[u32]| {
        let calls = Vec::from_iter(
            indexes.iter().map(|index| json!({"index": index, "function": {"arguments": "1"}})),
        );
        format!("data: {}\n\n", json!({"choices": [{"delta": {"tool_calls": calls}}]}))
    };
    let ending =
        |reason| format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [{"finish_reason": reason}]}));
    let unmetered = events(&relay(Endpoint::Messages, &(said("a".into()) + &ending("stop")), 64, false));
    assert_eq!(unmetered[unmetered.len() - 2]["usage"].get("cost"), Some(&Value::Null));
    for (stream, code) in [
        (said("a".into()) + &ending("abort"), "engine_failed"),
        (calls(&[0, 1]) + &calls(&[0]) + &ending("stop"), "engine_failed"),
        (calls(&[5_000]) + &ending("stop"), "engine_failed"),
        (said("a".into()), "engine_failed"),
        (said("a".into()) + &said(7.into()), "engine_failed"),
        (said("a".repeat(1_000).into()).repeat(9), "reply_too_large"),
    ] {
        for (endpoint, last) in [(Endpoint::Responses, "response.failed"), (Endpoint::Messages, "error")] {
            let events = events(&relay(endpoint, &stream, 64, false));
            assert_eq!(
                (joined(&events, "/error/code"), &events.last().unwrap()["type"]),
                (code.to_owned(), &json!(last))
            );
        }
    }
}
