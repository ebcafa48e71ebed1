use serde_json::{Value, json};

use super::super::{
    Frames, Shape,
    tests::{PLAIN, delta, events, in_chunks, recorded_streams},
};
use super::*;
use crate::relay::wire::Body;

/// Releases after each `batch` events.
fn relay(shape: Shape, stream: &str, batch: usize) -> (String, Frames) {
    let (mut frames, mut output) =
        (Frames::new(Body::UntilClose, shape, None, Framing::Bare, 1 << 20), Vec::new());
    for events in stream.split_inclusive("\n\n").collect::<Vec<_>>().chunks(batch) {
        assert_eq!(frames.feed(&mut events.concat().into_bytes(), shape.padding, &mut output), 0);
        frames.release(&mut output);
    }
    (String::from_utf8(output).unwrap(), frames)
}

/// As an SDK does: strings are appended, lists by their items' `index` or else at the end, and the rest replaced.
fn accumulate(sum: &mut Value, part: &Value) {
    match (&mut *sum, part) {
        (_, Value::Null) => {}
        (Value::String(sum), Value::String(part)) => sum.push_str(part),
        (_, Value::Object(part)) => part.iter().for_each(|(name, value)| accumulate(&mut sum[name], value)),
        (Value::Array(sum), Value::Array(part)) if part.iter().all(|item| item.get("index").is_none()) => {
            sum.extend(part.clone())
        }
        (_, Value::Array(part)) if part.iter().any(|item| item.get("index").is_some()) => {
            part.iter().for_each(|item| accumulate(&mut sum[item["index"].to_string()], item));
        }
        _ => *sum = part.clone(),
    }
}

fn as_read(stream: &str) -> Value {
    let mut sum = Value::Null;
    for event in events(stream) {
        let choices = Some(&event["choices"]).filter(|choices| **choices != json!([]));
        accumulate(&mut sum, &json!({"choices": choices, "usage": event["usage"]}));
    }
    sum
}

fn sizes(stream: &str) -> Vec<usize> {
    stream.split_terminator("\n\n").map(|event| event.len() - "data: ".len()).collect()
}

#[test]
fn each_recorded_stream_reads_and_counts_the_same_in_events_of_fixed_sizes() {
    let (mut before, mut after) = (0, 0);
    for (name, shape, stream) in recorded_streams() {
        for (running_usage, batch) in [(false, 1), (false, 7), (true, 7), (false, 10_000)] {
            let shape = Shape { final_usage: true, running_usage, ..shape };
            let ((plain, counted), (padded, frames)) =
                (relay(shape, &stream, batch), relay(Shape { padding: true, ..shape }, &stream, batch));
            assert_eq!(as_read(&padded), as_read(&plain), "{name}");
            assert_eq!(
                (frames.progress(), frames.verdict()),
                (counted.progress(), counted.verdict()),
                "{name}"
            );
            assert!(
                sizes(&padded).iter().all(|size| size.is_power_of_two() && *size >= LEAST_BYTES),
                "{name}"
            );
            assert!(events(&padded).iter().all(|event| event["obfuscation"].is_string()), "{name}");
            if batch == 7 {
                (before, after) = (before + sizes(&plain).len(), after + sizes(&padded).len());
            }
        }
    }
    assert!(after * 3 < before * 2, "{before} events became {after}");
}

#[test]
fn a_tick_looks_the_same_however_many_tokens_it_has_and_however_long() {
    for (word, tokens) in [("a", 1), (" \"é雪🙂\\", 1), ("a", 100), (" antidisestablishment", 30)] {
        let stream: String = (1..=tokens).map(|count| delta(0, word, None, count)).collect();
        let (padded, _) = relay(Shape { padding: true, ..PLAIN }, &stream, 1_000);
        assert_eq!(sizes(&padded), [LEAST_BYTES]);
        assert_eq!(events(&padded)[0]["choices"][0]["delta"]["content"], word.repeat(tokens as usize));
    }
}

#[test]
fn events_that_say_more_than_their_text_are_not_joined_even_if_they_are_alike() {
    for choice in [
        json!({"index": 0, "text": "a", "logprobs": {"tokens": ["a"]}}),
        json!({"index": 0, "delta": {"content": "a"}, "token_ids": [7]}),
        json!({"index": 0, "delta": {"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "a"}}]}}),
        json!({"index": 0, "delta": {"tool_calls": [{"index": 0}, {"index": 1, "function": {"arguments": "a"}}]}}),
    ] {
        let stream = format!("data: {}\n\n", json!({"choices": [choice]})).repeat(2);
        assert_eq!(sizes(&relay(Shape { padding: true, ..PLAIN }, &stream, 2).0).len(), 2, "{choice}");
    }
}

#[test]
fn an_engine_that_outruns_the_ticks_does_not_fill_memory() {
    let shape = Shape { padding: true, ..PLAIN };
    let (mut frames, mut output) =
        (Frames::new(Body::Size(None), shape, None, Framing::Chunked, 1 << 20), Vec::new());
    let event = in_chunks(&delta(0, &"x".repeat(1_000), None, 1));
    let fed = (1..1_000)
        .find(|_| frames.feed(&mut event.clone().into_bytes(), true, &mut output) + output.len() > 0);
    assert_eq!(fed, Some(MAX_HELD_BYTES / 1_000 + 1));
}

#[test]
fn each_size_goes_to_the_next_class_and_a_filler_is_as_long_as_the_least() {
    for (text_bytes, class) in [(0, 1024), (999, 1024), (1000, 2048), (70_000, 131_072)] {
        let mut json = format!("{{\"a\":\"{}\"}}\n", "x".repeat(text_bytes)).into_bytes();
        pad(&mut json, 0);
        assert_eq!(json.len(), class);
        assert_eq!(serde_json::from_slice::<Value>(&json).unwrap()["a"].as_str().unwrap().len(), text_bytes);
    }
    for framing in [Framing::Chunked, Framing::Bare] {
        let (mut event, mut filler) = (Vec::new(), Vec::new());
        framing.event([&[b' '; LEAST_BYTES], b""], &mut event);
        fill(framing, &mut filler);
        assert_eq!(filler.len(), event.len());
        assert!(String::from_utf8(filler).unwrap().lines().any(|line| line.starts_with(": pad ")));
    }
}
