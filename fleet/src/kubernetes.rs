//! The controller of ModelPools: keeps each one's pods as the registry says, and its engines in the routing table.

mod admission;
mod cluster;
mod config;
mod controller;
mod leadership;
mod nodes;
mod objects;
mod placement;
mod pod;
mod replicas;
mod resource;
mod status;

use std::{
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::{Router, routing::get};
use saltgate_admin::Client;
use tokio::{net::TcpListener, runtime};
use tokio_util::sync::CancellationToken;

pub use self::config::Config;
use self::{cluster::Cluster, controller::Controller, leadership::Leadership};
use crate::link::Link;

/// A change in the cluster ends the wait for the next round.
const ROUND: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// Waits to lead, and then runs until `stopping` is set. `connect` finds control's leader. Pods outlast it.
pub fn run(
    config: &Config,
    connect: impl Fn() -> anyhow::Result<Client>,
    stopping: &AtomicBool,
) -> anyhow::Result<()> {
    config.check()?;
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let client = runtime.block_on(kube::Client::try_default()).context("cannot find the Kubernetes API")?;
    let listener = runtime.block_on(TcpListener::bind(config.health_listen));
    let listener = listener
        .with_context(|| format!("cannot listen on {} (controller.health_listen)", config.health_listen))?;
    let health = Router::new().route("/health", get("ok\n"));
    runtime.spawn(saltgate_net::http::serve(listener, None, health, CancellationToken::new()));

    let leadership = Leadership::seek(runtime.handle(), client.clone());
    while !leadership.is_held() {
        if stopping.load(Relaxed) {
            return Ok(());
        }
        sleep(LEAST_PAUSE);
    }
    let (news, changes) = mpsc::sync_channel(1);
    let mut controller = Controller::new(config, Cluster::watch(runtime.handle(), client, &news)?)?;
    tracing::info!("leading");
    let mut link = Link::new("pools", connect);
    while !stopping.load(Relaxed) {
        ensure!(leadership.is_held(), "the lease has run out, and another controller may lead");
        link.round(|admin| Ok(controller.round(admin, || leadership.is_held() && !stopping.load(Relaxed))?));
        if let Some(problem) = link.problem() {
            controller.report_outage(problem);
        }
        sleep(LEAST_PAUSE);
        _ = changes.recv_timeout(ROUND);
    }
    runtime.block_on(leadership.resign());
    Ok(())
}
