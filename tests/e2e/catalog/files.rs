use std::fs;

use super::*;

const CATALOG: &str = r#"
format: 1
pools:
  small: {hardware: simulator, local: {replicas: 2}, maxWaiting: 3}
  rented: {engines: ["http://127.0.0.1:1/v1"]}
models:
  small-v1:
    pool: small
    revision: {digest: DIGEST, mirror: MIRROR}
    aliases: [small, "no"]
    tiers: [shared, reserved]
    capabilities: [tools]
    price: {input: 0.10, output: 0.4, cached: 0.01}
    scheduledPrices:
      - {from: 2099-01-01, price: {input: 0.15, output: 0.5, cached: 0.01}}
    profiles:
      simulator: {engineVersion: 0.35.0, maxModelLen: 4096, toolCallParser: hermes, lora: {maxLoras: 2, maxRank: 8}}
  1.10:
    pool: rented
    tokenizer: builtin:simulated
    contextTokens: 2048
    state: live
    price: {input: 1, output: 1}
"#;

fn sample(shelf: &Shelf) -> String {
    let pin = shelf.model("small", json!({}));
    CATALOG
        .replace("DIGEST", pin["digest"].as_str().unwrap())
        .replace("MIRROR", pin["mirror"].as_str().unwrap())
}

fn apply(stack: &Stack, shelf: &Shelf, text: impl AsRef<[u8]>, flags: &str) -> Output {
    stack.run(&format!("apply -f {} {flags}", shelf.write("catalog.yaml", text)))
}

#[test]
fn apply_shows_what_it_changes_a_repeat_changes_nothing_and_an_export_rebuilds_the_registry() {
    let (stack, shelf) = (Stack::builder().proxies(0).start(), Shelf::new());
    let (text, before) = (sample(&shelf), stack.run("export").ok());
    let rehearsal = apply(&stack, &shelf, &text, "--dry-run").ok();
    assert_has(&rehearsal, "+ model small-v1: price.input = \"0.1\"\n");
    assert_has(&rehearsal, "+ model 1.10: state = \"live\"\n");
    assert_eq!(stack.run("export").ok(), before);
    assert_eq!(apply(&stack, &shelf, &text, "").ok(), rehearsal.replace("Not applied.", "Applied."));

    let rows = || stack.sql("SELECT (SELECT count(*) FROM audit_log), (SELECT count(*) FROM prices)");
    let (exported, stored) = (stack.run("export").ok(), rows());
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for same in [
        text.as_bytes(),
        exported.as_bytes(),
        stack.run("export --json").ok().as_bytes(),
        windows.as_bytes(),
        &utf16,
    ] {
        assert_eq!(apply(&stack, &shelf, same, "").ok(), "No changes.\n");
    }
    assert_eq!(rows(), stored);

    let other = Stack::builder().proxies(0).start();
    apply(&other, &shelf, &exported, "--prune").ok();
    assert_eq!(other.run("export").ok(), exported);

    let edited = text.replace("output: 0.4", "output: 0.6").replace("replicas: 2", "replicas: 1");
    assert_eq!(
        apply(&stack, &shelf, edited, "").ok(),
        "~ model small-v1: price.output = \"0.4\" -> \"0.6\"\n~ pool small: local.replicas.max = 2 -> 1\n\
         ~ pool small: local.replicas.min = 2 -> 1\nApplied.\n"
    );
    apply(&stack, &shelf, &before, "--prune").ok();
    assert_eq!(stack.run("export").ok(), before);
}

#[test]
fn a_fault_in_the_file_is_named_and_nothing_of_the_file_is_applied() {
    let (stack, shelf) = (Stack::builder().proxies(0).start(), Shelf::new());
    let (text, before) = (sample(&shelf), stack.run("export").ok());
    for (good, bad, complaint) in [
        ("format: 1", "format: 2", "format 2"),
        ("    tiers:", "    teirs:", "teirs"),
        ("[shared, reserved]", "[gold]", "gold"),
        ("[shared, reserved]", "[]", "leave it out"),
        ("input: 0.10", "input: 0,10", "line 13"),
        ("input: 0.10", "input: 0.0000001", "6 decimal places"),
        ("output: 0.4", "output: 0", "would be zero"),
        ("output: 0.5", "output: 50", "factor of 2"),
        ("2099-01-01", "01/02/2099", "such as 2030-01-31"),
        ("    pool: small\n", "    pool: small\n    pool: rented\n", "duplicate"),
        ("  1.10:", "---\nmodels:\n  1.10:", "document"),
        ("toolCallParser: hermes", "extraArgs: [--enable-log-requests]", "extraArgs"),
        ("maxRank: 8", "maxRank: 9", "profiles.simulator.lora.maxRank"),
        ("hardware: simulator", "hardware: h100-80gb", "tokenizer.json"),
        ("      simulator:", "      cpu:", "no profile for simulator"),
        ("    pool: small\n", "    pool: small\n    state: live\n", "has not passed the onboarding gate"),
        ("    pool: small\n", "    pool: small\n    acceptLicence: gpl\n", "acceptLicence: mit"),
        ("{digest:", "{commit: abc, digest:", "revision.commit"),
        ("    price: {input: 1, output: 1}\n", "", "without a price"),
        ("\"no\"", "\"1.10\"", "already names"),
        ("mirror}", "elsewhere}", "cannot use the mirror"),
    ] {
        assert!(text.contains(good), "{good}");
        assert_has(&apply(&stack, &shelf, text.replace(good, bad), "").error(), complaint);
    }
    assert_eq!(stack.run("export").ok(), before);
}

#[test]
fn a_revision_needs_its_licence_accepted_and_brings_its_own_tokenizer() {
    let (stack, shelf) = (Stack::builder().proxies(0).start(), Shelf::new());
    shelf.write("own/config.json", "{}");
    shelf.write("own/tokenizer.json", include_str!("../../../tokens/tests/bytewise/tokenizer.json"));
    let mirrored = run(saltgate(&[
        "mirror",
        &shelf.text("own"),
        "--to",
        &shelf.text("mirror"),
        "--licence=llama3",
        "--json",
    ]))
    .json();
    let catalog = |licence: Value| {
        let profiles = json!({"cpu": {"engineVersion": "0.35.0", "maxModelLen": 64}});
        let model = json!({"pool": "own", "revision": mirrored["revision"], "acceptLicence": licence, "profiles": profiles});
        json!({"pools": {"own": {"hardware": "cpu"}}, "models": {"own": model}})
    };
    assert_has(&stack.apply(catalog(Value::Null)).error(), "`acceptLicence: llama3`");
    fs::remove_dir_all(shelf.path("own")).unwrap();
    stack.apply(catalog(json!("llama3"))).ok();
    assert_has(&stack.run("log --subject own --action model.apply").ok(), "llama3");
    assert_has(
        &stack.run("model set own --tokenizer builtin:simulated").error(),
        "that revision's tokenizer",
    );

    let forged =
        json!({"manifest": mirrored["manifest"], "texts": {"config.json": "{}", "tokenizer.json": "{}"}});
    assert_has(
        &stack.admin_http(0).post("/admin/v1/revisions", &forged).expect(400).text(),
        "tokenizer.json exactly",
    );
}
