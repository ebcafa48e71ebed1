//! The frame processor against recordings of vLLM, and against the faults that other gateways have had.

use saltgate_core::money::Prices;
use serde_json::{Value, json};

use super::*;

const FREE: Tariff = Tariff { prices: Prices::FREE, fanout: 1, max_tokens: u32::MAX };
const LIMIT: usize = 4 << 20;
pub(crate) const PLAIN: Shape =
    Shape { prompts: 1, n: 1, final_usage: false, running_usage: false, padding: false, tariff: FREE };
const FINAL: Shape = Shape { final_usage: true, ..PLAIN };
const RUNNING: Shape = Shape { running_usage: true, ..FINAL };
const DONE: &str = "data: [DONE]\n\n";
const RECORDINGS: [&str; 2] = [
    include_str!("../../../../sim/recordings/exchanges.jsonl"),
    include_str!("../../../../sim/recordings/exchanges-rust-frontend.jsonl"),
];

#[derive(Debug, PartialEq)]
struct Relayed {
    output: Vec<u8>,
    progress: Progress,
    verdict: Result<(), Fault>,
}

impl Relayed {
    fn text(&self) -> &str {
        str::from_utf8(&self.output).unwrap()
    }
}

/// Feeds each read, and then closes the connection.
fn run<'a>(mut frames: Frames, in_place: bool, reads: impl IntoIterator<Item = &'a [u8]>) -> Relayed {
    let mut output = Vec::new();
    for read in reads {
        let (mut buffer, mut queue) = (read.to_vec(), Vec::new());
        let written = frames.feed(&mut buffer, in_place, &mut queue);
        output.extend_from_slice(&buffer[..written]);
        output.append(&mut queue);
    }
    frames.close();
    Relayed { output, progress: frames.progress(), verdict: frames.verdict().unwrap().clone() }
}

fn bare(shape: Shape) -> Frames {
    Frames::new(Body::UntilClose, shape, None, Framing::Bare, LIMIT)
}

fn chunked(shape: Shape) -> Frames {
    Frames::new(Body::Size(None), shape, None, Framing::Chunked, LIMIT)
}

fn relay(shape: Shape, stream: &str) -> Relayed {
    run(bare(shape), true, [stream.as_bytes()])
}

/// A chunk for each event, as vLLM sends them.
pub(super) fn in_chunks(stream: &str) -> String {
    stream.split_inclusive("\n\n").map(|event| format!("{:x}\r\n{event}\r\n", event.len())).collect()
}

pub(super) fn delta(index: u32, text: &str, finish: Option<&str>, completion: u32) -> String {
    let choice = json!({"index": index, "delta": {"content": text}, "finish_reason": finish});
    let usage = json!({"prompt_tokens": 10, "completion_tokens": completion});
    format!("data: {}\n\n", json!({"choices": [choice], "usage": usage, "last": null}))
}

fn totals(completion: u32) -> String {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": completion, "prompt_tokens_details": {"cached_tokens": 8}});
    format!("data: {}\n\n", json!({"choices": [], "usage": usage}))
}

fn sample() -> String {
    [&delta(0, "é雪🙂", None, 1), ": comment\n\n", &delta(0, "\"\\", Some("stop"), 3), &totals(3), DONE]
        .concat()
}

pub(super) fn events(stream: &str) -> Vec<Value> {
    stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

fn progress_of(usage: &Value) -> Progress {
    let count = |count: &Value| count.as_u64().map(|count| count as u32);
    Progress {
        prompt: count(&usage["prompt_tokens"]).unwrap(),
        prompt_complete: true,
        cached: count(&usage["prompt_tokens_details"]["cached_tokens"]),
        completion: count(&usage["completion_tokens"]).unwrap(),
    }
}

/// The name, request and reply of each inference that vLLM answered with 200.
fn recorded() -> impl Iterator<Item = (String, Value, String)> {
    RECORDINGS.iter().flat_map(|file| file.lines()).filter_map(|line| {
        let exchange: Value = serde_json::from_str(line).unwrap();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let is_inference = text(&exchange["request_head"][0])?.contains("completions ");
        (is_inference && text(&exchange["response_head"][0])?.contains(" 200 ")).then_some(())?;
        let request = serde_json::from_str(&text(&exchange["request_body"])?).ok()?;
        Some((text(&exchange["name"])?, request, text(&exchange["response_body"])?))
    })
}

/// The recorded streams that were asked for as the gateway asks.
pub(super) fn recorded_streams() -> Vec<(String, Shape, String)> {
    let options = json!({"include_usage": true, "continuous_usage_stats": true});
    let streams = recorded().filter(|(_, request, _)| request["stream_options"] == options);
    let streams = streams.map(|(name, request, reply)| {
        let prompts = request["prompt"].as_array().filter(|list| !list[0].is_number()).map_or(1, Vec::len);
        (
            name,
            Shape { prompts: prompts as u32, n: request["n"].as_u64().unwrap_or(1) as u32, ..PLAIN },
            reply,
        )
    });
    let streams: Vec<_> = streams.collect();
    assert!(streams.len() >= 30, "only {} streams", streams.len());
    streams
}

#[test]
fn each_recorded_stream_changes_only_in_its_usage_and_is_billed_as_the_engine_counted() {
    for (name, shape, stream) in recorded_streams() {
        let (errors, frames): (Vec<_>, Vec<_>) =
            events(&stream).into_iter().partition(|event| event["error"].is_object());
        for (final_usage, running_usage) in [(false, false), (true, false), (true, true)] {
            let relayed = relay(Shape { final_usage, running_usage, ..shape }, &stream);
            let expected = frames.iter().cloned().filter_map(|mut frame| {
                if frame["choices"] == json!([]) {
                    frame["usage"]["cost"] = 0.into();
                    return final_usage.then_some(frame);
                } else if !running_usage {
                    frame.as_object_mut().unwrap().shift_remove("usage").unwrap();
                }
                Some(frame)
            });
            assert_eq!(events(relayed.text()), expected.collect::<Vec<_>>(), "{name}");
            assert_eq!(relayed.verdict.is_ok(), errors.is_empty() && stream.contains(DONE), "{name}");
            if relayed.verdict.is_ok() {
                assert_eq!(relayed.progress, progress_of(&frames.last().unwrap()["usage"]), "{name}");
            }
        }
    }
}

#[test]
fn the_running_counts_of_each_recorded_stream_add_up_to_its_totals() {
    for (name, shape, stream) in recorded_streams() {
        let whole = relay(shape, &stream);
        if whole.verdict.is_ok() {
            let before_totals = stream[..stream.rfind("data: {").unwrap()].to_owned();
            let running = relay(shape, &before_totals).progress;
            assert_eq!(Progress { cached: whole.progress.cached, ..running }, whole.progress, "{name}");
        }
    }
}

#[test]
fn each_recorded_stream_is_edited_in_place_whatever_the_reads() {
    for (name, shape, stream) in recorded_streams() {
        let wire = in_chunks(&stream);
        for shape in [shape, Shape { final_usage: true, running_usage: true, ..shape }] {
            let expected = in_chunks(relay(shape, &stream).text());
            let (mut buffer, mut queue) = (wire.clone().into_bytes(), Vec::new());
            let written = chunked(shape).feed(&mut buffer, true, &mut queue);
            assert_eq!([&buffer[..written], &queue].concat(), expected.as_bytes(), "{name}");
            let queued = str::from_utf8(&queue).unwrap();
            assert_eq!(
                queued.matches("data: ").count(),
                queued.matches("\"cost\"").count(),
                "only the totals grow"
            );
            for step in [1, 7, 300, 1000] {
                assert_eq!(
                    run(chunked(shape), true, wire.as_bytes().chunks(step)).text(),
                    expected,
                    "{name}"
                );
            }
        }
    }
}

fn whole_usage(json: &str) -> Result<Progress, Fault> {
    Whole::read(json.into(), FREE, None).map(|whole| whole.usage)
}

#[test]
fn the_cost_goes_inside_usage_with_every_digit_and_is_zero_for_counts_that_are_quarantined() {
    let [input, output, cached] = ["0.000003", "1", "0"].map(|price| price.parse().unwrap());
    let tariff = Tariff { prices: Prices { input, output, cached }, fanout: 1, max_tokens: 9 };
    for (usage, priced) in [
        (r#"{"prompt_tokens":1} "#, r#"{"prompt_tokens":1,"cost":0.000000000003} "#),
        (r#"{ "completion_tokens": 10 }"#, r#"{ "completion_tokens": 10 ,"cost":0}"#),
        ("{ }", r#"{ "cost":0}"#),
    ] {
        let reply = |usage| format!(r#"{{"usage":{usage},"choices":[]}}"#);
        assert_eq!(Whole::read(reply(usage).into(), tariff, None).unwrap().json, reply(priced).as_bytes());
    }
}

#[test]
fn each_recorded_whole_reply_gives_its_usage() {
    let replies: Vec<_> = recorded().filter(|(.., reply)| reply.starts_with('{')).collect();
    assert!(replies.len() >= 30, "only {} replies", replies.len());
    for (name, _, reply) in replies {
        let usage = &serde_json::from_str::<Value>(&reply).unwrap()["usage"];
        assert_eq!(whole_usage(&reply), Ok(progress_of(usage)), "{name}");
    }
    for unmetered in
        [r#"{"choices":[]}"#, r#"{"usage":null}"#, r#"{"usage":{"prompt_tokens":1}"#, "<html>", ""]
    {
        assert_eq!(whole_usage(unmetered), Err(Fault::Garbled), "{unmetered}");
    }
}

#[test]
fn a_cut_at_any_byte_and_any_spelling_of_an_event_give_the_same_output_and_bill() {
    let stream = sample();
    let spellings = [
        stream.clone(),
        stream.replace("data: ", "data:"),
        stream.replace("data: ", "data:").replace('\n', "\r\n"),
        stream.replace('\n', "\r"),
        stream.replace("data: ", "event: message\nid: 1\ndata:   ").replace("\n\n", " \n\n\n"),
        format!("data:\n\n{stream}"),
    ];
    for shape in [PLAIN, FINAL, RUNNING] {
        let expected = run(chunked(shape), false, [in_chunks(&stream).as_bytes()]);
        let billed = Progress { prompt: 10, prompt_complete: true, cached: Some(8), completion: 3 };
        assert_eq!((expected.progress, &expected.verdict), (billed, &Ok(())));
        for spelling in &spellings {
            let wire = in_chunks(spelling).into_bytes();
            for (cut, in_place) in (0..wire.len()).flat_map(|cut| [(cut, true), (cut, false)]) {
                assert_eq!(
                    run(chunked(shape), in_place, [&wire[..cut], &wire[cut..]]),
                    expected,
                    "{spelling:?} {cut}"
                );
            }
            let chunk_a_byte: Vec<_> =
                spelling.bytes().flat_map(|byte| [b'1', b'\r', b'\n', byte, b'\r', b'\n']).collect();
            assert_eq!(run(chunked(shape), true, [&chunk_a_byte[..]]), expected);
            assert_eq!(run(chunked(shape), true, chunk_a_byte.chunks(1)), expected);
        }
    }
}

#[test]
fn data_on_several_lines_is_one_event() {
    let relayed = relay(PLAIN, &sample().replace(r#","usage":"#, ",\ndata: \"usage\":\n: why\ndata:"));
    let expected = relay(PLAIN, &sample());
    assert_eq!((events(relayed.text()), relayed.progress), (events(expected.text()), expected.progress));
}

#[test]
fn only_the_top_level_usage_is_removed() {
    let (usage, choices) = (
        r#""usage":{"prompt_tokens":1,"completion_tokens":2}"#,
        r#""choices":[{"delta":{},"finish_reason":"stop"}]"#,
    );
    let decoy = r#""x":{"usage":{"completion_tokens":9},"error":"\\"},"y":"\",\"usage\":{},\"error\":{""#;
    for (json, kept) in [
        (format!("{{{choices},{usage}}}"), format!("{{{choices}}}")),
        (format!("{{{usage},{choices}}}"), format!("{{{choices}}}")),
        (format!("{{ {usage} , {choices} }}"), format!("{{  {choices} }}")),
        (format!("{{{choices} , {usage} ,\"error\": null}}"), format!("{{{choices} ,\"error\": null}}")),
        (
            format!("{{{decoy},{choices},{usage},\"z\":-1.5e+3}}"),
            format!("{{{decoy},{choices},\"z\":-1.5e+3}}"),
        ),
    ] {
        let relayed = relay(FINAL, &format!("data: {json}\n\n{DONE}"));
        assert_eq!(relayed.text(), format!("data: {kept}\n\n"));
        assert_eq!((relayed.progress.completion, relayed.verdict), (2, Ok(())));
    }
}

#[test]
fn choices_are_summed_and_each_prompt_counts_once() {
    let stream = [delta(0, "a", None, 3), delta(1, "b", None, 4), delta(0, "c", None, 7)].concat();
    let progress = |prompts, n| relay(Shape { prompts, n, ..PLAIN }, &stream).progress;
    let seen = |prompt, prompt_complete| Progress { prompt, prompt_complete, cached: None, completion: 11 };
    assert_eq!(progress(1, 2), seen(10, true));
    assert_eq!(progress(2, 1), seen(20, true));
    assert_eq!(progress(2, 2), seen(10, false));
}

#[test]
fn a_stream_succeeds_only_if_nothing_is_missing() {
    let (open, last) = (delta(0, "a", None, 2), delta(0, "", Some("length"), 2));
    let error = "data: {\"error\": {\"message\": \"m\", \"code\": 500}}\n\n";
    let failed = Err(Fault::Engine(Complaint::read(None, &error.as_bytes()[6..])));
    for (stream, verdict) in [
        (format!("{open}{last}{DONE}"), Ok(())),
        (format!("{open}{last}{}", totals(2)), Ok(())),
        (format!("{open}{open}"), Err(Fault::BrokeOff)),
        (format!("{open}{DONE}"), Err(Fault::BrokeOff)),
        (format!("{open}{last}"), Err(Fault::BrokeOff)),
        (format!("{open}{}", last.trim_end()), Err(Fault::BrokeOff)),
        (format!("{last}{error}{}{DONE}", totals(9)), failed),
        (format!("{open}data: {{\"object\":\"error\",\"message\":\"flat\"}}\n\n{DONE}"), Err(Fault::Garbled)),
        (format!("{open}data: oops\n\n{last}{DONE}"), Err(Fault::Garbled)),
        (format!("{open}{}", delta(1, "no such choice", None, 9)), Err(Fault::Garbled)),
        (format!("{open}{}", open.replace(":2", ":-2")), Err(Fault::Garbled)),
    ] {
        let relayed = relay(PLAIN, &stream);
        assert_eq!((&relayed.verdict, relayed.progress.completion), (&verdict, 2), "{stream}");
        assert!(!relayed.text().contains("DONE") && !relayed.text().contains("error"), "{stream}");
    }
    let one_of_two = relay(Shape { n: 2, ..PLAIN }, &format!("{last}{last}{DONE}"));
    assert_eq!(one_of_two.verdict, Err(Fault::BrokeOff));
}

#[test]
fn a_connection_is_clean_only_at_the_exact_end_of_its_body() {
    for (tail, clean) in
        [("", None), ("0\r\n", None), ("0\r\n\r\n", Some(true)), ("0\r\n\r\nHTTP", Some(false))]
    {
        let mut frames = chunked(PLAIN);
        frames.feed(&mut (in_chunks(&sample()) + tail).into_bytes(), false, &mut Vec::new());
        assert_eq!((frames.verdict(), frames.left_connection_clean()), (Some(&Ok(())), clean), "{tail:?}");
    }
}

/// Were the event read again for each of its 32,768 pieces, that would be 32 GiB.
#[test]
fn a_large_event_is_relayed_piece_by_piece_and_one_past_the_cap_is_an_error() {
    let text = "x".repeat(2 << 20);
    let stream = delta(0, &text, Some("stop"), 1) + DONE;
    let relayed = run(bare(PLAIN), true, stream.as_bytes().chunks(64));
    assert_eq!(relayed.verdict, Ok(()));
    assert!(events(relayed.text())[0]["choices"][0]["delta"]["content"] == *text);

    for endless in [delta(0, &"x".repeat(LIMIT), None, 2), "data: 1234567\n".repeat(LIMIT / 8)] {
        let stream = delta(0, "a", None, 1) + &endless;
        for step in [1 << 16, usize::MAX] {
            let relayed = run(bare(PLAIN), true, stream.as_bytes().chunks(step));
            assert_eq!((relayed.verdict, relayed.progress.completion), (Err(Fault::EventTooLarge), 1));
        }
    }
}

#[test]
fn nesting_and_counts_of_any_size_are_survived() {
    let stream = delta(0, "a", Some("stop"), 7).replace(":7", ":99999999999999999999") + DONE;
    let relayed = relay(PLAIN, &stream);
    assert_eq!((relayed.verdict, relayed.progress.completion), (Ok(()), u32::MAX));
    let deep = format!("\"last\":{}{}", "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(relay(PLAIN, &stream.replace("\"last\":null", &deep)).verdict, Err(Fault::Garbled));
}
