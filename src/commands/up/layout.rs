//! Where each part of the stack listens, and the command that starts it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use saltgate_control::cluster::Cluster;
use saltgate_net::child::Port;
use secrecy::ExposeSecret;

use super::Args;
use super::supervisor::Part;
use crate::config::{self, Config, Layers, Setting};
use crate::local;

const ANY_PORT: &str = "127.0.0.1:0";
/// Where the daemons print their addresses.
const OUTPUT_FILE: &str = "daemons.out";
/// What a proxy may take to settle and exit, once its requests have had their grace.
const EXIT_MARGIN: Duration = Duration::from_secs(5);

pub struct Layout {
    pub dir: PathBuf,
    pub cluster: Option<Cluster>,
    pub database_url: String,
    pub admin_token: String,
    /// Each proxy's API and metrics.
    pub proxies: Vec<[Port; 2]>,
    pub proxy_stop_limit: Duration,
    admin: Port,
    sync: Port,
    control_metrics: Port,
    simulator: Option<Port>,
    tls: bool,
    program: PathBuf,
    admin_token_file: PathBuf,
    settings: Vec<Setting>,
    workers: usize,
    output: File,
}

impl Layout {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let dir = fs::canonicalize(&args.dir)?;
        ensure!(dir.to_str().is_some(), "the path {} is not UTF-8", dir.display());
        let Config { proxy, control, fleet, .. } = load(args, &dir)?;
        proxy.check()?;
        fleet.check()?;
        ensure!(
            control.tls_cert_file.is_none(),
            "`up` reaches control over loopback without TLS; unset control.tls_cert_file, or deploy as in \
             docs/deployment.md"
        );
        let stop_ms = proxy.drain_delay_ms + proxy.relay.shutdown_grace_ms;
        let proxy_stop_limit = Duration::from_millis(stop_ms) + EXIT_MARGIN;
        let output = outlast_earlier_daemons(&dir, proxy_stop_limit)?;

        let mut ports = Ports::default();
        let mut proxies = Vec::new();
        for index in 0..args.proxies {
            let listen = ports.reserve(proxy.listen, index, "--listen")?;
            proxies.push([listen, ports.reserve(proxy.metrics_listen, index, "proxy.metrics_listen")?]);
        }
        let admin = ports.reserve(control.admin_listen, 0, "--admin-listen")?;
        let sync = ports.reserve(control.sync_listen, 0, "control.sync_listen")?;
        let control_metrics = ports.reserve(control.metrics_listen, 0, "control.metrics_listen")?;
        let simulator = if args.engines.is_empty() && args.launch.model.is_none() {
            Some(Port::reserve(ANY_PORT.parse()?)?)
        } else {
            None
        };

        let tokens = local::read_secrets(&control.admin_token_file)?;
        let (cluster, database_url) =
            database(&dir, control.database_url.as_ref().map(|url| url.expose_secret()))?;
        Ok(Self {
            dir,
            cluster,
            database_url,
            admin_token: tokens[0].expose_secret().to_owned(),
            proxies,
            proxy_stop_limit,
            admin,
            sync,
            control_metrics,
            simulator,
            tls: proxy.tls_cert_file.is_some(),
            program: std::env::current_exe().context("cannot find the saltgate binary")?,
            admin_token_file: control.admin_token_file,
            settings: args.settings.clone(),
            workers: proxy.workers,
            output,
        })
    }

    pub fn proxy_url(&self, index: usize) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, reachable(&self.proxies[index][0]))
    }

    pub fn admin_url(&self) -> String {
        format!("http://{}", reachable(&self.admin))
    }

    pub fn sync_address(&self) -> SocketAddr {
        reachable(&self.sync)
    }

    pub fn simulator_url(&self) -> Option<String> {
        self.simulator.as_ref().map(|port| format!("http://{}", port.address()))
    }

    /// Where a proxy, control or the simulator serves `/health` and `/metrics`.
    pub fn status_url(&self, part: Part) -> String {
        match part {
            Part::Proxy(index) => format!("http://{}", reachable(&self.proxies[index][1])),
            Part::Control | Part::Postgres | Part::Fleet => {
                format!("http://{}", reachable(&self.control_metrics))
            }
            Part::Simulator => self.simulator_url().unwrap_or_default(),
        }
    }

    /// Starts a part other than Postgres. Settings go by the environment, which other users cannot read.
    pub fn command(&self, part: Part) -> anyhow::Result<Command> {
        let mut command = Command::new(&self.program);
        command.stdout(self.output.try_clone()?);
        if let (Part::Simulator, Some(port)) = (part, &self.simulator) {
            command.args(["sim", "--listen", &port.address().to_string()]);
            return Ok(command);
        }
        let (role, own) = if let Part::Proxy(index) = part {
            let [listen, metrics] = &self.proxies[index];
            let own = vec![
                ("proxy.listen", listen.address().to_string()),
                ("proxy.metrics_listen", metrics.address().to_string()),
                ("proxy.workers", self.workers.to_string()),
                // A successor would not be a child of `up`, which would start another beside it.
                ("proxy.upgrade_timeout_ms", "0".to_owned()),
                ("proxy.control", self.sync_address().to_string()),
                ("proxy.state_dir", self.dir.join(format!("proxy-{index}")).display().to_string()),
            ];
            ("proxy", own)
        } else if part == Part::Fleet {
            let own = vec![
                ("fleet.admin_urls", self.admin_url()),
                ("fleet.token_file", self.admin_token_file.display().to_string()),
                ("fleet.state_dir", self.dir.join("fleet").display().to_string()),
            ];
            ("fleet", own)
        } else {
            let own = vec![
                ("control.admin_listen", self.admin.address().to_string()),
                ("control.sync_listen", self.sync.address().to_string()),
                ("control.metrics_listen", self.control_metrics.address().to_string()),
                ("control.database_url", self.database_url.clone()),
                ("control.single_operator", true.to_string()),
                ("control.gateway_url", self.proxy_url(0)),
            ];
            ("control", own)
        };
        command.args([role, "--config"]).arg(self.dir.join(config::FILE_NAME));
        let given = self.settings.iter().map(|setting| (setting.key.as_str(), setting.value.clone()));
        let settings = given.chain(own).filter(|(key, _)| key.starts_with(role));
        command.envs(settings.map(|(key, value)| (config::variable(key), value)));
        Ok(command)
    }
}

pub fn load(args: &Args, dir: &Path) -> anyhow::Result<Config> {
    let mut layers = Layers::default();
    for key in ["proxy.metrics_listen", "control.sync_listen", "control.metrics_listen"] {
        layers.set(key, ANY_PORT)?;
    }
    layers.file(&dir.join(config::FILE_NAME))?;
    layers.environment(std::env::vars_os())?;
    for Setting { key, value } in &args.settings {
        ensure!(
            key != "control.single_operator",
            "`up` is always single-operator; for approvals, see docs/deployment.md"
        );
        layers.set(key, value).with_context(|| format!("--set {key}"))?;
    }
    layers.flag("proxy.listen", args.listen)?;
    layers.flag("proxy.workers", args.workers)?;
    layers.flag("control.admin_listen", args.admin_listen)?;
    layers.flag("control.database_url", args.database_url.as_ref())?;
    layers.config()
}

/// The daemons of an `up` that was killed stop by themselves, but not at once. They all hold this
/// file open as their stdout, so its lock lasts until the last of them has let go of its ports.
fn outlast_earlier_daemons(dir: &Path, limit: Duration) -> anyhow::Result<File> {
    let path = dir.join(OUTPUT_FILE);
    let file = File::options().create(true).append(true).open(&path);
    let (file, began) = (file.with_context(|| format!("cannot write {}", path.display()))?, Instant::now());
    while file.try_lock().is_err() {
        ensure!(
            began.elapsed() < limit,
            "processes of an earlier `saltgate up` still run in {}",
            dir.display()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    file.set_len(0)?;
    Ok(file)
}

/// Also notes which database it is, for `saltgate audit --dir` once the stack has stopped.
fn database(dir: &Path, given: Option<&str>) -> anyhow::Result<(Option<Cluster>, String)> {
    let (note, private) = (dir.join(local::DATABASE_URL_FILE), dir.join(local::POSTGRES_DIR));
    if let Some(url) = given {
        local::replace_private(&note, url)?;
        return Ok((None, url.to_owned()));
    }
    match fs::remove_file(&note) {
        Ok(()) => tracing::warn!("the last `up` here had --database-url; this one uses a private Postgres"),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error).with_context(|| format!("cannot remove {}", note.display())),
    }
    if !private.exists() {
        tracing::info!("creating a private Postgres in {}", private.display());
    }
    let cluster = Cluster::open(&private)?;
    let url = cluster.url();
    Ok((Some(cluster), url))
}

/// The ports kept so far. The kernel lets two sockets that do not listen yet share one.
#[derive(Default)]
struct Ports(Vec<u16>);

impl Ports {
    fn reserve(&mut self, mut address: SocketAddr, offset: u16, setting: &str) -> anyhow::Result<Port> {
        if address.port() != 0 {
            let port = address.port().checked_add(offset);
            address
                .set_port(port.with_context(|| format!("{setting} leaves too few ports for the proxies"))?);
        }
        ensure!(
            !self.0.contains(&address.port()),
            "{setting}: two listeners cannot share port {}",
            address.port()
        );
        let port = Port::reserve(address).with_context(|| setting.to_owned())?;
        self.0.push(port.address().port());
        Ok(port)
    }
}

/// A listener on every interface is reached on loopback.
fn reachable(port: &Port) -> SocketAddr {
    let mut address = port.address();
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
