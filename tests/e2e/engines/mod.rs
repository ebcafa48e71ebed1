//! Which engines get traffic, and which of them gets a request.

mod balance;
mod proof;
mod routing;

use saltgate_admin::EngineView;
use serde_json::json;

use crate::harness::*;

const PROXY: Part = Part::Proxy(0);

fn pool_of(sims: impl IntoIterator<Item = saltgate_sim::Config>) -> Builder {
    sims.into_iter().fold(
        Stack::builder().proxy_setting("health_interval_ms", 100).proxy_setting("ease_in_ms", 0),
        Builder::sim,
    )
}

/// Waits until every proxy has told control something of the engine at `url` that `holds`.
#[track_caller]
fn wait_for_report(stack: &Stack, url: &str, what: &str, holds: impl Fn(&EngineView) -> bool) {
    wait_until(&format!("{url} is reported as: {what}"), || {
        let pool = stack.admin().pool(&stack.pool).unwrap();
        let views = &pool.engines.iter().find(|engine| engine.url == url).unwrap().proxies;
        !views.is_empty() && views.iter().all(&holds)
    });
}

#[track_caller]
fn wait_kept_out(stack: &Stack, url: &str, words: &str) {
    let says_so = |view: &EngineView| view.problem.as_ref().is_some_and(|problem| problem.contains(words));
    wait_for_report(stack, url, words, |view| !view.ready && says_so(view));
}

/// The index of the one simulator that has seen the request.
#[track_caller]
fn engine_of(stack: &Stack, request_id: &str) -> usize {
    let saw = |&index: &usize| {
        let tally = stack.sims[index].client().try_request("GET", &format!("/sim/tally?id={request_id}"), "");
        tally.is_ok_and(|tally| tally.json()["requests"].get(request_id).is_some())
    };
    let engines: Vec<_> = (0..stack.sims.len()).filter(saw).collect();
    assert_eq!(engines.len(), 1, "{request_id} went to {engines:?}");
    engines[0]
}

/// Where a request of this key goes.
#[track_caller]
fn home(stack: &Stack, proxy: usize, key: &Tenant) -> usize {
    let reply = stack.proxy(proxy).with_key(&key.key).post(CHAT, &stack.chat(json!({})));
    engine_of(stack, reply.expect(200).request_id())
}

/// A new key, in a trust group whose first choice is this engine.
fn key_at(stack: &Stack, engine: usize) -> Tenant {
    let at_home = |key: &Tenant| home(stack, 0, key) == engine;
    wait_for("a key of that engine", || Some(stack.key(&stack.first, json!({}))).filter(at_home))
}
