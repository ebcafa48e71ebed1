//! `saltgate init`: the secrets of a deployment, and a configuration file that names them.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use secrecy::{ExposeSecret, SecretString};

use super::secret::Kind;
use crate::{config, local};

const CONFIG: &str = r#"# Relative paths start at this file's directory. docs/configuration.md lists every key.

[proxy]
master_secret_file = "master-secret"
sync_credential_file = "sync-credential"
state_dir = "proxy-state"
# listen = "127.0.0.1:8080"
# control = ["127.0.0.1:9401"]

[control]
sync_credential_file = "sync-credential"
admin_token_file = "admin-token"
# database_url = "postgres://saltgate:PASSWORD@localhost/saltgate"
# single_operator = false
# admin_listen = "127.0.0.1:9400"
# sync_listen = "127.0.0.1:9401""#;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the files. One that is there already is kept
    #[arg(long, default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    create_dir(&args.dir)?;
    write_missing(&args.dir)?.iter().for_each(|line| println!("{line}"));
    Ok(())
}

pub fn create_dir(dir: &Path) -> anyhow::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.with_context(|| format!("cannot create the directory {}", dir.display()))
}

/// Returns a line about each file.
pub fn write_missing(dir: &Path) -> anyhow::Result<Vec<String>> {
    let files: [(_, SecretString, _); 4] = [
        (Kind::MasterSecret.file(), Kind::MasterSecret.generate(), "for every proxy, and nothing else"),
        (Kind::SyncCredential.file(), Kind::SyncCredential.generate(), "for every proxy and control daemon"),
        (Kind::AdminToken.file(), Kind::AdminToken.generate(), "for control daemons and operators"),
        (config::FILE_NAME, CONFIG.into(), "for `saltgate proxy` and `saltgate control`"),
    ];
    let write = |(name, text, purpose): (&str, SecretString, &str)| {
        let path = dir.join(name);
        let deed = if local::create_private(&path, text.expose_secret())? { "wrote" } else { "kept" };
        Ok(format!("{deed} {} ({purpose})", path.display()))
    };
    files.into_iter().map(write).collect()
}
