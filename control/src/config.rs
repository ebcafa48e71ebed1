//! The `[control]` section of the configuration file.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use saltgate_core::{key::KeyHash, money::Money};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

/// Only hashes of secrets are compared, with a fast hash, so a short secret could be guessed.
const MIN_SECRET_BYTES: usize = 16;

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
    /// The most that one proxy lets one tenant spend while it cannot reach control.
    pub grace: Money,
    /// How long the journal keeps single requests. Without it, for ever.
    pub retention_days: Option<NonZeroU32>,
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
            grace: Money::from_units(1),
            retention_days: None,
        }
    }
}

/// Reads the secret in the file that the setting `key` names.
pub(crate) fn secret_hash(key: &str, path: &Path) -> anyhow::Result<KeyHash> {
    let read = fs::read_to_string(path).map(SecretString::from);
    let secret = read.with_context(|| {
        format!("cannot read control.{key} {} (`saltgate init` writes it)", path.display())
    })?;
    let secret = secret.expose_secret().trim();
    ensure!(
        secret.len() >= MIN_SECRET_BYTES,
        "control.{key} {} must hold a secret of at least {MIN_SECRET_BYTES} characters",
        path.display()
    );
    Ok(KeyHash::of(secret))
}
