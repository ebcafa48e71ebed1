//! Learns from each engine which models it serves.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use saltgate_core::catalog::Endpoint;
use saltgate_net::tls;
use serde::Deserialize;
use serde_json::json;
use url::Url;

const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const MAX_LISTING_BYTES: u64 = 4 << 20;

/// A model, and the engines that serve it.
pub struct Offer {
    pub name: String,
    /// The hub name or folder that the engine loaded it from.
    pub source: String,
    /// The least among its engines.
    pub context_tokens: u32,
    /// The one to try it with.
    pub endpoint: Endpoint,
    pub engines: Vec<String>,
}

#[derive(Deserialize)]
struct Listing {
    data: Vec<Card>,
}

#[derive(Deserialize)]
struct Card {
    id: String,
    root: Option<String>,
    /// Set on a LoRA adapter.
    parent: Option<String>,
    max_model_len: Option<u32>,
}

/// The `http://host:port` of an engine, with or without `/v1`.
pub fn engine_url(text: &str) -> Result<String, &'static str> {
    let is_bare = |url: &Url| {
        let extras = url.username().len() + url.password().or(url.query()).map_or(0, str::len);
        matches!(url.scheme(), "http" | "https")
            && extras == 0
            && matches!(url.path().trim_end_matches('/'), "" | "/v1")
    };
    let url = Url::parse(text).ok().filter(is_bare).ok_or("an engine's URL is http[s]://host:port")?;
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    Ok(format!("{}://{host}:{port}", url.scheme()))
}

pub fn discover(engines: &[String], ca_file: Option<&Path>) -> anyhow::Result<Vec<Offer>> {
    let trust = tls::client_config(tls::roots(ca_file).context("proxy.engine_ca_file")?);
    let http = Client::builder().no_proxy().tls_backend_preconfigured(trust).timeout(ANSWER_LIMIT).build()?;
    let mut offers: Vec<Offer> = Vec::new();
    for url in engines {
        let cards = list(&http, url).with_context(|| format!("cannot learn which models {url} serves"))?;
        for Card { id: name, root, max_model_len, .. } in cards {
            let context_tokens = max_model_len
                .with_context(|| format!("{url} gives no max_model_len for {name}, as vLLM does"))?;
            match offers.iter_mut().find(|offer| offer.name == name) {
                Some(offer) if offer.engines.contains(url) => {}
                Some(offer) => {
                    offer.context_tokens = offer.context_tokens.min(context_tokens);
                    offer.engines.push(url.clone());
                }
                None => offers.push(Offer {
                    source: root.unwrap_or_else(|| name.clone()),
                    context_tokens,
                    endpoint: endpoint(&http, url, &name),
                    engines: vec![url.clone()],
                    name,
                }),
            }
        }
    }
    Ok(offers)
}

fn list(http: &Client, url: &str) -> anyhow::Result<Vec<Card>> {
    let reply = http.get(format!("{url}/v1/models")).send().map_err(|error| {
        anyhow::anyhow!(
            "{}; is vLLM running there, and done loading?",
            anyhow::Error::from(error).root_cause()
        )
    })?;
    ensure!(reply.status() != StatusCode::UNAUTHORIZED, "it demands a key; start vLLM without --api-key");
    ensure!(reply.status().is_success(), "GET /v1/models answered {}", reply.status());
    let listing: Listing =
        serde_json::from_reader(reply.take(MAX_LISTING_BYTES)).context("its /v1/models is not vLLM's")?;
    let cards: Vec<_> = listing.data.into_iter().filter(|card| card.parent.is_none()).collect();
    ensure!(!cards.is_empty(), "it lists none");
    Ok(cards)
}

/// vLLM has `/v1/embeddings` only for a model that embeds, and refuses messages for one with no chat template.
fn endpoint(http: &Client, url: &str, model: &str) -> Endpoint {
    let gets = |request: RequestBuilder, status| request.send().is_ok_and(|reply| reply.status() == status);
    let chat = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]});
    if gets(http.get(format!("{url}/v1/embeddings")), StatusCode::METHOD_NOT_ALLOWED) {
        Endpoint::Embeddings
    } else if gets(http.post(format!("{url}/tokenize")).json(&chat), StatusCode::BAD_REQUEST) {
        Endpoint::Completions
    } else {
        Endpoint::Chat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_has_one_spelling() {
        for text in ["http://GPU-1:8000", "http://gpu-1:8000/", "http://gpu-1:8000/v1/"] {
            assert_eq!(engine_url(text).unwrap(), "http://gpu-1:8000");
        }
        assert_eq!(engine_url("https://gpu-1").unwrap(), "https://gpu-1:443");
        assert_eq!(engine_url("http://[::1]").unwrap(), "http://[::1]:80");
        for text in
            ["gpu-1:8000", "cpu", "ftp://gpu-1", "http://gpu-1/v2", "http://a:b@gpu-1", "http://gpu-1?x"]
        {
            assert!(engine_url(text).is_err(), "{text}");
        }
    }
}
