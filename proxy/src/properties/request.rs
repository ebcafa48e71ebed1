//! A client's bytes: the finder of a head's end, the JSON scanner and the field policy.

use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use saltgate_core::{catalog::Endpoint, salt::Salt};
use saltgate_tokens::Tokenizer;
use serde_json::{Value, json};

use super::split;
use crate::{
    json::{MAX_DEPTH, Scanner},
    request::{Request, Stamp},
    server::head::HeadFinder,
};

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(Tokenizer::simulated);

pub fn check(input: &[u8]) {
    assert_eq!(head_verdict(split(input, &[0])), head_verdict([input].into_iter()));
    let reference = serde_json::from_slice::<Value>(input).ok();
    if let Ok(text) = str::from_utf8(input) {
        let mut scanner = Scanner::new(text);
        match scanner.value().and_then(|_| scanner.finish()) {
            Ok(()) => assert!(reference.is_some()),
            Err(_) => assert!(reference.is_none() || deepest_bracket(text) > MAX_DEPTH),
        }
    }
    for endpoint in Endpoint::ALL {
        match Request::parse(endpoint, Bytes::copy_from_slice(input)) {
            Ok(request) => check_accepted(&request, reference.as_ref().expect("malformed JSON was accepted")),
            Err(refusal) => {
                assert_eq!(refusal.status(), 400);
                assert!(
                    serde_json::from_slice::<Value>(&refusal.body()).unwrap()["error"]["message"].is_string()
                );
            }
        }
    }
}

/// None while the head is not whole.
fn head_verdict<'a>(mut reads: impl Iterator<Item = &'a [u8]>) -> Option<Result<(), u16>> {
    let (mut finder, mut buffer) = (HeadFinder::default(), BytesMut::new());
    reads.find_map(|read| {
        buffer.extend_from_slice(read);
        finder
            .is_whole(&mut buffer)
            .map(|whole| whole.then_some(()))
            .map_err(|refusal| refusal.status())
            .transpose()
    })
}

/// An upper bound on the nesting, which a `Value` would understate by dropping repeated names.
fn deepest_bracket(text: &str) -> usize {
    text.matches(['[', '{']).count()
}

/// Whatever the client wrote, the engine reads the gateway's own values, and the estimate errs high.
fn check_accepted(request: &Request, sent: &Value) {
    let (salt, mut body) = (Salt::random(), Vec::new());
    request.write_upstream(&Stamp { model: "served", max_tokens: 9, salt: &salt, priority: 3 }, &mut body);
    let upstream: Value = serde_json::from_slice(&body).unwrap();
    let limit =
        if request.endpoint() == Endpoint::Completions { "max_tokens" } else { "max_completion_tokens" };
    let own = ["model", "cache_salt", "priority", limit].map(|name| upstream[name].clone());
    assert_eq!(
        json!(own),
        json!(["served", salt.expose(), 3, (request.endpoint() != Endpoint::Embeddings).then_some(9)])
    );
    assert_eq!(request.model(), sent["model"]);
    assert_eq!([request.stream(), upstream["stream"] == true], [sent["stream"] == true; 2]);
    assert_eq!(u64::from(request.n()), upstream["n"].as_u64().unwrap_or(1));
    assert_eq!(upstream["prompt"], sent["prompt"]);
    if let Ok(count) = request.count(&TOKENIZER) {
        assert!(request.estimate(&TOKENIZER).total >= count.total);
    }
}
