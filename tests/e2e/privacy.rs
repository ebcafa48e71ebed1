//! No prompt, completion, salt or key reaches a log, a metric, a span, a proxy's disk or the database.

mod paths;
mod search;

use std::fs;

use saltgate_admin::{NewPool, NewTenant};
use saltgate_core::usage::Outcome;
use serde_json::{Value, json};

use self::paths::{COMPLETION, PROMPT, Paths, WRONG_KEY};
use self::search::Search;
use crate::harness::*;

const PROXY: Part = Part::Proxy(0);
const CONTROL: Part = Part::Control(0);
/// Given to a tenant and a pool as their id, and so rightly written down everywhere.
const PLANTED: &str = "planted-7d1c09b4e6a2f853";

#[test]
fn nothing_private_is_written_down_on_the_pump() {
    nothing_private_is_written_down("pump");
}

#[test]
fn nothing_private_is_written_down_on_the_pingora_loop() {
    nothing_private_is_written_down("pingora");
}

fn nothing_private_is_written_down(driver: &str) {
    let collector = Collector::start();
    let stack = Stack::builder().driver(driver).log("trace").traced(&collector).start();
    assert_eq!(stack.metrics(PROXY).sum("saltgate_proxy_driver", &[("driver", driver)]), 1.0);
    let tenant = plant(&stack);
    let paths = Paths::new(&stack, &tenant);
    let mut search = Search::default();

    paths.drive_all();
    paths.drive_admin();
    let made_key = paths.drive_account(&stack.key(&tenant, json!({"scopes": ["management"]})));
    search.look_in("control's metrics", stack.metrics(CONTROL).text);

    // Records stay in the spool only while control is away.
    stack.stop(CONTROL);
    let spooled = wait_for("the proxy to serve without control", || {
        let reply = stack.client().with_key(&tenant.key).post(CHAT, &stack.chat(json!({})));
        (reply.status == 200).then_some(reply)
    });
    paths.drive_all();
    let last = paths.normal();
    wait_until("the last record is spooled", || spool(&stack).contains(&last));
    assert!(spool(&stack).contains(spooled.request_id()));
    search.look_in("the spool", spool(&stack));
    search.look_in("the saved catalog", search::read_files(&stack.state_dir(0), |name| !is_spool(name)));
    search.look_in("the proxy's metrics", stack.metrics(PROXY).text);

    collector.span(&last);
    search.look_in("the spans", collector.text());

    stack.restart(CONTROL);
    stack.bill(&last);
    let outcomes: Vec<_> = stack.usage(&tenant).iter().map(|row| row.outcome).collect();
    use Outcome::*;
    for outcome in [Completed, ClientLeft, EngineRefused, EngineFailed, Interrupted] {
        assert!(outcomes.contains(&outcome), "no request ended as {outcome:?}");
    }
    search.look_in("control's metrics", stack.metrics(CONTROL).text);
    search.look_in("the database", stack.dump());
    stack.stop(PROXY);
    stack.stop(CONTROL);
    assert!(stack.log(PROXY).contains("panic"));
    search.look_in("the proxy's log", stack.log(PROXY));
    search.look_in("control's log", stack.log(CONTROL));

    for (name, secret) in secrets(&stack, &tenant).into_iter().chain([("a key that a tenant made", made_key)])
    {
        assert_eq!(search.quotes(&secret), [], "{name} was written down");
    }
    let found: Vec<_> = search.quotes(PLANTED).into_iter().map(|(place, _)| place).collect();
    for place in [
        "the spool",
        "the saved catalog",
        "the proxy's metrics",
        "the spans",
        "the database",
        "the proxy's log",
    ] {
        assert!(found.contains(&place), "the search misses what was planted in {place}");
    }
}

fn plant(stack: &Stack) -> Tenant {
    stack
        .admin()
        .create_pool(&NewPool { id: PLANTED.into(), engines: vec![stack.sim().url()], ..NewPool::default() })
        .unwrap();
    let change = serde_json::from_value(json!({"pool": PLANTED})).unwrap();
    stack.admin().change_model(&stack.model, &change).unwrap();
    stack.admin().create_tenant(&NewTenant { id: PLANTED.into(), ..NewTenant::default() }).unwrap();
    let tenant = stack.key(&Tenant { id: PLANTED.into(), ..Tenant::default() }, json!({}));
    stack.credit(&tenant, "100");
    wait_until("the planted pool serves the planted tenant", || {
        stack.client().with_key(&tenant.key).post(CHAT, &stack.chat(json!({}))).status == 200
    });
    tenant
}

fn is_spool(path: &str) -> bool {
    path.starts_with("spool")
}

fn spool(stack: &Stack) -> String {
    search::read_files(&stack.state_dir(0), is_spool)
}

fn secrets(stack: &Stack, tenant: &Tenant) -> Vec<(&'static str, String)> {
    let file = |name| fs::read_to_string(stack.dir().join(name)).unwrap().trim().to_owned();
    let mut secrets = vec![
        ("a prompt", PROMPT.to_owned()),
        ("a completion", COMPLETION.to_owned()),
        ("a key", tenant.key.clone()),
        ("an unused key", stack.first.key.clone()),
        ("a mistyped key", WRONG_KEY.to_owned()),
        ("the admin token", file("admin-token")),
        ("the sync credential", file("sync-credential")),
        ("the master secret", file("master-secret")),
    ];
    // The salts are those that really reached the engine, the probes' among them.
    assert!(!stack.sim().requests(PROMPT).is_empty());
    for request in stack.sim().requests("") {
        let body: Value = serde_json::from_str(request["body"].as_str().unwrap()).unwrap();
        let salt = ("a salt", body["cache_salt"].as_str().unwrap().to_owned());
        if !secrets.contains(&salt) {
            secrets.push(salt);
        }
    }
    secrets
}
