use std::{fs, os::unix::fs::symlink, process::Command};

use tempfile::TempDir;

use super::Up;
use crate::{
    harness::*,
    operating::{blocks, in_checkout},
};

/// The binary under test stands in for the one that `make up` would build, and free ports for the usual ones.
#[test]
fn the_readmes_commands_work_as_written() {
    let (home, readme) = (TempDir::with_prefix("saltgate-readme-").unwrap(), in_checkout("README.md"));
    for folder in ["target/release", ".saltgate"] {
        fs::create_dir_all(home.path().join(folder)).unwrap();
    }
    copy_cluster(&home.path().join(".saltgate/postgres"));
    symlink(env!("CARGO_BIN_EXE_saltgate"), home.path().join("target/release/saltgate")).unwrap();
    for name in ["Makefile", "tools"] {
        symlink(in_checkout(name), home.path().join(name)).unwrap();
    }
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&home).env("no_proxy", "*").env("CARGO", "true");
        shell.env_remove("CARGO_TARGET_DIR").env_remove("MAKEFLAGS");
        shell
            .env("SALTGATE_PROXY__LISTEN", "127.0.0.1:0")
            .env("SALTGATE_CONTROL__ADMIN_LISTEN", "127.0.0.1:0");
        shell
    };

    let [first, rest @ ..] = &blocks(&readme, "sh")[..] else { panic!("the README has no commands") };
    let [start, test] = Vec::from_iter(first.lines())[..] else { panic!("{first}") };
    // This test is a part of it.
    assert_has(&run(shell(&test.replacen("make", "make --dry-run", 1))).ok(), "test --locked --workspace");
    let log = TempDir::new().unwrap();
    let process = Process::spawn(shell(&format!("exec {start}")), &log.path().join("up.log"));
    let mut up = Up { process, stack_file: home.path().join(".saltgate/stack.json"), _log: log };
    assert!(up.paste()["choices"].is_array());

    let (interpreter, programs) = (in_checkout("tests/sdk/.venv/bin/python"), blocks(&readme, "python"));
    let programs = programs.iter().map(|code| format!("'{}' <<'END'\n{code}END\n", interpreter.display()));
    let script = String::from_iter(rest.iter().cloned().chain(programs));
    let printed = run(shell(&script.replace("http://127.0.0.1:8080", &up.text("/proxies/0/url")))).ok();
    assert_eq!(printed.matches(saltgate_sim::REPLY).count(), 3, "{printed}");
    assert_has(&printed, "/console/#token=");
}
