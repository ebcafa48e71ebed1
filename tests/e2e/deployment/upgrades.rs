//! A new binary for a proxy that runs, and a new schema for a database in use.

use std::fs;
use std::process::Command;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::json;

use super::assert_billed;
use crate::harness::*;

const PROXY: Part = Part::Proxy(0);

/// A proxy that another has started. It is killed when this is dropped.
struct Successor(Pid);

impl Successor {
    #[track_caller]
    fn of(stack: &Stack) -> Self {
        Self(Pid::from_raw(upgrade(stack).ok().split(' ').nth(1).unwrap().parse().unwrap()))
    }

    fn has_ended(&self) -> bool {
        !is_alive(self.0.as_raw().unsigned_abs())
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = kill(self.0, Signal::SIGKILL);
        }
    }
}

fn upgrade(stack: &Stack) -> Output {
    run(saltgate(&["upgrade", "--state-dir", stack.state_dir(0).to_str().unwrap()]))
}

fn ask(stack: &Stack) -> Reply {
    stack.client().post(CHAT, &stack.chat(json!({"stream": rand::random::<bool>()}))).expect(200)
}

#[test]
fn an_upgrade_refuses_no_connection_and_cuts_no_stream() {
    for driver in DRIVERS {
        let stack = Stack::builder().workers(2).driver(driver).start();
        let (mut streams, mut successors) = (Vec::new(), Vec::new());
        let mut replies = throughout(
            || ask(&stack),
            || {
                for _ in 0..2 {
                    streams.push(stack.begin_held());
                    successors.push(Successor::of(&stack));
                }
            },
        );
        // As systemd needs: no successor is a proxy's child, and a replaced proxy sits out a second SIGTERM.
        assert!(children_of(stack.pid(PROXY)).is_empty());
        for _ in 0..2 {
            stack.signal(PROXY, Signal::SIGTERM);
            replies.push(ask(&stack));
            stack.bill(replies.last().unwrap().request_id());
        }
        assert!(stack.is_running(PROXY) && !successors[0].has_ended());
        stack.sim().release();
        replies.extend(streams.into_iter().map(|mut stream| stream.reply()));
        wait_until("the two older ones end", || !stack.is_running(PROXY) && successors[0].has_ended());
        assert!(stack.stop(PROXY).unwrap().success());
        replies.push(ask(&stack));
        stack.readiness(PROXY).expect(200);
        assert_billed(&stack, std::slice::from_ref(&stack.first), &replies);
    }
}

#[test]
fn a_successor_that_cannot_serve_leaves_the_old_proxy_serving() {
    let stack = Stack::builder().proxy_setting("upgrade_timeout_ms", 2_000).start();
    let config = stack.dir().join("saltgate.toml");
    let good = fs::read_to_string(&config).unwrap();
    throughout(
        || ask(&stack),
        || {
            fs::write(&config, good.replace("[proxy]", "[proxy]\nwrokers = 2")).unwrap();
            assert!(upgrade(&stack).error().contains("the old proxy serves on"));
            assert!(stack.log(PROXY).contains("wrokers"));
            fs::write(&config, good.replace("[proxy]", "[proxy]\nspill_percent = 1")).unwrap();
            assert!(upgrade(&stack).error().contains("proxy.spill_percent is 1"));
            fs::write(&config, &good).unwrap();
            stack.sim().fault(json!({"kind": "no_token_details"}));
            assert!(upgrade(&stack).error().contains("after proxy.upgrade_timeout_ms"));
        },
    );
    stack.stop(PROXY);
    assert!(upgrade(&stack).error().contains("cannot reach a running proxy"));
}

#[test]
fn what_a_replaced_proxy_leaves_unsettled_is_settled_by_its_successor() {
    let stack = Stack::start();
    let mut stream = stack.begin_held();
    let _keeps_it_running = stack.hold(&stack.client());
    stack.sim().wait_held(2);
    let _successor = Successor::of(&stack);
    stack.stop(Part::Control(0));
    stack.sim().release();
    let reply = stream.reply();
    assert!(reply.is_done());
    stack.stop(PROXY);
    stack.restart(Part::Control(0));
    let bill = stack.bill(reply.request_id());
    assert_eq!((bill.outcome.as_str(), bill.completion_tokens), ("completed", 14));
}

#[test]
fn migrate_runs_under_load_and_an_older_control_refuses_a_newer_schema() {
    let stack = Stack::start();
    let migrate = || run(saltgate(&["migrate", "--database-url", &stack.database_url()]));
    let name = format!("V{}__later", saltgate_control::db::MIGRATIONS.len() + 1);
    let later = (&*name, "ALTER TABLE journal ADD later integer; ALTER TABLE balances ADD later integer");
    let scripts = [&saltgate_control::db::MIGRATIONS[..], &[later]].concat();
    let replies = throughout(
        || ask(&stack),
        || {
            stack.bills(&stack.first, 1);
            assert!(migrate().ok().contains("already"));
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                let mut client = saltgate_control::db::connect(&stack.database_url()).await.unwrap();
                saltgate_control::db::migrate_to(&mut client, &scripts).await.unwrap();
            });
            stack.bill(ask(&stack).request_id());
        },
    );
    stack.bills(&stack.first, replies.len() + 1);
    assert_eq!(stack.metrics(Part::Control(0)).get("saltgate_control_terms_total"), 1.0);
    stack.stop(Part::Control(0));
    for error in [migrate().error(), run(stack.command(Part::Control(0))).error()] {
        assert!(error.contains("upgrade saltgate"), "{error}");
    }
}

#[test]
#[ignore = "needs an earlier release's binary; `make test-upgrade` builds one"]
fn control_serves_the_previous_proxy_whose_spool_this_one_settles() {
    let previous = std::env::var("SALTGATE_PREVIOUS").expect("SALTGATE_PREVIOUS");
    let stack = Stack::start();
    stack.stop(PROXY);
    fs::remove_dir_all(stack.state_dir(0)).unwrap();
    let mut command = Command::new(previous);
    command.args(stack.command(PROXY).get_args());
    let mut old = Process::spawn(command, &stack.dir().join("previous.log"));
    old.wait_for_line("metrics on ");
    wait_until("the previous proxy is ready", || stack.readiness(PROXY).status == 200);
    let settled = ask(&stack);
    stack.bill(settled.request_id());

    stack.stop(Part::Control(0));
    let spooled = wait_for("it serves without control", || {
        Some(stack.client().post(CHAT, &stack.chat(json!({})))).filter(|reply| reply.status == 200)
    });
    old.signal(Signal::SIGTERM);
    old.wait();
    stack.restart(PROXY);
    stack.restart(Part::Control(0));
    stack.wait_connected();
    assert_billed(&stack, std::slice::from_ref(&stack.first), &[settled, spooled]);
}
