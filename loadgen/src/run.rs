//! Starts each request when it is due.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use monoio::time::{sleep, sleep_until, timeout};
use monoio::{FusionDriver, RuntimeBuilder};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::connection::{Connection, Success};
use crate::plan::Plan;
use crate::report::{Progress, Recorder, Report};
use crate::requests::RequestWriter;
use crate::verdict::Failure;

/// Well short of the 5 s after which vLLM closes an idle connection without warning.
const MAX_IDLE: Duration = Duration::from_secs(2);

/// Carries out the plan on this thread. Failed requests are part of the report, not an error.
pub fn run(plan: &Plan, progress: &Arc<Progress>) -> anyhow::Result<Report> {
    plan.check()?;
    let started_at = Instant::now();
    let run = Rc::new(Run {
        writer: RequestWriter::new(plan)?,
        plan: plan.clone(),
        progress: Arc::clone(progress),
        recorder: RefCell::new(Recorder::new()),
        idle: RefCell::default(),
        open: Cell::new(0),
        last_ended_at: Cell::new(started_at),
    });
    RuntimeBuilder::<FusionDriver>::new().enable_timer().build()?.block_on(async {
        match plan.rate {
            Some(rate) => run.open_loop(rate).await,
            None => run.closed_loop().await,
        }
        // On io_uring a socket is closed by the runtime, which must turn once more to do it.
        run.idle.take();
        sleep(Duration::from_millis(1)).await;
    });
    Ok(run.recorder.borrow().report(plan, run.last_ended_at.get() - started_at))
}

struct Run {
    plan: Plan,
    writer: RequestWriter,
    progress: Arc<Progress>,
    recorder: RefCell<Recorder>,
    /// Each with the time of its last use, the latest last. There are never more than the concurrency.
    idle: RefCell<Vec<(Connection, Instant)>>,
    open: Cell<usize>,
    last_ended_at: Cell<Instant>,
}

impl Run {
    async fn closed_loop(self: &Rc<Self>) {
        let indices = Rc::new(RefCell::new(0..self.plan.requests));
        let start_client = |_| {
            let (run, indices) = (Rc::clone(self), Rc::clone(&indices));
            let next = move || indices.borrow_mut().next();
            monoio::spawn(async move {
                while let Some(index) = next() {
                    run.send(index, Instant::now()).await;
                }
            })
        };
        for client in (0..self.plan.concurrency).map(start_client).collect::<Vec<_>>() {
            client.await;
        }
    }

    /// Arrivals are a Poisson process. Latency counts from when a request was due, so a stall on
    /// either side shows in full.
    async fn open_loop(self: &Rc<Self>, rate: f64) {
        let mut random = SmallRng::seed_from_u64(self.plan.seed);
        let mut due_at = Instant::now();
        for index in 0..self.plan.requests {
            sleep_until(due_at.into()).await;
            if self.open.get() < self.plan.concurrency {
                self.open.update(|open| open + 1);
                let run = Rc::clone(self);
                monoio::spawn(async move {
                    run.send(index, due_at).await;
                    run.open.update(|open| open - 1);
                });
            } else {
                self.record(due_at, Err(Failure::ConcurrencyLimit));
            }
            due_at += Duration::from_secs_f64(-(1.0 - random.random::<f64>()).ln() / rate);
        }
        while self.open.get() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn send(&self, index: u64, due_at: Instant) {
        let result = timeout(self.plan.timeout, self.exchange(index)).await;
        self.record(due_at, result.unwrap_or(Err(Failure::TimedOut)));
    }

    async fn exchange(&self, index: u64) -> Result<Success, Failure> {
        let idle = self.idle.borrow_mut().pop().filter(|(_, since)| since.elapsed() < MAX_IDLE);
        let mut connection = match idle {
            Some((connection, _)) => connection,
            None => Connection::open(self.writer.address).await?,
        };
        let result = connection.exchange(self.writer.write(index), self.plan.stream, &self.progress).await;
        if connection.reusable {
            self.idle.borrow_mut().push((connection, Instant::now()));
        }
        result
    }

    fn record(&self, due_at: Instant, result: Result<Success, Failure>) {
        self.recorder.borrow_mut().record(due_at, result);
        self.last_ended_at.set(Instant::now());
        self.progress.add_ended();
    }
}
