use serde_json::{Value, json};

use crate::harness::*;

/// The level, finding and fix of each finding of one check.
fn found(stack: &Stack, check: &str) -> String {
    let output = run(saltgate(&[
        "doctor",
        "--json",
        "--database-url",
        &stack.database_url(),
        "--url",
        &stack.url(Part::Control(0)),
        "--token-file",
        stack.dir().join("admin-token").to_str().unwrap(),
    ]));
    let findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(output.status.success(), findings.iter().all(|finding| finding["level"] != "fail"));
    let own = findings.iter().filter(|finding| finding["check"] == check);
    own.map(|finding| format!("{} {} {}\n", finding["level"], finding["finding"], finding["fix"])).collect()
}

#[test]
fn doctor_names_each_fault_with_its_fix_and_goes_on_without_control() {
    let stack = Stack::start();
    assert_has(&found(&stack, "database"), "ALTER SYSTEM SET fsync = on");
    stack.sql("ALTER SYSTEM SET fsync = on");
    stack.sql("SELECT pg_reload_conf()");
    for check in ["database", "io_uring", "clock", "control", "proxies", "engines", "isolation", "billing"] {
        wait_until(check, || found(&stack, check).starts_with("\"ok\""));
    }

    let unflagged = Sim::start(Sim::config());
    unflagged.fault(json!({"kind": "no_token_details"}));
    stack.admin().add_engine(&stack.pool, &unflagged.url()).unwrap();
    wait_until("the flag is named", || {
        found(&stack, "engines").contains("\"start vLLM with --enable-prompt-tokens-details\"")
    });
    assert_has(&stack.cli(&["status"]).ok(), "`saltgate doctor`");

    stack.kill(Part::Proxy(0));
    wait_until("the proxy is missed", || found(&stack, "proxies").contains("saltgate proxies forget"));
    stack.stop(Part::Control(0));
    assert!(
        found(&stack, "control").starts_with("\"fail\"") && found(&stack, "database").starts_with("\"ok\"")
    );
    stack.sql("DELETE FROM refinery_schema_history WHERE version > 6");
    assert_has(&found(&stack, "database"), "saltgate migrate");
    stack.kill(Part::Postgres);
    assert_has(&found(&stack, "database"), "start Postgres");
}

#[test]
fn status_shows_what_runs_and_how_it_has_served() {
    let stack = Stack::start();
    stack.bill(stack.client().post(CHAT, &stack.chat(json!({"stream": true}))).request_id());
    let status = stack.cli(&["status", "--json"]).json();
    let pool = &status["pools"][0];
    assert_eq!(
        json!([pool["pool"], pool["ready"], pool["requests"], pool["failed"]]),
        json!(["main", 1, 1, 0])
    );
    assert!(pool["ttft_p99_ms"].is_u64() && pool["tpot_p99_ms"].is_u64(), "{pool}");
    assert_eq!(
        json!([status["proxies"][0]["state"], status["models"][0]["model"]]),
        json!(["connected", stack.model])
    );
    let is_amiss = || stack.cli(&["status"]).ok().contains("`saltgate doctor`");
    wait_until("all is well", || !is_amiss());
    stack.cli(&["model", "kill", &stack.model]).ok();
    assert!(is_amiss() && found(&stack, "engines").contains("saltgate model revive"));
    stack.cli(&["model", "revive", &stack.model]).ok();
    stack.cli(&["pool", "drain", &stack.pool, &stack.sim().url()]).ok();
    assert!(is_amiss() && found(&stack, "engines").contains("has a model and no engine"));

    assert_has(
        &run(stack.cli_command("sync-credential", &["doctor"])).stdout,
        "fix: give an operator's token",
    );
    stack.pause(Part::Control(0));
    assert!(found(&stack, "control").starts_with("\"fail\""));
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run(saltgate(&["completions", "bash"])).ok();
    let (file, mut bash) = (tempfile::NamedTempFile::new().unwrap(), std::process::Command::new("bash"));
    let complete = "COMP_WORDS=(saltgate key create --limit); COMP_CWORD=3; _saltgate saltgate --limit create; echo $COMPREPLY";
    std::fs::write(&file, format!("{script}\n{complete}")).unwrap();
    bash.arg(file.path());
    assert_eq!(run(bash).ok(), "--limit-reset\n");
}
