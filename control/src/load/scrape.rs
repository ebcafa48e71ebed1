//! Reads the gauges of every engine in service, round after round.

use std::{collections::HashSet, error::Error, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use reqwest::{Client, redirect};
use rustls::{ClientConfig, RootCertStore};
use saltgate_core::gauges;
use saltgate_net::{
    http::read_body,
    tls::{self, Trust},
};
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::{GAUGES_LAST_MS, Scrape, Target};
use crate::sync::Hub;

const MAX_REPLY_BYTES: usize = 4 << 20;
/// Under the 5 s after which vLLM closes an idle connection.
const IDLE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Scraper {
    pub interval: Duration,
    pub trust: Trust,
}

/// Built when first needed, and again when the authorities that it trusts have changed.
#[derive(Default)]
struct Clients {
    plain: Option<Client>,
    secure: Option<(Arc<ClientConfig>, Client)>,
}

impl Scraper {
    /// Runs until the term ends. An engine has one scrape at a time, and a slow one holds up no other.
    pub async fn run(self, hub: Hub) {
        let (mut clients, mut open, mut scrapes) =
            (Clients::default(), HashSet::new(), FuturesUnordered::new());
        while let Some(targets) = hub.targets().await {
            let began = Instant::now();
            for target in targets.into_iter().filter(|target| open.insert(target.clone())) {
                let request =
                    metrics_url(&target).and_then(|url| Ok(clients.get(&url, &self.trust)?.get(url)));
                scrapes.push(async move { (target, async { scrape(request?).await }.await) });
            }
            let mut results = Vec::new();
            while let Ok(Some((target, result))) =
                tokio::time::timeout_at(began + self.interval / 2, scrapes.next()).await
            {
                open.remove(&target);
                results.push((target, result));
            }
            hub.scraped(results);
            sleep_until(began + self.interval).await;
        }
    }
}

impl Clients {
    fn get(&mut self, url: &Url, trust: &Trust) -> Result<Client, String> {
        let build = |tls: ClientConfig| {
            let builder =
                Client::builder().no_proxy().redirect(redirect::Policy::none()).pool_idle_timeout(IDLE);
            let builder =
                builder.timeout(Duration::from_millis(GAUGES_LAST_MS)).tls_backend_preconfigured(tls);
            builder.build().map_err(describe)
        };
        if url.scheme() == "http" {
            let client =
                self.plain.take().map_or_else(|| build(tls::client_config(RootCertStore::empty())), Ok)?;
            return Ok(self.plain.insert(client).clone());
        }
        let config = trust.config();
        let kept = self.secure.take().filter(|(built_on, _)| Arc::ptr_eq(built_on, &config));
        let client = kept.map_or_else(|| build(ClientConfig::clone(&config)), |(_, client)| Ok(client))?;
        Ok(self.secure.insert((config, client)).1.clone())
    }
}

pub fn metrics_url(target: &Target) -> Result<Url, String> {
    let mut url = Url::parse(&target.url).map_err(|error| error.to_string())?;
    if let Some(port) = target.metrics_port {
        url.set_scheme("http")
            .and_then(|()| url.set_port(Some(port)))
            .map_err(|()| "its URL takes no port")?;
    }
    url.set_path("/metrics");
    Ok(url)
}

async fn scrape(request: reqwest::RequestBuilder) -> Result<Scrape, String> {
    let reply = request.send().await.map_err(describe)?;
    if !reply.status().is_success() {
        return Err(format!("GET /metrics answered {}", reply.status().as_u16()));
    }
    let body = read_body(reply, MAX_REPLY_BYTES).await.map_err(describe)?;
    let body = body.ok_or_else(|| format!("GET /metrics answered with more than {MAX_REPLY_BYTES} bytes"))?;
    let text = String::from_utf8_lossy(&body);
    let gauges =
        gauges::load(&text).ok_or("/metrics lacks vLLM's gauges; start vLLM without --disable-log-stats")?;
    let output_tokens = gauges::sum(&text, "vllm:generation_tokens_total").map(|tokens| tokens as u64);
    Ok(Scrape { gauges, kv_tokens: gauges::kv_tokens(&text), output_tokens })
}

fn describe(error: reqwest::Error) -> String {
    let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    format!("GET /metrics failed: {}", cause.unwrap_or(&error))
}
