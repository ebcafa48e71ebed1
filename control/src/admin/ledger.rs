//! Routes for credits and corrections. Each is idempotent on the `id` in its body.

use axum::Json;
use saltgate_admin::{
    Changed, Entry, NewCredit, NewPayout, NewRefund, NewResolution, NewReversal, NewWriteOff, Page,
    PageQuery, Receipt,
};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Account, Body, Options},
    leader::{Applied, Found, Reply},
};
use crate::{
    registry::{Paging, tenants},
    store::money::{self, Moved},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(credit))
        .routes(routes!(refund))
        .routes(routes!(reverse_credit))
        .routes(routes!(pay_out))
        .routes(routes!(write_off))
        .routes(routes!(resolve))
        .routes(routes!(list_entries))
}

/// Add money. It pays off arrears first.
#[utoipa::path(post, path = "/tenants/{id}/credits", request_body = NewCredit,
    responses((status = 200, body = Changed<Receipt>)))]
async fn credit(leader: Leader, Account(tenant): Account, Body(new): Body<NewCredit>) -> Reply<Receipt> {
    enter(&leader, money::credit(&leader.term, &leader.actor.name, &tenant, &new)).await
}

/// Give back what a request cost.
#[utoipa::path(post, path = "/tenants/{id}/refunds", request_body = NewRefund,
    responses((status = 200, body = Changed<Receipt>)))]
async fn refund(leader: Leader, Account(tenant): Account, Body(new): Body<NewRefund>) -> Reply<Receipt> {
    enter(&leader, money::refund(&leader.term, &leader.actor.name, &tenant, &new)).await
}

/// Take back a credit.
#[utoipa::path(post, path = "/tenants/{id}/reversals", request_body = NewReversal,
    responses((status = 200, body = Changed<Receipt>)))]
async fn reverse_credit(
    leader: Leader,
    Account(tenant): Account,
    Body(new): Body<NewReversal>,
) -> Reply<Receipt> {
    enter(&leader, money::reverse(&leader.term, &leader.actor.name, &tenant, &new)).await
}

/// Record money paid back to the tenant.
#[utoipa::path(post, path = "/tenants/{id}/payouts", request_body = NewPayout,
    responses((status = 200, body = Changed<Receipt>)))]
async fn pay_out(leader: Leader, Account(tenant): Account, Body(new): Body<NewPayout>) -> Reply<Receipt> {
    enter(&leader, money::pay_out(&leader.term, &leader.actor.name, &tenant, &new)).await
}

/// Forgive arrears.
#[utoipa::path(post, path = "/tenants/{id}/write-offs", request_body = NewWriteOff,
    responses((status = 200, body = Changed<Receipt>)))]
async fn write_off(leader: Leader, Account(tenant): Account, Body(new): Body<NewWriteOff>) -> Reply<Receipt> {
    enter(&leader, money::write_off(&leader.term, &leader.actor.name, &tenant, &new)).await
}

/// Charge or waive a quarantined request.
#[utoipa::path(post, path = "/tenants/{id}/resolutions", request_body = NewResolution,
    responses((status = 200, body = Changed<Receipt>)))]
async fn resolve(leader: Leader, Account(tenant): Account, Body(new): Body<NewResolution>) -> Reply<Receipt> {
    enter(&leader, money::resolve(&leader.term, &leader.actor.name, &tenant, &new)).await
}

/// List a tenant's credits and corrections, oldest first.
#[utoipa::path(get, path = "/tenants/{id}/ledger", params(PageQuery),
    responses((status = 200, body = Page<Entry>)))]
async fn list_entries(
    leader: Leader,
    Account(tenant): Account,
    Options(query): Options<PageQuery>,
) -> Found<Page<Entry>> {
    let (paging, db) = (Paging::try_from(query)?, leader.term.read().await?);
    tenants::status(&db, tenant.as_str()).await?;
    let after_batch = paging.after()?.unwrap_or_default();
    let entries = money::entries(&db, &tenant, None, None, after_batch, Some(paging.fetch())).await?;
    let Page { data, next } = paging.page(entries, |(batch, _)| batch.to_string());
    Ok(Json(Page { data: data.into_iter().map(|(_, entry)| entry).collect(), next }))
}

async fn enter(
    leader: &Leader,
    movement: impl Future<Output = Result<Moved, money::Error>>,
) -> Reply<Receipt> {
    let turn = leader.turn().await;
    let Moved { receipt, funds } = movement.await?;
    let confirmation = leader.hub.publish(Vec::new(), funds);
    drop(turn);
    Ok(Applied::new(receipt, confirmation.wait().await))
}
