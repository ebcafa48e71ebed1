//! What the kernel says that a process has used.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

/// User and system time of these processes and their living descendants, with every thread that they have had.
pub fn cpu_time(pids: impl IntoIterator<Item = u32>) -> anyhow::Result<Duration> {
    let mut sum = Duration::ZERO;
    for pid in pids {
        let own = clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).and_then(ClockId::now);
        sum += Duration::from(own.with_context(|| format!("process {pid} has ended"))?);
        let children = read(&format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        // A child may end as it is read.
        sum += children
            .split_whitespace()
            .filter_map(|child| cpu_time(child.parse().ok()).ok())
            .sum::<Duration>();
    }
    Ok(sum)
}

/// The same for this process's children that have ended, and for theirs.
pub fn children_cpu_time() -> nix::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs()))
}

/// Resident memory that no file backs, so that code paged in on first use does not count.
pub fn memory_kib(pid: u32) -> anyhow::Result<u64> {
    let status = read(&format!("/proc/{pid}/status"))?;
    let kib = |name| field(&status, name)?.strip_suffix(" kB")?.parse::<u64>().ok();
    let (private, shared) = kib("RssAnon").zip(kib("RssShmem")).context("cannot parse a process's status")?;
    Ok(private + shared)
}

/// The processor and the kernel, which a figure means little without.
pub fn machine() -> anyhow::Result<String> {
    let processors = read("/proc/cpuinfo")?;
    let processor = field(&processors, "model name").unwrap_or(std::env::consts::ARCH);
    Ok(format!("{processor}, Linux {}", read("/proc/sys/kernel/osrelease")?.trim()))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(found, _)| found.trim() == name).map(|(_, value)| value.trim())
}

fn read(path: &str) -> anyhow::Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_childs_cpu_time_counts() {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "timeout 60 sh -c 'while :; do :; done' & trap 'kill $!' TERM; wait"]);
        let mut idle_parent = crate::process::Process::start("sh", command).unwrap();
        let pid = idle_parent.pid();
        let has_spun = || Ok((cpu_time([pid])? > Duration::from_millis(200)).then_some(()));
        idle_parent.wait_for("its child to spin", has_spun).unwrap();
    }

    #[test]
    fn touched_memory_is_counted() {
        let before = memory_kib(std::process::id()).unwrap();
        let _touched = std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!(memory_kib(std::process::id()).unwrap() >= before + (60 << 10));
    }
}
