//! A simulated engine in a process of its own.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use saltgate_loadgen::{Plan, Server, Workload};

use crate::process::{Process, free_port};

/// With the rest of the request, about 1 KB.
const PROMPT_WORDS: u32 = 128;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Engine {
    pub model: &'static str,
    pub address: SocketAddr,
    _process: Process,
}

impl Engine {
    pub fn instant(saltgate: &Path) -> anyhow::Result<Self> {
        Self::start(saltgate, "instant", "--instant")
    }

    pub fn paced(saltgate: &Path, frames_per_second: u32) -> anyhow::Result<Self> {
        Self::start(saltgate, "paced", &format!("--frames-per-second={frames_per_second}"))
    }

    /// One streamed chat request for one token of this engine's model, by way of `url`.
    pub fn plan(&self, url: &str, api_keys: &[String]) -> Plan {
        let server =
            Server { api_keys: api_keys.to_vec(), timeout: REQUEST_TIMEOUT, ..Server::new(url, self.model) };
        let workload =
            Workload { prompt_tokens: PROMPT_WORDS.into(), output_tokens: 1.into(), ..Workload::default() };
        Plan { workload, requests: Some(1), concurrency: 1, ..Plan::new(server) }
    }

    fn start(saltgate: &Path, model: &'static str, pace: &str) -> anyhow::Result<Self> {
        let port = free_port()?;
        let mut command = Command::new(saltgate);
        command.args(["sim", "--listen", &port.address().to_string(), "--model", model, pace]);
        let mut process = Process::start("saltgate sim", command)?;
        process.wait_for_port(&port)?;
        Ok(Self { model, address: port.address(), _process: process })
    }
}
