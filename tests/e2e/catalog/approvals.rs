use super::*;

/// Runs a command with an operator's token.
fn by(stack: &Stack, operator: &str, line: &str) -> Output {
    run(stack.cli_command(operator, &Vec::from_iter(line.split_whitespace())))
}

/// Writes a token to the file of this name, and returns its hash.
fn new_token(stack: &Stack, file: &str) -> String {
    run(saltgate(&["operator", "new-token", stack.dir().join(file).to_str().unwrap()])).ok().trim().to_owned()
}

fn hire(stack: &Stack, name: &str, role: &str) -> String {
    format!("operator create {name} --role {role} --token-hash {}", new_token(stack, name))
}

/// With the operators `operator`, `viewer`, `approver` and `chief`, who is an admin.
fn two_person_stack() -> Stack {
    let stack = Stack::builder().two_person().start();
    assert_has(&stack.run(&hire(&stack, "early", "approver")).error(), "the role admin first");
    for (name, role) in [("chief", "admin"), ("viewer", "viewer"), ("operator", "operator")] {
        stack.run(&hire(&stack, name, role)).ok();
    }
    // Two people are a team already, so neither can make a third alone.
    let id = proposed(by(&stack, "chief", &hire(&stack, "approver", "approver")));
    by(&stack, "operator", &format!("proposal approve {id}")).ok();
    stack
}

/// The id of the proposal that the command made.
#[track_caller]
fn proposed(output: Output) -> String {
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    output.stderr.split("proposal approve ").nth(1).unwrap().split('`').next().unwrap().to_owned()
}

fn prices(stack: &Stack) -> Value {
    stack.run("export --json").json()["models"][&stack.model]["price"].take()
}

#[test]
fn a_price_waits_for_a_second_operator_and_nobody_approves_their_own() {
    let stack = two_person_stack();
    let (before, change) = (prices(&stack), format!("model price {} 1.5,3,0.5", stack.model));
    let id = proposed(by(&stack, "chief", &change));
    assert_eq!(proposed(by(&stack, "chief", &change)), id);
    assert_has(&by(&stack, "viewer", "proposal list").ok(), r#"price.output = "2" -> "3""#);

    by(&stack, "chief", &format!("operator add-token chief --token-hash {}", new_token(&stack, "second")))
        .ok();
    let approve = format!("proposal approve {id}");
    for (token, complaint) in [
        ("chief", "your own"),
        ("second", "your own"),
        ("admin-token", "is nobody's"),
        ("operator", "needs the role approver"),
    ] {
        assert_has(&by(&stack, token, &approve).error(), complaint);
    }
    assert_has(&stack.run(&change).error(), "two named operators");
    assert_eq!(prices(&stack), before);

    stack.restart(Part::Control(0));
    by(&stack, "approver", &approve).ok();
    assert_eq!(prices(&stack), json!({"input": "1.5", "output": "3", "cached": "0.5"}));
    assert_has(&by(&stack, "approver", &approve).error(), "is approved");
    let log = by(&stack, "viewer", "log --json --actor approver --action model").json();
    assert_eq!(log.as_array().unwrap().len(), 1);
    assert_eq!(
        [&log[0]["action"], &log[0]["actor"], &log[0]["approver"]],
        ["model.price", "chief", "approver"]
    );
    assert_eq!(by(&stack, "viewer", "log --json --actor chief --to 2001-01-01").json(), json!([]));
    assert!(!stack.dump().contains("sg-operator-"));
}

#[test]
fn every_way_to_a_price_a_state_or_a_kill_switch_is_guarded() {
    let stack = two_person_stack();
    let (model, before) = (&stack.model, stack.run("export").ok());
    for line in [
        format!("model kill {model}"),
        format!("model deprecate {model}"),
        format!("model retire {model}"),
        format!("model delete {model}"),
        format!("model set {model} --owner {}", stack.first.id),
        format!("model price {model} 1,3,0.5 --effective-at 2099-01-01"),
        "model create twin --pool main --price 1,1 --context-tokens 99 --tokenizer builtin:simulated"
            .to_owned(),
    ] {
        proposed(by(&stack, "operator", &line));
    }
    let apply = |catalog: &Value, flags: &[&str]| run(stack.apply_command("operator", catalog, flags));
    proposed(apply(&json!({}), &["--prune"]));
    let output = apply(&own_model(&stack, json!({"killed": true})), &[]);
    assert_has(&output.stdout, "killed = true");
    assert_eq!(stack.run("export").ok(), before);

    by(&stack, "approver", &format!("proposal approve {}", proposed(output))).ok();
    assert_eq!(ask(&stack, &stack.first, model).refusal(), (503, "model_disabled".into()));
    apply(&json!({"pools": {"spare": {}}}), &[]).ok();
}

#[test]
fn an_odd_price_needs_an_override_and_an_approval_makes_only_the_change_that_was_shown() {
    let stack = two_person_stack();
    let price = |rest: &str| by(&stack, "operator", &format!("model price {} {rest}", stack.model));
    assert_has(&price("1,0,0.5").error(), "the output price would be zero");
    assert_has(&price("1,4.1,0.5").error(), "from 2 to 4.1");
    let (free, modest) = (proposed(price("1,0,0.5 --override-bounds")), proposed(price("1,3,0.5")));
    assert_has(&by(&stack, "approver", &format!("proposal show {free}")).ok(), "! overridden");

    by(&stack, "approver", &format!("proposal approve {modest}")).ok();
    assert_has(&by(&stack, "approver", &format!("proposal approve {free}")).error(), "has changed since");
    by(&stack, "operator", &format!("proposal reject {free}")).ok();
    let old = proposed(price("1,4,0.5"));
    stack.sql("UPDATE proposals SET proposed_at = now() - interval '8 days'");
    assert_has(&by(&stack, "approver", &format!("proposal approve {old}")).error(), "is expired");
    assert_eq!(prices(&stack)["output"], "3");
}

#[test]
fn one_person_cannot_make_a_second_and_access_ends_at_once() {
    let stack = two_person_stack();
    let puppet = hire(&stack, "puppet", "approver");
    assert_has(&stack.run(&puppet).error(), "two named operators");
    assert_has(&by(&stack, "approver", &puppet).error(), "needs the role admin");
    let id = proposed(by(&stack, "chief", &puppet));
    proposed(by(&stack, "chief", "operator set operator --role approver"));
    let borrowed = format!("operator add-token approver --token-hash {}", new_token(&stack, "borrowed"));
    proposed(by(&stack, "chief", &borrowed));
    assert_has(&by(&stack, "viewer", &borrowed).error(), "needs the role admin");
    assert_has(&by(&stack, "viewer", "tenant create acme").error(), "needs the role operator");
    assert_has(&by(&stack, "puppet", "operator whoami").error(), "no operator's");

    assert_has(&by(&stack, "operator", &format!("proposal approve {id}")).error(), "needs the role approver");
    by(&stack, "approver", &format!("proposal approve {id}")).ok();
    let operators = by(&stack, "puppet", "operator list --json").json();
    let own = operators.as_array().unwrap().iter().find(|operator| operator["name"] == "puppet").unwrap();
    by(
        &stack,
        "puppet",
        &format!("operator revoke-token puppet {}", own["tokens"][0]["id"].as_str().unwrap()),
    )
    .ok();
    assert_has(&by(&stack, "puppet", "operator whoami").error(), "revoked");

    let orphan = proposed(by(&stack, "operator", &format!("model kill {}", stack.model)));
    for name in ["operator", "approver", "puppet"] {
        by(&stack, "chief", &format!("operator remove {name}")).ok();
    }
    assert_has(&by(&stack, "chief", &format!("proposal approve {orphan}")).error(), "is removed");
    proposed(by(&stack, "chief", &hire(&stack, "another", "approver")));
}

#[test]
fn an_approval_to_go_live_is_of_the_model_as_it_was_shown() {
    let stack = two_person_stack();
    let apply = |fields: Value| {
        let usual = json!({"pool": "main", "tokenizer": "builtin:simulated", "contextTokens": 99, "owner": stack.first.id,
            "price": {"input": "1", "output": "1"}});
        run(stack.apply_command("operator", &json!({"models": {"new": merged(usual, fields)}}), &[]))
    };
    by(&stack, "approver", &format!("proposal approve {}", proposed(apply(json!({}))))).ok();
    let id = proposed(by(&stack, "operator", "model promote new"));
    let shown = by(&stack, "approver", &format!("proposal show {id}")).ok();
    assert_has(&shown, "opensAs.owner");
    assert_has(&shown, "none, since it has no revision");
    apply(json!({"owner": null})).ok();
    assert_has(&by(&stack, "approver", &format!("proposal approve {id}")).error(), "has changed since");
}
