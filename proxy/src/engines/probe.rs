//! The proxy's own requests to an engine: health checks, proofs, canaries and adapter loads.

use std::{error::Error, io, net::SocketAddr, sync::Arc, time::Duration};

use http::{Method, header::CONTENT_TYPE};
use reqwest::{Client, RequestBuilder, redirect};
use rustls::{ClientConfig, RootCertStore};
use saltgate_net::{
    http::read_body,
    tls::{self, Trust},
};
use serde::{Deserialize, de::DeserializeOwned};
use uuid::Uuid;

use super::problem::Problem;
use crate::{relay::Origin, socket::is_shortage};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);
/// Enough for a list of some thousands of adapters.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// An address of the engine that answers, and `current` for as long as it does and the name still leads to it.
pub async fn check_health(
    trust: &Trust,
    origin: &Origin,
    current: Option<SocketAddr>,
) -> Result<SocketAddr, Problem> {
    let mut addresses: Vec<_> =
        match tokio::time::timeout(HEALTH_TIMEOUT, tokio::net::lookup_host(&origin.host)).await {
            Ok(Ok(addresses)) => addresses.collect(),
            // A failing name server must not take every engine out of service.
            _ => Vec::from_iter(current),
        };
    if let Some(current) = current.filter(|current| addresses.contains(current)) {
        addresses = vec![current];
    }
    let mut problem = Problem::Unresolved;
    for address in addresses {
        let probe = Probe::new(trust, origin, address, HEALTH_TIMEOUT);
        match probe.request(Method::GET, "/health")?.send().await {
            Ok(reply) if reply.status().is_success() => return Ok(address),
            Ok(reply) => return Err(Problem::Unhealthy(reply.status().as_u16())),
            Err(error) if error.is_timeout() => problem = Problem::Slow,
            Err(error) => problem = cause(&error).unwrap_or(Problem::Unreachable(io::ErrorKind::InvalidData)),
        }
    }
    Err(problem)
}

#[derive(Deserialize)]
struct Listing {
    data: Vec<Listed>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub id: String,
    /// The path that it was loaded from.
    pub root: Option<String>,
    /// Set on an adapter.
    pub parent: Option<String>,
    pub max_model_len: Option<u64>,
}

pub struct Probe {
    tls: Option<Arc<ClientConfig>>,
    host: String,
    pub address: SocketAddr,
    timeout: Duration,
}

impl Probe {
    pub fn new(trust: &Trust, origin: &Origin, address: SocketAddr, timeout: Duration) -> Self {
        let tls = origin.tls_name.as_ref().map(|_| trust.config());
        Self { tls, host: origin.host.clone(), address, timeout }
    }

    /// Goes straight to the address that traffic would go to, and on a new connection each time, since an
    /// engine closes idle ones without warning.
    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Problem> {
        let (scheme, tls) = match &self.tls {
            Some(config) => ("https", ClientConfig::clone(config)),
            None => ("http", tls::client_config(RootCertStore::empty())),
        };
        let name = self.host.rsplit_once(':').map_or("", |(name, _)| name);
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(self.timeout);
        let client = builder.tls_backend_preconfigured(tls).resolve(name, self.address).build();
        Ok(client.map_err(|_| Problem::BadUrl)?.request(method, format!("{scheme}://{}{path}", self.host)))
    }

    /// What the engine serves, adapters included.
    pub async fn listing(&self) -> Result<Vec<Listed>, Problem> {
        const PATH: &str = "/v1/models";
        parse::<Listing>(PATH, &self.get(PATH).await?).map(|listing| listing.data)
    }

    pub async fn get(&self, path: &'static str) -> Result<Vec<u8>, Problem> {
        self.exchange(path, self.request(Method::GET, path)?).await
    }

    pub async fn post(&self, path: &'static str, body: Vec<u8>) -> Result<Vec<u8>, Problem> {
        let request = (self.request(Method::POST, path)?)
            .header(CONTENT_TYPE, "application/json")
            .header("x-request-id", format!("saltgate-proof-{}", Uuid::now_v7()))
            .body(body);
        self.exchange(path, request).await
    }

    async fn exchange(&self, path: &'static str, request: RequestBuilder) -> Result<Vec<u8>, Problem> {
        let broken = |error: reqwest::Error| match cause(&error) {
            _ if error.is_timeout() => Problem::Silent(path),
            cause => cause.unwrap_or(Problem::Garbled(path)),
        };
        let reply = request.send().await.map_err(broken)?;
        match reply.status().as_u16() {
            200 => {}
            401 | 403 => return Err(Problem::WantsKey),
            429 | 503 => return Err(Problem::Busy),
            status => return Err(Problem::Refused { path, status }),
        }
        read_body(reply, MAX_REPLY_BYTES).await.map_err(broken)?.ok_or(Problem::Garbled(path))
    }
}

pub fn parse<T: DeserializeOwned>(path: &'static str, body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(body).map_err(|_| Problem::Garbled(path))
}

/// What went wrong below HTTP.
fn cause(error: &reqwest::Error) -> Option<Problem> {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut error = causes.find_map(|cause| cause.downcast_ref::<io::Error>())?;
    // `source` skips an error that another merely wraps.
    while let Some(inner) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        error = inner;
    }
    Some(match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(tls) => Problem::Tls(tls.to_string()),
        None if is_shortage(error) => Problem::Shortage,
        None => Problem::Unreachable(error.kind()),
    })
}
