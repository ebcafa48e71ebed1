//! The `[control]` section of the configuration file.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use saltgate_core::money::Money;
use secrecy::SecretString;
use serde::Deserialize;

const MAX_CANARY_INTERVAL_MS: u64 = 24 * 60 * 60_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Required. It may carry `sslmode` and `sslrootcert`.
    pub database_url: Option<SecretString>,
    /// Holds the URL, where `database_url` is not set.
    pub database_url_file: Option<PathBuf>,
    pub admin_listen: SocketAddr,
    /// Where proxies connect.
    pub sync_listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub sync_credential_file: PathBuf,
    pub admin_token_file: PathBuf,
    /// A PEM certificate chain. With it, the admin API and the sync link speak only TLS.
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    /// The most that one proxy lets one tenant spend while it cannot reach control.
    pub grace: Money,
    /// How long the journal keeps single requests. Without it, for ever.
    pub retention_days: Option<NonZeroU32>,
    /// How often each engine's `/metrics` is read, and so how soon a saturated pool is noticed.
    pub scrape_interval_ms: u64,
    /// PEM certificates to trust for engines, in place of the system's.
    pub engine_ca_file: Option<PathBuf>,
    /// Lets any operator make a change that would need a second one's approval.
    pub single_operator: bool,
    /// A price that rises or falls by more than this factor needs an override.
    pub max_price_ratio: f64,
    /// For each trust group.
    pub rotations_per_hour: NonZeroU32,
    pub canary_interval_ms: u64,
    /// Where the console's playground reaches the proxies. Without it, the playground is off.
    pub gateway_url: Option<String>,
    /// PEM certificates to trust there, in place of the system's.
    pub gateway_ca_file: Option<PathBuf>,
}

impl Config {
    pub fn database(&self) -> anyhow::Result<SecretString> {
        let read = || {
            let path = self.database_url_file.as_ref().context("control.database_url is not set")?;
            let text = std::fs::read_to_string(path);
            Ok(text
                .with_context(|| format!("control.database_url_file: cannot read {}", path.display()))?
                .trim()
                .into())
        };
        self.database_url.clone().map_or_else(read, Ok)
    }
}

/// The settings that the admin API and the canary go by.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub single_operator: bool,
    pub max_price_ratio: f64,
    pub rotations_per_hour: u32,
    pub canary_interval: Duration,
}

impl Policy {
    pub fn of(config: &Config) -> anyhow::Result<Self> {
        let Config { single_operator, max_price_ratio, rotations_per_hour, canary_interval_ms, .. } = *config;
        ensure!(
            max_price_ratio >= 1.0,
            "control.max_price_ratio is {max_price_ratio}; it must be at least 1"
        );
        ensure!(
            (100..=MAX_CANARY_INTERVAL_MS).contains(&canary_interval_ms),
            "control.canary_interval_ms is {canary_interval_ms}; it must be from 100 to {MAX_CANARY_INTERVAL_MS}"
        );
        let (rotations_per_hour, canary_interval) =
            (rotations_per_hour.get(), Duration::from_millis(canary_interval_ms));
        Ok(Self { single_operator, max_price_ratio, rotations_per_hour, canary_interval })
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            database_url: None,
            database_url_file: None,
            admin_listen: (Ipv4Addr::LOCALHOST, 9400).into(),
            sync_listen: (Ipv4Addr::LOCALHOST, 9401).into(),
            metrics_listen: (Ipv4Addr::LOCALHOST, 9403).into(),
            sync_credential_file: "sync-credential".into(),
            admin_token_file: "admin-token".into(),
            tls_cert_file: None,
            tls_key_file: None,
            grace: Money::from_units(1),
            retention_days: None,
            scrape_interval_ms: 100,
            engine_ca_file: None,
            single_operator: false,
            max_price_ratio: 2.0,
            rotations_per_hour: NonZeroU32::new(6).expect("it is not zero"),
            canary_interval_ms: 60_000,
            gateway_url: None,
            gateway_ca_file: None,
        }
    }
}
