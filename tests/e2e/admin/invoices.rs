//! `saltgate usage`: any period, from the records alone, in each format.

use saltgate_core::money::Money;

use super::*;

#[test]
fn periods_add_up_whatever_became_of_the_prices_and_the_model() {
    let stack = start();
    let tenant = stack.tenant(json!({}), "100");
    let usage = |flags: &str| cli_json(&stack, format!("usage --tenant {} {flags}", tenant.id).trim());
    let sums = |flags: &str| {
        let invoice = usage(flags);
        ["opening_balance", "charges", "closing_balance"].map(|sum| invoice[sum].as_str().unwrap().to_owned())
    };
    spend(&stack, &tenant, [1000, 900, 5]);
    cli(&stack, &format!("model price {} 20000,40000,2000", stack.model)).ok();
    let second = stack.bill(&spend(&stack, &tenant, [100, 0, 10])).admitted_at;
    cli(&stack, &format!("model delete {}", stack.model)).ok();

    let check = || {
        assert_eq!(sums(""), ["0", "4.4", "95.6"]);
        assert_eq!(sums(&format!("--to {second}")), ["0", "2", "98"]);
        assert_eq!(sums(&format!("--from {second}")), ["98", "2.4", "95.6"]);
        assert_eq!(sums("--from 2020-01-01 --to 2999-01-01"), ["0", "4.4", "95.6"]);
        assert_eq!(sums("--month 2999-01"), ["95.6", "0", "95.6"]);
        assert_eq!(column(&usage("")["lines"], "cost"), ["2", "2.4"]);
        assert_eq!(column(&usage("--requests"), "cost"), ["2", "2.4"]);
        assert_eq!(
            column(&usage("--daily"), "cost").iter().map(|cost| money(cost)).sum::<Money>(),
            money("4.4")
        );
    };
    check();
    wait_until("both are in the rollups", || stack.sql("SELECT sum(requests) FROM rollups") == [["2"]]);
    check();
    assert_has(&cli(&stack, "usage --from 2030-02-01 --to 2030-01-01").error(), "later than");
}

#[test]
fn csv_keeps_names_as_text_and_its_amounts_add_up() {
    let stack = start();
    let tenant = stack.tenant(json!({}), "0");
    let reason = "said \"hi\", then\nleft 雪";
    stack.cli(&["credit", "add", &tenant.id, "5", "--id", "=SUM(A1)", "--reason", reason]).ok();
    spend(&stack, &tenant, [100, 0, 10]);

    let sheet = cli(&stack, &format!("usage --tenant {} --csv", tenant.id)).ok();
    let mut reader = csv::Reader::from_reader(sheet.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    let rows = json!(rows);
    assert_eq!(column(&rows, "kind"), ["opening_balance", "usage", "credit", "closing_balance"]);
    assert_eq!(column(&rows, "amount"), ["0", "-1.2", "5", "3.8"]);
    assert_eq!([&rows[2]["id"], &rows[2]["reason"]], ["'=SUM(A1)", reason]);

    let table = cli(&stack, &format!("usage --tenant {}", tenant.id)).ok();
    assert!(
        table.lines().any(|line| line.starts_with("closing balance") && line.ends_with(" 3.8")),
        "{table}"
    );
    assert_has(&table, &stack.model);
}
