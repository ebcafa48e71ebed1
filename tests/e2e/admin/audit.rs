//! `saltgate audit` catches a change to any kind of row.

use super::*;

/// The table, a change to it, and the check that must notice.
const CORRUPTIONS: &[(&str, &str, &str)] = &[
    ("balances", "UPDATE balances SET balance = balance + 0.000000000001", "balances"),
    ("balances", "UPDATE balances SET arrears = arrears + 1", "arrears"),
    ("balances", "UPDATE balances SET month_spent = month_spent + 1", "spend"),
    ("key_spend", "UPDATE key_spend SET spent = 0", "spend"),
    ("key_spend", "DELETE FROM key_spend", "spend"),
    ("credits", "UPDATE credits SET amount = amount + 1 WHERE id = 'wire'", "balances"),
    ("credits", "DELETE FROM credits WHERE id = 'wire'", "log"),
    ("journal", "UPDATE journal SET cost = cost - 0.000000000001", "charges"),
    ("journal", "UPDATE journal SET completion_tokens = completion_tokens - 1", "charges"),
    ("journal", "UPDATE journal SET cached_tokens = cached_tokens + 1", "charges"),
    ("journal", "UPDATE journal SET price_output = 1", "charges"),
    ("journal", "UPDATE journal SET model = 'another'", "rollups"),
    ("journal", "UPDATE journal SET tenant = 'another' WHERE prompt_tokens = 200", "balances"),
    ("journal", "DELETE FROM journal WHERE prompt_tokens = 200", "balances"),
    (
        "journal",
        "UPDATE journal SET admitted_at = admitted_at + interval '1 us'; INSERT INTO journal SELECT * FROM kept",
        "requests",
    ),
    ("journal", "UPDATE journal SET part = 1; INSERT INTO journal SELECT * FROM kept", "requests"),
    ("corrections", "UPDATE corrections SET amount = amount + 1 WHERE kind = 'refund'", "corrections"),
    ("corrections", "UPDATE corrections SET amount = -1 WHERE kind = 'credit_reversal'", "corrections"),
    ("corrections", "UPDATE corrections SET amount = -amount WHERE kind = 'payout'", "corrections"),
    ("corrections", "UPDATE corrections SET amount = amount + 1 WHERE kind = 'write_off'", "corrections"),
    ("corrections", "UPDATE corrections SET prompt_tokens = 1 WHERE kind = 'resolution'", "corrections"),
    ("corrections", "DELETE FROM corrections WHERE kind = 'payout'", "balances"),
    ("arrears", "UPDATE arrears SET amount = amount * 2", "arrears"),
    ("arrears", "UPDATE arrears SET cause_id = 'nothing' WHERE cause = 'credit'", "arrears"),
    ("arrears", "DELETE FROM arrears WHERE cause = 'charge'", "arrears"),
    ("rollups", "UPDATE rollups SET cost = cost + 1", "rollups"),
    ("rollups", "UPDATE rollups SET requests = requests + 1", "rollups"),
    ("rollups", "DELETE FROM rollups", "rollups"),
    ("rollup_progress", "UPDATE rollup_progress SET batch = 0", "rollups"),
    ("quarantine", "UPDATE quarantine SET charged = 1", "requests"),
    ("quarantine", "UPDATE quarantine SET record = 'torn'", "corrections"),
    ("audit_log", "DELETE FROM audit_log WHERE action = 'request.refund'", "log"),
];

/// Leaves a row of every kind, and nothing running but Postgres.
fn fill_books(stack: &Stack) {
    let tenant = stack.key(&stack.tenant(json!({}), "0"), json!({"spend_limit": "500"}));
    let enter = |line: &str| cli(stack, &line.replace("ID", &tenant.id)).ok();
    enter("credit add ID 10 --id card");
    let [refunded, _, impossible] =
        [[100, 20, 10], [200, 0, 1], [50, 0, 5000]].map(|tokens| spend(stack, &tenant, tokens));
    enter(&format!("correction refund ID {refunded} --reason r"));
    enter(&format!("correction resolve ID {impossible} --prompt-tokens 50 --completion-tokens 3 --reason r"));
    enter("correction payout ID 1 --reason r");
    spend(stack, &tenant, [1000, 0, 1]);
    enter("credit add ID 2 --id wire");
    enter("correction reverse ID card --reason r");
    enter("correction write-off ID 4 --reason r");
    wait_until("all is in the rollups", || stack.sql("SELECT sum(requests) FROM rollups") == [["3"]]);
    stack.stop(Part::Proxy(0));
    stack.stop(Part::Control(0));
}

#[test]
fn each_kind_of_corrupt_row_is_caught() {
    let stack = start();
    fill_books(&stack);
    let audit = || run(saltgate(&["audit", "--json", "--database-url", &stack.database_url()]));
    let unguarded =
        |statements: String| stack.sql(&format!("SET session_replication_role = replica; {statements}"));
    assert_eq!(audit().json()["totals"]["arrears"], "7.6");

    for (table, change, check) in CORRUPTIONS {
        unguarded(format!("CREATE TABLE kept AS TABLE {table}; {change}"));
        let output = audit();
        let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        let found =
            report["checks"].as_array().unwrap().iter().find(|found| found["name"] == *check).unwrap();
        assert!(found["faults"] != 0 && output.status.code() == Some(1), "{change}\n{report:#}");

        unguarded(format!(
            "DELETE FROM {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT * FROM kept; DROP TABLE kept"
        ));
        audit().ok();
    }

    unguarded("UPDATE balances SET balance = 1 WHERE arrears > 0".to_owned());
    assert_has(&stack.audit().stdout, "has balance 1 and arrears 7.6");
}
