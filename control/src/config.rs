//! The `[control]` section of the configuration file.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::PathBuf,
};

use saltgate_core::money::Money;
use secrecy::SecretString;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Required. It may carry `sslmode` and `sslrootcert`.
    pub database_url: Option<SecretString>,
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
}

impl Default for Config {
    fn default() -> Self {
        Self {
            database_url: None,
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
        }
    }
}
