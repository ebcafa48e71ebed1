//! A Postgres for each stack, copied from one that is made once: `initdb` takes seconds.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use saltgate_control::cluster::{Cluster, Running};

use super::{children_of, run};

/// A killed process loses nothing that it has written, so these tests need no flushes to disk.
const SETTINGS: &str = "fsync = off\nshared_buffers = 16MB\n";

/// Puts an empty cluster at `to`.
pub fn copy_cluster(to: &Path) {
    let shelf = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(shelf).unwrap();
    let template = shelf.join("postgres-template");
    let lock = File::create(template.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !template.exists() {
        Cluster::open(&template).unwrap();
    }
    drop(lock);
    let mut copy = Command::new("cp");
    copy.arg("-a").arg(template).arg(to);
    run(copy).ok();
    fs::write(to.join("data/postgresql.auto.conf"), SETTINGS).unwrap();
}

/// Signals every process of the server: they share no process group.
pub(super) fn signal(server: &Running, signal: Signal) {
    let send = |pid: u32, signal| kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
    // Held still, it neither forks a process that would be missed nor reaps one that is listed.
    send(server.pid(), Signal::SIGSTOP);
    for child in children_of(server.pid()) {
        let _ = kill(Pid::from_raw(child.cast_signed()), signal);
    }
    send(server.pid(), signal);
    if signal != Signal::SIGSTOP {
        send(server.pid(), Signal::SIGCONT);
    }
}
