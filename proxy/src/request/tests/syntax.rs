//! The scanner beside `serde_json`.

use proptest::{prelude::*, test_runner::RngSeed};
use saltgate_core::catalog::Endpoint::Chat;
use serde_json::Value;

use super::{forwarded, parse};
use crate::{
    json::{MAX_DEPTH, Scanner},
    request::Request,
};

const RICH: &str = r#"{"model":"m","stream":true,"stream_options":{"include_usage":true},"stop":["a"],"n":2,
    "logit_bias":{"1":-1.5e1},"chat_template_kwargs":{"a":[1]},"metadata":{"a":"\ud83d\ude42"},"messages":[
    {"role":"user","content":[{"type":"text","text":"é\n"}]},
    {"role":"assistant","audio":null,"tool_calls":[{"id":"1","function":{"name":"a","arguments":"{}"}}]}],
    "tools":[{"type":"function","function":{"name":"a","parameters":{"b":[0,{"c":false}]}}}]}"#;

const PIECES: &[&str] = &[
    "{", "}", "[", "]", ",", ":", "\"", "\"a\"", "\\", "\\u", "\\\"", "d83d", "\\ude42", "0041", "0", "1",
    "-", "+", ".", "e", "E", "999", "true", "false", "null", "NaN", " ", "\n", "\0", "\u{c}", "é", "/",
];

fn with_metadata(json: &str) -> String {
    format!(r#"{{"model":"m","messages":[{{"role":"user"}}],"metadata":{{"a":{json}}}}}"#)
}

#[test]
fn malformed_json_is_refused_with_its_cause() {
    let deep = "[".repeat(1_000_000);
    for (json, cause) in [
        ("\"\\ud83d\"", "half of a surrogate pair"),
        ("\"\\ude42\\ud83d\"", "half of a surrogate pair"),
        ("\"\\x41\"", "invalid escape"),
        ("\"a\nb\"", "control character"),
        ("1e999", "out of range"),
        ("1.", "malformed"),
        ("01", "expected `,` or `}`"),
        ("NaN", "expected a value"),
        ("[1,]", "expected a value"),
        ("1}} {", "more after the object"),
        (&deep, "nested more than 100 deep"),
    ] {
        let refusal = parse(Chat, &with_metadata(json)).unwrap_err();
        assert!(refusal.status() == 400 && refusal.to_string().contains(cause), "{cause}: {refusal}");
    }
    for (bytes, cause) in
        [(&b""[..], "JSON object"), (b"[]", "JSON object"), (b"{\"\xff\"", "UTF-8 at byte 2")]
    {
        assert!(Request::parse(Chat, bytes.into()).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn the_deepest_data_allowed_can_still_be_counted() {
    let nested = format!("{}1{}", "{\"a\":".repeat(MAX_DEPTH), "}".repeat(MAX_DEPTH));
    let text = RICH.replace(r#"{"b":[0,{"c":false}]}"#, &nested);
    let count = parse(Chat, &text).unwrap().count(&saltgate_tokens::Tokenizer::simulated()).unwrap();
    assert!(count.total > MAX_DEPTH as u64);
}

#[test]
fn a_body_cut_short_anywhere_is_refused() {
    assert!(parse(Chat, &RICH).is_ok());
    for end in 0..RICH.len() {
        assert_eq!(Request::parse(Chat, RICH.as_bytes()[..end].into()).unwrap_err().status(), 400);
    }
}

#[test]
fn no_damage_to_a_body_lets_malformed_json_in_or_out() {
    for (at, old) in RICH.char_indices() {
        for piece in PIECES.iter().chain(&[""]) {
            for rest in [at, at + old.len_utf8()] {
                let text = format!("{}{piece}{}", &RICH[..at], &RICH[rest..]);
                let Ok(request) = parse(Chat, &text) else { continue };
                assert!(serde_json::from_str::<Value>(&text).is_ok(), "{text}");
                assert!(serde_json::from_str::<Value>(&forwarded(&request)).is_ok(), "{text}");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_scanner_accepts_exactly_what_serde_json_does(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 1..7),
        around in prop::sample::select(&[("", ""), ("\"", "\""), ("[", "]"), ("{\"a\"", "}")][..]),
    ) {
        let text = format!("{}{}{}", around.0, pieces.concat(), around.1);
        let mut scanner = Scanner::new(&text);
        let accepted = scanner.value().is_ok() && scanner.finish().is_ok();
        prop_assert_eq!(accepted, serde_json::from_str::<Value>(&text).is_ok(), "{}", text);
    }
}
