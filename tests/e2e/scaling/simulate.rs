use std::fs;

use saltgate_core::timing::Timing;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn on_a_burst_the_policy_beats_the_naive_law_and_costs_less_than_the_peak() {
    let shelf = Shelf::new();
    // A replica serves about 0.8 of these a second.
    let timing = Timing { max_num_seqs: 1, kv_tokens: 16_384, ..Timing::h100() };
    let rows = (0..3_600).flat_map(|second| {
        let count = if (300..1_500).contains(&second) { 3 } else { usize::from(second % 2 == 0) };
        (0..count).map(move |nth| {
            format!(
                "{}\n",
                json!({"timestamp": second * 1_000 + nth * 333, "input_length": 64, "output_length": 200})
            )
        })
    });
    let (trace, profile) = (
        shelf.write("trace.jsonl", String::from_iter(rows)),
        shelf.write("timing.json", json!(timing).to_string()),
    );
    let simulate = |policy: &str| {
        let (json, html) = (shelf.text("replay.json"), shelf.text("replay.html"));
        run(saltgate(&[
            "scale",
            "simulate",
            "--trace",
            &trace,
            "--profile",
            &profile,
            "--policy",
            policy,
            "--json",
            &json,
            "--html",
            &html,
        ]))
    };
    assert_has(&simulate(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/modelpool.yaml")).ok(), "(simulated)");
    let replay: Value = serde_json::from_slice(&fs::read(shelf.path("replay.json")).unwrap()).unwrap();
    let figures = |name: &str| [0, 1, 2].map(|law| replay["outcomes"][law][name].as_f64().unwrap());
    let [[damped_slo, naive_slo, fixed_slo], [damped_hours, _, fixed_hours]] =
        ["slo_attainment", "gpu_hours"].map(figures);
    assert!(
        fixed_slo == 1.0 && damped_slo > 0.85 && naive_slo < 0.75 && damped_hours < fixed_hours,
        "{:?}",
        ["slo_attainment", "gpu_hours"].map(figures)
    );
    let [[damped_turns, naive_turns, _], [damped_orders, naive_orders, _]] =
        ["direction_changes", "provisions"].map(figures);
    assert!(
        (damped_turns, damped_orders) == (2.0, 7.0) && naive_turns >= 6.0 && naive_orders >= 21.0,
        "{:?}",
        ["direction_changes", "provisions"].map(figures)
    );
    assert_eq!(fs::read_to_string(shelf.path("replay.html")).unwrap().matches("<svg").count(), 3);

    let typo = shelf.write("policy.yaml", "replicas: {min: 1, max: 4}\nscaling: {maxSteps: 1}\n");
    assert_has(&simulate(&typo).error(), "unknown field `maxSteps`");
}
