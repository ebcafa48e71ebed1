//! A simulated engine in a process of its own.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use saltgate_core::timing::Timing;
use saltgate_loadgen::{Plan, Server, Workload};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::process::{Process, free_port};

pub const TIMED_MODEL: &str = "timed";
/// With the rest of the request, about 1 KB.
const PROMPT_WORDS: u32 = 128;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// How the relays' engine answers a request, which it tells by the request's `seed`. Without one, at once.
#[derive(Clone, Copy)]
pub enum Pace {
    /// 25 frames a second.
    Stream,
    /// The same, with the time in each frame.
    Timed,
    /// 1 frame a second.
    Idle,
}

impl Pace {
    pub fn seed(self) -> u64 {
        match self {
            Self::Stream => 770_025_000,
            Self::Timed => 770_025_777,
            Self::Idle => 770_001_000,
        }
    }
}

pub struct Engine {
    pub model: &'static str,
    pub address: SocketAddr,
    _process: Process,
}

impl Engine {
    pub fn instant(saltgate: &Path) -> anyhow::Result<Self> {
        Self::start(saltgate, "instant", &["--instant".to_owned()])
    }

    /// Some peers take only one engine, so this one has every pace.
    pub fn for_relays(saltgate: &Path) -> anyhow::Result<Self> {
        let marker = |pace: Pace| pace.seed().to_string();
        let paces = [(Pace::Stream, 25), (Pace::Timed, 25), (Pace::Idle, 1)]
            .map(|(pace, rate)| json!({"kind": "pace", "frames_per_second": rate, "marker": marker(pace)}));
        let faults = paces.into_iter().chain([json!({"kind": "clock", "marker": marker(Pace::Timed)})]);
        let flags = ["--instant", "--context-tokens=1048576"].map(str::to_owned);
        Self::start(
            saltgate,
            "relayed",
            &Vec::from_iter(faults.map(|fault| format!("--fault={fault}")).chain(flags)),
        )
    }

    pub fn paced(saltgate: &Path, frames_per_second: u32) -> anyhow::Result<Self> {
        Self::start(saltgate, "paced", &[format!("--frames-per-second={frames_per_second}")])
    }

    /// It batches by a timing profile.
    pub fn timed(saltgate: &Path, timing: &Timing, faults: &[Value]) -> anyhow::Result<Self> {
        let profile = NamedTempFile::new()?;
        serde_json::to_writer(&profile, timing)?;
        let faults = faults.iter().map(|fault| format!("--fault={fault}"));
        Self::start(
            saltgate,
            TIMED_MODEL,
            &Vec::from_iter(faults.chain([format!("--profile={}", profile.path().display())])),
        )
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// One streamed chat request for one token of this engine's model, by way of `url`.
    pub fn plan(&self, url: &str, api_keys: &[String]) -> Plan {
        let server =
            Server { api_keys: api_keys.to_vec(), timeout: REQUEST_TIMEOUT, ..Server::new(url, self.model) };
        let workload =
            Workload { prompt_tokens: PROMPT_WORDS.into(), output_tokens: 1.into(), ..Workload::default() };
        Plan { workload, requests: Some(1), concurrency: 1, ..Plan::new(server) }
    }

    fn start(saltgate: &Path, model: &'static str, flags: &[String]) -> anyhow::Result<Self> {
        let port = free_port()?;
        let mut command = Command::new(saltgate);
        command.args(["sim", "--listen", &port.address().to_string(), "--model", model]).args(flags);
        let mut process = Process::start("saltgate sim", command)?;
        process.wait_for_port(&port)?;
        Ok(Self { model, address: port.address(), _process: process })
    }
}
