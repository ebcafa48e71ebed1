//! TLS on every link, and the changing of secrets.

use std::fs;

use serde_json::json;

use super::assert_billed;
use crate::harness::*;

#[test]
fn with_tls_throughout_a_lost_token_and_a_rotated_credential_cost_no_request() {
    let (authority, sim) = (Authority::new(), Sim::start(Sim::config()));
    let front = Nginx::before_engine(&sim.url(), &authority);
    let stack = (Stack::builder().controls(2).proxies(2).tls(&authority).control_tls(&authority))
        .proxy_setting("engine_ca_file", authority.file("ca.pem").display())
        .control_setting("engine_ca_file", authority.file("ca.pem").display())
        .engine(&sim.url())
        .engine_front(format!("https://{}", front.address()))
        .tokenizer(saltgate_tokens::SIMULATED)
        .start();
    wait_until("control reads the metrics", || {
        stack.admin().pool(&stack.pool).unwrap().engines[0].gauges.is_some()
    });
    let (nginx, https) = (Nginx::before_proxies(&stack, Some(&authority)), authority.client());
    let stream = || {
        let request = https.post(format!("https://{}{CHAT}", nginx.address())).bearer_auth(&stack.first.key);
        let response = request.json(&stack.chat(json!({"stream": true}))).send().unwrap();
        let id = ("x-request-id".to_owned(), response.headers()["x-request-id"].to_str().unwrap().to_owned());
        let reply =
            Reply { headers: vec![id], body: response.bytes().unwrap().into(), complete: true, status: 0 };
        assert!(reply.is_done(), "{reply:?}");
        reply
    };
    let secret =
        |step, kind| run(saltgate(&["secret", step, kind, "--dir", stack.dir().to_str().unwrap()])).ok();
    let wait_for_reloads = |count| {
        for part in [Part::Control(0), Part::Control(1), Part::Proxy(0), Part::Proxy(1)] {
            let is_reload = |line: &&str| line.contains("reloaded") && line.contains("sync_credential_file");
            wait_until("the file is read", || stack.log(part).lines().filter(is_reload).count() == count);
        }
    };
    let retired = stack.dir().join("retired");
    fs::copy(stack.dir().join("sync-credential"), &retired).unwrap();

    let replies = throughout(stream, || {
        secret("new", "sync-credential");
        wait_for_reloads(1);
        secret("retire", "sync-credential");
        wait_for_reloads(2);
        stack.stop(Part::Control(stack.leader()));
        stack.wait_connected();
    });
    assert_billed(&stack, std::slice::from_ref(&stack.first), &replies);

    stack.stop(Part::Proxy(1));
    let mut stale = stack.command(Part::Proxy(1));
    stale.arg(format!("--set=sync_credential_file={}", retired.display()));
    Process::spawn(stale, &stack.dir().join("stale.log")).wait_for_line("sync credential is not one");

    fs::remove_file(stack.dir().join("admin-token")).unwrap();
    secret("new", "admin-token");
    wait_until("the new token works", || stack.cli(&["tenant", "list"]).stdout.contains(&stack.first.id));
    assert!(stack.admin().tenant(&stack.first.id).is_err(), "the lost token still works");
}

#[test]
fn a_server_that_cannot_prove_its_name_is_sent_nothing() {
    let (authority, other, sim) = (Authority::new(), Authority::new(), Sim::start(Sim::config()));
    let front = Nginx::before_engine(&sim.url(), &other);
    let stack = (Stack::builder().control_tls(&authority).unproven())
        .proxy_setting("engine_ca_file", authority.file("ca.pem").display())
        .engine(&sim.url())
        .engine_front(format!("https://{}", front.address()))
        .tokenizer(saltgate_tokens::SIMULATED)
        .start();
    wait_until("the cause is shown", || stack.cli(&["pool", "show", "main"]).ok().contains("TLS failed"));
    assert!(sim.tally().is_empty());

    let (url, token_file) = (stack.url(Part::Control(0)), stack.dir().join("admin-token"));
    let list = |url: &str| {
        run(saltgate(&["tenant", "list", "--url", url, "--token-file", token_file.to_str().unwrap()]))
    };
    assert!(list(&url).error().contains("certificate"));
    list(&url.replace("https", "http")).error();

    stack.stop(Part::Proxy(0));
    let mut distrustful = stack.command(Part::Proxy(0));
    distrustful.arg(format!("--set=control_ca_file={}", other.file("ca.pem").display()));
    Process::spawn(distrustful, &stack.dir().join("distrustful.log"))
        .wait_for_line("invalid peer certificate");
}
