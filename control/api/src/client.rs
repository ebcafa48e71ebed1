//! A blocking client. Do not call it from an async task.

mod registry;
mod routes;

use std::{path::Path, time::Duration};

use reqwest::{Method, blocking::RequestBuilder};
use rustls::RootCertStore;
use saltgate_net::tls;
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use crate::{BASE_PATH, ErrorDetail, ErrorReply, MAX_PAGE_ROWS, Page, PageQuery};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Adding a model downloads its tokenizer, and an invoice reads a whole period.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not the URL of an admin API, such as http://127.0.0.1:9400")]
    Url(String),
    #[error("`{0}` cannot be an id or a name")]
    Segment(String),
    #[error("{0}")]
    Trust(String),
    #[error("no usable answer from the admin API")]
    Transport(#[from] reqwest::Error),
    #[error("{message}")]
    Refused { status: u16, code: String, message: String },
    /// Nothing has changed yet.
    #[error("{message}")]
    Proposed { proposal: i64, message: String },
}

impl Error {
    /// The HTTP status, if there was an answer.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

/// None in place of a 404.
pub fn found<T>(reply: Result<T, Error>) -> Result<Option<T>, Error> {
    match reply {
        Err(error) if error.status() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    token: SecretString,
    timeout: Duration,
}

impl Client {
    /// `url` is control's admin address, with or without `/admin/v1`.
    pub fn new(url: &str, token: impl Into<SecretString>) -> Result<Self, Error> {
        Self::trusting(url, token, None)
    }

    /// Trusts the authorities in a PEM file, in place of the system's.
    pub fn trusting(
        url: &str,
        token: impl Into<SecretString>,
        ca_file: Option<&Path>,
    ) -> Result<Self, Error> {
        let root = url.trim_end_matches('/').trim_end_matches(BASE_PATH);
        let base = Url::parse(&format!("{root}{BASE_PATH}")).ok();
        let base = base.filter(|base| matches!(base.scheme(), "http" | "https") && base.query().is_none());
        let base = base.ok_or_else(|| Error::Url(url.to_owned()))?;
        let roots = match (base.scheme(), ca_file) {
            ("https", _) => tls::roots(ca_file).map_err(|error| Error::Trust(format!("{error:#}")))?,
            (_, None) => RootCertStore::empty(),
            (_, Some(_)) => return Err(Error::Trust(format!("a CA file needs an https:// URL, not {url}"))),
        };
        // The token goes to this address and to no proxy that the environment names.
        let http = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_backend_preconfigured(tls::client_config(roots))
            .connect_timeout(CONNECT_TIMEOUT)
            .build()?;
        Ok(Self { http, base, token: token.into(), timeout: REPLY_TIMEOUT })
    }

    /// For a caller that would rather try again than wait.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Control's admin address, without any password that it was given with.
    pub fn url(&self) -> String {
        format!(
            "{}{}",
            self.base.origin().ascii_serialization(),
            self.base.path().trim_end_matches(BASE_PATH)
        )
    }

    /// A browser sends what follows `#` to no server.
    pub fn console_link(&self) -> String {
        let token =
            String::from_iter(url::form_urlencoded::byte_serialize(self.token.expose_secret().as_bytes()));
        format!("{}{}#token={token}", self.url(), crate::CONSOLE_PATH)
    }

    /// Whether this daemon is the leader now, and not a standby, paused or down.
    pub fn leads(&self) -> bool {
        self.probe().unwrap_or(false)
    }

    /// The same, with the cause where there was no answer.
    pub fn probe(&self) -> Result<bool, Error> {
        let url = self.base.join("../ready").map_err(|_| Error::Url(self.base.to_string()))?;
        Ok(self.http.get(url).timeout(PROBE_TIMEOUT).send()?.status().is_success())
    }

    fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Error> {
        // URLs drop these segments, which would send the request to another route.
        if let Some(segment) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            return Err(Error::Segment((*segment).to_owned()));
        }
        let mut url = self.base.clone();
        url.path_segments_mut().map_err(|()| Error::Url(self.base.to_string()))?.extend(path);
        Ok(self.http.request(method, url).timeout(self.timeout).bearer_auth(self.token.expose_secret()))
    }

    fn bare<T: DeserializeOwned>(&self, method: Method, path: &[&str]) -> Result<T, Error> {
        send(self.request(method, path)?)
    }

    fn query<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, Error> {
        send(self.request(Method::GET, path)?.query(query))
    }

    fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        send(self.request(Method::POST, path)?.json(body))
    }

    fn put<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        send(self.request(Method::PUT, path)?.json(body))
    }

    fn patch<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        send(self.request(Method::PATCH, path)?.json(body))
    }

    fn all<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Vec<T>, Error> {
        let (mut rows, mut after) = (Vec::new(), None);
        loop {
            let page: Page<T> = self.query(path, &PageQuery { limit: Some(MAX_PAGE_ROWS), after })?;
            rows.extend(page.data);
            after = page.next;
            if after.is_none() {
                return Ok(rows);
            }
        }
    }
}

fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    let response = request.send()?;
    let (status, url) = (response.status(), response.url().clone());
    if status.is_success() {
        return Ok(response.json()?);
    }
    let (code, message) = match response.json::<ErrorReply>() {
        Ok(ErrorReply { error: ErrorDetail { proposal: Some(proposal), message, .. } }) => {
            return Err(Error::Proposed { proposal, message });
        }
        Ok(ErrorReply { error }) => (error.code, error.message),
        Err(_) => ("unknown".to_owned(), format!("{url} answered {status}, and not as the admin API does")),
    };
    Err(Error::Refused { status: status.as_u16(), code, message })
}
