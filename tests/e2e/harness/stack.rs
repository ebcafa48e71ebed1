//! One stack, and the ways to reach its parts.

mod layout;
mod lifecycle;
mod requests;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once};

use saltgate_control::cluster::{Cluster, Port, Running};
use tempfile::TempDir;

use super::{Builder, Client, Metrics, Output, Process, Reply, Sim, Tap, Tenant, run, saltgate, wait_for};

/// Control's user and password. It owns the database, and is no superuser.
pub(super) const ROLE: &str = "gateway";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Postgres,
    Control(usize),
    Proxy(usize),
}

pub struct Stack {
    /// The one model, and its pool.
    pub model: String,
    pub pool: String,
    /// A tenant with 1000.00 and limits that no test meets. `client` and `proxy` use its key.
    pub first: Tenant,
    pub admin_token: String,
    pub proxies: usize,
    pub sims: Vec<Sim>,
    /// One for each proxy of a tapped stack.
    pub taps: Vec<Tap>,
    daemons: BTreeMap<Part, Daemon>,
    admins: Vec<saltgate_admin::Client>,
    ca_file: Option<PathBuf>,
    log_level: &'static str,
    holding: Once,
    paused: Mutex<BTreeSet<Part>>,
    postgres: Mutex<Option<Running>>,
    pub(super) cluster: Cluster,
    dir: TempDir,
}

struct Daemon {
    args: Vec<String>,
    /// Where it serves, its metrics, and control's sync link.
    ports: [Port; 3],
    is_tls: bool,
    process: Mutex<Option<Process>>,
}

impl Daemon {
    fn url(&self, port: usize) -> String {
        let scheme = if self.is_tls && port == 0 { "https" } else { "http" };
        format!("{scheme}://{}", self.ports[port].address())
    }
}

/// A failed assertion under a lock must not keep the logs from being printed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

impl Stack {
    /// One proxy with one worker, in front of one instant simulator.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Holds `master-secret`, `sync-credential`, `admin-token`, `saltgate.toml` and the logs.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Holds the proxy's spool and saved snapshot.
    pub fn state_dir(&self, proxy: usize) -> PathBuf {
        self.dir().join(format!("proxy-{proxy}"))
    }

    pub fn sim(&self) -> &Sim {
        &self.sims[0]
    }

    pub fn client(&self) -> Client {
        self.proxy(0)
    }

    pub fn proxy(&self, index: usize) -> Client {
        Client::new(&self.url(Part::Proxy(index))).with_key(&self.first.key)
    }

    /// A proxy's API, or control's admin API.
    pub fn url(&self, part: Part) -> String {
        self.daemons[&part].url(0)
    }

    #[track_caller]
    pub fn metrics(&self, part: Part) -> Metrics {
        Metrics::scrape(&self.metrics_url(part))
    }

    pub fn metrics_url(&self, part: Part) -> String {
        self.daemons[&part].url(1)
    }

    /// On the metrics port, which never speaks TLS.
    pub fn readiness(&self, part: Part) -> Reply {
        Client::new(&self.daemons[&part].url(1)).get("/ready")
    }

    /// The leader's admin API.
    pub fn admin(&self) -> &saltgate_admin::Client {
        &self.admins[if self.admins.len() == 1 { 0 } else { self.leader() }]
    }

    /// Bare HTTP to one daemon's admin API, with the token. Paths start with `/admin/v1`.
    pub fn admin_http(&self, control: usize) -> Client {
        Client::new(&self.url(Part::Control(control))).with_key(&self.admin_token)
    }

    /// Waits until a control daemon leads, and says which.
    #[track_caller]
    pub fn leader(&self) -> usize {
        let leads = |&index: &usize| {
            let paused = lock(&self.paused).contains(&Part::Control(index));
            !paused && self.admins[index].leads()
        };
        wait_for("a control daemon to lead", || (0..self.admins.len()).find(leads))
    }

    /// Runs a CLI command against the leader.
    pub fn cli(&self, args: &[&str]) -> Output {
        run(self.cli_command("admin-token", args))
    }

    /// With the token in this file of the stack's directory.
    pub fn cli_command(&self, token_file: &str, args: &[&str]) -> Command {
        let mut command = saltgate(args);
        command.args(["--url", &self.url(Part::Control(self.leader())), "--token-file"]);
        command.arg(self.dir().join(token_file));
        command.args(self.ca_file.iter().map(|file| format!("--ca-file={}", file.display())));
        command
    }
}
