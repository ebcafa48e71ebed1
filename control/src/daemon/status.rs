//! `/health`, `/ready` and `/metrics`. None of them needs a token or touches Postgres.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use saltgate_admin::PoolCondition;
use serde_json::json;
use tokio::sync::watch;

use crate::{
    metrics::{self, Metrics},
    sync::{Hub, ProxyState},
};

const PROXY_STATES: [(ProxyState, &str); 4] = [
    (ProxyState::Connected, "connected"),
    (ProxyState::CatchingUp, "catching_up"),
    (ProxyState::Unreachable, "unreachable"),
    (ProxyState::Lapsed, "lapsed"),
];

#[derive(Clone)]
pub(super) struct Status {
    pub metrics: Arc<Metrics>,
    pub hub: watch::Receiver<Option<Hub>>,
}

impl Status {
    pub fn probes(self) -> Router {
        let health = || async { Json(json!({"alive": true})) };
        Router::new().route("/health", get(health)).route("/ready", get(ready)).with_state(self)
    }

    pub fn probes_and_metrics(self) -> Router {
        self.clone().probes().route("/metrics", get(scrape).with_state(self))
    }
}

/// Only the leader is ready, so that a load balancer sends admin requests to it.
async fn ready(State(status): State<Status>) -> impl IntoResponse {
    let cause = match (status.hub.borrow().is_some(), status.metrics.database_up.get()) {
        (true, _) => None,
        (false, 0) => Some("database_unavailable"),
        (false, _) => Some("standby"),
    };
    let code = if cause.is_none() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(json!({"ready": cause.is_none(), "cause": cause})))
}

async fn scrape(State(Status { metrics, hub }): State<Status>) -> impl IntoResponse {
    let hub = hub.borrow().clone();
    metrics.leader.set(hub.is_some().into());
    let (proxies, pools) = match hub {
        Some(hub) => (hub.proxies().await, hub.pools().await),
        None => Default::default(),
    };
    for condition in PoolCondition::ALL {
        let count = pools.values().filter(|pool| pool.condition == condition).count();
        metrics.pools.get_or_create(&[("condition", condition.as_str())]).set(count as i64);
    }
    let engines = pools.values().flat_map(|pool| pool.engines.values());
    metrics.unmeasured_engines.set(engines.filter(|gauges| gauges.is_err()).count() as i64);
    for (state, name) in PROXY_STATES {
        let count = proxies.iter().filter(|proxy| proxy.state == state).count();
        metrics.proxies.get_or_create(&[("state", name)]).set(count as i64);
    }
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.render())
}
