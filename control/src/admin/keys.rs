//! Routes for keys and trust groups.

use axum::Json;
use saltgate_admin::{
    Changed, IssuedKey, Key, KeyChange, NewKey, NewTrustGroup, Page, PageQuery, TrustGroup,
};
use saltgate_core::catalog::Account;
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Body, Named, Options},
    leader::{Found, Reply},
};
use crate::registry::{Error, keys, trust_groups};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_keys, create_key))
        .routes(routes!(get_key, change_key, revoke_key))
        .routes(routes!(replace_key))
        .routes(routes!(list_trust_groups, create_trust_group))
        .routes(routes!(rotate_trust_group))
}

/// List a tenant's keys, revoked ones included.
#[utoipa::path(get, path = "/tenants/{id}/keys", params(PageQuery),
    responses((status = 200, body = Page<Key>)))]
async fn list_keys(
    leader: Leader,
    Named(tenant): Named,
    Options(query): Options<PageQuery>,
) -> Found<Page<Key>> {
    let db = leader.term.read().await?;
    Ok(Json(keys::list(&db, &tenant, &query.try_into()?).await?))
}

/// Create a key. It is shown this once.
#[utoipa::path(post, path = "/tenants/{id}/keys", request_body = NewKey,
    responses((status = 200, body = Changed<IssuedKey>)))]
async fn create_key(leader: Leader, Named(tenant): Named, Body(new): Body<NewKey>) -> Reply<IssuedKey> {
    let mut edit = leader.begin().await?;
    let key = keys::create(&mut edit, &tenant, &new).await?;
    edit.commit(key).await
}

/// Show a key's settings and what it has spent.
#[utoipa::path(get, path = "/keys/{id}", responses((status = 200, body = Key)))]
async fn get_key(leader: Leader, Named(id): Named) -> Found<Key> {
    let db = leader.term.read().await?;
    Ok(Json(keys::get(&db, &id).await?))
}

/// Change a key's name, scopes, expiry or spend limit, or disable it.
#[utoipa::path(patch, path = "/keys/{id}", request_body = KeyChange,
    responses((status = 200, body = Changed<Key>)))]
async fn change_key(leader: Leader, Named(id): Named, Body(change): Body<KeyChange>) -> Reply<Key> {
    let mut edit = leader.begin().await?;
    let key = keys::change(&mut edit, &id, &change).await?;
    edit.commit(key).await
}

/// Revoke a key, and end its open streams.
#[utoipa::path(delete, path = "/keys/{id}", responses((status = 200, body = Changed<Key>)))]
async fn revoke_key(leader: Leader, Named(id): Named) -> Reply<Key> {
    let mut edit = leader.begin().await?;
    let key = keys::revoke(&mut edit, &id).await?;
    edit.commit(key).await
}

/// Revoke a key, and issue another in its trust group with what is left of its spend limit.
#[utoipa::path(post, path = "/keys/{id}/replace", responses((status = 200, body = Changed<IssuedKey>)))]
async fn replace_key(leader: Leader, Named(id): Named) -> Reply<IssuedKey> {
    let mut edit = leader.begin().await?;
    let (old, key) = keys::replace(&mut edit, &id).await?;
    let mut replaced = edit.commit(key).await?;
    if let (Some(limit), None) = (old.spend_limit, old.limit_reset) {
        // The old key's last requests count too. Nobody has seen the new key yet, so it has spent nothing.
        let (tenant, key) = (old.tenant.parse().map_err(Error::from)?, id.parse().ok());
        replaced.complete &= leader.hub.settles(Account { tenant, key }).await;
        let mut edit = leader.begin().await?;
        let left = Some((limit - keys::get(&edit.db, &id).await?.spent).at_least_zero());
        let info = &mut replaced.changed.value.info;
        if left != info.spend_limit {
            let change = KeyChange { spend_limit: Some(left), ..KeyChange::default() };
            *info = keys::change(&mut edit, &info.id, &change).await?;
            replaced.complete &= edit.commit(()).await?.complete;
        }
    }
    Ok(replaced)
}

/// List a tenant's trust groups.
#[utoipa::path(get, path = "/tenants/{id}/trust-groups", params(PageQuery),
    responses((status = 200, body = Page<TrustGroup>)))]
async fn list_trust_groups(
    leader: Leader,
    Named(tenant): Named,
    Options(query): Options<PageQuery>,
) -> Found<Page<TrustGroup>> {
    let db = leader.term.read().await?;
    Ok(Json(trust_groups::list(&db, &tenant, &query.try_into()?).await?))
}

/// Create a trust group, for keys that are to share a prompt cache.
#[utoipa::path(post, path = "/tenants/{id}/trust-groups", request_body = NewTrustGroup,
    responses((status = 200, body = Changed<TrustGroup>)))]
async fn create_trust_group(
    leader: Leader,
    Named(tenant): Named,
    Body(new): Body<NewTrustGroup>,
) -> Reply<TrustGroup> {
    let mut edit = leader.begin().await?;
    let group = trust_groups::create(&mut edit, &tenant, &new).await?;
    edit.commit(group).await
}

/// Move a trust group to its next salt, which leaves all that it has cached out of reach.
#[utoipa::path(post, path = "/trust-groups/{id}/rotate",
    responses((status = 200, body = Changed<TrustGroup>)))]
async fn rotate_trust_group(leader: Leader, Named(id): Named) -> Reply<TrustGroup> {
    let mut edit = leader.begin().await?;
    let count = |result| _ = leader.term.metrics().salt_rotations.get_or_create(&[("result", result)]).inc();
    let rotated = trust_groups::rotate(&mut edit, &id, leader.policy.rotations_per_hour).await;
    match rotated {
        Ok(_) => count("rotated"),
        Err(Error::TooOften(_)) => count("refused"),
        Err(_) => {}
    }
    let group = rotated?;
    edit.commit(group).await
}
