//! What the kernel says that a process has used.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Linux's `USER_HZ` is 100.
const TICK_MS: u64 = 10;

/// User and system time of all threads, those that have ended and io_uring's workers included.
pub fn cpu_time(pid: u32) -> anyhow::Result<Duration> {
    let ticks = cpu_ticks(&read(&format!("/proc/{pid}/stat"))?).context("cannot parse a process's stat")?;
    Ok(Duration::from_millis(ticks * TICK_MS))
}

/// The same for this process's children that have ended, and for theirs.
pub fn children_cpu_time() -> nix::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs()))
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The command's name comes before, and may itself hold spaces and brackets.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<u64>);
    Some(fields.next()?.ok()? + fields.next()?.ok()?)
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
    fn cpu_time_is_user_plus_system_whatever_the_name() {
        let stat = "7 (a) b (c) S 1 7 7 0 -1 4194560 90 1 2 3 250 31 900 800 20 0 4 0";
        assert_eq!(cpu_ticks(stat), Some(281));
    }

    #[test]
    fn touched_memory_is_counted() {
        let before = memory_kib(std::process::id()).unwrap();
        let _touched = std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!(memory_kib(std::process::id()).unwrap() >= before + (60 << 10));
    }
}
