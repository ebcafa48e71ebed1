//! `/health`, `/ready`, `/metrics` and `/engines`. None of them needs a token or touches Postgres.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use saltgate_admin::{Phase, PoolCondition, word};
use serde_json::json;
use tokio::sync::watch;

use crate::{
    admin::Leader,
    load::scrape::metrics_url,
    metrics::{self, ByPool, Metrics},
    sync::ProxyState,
};

#[derive(Clone)]
pub(super) struct Status {
    pub metrics: Arc<Metrics>,
    pub leader: watch::Receiver<Option<Leader>>,
}

impl Status {
    pub fn probes(self) -> Router {
        let health = || async { Json(json!({"alive": true})) };
        Router::new().route("/health", get(health)).route("/ready", get(ready)).with_state(self)
    }

    pub fn probes_and_metrics(self) -> Router {
        Router::new()
            .route("/metrics", get(scrape))
            .route("/engines", get(engines))
            .with_state(self.clone())
            .merge(self.probes())
    }
}

/// Only the leader is ready, so that a load balancer sends admin requests to it.
async fn ready(State(status): State<Status>) -> impl IntoResponse {
    let cause = match (status.leader.borrow().is_some(), status.metrics.database_up.get()) {
        (true, _) => None,
        (false, 0) => Some("database_unavailable"),
        (false, _) => Some("standby"),
    };
    let code = if cause.is_none() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(json!({"ready": cause.is_none(), "cause": cause})))
}

/// Prometheus's HTTP service discovery. It keeps its last list after an error, so only an outage is one.
async fn engines(State(Status { metrics, leader }): State<Status>) -> Result<impl IntoResponse, StatusCode> {
    let leader = leader.borrow().clone();
    let targets = match leader {
        Some(leader) => leader.hub.targets().await,
        None => (metrics.database_up.get() > 0).then(Vec::new),
    };
    let groups = targets.ok_or(StatusCode::SERVICE_UNAVAILABLE)?.into_iter().filter_map(|target| {
        let url = metrics_url(&target).ok()?;
        let address = format!("{}:{}", url.host()?, url.port_or_known_default()?);
        Some(json!({"targets": [address], "labels": {"pool": target.pool, "__scheme__": url.scheme()}}))
    });
    Ok(Json(Vec::from_iter(groups)))
}

async fn scrape(State(Status { metrics, leader }): State<Status>) -> impl IntoResponse {
    let leader = leader.borrow().clone();
    metrics.leader.set(leader.is_some().into());
    let (proxies, pools) = match &leader {
        Some(Leader { hub, .. }) => (hub.proxies().await, hub.pools().await),
        None => Default::default(),
    };
    let by_pool = ByPool::default();
    for (id, pool) in &pools {
        let labels = |name, value| vec![("pool", id.to_string()), (name, value)];
        for condition in PoolCondition::ALL {
            by_pool
                .condition
                .get_or_create(&labels("condition", word(&condition)))
                .set((pool.condition == condition).into());
        }
        let Some(report) = leader.as_ref().and_then(|leader| leader.fleet_report(id.as_str())) else {
            continue;
        };
        for phase in Phase::ALL {
            let count = report.replicas.iter().filter(|replica| replica.phase == phase).count();
            by_pool.replicas.get_or_create(&labels("phase", word(&phase))).set(count as i64);
        }
        let stalled = report.replicas.iter().filter(|replica| replica.is_stalled).count();
        by_pool.weights_stalled.get_or_create(&vec![("pool", id.to_string())]).set(stalled as i64);
    }
    for condition in PoolCondition::ALL {
        let count = pools.values().filter(|pool| pool.condition == condition).count();
        metrics.pools.get_or_create(&[("condition", condition.as_str())]).set(count as i64);
    }
    let engines = pools.values().flat_map(|pool| pool.engines.values());
    metrics.unmeasured_engines.set(engines.filter(|gauges| gauges.is_err()).count() as i64);
    for state in ProxyState::ALL {
        let count = proxies.iter().filter(|proxy| proxy.state == state).count();
        metrics.proxies.get_or_create(&[("state", state.as_str())]).set(count as i64);
    }
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.render(by_pool))
}
