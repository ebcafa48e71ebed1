//! Routes for usage, invoices and the audit log.

use axum::Json;
use saltgate_admin::{
    AuditEvent, AuditQuery, DailyUsage, DailyUsageQuery, Invoice, Latency, Page, Period, Pressure,
    PressureQuery, Usage, UsageQuery,
};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Account, Options},
    leader::Found,
};
use crate::{
    registry::log,
    reports::{daily, invoice, latency, pressure, usage},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_usage))
        .routes(routes!(list_daily_usage))
        .routes(routes!(list_pressure))
        .routes(routes!(get_latency))
        .routes(routes!(get_invoice))
        .routes(routes!(list_changes))
}

/// List requests with their tokens and costs, oldest first.
#[utoipa::path(get, path = "/usage", params(UsageQuery), responses((status = 200, body = Page<Usage>)))]
async fn list_usage(leader: Leader, Options(query): Options<UsageQuery>) -> Found<Page<Usage>> {
    let db = leader.term.snapshot().await?;
    Ok(Json(usage::list(&db, query).await?))
}

/// List totals by tenant, day, key and model.
#[utoipa::path(get, path = "/usage/daily", params(DailyUsageQuery),
    responses((status = 200, body = Page<DailyUsage>)))]
async fn list_daily_usage(
    leader: Leader,
    Options(query): Options<DailyUsageQuery>,
) -> Found<Page<DailyUsage>> {
    let db = leader.term.read().await?;
    Ok(Json(daily::list(&db, query).await?))
}

/// List each tenant's shed and aborted requests.
#[utoipa::path(get, path = "/usage/pressure", params(PressureQuery),
    responses((status = 200, body = Page<Pressure>)))]
async fn list_pressure(leader: Leader, Options(query): Options<PressureQuery>) -> Found<Page<Pressure>> {
    let db = leader.term.read().await?;
    Ok(Json(pressure::list(&db, query, leader.term.now()).await?))
}

/// Show each pool's latency and traffic over the last five minutes.
#[utoipa::path(get, path = "/latency", responses((status = 200, body = Latency)))]
async fn get_latency(leader: Leader) -> Found<Latency> {
    Ok(Json(latency::measure(&*leader.term.read().await?, leader.term.now()).await?))
}

/// Draw up a tenant's account over a period.
#[utoipa::path(get, path = "/tenants/{id}/invoice", params(Period),
    responses((status = 200, body = Invoice)))]
async fn get_invoice(
    leader: Leader,
    Account(tenant): Account,
    Options(query): Options<Period>,
) -> Found<Invoice> {
    let db = leader.term.snapshot().await?;
    Ok(Json(invoice::draw_up(&db, &tenant, query).await?))
}

/// List the changes made through this API, oldest first.
#[utoipa::path(get, path = "/audit-log", params(AuditQuery),
    responses((status = 200, body = Page<AuditEvent>)))]
async fn list_changes(leader: Leader, Options(query): Options<AuditQuery>) -> Found<Page<AuditEvent>> {
    let db = leader.term.read().await?;
    Ok(Json(log::list(&db, query).await?))
}
