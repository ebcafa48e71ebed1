//! `saltgate secret`: the two steps of a rotation. Daemons follow the files, but for the master secret's.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use saltgate_core::{key::generate_secret, salt::MasterSecret};
use secrecy::{ExposeSecret, SecretString};

use crate::local;

#[derive(clap::Args)]
pub struct Args {
    step: Step,
    #[arg(value_name = "SECRET")]
    kind: Kind,
    /// Where `saltgate init` wrote the file
    #[arg(long, default_value = ".")]
    dir: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Step {
    /// Put a new secret on the file's first line. Those below it are still accepted
    New,
    /// Remove every secret but the first
    Retire,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    AdminToken,
    SyncCredential,
    /// Each step is followed by a restart of every proxy
    MasterSecret,
}

impl Kind {
    pub fn file(self) -> &'static str {
        match self {
            Self::AdminToken => "admin-token",
            Self::SyncCredential => "sync-credential",
            Self::MasterSecret => "master-secret",
        }
    }

    pub fn generate(self) -> SecretString {
        match self {
            Self::AdminToken => generate_secret("sg-admin-"),
            Self::SyncCredential => generate_secret("sg-sync-"),
            Self::MasterSecret => MasterSecret::generate().into(),
        }
    }
}

pub fn run(Args { step, kind, dir }: Args) -> anyhow::Result<()> {
    let path = dir.join(kind.file());
    match step {
        Step::New => {
            let is_lost = fs::read(&path).map_or(!path.exists(), |file| file.trim_ascii().is_empty());
            let old = if is_lost { Vec::new() } else { local::read_secrets(&path)? };
            write(&path, &[&[kind.generate()], &old[..]].concat())?;
            println!("wrote a new secret to {}; older ones kept: {}", path.display(), old.len());
        }
        Step::Retire => {
            let secrets = local::read_secrets(&path)?;
            write(&path, &secrets[..1])?;
            println!(
                "kept the first secret of {}; older ones removed: {}",
                path.display(),
                secrets.len() - 1
            );
        }
    }
    Ok(())
}

/// Root may run this for a daemon that runs as another user, who must still be able to read the file.
fn write(path: &Path, secrets: &[SecretString]) -> anyhow::Result<()> {
    let before = fs::metadata(path);
    let lines: Vec<_> = secrets.iter().map(ExposeSecret::expose_secret).collect();
    local::replace_private(path, &lines.join("\n"))?;
    let owner = match before {
        Ok(file) => fs::set_permissions(path, file.permissions()).map(|()| file)?,
        Err(_) => fs::metadata(std::path::absolute(path)?.with_file_name(""))?,
    };
    if nix::unistd::geteuid().is_root() {
        let given = chown(path, Some(owner.uid()), Some(owner.gid()));
        given.with_context(|| format!("cannot give {} back to its owner", path.display()))?;
    }
    Ok(())
}
