//! One subject's turn in one round.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use saltgate_loadgen::{Arrivals, Plan, Server, Workload};

use super::Sizes;
use crate::procfs::{cpu_time, memory_kib};
use crate::traffic::Traffic;

const CLIENTS: usize = 32;
const WARM_UP_REQUESTS: u64 = 20;
const LEAST_WINDOW: Duration = Duration::from_secs(1);
/// Long enough for the proxy to spool and send its last records, which is part of their cost.
const AFTERMATH: Duration = Duration::from_millis(300);

pub struct Trial {
    pub frame_cpu_us: f64,
    /// A subject that falls behind relays several frames with one system call, and so looks cheap.
    pub frames_per_s: f64,
    pub stream_kib: f64,
    pub streamed_request_cpu_us: f64,
    pub whole_request_cpu_us: f64,
}

/// A running subject, and a request for each engine behind it.
pub struct Target {
    pub pid: u32,
    pub paced: Plan,
    pub instant: Plan,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    frames: u64,
    cpu: Duration,
    memory_kib: u64,
}

impl Target {
    pub fn measure(&self, sizes: Sizes, traffic: &Traffic) -> anyhow::Result<Trial> {
        for plan in [&self.paced, &self.instant] {
            traffic.send(&Plan { requests: Some(WARM_UP_REQUESTS), concurrency: 2, ..plan.clone() })?;
        }
        let idle_kib = memory_kib(self.pid)?;
        let (first, last) = self.hold_streams(sizes, traffic)?;
        let frames = last.frames - first.frames;
        Ok(Trial {
            frame_cpu_us: microseconds_each(last.cpu - first.cpu, frames)?,
            frames_per_s: frames as f64 / (last.at - first.at).as_secs_f64(),
            stream_kib: last.memory_kib.saturating_sub(idle_kib) as f64 / sizes.streams as f64,
            streamed_request_cpu_us: self.request_cpu_us(true, sizes, traffic)?,
            whole_request_cpu_us: self.request_cpu_us(false, sizes, traffic)?,
        })
    }

    /// Returns the two ends of the time in which every stream was open, and so nothing but frames passed.
    fn hold_streams(&self, sizes: Sizes, traffic: &Traffic) -> anyhow::Result<(Sample, Sample)> {
        let plan = Plan {
            requests: Some(sizes.streams as u64),
            concurrency: sizes.streams,
            // Streams that began together would send their frames together, which flatters batching.
            arrivals: Arrivals::Poisson { rate: sizes.streams as f64 },
            workload: Workload { output_tokens: sizes.frames.into(), ..self.paced.workload.clone() },
            ..self.paced.clone()
        };
        let mut window = None;
        traffic.send_watched(&plan, |counts| {
            if (counts.started, counts.ended) == (sizes.streams as u64, 0)
                && let Ok(sample) = self.sample(counts.chunks)
            {
                window.get_or_insert((sample, sample)).1 = sample;
            }
        })?;
        window
            .filter(|(first, last)| last.at - first.at >= LEAST_WINDOW)
            .context("the streams were never all open for a second; the machine is too slow or too busy")
    }

    fn sample(&self, frames: u64) -> anyhow::Result<Sample> {
        Ok(Sample { at: Instant::now(), frames, cpu: cpu_time(self.pid)?, memory_kib: memory_kib(self.pid)? })
    }

    fn request_cpu_us(&self, stream: bool, sizes: Sizes, traffic: &Traffic) -> anyhow::Result<f64> {
        sleep(AFTERMATH);
        let before = cpu_time(self.pid)?;
        traffic.send(&Plan {
            server: Server { stream, ..self.instant.server.clone() },
            requests: Some(sizes.requests),
            concurrency: CLIENTS,
            ..self.instant.clone()
        })?;
        sleep(AFTERMATH);
        microseconds_each(cpu_time(self.pid)? - before, sizes.requests)
    }
}

fn microseconds_each(cpu: Duration, count: u64) -> anyhow::Result<f64> {
    ensure!(!cpu.is_zero() && count > 0, "the subject did too little work for /proc to show");
    Ok(cpu.as_secs_f64() * 1e6 / count as f64)
}
