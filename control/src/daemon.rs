//! The daemon: listeners for its whole life, and behind them one term of leadership after another.

mod status;

use std::{
    io::{self, Write},
    net::SocketAddr,
    num::NonZeroU32,
    time::Duration,
};

use anyhow::{Context, ensure};
use saltgate_core::money::Money;
use saltgate_net::{http, secrets::Secrets, tls};
use secrecy::ExposeSecret;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;

use self::status::Status;
use crate::{
    admin::{self, Gateway, Leader},
    canary,
    config::{Config, Policy},
    console,
    db::{self, Target},
    journal,
    leadership::{Candidate, Term},
    load::scrape::Scraper,
    registry, self_service, store,
    sync::{self, Hub},
};

/// Between a failure and the next try for a term. It is longer than a standby's poll, so that a daemon
/// that keeps failing gives way.
const RETRY: Duration = Duration::from_millis(300);
/// How long open admin requests get to send their answers once the term has ended.
const DRAIN_LIMIT: Duration = Duration::from_millis(300);

/// Serves until SIGTERM or SIGINT, then resigns so that a standby takes over at once.
pub fn run(config: Config) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_name("control").build()?;
    let result = runtime.block_on(serve(config));
    // Nothing that is still running can write, so there is nothing to wait for.
    runtime.shutdown_background();
    result
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let url = config.database()?;
    let mut candidate = Candidate::new(Target::parse(url.expose_secret())?);
    ensure!(config.grace >= Money::ZERO, "control.grace is {}, and cannot be negative", config.grace);
    let interval_ms = config.scrape_interval_ms;
    ensure!(
        (10..=1_000).contains(&interval_ms),
        "control.scrape_interval_ms is {interval_ms}; it must be from 10 to 1000"
    );
    let policy = Policy::of(&config)?;
    let trust = tls::Trust::watch("control.engine_ca_file", config.engine_ca_file.as_deref())?;
    let credentials = Secrets::watch("control.sync_credential_file", &config.sync_credential_file)?;
    let tokens = Secrets::watch("control.admin_token_file", &config.admin_token_file)?;
    let tls =
        tls::acceptor("control", (config.tls_cert_file.as_deref(), config.tls_key_file.as_deref()), &[])?;
    let gateway = Gateway::of(&config)?;
    let stop = stop_on_signal()?;

    let admin_listener = listen("admin_listen", config.admin_listen).await?;
    let sync_listener = listen("sync_listen", config.sync_listen).await?;
    let metrics_listener = listen("metrics_listen", config.metrics_listen).await?;
    let (admin_at, sync_at) = (admin_listener.local_addr()?, sync_listener.local_addr()?);
    let metrics_at = metrics_listener.local_addr()?;

    let daemon = Daemon {
        policy,
        grace: config.grace,
        retention_days: config.retention_days,
        scraper: Scraper { interval: Duration::from_millis(interval_ms), trust },
        hub: watch::Sender::new(None),
        leader: watch::Sender::new(None),
        stop: stop.clone(),
    };
    let status = Status { metrics: candidate.metrics().clone(), leader: daemon.leader.subscribe() };
    let admin_routes = admin::router(tokens, daemon.leader.subscribe(), gateway)
        .merge(status.clone().probes())
        .merge(console::router());
    let (admin_scheme, sync_scheme) = if tls.is_some() { ("https", "tls://") } else { ("http", "") };
    let admin = tokio::spawn(http::serve(admin_listener, tls.clone(), admin_routes, stop));
    tokio::spawn(http::serve(metrics_listener, None, status.probes_and_metrics(), CancellationToken::new()));
    tokio::spawn(sync::serve(sync_listener, sync::Door { credentials, tls }, daemon.hub.subscribe()));
    writeln!(io::stdout(), "admin on {admin_scheme}://{admin_at}\nsync on {sync_scheme}{sync_at}")?;
    writeln!(io::stdout(), "metrics on http://{metrics_at}")?;

    daemon.lead_in_turns(&mut candidate).await?;
    if timeout(DRAIN_LIMIT, admin).await.is_err() {
        tracing::debug!("stopping with admin requests still open");
    }
    Ok(())
}

async fn listen(key: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (control.{key})"))
}

fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Renewal hooks send it by habit. Files are read again without it.
    drop(signal(SignalKind::hangup())?);
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        signalled.cancel();
    });
    Ok(stop)
}

struct Daemon {
    policy: Policy,
    grace: Money,
    retention_days: Option<NonZeroU32>,
    scraper: Scraper,
    hub: watch::Sender<Option<Hub>>,
    leader: watch::Sender<Option<Leader>>,
    stop: CancellationToken,
}

impl Daemon {
    async fn lead_in_turns(&self, candidate: &mut Candidate) -> anyhow::Result<()> {
        let (mut has_led, mut last_problem) = (false, None);
        while let Some(won) = self.stop.run_until_cancelled(candidate.lead()).await {
            let result = match won {
                Ok(term) => self.hold(term).await,
                Err(error) => Err(error),
            };
            match result {
                Ok(()) => (has_led, last_problem) = (true, None),
                Err(error) if !has_led && is_mistake(&error) => return Err(error.into()),
                Err(error) => {
                    let problem = error.to_string();
                    if last_problem.as_ref() != Some(&problem) {
                        tracing::warn!(problem, "cannot lead, and will keep trying");
                    }
                    last_problem = Some(problem);
                }
            }
            self.stop.run_until_cancelled(sleep(RETRY)).await;
        }
        Ok(())
    }

    /// Serves the term until it ends or the daemon stops.
    async fn hold(&self, term: Term) -> Result<(), db::Error> {
        let served = self.stop.run_until_cancelled(self.serve_term(&term)).await;
        term.resign();
        self.leader.send_replace(None);
        self.hub.send_replace(None);
        // A standby's stale counts would keep an alert firing.
        term.metrics().quarantine_open.set(0);
        term.metrics().tenants_in_arrears.set(0);
        term.metrics().canary_findings.clear();
        term.released().await;
        served.unwrap_or(Ok(()))
    }

    async fn serve_term(&self, term: &Term) -> Result<(), db::Error> {
        let (items, funds) = tokio::try_join!(registry::load(term), store::funds::load(term))?;
        let hub = Hub::start(term.clone(), self.grace, items, funds).await?;
        let leader = Leader::new(term.clone(), hub.clone(), self.policy);
        tokio::spawn(canary::run(leader.clone()));
        tokio::spawn(self_service::run(leader.clone(), hub.inquiries()));
        self.leader.send_replace(Some(leader));
        tokio::spawn(self.scraper.clone().run(hub.clone()));
        tokio::spawn(store::sheds::record(term.clone(), hub.clone()));
        self.hub.send_replace(Some(hub));
        term.metrics().terms.inc();
        tracing::info!(epoch = term.epoch(), "leading");
        journal::upkeep(term, self.retention_days).await;
        Ok(())
    }
}

/// Whether waiting would not help, so that a daemon which has only just started should say so and exit.
fn is_mistake(error: &db::Error) -> bool {
    let refusals = [
        SqlState::INVALID_PASSWORD,
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
        SqlState::INVALID_CATALOG_NAME,
        SqlState::INSUFFICIENT_PRIVILEGE,
    ];
    matches!(error, db::Error::Schema(_)) || error.state().is_some_and(|state| refusals.contains(state))
}
