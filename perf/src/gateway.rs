//! A whole stack from `saltgate up`, in a directory of its own.

mod billing;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use saltgate_admin::{Client, NewCredit, NewKey, NewTenant};
use saltgate_core::money::Money;
use saltgate_net::child::Port;
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::client::http;
use crate::engine::Engine;
use crate::process::Process;

const ANY_PORT: &str = "127.0.0.1:0";

pub struct Gateway {
    up: Process,
    stack: StackFile,
    admin: Client,
    saltgate: PathBuf,
    dir: TempDir,
}

/// What the benchmarks need of `stack.json`.
#[derive(Deserialize)]
struct StackFile {
    proxies: Vec<Proxy>,
    control: Control,
    database: Database,
}

#[derive(Deserialize)]
pub struct Proxy {
    pub url: String,
    pub pid: u32,
    metrics_url: String,
}

#[derive(Deserialize)]
struct Control {
    url: String,
    pid: u32,
    token: String,
    sync_address: String,
}

#[derive(Deserialize)]
struct Database {
    url: String,
    pid: u32,
}

impl Gateway {
    /// One proxy with one worker. Every process starts on this one's core.
    pub fn up(
        saltgate: &Path,
        engine: &Engine,
        tokenizer: &str,
        settings: &[String],
    ) -> anyhow::Result<Self> {
        Self::over(saltgate, (std::slice::from_ref(engine), 1), tokenizer, settings)
    }

    /// Each proxy has one worker, and the engines form one pool.
    pub fn over(
        saltgate: &Path,
        (engines, proxies): (&[Engine], usize),
        tokenizer: &str,
        settings: &[String],
    ) -> anyhow::Result<Self> {
        let dir = TempDir::with_prefix("saltgate-perf-")?;
        let mut command = command(saltgate);
        command.args(["up", "--listen", ANY_PORT, "--admin-listen", ANY_PORT, "--workers", "1"]);
        command.args(["--tokenizer", tokenizer, "--price", billing::PRICES]);
        command.args(engines.iter().map(|engine| format!("--engine={}", engine.url())));
        command.arg(format!("--proxies={proxies}")).arg("--dir").arg(dir.path());
        command.args(settings.iter().map(|setting| format!("--set={setting}")));
        let mut up = Process::start("saltgate up", command)?;
        let stack = up.wait_for("the stack to be ready", || read_stack(dir.path()))?;
        let admin = Client::new(&stack.control.url, stack.control.token.as_str())?;
        let mut gateway = Self { up, stack, admin, saltgate: saltgate.to_owned(), dir };
        gateway.wait_for_proofs()?;
        Ok(gateway)
    }

    pub fn wait_for_proofs(&mut self) -> anyhow::Result<()> {
        let (admin, proxies) = (&self.admin, self.stack.proxies.len());
        self.up.wait_for("every engine to be proven", || {
            let mut engines = admin.pools()?.into_iter().flat_map(|pool| pool.engines);
            Ok(engines
                .all(|engine| engine.proxies.iter().filter(|view| view.ready).count() == proxies)
                .then_some(()))
        })
    }

    pub fn admin(&self) -> &Client {
        &self.admin
    }

    /// The id of the one pool.
    pub fn pool(&self) -> anyhow::Result<String> {
        Ok(self.admin.pools()?.pop().context("there is no pool")?.id)
    }

    pub fn urls(&self) -> Vec<String> {
        self.stack.proxies.iter().map(|proxy| proxy.url.clone()).collect()
    }

    pub fn proxy(&self) -> &Proxy {
        &self.stack.proxies[0]
    }

    /// Control and Postgres.
    pub fn pids_behind(&self) -> [u32; 2] {
        [self.stack.control.pid, self.stack.database.pid]
    }

    pub fn database_url(&self) -> &str {
        &self.stack.database.url
    }

    pub fn wait_for<T>(
        &mut self,
        what: &str,
        found: impl FnMut() -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<T> {
        self.up.wait_for(what, found)
    }

    /// Returns the key of a new tenant. No benchmark comes near its balance, nor a limit that `limits` leaves out.
    pub fn add_tenant(&self, id: &str, limits: Value) -> anyhow::Result<String> {
        let (tier, limits) = (Some("dedicated".to_owned()), serde_json::from_value(limits)?);
        self.admin.create_tenant(&NewTenant { id: id.to_owned(), tier, limits, ..NewTenant::default() })?;
        let credit = NewCredit { id: "opening".to_owned(), amount: Money::from_units(1000), reason: None };
        self.admin.credit(id, &credit)?;
        Ok(self.admin.create_key(id, &NewKey::default())?.value.key.0)
    }

    /// Has `up` replace control, whose successor loads what was written to the database behind its back.
    pub fn reload_control(&mut self) -> anyhow::Result<()> {
        let (old_pid, dir) = (self.stack.control.pid, self.dir.path());
        kill(Pid::from_raw(old_pid.cast_signed()), Signal::SIGTERM)?;
        let is_new = |stack: &StackFile| stack.control.pid != old_pid;
        self.stack = self.up.wait_for("control to restart", || Ok(read_stack(dir)?.filter(is_new)))?;
        let (http, ready) = (http()?, format!("{}/ready", self.proxy().url));
        self.up.wait_for("the proxy to leave degraded mode", || {
            Ok((http.get(&ready).send()?.json::<Value>()?["mode"] == "connected").then_some(()))
        })
    }

    /// One more proxy, which `up` knows nothing of.
    pub fn start_proxy(&self, port: &Port, state_dir: &Path, core: usize) -> anyhow::Result<Process> {
        let mut command = command(Path::new("taskset"));
        command.args(["--cpu-list", &core.to_string()]).arg(&self.saltgate);
        command.args(["proxy", "--config"]).arg(self.dir.path().join("saltgate.toml"));
        let settings = [
            format!("listen={}", port.address()),
            format!("metrics_listen={ANY_PORT}"),
            format!("state_dir={}", state_dir.display()),
            format!("control={}", self.stack.control.sync_address),
            "workers=1".to_owned(),
        ];
        command.args(settings.map(|setting| format!("--set={setting}")));
        Process::start("saltgate proxy", command)
    }

    /// One series of the proxy's, without the prefix.
    pub fn metric(&self, series: &str) -> anyhow::Result<u64> {
        let metrics = http()?.get(&self.proxy().metrics_url).send()?.error_for_status()?.text()?;
        let start = format!("saltgate_proxy_{series} ");
        let value = metrics.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok());
        value.with_context(|| format!("the proxy's metrics have no {series}"))
    }
}

/// Passes on none of the settings of the shell that runs the benchmark.
fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"SALTGATE_")) {
        command.env_remove(name);
    }
    command
}

fn read_stack(dir: &Path) -> anyhow::Result<Option<StackFile>> {
    let Ok(bytes) = fs::read(dir.join("stack.json")) else { return Ok(None) };
    serde_json::from_slice(&bytes).context("cannot read stack.json")
}
