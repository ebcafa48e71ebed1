//! `up` in front of engines that it does not run.

use saltgate_sim::{Config, MODEL};

use super::*;

#[test]
fn engines_that_serve_one_name_form_one_pool_and_replace_the_simulator() {
    let dir = prepared_dir();
    let up = Up::start(dir.path(), &[]);
    assert_eq!(up.model_names(), [MODEL]);
    up.stop(Signal::SIGTERM);

    let (odd, plain) = ("it's $(a) `model`", "org/plain");
    let sims = [(odd, 4096), (odd, 2048), (plain, 8192)].map(|(model, context_tokens)| {
        Sim::start(Config { model: model.into(), context_tokens, ..Sim::config() })
    });
    sims[2].fault(json!({"kind": "slow_prefill", "ms": 150}));
    let urls = [sims[0].url(), sims[1].url() + "/v1/", sims[2].url()];
    let mut up = Up::start(dir.path(), &["--engine", &urls[0], "--engine", &urls[1], "--engine", &urls[2]]);
    up.chat(0, plain);
    assert_eq!(up.paste()["model"], odd);
    assert_eq!(up.model_names(), [odd, plain]);
    let engines_of = |up: &Up, model| {
        let pool = up.admin().pool(&up.admin().model(model).unwrap().pool).unwrap();
        pool.engines.into_iter().map(|engine| engine.url).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(engines_of(&up, odd), [sims[0].url(), sims[1].url()].into());
    assert_eq!(up.admin().model(odd).unwrap().context_tokens, 2048);

    let by_hand = Sim::start(Config { model: odd.into(), ..Sim::config() });
    up.admin().add_engine(&up.admin().model(odd).unwrap().pool, &by_hand.url()).unwrap();
    up.stop(Signal::SIGTERM);
    let up = Up::start(dir.path(), &["--engine", &urls[0]]);
    assert_eq!(engines_of(&up, odd), [sims[0].url(), by_hand.url()].into());
    assert_eq!(up.admin().model(odd).unwrap().context_tokens, 4096);

    let lowered = serde_json::from_value(json!({"context_tokens": 2000})).unwrap();
    let pool = up.admin().change_model(odd, &lowered).unwrap().value.pool;
    up.admin().set_draining(&pool, &urls[0], true).unwrap();
    up.stop(Signal::SIGTERM);
    let up = Up::start(dir.path(), &["--engine", &urls[0]]);
    assert_eq!(up.admin().model(odd).unwrap().context_tokens, 2000);
    assert_eq!(up.admin().pool(&pool).unwrap().engines.iter().filter(|engine| engine.draining).count(), 1);
}

#[test]
fn an_engine_that_fails_its_proof_is_named_and_waited_for() {
    let (dir, sim) = (prepared_dir(), Sim::start(Sim::config()));
    sim.fault(json!({"kind": "no_token_details"}));
    let mut up = Up::spawn(dir.path(), &["--engine", &sim.url()]);
    up.process.wait_for_line("no engine is fit to serve");
    assert!(up.process.log().contains("--enable-prompt-tokens-details"));
    assert!(!up.stack_file.exists());

    sim.restart();
    assert_eq!(up.paste()["model"], MODEL);
}

#[test]
fn a_model_is_mirrored_and_launched_for_the_first_tenant_and_starts_again_without_its_source() {
    let (dir, shelf) = (prepared_dir(), Shelf::new());
    shelf.write("tiny/config.json", r#"{"max_position_embeddings": 2048}"#);
    let source = shelf.text("tiny");
    let args = ["--model", &source, "--hardware", "simulator"];
    assert_has(&run(up_command(dir.path(), &args)).error(), "is \"unknown\"");

    let mut up = Up::start(dir.path(), &[&args[..], &["--accept-licence", "mit"]].concat());
    assert_eq!(up.paste()["model"], "tiny");
    assert_eq!(up.admin().model("tiny").unwrap().context_tokens, 2048);
    ["single-operator", "staging, for test tenants"]
        .iter()
        .for_each(|words| assert_has(&up.process.log(), words));
    let engine = up.admin().pool("tiny").unwrap().fleet.unwrap().replicas[0].pid.unwrap();
    up.stop(Signal::SIGTERM);
    assert!(!is_alive(engine));

    fs::remove_file(shelf.path("tiny/config.json")).unwrap();
    fs::remove_dir_all(dir.path().join("mirror")).unwrap();
    Up::start(dir.path(), &args).chat(0, "tiny");
}
