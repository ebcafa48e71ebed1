use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;
use tempfile::tempdir;

use super::{command, read_json};
use crate::harness::*;

/// The script's GPU branch, with stand-ins for `nvidia-smi` and `vllm`. The sweep itself is over real sockets.
#[test]
fn the_gpu_script_launches_an_engine_sweeps_it_and_keeps_the_reports() {
    let (dir, saltgate) = (tempdir().unwrap(), env!("CARGO_BIN_EXE_saltgate"));
    let profile = json!({"format": 1, "calibrated": false, "origin": "a test", "kv_tokens": 4096,
        "max_model_len": 1024, "max_num_seqs": 64, "max_num_batched_tokens": 2048,
        "cost_ms": {"step": 8, "prefill_token": 0, "decode_token": 1, "context_token": 0, "attention_pair": 0}});
    for (name, text) in [
        ("engine.json", profile.to_string()),
        ("nvidia-smi", "#!/bin/sh\necho 'NVIDIA H100 80GB HBM3, 81559'".to_owned()),
        (
            "vllm",
            format!("#!/bin/bash\nexec {saltgate} sim --profile engine.json --listen 127.0.0.1:${{!#}}"),
        ),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
        fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let flags = "--layers 64 --kv-heads 64 --head-dim 128 --weights-gib 1 --kv-cache-gib 4 --prompt-tokens 64 \
        --output-tokens 4 --slo ttft=60000 --repeats 1 --min-requests 2 --max-concurrency 4 \
        --demand-requests-per-s 1000 --gpu-hour-cost 2";
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/bench-gpu"));
    script.arg(saltgate).args(flags.split_whitespace()).current_dir(&dir).env_remove("ENGINE_URL");
    let path = format!("{}:{}", dir.path().display(), std::env::var("PATH").unwrap());
    script.envs([
        ("PATH", &*path),
        ("ENGINE", ""),
        ("MODEL", "org/model"),
        ("TP", "2"),
        ("REPORT_DIR", "out"),
    ]);
    let text = run(script).ok();
    assert!(text.contains("PASSED") && text.contains("per million output tokens"), "{text}");

    let out = dir.path().join("out");
    assert!(
        fs::read_to_string(out.join("launch.txt"))
            .unwrap()
            .contains("serve org/model --tensor-parallel-size 2")
    );
    let run = read_json(out.join("run.json"));
    assert_eq!(
        json!([
            run["prediction"]["gpu"],
            run["ceiling"]["predicted_tokens"],
            run["ceiling"]["reported_tokens"]
        ]),
        json!(["h100-80gb", 4096, 4096])
    );
    assert_eq!(json!([run["simulated"], run["fleet"]["gpus_per_replica"]]), json!([true, 2]));
    assert_eq!(read_json(out.join("serving-profile.json")), run["serving_profile"]);
    command(&out, "loadgen --simulate timing-profile.json").ok();
    assert!(command(&out, "bench compare run.json run.json").ok().contains("+0.0%"));
    assert!(
        command(&out, "bench compare run.json serving-profile.json").error().contains("serving-profile.json")
    );
}
