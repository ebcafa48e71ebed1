//! A private Postgres in a directory: loopback only, behind a random password.
//!
//! The directory holds `password` and `data/`. Postgres refuses root, so under root it runs as
//! another user. That user may be unable to walk the path to the directory (under `/root`, say), so
//! Postgres inherits an open descriptor and is given `/proc/self/fd/N` as the path.

mod child;
mod programs;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use saltgate_core::key::generate_secret;
use secrecy::{ExposeSecret, SecretString};

use child::{Identity, run_as};
pub use saltgate_net::child::{Port, spawn_tied, stop};

const ROLE: &str = "saltgate";
const POLL: Duration = Duration::from_millis(20);
/// How long the processes of an earlier server get to exit.
const HANDOVER_LIMIT: Duration = Duration::from_secs(30);
/// Recovery after a crash replays the write-ahead log since the last checkpoint.
const START_LIMIT: Duration = Duration::from_secs(300);
const STOP_LIMIT: Duration = Duration::from_secs(30);

/// A database directory, and the port that its server listens on.
pub struct Cluster {
    dir: PathBuf,
    programs: PathBuf,
    owner: Option<Identity>,
    password: SecretString,
    port: Port,
}

impl Cluster {
    /// Opens the cluster in `dir`, and first creates it if `dir` does not exist.
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        if !dir.exists() {
            create(dir).with_context(|| format!("cannot create a database in {}", dir.display()))?;
        }
        let read = |name| {
            let path = dir.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            programs: programs::find(Some(read("data/PG_VERSION")?.trim()))?,
            password: read("password")?.trim().into(),
            owner: hand_over(dir)?,
            port: Port::reserve((Ipv4Addr::LOCALHOST, 0).into())?,
            dir: dir.to_owned(),
        })
    }

    /// Holds the password.
    pub fn url(&self) -> String {
        format!("postgres://{ROLE}:{}@{}/postgres", self.password.expose_secret(), self.address())
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The folder of this cluster's `psql`, `pg_dump` and the rest.
    pub fn programs(&self) -> &Path {
        &self.programs
    }

    /// Starts the server without waiting for it to accept connections. SIGINT stops it, and so does
    /// the end of this process. None while processes of an earlier server remain.
    pub fn spawn(&self) -> anyhow::Result<Option<Child>> {
        let dir = File::open(&self.dir)?;
        // Every Postgres process inherits this descriptor, so the lock lasts until the last one exits.
        match dir.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        let mut command = Command::new(self.programs.join("postgres"));
        command.arg("-D").arg(inherited(&dir, "data"));
        command.args(["-h", "127.0.0.1", "-p", &self.address().port().to_string(), "-k", ""]);
        // A failed statement's text and values stay out of the log.
        command.args(["-c", "log_min_messages=fatal", "-c", "log_min_error_statement=panic"]);
        command.stdout(Stdio::null());
        run_as(&mut command, self.owner, dir);
        spawn_tied(command, Signal::SIGINT).map(Some).context("cannot start Postgres")
    }

    /// Whether the server with this process id accepts connections.
    pub fn is_ready(&self, pid: u32) -> bool {
        // As `pg_ctl --wait` does: the first line is the server's id, and the eighth its status.
        let text = fs::read_to_string(self.dir.join("data/postmaster.pid")).unwrap_or_default();
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        lines.get(7) == Some(&"ready") && lines[0] == pid.to_string()
    }

    /// Starts the server and waits until it accepts connections.
    pub fn start(&self) -> anyhow::Result<Running> {
        let began = Instant::now();
        let child = loop {
            if let Some(child) = self.spawn()? {
                break child;
            }
            ensure!(began.elapsed() < HANDOVER_LIMIT, "another Postgres is using {}", self.dir.display());
            thread::sleep(POLL);
        };
        let mut running = Running { child, url: self.url() };
        while !self.is_ready(running.pid()) {
            if let Some(status) = running.child.try_wait()? {
                bail!("Postgres stopped while starting ({status}); its reason is above");
            }
            ensure!(began.elapsed() < START_LIMIT, "Postgres was not ready after {START_LIMIT:?}");
            thread::sleep(POLL);
        }
        Ok(running)
    }
}

/// A server that stops when this is dropped.
pub struct Running {
    child: Child,
    url: String,
}

impl Running {
    /// Holds the password.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        stop([&mut self.child], Signal::SIGINT, STOP_LIMIT);
    }
}

/// Builds the cluster beside `dir` and then renames it, so that `dir` is never half made.
fn create(dir: &Path) -> anyhow::Result<()> {
    let programs = programs::find(None)?;
    let draft = dir.with_added_extension("new");
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
    let mut password =
        File::options().write(true).create_new(true).mode(0o600).open(draft.join("password"))?;
    writeln!(password, "{}", generate_secret("").expose_secret())?;
    password.sync_all()?;

    let handle = File::open(&draft)?;
    let mut command = Command::new(programs.join("initdb"));
    command.arg("-D").arg(inherited(&handle, "data")).arg("--pwfile").arg(inherited(&handle, "password"));
    command.args(["--username", ROLE, "--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C"]);
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    run_as(&mut command, hand_over(&draft)?, handle);
    let output = spawn_tied(command, Signal::SIGTERM).context("cannot start initdb")?.wait_with_output()?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(fs::rename(draft, dir)?)
}

fn inherited(dir: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", dir.as_raw_fd())
}

/// Under root, the user that Postgres runs as. A directory that root owns is first given away.
fn hand_over(dir: &Path) -> anyhow::Result<Option<Identity>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let metadata = fs::metadata(dir)?;
    if metadata.uid() != 0 {
        return Ok(Some(Identity { uid: metadata.uid().into(), gid: metadata.gid().into() }));
    }
    let user = User::from_name("postgres")?
        .or(User::from_name("nobody")?)
        .context("Postgres cannot run as root, and there is no user named postgres or nobody")?;
    let owner = Identity { uid: user.uid, gid: user.gid };
    change_owner(dir, owner).with_context(|| format!("cannot give {} to {}", dir.display(), user.name))?;
    Ok(Some(owner))
}

fn change_owner(path: &Path, owner: Identity) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        for entry in fs::read_dir(path)? {
            change_owner(&entry?.path(), owner)?;
        }
    }
    lchown(path, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))
}
