//! The other gateways, each set up to do as little as it can. None limits or bills, and only LiteLLM checks
//! a key, because it insists.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use saltgate_net::child::Port;
use serde_json::json;
use tempfile::TempDir;

use super::Subject;
use crate::engine::Engine;
use crate::identity::Identity;
use crate::process::{Process, free_port};

/// Under the 20,000 open files that some hosts allow, and over two for each of 8,000 streams.
const CONNECTIONS: usize = 9000;

pub struct Peers {
    dir: PathBuf,
}

pub struct Peer {
    pub process: Process,
    pub url: String,
    pub key: Option<String>,
    _keep: (TempDir, [Port; 2]),
}

fn package(subject: Subject) -> &'static str {
    match subject {
        Subject::Nginx | Subject::NginxTls => "nginx",
        Subject::Haproxy => "haproxy",
        Subject::VllmRouter => "vllm-router",
        Subject::Smg => "smg",
        _ => "litellm",
    }
}

impl Peers {
    pub fn new(dir: &Path) -> anyhow::Result<Self> {
        Ok(Self { dir: std::path::absolute(dir)? })
    }

    fn program(&self, subject: Subject) -> anyhow::Result<PathBuf> {
        let (name, path) = (package(subject), std::env::var_os("PATH").unwrap_or_default());
        // Distributions put servers where only root's PATH looks.
        let dirs = [self.dir.join(name).join("bin")].into_iter().chain(std::env::split_paths(&path));
        let found =
            dirs.chain(["/usr/sbin".into()]).map(|dir| dir.join(name)).find(|program| program.is_file());
        found.with_context(|| format!("{name} is not installed; `make perf` installs it"))
    }

    pub fn version(&self, subject: Subject) -> anyhow::Result<Option<String>> {
        let mut command = match subject {
            Subject::Nginx | Subject::NginxTls | Subject::Haproxy => Command::new(self.program(subject)?),
            Subject::VllmRouter | Subject::Smg | Subject::Litellm => {
                Command::new(self.program(subject)?.with_file_name("python"))
            }
            _ => return Ok(None),
        };
        let script = format!("import importlib.metadata as m; print(m.version('{}'))", package(subject));
        let is_python = Path::new(command.get_program()).ends_with("python");
        let output = command.args(if is_python { vec!["-c", &script] } else { vec!["-v"] }).output()?;
        ensure!(output.status.success(), "{subject} does not say its version");
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        let mut words = said.split([' ', '/', '-', '\n']);
        Ok(words.find(|word| word.starts_with(|first: char| first.is_ascii_digit())).map(str::to_owned))
    }

    /// It runs on one core from the start, and so sizes its thread pools for one.
    pub fn start(
        &self,
        subject: Subject,
        engine: &Engine,
        identity: Option<&Identity>,
        core: usize,
    ) -> anyhow::Result<Peer> {
        let (dir, ports) = (TempDir::new()?, [free_port()?, free_port()?]);
        let (listen, upstream) = (ports[0].address(), engine.address);
        let address = format!("--host 127.0.0.1 --port {}", listen.port());
        let router = router_args(&ports, std::slice::from_ref(engine), "round_robin");
        let (config, args) = match subject {
            Subject::Nginx | Subject::NginxTls => {
                (nginx(listen, upstream, identity), "-e stderr -p . -c config".into())
            }
            Subject::Haproxy => (haproxy(listen, upstream), "-db -f config".into()),
            Subject::VllmRouter => (String::new(), router),
            Subject::Smg => (
                String::new(),
                format!(
                    "launch {router} --disable-tokenizer-autoload --disable-load-monitoring --history-backend none \
                     --max-concurrent-requests 0"
                ),
            ),
            _ => (litellm(engine), format!("{address} --config config --telemetry False")),
        };
        fs::write(dir.path().join("config"), config)?;
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &core.to_string()]).arg(self.program(subject)?).args(args.split(' '));
        command.current_dir(dir.path()).env("TOKIO_WORKER_THREADS", "1").env("NO_PROXY", "127.0.0.1");
        command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("LITELLM_LOG", "ERROR");
        let key = (subject == Subject::Litellm).then(|| format!("sk-{:032x}", rand::random::<u128>()));
        command.envs(key.iter().map(|key| ("LITELLM_MASTER_KEY", key)));
        let mut process = Process::start(package(subject), command)?;
        process.wait_for_port(&ports[0])?;
        let url = format!("{}://{listen}", if identity.is_some() { "https" } else { "http" });
        Ok(Peer { process, url, key, _keep: (dir, ports) })
    }

    /// vllm-router with its cache-aware policy, as it comes.
    pub fn start_router(&self, engines: &[Engine]) -> anyhow::Result<Peer> {
        let (dir, ports) = (TempDir::new()?, [free_port()?, free_port()?]);
        let mut command = Command::new(self.program(Subject::VllmRouter)?);
        command.args(router_args(&ports, engines, "cache_aware").split(' '));
        command.current_dir(dir.path()).env("NO_PROXY", "127.0.0.1");
        let mut process = Process::start("vllm-router", command)?;
        process.wait_for_port(&ports[0])?;
        Ok(Peer { process, url: format!("http://{}", ports[0].address()), key: None, _keep: (dir, ports) })
    }
}

fn router_args(ports: &[Port; 2], engines: &[Engine], policy: &str) -> String {
    let ([api, metrics], urls) =
        (ports.each_ref().map(|port| port.address().port()), engines.iter().map(Engine::url));
    format!(
        "--host 127.0.0.1 --port {api} --prometheus-host 127.0.0.1 --prometheus-port {metrics} --worker-urls {} \
         --policy {policy} --log-level error --worker-startup-check-interval 1",
        urls.collect::<Vec<_>>().join(" ")
    )
}

/// A body stays in memory, and idle connections close before the engine would close them.
fn nginx(listen: SocketAddr, upstream: SocketAddr, identity: Option<&Identity>) -> String {
    let tls = identity.map_or(String::new(), |identity| {
        let (cert, key) = (identity.cert_file(), identity.key_file());
        format!("ssl; ssl_protocols TLSv1.3; ssl_certificate {cert:?}; ssl_certificate_key {key:?}")
    });
    format!(
        "daemon off; master_process off; pid nginx.pid;
        events {{ worker_connections {}; }}
        http {{
            client_body_temp_path temp; proxy_temp_path temp;
            fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
            access_log off; keepalive_requests 10000000; client_body_buffer_size 1m;
            proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection '';
            upstream engine {{
                server {upstream}; keepalive 2048; keepalive_requests 10000000; keepalive_timeout 4s;
            }}
            server {{ listen {listen} backlog=4096 {tls}; location / {{ proxy_pass http://engine; }} }}
        }}",
        2 * CONNECTIONS
    )
}

fn haproxy(listen: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        "global\n nbthread 1\n maxconn {CONNECTIONS}\n\
         listen relay\n mode http\n bind {listen}\n option http-no-delay\n http-reuse always\n \
         timeout connect 10s\n timeout client 120s\n timeout server 120s\n \
         server engine {upstream} pool-purge-delay 2s\n"
    )
}

/// JSON is YAML too.
fn litellm(Engine { model, address, .. }: &Engine) -> String {
    let params = json!({"model": format!("hosted_vllm/{model}"), "api_base": format!("http://{address}/v1")});
    json!({"model_list": [{"model_name": model, "litellm_params": params}]}).to_string()
}
