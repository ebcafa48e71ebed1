use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

/// The salt that a proxy gives the first tenant.
fn salt(stack: &Stack, proxy: usize) -> Value {
    stack.proxy(proxy).post(CHAT, &stack.chat(json!({}))).expect(200);
    let sent = stack.sim().requests("Say hello.").pop().unwrap();
    serde_json::from_str::<Value>(sent["body"].as_str().unwrap()).unwrap()["cache_salt"].take()
}

fn loads(stack: &Stack, count: usize) -> Vec<Value> {
    wait_for("the loads are audited", || {
        let log = stack.run("log --action master_secret.load --json").json();
        log.as_array()
            .filter(|loads| loads.len() == count)
            .map(|loads| loads.iter().map(|load| load["detail"].clone()).collect())
    })
}

#[test]
fn a_salt_rotates_on_every_proxy_at_once_and_only_so_often() {
    let stack = Stack::builder().proxies(2).control_setting("rotations_per_hour", 2).start();
    let rotate = |tenant: &Tenant| stack.run(&format!("trust-group rotate {}", tenant.trust_group));
    for _ in 0..2 {
        let before = salt(&stack, 0);
        rotate(&stack.first).ok();
        assert!(salt(&stack, 0) != before && salt(&stack, 1) == salt(&stack, 0));
    }
    stack.restart(Part::Control(0));
    assert_has(&rotate(&stack.first).error(), "has had its 2 rotations of this hour");
    rotate(&stack.tenant(json!({}), "0")).ok();
    let rotations = |result| {
        stack.metrics(Part::Control(0)).sum("saltgate_control_salt_rotations_total", &[("result", result)])
    };
    assert_eq!([rotations("rotated"), rotations("refused")], [1.0, 1.0]);
}

#[test]
fn the_master_secret_rotates_proxy_by_proxy_and_each_load_is_audited() {
    let stack = Stack::builder().proxies(2).start();
    let step =
        |step| run(saltgate(&["secret", step, "master-secret", "--dir", stack.dir().to_str().unwrap()])).ok();
    let restart = |proxy| {
        let other = || stack.proxy(1 - proxy).post(CHAT, &stack.chat(json!({}))).expect(200);
        throughout(other, || {
            stack.stop(Part::Proxy(proxy));
            stack.restart(Part::Proxy(proxy));
            stack.wait_ready();
        });
    };
    let (old, old_secret) = (salt(&stack, 0), fs::read_to_string(stack.dir().join("master-secret")).unwrap());
    step("new");
    restart(0);
    // Each must be let in beside the other by a new leader too.
    stack.restart(Part::Control(0));
    stack.wait_connected();
    let new = salt(&stack, 0);
    assert!(new != old && salt(&stack, 1) == old);
    restart(1);
    step("retire");
    (0..2).for_each(restart);
    assert_eq!([salt(&stack, 0), salt(&stack, 1)], [new.clone(), new]);

    stack.stop(Part::Proxy(1));
    fs::write(stack.dir().join("master-secret"), &old_secret).unwrap();
    stack.restart(Part::Proxy(1));
    wait_until("it is refused", || stack.log(Part::Proxy(1)).contains("its master secret differs"));
    let loads = loads(&stack, 7);
    assert!(
        loads[6]["fingerprint"] == loads[0]["fingerprint"]
            && loads[5]["fingerprint"] != loads[0]["fingerprint"]
    );
    assert!(!(stack.dump() + &stack.log(Part::Proxy(1))).contains(old_secret.trim()));
}

#[test]
fn the_master_secret_can_come_from_a_command_into_a_process_that_dumps_no_core() {
    let shelf = Shelf::new();
    let secret = saltgate_core::salt::MasterSecret::generate();
    let script = shelf.write("kms", format!("echo {secret}"));
    let stack = Stack::builder().proxy_setting("master_secret_command", format!("sh,{script}")).start();
    let master = saltgate_core::salt::MasterSecret::from_text(&secret).unwrap();
    assert_eq!(salt(&stack, 0), master.salt(&stack.first.trust_group.parse().unwrap(), 1).expose());
    assert_eq!(loads(&stack, 1)[0]["source"], "proxy.master_secret_command");
    let limits = fs::read_to_string(format!("/proc/{}/limits", stack.pid(Part::Proxy(0)))).unwrap();
    let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
    assert_eq!(Vec::from_iter(core.split_whitespace()), ["0", "0", "bytes"]);

    stack.stop(Part::Proxy(0));
    for (script, complaint) in
        [(format!("echo {secret}; exit 5"), "sh failed"), ("echo hunter2".to_owned(), "at least 32 bytes")]
    {
        shelf.write("kms", script);
        let error = run(stack.command(Part::Proxy(0))).error();
        assert_has(&error, complaint);
        assert!(
            error.contains("proxy.master_secret_command")
                && !error.contains("hunter2")
                && !error.contains(&secret)
        );
    }
}
