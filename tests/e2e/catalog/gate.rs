//! Each check of the gate, against a simulated engine with the defect that it is there for.

use saltgate_admin::{Check, Check::*, Grade};
use saltgate_core::{catalog::State, timing::Timing};

use super::*;

const NAME: &str = "candidate";

/// A model to which every check applies, in staging on a sound engine.
struct Rig {
    stack: Stack,
    shelf: Shelf,
    engine: Sim,
    reference: Sim,
}

impl Rig {
    fn start() -> Self {
        let timing = Timing { max_num_seqs: 4, ..Timing::h100() };
        let engine =
            Sim::start(saltgate_sim::Config { model: NAME.into(), timing: Some(timing), ..Sim::config() });
        let rig =
            Self { stack: Stack::start(), shelf: Shelf::new(), engine, reference: Sim::start(Sim::config()) };
        rig.stage(json!({}));
        rig.break_with(&[]);
        rig
    }

    fn stage(&self, fields: Value) -> Output {
        let profile = json!({
            "quantization": "fp8", "kernels": ["deep_gemm"], "toolCallParser": "hermes", "reasoningParser": "qwen3",
            "speculativeConfig": {"method": "ngram", "numSpeculativeTokens": 3},
        });
        let model = self
            .shelf
            .entry(NAME, json!({"capabilities": ["tools", "reasoning"], "profiles": {"simulator": profile}}));
        let pool = json!({"hardware": "simulator", "engines": [self.engine.url()]});
        self.stack.apply(json!({"pools": {NAME: pool}, "models": {NAME: merged(model, fields)}}))
    }

    /// A defect comes first, and so takes the place of the sound behaviour of its kind.
    fn break_with(&self, defects: &[Value]) {
        self.engine.clear_faults();
        let sound = [
            json!({"kind": "think", "text": "Add the tens."}),
            json!({"kind": "speculate", "accepted_percent": 60}),
        ];
        defects.iter().chain(&sound).for_each(|fault| self.engine.fault(fault.clone()));
    }

    fn onboard_on(&self, capability: u32, package: &str, flags: &str) -> Output {
        let card = json!({"index": 0, "name": "simulated", "memory_gib": 80, "capability": capability});
        let inventory = self
            .shelf
            .write("inventory.json", json!({"format": 1, "gpus": [card], "packages": [package]}).to_string());
        self.stack.run(&format!(
            "onboard {NAME} --inventory {inventory} --reference {} {flags}",
            self.reference.url()
        ))
    }

    fn onboard(&self) -> Output {
        self.onboard_on(90, "deep-gemm", QUICK)
    }

    #[track_caller]
    fn assert_stopped(&self, output: Output, check: Check, words: &str) {
        assert_has(&output.error(), words);
        let run = self.stack.admin().gate_runs(NAME).unwrap().pop().unwrap();
        let place = Check::ALL.iter().position(|&other| other == check).unwrap();
        let grades = Vec::from_iter(run.evidence.checks.iter().map(|result| result.grade));
        let expected =
            [vec![Grade::Passed; place], vec![Grade::Failed], vec![Grade::NotRun; grades.len() - place - 1]];
        assert_eq!((run.passed, grades), (false, expected.concat()), "{:?}", run.evidence.checks);
        assert_has(&self.stack.run(&format!("model promote {NAME}")).error(), "its last run failed");
        assert_eq!(self.stack.admin().model(NAME).unwrap().state, State::Staging);
    }

    #[track_caller]
    fn assert_each_stopped(&self, defects: &[(Value, Check, &str)]) {
        for (fault, check, words) in defects {
            self.break_with(std::slice::from_ref(fault));
            self.assert_stopped(self.onboard(), *check, words);
        }
    }
}

fn ignoring(name: &str, endpoint: &str) -> Value {
    json!({"kind": "ignore_field", "name": name, "endpoint": endpoint})
}

#[test]
fn a_fault_in_the_weights_the_profile_or_the_machine_stops_a_model() {
    let rig = Rig::start();
    let part = rig.shelf.part(&rig.shelf.mirror(NAME), "model.safetensors", 0);
    flip_byte(&part);
    rig.assert_stopped(rig.onboard(), Mirror, "model.safetensors does not have its digest");
    flip_byte(&part);
    rig.assert_stopped(
        rig.onboard_on(80, "deep-gemm", QUICK),
        Quantization,
        "8.9 is needed for FP8 weights, and the cards have 8.0",
    );
    rig.assert_stopped(rig.onboard_on(90, "numpy", QUICK), Kernels, "lacks deep_gemm");

    let with = |profile| json!({"profiles": {"simulator": profile}});
    let odd =
        |name, config| json!({"revision": merged(rig.shelf.model(name, config), json!({"commit": null}))});
    for (fields, check, words) in [
        (with(json!({"maxModelLen": 4096})), LaunchShape, "the engine's context is 8192"),
        (with(json!({"toolCallParser": null})), LaunchShape, "needs a toolCallParser"),
        (
            merged(
                odd("heads", json!({"num_attention_heads": 9})),
                with(json!({"parallelism": {"tensor": 2}})),
            ),
            LaunchShape,
            "9 heads",
        ),
        (
            odd("awq", json!({"quantization_config": {"quant_method": "awq"}})),
            Quantization,
            "not the checkpoint's",
        ),
        (with(json!({"engineVersion": "0.36.0"})), EngineVersion, "the profile pins 0.36.0"),
    ] {
        rig.stage(fields).ok();
        rig.assert_stopped(rig.onboard(), check, words);
    }
}

#[test]
fn an_engine_that_the_gateway_could_not_rely_on_is_stopped() {
    Rig::start().assert_each_stopped(&[
        (json!({"kind": "ignore_salt", "endpoint": "chat"}), Salt, "/v1/chat/completions ignores cache_salt"),
        (
            json!({"kind": "ignore_salt", "endpoint": "completions"}),
            Salt,
            "/v1/completions ignores cache_salt",
        ),
        (json!({"kind": "no_token_details"}), Salt, "does not report cached tokens"),
        (ignoring("stream_options", "completions"), UsageFrames, "has no usage"),
        (ignoring("priority", "completions"), Priority, "waits behind earlier ones"),
        (ignoring("top_k", "chat"), Fields, "chat ignores `top_k`"),
        (json!({"kind": "status", "status": 400, "marker": "min_p"}), Fields, "refuses a good `min_p`"),
        (
            json!({"kind": "rename_metric", "from": "kv_cache_usage", "to": "gpu_cache_usage"}),
            Metrics,
            "lacks vllm:kv_cache_usage_perc",
        ),
    ]);
}

#[test]
fn a_model_that_is_slow_or_wrong_is_stopped() {
    let rig = Rig::start();
    let say = |marker: &str, text: &str| json!({"kind": "say", "marker": marker, "text": text});
    rig.assert_each_stopped(&[
        (json!({"kind": "logprob", "value": -0.6}), Quality, "1.105 times the reference's"),
        (
            say("Oslo", r#"<tool_call>{"name": "get_weather"}</tool_call>"#),
            ToolCalls,
            "`<tool_call` leaks into the content",
        ),
        (say("get_weather", "It is sunny."), ToolCalls, "none of 3 questions brought a call"),
        (say("17 + 25", "<think>Add the tens.</think> 42"), Reasoning, "`<think>` leaks into the content"),
        (json!({"kind": "speculate", "accepted_percent": 10}), Speculation, "10% of 1000 drafted tokens"),
    ]);
    // Only the sweep's requests have this limit.
    rig.break_with(&[json!({"kind": "slow_prefill", "ms": 60, "marker": "\"max_tokens\":4,"})]);
    rig.assert_stopped(
        rig.onboard_on(90, "deep-gemm", &QUICK.replace("30000", "50")),
        Capacity,
        "no load met the SLO",
    );
}

#[test]
fn a_sound_model_goes_live_with_its_measured_values_and_a_new_pin_needs_the_gate_again() {
    let rig = Rig::start();
    let (admin, pin) =
        (rig.stack.admin(), |version| json!({"profiles": {"simulator": {"engineVersion": version}}}));
    assert_has(&rig.stack.run(&format!("model promote {NAME}")).error(), "have not been through it");
    rig.onboard_on(90, "deep-gemm", &format!("{QUICK} --stay")).ok();
    assert_hidden(&rig.stack, &rig.stack.first, NAME);
    let evidence = admin.gate_runs(NAME).unwrap().pop().unwrap().evidence;
    assert!(
        evidence.simulated && evidence.checks.iter().all(|result| result.grade == Grade::Passed),
        "{:?}",
        evidence.checks
    );
    let measured = evidence.measured.unwrap();
    assert!(measured.engine.max_num_seqs <= 2);
    assert_eq!(admin.launches().unwrap()[0].profile.max_num_seqs, Some(measured.engine.max_num_seqs));
    assert_eq!(admin.pool(NAME).unwrap().max_waiting, measured.shed_watermark.waiting_per_replica);
    assert_eq!(rig.stage(json!({})).ok(), "No changes.\n");

    let mut thin = evidence.clone();
    thin.checks[12].grade = Grade::Skipped;
    assert_has(&admin.add_gate_run(NAME, &thin).unwrap_err().to_string(), "tool_calls applies to this model");
    rig.stage(pin("0.36.0")).ok();
    assert_has(&admin.add_gate_run(NAME, &evidence).unwrap_err().to_string(), "as it now is");
    assert_has(&rig.stack.run(&format!("model promote {NAME}")).error(), "have not been through it");

    rig.stage(pin("0.35.0")).ok();
    assert_has(&rig.onboard().ok(), "candidate is live");
    assert_eq!(admin.gate_runs(NAME).unwrap().len(), 1);
    ask(&rig.stack, &rig.stack.first, NAME).expect(200);
    assert_has(
        &rig.stage(pin("0.36.0")).error(),
        "a live one changes only to what a challenger has passed with",
    );
}

#[test]
fn the_field_matrix_has_every_field_that_the_gateway_passes_on() {
    let (page, _) = include_str!("../../../docs/fields.md").split_once("\n## Embeddings").unwrap();
    let bodies = page.split("\n## ").skip(1).map(|section| section.split("\n### ").next().unwrap());
    let passed = Vec::from_iter(
        bodies.flat_map(str::lines).filter_map(|row| row.strip_prefix("| `")?.split_once("` | pass |")),
    );
    assert!(passed.len() > 20);
    for (name, _) in passed {
        assert!(saltgate_bench::gate::FIELDS.iter().any(|(field, ..)| *field == name), "{name}");
    }
}
