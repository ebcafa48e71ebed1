//! One thread of a run. Threads take conversations from one source as they become free, and share nothing
//! else while a reply streams.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, OnceLock};
use std::time::{Duration, Instant};

use monoio::time::{sleep, timeout};
use monoio::{FusionDriver, RuntimeBuilder};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::arrivals::Arrivals;
use crate::connection::{Connection, Tls};
use crate::plan::Plan;
use crate::progress::{Flight, Progress};
use crate::recorder::{Durations, Ending, Recorder};
use crate::requests::RequestWriter;
use crate::source::{Conversation, Source};
use crate::verdict::Failure;

/// Well short of the 5 s after which vLLM closes an idle connection without warning.
const MAX_IDLE: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_millis(10);
/// A thread that is behind its schedule starts at most this many before it reads replies again.
const MAX_STARTS_AT_ONCE: u64 = 256;

pub struct Shared {
    plan: Plan,
    address: SocketAddr,
    tls: Option<Tls>,
    writer: RequestWriter,
    pub source: Mutex<Source>,
    pub recorder: Mutex<Recorder>,
    pub progress: Progress,
    /// Conversations of an open loop.
    open: AtomicUsize,
    pub is_stopped: AtomicBool,
    began: OnceLock<Instant>,
}

impl Shared {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        Ok(Self {
            source: Source::new(plan)?.into(),
            address: plan.server.address()?,
            tls: plan.server.tls()?,
            writer: RequestWriter::new(&plan.server)?,
            recorder: Recorder::new(plan).into(),
            plan: plan.clone(),
            progress: Progress::default(),
            open: 0.into(),
            is_stopped: false.into(),
            began: OnceLock::new(),
        })
    }

    /// The run's clock starts when it is first read.
    pub fn now(&self) -> Duration {
        self.began.get_or_init(Instant::now).elapsed()
    }
}

/// What a thread measured on its own.
#[derive(Default)]
pub struct Shift {
    pub gaps: Durations,
    pub lags: Durations,
    pub stalls: Durations,
    pub cpu: Duration,
}

struct Worker {
    shared: Arc<Shared>,
    index: usize,
    shift: RefCell<Shift>,
    /// Each with the time of its last use, the latest last.
    idle: RefCell<Vec<(Connection, Duration)>>,
    tasks: Cell<usize>,
    end: CancellationToken,
}

/// On io_uring where the host allows it, and on epoll elsewhere.
pub fn work(shared: Arc<Shared>, index: usize, threads: usize, start: &Barrier) -> anyhow::Result<Shift> {
    let runtime = RuntimeBuilder::<FusionDriver>::new().enable_timer().build();
    start.wait();
    let mut runtime = runtime.inspect_err(|_| shared.is_stopped.store(true, Relaxed))?;
    let cpu_before = cpu_time()?;
    let (shift, idle, tasks, end) = Default::default();
    let worker = Rc::new(Worker { shared, index, shift, idle, tasks, end });
    runtime.block_on(async {
        let plan = &worker.shared.plan;
        if plan.arrivals == Arrivals::Closed {
            (index..plan.concurrency)
                .step_by(threads)
                .for_each(|_| worker.spawn(async |worker| worker.be_a_client().await));
        } else {
            worker.spawn(async |worker| worker.start_on_schedule().await);
        }
        worker.end.run_until_cancelled(worker.keep_watch()).await;
        // On io_uring a socket is closed by the runtime, which must turn once more to do it.
        loop {
            let is_last = worker.tasks.get() == 0;
            worker.idle.take();
            sleep(Duration::from_millis(1)).await;
            if is_last {
                break;
            }
        }
    });
    Ok(Shift { cpu: cpu_time()? - cpu_before, ..worker.shift.take() })
}

fn cpu_time() -> nix::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_THREAD)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs()))
}

impl Worker {
    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let worker = Rc::clone(self);
        self.tasks.update(|tasks| tasks + 1);
        monoio::spawn(async move {
            task(&worker).await;
            worker.tasks.update(|tasks| tasks - 1);
        });
    }

    /// Ends this thread's work when the run is over, and meanwhile measures how promptly the thread runs.
    async fn keep_watch(&self) {
        while !self.shared.is_stopped.load(Relaxed) && !self.shared.source.lock().is_over() {
            let due = self.shared.now() + HEARTBEAT;
            sleep(HEARTBEAT).await;
            self.shift.borrow_mut().stalls.record(self.shared.now().saturating_sub(due));
        }
        self.end.cancel();
    }

    fn next(&self) -> Option<Conversation> {
        (!self.end.is_cancelled()).then(|| self.shared.source.lock().next(self.shared.now()))?
    }

    /// False if the run ended first.
    async fn wait_until(&self, due: Duration) -> bool {
        self.end.run_until_cancelled(sleep(due.saturating_sub(self.shared.now()))).await.is_some()
    }

    async fn be_a_client(&self) {
        while let Some(conversation) = self.next() {
            self.converse(&conversation, None).await;
        }
    }

    async fn start_on_schedule(self: &Rc<Self>) {
        let (shared, mut starts) = (&self.shared, 0_u64);
        while let Some(conversation @ Conversation { due: Some(due), .. }) = self.next() {
            starts += 1;
            if (due > shared.now() || starts.is_multiple_of(MAX_STARTS_AT_ONCE))
                && !self.wait_until(due).await
            {
                return;
            }
            let refusal = (shared.open.fetch_add(1, Relaxed) >= shared.plan.concurrency)
                .then_some(Failure::ConcurrencyLimit);
            self.spawn(async move |worker| {
                worker.converse(&conversation, refusal).await;
                worker.shared.open.fetch_sub(1, Relaxed);
            });
        }
    }

    /// Latency counts from when a request was due, so a stall on either side shows in full.
    async fn converse(&self, conversation: &Conversation, mut refusal: Option<Failure>) {
        let (shared, think) = (&*self.shared, self.shared.plan.workload.think);
        let mut due = conversation.due.unwrap_or_else(|| shared.now());
        for (index, turn) in conversation.turns.iter().enumerate() {
            if self.end.is_cancelled() || (index > 0 && !think.is_zero() && !self.wait_until(due).await) {
                return;
            }
            let mut flight = Flight::begin(shared.progress.of_thread(self.index), due, turn.prompt_tokens);
            let ending = match refusal.take() {
                Some(failure) => Ending::Failed(failure),
                None => {
                    let exchange =
                        timeout(shared.plan.server.timeout, self.exchange(conversation, index, &mut flight));
                    let ending = self.end.run_until_cancelled(exchange).await;
                    ending.map_or(Ending::Interrupted, |ending| {
                        ending.unwrap_or(Ending::Failed(Failure::TimedOut))
                    })
                }
            };
            let (now, was_refused) =
                (shared.now(), matches!(ending, Ending::Failed(Failure::ConcurrencyLimit)));
            shared.recorder.lock().record(conversation, index, flight, now, ending);
            due = now + think;
            if was_refused {
                break;
            }
        }
        let mut source = shared.source.lock();
        source.ended(conversation);
        if source.is_over() {
            self.end.cancel();
        }
    }

    async fn exchange(&self, conversation: &Conversation, turn: usize, flight: &mut Flight<'_>) -> Ending {
        let (shared, is_measured) = (&*self.shared, conversation.is_measured);
        let request = shared.writer.write(conversation, turn);
        if is_measured {
            self.shift.borrow_mut().lags.record(shared.now().saturating_sub(flight.due));
        }
        let idle = self
            .idle
            .borrow_mut()
            .pop()
            .filter(|(connection, since)| shared.now() - *since < MAX_IDLE && connection.is_open());
        let mut connection = match idle {
            Some((connection, _)) => connection,
            None => {
                // Any others are older still.
                self.idle.take();
                match Connection::open(shared.address, shared.tls.as_ref()).await {
                    Ok(connection) => connection,
                    Err(failure) => {
                        // A failure that needed no waiting must not keep the thread from its other work.
                        sleep(Duration::ZERO).await;
                        return Ending::Failed(failure);
                    }
                }
            }
        };
        let stream = shared.plan.server.stream;
        let leave_after =
            conversation.turns[turn].leave_after.map(|chunks| if stream { u64::from(chunks) } else { 0 });
        let watch = |chunks| {
            let (now, mut shift) = (shared.now(), self.shift.borrow_mut());
            for _ in 0..if stream { chunks } else { 0 } {
                flight.chunk(now, is_measured.then_some(&mut shift.gaps));
            }
            if leave_after.is_some_and(|chunks| flight.chunks >= chunks) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let ending = connection.exchange(request, stream, watch).await;
        if connection.reusable {
            self.idle.borrow_mut().push((connection, shared.now()));
        }
        ending
    }
}
