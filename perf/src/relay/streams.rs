//! The workloads of open streams: CPU and latency for a frame, and memory for a stream.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use saltgate_loadgen::{Arrivals, Plan};

use super::measure::Measure::{self, *};
use super::subject::Running;
use super::{Measured, Sizes, Subject, latency};
use crate::engine::Pace;
use crate::procfs::{cpu_time, memory_kib};

const LEAST_WINDOW: Duration = Duration::from_secs(1);
/// Idle streams arrive over this many seconds, and each gets this many frames.
const IDLE_RAMP_S: u32 = 6;
const IDLE_FRAMES: u32 = 12;

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    frames: u64,
    cpu: Duration,
    memory_kib: u64,
}

/// The two ends of the time in which every stream was open, and so nothing but frames passed.
struct Window(Sample, Sample);

impl Window {
    /// A subject that falls behind relays several frames with one system call, and so looks cheap. The rate
    /// shows whether it did.
    fn figures(&self, running: &Running, [cpu, rate]: [Measure; 2]) -> Measured {
        let (Self(first, last), frames) = (self, (self.1.frames - self.0.frames) as f64);
        let cost = running.pid.map(|_| (cpu, (last.cpu - first.cpu).as_secs_f64() * 1e6 / frames));
        cost.into_iter().chain([(rate, frames / (last.at - first.at).as_secs_f64())]).collect()
    }
}

pub fn paced(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    let read_before = running.frames_read()?;
    let (window, probes) = thread::scope(|scope| {
        let probes = scope.spawn(|| latency::probe(&running.plan.server, sizes.frames, &running.traffic));
        (hold(running, sizes.streams, 1, Pace::Stream, sizes.frames), probes.join())
    });
    let (window, probes) = (window?, probes.expect("a probe does not panic")?);
    if let Some((before, after)) = read_before.zip(running.frames_read()?) {
        // Each stream's first few come before the hand-off.
        let sent = sizes.streams as u64 * u64::from(sizes.frames);
        ensure!(after - before >= sent / 10 * 9, "its driver read only {} of {sent} frames", after - before);
    }
    let [p50, p99] = latency::percentiles_us(&probes, window.0.at..window.1.at)?;
    let latencies = vec![(FrameLatencyP50Us, p50), (FrameLatencyP99Us, p99)];
    Ok([window.figures(running, [FrameCpuUs, FramesPerS]), latencies].concat())
}

pub fn doubled(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    let window = hold(running, 2 * sizes.streams, 2, Pace::Stream, sizes.frames + 50)?;
    Ok(window.figures(running, [DoubledFrameCpuUs, DoubledFramesPerS]))
}

pub fn idle(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    let before_kib = memory_kib(running.pid.context("there is no process to weigh")?)?;
    // A handshake costs the load's core as much as many frames.
    let (ramp_s, frames) = match (sizes.idle_streams, running.subject) {
        (..1000, _) => (1, 4),
        (_, Subject::Tls | Subject::NginxTls) => (2 * IDLE_RAMP_S, IDLE_RAMP_S + IDLE_FRAMES),
        _ => (IDLE_RAMP_S, IDLE_FRAMES),
    };
    let Window(_, last) = hold(running, sizes.idle_streams, ramp_s, Pace::Idle, frames)?;
    Ok(vec![(StreamKib, last.memory_kib.saturating_sub(before_kib) as f64 / sizes.idle_streams as f64)])
}

fn hold(running: &Running, streams: usize, ramp_s: u32, pace: Pace, frames: u32) -> anyhow::Result<Window> {
    let mut plan = Plan {
        requests: Some(streams as u64),
        concurrency: streams,
        // Streams that began together would send their frames together, which flatters batching.
        arrivals: Arrivals::Poisson { rate: streams as f64 / f64::from(ramp_s) },
        ..running.plan.clone()
    };
    plan.workload.output_tokens = frames.into();
    plan.server.extra_fields.insert("seed".to_owned(), pace.seed().into());
    let sample = |frames| {
        let (cpu, memory_kib) = (cpu_time(running.pid)?, running.pid.map_or(Ok(0), memory_kib)?);
        anyhow::Ok(Sample { at: Instant::now(), frames, cpu, memory_kib })
    };
    let mut window = None;
    running.traffic.send_watched(&plan, |counts| {
        if (counts.started, counts.ended) == (streams as u64, 0)
            && let Ok(sample) = sample(counts.chunks)
        {
            window.get_or_insert(Window(sample, sample)).1 = sample;
        }
    })?;
    window
        .filter(|Window(first, last)| last.at - first.at >= LEAST_WINDOW)
        .context("the streams were never all open for a second; the subject or the machine is too slow")
}
