//! What holds for any bytes on the sync link. The tests and the fuzzer both call [`check`].

use bytes::BytesMut;
use saltgate_core::sync::{Down, Envelope, Greeting, Hello, MAX_HELLO_BYTES, Up};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::codec::Decoder;

use super::{codec, encode};

/// Nothing panics, frames do not depend on how the bytes arrive, and a message that was read is written
/// so that it reads the same again.
pub fn check(input: &[u8]) {
    assert_eq!(frames(input, 1), frames(input, usize::MAX));
    is_stable::<Hello>(input);
    is_stable::<Greeting>(input);
    is_stable::<Envelope<Up>>(input);
    is_stable::<Envelope<Down>>(input);
}

fn frames(input: &[u8], step: usize) -> Vec<BytesMut> {
    let (mut codec, mut buffer, mut frames) = (codec(MAX_HELLO_BYTES), BytesMut::new(), Vec::new());
    for read in input.chunks(step) {
        buffer.extend_from_slice(read);
        while let Some(frame) = codec.decode(&mut buffer).transpose() {
            let Ok(frame) = frame else { return frames };
            frames.push(frame);
        }
    }
    frames
}

fn is_stable<T: Serialize + DeserializeOwned>(json: &[u8]) {
    let Ok(message) = serde_json::from_slice::<T>(json) else { return };
    let written = encode(&message).unwrap();
    assert_eq!(encode(&serde_json::from_slice::<T>(&written).unwrap()).unwrap(), written);
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    /// Each kind of message, as version 1 writes it.
    const VERSION_1: &str = include_str!("version-1.jsonl");

    /// Whether `now` has all that `then` had. A field that an older peer does not know does it no harm.
    fn covers(now: &Value, then: &Value) -> bool {
        match (now, then) {
            (Value::Object(now), Value::Object(then)) => {
                then.iter().all(|(name, then)| now.get(name).is_some_and(|now| covers(now, then)))
            }
            (Value::Array(now), Value::Array(then)) => {
                now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
            }
            _ => now == then,
        }
    }

    #[test]
    fn every_message_of_version_1_is_still_read_and_written() {
        fn rewritten<T: Serialize + DeserializeOwned>(line: &str) -> Option<Value> {
            serde_json::to_value(serde_json::from_str::<T>(line).ok()?).ok()
        }
        let kinds = [
            rewritten::<Hello>,
            rewritten::<Greeting>,
            rewritten::<Envelope<Up>>,
            rewritten::<Envelope<Down>>,
        ];
        assert!(VERSION_1.lines().count() >= 17);
        for line in VERSION_1.lines() {
            let now = kinds.iter().find_map(|kind| kind(line)).unwrap_or_else(|| panic!("{line}"));
            assert!(covers(&now, &serde_json::from_str(line).unwrap()), "{line}\n{now}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_message_is_refused_or_stable(
            line in prop::sample::select(Vec::from_iter(VERSION_1.lines())),
            (at, cut) in (any::<Index>(), 0..3usize),
            patch in r#"[-0-9e."]{0,3}|9{18,42}|null|[{}\[\],:\\]"#,
        ) {
            let (mut json, at) = (line.as_bytes().to_vec(), at.index(line.len()));
            json.splice(at..line.len().min(at + cut), patch.bytes());
            check(&json);
            check(&[&(json.len() as u32 - cut as u32).to_be_bytes(), &json[..], &json[..]].concat());
        }
    }
}
