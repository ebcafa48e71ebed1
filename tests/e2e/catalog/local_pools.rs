use std::collections::BTreeSet;
use std::fs;
use std::sync::Mutex;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use saltgate_admin::{Grade, Phase, ReplicaReport};

use super::*;

fn start() -> Stack {
    Stack::builder().proxy_setting("health_interval_ms", 100).proxy_setting("ease_in_ms", 0).start()
}

fn is_running(replica: &ReplicaReport) -> bool {
    is_alive(replica.pid.unwrap())
}

#[test]
fn a_challenger_takes_the_alias_and_gives_it_back_under_load_with_no_failed_request() {
    let (stack, shelf) = (start(), Shelf::new());
    let _fleet = stack.fleet(&[]);
    let models = json!({"v1": shelf.entry("v1", json!({})), "v2": shelf.entry("v2", json!({"price": {"output": "3"}}))});
    let catalog = json!({"pools": {"v1": local(1), "v2": local(1)}, "models": models});
    stack.apply(catalog.clone()).ok();
    assert_has(&stack.run(&format!("onboard v1 --alias chat {QUICK}")).ok(), "v1 is live, also as chat");
    let checks = stack.admin().gate_runs("v1").unwrap().remove(0).evidence.checks;
    assert_eq!(checks.iter().filter(|result| result.grade == Grade::Skipped).count(), 6);

    let served_by = Mutex::new(String::new());
    let wait_for_model = |name: &str| wait_until(name, || *served_by.lock().unwrap() == name);
    let request = || {
        let reply = ask(&stack, &stack.first, "chat").expect(200);
        *served_by.lock().unwrap() = reply.json()["model"].as_str().unwrap().to_owned();
        reply
    };
    let replies = throughout(request, || {
        let lost = stack.run(&format!("onboard v2 --alias chat {QUICK} --min-throughput-ratio 1000")).error();
        assert_has(&lost, "of the champion's throughput");
        assert_has(&lost, "1, 3, 1");
        wait_for_model("v1");
        stack.run("onboard v2 --alias chat --min-throughput-ratio 0").ok();
        assert_eq!(ask(&stack, &stack.first, "chat").json()["model"], "v2");
        wait_for_model("v2");
        assert_eq!(stack.apply(catalog).ok(), "No changes.\n");
        stack.run("model rollback chat").ok();
        assert_eq!(ask(&stack, &stack.first, "chat").json()["model"], "v1");
        wait_for_model("v1");
    });
    assert_has(&stack.run("model rollback chat").error(), "no move to undo");
    let bills = stack.bills(&stack.first, replies.len() + 2);
    let prices =
        BTreeSet::from_iter(bills.iter().map(|bill| (bill.model.clone(), bill.prices.output.to_string())));
    assert_eq!(Vec::from_iter(prices), [("v1".into(), "2".into()), ("v2".into(), "3".into())]);
    stack.audit().ok();
}

#[test]
fn an_engine_comes_back_without_control_or_the_mirror_and_retiring_drains_it() {
    let (stack, shelf) = (start(), Shelf::new());
    let (mut fleet, tester) = (stack.fleet(&[]), tester(&stack));
    let catalog = |fields| json!({"pools": {"m": local(1)}, "models": {"m": merged(shelf.entry("m", json!({})), fields)}});
    let (current, revised) =
        (catalog(json!({})), catalog(json!({"revision": shelf.model("next", json!({}))})));
    stack.apply(current.clone()).ok();
    let first = stack.wait_serving("m", 1).remove(0);
    assert!(first.url.starts_with("http://127.0.0.1:"));

    fs::rename(shelf.path("mirror"), shelf.path("away")).unwrap();
    assert_has(&stack.apply(revised).error(), "cannot use the mirror");
    assert_eq!(stack.apply(current).ok(), "No changes.\n");
    stack.stop(Part::Control(0));
    kill(Pid::from_raw(first.pid.unwrap().cast_signed()), Signal::SIGKILL).unwrap();
    fleet.wait_for_line("was ended by SIGKILL");
    wait_until("it serves again", || ask(&stack, &tester, "m").status == 200);
    stack.restart(Part::Control(0));
    stack.wait_connected();
    let second = stack.wait_serving("m", 1).remove(0);
    assert_eq!((&second.url, second.failures), (&first.url, 1));

    let engine = Client::new(&second.url);
    engine.post("/sim/faults", &json!({"kind": "silence", "after_frames": 2, "marker": "held"})).expect(204);
    let mut held = stack
        .client()
        .with_key(&tester.key)
        .open(COMPLETIONS, &json!({"model": "m", "prompt": "held", "stream": true}));
    held.next_event().unwrap();
    stack.run("model retire m").ok();
    wait_until("it drains", || stack.admin().pool("m").unwrap().engines.iter().any(|engine| engine.draining));
    assert_eq!(stack.replicas("m")[0].phase, Phase::Draining);
    engine.request("POST", "/sim/release", "");
    assert!(held.reply().is_done());
    stack.wait_serving("m", 0);
    assert!(!is_running(&second));
}

#[test]
fn a_new_profile_rolls_out_with_no_failed_request_and_a_stop_leaves_routing_first() {
    let (stack, shelf) = (start(), Shelf::new());
    let (mut fleet, tester) = (stack.fleet(&[]), tester(&stack));
    let catalog = |most: u32| {
        let model = shelf.entry("m", json!({"profiles": {"simulator": {"maxNumSeqs": most}}}));
        json!({"pools": {"m": local(2)}, "models": {"m": model}})
    };
    stack.apply(catalog(4)).ok();
    let old = stack.wait_serving("m", 2);
    throughout(
        || {
            let stream = json!({"model": "m", "prompt": "Count.", "stream": true, "max_tokens": 100, "ignore_eos": true});
            assert!(stack.client().with_key(&tester.key).post(COMPLETIONS, &stream).expect(200).is_done());
        },
        || {
            stack.apply(catalog(8)).ok();
            wait_until("the old engines have gone", || !old.iter().any(is_running));
        },
    );
    let new = stack.wait_serving("m", 2);
    assert!(
        new.iter().all(|replica| Client::new(&replica.url).get("/sim/profile").json()["max_num_seqs"] == 8)
    );
    assert_has(&run(stack.fleet_command(&[])).error(), "another `saltgate fleet`");

    fleet.signal(Signal::SIGTERM);
    assert!(fleet.wait().success() && !new.iter().any(is_running));
    let log = stack.run("log --subject m --action engine --json").json();
    for replica in old.iter().chain(&new) {
        let own = log.as_array().unwrap().iter().filter(|event| event["detail"]["url"] == replica.url);
        let mut actions = Vec::from_iter(own.map(|event| &event["action"]));
        actions.dedup();
        assert_eq!(actions, ["engine.add", "engine.change", "engine.remove"]);
    }
}

#[test]
fn each_engine_gets_its_own_gpus_and_no_secret_and_one_that_fails_is_restarted() {
    let (stack, shelf) = (start(), Shelf::new());
    let record = format!(
        "echo \"$CUDA_VISIBLE_DEVICES|$HF_HUB_OFFLINE|$AWS_SECRET_ACCESS_KEY|$*\" >> {}\nexit 7\n",
        shelf.text("starts")
    );
    let program = shelf.write("vllm", record);
    let mut command =
        stack.fleet_command(&[&format!("vllm_command=[\"sh\", \"{program}\"]"), "gpus=[1, 2, 3, 5, 6]"]);
    command.env("AWS_SECRET_ACCESS_KEY", "hunter2");
    let _fleet = Process::spawn(command, &shelf.path("fleet.log"));

    shelf.write("m/tokenizer.json", include_str!("../../../tokens/tests/bytewise/tokenizer.json"));
    let profile = json!({"engineVersion": "0.35.0", "maxModelLen": 64, "parallelism": {"tensor": 2}});
    let model = shelf.entry("m", json!({"profiles": {"simulator": null, "h100-80gb": profile}}));
    stack.apply(json!({"pools": {"m": {"hardware": "h100-80gb", "local": {"replicas": 3}}}, "models": {"m": model}})).ok();
    wait_until("both have failed twice", || {
        stack.replicas("m").iter().filter(|replica| replica.failures >= 2).count() == 2
    });
    let shown = stack.run("pool show m").ok();
    assert_has(&shown, "exited with status 7");
    assert_has(&shown, "takes 2 of this machine's 5 GPUs, and 1 are free");

    let starts = fs::read_to_string(shelf.path("starts")).unwrap();
    let settings = BTreeSet::from_iter(starts.lines().map(|line| line.rsplit_once('|').unwrap().0));
    assert_eq!(Vec::from_iter(settings), ["1,2|1|", "3,5|1|"]);
    for flag in [
        "/fleet/cache/revisions/",
        "--served-model-name=m ",
        "--host=127.0.0.1",
        "--no-enable-log-requests",
        "--tensor-parallel-size=2",
    ] {
        assert_has(starts.lines().next().unwrap(), flag);
    }
}

#[test]
fn a_model_opens_only_on_its_own_evidence_and_keeps_its_revision() {
    let (stack, shelf) = (start(), Shelf::new());
    let (_fleet, entry) = (stack.fleet(&[]), shelf.entry("m", json!({})));
    let models = json!({"m": entry, "twin": merged(entry.clone(), json!({"pool": "twin"}))});
    stack.apply(json!({"pools": {"m": local(1), "twin": local(0)}, "models": models})).ok();
    assert_has(&stack.run(&format!("onboard m {QUICK}")).stderr, "--max-concurrency ended the sweep");
    assert_has(&stack.run("model promote twin").error(), "have not been through it");
    let bare = json!({"pool": "main", "tokenizer": "builtin:simulated", "contextTokens": 99});
    assert_has(&stack.apply(json!({"models": {"twin": bare}})).error(), "would escape the gate");
}
