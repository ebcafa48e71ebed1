//! The `[proxy]` table of the configuration file.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZero,
    path::PathBuf,
};

use anyhow::ensure;
use saltgate_core::sync::MAX_DEGRADED_MS;
use serde::{Deserialize, Serialize};

use crate::{link::Address, relay, routes::Cors};

const MAX_WORKERS: usize = 1024;
const MAX_BODY_BYTES: usize = 1 << 30;
const MAX_WAIT_MS: u64 = 24 * 60 * 60_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    /// Threads that serve requests. The default is one for each core that the process may use.
    pub workers: usize,
    /// Each control daemon's sync listener, as `host:port` or `tls://host:port`.
    pub control: Vec<String>,
    /// PEM certificates to trust for control, in place of the system's.
    pub control_ca_file: Option<PathBuf>,
    /// The same for engines.
    pub engine_ca_file: Option<PathBuf>,
    pub sync_credential_file: PathBuf,
    pub master_secret_file: PathBuf,
    /// A program and its arguments, which prints what that file would hold and takes its place.
    pub master_secret_command: Vec<String>,
    /// For debugging only: a dump holds the master secret and open prompts.
    pub allow_core_dumps: bool,
    /// Holds the proxy's identity, its saved catalog and its spool. No two proxies may share one.
    pub state_dir: PathBuf,
    pub spool_limit_bytes: u64,
    /// How long to serve without control.
    pub degraded_limit_ms: u64,
    pub body_limit_bytes: usize,
    /// For the large bodies of all requests that no engine has answered yet.
    pub body_memory_bytes: usize,
    /// Connections that have shown a valid key.
    pub max_connections: u64,
    pub max_anonymous_connections: u64,
    /// Whose pages may call the API from a browser.
    pub cors_origins: Vec<String>,
    /// How long a proxy that starts waits to be ready before it answers anyone.
    pub start_wait_ms: u64,
    /// From SIGTERM until the listener closes, for a load balancer to notice.
    pub drain_delay_ms: u64,
    /// For a successor to become ready. 0 refuses upgrades.
    pub upgrade_timeout_ms: u64,
    /// How long open requests may run once a successor serves.
    pub upgrade_grace_ms: u64,
    /// A PEM certificate chain. With it, `listen` speaks only TLS.
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    /// From one reply's end to the next request's head.
    pub keepalive_timeout_ms: u64,
    /// From a new connection to its first request's head, handshakes included.
    pub header_timeout_ms: u64,
    /// From a request's head to the end of its body.
    pub body_timeout_ms: u64,
    pub health_interval_ms: u64,
    /// How often an engine in service has its isolation proven again.
    pub proof_interval_ms: u64,
    /// For each request of a proof.
    pub proof_timeout_ms: u64,
    /// An engine is passed over when one more request would take it above this share of its pool's mean.
    pub spill_percent: u32,
    /// An engine with fewer open requests than this is never passed over.
    pub spill_floor: u32,
    /// For how long an engine that joins a serving pool gets less than its share.
    pub ease_in_ms: u64,
    /// The most requests that wait for one saturated pool.
    pub queue_limit: usize,
    /// A request that has waited for this long is shed.
    pub queue_wait_ms: u64,
    /// For each tenant, on each kind of route that costs nothing.
    pub free_rpm: u32,
    /// Output counts as goodput within these.
    pub slo_ttft_ms: u64,
    pub slo_tpot_ms: u64,
    /// One line for each inference request, at the level `info`.
    pub log_requests: bool,
    /// Where spans go, over OTLP/HTTP. Without it there are none.
    pub otlp_url: Option<String>,
    pub otlp_ca_file: Option<PathBuf>,
    pub otlp_sample_ratio: f64,
    pub relay: relay::Settings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            metrics_listen: (Ipv4Addr::LOCALHOST, 9402).into(),
            workers: std::thread::available_parallelism().map_or(1, NonZero::get),
            control: vec!["127.0.0.1:9401".to_owned()],
            control_ca_file: None,
            engine_ca_file: None,
            sync_credential_file: PathBuf::new(),
            master_secret_file: PathBuf::new(),
            master_secret_command: Vec::new(),
            allow_core_dumps: false,
            state_dir: PathBuf::new(),
            spool_limit_bytes: 1 << 30,
            degraded_limit_ms: MAX_DEGRADED_MS,
            body_limit_bytes: 16 << 20,
            body_memory_bytes: MAX_BODY_BYTES,
            max_connections: 100_000,
            max_anonymous_connections: 4096,
            cors_origins: Vec::new(),
            start_wait_ms: 0,
            drain_delay_ms: 0,
            upgrade_timeout_ms: 120_000,
            upgrade_grace_ms: 60 * 60_000,
            tls_cert_file: None,
            tls_key_file: None,
            // Above the 60 s of most load balancers, so that it is they who close an idle connection.
            keepalive_timeout_ms: 75_000,
            header_timeout_ms: 30_000,
            body_timeout_ms: 60_000,
            health_interval_ms: 1_000,
            proof_interval_ms: 10 * 60_000,
            proof_timeout_ms: 60_000,
            spill_percent: 125,
            spill_floor: 16,
            ease_in_ms: 30_000,
            queue_limit: 1024,
            queue_wait_ms: 2_000,
            free_rpm: 600,
            slo_ttft_ms: 1_000,
            slo_tpot_ms: 50,
            log_requests: false,
            otlp_url: None,
            otlp_ca_file: None,
            otlp_sample_ratio: 0.01,
            relay: relay::Settings::default(),
        }
    }
}

impl Config {
    /// Names the first key whose value cannot work.
    pub fn check(&self) -> anyhow::Result<()> {
        let master =
            self.master_secret_command.is_empty().then_some(("master_secret_file", &self.master_secret_file));
        let paths = [("sync_credential_file", &self.sync_credential_file), ("state_dir", &self.state_dir)];
        for (key, path) in paths.into_iter().chain(master) {
            ensure!(
                !path.as_os_str().is_empty(),
                "proxy.{key} is not set; `saltgate init` writes a configuration file that sets it"
            );
        }
        ensure!(!self.control.is_empty(), "proxy.control must list at least one host:port");
        let control =
            self.control.iter().map(|address| address.parse()).collect::<Result<Vec<Address>, _>>()?;
        ensure!(
            self.control_ca_file.is_none() || control.iter().any(|address| address.tls_name.is_some()),
            "proxy.control_ca_file is set, and no address in proxy.control starts with tls://"
        );
        let is_http =
            |url: &str| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(
            self.otlp_url.as_deref().is_none_or(is_http),
            "proxy.otlp_url is a URL such as http://127.0.0.1:4318"
        );
        let ratio = self.otlp_sample_ratio;
        ensure!((0.0..=1.0).contains(&ratio), "proxy.otlp_sample_ratio is {ratio}; it must be from 0 to 1");
        Cors::check(&self.cors_origins)?;
        ensure!(
            self.tls_cert_file.is_some() == self.tls_key_file.is_some(),
            "proxy.tls_cert_file and proxy.tls_key_file must be set together"
        );
        for (key, value, least, most) in [
            ("workers", self.workers as u64, 1, MAX_WORKERS as u64),
            ("spool_limit_bytes", self.spool_limit_bytes, 1, i64::MAX as u64),
            ("degraded_limit_ms", self.degraded_limit_ms, 0, MAX_DEGRADED_MS),
            ("body_limit_bytes", self.body_limit_bytes as u64, 1, MAX_BODY_BYTES as u64),
            (
                "body_memory_bytes",
                self.body_memory_bytes as u64,
                self.body_limit_bytes as u64,
                i64::MAX as u64,
            ),
            ("max_connections", self.max_connections, 1, u32::MAX.into()),
            ("max_anonymous_connections", self.max_anonymous_connections, 1, u32::MAX.into()),
            ("start_wait_ms", self.start_wait_ms, 0, MAX_WAIT_MS),
            ("drain_delay_ms", self.drain_delay_ms, 0, MAX_WAIT_MS),
            ("upgrade_timeout_ms", self.upgrade_timeout_ms, 0, MAX_WAIT_MS),
            ("upgrade_grace_ms", self.upgrade_grace_ms, 0, MAX_WAIT_MS),
            ("keepalive_timeout_ms", self.keepalive_timeout_ms, 1, MAX_WAIT_MS),
            ("header_timeout_ms", self.header_timeout_ms, 1, MAX_WAIT_MS),
            ("body_timeout_ms", self.body_timeout_ms, 1, MAX_WAIT_MS),
            ("health_interval_ms", self.health_interval_ms, 10, MAX_WAIT_MS),
            ("proof_interval_ms", self.proof_interval_ms, 100, MAX_WAIT_MS),
            ("proof_timeout_ms", self.proof_timeout_ms, 100, MAX_WAIT_MS),
            ("spill_percent", self.spill_percent.into(), 100, 100_000),
            ("ease_in_ms", self.ease_in_ms, 0, MAX_WAIT_MS),
            ("queue_limit", self.queue_limit as u64, 1, 16_384),
            ("queue_wait_ms", self.queue_wait_ms, 1, 60_000),
            ("free_rpm", self.free_rpm.into(), 0, 1_000_000),
            ("slo_ttft_ms", self.slo_ttft_ms, 1, MAX_WAIT_MS),
            ("slo_tpot_ms", self.slo_tpot_ms, 1, MAX_WAIT_MS),
        ] {
            ensure!(
                (least..=most).contains(&value),
                "proxy.{key} is {value}; it must be from {least} to {most}"
            );
        }
        self.relay.check()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(key: &str, value: Value) -> anyhow::Result<()> {
        let mut table = json!({"sync_credential_file": "a", "master_secret_file": "b", "state_dir": "c"});
        table[key] = value;
        serde_json::from_value::<Config>(table)?.check()
    }

    #[test]
    fn the_manual_lists_every_key() {
        let manual = include_str!("../../docs/configuration.md");
        for key in serde_json::to_value(Config::default()).unwrap().as_object().unwrap().keys() {
            assert!(manual.contains(&format!("| `{key}` |")), "docs/configuration.md lacks {key}");
        }
    }

    #[test]
    fn a_value_that_cannot_work_is_refused_by_its_key() {
        check("control", json!(["[::1]:9401", "control.internal:9401", "tls://[::1]:9401"])).unwrap();
        check("cors_origins", json!(["*", "https://app.example.com", "http://localhost:3000"])).unwrap();
        for (key, value) in [
            ("state_dir", json!("")),
            ("control", json!([])),
            ("control", json!(["http://127.0.0.1:9401"])),
            ("control", json!(["127.0.0.1"])),
            ("control_ca_file", json!("ca.pem")),
            ("cors_origins", json!(["https://app.example.com/"])),
            ("cors_origins", json!(["https://*.example.com"])),
            ("cors_origins", json!(["app.example.com"])),
            ("tls_key_file", json!("key.pem")),
            ("workers", json!(0)),
            ("degraded_limit_ms", json!(900_001)),
            ("body_timeout_ms", json!(u64::MAX)),
            ("body_memory_bytes", json!(1_000)),
            ("spill_percent", json!(99)),
            ("wrokers", json!(2)),
        ] {
            let error = check(key, value).unwrap_err().to_string();
            assert!(error.contains(key), "{key}: {error}");
        }
    }
}
