//! The processes of one stack: their addresses and logs, and the means to stop, pause and restart them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, Once};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use saltgate_admin::ProxyState;
use saltgate_control::cluster::{Cluster, Port, Running};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Builder, COMPLETIONS, Client, Connection, Metrics, Output, Process, Reply, Sim, Tap, Tenant};
use super::{PATIENCE, copy_cluster, postgres, run, saltgate, wait_for, wait_until, wait_within};

const LOG_TAIL_LINES: usize = 40;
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

    /// Files and ports, with nothing started.
    pub(super) fn lay_out(plan: &Builder, sims: Vec<Sim>, model: String) -> Self {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
        let dir = TempDir::with_prefix("saltgate-e2e-").unwrap();
        run(saltgate(&["init", "--dir", dir.path().to_str().unwrap()])).ok();
        copy_cluster(&dir.path().join("postgres"));
        let cluster = Cluster::open(&dir.path().join("postgres")).unwrap();
        let admin_token = fs::read_to_string(dir.path().join("admin-token")).unwrap().trim().to_owned();

        let daemon = |role: &str, keys: &[&str], more: Vec<String>| {
            let ports = [(); 3].map(|()| Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap());
            let addresses = keys.iter().zip(&ports).map(|(key, port)| format!("{key}={}", port.address()));
            let own = plan.settings.iter().filter(|(whose, _)| *whose == role).map(|(_, text)| text.clone());
            let settings = addresses.chain(more).chain(own).map(|setting| format!("--set={setting}"));
            let config = format!("--config={}", dir.path().join("saltgate.toml").display());
            Daemon {
                args: [role.to_owned(), config].into_iter().chain(settings).collect(),
                ports,
                is_tls: plan.settings.iter().any(|(whose, text)| *whose == role && text.starts_with("tls_")),
                process: None.into(),
            }
        };
        let (mut daemons, mut admins, mut links, mut taps) = (BTreeMap::new(), vec![], vec![], vec![]);
        for index in 0..plan.controls {
            let database = format!("database_url=postgres://{ROLE}:{ROLE}@{}/postgres", cluster.address());
            let control =
                daemon("control", &["admin_listen", "metrics_listen", "sync_listen"], vec![database]);
            let (token, ca_file) = (admin_token.as_str(), plan.ca_file.as_deref());
            admins.push(saltgate_admin::Client::trusting(&control.url(0), token, ca_file).unwrap());
            links.push(control.ports[2].address());
            daemons.insert(Part::Control(index), control);
        }
        for index in 0..plan.proxies {
            let scheme = if plan.ca_file.is_some() { "tls://" } else { "" };
            let mut control: Vec<_> = links.iter().map(|link| format!("{scheme}{link}")).collect();
            if plan.tapped {
                taps.push(Tap::to(links[0]));
                control[0] = taps[index].address.to_string();
            }
            let state = dir.path().join(format!("proxy-{index}"));
            let more =
                vec![format!("control={}", control.join(",")), format!("state_dir={}", state.display())];
            daemons.insert(Part::Proxy(index), daemon("proxy", &["listen", "metrics_listen"], more));
        }
        if let Some(url) = daemons.get(&Part::Proxy(0)).map(|proxy| proxy.url(0)) {
            daemons.get_mut(&Part::Control(0)).unwrap().args.push(format!("--set=gateway_url={url}"));
        }
        Self {
            model,
            pool: "main".to_owned(),
            first: Tenant::default(),
            admin_token,
            proxies: plan.proxies,
            sims,
            taps,
            daemons,
            admins,
            ca_file: plan.ca_file.clone(),
            log_level: plan.log,
            holding: Once::new(),
            paused: Mutex::default(),
            postgres: None.into(),
            cluster,
            dir,
        }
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

    #[track_caller]
    pub fn wait_until_deaf(&self, proxy: usize) {
        wait_until("the proxy has closed its port", || {
            Connection::try_to(self.proxy(proxy).address).is_err()
        });
    }

    /// A stream that the simulators hold after two tokens, until they are released. Nothing is read yet.
    #[track_caller]
    pub fn hold(&self, client: &Client) -> Connection {
        self.holding.call_once(|| {
            let fault = json!({"kind": "silence", "after_frames": 2, "marker": "held"});
            self.sims.iter().for_each(|sim| sim.fault(fault.clone()));
        });
        client.open(COMPLETIONS, &self.completion(json!({"prompt": "held", "stream": true})))
    }

    /// The same on the first proxy, once its first event has come.
    #[track_caller]
    pub fn begin_held(&self) -> Connection {
        let mut stream = self.hold(&self.client());
        stream.next_event().unwrap();
        stream
    }

    /// A chat request for the stack's model, with `fields` added or replaced.
    pub fn chat(&self, fields: Value) -> Value {
        self.request(json!({"messages": [{"role": "user", "content": "Say hello."}]}), fields)
    }

    /// The same for `/v1/completions`.
    pub fn completion(&self, fields: Value) -> Value {
        self.request(json!({"prompt": "Say hello."}), fields)
    }

    fn request(&self, mut body: Value, fields: Value) -> Value {
        body["model"] = json!(self.model);
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        body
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

    fn running_proxies(&self) -> Vec<String> {
        let running = |(part, daemon): &(&Part, &Daemon)| {
            let paused = lock(&self.paused).contains(part);
            matches!(part, Part::Proxy(_)) && !paused && lock(&daemon.process).is_some()
        };
        self.daemons.iter().filter(running).map(|(_, daemon)| daemon.ports[0].address().to_string()).collect()
    }

    /// Waits until the leader has heard all that each running proxy holds and has spooled.
    #[track_caller]
    pub fn wait_connected(&self) {
        wait_until("every running proxy is connected", || {
            let known = self.admin().proxies().unwrap_or_default();
            let connected = |name: &String| {
                known.iter().any(|proxy| proxy.name.ends_with(name) && proxy.state == ProxyState::Connected)
            };
            self.running_proxies().iter().all(connected)
        });
    }

    /// Waits until each running proxy is connected, and has proven each engine of the pool.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_connected();
        // vLLM on a busy CPU takes a minute over the proof's prompts.
        wait_within(5 * PATIENCE, "every running proxy has proven every engine", || {
            let proven = |engine: &saltgate_admin::Engine| {
                let by = |name: &String| {
                    engine.proxies.iter().any(|view| view.proxy.ends_with(name) && view.ready)
                };
                self.running_proxies().iter().all(by)
            };
            self.admin().pool(&self.pool).ok().filter(|pool| pool.engines.iter().all(proven))
        });
    }

    /// The command that starts a proxy or a control daemon.
    pub fn command(&self, part: Part) -> Command {
        let mut command = saltgate(&[]);
        command.args(&self.daemons[&part].args).env("SALTGATE_LOG", self.log_level);
        command
    }

    /// Kills the part if it runs, starts it at the same address, and waits until it listens.
    #[track_caller]
    pub fn restart(&self, part: Part) {
        self.kill(part);
        if part == Part::Postgres {
            *lock(&self.postgres) = Some(self.cluster.start().unwrap());
            return;
        }
        let mut process = Process::spawn(self.command(part), &self.log_file(part));
        process.wait_for_line("metrics on ");
        *lock(&self.daemons[&part].process) = Some(process);
    }

    /// `kill -9`. The part stays down until `restart`.
    pub fn kill(&self, part: Part) {
        self.signal(part, Signal::SIGKILL);
        self.stop(part);
    }

    /// Asks the part to stop, and waits until it has. The status is None for Postgres.
    #[track_caller]
    pub fn stop(&self, part: Part) -> Option<ExitStatus> {
        self.resume(part);
        if part == Part::Postgres {
            lock(&self.postgres).take();
            return None;
        }
        let mut process = lock(&self.daemons[&part].process).take()?;
        process.signal(Signal::SIGTERM);
        Some(process.wait())
    }

    pub fn pause(&self, part: Part) {
        lock(&self.paused).insert(part);
        self.signal(part, Signal::SIGSTOP);
    }

    pub fn resume(&self, part: Part) {
        if lock(&self.paused).remove(&part) {
            self.signal(part, Signal::SIGCONT);
        }
    }

    pub fn signal(&self, part: Part, signal: Signal) {
        match part {
            Part::Postgres => lock(&self.postgres).iter().for_each(|server| postgres::signal(server, signal)),
            _ => lock(&self.daemons[&part].process).iter_mut().for_each(|process| process.signal(signal)),
        }
    }

    /// Whether a proxy or a control daemon that was started has not ended.
    pub fn is_running(&self, part: Part) -> bool {
        lock(&self.daemons[&part].process).as_mut().is_some_and(|process| process.status().is_none())
    }

    pub fn pid(&self, part: Part) -> u32 {
        lock(&self.daemons[&part].process).as_ref().unwrap().pid()
    }

    /// All that a proxy or a control daemon has printed, over all its runs.
    pub fn log(&self, part: Part) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file(part)).unwrap_or_default()).into_owned()
    }

    fn log_file(&self, part: Part) -> PathBuf {
        self.dir().join(format!("{part:?}.log"))
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        for &part in self.daemons.keys().rev() {
            if std::thread::panicking() {
                let log = self.log(part);
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
                eprintln!("--- the end of the log of {part:?}\n{tail}");
            }
            lock(&self.daemons[&part].process).take();
        }
        self.stop(Part::Postgres);
    }
}
