//! Reservations, and pools of one tenant's own.

use saltgate_admin::NewReservation;
use saltgate_sim::Config;

use super::*;

#[test]
fn a_pool_is_never_oversold_and_a_working_set_counts_towards_it() {
    let sim = || Config { cache_tokens: 64_000, ..Sim::config() };
    let stack = Stack::builder().sim(sim()).sim(sim()).start();
    let (a, b, spare) = (&stack.first.id, stack.tenant(json!({}), "1").id, stack.sims[1].url());
    wait_until("the engines are measured", || {
        pool(&stack).engines.iter().all(|engine| engine.gauges.is_some())
    });
    let sold = || Vec::from_iter(pool(&stack).reservations.iter().map(|held| held.sold_percent));

    cli(&stack, &format!("pool reserve main {a} --percent 40 --cache-tokens 32000")).ok();
    assert_eq!((sold(), pool(&stack).kv_tokens), (vec![65.0], Some(64_000)));
    assert!(cli(&stack, &format!("pool reserve main {b} --percent 36")).error().contains("101%"));
    cli(&stack, &format!("pool reserve main {b} --percent 35")).ok();
    for (line, cause) in [
        (format!("pool remove-engine main {spare}"), "125%"),
        (format!("pool drain main {spare}"), "125%"),
        ("pool set main --kv-tokens 32000".into(), "125%"),
        ("pool set main --kv-tokens none".into(), "the size of its KV cache"),
        (format!("pool reserve main {a} --percent 0"), "percent is between 1 and 100"),
        ("pool reserve main nobody --percent 1".into(), "no tenant"),
        ("pool release main nobody".into(), "no reservation"),
        ("pool set main --max-kv-percent 5".into(), "between 20 and 100"),
        ("tier set shared --weight 0".into(), "weight is between"),
    ] {
        let error = cli(&stack, &line).error();
        assert!(error.contains(cause), "{line}: {error}");
    }
    assert_eq!((sold().iter().sum::<f64>(), pool(&stack).engines.len()), (100.0, 2));

    cli(&stack, &format!("tenant close {b} --reason done")).ok();
    cli(&stack, &format!("pool remove-engine main {spare}")).ok();
    assert_eq!(sold(), [90.0]);

    // Of many who ask at once for what is left, one gets it.
    let rivals = [(); 6].map(|()| stack.tenant(json!({}), "0").id);
    let reserve = |tenant: &str| {
        stack.admin().reserve("main", tenant, &NewReservation { percent: 10, cache_tokens: 0 }).is_ok()
    };
    let granted = std::thread::scope(|scope| {
        rivals.each_ref().map(|tenant| scope.spawn(|| reserve(tenant))).map(|asked| asked.join().unwrap())
    });
    assert_eq!(granted.iter().filter(|&&is_granted| is_granted).count(), 1);
}

#[test]
fn a_dedicated_pool_serves_its_owner_alone_and_is_never_made_up_for() {
    let stack = Stack::builder().proxies(2).proxy_setting("health_interval_ms", 100).start();
    let (own, owner, stranger) = (Sim::start(Sim::config()), stack.tenant(json!({}), "1"), &stack.first);
    let (id, model, shared) = (&owner.id, &stack.model, stack.sim().url());
    cli(&stack, &format!("pool create own --owner {id} --model {model} --engine {}", own.url())).ok();
    for proxy in 0..2 {
        let reply = wait_for("the engine's proof", || {
            Some(send(&stack, proxy, &owner)).filter(|reply| reply.status == 200)
        });
        assert_eq!(own.account(reply.request_id()).state, "finished");
        assert_eq!(stack.sim().account(send(&stack, proxy, stranger).request_id()).state, "finished");
    }

    let private =
        "model create private --pool own --tokenizer builtin:simulated --context-tokens 100 --price 1,1";
    for (line, cause) in [
        (format!("pool add-engine main {}", own.url()), "serves no other tenant"),
        (format!("pool add-engine own {shared}"), "serves no other tenant"),
        (format!("pool create twin --owner {id} --model {model}"), "already runs"),
        (format!("pool reserve own {} --percent 1", stranger.id), "takes no reservation"),
        (format!("pool set main --owner {id}"), "its owner must be"),
        (format!("model set {model} --pool own"), "its owner must be"),
        (private.into(), "its owner must be"),
        (format!("{private} --owner {}", stranger.id), "its owner must be"),
        (format!("pool set own --owner none --model {model}"), "only for a pool that has an owner"),
        (format!("pool set own --owner {}", stranger.id), "would be sent to a shared pool"),
        (format!("model delete {model}"), "dedicated pool"),
        ("pool delete own".into(), "would be sent to a shared pool"),
    ] {
        let error = cli(&stack, &line).error();
        assert!(error.contains(cause), "{line}: {error}");
    }
    cli(&stack, &format!("{private} --owner {id}")).ok();
    let ask = |model| stack.client().post(CHAT, &stack.chat(json!({"model": model}))).expect(404).json();
    assert_eq!(ask("private"), ask("no-such-model"));
    assert!(!stack.client().get("/v1/models").text().contains("private"));
    cli(&stack, "model delete private").ok();

    own.stop();
    wait_until("the owner is refused", || send(&stack, 0, &owner).refusal() == (503, "no_engine".into()));
    assert!(
        stack.usage(&owner).iter().all(|row| !stack.sim().tally().contains_key(&row.request_id.to_string()))
    );
    cli(&stack, "pool set own --no-models").ok();
    assert_eq!(stack.sim().account(send(&stack, 0, &owner).request_id()).state, "finished");
}
