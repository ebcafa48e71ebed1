#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| saltgate_net::sync::properties::check(input));
