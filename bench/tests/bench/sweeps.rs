use std::ops::ControlFlow::{Break, Continue};
use std::sync::LazyLock;

use saltgate_bench::capacity::{Model, Prediction};
use saltgate_bench::sweep::{self, Demand, Event, Load, Run, Settings};
use saltgate_bench::{Margins, Subject, Virtual};
use saltgate_core::kv::{Attention, Gpu, KvDtype, Launch, Shape};
use saltgate_core::timing::{Timing, Work};
use saltgate_loadgen::{Arrivals, Plan, Workload};

const KV_TOKENS: u64 = 4096;

/// Small, so that a sweep is quick. Its cache holds 25 of the workload's requests.
fn engine() -> Timing {
    let cost_ms = Work {
        step: 10.0,
        prefill_token: 0.05,
        decode_token: 0.5,
        context_token: 1e-3,
        attention_pair: 1e-4,
    };
    Timing {
        kv_tokens: KV_TOKENS,
        max_model_len: 1024,
        max_num_batched_tokens: 2048,
        cost_ms,
        ..Timing::h100()
    }
}

/// Of a model whose token takes 1 MiB.
fn prediction(kv_tokens: u64) -> Prediction {
    let attention = Attention::Grouped { kv_heads: 32, head_dim: 128 };
    let shape = Shape {
        layers: 64,
        attention,
        heads: None,
        vocabulary: None,
        weights_gib: 1.0,
        active_parameters: None,
    };
    let launch = Launch {
        gpu_memory_gib: 80.0,
        tensor_parallel: 1,
        pipeline_parallel: 1,
        kv_dtype: KvDtype::Auto,
        utilization: 0.9,
        max_model_len: 1024,
        reserve_gib: None,
        kv_cache_gib: Some(kv_tokens as f64 / 1024.0),
    };
    let model = Model {
        name: "<b>small</b>".into(),
        shape,
        context_tokens: None,
        kv_dtype: KvDtype::Auto,
        caveats: Vec::new(),
    };
    Prediction::new(model, &Gpu::H100, launch).unwrap()
}

fn settings(subject: &Virtual) -> Settings {
    let workload = Workload { prompt_tokens: 128.into(), output_tokens: 32.into(), ..Workload::default() };
    Settings {
        plan: Plan { workload, seed: 1, ..Plan::new(subject.server()) },
        slo: "ttft=400,tpot=25".parse().unwrap(),
        attainment: 0.95,
        repeats: 2,
        least_requests: 24,
        max_concurrency: 4096,
        probe_ceiling: true,
        prediction: Some(prediction(KV_TOKENS)),
        demand: Some(Demand::RequestsPerS(100.0)),
        gpus_per_replica: Some(2),
        margins: Margins { gpu_hour_cost: "2.5".parse().ok(), ..Margins::default() },
    }
}

fn sweep(timing: Timing, change: impl FnOnce(&mut Settings)) -> Run {
    let subject = Virtual(timing);
    let mut settings = settings(&subject);
    change(&mut settings);
    sweep::run(&subject, &settings, &mut |_| Continue(())).unwrap()
}

static USUAL: LazyLock<Run> = LazyLock::new(|| sweep(engine(), |_| ()));

#[test]
fn the_largest_load_within_the_slo_is_the_one_that_the_costs_give() {
    // Each client adds 0.5 ms to a step, 0.144 ms for its context and a 32nd of its 7.2 ms prefill: 17 make 24.8 ms.
    let profile = USUAL.serving_profile.unwrap();
    assert!((16..=18).contains(&profile.engine.max_num_seqs) && profile.simulated, "{profile:?}");
    let is_within =
        |clients| USUAL.steps.iter().find(|step| step.load == Load::Clients(clients)).unwrap().within_slo;
    assert_eq!([16, 20].map(is_within), [true, false]);
    let rate = USUAL.sustained.unwrap().requests_per_s;
    assert!((8.0..22.0).contains(&rate), "{rate}");
    assert!(USUAL.steps.iter().all(|step| step.cache_hit_rate == Some(0.0)), "prompts were not fresh");
    let fleet = USUAL.fleet.unwrap();
    assert_eq!(fleet.gpus, 2 * ((120.0 / (rate * 0.65)).ceil() as u64 + 1));
    assert_eq!(USUAL.failure(), None);
}

#[test]
fn the_ceiling_behaves_as_it_is_reported_and_a_far_prediction_fails_the_gate() {
    let (reported, behaved) = (USUAL.ceiling.reported_tokens, USUAL.ceiling.behaved_tokens().unwrap());
    assert!(reported == Some(KV_TOKENS) && (KV_TOKENS * 9 / 10..=KV_TOKENS).contains(&behaved), "{behaved}");
    assert!(USUAL.gate.unwrap().passed && USUAL.ceiling.probe.unwrap().preemptions > 0);
    for predicted in [3000, 5000] {
        let run = sweep(engine(), |settings| {
            (settings.prediction, settings.max_concurrency) = (Some(prediction(predicted)), 1);
        });
        assert!(run.failure().unwrap().contains("the gate is 20%"), "{:?}", run.gate);
    }
}

#[test]
fn the_fit_finds_the_engines_costs_again() {
    let fitted = &USUAL.timing.as_ref().unwrap().profile;
    for (found, real) in fitted.cost_ms.parts().into_iter().zip(engine().cost_ms.parts()) {
        assert!((found / real - 1.0).abs() < 0.02, "{fitted:?}");
    }
    assert!(!fitted.calibrated, "a simulator calibrates nothing");
}

#[test]
fn a_limit_on_sequences_is_not_taken_for_the_caches() {
    let run = sweep(Timing { max_num_seqs: 2, ..engine() }, |_| ());
    assert_eq!((run.ceiling.behaved_tokens(), run.serving_profile.unwrap().engine.max_num_seqs), (None, 2));
    assert!(run.notes.iter().any(|note| note.contains("at most 2 sequences")), "{:?}", run.notes);
}

#[test]
fn the_sustained_rate_holds_over_a_long_run_and_a_higher_one_was_seen_to_miss() {
    let (subject, sustained) = (Virtual(engine()), USUAL.sustained.unwrap());
    let (settings, rate) = (settings(&subject), sustained.requests_per_s);
    let plan = Plan {
        arrivals: Arrivals::Poisson { rate },
        concurrency: 10_000,
        requests: Some(10_000),
        slo: Some(settings.slo),
        ..settings.plan
    };
    let share = subject.run(&plan, &mut |_, _, _| Continue(())).unwrap().goodput.unwrap().share;
    assert!(
        share >= 0.95 && sustained.missed_at_requests_per_s.unwrap() < rate * 1.05,
        "{share}, {sustained:?}"
    );
}

#[test]
fn what_a_fleet_leaves_out_or_assumes_is_said() {
    let run = sweep(engine(), |settings| {
        settings.plan.workload.prompt_tokens = "893..1092".parse().unwrap();
        (settings.gpus_per_replica, settings.max_concurrency) = (None, 1);
        settings.slo = "latency=60000".parse().unwrap();
    });
    assert!((0.4..0.6).contains(&run.too_long_share), "{}", run.too_long_share);
    for text in ["too long for the context", "1 GPU a replica"] {
        assert!(run.notes.iter().any(|note| note.contains(text)), "{:?}", run.notes);
    }
}

#[test]
fn an_slo_that_nothing_meets_plans_no_fleet() {
    let run = sweep(engine(), |settings| settings.slo = "tpot=5".parse().unwrap());
    assert!(run.fleet.is_none() && run.serving_profile.is_none());
    assert!(run.failure().unwrap().starts_with("no load met"));
}

#[test]
fn an_interrupted_sweep_keeps_its_steps_and_advises_nothing() {
    let subject = Virtual(engine());
    let run = sweep::run(&subject, &settings(&subject), &mut |event| match event {
        Event::Measured(step) if step.load == Load::Clients(2) => Break(()),
        _ => Continue(()),
    });
    let run = run.unwrap();
    assert!(run.interrupted && run.steps.len() == 2 && run.serving_profile.is_none() && run.fleet.is_none());
}

#[test]
fn a_saved_run_compares_with_another_and_names_stay_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, serde_json::to_string(&*USUAL).unwrap()).unwrap();
    let larger = sweep(Timing { kv_tokens: 2 * KV_TOKENS, ..engine() }, |settings| settings.repeats = 1);
    let page = saltgate_bench::compare([("<script>", &Run::read(file.path()).unwrap()), ("b", &larger)]);
    let text = page.to_string();
    let line = text.lines().find(|line| line.contains("KV tokens, reported")).unwrap();
    assert_eq!(line.split_whitespace().skip(3).collect::<Vec<_>>(), ["4096", "8192", "+100.0%"]);
    for html in [page.html().unwrap(), USUAL.page().html().unwrap()] {
        assert!(html.contains("<svg") && html.contains("SIMULATED"));
        assert!(!["<script", "<b>", "src=", "href="].iter().any(|text| html.contains(text)));
    }
    std::fs::write(&file, r#"{"version": 2}"#).unwrap();
    assert!(Run::read(file.path()).unwrap_err().to_string().contains("newer version"));
}
