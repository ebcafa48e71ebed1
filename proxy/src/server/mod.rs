//! The process: its threads, listeners and signals.
//!
//! Each worker has a core, a runtime and a socket of its own. The main thread does what is not per request:
//! signals, upgrades, engine checks and metrics.

mod connection;
mod departure;
mod handover;
pub(crate) mod head;
mod listen;
mod master;
mod worker;

use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use nix::sys::resource::{Resource, getrlimit};
use saltgate_net::{
    secrets::Secrets,
    tls::{self, Trust},
};
use sd_notify::NotifyState;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

pub use self::handover::upgrade;
use self::{
    departure::{Departure, Signals},
    handover::{Incumbent, Predecessor},
    listen::Listeners,
    worker::{Outfit, Workers},
};
use crate::{
    Config,
    engines::{Canary, Engines, Monitor, Spill},
    fairness::Bounds,
    link::{self, Seat},
    metrics,
    occupancy::Capacity,
    routes::Services,
    telemetry::Spans,
};

const READINESS_POLL: Duration = Duration::from_millis(20);

/// Serves until SIGINT, SIGTERM or an upgrade, then lets open requests finish.
pub fn run(config: Config) -> anyhow::Result<()> {
    let (mut predecessor, inherited) = Predecessor::meet()?.unzip();
    let served = serve(&config, inherited, &mut predecessor);
    if let (Some(predecessor), Err(error)) = (predecessor, &served) {
        predecessor.tell(Err(error));
    }
    served
}

fn serve(
    config: &Config,
    inherited: Option<Listeners>,
    predecessor: &mut Option<Predecessor>,
) -> anyhow::Result<()> {
    config.check()?;
    let identity = (config.tls_cert_file.as_deref(), config.tls_key_file.as_deref());
    let tls = tls::acceptor("proxy", identity, &["h2", "http/1.1"])?;
    let engine_trust = Trust::watch("proxy.engine_ca_file", config.engine_ca_file.as_deref())?;
    let spans = Spans::start(config)?;
    let capacity = capacity(config)?.shared_by(config.workers);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // A successor adds its own sockets only when it is ready, or the kernel would queue connections in them.
    let listeners = match inherited {
        Some(inherited) => inherited,
        None => Listeners::open(config, None)?,
    };
    let settings = link_settings(config, listeners.api[0].local_addr()?)?;
    let seat = if predecessor.is_some() {
        Seat::spare(&config.state_dir)
    } else {
        Seat::in_service(&config.state_dir)
    };
    let seat =
        seat.with_context(|| format!("cannot use the state directory {}", config.state_dir.display()))?;
    let seat_number = seat.number;

    let (gate, link) = link::start(&settings, seat)?;
    let served = runtime.block_on(async {
        let mut signals = Signals::catch()?;
        let spill = Spill { percent: config.spill_percent, floor: config.spill_floor };
        let bounds = Bounds { places: config.queue_limit, wait_ms: config.queue_wait_ms };
        let engines = Arc::new(Engines::new(gate.topology(), spill, bounds));
        let follower = engines.clone();
        gate.follow_pools(move |states| follower.follow(states));
        let (master, timeout) = (settings.master.clone(), Duration::from_millis(config.proof_timeout_ms));
        let canary = Arc::new(Canary { engines: engines.clone(), gate: gate.clone(), master, trust: engine_trust.clone(), timeout });
        canary.take_errands();
        let services = Arc::new(Services::new(config, engines.clone(), gate.clone(), spans));
        let monitor = tokio::spawn(Monitor::new(config, engines, gate.clone(), engine_trust.clone()).run());
        if let Some(predecessor) = predecessor {
            tokio::select! {
                obstacle = await_readiness(&services, config.upgrade_timeout_ms) => if let Some(obstacle) = obstacle {
                    bail!("after proxy.upgrade_timeout_ms, {obstacle}");
                },
                () = predecessor.gone() => bail!("the running proxy has called off the upgrade"),
                _ = signals.next() => bail!("it was told to stop"),
            }
        } else {
            tokio::select! {
                _ = await_readiness(&services, config.start_wait_ms) => {}
                _ = signals.next() => return Ok(()),
            }
        }

        let listeners = Listeners::open(config, Some(listeners))?;
        let banner = banner(&listeners, tls.is_some())?;
        let (spare, metrics_listener) = (listeners.try_clone()?, TcpListener::from_std(listeners.metrics)?);
        let outfit =
            Outfit { config: config.clone(), tls, engine_trust, capacity, services: services.clone() };
        let mut workers = Workers::start(outfit, listeners.api).await?;
        Seat::put_in_service(&config.state_dir, seat_number).context("cannot write to proxy.state_dir")?;
        let upgrade_limit = Duration::from_millis(config.upgrade_timeout_ms);
        let incumbent = Incumbent::listen(&config.state_dir, spare, upgrade_limit)
            .context("cannot make a socket in proxy.state_dir")?;
        let replaced = CancellationToken::new();
        tokio::spawn(metrics::serve(metrics_listener, services.clone(), workers.views(), replaced.clone()));
        link::settle_abandoned_seats(settings, config.state_dir.clone(), gate, replaced.clone())?;
        // A supervisor that has closed stdout is no reason to stop serving.
        drop(io::stdout().write_all(banner.as_bytes()));
        match predecessor.take() {
            Some(predecessor) => predecessor.tell(Ok(())),
            None => drop(sd_notify::notify(&[NotifyState::Ready])),
        }

        let (departure, cause) = tokio::select! {
            departure = signals.next() => (departure, Ok(())),
            () = incumbent.succession() => (Departure::Succeeded, Ok(())),
            () = workers.failure() => (Departure::Prompt, Err(anyhow!("a worker failed"))),
            _ = monitor => (Departure::Prompt, Err(anyhow!("the engine checks failed"))),
        };
        if departure == Departure::Succeeded {
            tracing::info!("the successor serves; stopping once open connections have ended");
            replaced.cancel();
        } else {
            tracing::info!("stopping once open requests have ended");
            services.begin_stopping();
        }
        departure.carry_out(config, &mut workers, &mut signals).await;
        cause
    });
    // A name lookup may hang, and must not hold up the exit.
    runtime.shutdown_background();
    link.stop();
    served
}

/// Returns what is still in the way at the deadline.
async fn await_readiness(services: &Services, limit_ms: u64) -> Option<&'static str> {
    let deadline = Instant::now() + Duration::from_millis(limit_ms);
    while services.obstacle_to_takeover().is_some() && Instant::now() < deadline {
        sleep(READINESS_POLL).await;
    }
    services.obstacle_to_takeover()
}

fn capacity(config: &Config) -> nix::Result<Capacity> {
    let wanted = Capacity { known: config.max_connections, strangers: config.max_anonymous_connections };
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let capacity = wanted.within(files);
    if capacity != wanted {
        let Capacity { known: max_connections, strangers: max_anonymous_connections } = capacity;
        tracing::info!(max_connections, max_anonymous_connections, "lowered to fit {files} open files");
    }
    Ok(capacity)
}

fn banner(listeners: &Listeners, is_tls: bool) -> io::Result<String> {
    let (api, metrics) = (listeners.api[0].local_addr()?, listeners.metrics.local_addr()?);
    Ok(format!(
        "listening on {}://{api}\nmetrics on http://{metrics}\n",
        if is_tls { "https" } else { "http" }
    ))
}

fn link_settings(config: &Config, address: SocketAddr) -> anyhow::Result<link::Settings> {
    let (master, master_load) = master::load(config)?;
    Ok(link::Settings {
        name: name(address),
        control: config.control.iter().map(|address| address.parse()).collect::<Result<_, _>>()?,
        trust: Trust::watch("proxy.control_ca_file", config.control_ca_file.as_deref())?,
        credential: Secrets::watch("proxy.sync_credential_file", &config.sync_credential_file)?,
        master: Arc::new(master),
        master_load,
        spool_limit_bytes: config.spool_limit_bytes,
        degraded_limit: Duration::from_millis(config.degraded_limit_ms),
    })
}

/// Every replica of a deployment may listen on 0.0.0.0:8080, so then the host's name tells them apart.
fn name(address: SocketAddr) -> String {
    match fs::read_to_string("/proc/sys/kernel/hostname") {
        Ok(host) if address.ip().is_unspecified() => format!("{}:{}", host.trim(), address.port()),
        _ => address.to_string(),
    }
}
