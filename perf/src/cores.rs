//! One core for what is measured, and another for everything else.

use std::fs;

use anyhow::{Context, bail};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Cores {
    pub subject: usize,
    pub load: usize,
}

impl Cores {
    /// The first and the last of the cores that this process may use.
    pub fn choose() -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(Pid::this())?;
        let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        match (cores.next(), cores.next_back()) {
            (Some(load), Some(subject)) => Ok(Self { subject, load }),
            _ => bail!("the benchmarks need two cores, one for the subject and one for the load"),
        }
    }
}

/// Moves every thread of a process. Threads and children that it starts later inherit the core.
pub fn pin_process(pid: u32, core: usize) -> anyhow::Result<()> {
    let mut only = CpuSet::new();
    only.set(core)?;
    for thread in fs::read_dir(format!("/proc/{pid}/task")).with_context(|| format!("{pid} has ended"))? {
        let thread = Pid::from_raw(thread?.file_name().to_string_lossy().parse()?);
        match sched_setaffinity(thread, &only) {
            // The thread ended after it was listed.
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot pin {pid} to core {core}")),
        }
    }
    Ok(())
}
