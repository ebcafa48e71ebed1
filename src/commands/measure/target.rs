//! The flags that say what to put load on.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use saltgate_bench::Virtual;
use saltgate_core::timing::Timing;
use saltgate_loadgen::{Endpoint, Plan, Server, Workload};
use serde_json::{Map, Value};

/// More would only take cores from a server on the same machine.
const USUAL_MOST_THREADS: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct TargetArgs {
    /// The server's base URL, with or without /v1
    #[arg(long, required_unless_present = "simulate")]
    url: Option<String>,
    /// In place of a server, simulate one on virtual time: `h100`, or a timing profile from `capacity` or `bench`
    #[arg(long, value_name = "h100|FILE", value_parser = super::timing_profile)]
    #[arg(conflicts_with_all = ["url", "tokenizer", "ca_file", "extra_body"])]
    simulate: Option<Timing>,
    /// The model to ask for [default: the server's only one]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// A key to send. Repeat it for several tenants
    #[arg(long = "api-key", value_name = "KEY")]
    api_keys: Vec<String>,
    /// A file of keys, one a line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Makes prompts of an exact length [default: the one that the server names]
    #[arg(long, value_name = "HUB_NAME_OR_DIR")]
    tokenizer: Option<String>,
    /// The model's context. Longer requests are counted, and not sent [default: as the server says]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    max_model_len: Option<u32>,
    /// The endpoint to call
    #[arg(long, value_name = "chat|completions", default_value = "chat")]
    endpoint: Endpoint,
    /// Fields to add to each request. A null takes one out, as in '{"ignore_eos": null}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    extra_body: Option<Map<String, Value>>,
    /// PEM certificates to trust in place of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How long one request may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout_s: u32,
    /// Threads that send and read [default: one for each core, up to 8]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Repeats the prompts and arrival times of an earlier run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub struct Target {
    /// With the server, the workload, the threads and the seed.
    pub plan: Plan,
    pub simulation: Option<Virtual>,
    /// The hub name or folder that the server says it loaded.
    pub origin: Option<String>,
}

impl TargetArgs {
    pub fn open(self, workload: Workload) -> anyhow::Result<Target> {
        let mut api_keys = self.api_keys;
        if let Some(path) = &self.api_key_file {
            let keys = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!keys.trim().is_empty(), "{} holds no key", path.display());
            api_keys.extend(keys.trim_start_matches('\u{feff}').split_whitespace().map(str::to_owned));
        }
        let simulation = self.simulate.map(Virtual);
        let named = || Server::new(&self.url.unwrap_or_default(), &self.model.unwrap_or_default());
        let server = simulation.as_ref().map_or_else(named, Virtual::server);
        let mut server = Server {
            api_keys,
            ca_file: self.ca_file,
            endpoint: self.endpoint,
            extra_fields: self.extra_body.unwrap_or_default(),
            timeout: Duration::from_secs(self.timeout_s.into()),
            context_tokens: self.max_model_len.or(server.context_tokens),
            ..server
        };
        let origin = if simulation.is_none() { server.discover(self.tokenizer.as_deref())? } else { None };
        let threads = self.threads.unwrap_or(usual_threads()?);
        // Small enough for any reader of JSON to keep exactly.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        Ok(Target { plan: Plan { workload, threads, seed, ..Plan::new(server) }, simulation, origin })
    }
}

pub fn usual_threads() -> std::io::Result<usize> {
    Ok(std::thread::available_parallelism()?.get().min(USUAL_MOST_THREADS))
}
