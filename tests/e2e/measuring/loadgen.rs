use std::fs;

use serde_json::json;
use tempfile::tempdir;

use super::{command, read_json};
use crate::harness::*;

#[test]
fn through_a_gateway_over_tls_each_tenant_is_billed_what_the_report_says() {
    let (authority, dir) = (Authority::new(), tempdir().unwrap());
    let stack = Stack::builder().tls(&authority).start();
    let tenants = [(); 2].map(|()| stack.tenant(json!({}), "10"));
    fs::write(dir.path().join("keys"), format!("{}\r\n\r\n{}\r\n", tenants[0].key, tenants[1].key)).unwrap();
    let line = format!(
        "loadgen --url https://localhost:{}/v1 --model {} --api-key-file keys --tokenizer builtin:simulated \
         --requests 20 --prompt-tokens 200 --output-tokens 300 --json report.json",
        stack.client().address.port(),
        saltgate_sim::MODEL,
    );
    let untrusting = command(dir.path(), &line);
    assert!(untrusting.stdout.contains("TLS: invalid peer certificate"), "{untrusting:?}");
    assert!(untrusting.error().contains("no request succeeded"));

    command(dir.path(), &format!("{line} --ca-file {}", authority.file("ca.pem").display())).ok();
    let report = read_json(dir.path().join("report.json"));
    assert_eq!(report["tokens"], json!({"prompt": 4000, "cached": 0, "completion": 6000}));
    for tenant in &tenants {
        let bills = stack.bills(tenant, 10);
        assert!(bills.iter().all(|bill| (bill.prompt_tokens, bill.completion_tokens) == (200, 300)));
    }
}

#[test]
fn a_missed_threshold_sets_the_exit_status_and_the_reports_are_still_written() {
    let (sim, dir) = (Sim::start(Sim::config()), tempdir().unwrap());
    let line = format!("loadgen --url {} --require requests.failed=0 --html report.html", sim.url());
    sim.fault(json!({"kind": "status", "status": 503, "count": 1}));
    assert!(command(dir.path(), &line).error().contains("missed requests.failed=0 (it was 1)"));
    assert!(fs::read_to_string(dir.path().join("report.html")).unwrap().contains("status 503"));
    command(dir.path(), &line).ok();
}

#[test]
fn ctrl_c_ends_a_run_with_its_report() {
    let (sim, dir) = (Sim::start(Sim::config()), tempdir().unwrap());
    sim.fault(json!({"kind": "silence"}));
    let report = dir.path().join("report.json");
    let command = saltgate(&["loadgen", "--url", &sim.url(), "--json", report.to_str().unwrap()]);
    let mut process = Process::spawn(command, &dir.path().join("log"));
    wait_until("every client waits", || sim.client().get("/sim/state").json()["open"] == 8);
    process.signal(Signal::SIGINT);
    assert_eq!(process.wait().code(), Some(130));
    let report = read_json(report);
    assert_eq!(json!([report["interrupted"], report["requests"]["interrupted"]]), json!([true, 8]));
}
