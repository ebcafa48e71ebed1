//! One replica: a thread that fetches its weights, starts its engine, and starts it again whenever it fails.

use std::{
    fs::{self, File},
    net::Ipv4Addr,
    path::PathBuf,
    process::Child,
    sync::{Arc, Mutex, OnceLock},
    thread::{self, JoinHandle, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use nix::{
    sys::{
        signal::{Signal, kill, killpg},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};
use reqwest::blocking::Client;
use saltgate_admin::{Launch, Phase, ReplicaReport};
use saltgate_core::gauges;
use saltgate_net::child::{Port, spawn_tied};

use super::command;
use crate::{Cache, engine};

const POLL: Duration = Duration::from_millis(100);
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// An engine that has served, and then fails its health check for this long, is taken to hang.
const HANG_LIMIT: Duration = Duration::from_secs(120);
const EXIT_LIMIT: Duration = Duration::from_secs(10);
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// An engine that has served for this long has left its earlier failures behind.
const STEADY_AFTER: Duration = Duration::from_secs(600);

pub struct Order {
    pub launch: Launch,
    pub gpus: Vec<u32>,
    pub cache: Cache,
    pub vllm: Vec<String>,
    pub log: PathBuf,
}

pub struct Replica {
    keeper: Arc<Keeper>,
    thread: JoinHandle<()>,
}

struct Keeper {
    order: Order,
    /// The same through every restart, so the engine keeps its place in routing.
    port: Port,
    http: Client,
    report: Mutex<ReplicaReport>,
    /// Once it is set, the engine stops as soon as it is idle, and no later than this.
    stop_by: OnceLock<Instant>,
}

impl Replica {
    pub fn start(order: Order) -> anyhow::Result<Self> {
        let port = Port::reserve((Ipv4Addr::LOCALHOST, 0).into())?;
        let report = ReplicaReport {
            url: format!("http://{}", port.address()),
            pod: None,
            phase: Phase::Fetching,
            launch: order.launch.digest(),
            gpus: order.gpus.clone(),
            pid: None,
            failures: 0,
            is_stalled: false,
            problem: None,
        };
        let http = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_max_idle_per_host(0)
            .timeout(ANSWER_LIMIT)
            .build()?;
        let keeper = Arc::new(Keeper { order, port, http, report: report.into(), stop_by: OnceLock::new() });
        let own = keeper.clone();
        Ok(Self { keeper, thread: thread::Builder::new().name("replica".into()).spawn(move || own.keep())? })
    }

    pub fn order(&self) -> &Order {
        &self.keeper.order
    }

    pub fn report(&self) -> ReplicaReport {
        self.keeper.update(|report| report.clone())
    }

    pub fn stop(&self, by: Instant) {
        self.keeper.stop_by.get_or_init(|| by);
    }

    /// Whether it has been stopped, and holds no GPU. A fetch that is under way runs on, and starts nothing.
    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
            || self.keeper.update(|report| self.keeper.is_stopping() && report.phase == Phase::Fetching)
    }
}

impl Keeper {
    fn update<T>(&self, change: impl FnOnce(&mut ReplicaReport) -> T) -> T {
        change(&mut self.report.lock().expect("no change of a report panics"))
    }

    fn is_stopping(&self) -> bool {
        self.stop_by.get().is_some()
    }

    fn keep(&self) {
        let pool = &self.order.launch.pool;
        while !self.is_stopping() {
            let Err(error) = self.live() else { return };
            let problem = format!("{error:#}");
            let failures = self.update(|report| {
                report.is_stalled = report.phase == Phase::Fetching;
                (report.phase, report.pid, report.problem) = (Phase::BackingOff, None, Some(problem.clone()));
                report.failures += 1;
                report.failures
            });
            let (delay, failed_at) = (delay_after(failures), Instant::now());
            tracing::warn!(pool, "a replica starts again in {delay:?}: {problem}");
            while failed_at.elapsed() < delay && !self.is_stopping() {
                sleep(POLL);
            }
        }
    }

    /// One life of the engine. Only a stop ends it without an error.
    fn live(&self) -> anyhow::Result<()> {
        let Order { launch, gpus, cache, vllm, log } = &self.order;
        self.update(|report| report.phase = Phase::Fetching);
        let _held = engine::pins(launch)
            .map(|pin| cache.fetch(&pin.digest, &pin.mirror, &mut drop))
            .collect::<anyhow::Result<Vec<_>>>()?;
        self.update(|report| (report.phase, report.is_stalled) = (Phase::Starting, false));
        if self.is_stopping() {
            return Ok(());
        }
        drop(fs::rename(log, log.with_extension("previous.log")));
        let (mut command, output) =
            (command::engine(vllm, launch, cache.dir(), self.port.address(), gpus)?, File::create(log)?);
        command.stdout(output.try_clone()?).stderr(output);
        let program = command.get_program().display().to_string();
        let engine = Engine(
            spawn_tied(command, Signal::SIGTERM)
                .with_context(|| format!("cannot run {program} (fleet.vllm_command)"))?,
        );
        self.update(|report| report.pid = Some(engine.0.id()));
        tracing::info!(pool = launch.pool, log = %log.display(), "an engine is starting");
        self.watch(&engine).with_context(|| format!("see {}", log.display()))?;
        engine.terminate();
        Ok(())
    }

    fn watch(&self, engine: &Engine) -> anyhow::Result<()> {
        let (began, mut checked_at, mut healthy) =
            (Instant::now(), None::<Instant>, None::<(Instant, Instant)>);
        let budget = Duration::from_millis(self.order.launch.profile.startup_budget_ms());
        while self
            .stop_by
            .get()
            .is_none_or(|&deadline| Instant::now() < deadline && healthy.is_some() && self.is_busy())
        {
            if let Some(ending) = engine.ending() {
                bail!("the engine {ending}");
            }
            if healthy.is_none() || checked_at.is_none_or(|at| at.elapsed() >= HEALTH_INTERVAL) {
                let now = *checked_at.insert(Instant::now());
                if self.get("health").is_some() {
                    let (since, _) = *healthy.insert((healthy.map_or(now, |(since, _)| since), now));
                    self.update(|report| {
                        (report.phase, report.problem) = (Phase::Serving, None);
                        report.failures *= u32::from(since.elapsed() < STEADY_AFTER);
                    });
                }
            }
            match healthy {
                None => {
                    ensure!(began.elapsed() < budget, "the engine was not ready within startupBudgetMinutes")
                }
                Some((_, last)) => ensure!(
                    last.elapsed() < HANG_LIMIT,
                    "the engine has failed its health check for {HANG_LIMIT:?}"
                ),
            }
            sleep(POLL);
        }
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.get("metrics")
            .and_then(|text| gauges::load(&text))
            .is_some_and(|gauges| gauges.running + gauges.waiting > 0)
    }

    fn get(&self, path: &str) -> Option<String> {
        self.http
            .get(format!("http://{}/{path}", self.port.address()))
            .send()
            .ok()?
            .error_for_status()
            .ok()?
            .text()
            .ok()
    }
}

fn delay_after(failures: u32) -> Duration {
    FIRST_DELAY.saturating_mul(2_u32.saturating_pow(failures - 1)).min(LONGEST_DELAY)
}

/// Dropping it kills its workers too, which would otherwise keep their GPUs.
struct Engine(Child);

impl Engine {
    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    /// The process is not reaped, so its id and its group's stay its own.
    fn ending(&self) -> Option<String> {
        match waitid(Id::Pid(self.pid()), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
        {
            Ok(WaitStatus::Exited(_, status)) => Some(format!("exited with status {status}")),
            Ok(WaitStatus::Signaled(_, signal, _)) => Some(format!("was ended by {signal}")),
            _ => None,
        }
    }

    fn terminate(self) {
        let (_, began) = (kill(self.pid(), Signal::SIGTERM), Instant::now());
        while self.ending().is_none() && began.elapsed() < EXIT_LIMIT {
            sleep(POLL);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = killpg(self.pid(), Signal::SIGKILL);
        drop(self.0.wait());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_with_each_failure_up_to_five_minutes() {
        assert_eq!(
            [1, 2, 3, 10, 11, 1000].map(|failures| delay_after(failures).as_millis()),
            [500, 1_000, 2_000, 256_000, 300_000, 300_000]
        );
    }
}
