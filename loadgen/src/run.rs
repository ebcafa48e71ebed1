//! Carries out a plan over real sockets, on a thread for each core that it is given.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Context;

use crate::plan::Plan;
use crate::progress::Counts;
use crate::recorder::Durations;
use crate::report::{Generator, Report};
use crate::worker::{self, Shared};

const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Failed requests are part of the report, not an error.
pub fn run(plan: &Plan) -> anyhow::Result<Report> {
    run_watched(plan, |_, _| ControlFlow::Continue(()))
}

/// Calls `watch` on this thread many times a second, with the time and the counts so far. It can stop the run.
pub fn run_watched(
    plan: &Plan,
    mut watch: impl FnMut(Duration, Counts) -> ControlFlow<()>,
) -> anyhow::Result<Report> {
    let shared = Arc::new(Shared::new(plan)?);
    let threads = plan.threads.min(plan.concurrency);
    let (start, (working, ended)) = (Barrier::new(threads + 1), mpsc::channel::<()>());
    let shifts = thread::scope(|scope| {
        let spawn = |index| {
            let (shared, start, working) = (Arc::clone(&shared), &start, working.clone());
            scope.spawn(move || (worker::work(shared, index, threads, start), working).0)
        };
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        drop(working);
        start.wait();
        while ended.recv_timeout(WATCH_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            let (now, counts) = (shared.now(), shared.progress.counts());
            shared.recorder.lock().sample(now, || counts);
            if watch(now, counts).is_break() {
                shared.is_stopped.store(true, Relaxed);
            }
        }
        workers
            .into_iter()
            .map(|worker| worker.join().expect("a worker panicked"))
            .collect::<anyhow::Result<Vec<_>>>()
    })?;

    let elapsed_s = shared.now().as_secs_f64();
    let Shared { source, recorder, .. } = Arc::into_inner(shared).context("a request outlived the run")?;
    let (mut recorder, mut lags, mut stalls) =
        (recorder.into_inner(), Durations::default(), Durations::default());
    for shift in &shifts {
        recorder.gaps.add(&shift.gaps);
        lags.add(&shift.lags);
        stalls.add(&shift.stalls);
    }
    let cpu_s = shifts.iter().map(|shift| shift.cpu.as_secs_f64());
    let generator = Generator {
        lag_ms: lags.in_ms(),
        stall_ms: stalls.in_ms(),
        threads,
        cpu_s: cpu_s.clone().sum(),
        busiest_thread: cpu_s.fold(0.0, f64::max) / elapsed_s,
        ..Generator::default()
    };
    recorder.finish(plan, source.into_inner(), generator)
}
