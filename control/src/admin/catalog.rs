//! Routes for the catalog as a whole, and for revisions, launches and adapters.

use std::collections::{BTreeSet, HashMap};

use axum::Json;
use saltgate_admin::{
    Adapter, Changed, Launch, MAX_REVISION_BYTES, NewAdapter, NewRevision, Page, PageQuery, Revision,
    file::{Apply, Catalog, Plan},
};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Body, Named, Options},
    leader::{Applied, Found, Reply},
};
use crate::{
    changes::Operation,
    registry::{Paging, adapters, catalog, launches, revisions},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(export, apply))
        .routes(routes!(add_revision))
        .routes(routes!(get_revision))
        .routes(routes!(list_launches))
        .routes(routes!(list_adapters, create_adapter))
        .routes(routes!(delete_adapter))
}

/// Show every pool, model and adapter, as a catalog file has them.
#[utoipa::path(get, path = "/catalog", responses((status = 200, body = Object)))]
async fn export(leader: Leader) -> Found<Catalog> {
    Ok(Json(catalog::export(&*leader.term.snapshot().await?, leader.term.now().timestamp()).await?))
}

/// Make the registry match a catalog, wholly or not at all.
#[utoipa::path(post, path = "/catalog", request_body = Apply, responses((status = 200, body = Changed<Plan>)))]
async fn apply(leader: Leader, Body(apply): Body<Apply>) -> Reply<Plan> {
    let (dry_run, operation) = (apply.dry_run, Operation::Apply(apply));
    let (edit, plan) =
        if dry_run { leader.rehearse(&operation).await? } else { leader.make(operation).await? };
    if dry_run || plan.changes.is_empty() {
        Ok(Applied::new(plan, Vec::new()))
    } else {
        edit.commit(plan).await
    }
}

/// Make a mirrored revision known, so that a model or an adapter can name it.
#[utoipa::path(post, path = "/revisions", request_body = NewRevision, responses((status = 200, body = Changed<Revision>)))]
async fn add_revision(leader: Leader, Body(new): Body<NewRevision, MAX_REVISION_BYTES>) -> Reply<Revision> {
    let config = new.texts.get("config.json").cloned();
    let bundle = revisions::bundle(&new.manifest, new.texts).await?;
    let edit = leader.begin().await?;
    let revision = revisions::add(&edit, new.manifest, bundle, config).await?;
    edit.commit(revision).await
}

/// Show a revision's files.
#[utoipa::path(get, path = "/revisions/{digest}", responses((status = 200, body = Revision)))]
async fn get_revision(leader: Leader, Named(digest): Named) -> Found<Revision> {
    Ok(Json(revisions::get(&*leader.term.read().await?, &digest).await?))
}

/// List what the engines of each pool with a revision are to be.
#[utoipa::path(get, path = "/launches", params(PageQuery), responses((status = 200, body = Page<Launch>)))]
async fn list_launches(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Launch>> {
    let (paging, cursor) =
        (Paging::try_from(query)?, |launch: &Launch| format!("{} {}", launch.pool, launch.model));
    let mut launches = launches::all(&*leader.term.snapshot().await?, leader.term.now().timestamp()).await?;
    launches.retain(|launch| *cursor(launch) > *paging.after_name());
    Ok(Json(paging.page(launches, cursor)))
}

/// List LoRA adapters, and the engines that have loaded each.
#[utoipa::path(get, path = "/adapters", params(PageQuery), responses((status = 200, body = Page<Adapter>)))]
async fn list_adapters(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Adapter>> {
    let mut page = adapters::list(&*leader.term.read().await?, &query.try_into()?).await?;
    let mut engines = HashMap::<_, BTreeSet<_>>::new();
    for report in leader.hub.proxies().await.into_iter().flat_map(|proxy| proxy.engines) {
        report
            .adapters
            .into_iter()
            .for_each(|name| _ = engines.entry(name).or_default().insert(report.url.clone()));
    }
    page.data
        .iter_mut()
        .for_each(|adapter| adapter.loaded_on.extend(engines.remove(&adapter.name).into_iter().flatten()));
    Ok(Json(page))
}

/// Offer a tenant an adapter. It is served once an engine has loaded it.
#[utoipa::path(post, path = "/adapters", request_body = NewAdapter, responses((status = 200, body = Changed<Adapter>)))]
async fn create_adapter(leader: Leader, Body(new): Body<NewAdapter>) -> Reply<Adapter> {
    let mut edit = leader.begin().await?;
    let adapter = adapters::create(&mut edit, new).await?;
    edit.commit(adapter).await
}

/// Stop offering an adapter, and unload it.
#[utoipa::path(delete, path = "/adapters/{name}", responses((status = 200, body = Changed<Adapter>)))]
async fn delete_adapter(leader: Leader, Named(name): Named) -> Reply<Adapter> {
    let mut edit = leader.begin().await?;
    let adapter = adapters::delete(&mut edit, &name).await?;
    edit.commit(adapter).await
}
