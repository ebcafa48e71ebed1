//! The proxy's own requests to an engine: health checks and the steps of a proof.

use std::{error::Error, io, net::SocketAddr, sync::Arc, time::Duration};

use http::header::{CONTENT_TYPE, HOST};
use reqwest::{Client, RequestBuilder, redirect};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::problem::Problem;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);
/// Enough for a list of some thousands of adapters.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// Goes straight to the address that traffic would go to, and on a new connection each time, since an
/// engine closes idle ones without warning.
pub fn client() -> reqwest::Result<Client> {
    let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).pool_max_idle_per_host(0);
    // Engines speak plain HTTP, so a host without root certificates is no obstacle.
    builder.tls_certs_only([]).build()
}

/// An address of `host` that answers, and `current` for as long as it does and the name still leads to it.
pub async fn check_health(
    client: &Client,
    host: &str,
    current: Option<SocketAddr>,
) -> Result<SocketAddr, Problem> {
    let mut addresses: Vec<_> =
        match tokio::time::timeout(HEALTH_TIMEOUT, tokio::net::lookup_host(host)).await {
            Ok(Ok(addresses)) => addresses.collect(),
            // A failing name server must not take every engine out of service.
            _ => Vec::from_iter(current),
        };
    if let Some(current) = current.filter(|current| addresses.contains(current)) {
        addresses = vec![current];
    }
    let mut problem = Problem::Unresolved;
    for address in addresses {
        let request =
            client.get(format!("http://{address}/health")).header(HOST, host).timeout(HEALTH_TIMEOUT);
        match request.send().await {
            Ok(reply) if reply.status().is_success() => return Ok(address),
            Ok(reply) => return Err(Problem::Unhealthy(reply.status().as_u16())),
            Err(error) if error.is_timeout() => problem = Problem::Slow,
            Err(error) => {
                problem = Problem::Unreachable(io_kind(&error).unwrap_or(io::ErrorKind::InvalidData))
            }
        }
    }
    Err(problem)
}

pub struct Probe {
    pub client: Client,
    pub host: Arc<str>,
    pub address: SocketAddr,
    pub timeout: Duration,
}

impl Probe {
    pub async fn get<T: DeserializeOwned>(&self, path: &'static str) -> Result<T, Problem> {
        self.exchange(path, self.client.get(format!("http://{}{path}", self.address))).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &'static str, body: Vec<u8>) -> Result<T, Problem> {
        let request = (self.client.post(format!("http://{}{path}", self.address)))
            .header(CONTENT_TYPE, "application/json")
            .header("x-request-id", format!("saltgate-proof-{}", Uuid::now_v7()))
            .body(body);
        self.exchange(path, request).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        path: &'static str,
        request: RequestBuilder,
    ) -> Result<T, Problem> {
        let broken = |error: reqwest::Error| match io_kind(&error) {
            _ if error.is_timeout() => Problem::Silent(path),
            Some(kind) => Problem::Unreachable(kind),
            None => Problem::Garbled(path),
        };
        let mut reply =
            request.header(HOST, &*self.host).timeout(self.timeout).send().await.map_err(broken)?;
        match reply.status().as_u16() {
            200 => {}
            401 | 403 => return Err(Problem::WantsKey),
            429 | 503 => return Err(Problem::Busy),
            status => return Err(Problem::Refused { path, status }),
        }
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(Problem::Garbled(path));
            }
        }
        serde_json::from_slice(&body).map_err(|_| Problem::Garbled(path))
    }
}

fn io_kind(error: &reqwest::Error) -> Option<io::ErrorKind> {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}
