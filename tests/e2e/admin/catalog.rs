//! Pools, models, prices, tiers and keys, managed from the CLI while the proxy keeps running.

use jiff::{SignedDuration, Timestamp};

use super::*;

#[test]
fn engines_and_models_come_and_go_without_a_restart() {
    let stack = start();
    let config = saltgate_sim::Config { model: "lab/tiny".into(), ..Sim::config() };
    let [first, second] = [(); 2].map(|()| Sim::start(config.clone()));
    let ask = |model| chat(&stack, &stack.first.key, json!({"model": model}));
    let served_by = |sim: &Sim| {
        let reply =
            wait_for("the engine is proven", || Some(ask("tiny")).filter(|reply| reply.status == 200));
        assert_eq!(sim.account(reply.request_id()).state, "finished");
    };

    cli(&stack, &format!("pool create lab --engine {}", first.url())).ok();
    let settings =
        "--pool lab --price 1,2 --context-tokens 4096 --tokenizer builtin:simulated --aliases tiny";
    cli(&stack, &format!("model create lab/tiny {settings}")).ok();
    served_by(&first);
    assert_has(&cli(&stack, "model list").ok(), "lab/tiny");

    assert_has(&cli(&stack, &format!("pool drain lab {}", first.url())).ok(), "draining");
    assert_eq!(ask("tiny").refusal(), (503, "no_engine".into()));
    cli(&stack, &format!("pool add-engine lab {}/v1", second.url())).ok();
    served_by(&second);
    let pool = cli_json(&stack, &format!("pool remove-engine lab {}", first.url()));
    assert_eq!(column(&pool["engines"], "url"), [second.url()]);

    let owner = stack.tenant(json!({}), "1");
    cli(&stack, &format!("model set lab/tiny --owner {}", owner.id)).ok();
    assert_eq!(ask("lab/tiny").refusal(), (404, "model_not_found".into()));
    assert_eq!(column(&stack.client().get("/v1/models").json()["data"], "id"), [stack.model.as_str()]);
    chat(&stack, &owner.key, json!({"model": "lab/tiny"})).expect(200);

    assert_has(&cli(&stack, "pool delete lab").error(), "lab/tiny");
    cli(&stack, "model delete lab/tiny").ok();
    cli(&stack, "pool delete lab").ok();
    chat(&stack, &owner.key, json!({"model": "lab/tiny"})).expect(404);

    let mut actions = column(&cli_json(&stack, "log"), "action");
    actions.retain(|action| ["pool", "engine", "model"].iter().any(|kind| action.starts_with(kind)));
    let expected = "pool.create model.create engine.change engine.add engine.remove model.change model.delete pool.delete";
    assert_eq!(actions[3..].join(" "), expected);
}

#[test]
fn a_request_keeps_the_price_of_its_admission_and_a_dated_price_waits_for_its_date() {
    let stack = start();
    let price = |reply: &Reply| stack.bill(reply.request_id()).prices.output.to_string();
    stack.sim().fault(json!({"kind": "silence", "after_frames": 2, "marker": "Say hello.", "count": 1}));
    let mut open = stack.client().open(CHAT, &stack.chat(json!({"stream": true})));
    stack.sim().wait_held(1);

    cli(&stack, &format!("model price {} 3,4 --override-bounds", stack.model)).ok();
    cli(&stack, &format!("model price {} 7,8 --effective-at 2999-01-01 --override-bounds", stack.model)).ok();
    stack.sim().release();
    assert_eq!(price(&open.reply()), "20000");
    assert_eq!(price(&chat(&stack, &stack.first.key, json!({}))), "4");

    let soon = Timestamp::now() + SignedDuration::from_secs(3);
    cli(&stack, &format!("model price {} 5,6 --effective-at {soon}", stack.model)).ok();
    wait_until("the dated price is in force", || {
        let bill = stack.bill(chat(&stack, &stack.first.key, json!({})).request_id());
        let is_due = bill.admitted_at.as_millisecond() >= soon.as_millisecond();
        assert_eq!(bill.prices.output.to_string(), if is_due { "6" } else { "4" });
        is_due
    });
    let past = format!("model price {} 1,1 --effective-at 2020-01-01", stack.model);
    assert_has(&cli(&stack, &past).error(), "has passed");
}

#[test]
fn tiers_give_defaults_and_keys_share_a_cache_only_by_choice() {
    let stack = start();
    let issue = |line: &str| {
        let issued = cli_json(&stack, line);
        ["key", "id"].map(|field| issued[field].as_str().unwrap().to_owned())
    };
    cli(&stack, "tier create trial --priority 7 --rpm 1000 --max-n 1").ok();
    cli(&stack, "tenant create acme --tier trial --tpm 50000").ok();
    cli(&stack, "credit add acme 1000").ok();
    cli(&stack, "trust-group create acme --id team").ok();
    let [alone, _] = issue("key create acme");
    let [shared, _] = issue("key create acme --trust-group team");
    let [old, old_id] = issue("key create acme --trust-group team --scopes chat --spend-limit 100 --name ci");

    let (salt, priority) = upstream(&stack, &shared);
    assert_eq!(priority, 7);
    assert_ne!(upstream(&stack, &alone).0, salt);
    chat(&stack, &alone, json!({"n": 2})).expect(400);
    cli(&stack, "tier set trial --max-n 2 --tpm 1").ok();
    let reply = chat(&stack, &alone, json!({"n": 2, "max_tokens": 5})).expect(200);
    assert_eq!(reply.header("x-ratelimit-limit-requests"), Some("1000"));
    assert_eq!(reply.header("x-ratelimit-limit-tokens"), Some("50000"));

    let spent = stack.bill(chat(&stack, &old, json!({})).request_id()).cost;
    let [new, new_id] = issue(&format!("key replace {old_id}"));
    chat(&stack, &old, json!({})).expect(401);
    let shown = cli_json(&stack, &format!("key show {new_id}"));
    assert_eq!(shown["spend_limit"], (money("100") - spent).to_string());
    assert_eq!((&shown["name"], &shown["scopes"]), (&json!("ci"), &json!(["chat"])));
    assert_eq!(upstream(&stack, &new).0, salt);

    let complaint = cli(&stack, &format!("key revoke {new}")).error();
    assert!(complaint.contains("give its id") && !complaint.contains(&new));
    let listed = cli(&stack, "key list acme").ok() + &cli(&stack, "log").ok();
    assert!(listed.contains(&new_id) && !listed.contains(&new));
}
