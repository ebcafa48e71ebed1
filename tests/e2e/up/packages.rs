use std::{env, process::Command};

use tempfile::TempDir;

use super::Up;
use crate::harness::*;

#[test]
#[ignore = "needs the packages"]
fn each_package_serves_bills_and_shows_its_console_outside_the_checkout() {
    let programs = env::var_os("SALTGATE_PACKAGES").expect("run `make test-packages`");
    for program in env::split_paths(&programs) {
        let (home, log) = (TempDir::with_prefix("saltgate-package-").unwrap(), TempDir::new().unwrap());
        let command = |args: &[&str]| {
            let mut command = Command::new(&program);
            command.args(args).current_dir(&home);
            command
        };
        let start = command(&["up", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        let process = Process::spawn(start, &log.path().join("up.log"));
        let mut up = Up { process, stack_file: home.path().join(".saltgate/stack.json"), _log: log };
        let reply = up.paste();
        let charge = up
            .client(0)
            .get(&format!("/v1/generation?id={}", reply["id"].as_str().unwrap()))
            .expect(200)
            .json();
        assert_eq!(charge["data"]["total_cost"], reply["usage"]["cost"]);
        assert_has(&Client::new(&up.text("/control/url")).get("/console/").expect(200).text(), "<script");
        run(command(&["doctor"])).ok();
        up.stop(Signal::SIGTERM);
        assert_has(&run(command(&["audit"])).ok(), "The books balance.");
    }
}
