//! Routes for the controllers that launch and scale a pool's engines.

use std::time::{Duration, Instant};

use axum::Json;
use saltgate_admin::{Changed, Claim, Decision, FleetReport, NewDecision, Page, PageQuery, Pool};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Body, Named, Options},
    leader::{Found, Reply},
};
use crate::registry::{pools, scaling};

/// A controller reports every second or so.
const FLEET_REPORT_LASTS: Duration = Duration::from_secs(10);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(report_fleet))
        .routes(routes!(claim_pool, give_up_pool))
        .routes(routes!(list_decisions, add_decision))
}

impl Leader {
    pub(crate) fn fleet_report(&self, pool: &str) -> Option<FleetReport> {
        let report = self.fleet_reports.lock().get(pool).cloned();
        report.filter(|(at, _)| at.elapsed() < FLEET_REPORT_LASTS).map(|(_, report)| report)
    }
}

/// Say how a pool's replicas are. It is kept for a few seconds, in memory.
#[utoipa::path(put, path = "/pools/{id}/fleet", request_body = FleetReport, responses((status = 200, body = FleetReport)))]
async fn report_fleet(
    leader: Leader,
    Named(id): Named,
    Body(report): Body<FleetReport>,
) -> Found<FleetReport> {
    pools::get(&*leader.term.read().await?, &id).await?;
    let mut reports = leader.fleet_reports.lock();
    reports.retain(|_, (at, _)| at.elapsed() < FLEET_REPORT_LASTS);
    reports.insert(id, (Instant::now(), report.clone()));
    Ok(Json(report))
}

/// Hand an empty pool to a ModelPool, or change the sizing of one that it has.
#[utoipa::path(put, path = "/pools/{id}/kubernetes", request_body = Claim, responses((status = 200, body = Changed<Pool>)))]
async fn claim_pool(leader: Leader, Named(id): Named, Body(claim): Body<Claim>) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = scaling::claim(&mut edit, &id, &claim).await?;
    edit.commit(pool).await
}

/// End a ModelPool's claim, and remove its engines.
#[utoipa::path(delete, path = "/pools/{id}/kubernetes", responses((status = 200, body = Changed<Pool>)))]
async fn give_up_pool(leader: Leader, Named(id): Named) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = scaling::give_up(&mut edit, &id).await?;
    edit.commit(pool).await
}

/// List the autoscaler's last 1,000 decisions about a pool, oldest first.
#[utoipa::path(get, path = "/pools/{id}/decisions", params(PageQuery), responses((status = 200, body = Page<Decision>)))]
async fn list_decisions(
    leader: Leader,
    Named(id): Named,
    Options(query): Options<PageQuery>,
) -> Found<Page<Decision>> {
    Ok(Json(scaling::decisions(&*leader.term.read().await?, &id, &query.try_into()?).await?))
}

/// Set how many replicas a pool is to have, and say why.
#[utoipa::path(post, path = "/pools/{id}/decisions", request_body = NewDecision, responses((status = 200, body = Changed<Decision>)))]
async fn add_decision(leader: Leader, Named(id): Named, Body(new): Body<NewDecision>) -> Reply<Decision> {
    let edit = leader.begin().await?;
    let decision = scaling::decide(&edit, &id, &new).await?;
    edit.commit(decision).await
}
