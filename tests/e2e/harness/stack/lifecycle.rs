//! Starting, stopping and pausing a stack's processes, and reading their logs.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use nix::sys::signal::Signal;

use super::super::{Process, postgres, saltgate};
use super::{Part, Stack, lock};

const LOG_TAIL_LINES: usize = 40;

impl Stack {
    /// The command that starts a proxy or a control daemon.
    pub fn command(&self, part: Part) -> Command {
        let mut command = saltgate(&[]);
        command.args(&self.daemons[&part].args).env("SALTGATE_LOG", self.log_level);
        command
    }

    /// Kills the part if it runs, starts it at the same address, and waits until it listens.
    #[track_caller]
    pub fn restart(&self, part: Part) {
        self.kill(part);
        if part == Part::Postgres {
            *lock(&self.postgres) = Some(self.cluster.start().unwrap());
            return;
        }
        let mut process = Process::spawn(self.command(part), &self.log_file(part));
        process.wait_for_line("metrics on ");
        *lock(&self.daemons[&part].process) = Some(process);
    }

    /// `kill -9`. The part stays down until `restart`.
    pub fn kill(&self, part: Part) {
        self.signal(part, Signal::SIGKILL);
        self.stop(part);
    }

    /// Asks the part to stop, and waits until it has. The status is None for Postgres.
    #[track_caller]
    pub fn stop(&self, part: Part) -> Option<ExitStatus> {
        self.resume(part);
        if part == Part::Postgres {
            lock(&self.postgres).take();
            return None;
        }
        let mut process = lock(&self.daemons[&part].process).take()?;
        process.signal(Signal::SIGTERM);
        Some(process.wait())
    }

    pub fn pause(&self, part: Part) {
        lock(&self.paused).insert(part);
        self.signal(part, Signal::SIGSTOP);
    }

    pub fn resume(&self, part: Part) {
        if lock(&self.paused).remove(&part) {
            self.signal(part, Signal::SIGCONT);
        }
    }

    pub fn signal(&self, part: Part, signal: Signal) {
        match part {
            Part::Postgres => lock(&self.postgres).iter().for_each(|server| postgres::signal(server, signal)),
            _ => lock(&self.daemons[&part].process).iter_mut().for_each(|process| process.signal(signal)),
        }
    }

    /// Whether a proxy or a control daemon that was started has not ended.
    pub fn is_running(&self, part: Part) -> bool {
        lock(&self.daemons[&part].process).as_mut().is_some_and(|process| process.status().is_none())
    }

    pub fn pid(&self, part: Part) -> u32 {
        lock(&self.daemons[&part].process).as_ref().unwrap().pid()
    }

    /// All that a proxy or a control daemon has printed, over all its runs.
    pub fn log(&self, part: Part) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file(part)).unwrap_or_default()).into_owned()
    }

    fn log_file(&self, part: Part) -> PathBuf {
        self.dir().join(format!("{part:?}.log"))
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        for &part in self.daemons.keys().rev() {
            if std::thread::panicking() {
                let log = self.log(part);
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
                eprintln!("--- the end of the log of {part:?}\n{tail}");
            }
            lock(&self.daemons[&part].process).take();
        }
        self.stop(Part::Postgres);
    }
}
