//! Runs of the `saltgate` binary. None outlives the test process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use saltgate_control::cluster::spawn_tied;

use super::wait_for;

/// The binary, with none of the settings of the shell that runs the tests.
pub fn saltgate(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_saltgate"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SALTGATE_"))
    {
        command.env_remove(name);
    }
    command.args(args);
    command
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// What a command that must succeed printed.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The complaint of a command that must fail.
    #[track_caller]
    pub fn error(self) -> String {
        assert!(!self.status.success(), "it succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Runs any command to its end.
#[track_caller]
pub fn run(mut command: Command) -> Output {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn_tied(command, Signal::SIGKILL).unwrap().wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A daemon whose output goes to the end of a file. It is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    log_start: usize,
}

impl Process {
    pub fn spawn(mut command: Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let log_start = file.metadata().unwrap().len() as usize;
        command.stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: spawn_tied(command, Signal::SIGKILL).unwrap(), log: log.to_owned(), log_start }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What this run has printed, on stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.log_start..]).into_owned()
    }

    /// Waits for a line with `text`, and returns what follows it on that line.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        wait_for(&format!("`{text}` in {}", self.log.display()), || {
            let (status, log) = (self.status(), self.log());
            let rest = log.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || status.is_none(), "it ended without `{text}`:\n{log}");
            rest.map(|(rest, _)| rest.to_owned())
        })
    }

    /// None while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.status().is_none() {
            kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn children_of(parent: u32) -> Vec<u32> {
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == parent.to_string()).then_some(pid)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
}

/// An orphan that has ended may stay a zombie, which has no command line.
pub fn is_alive(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

pub fn open_files(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}
