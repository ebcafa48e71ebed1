use serde_json::json;
use tempfile::tempdir;

use super::command;

#[test]
fn nominal_constants_as_flags_give_the_worked_figures() {
    let dir = tempdir().unwrap();
    let nominal =
        "capacity --json --gpu h100-80gb --gpu-memory-gib 80GB --reserve-gib 4GB --kv-heads 8 --head-dim 128";
    let sequences = [
        "--layers 36 --weights-gib 16.4GB",
        "--layers 36 --weights-gib 16.4GB --kv-dtype fp8",
        "--layers 80 --weights-gib 141.1GB --tp 2",
        "--layers 80 --weights-gib 141.1GB --tp 4",
        "--layers 80 --weights-gib 141.1GB --tp 4 --max-model-len 32768",
    ]
    .map(|flags| command(dir.path(), &format!("{nominal} {flags}")).json()["max_sequences"].take());
    assert_eq!(json!(sequences), json!([44, 88, 0, 51, 12]));
}

#[test]
fn a_config_gives_the_arithmetic_a_fleet_and_a_profile_that_can_be_simulated() {
    let dir = tempdir().unwrap();
    let config = json!({"model_type": "llama", "num_hidden_layers": 32, "num_attention_heads": 32,
        "num_key_value_heads": 8, "hidden_size": 4096, "vocab_size": 128_256});
    std::fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
    let line = "capacity --config config.json --gpu h100-80gb --tp 2 --timing-profile timing.json \
        --demand-tokens-per-s 6500 --replica-tokens-per-s 1000 --gpu-hour-cost 2.5";
    assert!(command(dir.path(), line).error().contains("give --weights-gib"));
    let text = command(dir.path(), &format!("{line} --weights-gib 14.96")).ok();
    for step in ["2 (K, V) × 4 heads (of 8) × 128 × 32 layers × 2 B = 65536 B", "13 × 2 = 26", "65 an hour"]
    {
        assert!(text.contains(step), "{step} in {text}");
    }
    let line = "bench --simulate timing.json --max-concurrency 1 --min-requests 1 --no-kv-probe --demand-tokens-per-s 1";
    assert!(command(dir.path(), line).ok().contains("2 × 2 = 4"), "the profile's GPUs are a replica's");
    let text = command(dir.path(), "loadgen --simulate timing.json --rate 5").ok();
    assert!(text.contains("100 succeeded") && text.contains("SIMULATED, with uncalibrated timing"), "{text}");
}
