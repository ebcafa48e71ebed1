//! The listener for operators: Prometheus metrics, and health checks that need no TLS.

mod counters;
mod families;
mod page;
mod service;

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};
use http::header::CONTENT_TYPE;
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::counters::{Counters, Open};
use self::families::Families;
use crate::{
    relay::{self, Driver},
    routes::{HEALTH, Handler, Services},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const JSON: &str = "application/json";

/// What a scrape reads of one worker.
#[derive(Clone)]
pub struct WorkerView {
    pub driver: Driver,
    counters: Arc<Counters>,
    relay: Arc<relay::Counters>,
}

impl WorkerView {
    pub fn of(Handler { relay, counters, .. }: &Handler) -> Self {
        Self { driver: relay.driver(), counters: counters.clone(), relay: relay.counters() }
    }
}

/// Ends once the proxy is `replaced`, so that scrapes and probes reach its successor.
pub async fn serve(
    listener: TcpListener,
    services: Arc<Services>,
    workers: Vec<WorkerView>,
    replaced: CancellationToken,
) {
    let mut registry = Registry::with_prefix("saltgate_proxy");
    registry.register_collector(Box::new(Families { services: services.clone(), workers }));
    let registry = Arc::new(registry);
    let metrics = async move || {
        let mut text = String::new();
        let encoded = encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        encoded.map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
    };
    let ready = async move || {
        let (status, body) = services.readiness();
        (StatusCode::from_u16(status).unwrap_or_default(), [(CONTENT_TYPE, JSON)], body)
    };
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/ready", get(ready))
        .route("/health", get(([(CONTENT_TYPE, JSON)], HEALTH)));
    saltgate_net::http::serve(listener, None, router, replaced).await;
}
