//! Closing a tenant.

use super::*;

#[test]
fn closing_ends_streams_settles_them_and_retires_the_id() {
    let stack = Stack::builder().proxies(2).price("0,1000,0").start();
    let tenant = stack.tenant(json!({}), "10");
    let keys = [tenant.key.clone(), stack.key(&tenant, json!({})).key];
    // The role frame, and three tokens.
    stack.sim().fault(json!({"kind": "silence", "after_frames": 4, "marker": "Say hello."}));
    let mut streams = [0, 1].map(|at| {
        let mut stream = stack.proxy(at).with_key(&keys[at]).open(CHAT, &stack.chat(json!({"stream": true})));
        (0..4).for_each(|_| drop(stream.next_event().unwrap()));
        stream
    });

    let close = format!("tenant close {} --reason left", tenant.id);
    let closure = wait_for("the tenant is closed", || {
        Some(cli(&stack, &format!("{close} --json"))).filter(|output| output.status.success())
    });
    let statement = closure.json()["statement"].take();
    assert_eq!([&statement["charges"], &statement["closing_balance"]], ["0.006", "9.994"]);
    for (at, stream) in streams.iter_mut().enumerate() {
        assert_eq!(stream.reply().error()["code"], "key_revoked");
        stack.proxy(at).with_key(&keys[at]).get("/v1/models").expect(401);
    }
    wait_until("the engine has stopped", || stack.sim().open() == 0);

    assert_has(&cli(&stack, &close).ok(), "9.994");
    assert_has(&cli(&stack, &format!("tenant create {}", tenant.id)).error(), "never used again");
    for refused in ["key create ID", "tenant resume ID", "credit add ID 1"] {
        assert_has(&cli(&stack, &refused.replace("ID", &tenant.id)).error(), "closed");
    }
    assert_eq!(
        cli_json(&stack, &format!("correction payout {} --reason closed", tenant.id))["amount"],
        "-9.994"
    );
    stack.audit().ok();
}

#[test]
fn a_tenant_stays_closing_while_a_proxy_may_hold_its_usage() {
    let stack = Stack::builder().price("0,1000,0").tapped().start();
    let tenant = stack.tenant(json!({}), "10");
    stack.bill(chat(&stack, &tenant.key, json!({"max_tokens": 1})).request_id());
    stack.taps[0].cut();
    wait_until("it serves without control", || {
        chat(&stack, &tenant.key, json!({"max_tokens": 2})).status == 200
    });

    let close = format!("tenant close {} --reason left --json", tenant.id);
    assert_has(&cli(&stack, &close).error(), "run this again");
    assert_eq!(cli_json(&stack, &format!("tenant show {}", tenant.id))["status"], "closing");

    stack.taps[0].mend();
    let closure = wait_for("the tenant is closed", || {
        Some(cli(&stack, &close)).filter(|output| output.status.success())
    });
    assert_eq!(closure.json()["statement"]["charges"], "0.003");
}
