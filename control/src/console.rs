//! Serves the console's files from the binary. They hold no secret: the page asks for a token, and calls the admin
//! API with it. No cookie is ever set, so another site has nothing to ride on.

use axum::{
    Router,
    extract::Path,
    http::{HeaderName, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use rust_embed::Embed;
use saltgate_admin::CONSOLE_PATH;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-cache"),
];

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub fn router() -> Router {
    let home = get(async || Redirect::temporary(CONSOLE_PATH));
    Router::new()
        .route("/", home.clone())
        .route(CONSOLE_PATH.trim_end_matches('/'), home)
        .route(CONSOLE_PATH, get(async || file("index.html")))
        .route(&format!("{CONSOLE_PATH}{{*name}}"), get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Response {
    let Some(file) = Files::get(name) else { return StatusCode::NOT_FOUND.into_response() };
    let kind = [(header::CONTENT_TYPE, format!("{}; charset=utf-8", file.metadata.mimetype()))];
    (HEADERS, kind, file.data).into_response()
}
