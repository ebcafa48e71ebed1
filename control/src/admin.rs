//! The admin API. Handlers only join a route to the registry, the ledger or a report.

mod access;
mod approvals;
mod catalog;
mod closing;
mod error;
mod extract;
mod isolation;
mod keys;
mod leader;
mod ledger;
mod models;
mod openapi;
mod operators;
mod playground;
mod pools;
mod proxies;
mod reports;
mod scaling;
mod tenants;

use axum::{
    Extension, Json, Router,
    extract::Request,
    http::{Method, StatusCode},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use error::Failure;
pub use leader::Leader;
pub use playground::Gateway;
use saltgate_admin::BASE_PATH;
use saltgate_net::secrets::Secrets;
use tokio::sync::watch;
use utoipa_axum::router::OpenApiRouter;

/// None while this daemon is a standby.
type Leading = watch::Receiver<Option<Leader>>;
type Routes = OpenApiRouter<Leading>;

pub fn router(tokens: Secrets, leading: Leading, gateway: Option<Gateway>) -> Router {
    let parts = [
        tenants::routes(),
        keys::routes(),
        ledger::routes(),
        reports::routes(),
        models::routes(),
        pools::routes(),
        scaling::routes(),
        proxies::routes(),
        catalog::routes(),
        operators::routes(),
        approvals::routes(),
        isolation::routes(),
        playground::routes(),
    ];
    let (api, paths) = parts.into_iter().fold(Routes::new(), Routes::merge).split_for_parts();
    let document = Json(openapi::document(paths));
    let api = api
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(Extension(gateway))
        .layer(middleware::from_fn(run_to_the_end))
        .layer(middleware::from_fn_with_state((tokens, leading.clone()), access::guard))
        .route("/openapi.json", get(async move || document))
        .with_state(leading);
    Router::new().nest(BASE_PATH, api).fallback(no_route)
}

/// A client that leaves must not stop a change between its commit and its publication.
async fn run_to_the_end(request: Request, next: Next) -> Result<Response, Failure> {
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let ended = tokio::spawn(next.run(request)).await;
    ended.map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the change was cut short"))
}

async fn no_route() -> Failure {
    let message = format!(
        "there is no such route; {BASE_PATH}/openapi.json lists them, and a slash in a name is written %2F"
    );
    Failure::new(StatusCode::NOT_FOUND, "no_route", message)
}

async fn wrong_method(method: Method) -> Failure {
    Failure::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        format!("this route does not take {method}"),
    )
}
