//! Routes for pools, their engines and their reservations.

use std::{collections::HashMap, slice};

use axum::Json;
use saltgate_admin::{
    Changed, EngineChange, EngineView, NewEngine, NewPool, NewReservation, Page, PageQuery, Pool, PoolChange,
    ProxyState,
};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Body, Named, Options},
    leader::{Applied, Found, Reply},
};
use crate::{
    changes::Operation,
    registry::{engines, pools, reservations},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pools, create_pool))
        .routes(routes!(get_pool, change_pool, delete_pool))
        .routes(routes!(reserve, release))
        .routes(routes!(add_engine))
        .routes(routes!(change_engine, remove_engine))
        .routes(routes!(readmit_engine))
}

/// List pools, with what each proxy reports of each engine.
#[utoipa::path(get, path = "/pools", params(PageQuery), responses((status = 200, body = Page<Pool>)))]
async fn list_pools(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Pool>> {
    let mut page = pools::list(&*leader.term.read().await?, &query.try_into()?).await?;
    add_reports(&leader, &mut page.data).await;
    Ok(Json(page))
}

/// Create a pool.
#[utoipa::path(post, path = "/pools", request_body = NewPool,
    responses((status = 200, body = Changed<Pool>)))]
async fn create_pool(leader: Leader, Body(new): Body<NewPool>) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = pools::create(&mut edit, &new).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

/// Show a pool, with what each proxy reports of each engine.
#[utoipa::path(get, path = "/pools/{id}", responses((status = 200, body = Pool)))]
async fn get_pool(leader: Leader, Named(id): Named) -> Found<Pool> {
    let mut pool = pools::get(&*leader.term.read().await?, &id).await?;
    add_reports(&leader, slice::from_mut(&mut pool)).await;
    Ok(Json(pool))
}

/// Change a pool's watermarks, or whom it is dedicated to.
#[utoipa::path(patch, path = "/pools/{id}", request_body = PoolChange,
    responses((status = 200, body = Changed<Pool>)))]
async fn change_pool(leader: Leader, Named(id): Named, Body(change): Body<PoolChange>) -> Reply<Pool> {
    let (edit, _) = leader.make(Operation::ChangePool(id.clone(), change)).await?;
    let pool = pools::get(&edit.db, &id).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

/// Guarantee a tenant a part of a pool, or change that part.
#[utoipa::path(put, path = "/pools/{id}/reservations/{tenant}", request_body = NewReservation,
    responses((status = 200, body = Changed<Pool>)))]
async fn reserve(
    leader: Leader,
    Named((id, tenant)): Named<(String, String)>,
    Body(new): Body<NewReservation>,
) -> Reply<Pool> {
    let engines =
        leader.hub.pools().await.remove(id.as_str()).into_iter().flat_map(|summary| summary.engines);
    let kv_tokens = engines.filter_map(|(_, gauges)| gauges.ok()?.kv_tokens).min();
    let mut edit = leader.begin().await?;
    let pool = reservations::put(&mut edit, (&id, &tenant), &new, kv_tokens).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

/// End a tenant's reservation.
#[utoipa::path(delete, path = "/pools/{id}/reservations/{tenant}",
    responses((status = 200, body = Changed<Pool>)))]
async fn release(leader: Leader, Named((id, tenant)): Named<(String, String)>) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = reservations::release(&mut edit, &id, &tenant).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

/// Delete a pool that no model runs in.
#[utoipa::path(delete, path = "/pools/{id}", responses((status = 200, body = Changed<Pool>)))]
async fn delete_pool(leader: Leader, Named(id): Named) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = pools::delete(&mut edit, &id).await?;
    edit.commit(pool).await
}

/// Add an engine, or end its draining. Each proxy proves its isolation before using it.
#[utoipa::path(post, path = "/pools/{id}/engines", request_body = NewEngine,
    responses((status = 200, body = Changed<Pool>)))]
async fn add_engine(leader: Leader, Named(id): Named, Body(new): Body<NewEngine>) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = engines::add(&mut edit, &id, &new).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

/// Start or end an engine's draining. Its URL is percent-encoded.
#[utoipa::path(patch, path = "/pools/{id}/engines/{url}", request_body = EngineChange,
    responses((status = 200, body = Changed<Pool>)))]
async fn change_engine(
    leader: Leader,
    Named((id, url)): Named<(String, String)>,
    Body(change): Body<EngineChange>,
) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = engines::change(&mut edit, &id, &url, change).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

/// Remove an engine. Its URL is percent-encoded.
#[utoipa::path(delete, path = "/pools/{id}/engines/{url}", responses((status = 200, body = Changed<Pool>)))]
async fn remove_engine(leader: Leader, Named((id, url)): Named<(String, String)>) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = engines::remove(&mut edit, &id, &url).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

/// Let back an engine that the canary took out. Each proxy proves its isolation before using it.
#[utoipa::path(post, path = "/pools/{id}/engines/{url}/readmit", responses((status = 200, body = Changed<Pool>)))]
async fn readmit_engine(leader: Leader, Named((id, url)): Named<(String, String)>) -> Reply<Pool> {
    let mut edit = leader.begin().await?;
    let pool = engines::readmit(&mut edit, &id, &url).await?;
    with_reports(&leader, edit.commit(pool).await?).await
}

async fn with_reports(leader: &Leader, mut applied: Applied<Pool>) -> Reply<Pool> {
    add_reports(leader, slice::from_mut(&mut applied.changed.value)).await;
    Ok(applied)
}

async fn add_reports(leader: &Leader, pools: &mut [Pool]) {
    let mut views = HashMap::<_, Vec<_>>::new();
    let proxies = leader.hub.proxies().await;
    let silent = proxies.iter().filter(|proxy| proxy.state != ProxyState::Connected).count() as u32;
    for proxy in proxies {
        for report in proxy.engines {
            views.entry((report.pool.to_string(), report.url)).or_default().push(EngineView {
                proxy: proxy.name.clone(),
                ready: report.ready,
                problem: report.problem,
                open_requests: report.open_requests,
                adapters: report.adapters,
            });
        }
    }
    let mut summaries = leader.hub.pools().await;
    for pool in pools {
        pool.fleet = leader.fleet_report(&pool.id);
        for engine in &mut pool.engines {
            engine.proxies = views.remove(&(pool.id.clone(), engine.url.clone())).unwrap_or_default();
        }
        let Some(mut summary) = summaries.remove(pool.id.as_str()) else { continue };
        (pool.condition, pool.queued, pool.cut_priority, pool.demand) =
            (summary.condition, summary.queued, summary.cut_priority, summary.demand);
        pool.demand.silent_proxies = silent;
        for engine in &mut pool.engines {
            match summary.engines.remove(&engine.url) {
                Some(Ok(gauges)) => engine.gauges = Some(gauges),
                Some(Err(problem)) => engine.metrics_problem = Some(problem),
                None => {}
            }
        }
    }
}
