//! Routes for the proxies that control knows.

use axum::Json;
use saltgate_admin::{Changed, Page, PageQuery, Proxy};
use saltgate_core::ids::ProxyId;
use serde_json::json;
use utoipa_axum::routes;
use uuid::Uuid;

use super::{
    Failure, Leader, Routes,
    extract::{Named, Options},
    leader::{Found, Reply},
};
use crate::registry::{Error, Paging};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_proxies)).routes(routes!(forget_proxy))
}

/// List proxies, and whether each is connected.
#[utoipa::path(get, path = "/proxies", params(PageQuery), responses((status = 200, body = Page<Proxy>)))]
async fn list_proxies(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Proxy>> {
    let paging = Paging::try_from(query)?;
    let after = paging.after::<Uuid>()?;
    let mut proxies = known(&leader).await;
    proxies.retain(|proxy| Some(proxy.id) > after);
    proxies.sort_by_key(|proxy| proxy.id);
    Ok(Json(paging.page(proxies, |proxy| proxy.id.to_string())))
}

/// Stop waiting for a lapsed proxy that is known to be gone.
#[utoipa::path(delete, path = "/proxies/{id}", responses((status = 200, body = Changed<Proxy>)))]
async fn forget_proxy(leader: Leader, Named(id): Named) -> Reply<Proxy> {
    let proxy = known(&leader).await.into_iter().find(|proxy| id.parse() == Ok(proxy.id));
    let proxy = proxy.ok_or_else(|| Error::NotFound("proxy", id.clone()))?;
    let edit = leader.begin().await?;
    edit.audit("proxy.forget", None, &id, &json!({"name": proxy.name})).await?;
    if !leader.hub.forget(ProxyId(proxy.id)).await {
        return Err(Failure::conflict(format!(
            "the proxy at {} still holds a lease; stop it first",
            proxy.name
        )));
    }
    edit.commit(proxy).await
}

async fn known(leader: &Leader) -> Vec<Proxy> {
    let proxies = leader.hub.proxies().await.into_iter();
    proxies.map(|status| Proxy { id: status.id.0, name: status.name, state: status.state }).collect()
}
