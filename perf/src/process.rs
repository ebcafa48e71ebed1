//! A process that a benchmark started. It ends when dropped, or when the benchmark does.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use saltgate_net::child::{Port, spawn_tied, stop};
use tempfile::NamedTempFile;

const WAIT_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const QUOTED_LINES: usize = 20;

pub struct Process {
    name: &'static str,
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn start(name: &'static str, mut command: Command) -> anyhow::Result<Self> {
        let output = NamedTempFile::new()?;
        command.stdout(output.as_file().try_clone()?).stderr(output.as_file().try_clone()?);
        let cannot_start = format!("cannot start {}", command.get_program().display());
        Ok(Self { name, child: spawn_tied(command, Signal::SIGTERM).context(cannot_start)?, output })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Polls until `found` gives a value. If the process ends first, the error quotes its last words.
    pub fn wait_for<T>(
        &mut self,
        what: &str,
        mut found: impl FnMut() -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<T> {
        let began = Instant::now();
        let cause = loop {
            if let Some(value) = found()? {
                return Ok(value);
            } else if let Some(status) = self.child.try_wait()? {
                break format!("{} ended ({status}) while the benchmark waited for {what}", self.name);
            } else if began.elapsed() > WAIT_LIMIT {
                break format!("{}: waited {WAIT_LIMIT:?} in vain for {what}", self.name);
            }
            sleep(POLL_INTERVAL);
        };
        self.fail(&cause)
    }

    /// For a process that ends by itself. Calls `meanwhile` often.
    pub fn wait_for_success(&mut self, mut meanwhile: impl FnMut()) -> anyhow::Result<()> {
        loop {
            match self.child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return self.fail(&format!("{} failed ({status})", self.name)),
                None => meanwhile(),
            }
            sleep(POLL_INTERVAL);
        }
    }

    fn fail<T>(&self, cause: &str) -> anyhow::Result<T> {
        let output = fs::read_to_string(self.output.path())?;
        let lines: Vec<_> = output.lines().collect();
        bail!("{cause}\n{}", lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n"))
    }

    pub fn wait_for_port(&mut self, port: &Port) -> anyhow::Result<()> {
        self.wait_for("its port to open", || Ok(TcpStream::connect(port.address()).ok().map(drop)))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        stop([&mut self.child], Signal::SIGTERM, STOP_LIMIT);
    }
}

pub fn free_port() -> anyhow::Result<Port> {
    Port::reserve((Ipv4Addr::LOCALHOST, 0).into())
}
