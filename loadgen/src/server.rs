//! Where requests go, and how to reach it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use saltgate_net::tls;
use serde::Serialize;
use serde_json::{Map, Value};
use url::Url;

use crate::wording::Wording;

const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// It is not `Debug`, since it holds keys.
#[derive(Clone)]
pub struct Server {
    /// With or without `/v1`.
    pub url: String,
    pub model: String,
    /// One for each tenant. With none, requests carry no `Authorization`.
    pub api_keys: Vec<String>,
    /// PEM certificates to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    pub endpoint: Endpoint,
    pub stream: bool,
    /// Added to every request. A null takes out a field that would be sent.
    pub extra_fields: Map<String, Value>,
    /// For one request, from connecting to its last byte.
    pub timeout: Duration,
    /// The longest prompt and reply together.
    pub context_tokens: Option<u32>,
    pub wording: Arc<Wording>,
    /// What kind of simulator answers, if one does.
    pub simulated: Option<String>,
    /// What its reader should know of any report on this server.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Chat,
    Completions,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        match name {
            "chat" => Ok(Self::Chat),
            "completions" => Ok(Self::Completions),
            _ => bail!("the endpoint is `chat` or `completions`"),
        }
    }
}

impl Server {
    /// Nothing is known of it until [`discover`](Self::discover).
    pub fn new(url: &str, model: &str) -> Self {
        Self {
            url: url.to_owned(),
            model: model.to_owned(),
            api_keys: Vec::new(),
            ca_file: None,
            endpoint: Endpoint::Chat,
            stream: true,
            extra_fields: Map::new(),
            timeout: Duration::from_secs(600),
            context_tokens: None,
            wording: Arc::default(),
            simulated: None,
            notes: Vec::new(),
        }
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.timeout.is_zero(), "the timeout must be more than 0");
        let is_bad = |key: &String| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some(index) = self.api_keys.iter().position(is_bad) {
            bail!(
                "API key {} is empty, or holds a space or a character that is not printable ASCII",
                index + 1
            );
        }
        let own = ["model", "messages", "prompt", "max_tokens", "max_completion_tokens", "stream", "n"];
        if let Some(name) = own.iter().find(|&&name| self.extra_fields.contains_key(name)) {
            bail!("`{name}` cannot be an extra field, since the measurements rest on it");
        }
        Ok(())
    }

    /// The URL of `path`, which starts at the server's root: `v1/models`, or `metrics`.
    pub fn locate(&self, path: &str) -> anyhow::Result<Url> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.context("the URL must begin with http:// or https://")?;
        let plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
        ensure!(plain, "the URL must have no user, password or query");
        let base = url.path().trim_end_matches('/');
        ensure!(!base.ends_with("/completions"), "the URL is the server's base, so it ends at /v1 or before");
        url.set_path(&format!("{}/{path}", base.strip_suffix("/v1").unwrap_or(base)));
        Ok(url)
    }

    pub(crate) fn address(&self) -> anyhow::Result<SocketAddr> {
        let url = self.locate("")?;
        let addresses =
            url.socket_addrs(|| None).with_context(|| format!("cannot resolve {}", url.authority()))?;
        // `localhost` often lists ::1 first, and most servers listen only on IPv4.
        addresses
            .into_iter()
            .min_by_key(SocketAddr::is_ipv6)
            .with_context(|| format!("{} has no address", url.authority()))
    }

    /// None for plain HTTP.
    pub(crate) fn tls(&self) -> anyhow::Result<Option<(ServerName<'static>, Arc<ClientConfig>)>> {
        let url = self.locate("")?;
        let Some(host) = url.host_str().filter(|_| url.scheme() == "https") else { return Ok(None) };
        let name = tls::server_name(host).with_context(|| format!("no certificate can name {host}"))?;
        Ok(Some((name, self.trust(true)?.into())))
    }

    fn trust(&self, is_needed: bool) -> anyhow::Result<ClientConfig> {
        let is_needed = is_needed || self.ca_file.is_some();
        let roots = if is_needed { tls::roots(self.ca_file.as_deref())? } else { RootCertStore::empty() };
        Ok(tls::client_config(roots))
    }

    /// Adds the first API key, if there is one.
    pub fn authorize(&self, request: RequestBuilder) -> RequestBuilder {
        match self.api_keys.first() {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    /// For questions about the server, asked beside the load. Like the load, it goes through no HTTP proxy.
    pub fn client(&self, url: &Url) -> anyhow::Result<Client> {
        let builder = Client::builder().no_proxy().timeout(ANSWER_LIMIT);
        Ok(builder.tls_backend_preconfigured(self.trust(url.scheme() == "https")?).build()?)
    }
}
