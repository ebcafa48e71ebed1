//! Routes for the canary's evidence.

use axum::Json;
use saltgate_admin::Isolation;
use utoipa_axum::routes;

use super::{Leader, Routes, leader::Found};
use crate::canary;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_isolation)).routes(routes!(run_canary))
}

/// Show what the canary has found on each engine.
#[utoipa::path(get, path = "/isolation", responses((status = 200, body = Isolation)))]
async fn get_isolation(leader: Leader) -> Found<Isolation> {
    Ok(Json(canary::report(&leader).await?))
}

/// Run a round of the canary now.
#[utoipa::path(post, path = "/isolation/canary", responses((status = 200, body = Isolation)))]
async fn run_canary(leader: Leader) -> Found<Isolation> {
    Ok(Json(canary::round(&leader).await?))
}
