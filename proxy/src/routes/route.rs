//! Which path is what, and in whose format its errors are.

use http::Method;
use pingora_http::RequestHeader;
use saltgate_core::{catalog::Endpoint, inquiry::Topic};

#[derive(Clone, Copy)]
pub enum Route<'a> {
    Inference(Endpoint),
    CountTokens,
    Models,
    Model(&'a str),
    Account(Account<'a>),
    Health,
    Ready,
}

#[derive(Clone, Copy)]
pub enum Account<'a> {
    OwnKey,
    Credits,
    Generation,
    Activity,
    Keys,
    Key(&'a str),
}

impl<'a> Route<'a> {
    /// OpenRouter's clients have `/api` before every path.
    pub fn of(path: &'a str) -> Option<Self> {
        let path = path.strip_prefix("/api").unwrap_or(path);
        if let Some(endpoint) = Endpoint::ALL.into_iter().find(|endpoint| endpoint.path() == path) {
            return Some(Self::Inference(endpoint));
        }
        Some(match path {
            "/v1/messages/count_tokens" => Self::CountTokens,
            "/v1/models" | "/v1/models/" => Self::Models,
            "/v1/key" | "/v1/auth/key" => Self::Account(Account::OwnKey),
            "/v1/credits" => Self::Account(Account::Credits),
            "/v1/generation" => Self::Account(Account::Generation),
            "/v1/activity" => Self::Account(Account::Activity),
            "/v1/keys" | "/v1/keys/" => Self::Account(Account::Keys),
            "/health" => Self::Health,
            "/ready" => Self::Ready,
            _ => match path.strip_prefix("/v1/keys/") {
                Some(id) => Self::Account(Account::Key(id)),
                None => Self::Model(path.strip_prefix("/v1/models/")?),
            },
        })
    }

    /// The value of `Allow`, if `method` is not in it.
    pub fn disallows(self, method: &Method) -> Option<&'static str> {
        let allowed = match self {
            Self::Inference(_) | Self::CountTokens => return (method != Method::POST).then_some("POST"),
            Self::Account(Account::Keys) => "GET, HEAD, POST",
            Self::Account(Account::Key(_)) => "GET, HEAD, PATCH, DELETE",
            _ => "GET, HEAD",
        };
        allowed.split(", ").all(|name| name != method).then_some(allowed)
    }
}

impl Account<'_> {
    pub fn topic(self, method: &Method) -> Topic {
        match (self, method) {
            (Self::OwnKey, _) => Topic::OwnKey,
            (Self::Credits, _) => Topic::Credits,
            (Self::Generation, _) => Topic::Generation,
            (Self::Activity, _) => Topic::Activity,
            (Self::Keys, &Method::POST) => Topic::CreateKey,
            (Self::Keys, _) => Topic::ListKeys,
            (Self::Key(id), &Method::PATCH) => Topic::ChangeKey(id.to_owned()),
            (Self::Key(id), &Method::DELETE) => Topic::RevokeKey(id.to_owned()),
            (Self::Key(id), _) => Topic::ShowKey(id.to_owned()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    OpenAi,
    Anthropic,
    OpenRouter,
}

impl Style {
    pub fn of(head: &RequestHeader) -> Self {
        match Route::of(head.uri.path()) {
            Some(Route::Inference(endpoint)) => Self::of_endpoint(endpoint),
            Some(Route::CountTokens) => Self::Anthropic,
            Some(Route::Account(_)) => Self::OpenRouter,
            _ if head.headers.contains_key("anthropic-version") => Self::Anthropic,
            _ => Self::OpenAi,
        }
    }

    pub fn of_endpoint(endpoint: Endpoint) -> Self {
        if endpoint == Endpoint::Messages { Self::Anthropic } else { Self::OpenAi }
    }
}
