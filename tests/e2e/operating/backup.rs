use std::{env, path::Path, process::Command};

use saltgate_control::cluster::Cluster;
use serde_json::json;

use super::{blocks, in_checkout};
use crate::harness::*;

#[test]
fn the_runbooks_backup_restored_into_a_new_postgres_passes_the_audit_and_serves() {
    let stack = Stack::start();
    let send = || stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
    let before = stack.bill(send().request_id());

    copy_cluster(&stack.dir().join("new"));
    let cluster = Cluster::open(&stack.dir().join("new")).unwrap();
    let _server = cluster.start().unwrap();
    let [backup, restore] = &blocks(&in_checkout("docs/runbooks/backup-and-restore.md"), "sh")[..] else {
        panic!()
    };
    let follow = |block: &str| {
        let own =
            [cluster.programs().to_owned(), Path::new(env!("CARGO_BIN_EXE_saltgate")).with_file_name("")];
        let path =
            env::join_paths(own.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", block]).env("PATH", path).env("BACKUP", stack.dir().join("backup"));
        shell.env("DATABASE_URL", stack.database_url()).env("NEW_DATABASE_URL", cluster.url());
        run(shell).ok()
    };
    follow(backup);
    stack.stop(Part::Control(0));
    stack.kill(Part::Postgres);
    let spooled = wait_for("degraded mode", || {
        Some(stack.client().post(CHAT, &stack.chat(json!({})))).filter(|reply| reply.status == 200)
    });
    assert_has(&follow(restore), "The books balance.");

    let mut control = stack.command(Part::Control(0));
    control.args(["--database-url", &cluster.url()]);
    let _control = Process::spawn(control, &stack.dir().join("restored.log"));
    let spent = before.cost + stack.bill(spooled.request_id()).cost;
    stack.wait_ready();
    let spent = spent + stack.bill(send().request_id()).cost;
    assert_eq!(stack.balance(&stack.first), money("1000") - spent);
    run(saltgate(&["audit", "--database-url", &cluster.url()])).ok();
}
