//! Each check, on the fuzzer's seeds and on random damage to them. The seed of the randomness is fixed.

use std::{fs, path::Path};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

const PIECES: &[&[u8]] = &[
    b"",
    b"\r",
    b"\n",
    b"\r\n",
    b"\n\n",
    b"\ndata:",
    b"\"",
    b"\\",
    b"\\u0061",
    b"\\ud83d",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b";",
    b" ",
    b"\t",
    b"0",
    b"1",
    b"f",
    b"-",
    b".5",
    b"e999",
    b"4294967296",
    b"null",
    b"\xff",
    b"\"usage\":null,",
    b"\"error\":{},",
    b"\"index\":1,",
    b"\"choices\":[],",
    b"\"cache_salt\":\"x\",",
    b"\"n\":2,",
];

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(target);
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.into_iter().map(|file| fs::read(file).unwrap()).collect()
}

/// The first `free` bytes of an input are the check's own choices.
fn damaged(target: &str, free: usize) -> impl Strategy<Value = Vec<u8>> + use<> {
    let damage = prop::collection::vec((any::<Index>(), 0..3usize, prop::sample::select(PIECES)), 0..4);
    let choices = prop::collection::vec(any::<u8>(), free);
    (prop::sample::select(seeds(target)), damage, choices).prop_map(move |(mut input, damage, choices)| {
        for (at, cut, piece) in damage {
            let at = at.index(input.len());
            input.splice(at..input.len().min(at + cut), piece.iter().copied());
        }
        input.splice(..free, choices);
        input
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn any_request_is_refused_or_reaches_the_engine_as_the_gateway_wrote_it(input in damaged("request", 0)) {
        super::request(&input);
    }

    #[test]
    fn any_reply_has_the_same_content_however_it_is_read(input in damaged("chunked", 2)) {
        super::chunked(&input);
    }

    #[test]
    fn any_stream_is_relayed_and_counted_as_a_plain_reading_says(input in damaged("events", 3)) {
        super::events(&input);
    }
}

#[test]
fn each_seed_stream_agrees_in_reads_of_every_size() {
    for mut input in seeds("events") {
        for step in 0..=u8::MAX {
            input[..3].fill(step);
            super::events(&input);
        }
    }
}
