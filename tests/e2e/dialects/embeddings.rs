use saltgate_core::{catalog::Endpoint, usage::Outcome};
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn embeddings_are_salted_billed_on_input_and_kept_to_their_own_pools() {
    let (stack, sim) = (Stack::start(), Sim::embedder());
    let model = stack.add_embedder(&sim.url());
    let embed =
        |client: Client, input: Value| client.post(EMBEDDINGS, &json!({"model": model, "input": input}));

    // More inputs than the tenant may have choices, and under a token limit that no output would fit.
    let tenant = stack.tenant(json!({"tpm": 201}), "1");
    let reply = embed(stack.client().with_key(&tenant.key), json!(vec!["one two"; 100])).expect(200);
    let bill = stack.bill(reply.request_id());
    assert_eq!((reply.json()["data"].as_array().unwrap().len(), reply.counts()), (100, [200, 0, 0]));
    assert_eq!(
        (bill.endpoint, bill.cost, reply.cost()),
        (Endpoint::Embeddings, money("0.000006"), money("0.000006"))
    );
    let sent: Value = serde_json::from_str(sim.requests("one two")[0]["body"].as_str().unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(sent.as_object().unwrap().keys()),
        ["input", "model", "priority", "cache_salt"]
    );

    let words = |count| json!(vec!["a"; count].join(" "));
    embed(stack.client(), words(512)).expect(200);
    assert_eq!(
        embed(stack.client(), json!(["a", words(513)])).refusal(),
        (400, "context_length_exceeded".into())
    );
    let writer = stack.key(&stack.first, json!({"scopes": ["chat"]}));
    assert_eq!(embed(stack.client().with_key(&writer.key), words(1)).status, 403);
    let misplaced = [
        (CHAT, stack.chat(json!({"model": model}))),
        (EMBEDDINGS, json!({"model": stack.model, "input": "a"})),
    ];
    for (path, body) in misplaced {
        assert_eq!(stack.client().post(path, &body).expect(400).error()["param"], "model");
    }

    sim.fault(json!({"marker": "Held", "kind": "silence_before_head"}));
    let leaver = stack.tenant(json!({}), "1");
    let open = stack
        .client()
        .with_key(&leaver.key)
        .open(EMBEDDINGS, &json!({"model": model, "input": ["Held up", "too"]}));
    sim.wait_held(1);
    open.reset();
    let bill = stack.bills(&leaver, 1).remove(0);
    assert_eq!((bill.outcome, bill.estimated, bill.prompt_tokens), (Outcome::ClientLeft, true, 3));
    assert!(stack.cli(&["isolation", "report", "--run"]).status.success());
    stack.audit().ok();
}

#[test]
fn an_embedder_with_a_prefix_cache_is_kept_out_and_doctor_names_the_flag() {
    let stack = Stack::start();
    let sim = Sim::start(saltgate_sim::Config { model: "cached".into(), embeds: true, ..Sim::config() });
    let body = json!({"model": stack.register_embedder(&sim.url()), "input": "Secret"});
    wait_until("doctor names it", || {
        stack.cli(&["doctor"]).stdout.contains("fix: start vLLM with --no-enable-prefix-caching")
    });
    assert_eq!(stack.client().post(EMBEDDINGS, &body).refusal(), (503, "no_engine".into()));
    assert!(sim.requests("Secret").is_empty());
}

#[test]
fn a_pools_class_survives_an_export_and_never_changes() {
    let (stack, sim) = (Stack::start(), Sim::embedder());
    stack.add_embedder(&sim.url());
    let (file, exported) = (stack.dir().join("catalog.yaml"), stack.cli(&["export"]).ok());
    let apply = |text: &str| {
        std::fs::write(&file, text).unwrap();
        stack.cli(&["apply", "-f", file.to_str().unwrap()])
    };
    apply(&exported).ok();
    assert_has(&apply(&exported.replace("class: embedding", "class: generation")).error(), "never changes");
}
