//! Routes for tenants and tiers.

use axum::Json;
use saltgate_admin::{
    Changed, CloseTenant, Closure, NewTenant, NewTier, Page, PageQuery, Tenant, TenantChange, Tier,
    TierChange,
};
use utoipa_axum::routes;

use super::{
    Leader, Routes, closing,
    extract::{Account, Body, Named, Options},
    leader::{Found, Reply},
};
use crate::registry::{tenants, tiers};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tenants, create_tenant))
        .routes(routes!(get_tenant, change_tenant))
        .routes(routes!(close_tenant))
        .routes(routes!(list_tiers, create_tier))
        .routes(routes!(get_tier, change_tier))
}

/// List tenants, closed ones included.
#[utoipa::path(get, path = "/tenants", params(PageQuery), responses((status = 200, body = Page<Tenant>)))]
async fn list_tenants(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Tenant>> {
    let db = leader.term.read().await?;
    Ok(Json(tenants::list(&db, &query.try_into()?, leader.term.now()).await?))
}

/// Create a tenant, with no money and no key.
#[utoipa::path(post, path = "/tenants", request_body = NewTenant,
    responses((status = 200, body = Changed<Tenant>)))]
async fn create_tenant(leader: Leader, Body(new): Body<NewTenant>) -> Reply<Tenant> {
    let mut edit = leader.begin().await?;
    let tenant = tenants::create(&mut edit, &new).await?;
    edit.commit(tenant).await
}

/// Show a tenant, with its balance and arrears.
#[utoipa::path(get, path = "/tenants/{id}", responses((status = 200, body = Tenant)))]
async fn get_tenant(leader: Leader, Named(id): Named) -> Found<Tenant> {
    let db = leader.term.read().await?;
    Ok(Json(tenants::get(&db, &id, leader.term.now()).await?))
}

/// Change a tenant's tier, limits or status.
#[utoipa::path(patch, path = "/tenants/{id}", request_body = TenantChange,
    responses((status = 200, body = Changed<Tenant>)))]
async fn change_tenant(leader: Leader, Named(id): Named, Body(change): Body<TenantChange>) -> Reply<Tenant> {
    let mut edit = leader.begin().await?;
    let tenant = tenants::change(&mut edit, &id, &change).await?;
    edit.commit(tenant).await
}

/// Close a tenant: revoke its keys, end its streams, settle, and retire its id.
#[utoipa::path(post, path = "/tenants/{id}/close", request_body = CloseTenant,
    responses((status = 200, body = Changed<Closure>)))]
async fn close_tenant(
    leader: Leader,
    Account(id): Account,
    Body(close): Body<CloseTenant>,
) -> Reply<Closure> {
    closing::close(&leader, &id, &close).await
}

/// List tiers.
#[utoipa::path(get, path = "/tiers", params(PageQuery), responses((status = 200, body = Page<Tier>)))]
async fn list_tiers(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Tier>> {
    let db = leader.term.read().await?;
    Ok(Json(tiers::list(&db, &query.try_into()?).await?))
}

/// Create a tier.
#[utoipa::path(post, path = "/tiers", request_body = NewTier,
    responses((status = 200, body = Changed<Tier>)))]
async fn create_tier(leader: Leader, Body(new): Body<NewTier>) -> Reply<Tier> {
    let mut edit = leader.begin().await?;
    let tier = tiers::create(&mut edit, &new).await?;
    edit.commit(tier).await
}

/// Show a tier.
#[utoipa::path(get, path = "/tiers/{id}", responses((status = 200, body = Tier)))]
async fn get_tier(leader: Leader, Named(id): Named) -> Found<Tier> {
    let db = leader.term.read().await?;
    Ok(Json(tiers::get(&db, &id).await?))
}

/// Change a tier, and with it every limit that its tenants do not set themselves.
#[utoipa::path(patch, path = "/tiers/{id}", request_body = TierChange,
    responses((status = 200, body = Changed<Tier>)))]
async fn change_tier(leader: Leader, Named(id): Named, Body(change): Body<TierChange>) -> Reply<Tier> {
    let mut edit = leader.begin().await?;
    let tier = tiers::change(&mut edit, &id, &change).await?;
    edit.commit(tier).await
}
