use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::*;

/// The names of the adapters that an engine has.
fn loaded(url: &str) -> Vec<String> {
    let listing = Client::new(url).get("/v1/models").json();
    listing["data"].as_array().unwrap()[1..]
        .iter()
        .map(|card| card["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn an_adapter_is_its_tenants_alone_outlives_an_engine_and_goes_with_the_tenant() {
    let (stack, shelf) =
        (Stack::builder().proxies(2).proxy_setting("health_interval_ms", 100).start(), Shelf::new());
    let (_fleet, owner, rival) = (stack.fleet(&[]), tester(&stack), tester(&stack));
    let create = |name: &str, tenant: &Tenant, folder: &str| {
        shelf.write(&format!("{folder}/adapter_config.json"), folder);
        let digest = shelf.mirror(folder)["revision"]["digest"].as_str().unwrap().to_owned();
        let line = format!(
            "adapter create {name} --tenant {} --base base --revision {digest} --mirror {}",
            tenant.id,
            shelf.text("mirror")
        );
        (stack.run(&line), stack.dir().join("fleet/cache/revisions").join(digest))
    };
    let catalog = |lora: Value| json!({"pools": {"base": local(2)}, "models": {"base": shelf.entry("base", json!({"profiles": {"simulator": {"lora": lora}}}))}});
    stack.apply(catalog(Value::Null)).ok();
    assert_has(&create("tuned", &owner, "first").0.error(), "needs `lora`");
    stack.apply(catalog(json!({"maxLoras": 2, "maxRank": 8}))).ok();
    let (created, files) = create("tuned", &owner, "first");
    created.ok();
    assert_has(&create("base", &rival, "second").0.error(), "already names");
    assert_has(&stack.run("model delete base").error(), "is the base of the adapter");
    assert_has(&stack.run(&format!("model set base --owner {}", rival.id)).error(), "has the adapter");
    wait_until("both engines have it", || stack.admin().adapters().unwrap()[0].loaded_on.len() == 2);
    let replicas = stack.wait_serving("base", 2);

    let reply =
        wait_for("it is served", || Some(ask(&stack, &owner, "tuned")).filter(|reply| reply.status == 200));
    assert_eq!((&reply.json()["model"], &*stack.bill(reply.request_id()).model), (&json!("tuned"), "tuned"));
    assert_eq!(stack.client().with_key(&owner.key).get("/v1/models/tuned").json()["parent"], "base");
    assert!(listed(&stack, &owner).contains(&"tuned".to_owned()));
    assert_hidden(&stack, &rival, "tuned");
    stack.run("model kill base").ok();
    assert_eq!(ask(&stack, &owner, "tuned").refusal(), (503, "model_disabled".into()));
    assert_hidden(&stack, &rival, "tuned");
    stack.run("model revive base").ok();

    stack.stop(Part::Control(0));
    replicas.iter().for_each(|replica| {
        kill(Pid::from_raw(replica.pid.unwrap().cast_signed()), Signal::SIGKILL).unwrap()
    });
    wait_until("it is gone", || ask(&stack, &owner, "tuned").status != 200);
    wait_until("it is served again", || ask(&stack, &owner, "tuned").status == 200);
    stack.restart(Part::Control(0));
    stack.wait_connected();
    stack.wait_serving("base", 2);

    stack.run(&format!("tenant close {} --reason left", owner.id)).ok();
    wait_until("it is unloaded", || replicas.iter().all(|replica| loaded(&replica.url).is_empty()));
    wait_until("its files are removed", || !files.exists());
    assert!(stack.admin().adapters().unwrap().is_empty());
}

#[test]
fn an_adapter_is_served_only_by_engines_that_have_loaded_its_very_files() {
    let shelf = Shelf::new();
    let with_lora = saltgate_sim::Config { adapter_dir: Some(shelf.path("cache")), ..Sim::config() };
    let stack =
        Stack::builder().proxy_setting("health_interval_ms", 100).sim(Sim::config()).sim(with_lora).start();
    shelf.write("cache/static/adapter_config.json", "{}");
    stack.sims[1]
        .client()
        .post("/v1/load_lora_adapter", &json!({"lora_name": "static", "lora_path": "static"}))
        .expect(200);
    for folder in ["first", "second"] {
        shelf.write(&format!("{folder}/adapter_config.json"), folder);
        let (pin, tenant) = (shelf.mirror(folder)["revision"].take(), stack.tenant(json!({}), "1"));
        stack
            .apply(
                json!({"adapters": {"tuned": {"tenant": tenant.id, "base": stack.model, "revision": pin}}}),
            )
            .ok();
        assert_eq!(ask(&stack, &tenant, "tuned").refusal(), (503, "no_engine".into()));

        let digest = pin["digest"].as_str().unwrap();
        run(saltgate(&[
            "fetch-weights",
            digest,
            "--from",
            &shelf.text("mirror"),
            "--cache",
            &shelf.text("cache"),
        ]))
        .ok();
        wait_until("it is served", || ask(&stack, &tenant, "tuned").status == 200);
        assert_eq!(
            stack.sims[1].client().get("/v1/models").json()["data"][2]["root"],
            format!("revisions/{digest}")
        );
        (0..8).for_each(|_| drop(ask(&stack, &stack.key(&tenant, json!({})), "tuned").expect(200)));
    }
    assert_eq!(loaded(&stack.sims[1].url()), ["static", "tuned"]);
    assert!(stack.sims[0].requests("tuned").is_empty());
}
