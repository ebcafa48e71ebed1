//! Carries the console's trial requests to a proxy, which treats them as it would the tenant's own.

use anyhow::Context;
use axum::{
    Extension,
    body::Body as Stream,
    http::{StatusCode, header},
    response::Response,
};
use futures_util::stream::try_unfold;
use reqwest::{Client, redirect};
use saltgate_admin::Tryout;
use saltgate_core::catalog::Endpoint;
use saltgate_net::tls;
use serde_json::json;
use url::Url;
use utoipa_axum::routes;

use super::{Failure, Routes, extract::Body};
use crate::config::Config;

const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(Clone)]
pub struct Gateway {
    http: Client,
    url: Url,
}

impl Gateway {
    pub fn of(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(url) = &config.gateway_url else { return Ok(None) };
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url
            .context("control.gateway_url is a URL such as http://127.0.0.1:8080")?
            .join(Endpoint::Chat.path())?;
        let trust = tls::client_config(
            tls::roots(config.gateway_ca_file.as_deref()).context("control.gateway_ca_file")?,
        );
        let http =
            Client::builder().no_proxy().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        Ok(Some(Self { http: http.tls_backend_preconfigured(trust).build()?, url }))
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(try_chat))
}

/// Stream a chat through the gateway with a tenant's key, at that tenant's cost.
#[utoipa::path(post, path = "/playground", request_body = Tryout,
    responses((status = 200, content_type = "text/event-stream", body = String)))]
async fn try_chat(
    Extension(gateway): Extension<Option<Gateway>>,
    Body(Tryout { key, model, messages, max_tokens }): Body<Tryout>,
) -> Result<Response, Failure> {
    let off =
        || Failure::conflict("the playground is off; set control.gateway_url to the proxies' address".into());
    let Gateway { http, url } = gateway.ok_or_else(off)?;
    let body = json!({"model": model, "messages": messages, "max_tokens": max_tokens, "stream": true,
        "stream_options": {"include_usage": true}});
    let reply = http.post(url).bearer_auth(key.0.trim()).json(&body).send().await.map_err(|error| {
        if error.is_builder() {
            return Failure::invalid("that is not an API key");
        }
        let message =
            format!("control.gateway_url does not answer: {}", anyhow::Error::from(error).root_cause());
        Failure::new(StatusCode::BAD_GATEWAY, "gateway_unreachable", message)
    })?;
    let (status, mut response) = (reply.status(), Response::default());
    for name in [header::CONTENT_TYPE, header::HeaderName::from_static("x-request-id")] {
        let value = reply.headers().get(&name).cloned();
        response.headers_mut().extend(value.map(|value| (name, value)));
    }
    let chunks = try_unfold(reply, async |mut reply| {
        reply.chunk().await.map(|chunk| chunk.map(|chunk| (chunk, reply)))
    });
    (*response.status_mut(), *response.body_mut()) = (status, Stream::from_stream(chunks));
    Ok(response)
}
