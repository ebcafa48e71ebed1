//! Lets pages of the listed origins call the API from a browser. Keys travel in a header and never in a
//! cookie, so credentials are not allowed.

use anyhow::ensure;
use http::{HeaderValue, Method, header};
use pingora_http::RequestHeader;
use url::Url;

use super::headers::Headers;

const ANY: &str = "*";
const EXPOSED: &str = "x-request-id, request-id, retry-after, retry-after-ms, x-saltgate-max-tokens, deprecation, sunset, \
    x-ratelimit-limit-requests, x-ratelimit-remaining-requests, x-ratelimit-reset-requests, \
    x-ratelimit-limit-tokens, x-ratelimit-remaining-tokens, x-ratelimit-reset-tokens";
/// The most that Chromium accepts.
const MAX_AGE_S: u32 = 7200;
/// Of a header that is sent back. A load balancer takes a head too large for its buffer for a failed proxy.
const MAX_ECHO_BYTES: usize = 1024;

pub struct Cors(pub Vec<String>);

impl Cors {
    pub fn check(origins: &[String]) -> anyhow::Result<()> {
        for origin in origins.iter().filter(|&origin| origin != ANY) {
            let is_bare = |url: Url| url.has_host() && url[..url::Position::BeforePath] == **origin;
            ensure!(
                Url::parse(origin).is_ok_and(is_bare) && !origin.contains(['*', '@']),
                "proxy.cors_origins has {origin:?}; write an origin as a browser sends it, such as \
                 https://app.example.com with no path, or {ANY} alone for all"
            );
        }
        Ok(())
    }

    /// For every reply, so that a page can read errors too.
    pub fn add_headers(&self, request: &RequestHeader, headers: &mut Headers) {
        if self.0.is_empty() {
            return;
        }
        headers.push(("vary", HeaderValue::from_static("origin")));
        if let Some(origin) = self.allowed_origin(request) {
            headers.push(("access-control-allow-origin", origin.clone()));
            headers.push(("access-control-expose-headers", HeaderValue::from_static(EXPOSED)));
        }
    }

    /// The further headers of the answer, if this is a browser's preflight from an origin that is allowed.
    pub fn preflight(&self, request: &RequestHeader) -> Option<Headers> {
        let asks = request.method == Method::OPTIONS
            && request.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
        (asks && self.allowed_origin(request).is_some()).then(|| {
            let mut headers = vec![
                ("access-control-allow-methods", HeaderValue::from_static("GET, POST, PATCH, DELETE")),
                ("access-control-max-age", MAX_AGE_S.into()),
            ];
            // The SDKs send many headers of their own, and a wildcard would not cover `Authorization`.
            let wanted = echo(request, header::ACCESS_CONTROL_REQUEST_HEADERS);
            headers.extend(wanted.map(|names| ("access-control-allow-headers", names.clone())));
            headers
        })
    }

    fn allowed_origin<'a>(&self, request: &'a RequestHeader) -> Option<&'a HeaderValue> {
        let origin = echo(request, header::ORIGIN)?;
        self.0.iter().any(|allowed| allowed == ANY || allowed == origin).then_some(origin)
    }
}

fn echo(request: &RequestHeader, name: header::HeaderName) -> Option<&HeaderValue> {
    request.headers.get(name).filter(|value| value.len() <= MAX_ECHO_BYTES)
}
