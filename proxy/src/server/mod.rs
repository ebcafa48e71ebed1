//! The process: its threads, listeners and signals.
//!
//! Each worker has a core, a runtime and a socket of its own. The main thread does what is not per request:
//! signals, engine checks and metrics.

mod connection;
mod listen;
mod worker;

use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use saltgate_core::salt::MasterSecret;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use self::worker::Workers;
use crate::{
    Config,
    admission::Gate,
    engines::{Engines, Monitor, Spill},
    link, metrics,
    routes::Services,
};

/// Serves until SIGINT or SIGTERM, then lets open requests finish. A second signal interrupts them.
pub fn run(config: Config) -> anyhow::Result<()> {
    config.check()?;
    let tls = match (&config.tls_cert_file, &config.tls_key_file) {
        (Some(cert), Some(key)) => Some(Arc::new(listen::tls_acceptor(cert, key)?)),
        _ => None,
    };
    let (address, listeners) = listen::bind(config.listen, config.workers)
        .with_context(|| format!("proxy.listen: cannot listen on {}", config.listen))?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let metrics_listener = (runtime.block_on(TcpListener::bind(config.metrics_listen)))
        .with_context(|| format!("proxy.metrics_listen: cannot listen on {}", config.metrics_listen))?;
    let banner =
        format!("listening on {scheme}://{address}\nmetrics on http://{}\n", metrics_listener.local_addr()?);

    let (gate, link) = link::start(link_settings(&config, address)?)?;
    let served = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut signalled =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        let services = services(&config, gate);
        let monitor = Monitor::new(&config, services.engines.clone(), services.gate.clone())?;
        let mut workers = Workers::start(&config, listeners, tls, &services).await?;
        let monitor = tokio::spawn(monitor.run());
        tokio::spawn(metrics::serve(metrics_listener, services.clone(), workers.views()));
        // A supervisor that has closed stdout is no reason to stop serving.
        drop(io::stdout().write_all(banner.as_bytes()));

        let cause = tokio::select! {
            () = signalled() => Ok(()),
            () = workers.failure() => Err(anyhow!("a worker failed")),
            _ = monitor => Err(anyhow!("the engine checks failed")),
        };
        tracing::info!("stopping once open requests have ended");
        services.begin_stopping();
        workers.stop(signalled()).await;
        cause
    });
    // A name lookup may hang, and must not hold up the exit.
    runtime.shutdown_background();
    link.stop();
    served
}

fn services(config: &Config, gate: Gate) -> Arc<Services> {
    let spill = Spill { percent: config.spill_percent, floor: config.spill_floor };
    Arc::new(Services::new(config, Arc::new(Engines::new(gate.topology(), spill)), gate))
}

fn link_settings(config: &Config, address: SocketAddr) -> anyhow::Result<link::Settings> {
    let master = read_secret("master_secret_file", &config.master_secret_file)?;
    Ok(link::Settings {
        name: name(address),
        control: config.control.clone(),
        credential: read_secret("sync_credential_file", &config.sync_credential_file)?.into(),
        master: MasterSecret::from_text(&master).context("proxy.master_secret_file")?,
        state_dir: config.state_dir.clone(),
        spool_limit_bytes: config.spool_limit_bytes,
        degraded_limit: Duration::from_millis(config.degraded_limit_ms),
    })
}

fn read_secret(key: &str, path: &Path) -> anyhow::Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("proxy.{key}: cannot read {}", path.display()))?;
    ensure!(!text.trim().is_empty(), "proxy.{key}: {} is empty", path.display());
    Ok(text.trim().to_owned())
}

/// Every replica of a deployment may listen on 0.0.0.0:8080, so then the host's name tells them apart.
fn name(address: SocketAddr) -> String {
    match fs::read_to_string("/proc/sys/kernel/hostname") {
        Ok(host) if address.ip().is_unspecified() => format!("{}:{}", host.trim(), address.port()),
        _ => address.to_string(),
    }
}
