//! Each correction happens once, has a reason, and reaches the proxy, the invoice and the audit log.

use super::*;

#[test]
fn every_correction_is_made_once_and_shows_on_the_invoice() {
    let stack = start();
    let tenant = stack.tenant(json!({}), "0");
    let id = tenant.id.as_str();
    // Returns the entry's amount, and then the balance and the arrears.
    let twice = |line: String| {
        let [first, again] = [(); 2].map(|()| cli_json(&stack, &line));
        assert_eq!([&first["repeated"], &again["repeated"]], [false, true], "{line}");
        assert_eq!(first["balance"], again["balance"]);
        ["amount", "balance", "arrears"].map(|field| again[field].as_str().unwrap().to_owned())
    };
    let status = || chat(&stack, &tenant.key, json!({})).status;

    assert_eq!(twice(format!("credit add {id} 10 --id card")), ["10", "10", "0"]);
    let [refunded, _, impossible] =
        [[100, 0, 10], [200, 0, 0], [50, 0, 5000]].map(|tokens| spend(&stack, &tenant, tokens));
    assert_eq!(stack.balance(&tenant), money("6.8"));

    assert_has(&cli(&stack, &format!("correction refund {id} {refunded}")).error(), "--reason");
    assert_eq!(twice(format!("correction refund {id} {refunded} --reason garbled")), ["1.2", "8", "0"]);
    let second_refund = format!("correction refund {id} {refunded} --reason garbled --id another");
    assert_has(&cli(&stack, &second_refund).error(), "was refunded");
    assert_eq!(stack.bill(&refunded).refunded, money("1.2"));

    let held = || cli_json(&stack, "usage --quarantined");
    assert_eq!(column(&held(), "request_id"), [impossible.as_str()]);
    assert_eq!(cli_json(&stack, &format!("usage --tenant {id}"))["quarantined_requests"], 1);
    let counts = "--prompt-tokens 50 --completion-tokens 10";
    assert_eq!(
        twice(format!("correction resolve {id} {impossible} {counts} --reason recount")),
        ["-0.7", "7.3", "0"]
    );
    assert_eq!((held(), stack.bill(&impossible).cost), (json!([]), money("0.7")));

    assert_has(&cli(&stack, &format!("correction payout {id} 8 --reason asked")).error(), "7.3");
    assert_eq!(twice(format!("correction payout {id} 0.3 --reason asked --id out")), ["-0.3", "7", "0"]);
    assert_eq!(twice(format!("correction reverse {id} card --reason chargeback")), ["-10", "0", "3"]);
    assert_eq!(status(), 402);
    assert_eq!(twice(format!("credit add {id} 1 --id wire")), ["1", "0", "2"]);
    assert_eq!(twice(format!("correction write-off {id} --reason goodwill --id off")), ["2", "0", "0"]);
    assert_eq!(status(), 402);

    let invoice = cli_json(&stack, &format!("usage --tenant {id}"));
    let kinds = ["credit", "refund", "resolution", "payout", "reversal", "credit", "write_off"];
    assert_eq!(column(&invoice["entries"], "kind"), kinds);
    let reasons = ["null", "garbled", "recount", "asked", "chargeback", "null", "goodwill"];
    assert_eq!(column(&invoice["entries"], "reason"), reasons);
    assert_eq!(
        ["credits", "corrections", "charges", "closing_balance"].map(|sum| &invoice[sum]),
        ["11", "-7.8", "3.2", "0"]
    );
    assert_eq!(cli_json(&stack, &format!("log --tenant {id}")).as_array().unwrap().len(), 2 + kinds.len());

    stack.credit(&tenant, "5");
    assert_eq!(status(), 200);
    stack.audit().ok();
}
