//! `saltgate up` and `saltgate init`, used as a newcomer would use them.

mod engines;
mod init;
mod life;
mod packages;
mod readme;
mod refusals;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

/// A directory whose private Postgres is made already.
fn prepared_dir() -> TempDir {
    let dir = TempDir::with_prefix("saltgate-up-").unwrap();
    copy_cluster(&dir.path().join("postgres"));
    dir
}

/// On free ports, unless `args` names others.
fn up_command(dir: &Path, args: &[&str]) -> Command {
    let mut command = saltgate(&["up", "--dir", dir.to_str().unwrap()]);
    for (flag, value) in [("--listen", "127.0.0.1:0"), ("--admin-listen", "127.0.0.1:0"), ("--workers", "1")]
    {
        command.args((!args.contains(&flag)).then(|| format!("{flag}={value}")));
    }
    command.args(args);
    command
}

struct Up {
    process: Process,
    stack_file: std::path::PathBuf,
    _log: TempDir,
}

impl Up {
    fn spawn(dir: &Path, args: &[&str]) -> Self {
        let log = TempDir::new().unwrap();
        let process = Process::spawn(up_command(dir, args), &log.path().join("up.log"));
        Self { process, stack_file: dir.join("stack.json"), _log: log }
    }

    #[track_caller]
    fn start(dir: &Path, args: &[&str]) -> Self {
        let mut up = Self::spawn(dir, args);
        up.curl_line();
        up
    }

    #[track_caller]
    fn curl_line(&mut self) -> String {
        format!("curl {}", self.process.wait_for_line("\ncurl "))
    }

    /// What the printed curl line answers, pasted into a shell.
    #[track_caller]
    fn paste(&mut self) -> Value {
        let mut shell = Command::new("sh");
        shell.args(["-c", &self.curl_line()]).env("no_proxy", "*");
        run(shell).json()
    }

    fn file(&self) -> Value {
        serde_json::from_slice(&fs::read(&self.stack_file).unwrap()).unwrap()
    }

    fn text(&self, pointer: &str) -> String {
        self.file().pointer(pointer).unwrap().as_str().unwrap().to_owned()
    }

    fn client(&self, proxy: usize) -> Client {
        Client::new(&self.text(&format!("/proxies/{proxy}/url"))).with_key(&self.text("/api_key"))
    }

    fn admin(&self) -> saltgate_admin::Client {
        saltgate_admin::Client::new(&self.text("/control/url"), self.text("/control/token")).unwrap()
    }

    #[track_caller]
    fn chat(&self, proxy: usize, model: &str) -> Reply {
        let body =
            json!({"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2});
        self.client(proxy).post(CHAT, &body).expect(200)
    }

    fn model_names(&self) -> Vec<String> {
        let listing = self.client(0).get("/v1/models").json();
        listing["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|model| model["id"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    fn stop(mut self, signal: Signal) {
        let children = children_of(self.process.pid());
        self.process.signal(signal);
        assert!(self.process.wait().success());
        assert!(!children.is_empty() && !children.into_iter().any(is_alive));
        assert!(!self.stack_file.exists());
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the output of up\n{}", self.process.log());
        }
        self.process.signal(Signal::SIGTERM);
        self.process.wait();
    }
}
