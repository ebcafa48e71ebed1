//! Starts the parts of a stack, starts again any that dies, and stops them in order.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use saltgate_net::child::{spawn_tied, stop};

use super::layout::Layout;
use super::readiness;
use super::signals::Signals;

const TICK: Duration = Duration::from_millis(20);
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// A part that has run for this long has left its earlier failures behind.
const STEADY_AFTER: Duration = Duration::from_secs(10);
const START_LIMIT: Duration = Duration::from_secs(20);
/// After a crash, Postgres first replays its write-ahead log.
const POSTGRES_START_LIMIT: Duration = Duration::from_secs(300);
const STOP_LIMIT: Duration = Duration::from_secs(30);

/// In the order in which they stop.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Proxy(usize),
    Fleet,
    Simulator,
    Control,
    Postgres,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proxy(index) => write!(f, "proxy {index}"),
            Self::Fleet => f.write_str("the controller of local pools"),
            Self::Simulator => f.write_str("the simulator"),
            Self::Control => f.write_str("control"),
            Self::Postgres => f.write_str("Postgres"),
        }
    }
}

struct Slot {
    child: Option<Child>,
    /// Of the latest run.
    pid: Option<u32>,
    /// When it started; or with no child, when it is due to.
    since: Instant,
    delay: Duration,
}

pub struct Supervisor {
    layout: Arc<Layout>,
    signals: Signals,
    http: reqwest::blocking::Client,
    slots: BTreeMap<Part, Slot>,
    /// Until the stack has served, a death is a failure to start and ends it.
    restarts: bool,
    restarted: Vec<Part>,
}

impl Supervisor {
    pub fn new(layout: Arc<Layout>, signals: Signals) -> anyhow::Result<Self> {
        let http = readiness::client()?;
        Ok(Self { layout, signals, http, slots: BTreeMap::new(), restarts: false, restarted: Vec::new() })
    }

    pub fn start(&mut self, part: Part) -> anyhow::Result<()> {
        let mut slot = Slot { child: None, pid: None, since: Instant::now(), delay: Duration::ZERO };
        slot.spawn(part, &self.layout)?;
        self.slots.insert(part, slot);
        Ok(())
    }

    pub fn restart_from_now_on(&mut self) {
        self.restarts = true;
    }

    pub fn pid(&self, part: Part) -> Option<u32> {
        self.slots.get(&part)?.pid
    }

    /// Supervises while `work` runs on a thread of its own, which is left behind on a signal.
    pub fn during<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let worker = thread::spawn(work);
        while !worker.is_finished() {
            self.tick()?;
        }
        worker.join().ok().context("a thread of `up` panicked")
    }

    pub fn wait_until_ready(&mut self, part: Part) -> anyhow::Result<()> {
        let limit = if part == Part::Postgres { POSTGRES_START_LIMIT } else { START_LIMIT };
        ensure!(
            self.wait_until_ready_or(part, Instant::now() + limit)?,
            "{part} was not ready after {limit:?}"
        );
        Ok(())
    }

    /// False if the deadline came first.
    pub fn wait_until_ready_or(&mut self, part: Part, deadline: Instant) -> anyhow::Result<bool> {
        while Instant::now() < deadline {
            let (layout, http, pid) = (Arc::clone(&self.layout), self.http.clone(), self.pid(part));
            if self.during(move || readiness::is_ready(&http, &layout, part, pid))? {
                return Ok(true);
            }
            self.tick()?;
        }
        Ok(false)
    }

    /// Supervises until some parts have been started again, and says which.
    pub fn next_restarts(&mut self) -> anyhow::Result<Vec<Part>> {
        while self.restarted.is_empty() {
            self.tick()?;
        }
        Ok(std::mem::take(&mut self.restarted))
    }

    fn tick(&mut self) -> anyhow::Result<()> {
        self.signals.sleep(TICK)?;
        for (&part, slot) in &mut self.slots {
            if let Some(status) = slot.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
                if !self.restarts {
                    bail!("{part} stopped while starting ({status})");
                }
                slot.put_off(status);
                tracing::warn!("{part} stopped ({status}); it starts again in {:?}", slot.delay);
            }
            if slot.child.is_none() && slot.since <= Instant::now() {
                match slot.spawn(part, &self.layout) {
                    Err(error) if !self.restarts => return Err(error),
                    Err(error) => {
                        tracing::error!("{error:#}");
                        slot.since = Instant::now() + LONGEST_DELAY;
                    }
                    Ok(()) if self.restarts && slot.child.is_some() && !self.restarted.contains(&part) => {
                        self.restarted.push(part);
                    }
                    Ok(()) => {}
                }
            }
        }
        Ok(())
    }

    /// Proxies go first, since they need the others to finish and to settle their requests.
    pub fn stop(mut self) {
        let running = self.slots.into_iter().filter_map(|(part, slot)| Some((part, slot.child?)));
        let (mut proxies, mut others): (Vec<_>, Vec<_>) =
            running.partition(|(part, _)| matches!(part, Part::Proxy(_)));
        proxies.iter().for_each(|(_, child)| send(child, Signal::SIGTERM));
        proxies.iter().chain(&others).for_each(|(_, child)| send(child, Signal::SIGCONT));

        let (began, mut said) = (Instant::now(), false);
        while !proxies.is_empty() && began.elapsed() < self.layout.proxy_stop_limit {
            if self.signals.sleep(TICK).is_err() {
                break;
            }
            proxies.retain_mut(|(_, child)| matches!(child.try_wait(), Ok(None)));
            if began.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut said, true) {
                tracing::info!("waiting for open requests to end; a second signal cuts them");
            }
        }
        stop(proxies.iter_mut().map(|(_, child)| child), Signal::SIGKILL, STOP_LIMIT);
        for (part, child) in &mut others {
            // To Postgres, SIGTERM means to wait for every client to leave.
            stop([child], if *part == Part::Postgres { Signal::SIGINT } else { Signal::SIGTERM }, STOP_LIMIT);
        }
    }
}

/// The child has not been waited for, so the id is still its own.
fn send(child: &Child, signal: Signal) {
    let _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
}

impl Slot {
    /// Leaves no child while processes of an earlier Postgres remain.
    fn spawn(&mut self, part: Part, layout: &Layout) -> anyhow::Result<()> {
        self.child = match (part, &layout.cluster) {
            (Part::Postgres, Some(cluster)) => cluster.spawn()?,
            _ => {
                let child = spawn_tied(layout.command(part)?, Signal::SIGTERM);
                Some(child.with_context(|| format!("cannot start {part}"))?)
            }
        };
        (self.pid, self.since) = (self.child.as_ref().map(Child::id).or(self.pid), Instant::now());
        Ok(())
    }

    /// A part that keeps failing by itself waits longer each time. One that was killed does not.
    fn put_off(&mut self, status: ExitStatus) {
        let killed = status.success() || status.signal() == Some(Signal::SIGKILL as i32);
        let is_looping = !killed && self.since.elapsed() < STEADY_AFTER;
        self.delay =
            if is_looping { (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY) } else { FIRST_DELAY };
        (self.child, self.since) = (None, Instant::now() + self.delay);
    }
}
