//! The directory of a local `saltgate up`, and how other commands find the stack that runs in it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use saltgate_control::cluster::{Cluster, Running};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, PersistError};

pub const DEFAULT_DIR: &str = ".saltgate";
pub const STACK_FILE: &str = "stack.json";
/// The private Postgres.
pub const POSTGRES_DIR: &str = "postgres";
/// Holds the URL that the latest `up` was given instead of a private Postgres.
pub const DATABASE_URL_FILE: &str = "database-url";
pub const STACK_FORMAT: u32 = 1;

const LOCK_FILE: &str = "lock";
/// Long enough to outlast another command that only looks whether the lock is held.
const LOCK_PATIENCE: Duration = Duration::from_millis(200);

/// `DIR/stack.json`. It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StackFile {
    pub format: u32,
    pub proxies: Vec<ProxyEntry>,
    pub control: ControlEntry,
    pub database: DatabaseEntry,
    pub api_key: String,
    pub models: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simulator: Option<SimulatorEntry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ProxyEntry {
    pub url: String,
    pub pid: u32,
    pub metrics_url: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ControlEntry {
    pub url: String,
    pub pid: u32,
    pub token: String,
    pub metrics_url: String,
    /// The `host:port` that proxies connect to.
    pub sync_address: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DatabaseEntry {
    pub url: String,
    /// None for a database that `up` does not run.
    pub pid: Option<u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SimulatorEntry {
    pub url: String,
    pub pid: u32,
}

impl StackFile {
    /// The stack that runs in `dir` now. The file of one that was killed is not believed.
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        ensure!(is_in_use(dir), "no `saltgate up` is running in {}", dir.display());
        let path = dir.join(STACK_FILE);
        ensure!(path.exists(), "the `saltgate up` in {} is not ready yet", dir.display());
        let cannot_read = || format!("cannot read {}", path.display());
        let file: Self =
            serde_json::from_slice(&fs::read(&path).with_context(cannot_read)?).with_context(cannot_read)?;
        ensure!(
            file.format == STACK_FORMAT,
            "{} has format {}, and this version of saltgate reads format {STACK_FORMAT}",
            path.display(),
            file.format
        );
        Ok(file)
    }

    pub fn write(&self, dir: &Path) -> anyhow::Result<()> {
        replace_private(&dir.join(STACK_FILE), &serde_json::to_string_pretty(self)?)
    }
}

/// The newest comes first.
pub fn read_secrets(path: &Path) -> anyhow::Result<Vec<SecretString>> {
    let file = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    saltgate_net::secrets::parse(&file).with_context(|| format!("cannot use {}", path.display()))
}

/// Writes a line to a file that only its owner can read. A reader sees the old file or the new one.
pub fn replace_private(path: &Path, line: &str) -> anyhow::Result<()> {
    write_private(path, line, |draft| draft.persist(path)).with_context(|| cannot_write(path))
}

/// The same, but a file that exists is kept. Says whether it wrote.
pub fn create_private(path: &Path, line: &str) -> anyhow::Result<bool> {
    match write_private(path, line, |draft| draft.persist_noclobber(path)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        written => written.map(|()| true).with_context(|| cannot_write(path)),
    }
}

fn write_private(
    path: &Path,
    line: &str,
    persist: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> io::Result<()> {
    let dir = std::path::absolute(path)?.with_file_name("");
    let mut draft = NamedTempFile::new_in(&dir)?;
    writeln!(draft, "{line}")?;
    draft.as_file().sync_all()?;
    persist(draft)?;
    File::open(dir)?.sync_all()
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Sole use of a directory, until this is dropped or the process ends.
pub struct Claim {
    _lock: File,
}

impl Claim {
    /// Also removes the `stack.json` of an `up` that was killed.
    pub fn take(dir: &Path) -> anyhow::Result<Self> {
        let cannot_lock = || format!("cannot lock {}", dir.display());
        let lock = File::options().create(true).append(true).open(dir.join(LOCK_FILE));
        let lock = lock.with_context(cannot_lock)?;
        let began = Instant::now();
        while let Err(error) = lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(error).with_context(cannot_lock);
            }
            ensure!(
                began.elapsed() < LOCK_PATIENCE,
                "{} is in use: another `saltgate up` is already running there. Stop it, or choose another --dir",
                dir.display()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        if dir.join(STACK_FILE).exists() {
            fs::remove_file(dir.join(STACK_FILE)).with_context(cannot_lock)?;
        }
        Ok(Self { _lock: lock })
    }
}

fn is_in_use(dir: &Path) -> bool {
    File::open(dir.join(LOCK_FILE))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A directory's database. If it had to be started, it stops when this is dropped.
pub struct Database {
    url: String,
    _started: Option<(Running, Claim)>,
}

impl Database {
    /// Holds the password.
    pub fn url(&self) -> &str {
        &self.url
    }
}

/// The database of `dir`, whether or not its stack is running.
pub fn database(dir: &Path) -> anyhow::Result<Database> {
    if is_in_use(dir) {
        return Ok(Database { url: StackFile::read(dir)?.database.url, _started: None });
    }
    let (url_file, postgres) = (dir.join(DATABASE_URL_FILE), dir.join(POSTGRES_DIR));
    if url_file.exists() {
        let url =
            fs::read_to_string(&url_file).with_context(|| format!("cannot read {}", url_file.display()))?;
        Ok(Database { url: url.trim().to_owned(), _started: None })
    } else if postgres.exists() {
        let claim = Claim::take(dir)?;
        let running = Cluster::open(&postgres)?.start()?;
        Ok(Database { url: running.url().to_owned(), _started: Some((running, claim)) })
    } else {
        bail!("{} holds no database: `saltgate up` has not run there", dir.display())
    }
}
