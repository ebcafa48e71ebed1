use serde_json::json;

use super::{engine, engine_metric, wait_engine_idle};
use crate::measuring::{command, read_json};

#[test]
#[ignore = "needs vLLM"]
fn prompts_and_replies_have_their_planned_length_by_the_engines_own_count() {
    let dir = tempfile::tempdir().unwrap();
    let counted = || ["vllm:prompt_tokens_total", "vllm:generation_tokens_total"].map(engine_metric);
    for (flags, prompt, cached) in [
        ("--prompt-tokens 77", 4 * 77, None),
        ("--prompt-tokens 1 --endpoint completions --no-stream", 4, Some(0)),
        ("--prompt-tokens 50 --prefix-tokens 100 --endpoint completions", 4 * 150, Some(3 * 96)),
        ("--prompt-tokens 60 --turns 2", 2 * (60 + 125), None),
    ] {
        wait_engine_idle();
        let before = counted();
        let line = "--requests 4 --concurrency 1 --output-tokens 5 --json report.json";
        command(dir.path(), &format!("loadgen --url {} {line} {flags}", engine().url())).ok();
        let (after, report) = (counted(), read_json(dir.path().join("report.json")));
        assert_eq!([after[0] - before[0], after[1] - before[1]], [f64::from(prompt), 20.0], "{flags}");
        assert_eq!(json!([report["tokens"]["prompt"], report["tokens"]["completion"]]), json!([prompt, 20]));
        assert!(cached.is_none_or(|cached| report["tokens"]["cached"] == cached), "{report}");
        assert_eq!(json!([report["simulated"], report["lengths"]["exact"]]), json!([false, true]));
    }
}
