//! Reads the master secret, from a file or from a command, into a process that leaves no core dump.

use std::{
    fs::File,
    io::Read,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use nix::sys::{
    prctl::set_dumpable,
    resource::{Resource, setrlimit},
};
use saltgate_core::{salt::MasterSecret, sync::MasterLoad};
use secrecy::zeroize::Zeroizing;
use uuid::Uuid;

use crate::Config;

const MAX_BYTES: usize = 4096;
const COMMAND_LIMIT: Duration = Duration::from_secs(30);

pub fn load(config: &Config) -> anyhow::Result<(MasterSecret, MasterLoad)> {
    if !config.allow_core_dumps {
        // A system that pipes dumps to a program ignores the limit, and honours the flag.
        set_dumpable(false)
            .and_then(|()| setrlimit(Resource::RLIMIT_CORE, 0, 0))
            .context("cannot forbid core dumps")?;
    }
    let path = &config.master_secret_file;
    let (source, secret) = match config.master_secret_command.split_first() {
        Some((program, arguments)) => ("proxy.master_secret_command", run(program, arguments)),
        None => {
            let file = File::open(path).with_context(|| format!("cannot read {}", path.display()));
            ("proxy.master_secret_file", file.and_then(read))
        }
    };
    let secret = secret.context(source)?;
    tracing::info!(source, fingerprint = secret.fingerprint(), "the master secret is loaded");
    Ok((secret, MasterLoad { id: Uuid::now_v7(), at: Timestamp::now().into(), source: source.to_owned() }))
}

/// The buffer never grows, so no copy of the text is left unwiped.
fn read(source: impl Read) -> anyhow::Result<MasterSecret> {
    let mut text = Zeroizing::new(String::with_capacity(2 * MAX_BYTES));
    let length = source.take(MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    ensure!(length <= MAX_BYTES, "it is longer than {MAX_BYTES} bytes");
    Ok(MasterSecret::from_text(&text)?)
}

fn run(program: &str, arguments: &[String]) -> anyhow::Result<MasterSecret> {
    let child = Command::new(program).args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let (mut child, (sender, answer)) =
        (child.with_context(|| format!("cannot run {program}"))?, mpsc::channel());
    let output = child.stdout.take().context("it has no output")?;
    thread::spawn(move || sender.send(read(output)));
    let Ok(secret) = answer.recv_timeout(COMMAND_LIMIT) else {
        child.kill()?;
        return Err(anyhow!("{program} gave no answer in {COMMAND_LIMIT:?}"));
    };
    let status = child.wait()?;
    ensure!(status.success(), "{program} failed ({status})");
    secret
}
