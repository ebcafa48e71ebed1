//! A timing profile behind the HTTP routes.

use saltgate_core::timing::{Timing, Work};
use saltgate_sim::Config;
use serde_json::json;

use crate::client::{Reply, Sim, streamed};

fn small() -> Sim {
    let cost_ms = Work { step: 2.0, ..Work::default() };
    let timing = Timing { kv_tokens: 1024, max_model_len: 1024, cost_ms, ..Timing::h100() };
    Sim::with(Config { timing: Some(timing), ..Config::default() })
}

fn metric(sim: &Sim, name: &str) -> f64 {
    let text = sim.call("GET /metrics").body;
    text.lines().find(|line| line.starts_with(name)).unwrap().rsplit_once(' ').unwrap().1.parse().unwrap()
}

#[test]
fn replies_that_outgrow_the_cache_are_preempted_and_still_arrive_whole() {
    let sim = small();
    let begin = |word: &str| {
        let body =
            streamed(json!({"prompt": word.repeat(100).trim(), "max_tokens": 700, "ignore_eos": true}));
        sim.begin("POST /v1/completions", "", &body.to_string())
    };
    for stream in [begin("one "), begin("two "), begin("six ")] {
        let events = Reply::read(stream).events();
        assert_eq!(events[events.len() - 2]["usage"]["completion_tokens"], 700);
    }
    assert!(metric(&sim, "vllm:num_preemptions_total") >= 1.0);
    assert_eq!(metric(&sim, "vllm:kv_cache_usage_perc"), 0.0);
    assert_eq!(sim.call("GET /sim/profile").json()["calibrated"], false);
}

#[test]
fn a_prefix_is_kept_for_its_own_salt() {
    let sim = small();
    let cached = ["a", "b", "a"].map(|salt| {
        let body = json!({"prompt": "word ".repeat(70).trim(), "max_tokens": 1, "cache_salt": salt});
        sim.post("/v1/completions", &body).json()["usage"]["prompt_tokens_details"]["cached_tokens"].take()
    });
    assert_eq!(json!(cached), json!([0, 0, 64]));
}
