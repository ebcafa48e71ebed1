//! Every way in which the gateway says no, as a status, an OpenAI-shaped body and retry advice.

use std::fmt;

use saltgate_core::admit::Denial;
use serde::Serialize;

use crate::json::Malformed;

/// Told to wait longer than this, the OpenAI SDKs give up, ignore the advice or hang.
const MAX_RETRY_MS: u32 = 60_000;
const OUTAGE_RETRY_MS: u32 = 5_000;
const SATURATED_RETRY_MS: u32 = 2_000;
const WAKING_RETRY_MS: u32 = 10_000;
const BRIEF_RETRY_MS: u32 = 1_000;
const UNCONFIRMED_RETRY_MS: u32 = 250;

/// A request that the gateway turns away. It costs the tenant nothing.
///
/// `Display` is the message for the client, and may quote the request. `Debug` is the code alone, so it
/// is the one to log.
#[derive(Clone, PartialEq, Eq)]
pub enum Refusal {
    MissingKey,
    InvalidKey,
    ExpiredKey,
    /// The key may not call this endpoint.
    Scope,
    Suspended,
    /// Also another tenant's private model, whose existence must not show.
    UnknownModel,
    ModelRetired,
    /// Its kill switch is on.
    ModelDisabled,
    UnknownRoute,
    MethodNotAllowed,
    /// `param` is the path of the field at fault, such as `messages[0].role`.
    Invalid {
        param: Option<String>,
        message: String,
    },
    /// The longest prompt leaves no room for output under the model's or the tenant's cap.
    ContextLength {
        prompt_tokens: u64,
        limit: u32,
    },
    /// One text to embed is longer than that cap.
    InputLength {
        limit: u32,
    },
    /// Of the caller's own account.
    NotFound(String),
    Forbidden(String),
    /// The routes that cost nothing have a limit of their own.
    TooOften {
        reset_ms: u32,
    },
    BodyTooLarge {
        limit_bytes: usize,
    },
    UnsupportedEncoding,
    HeadTooLarge {
        limit_bytes: usize,
        limit_headers: usize,
    },
    HeadTimeout,
    BodyTimeout,
    Limit(Denial),
    /// A proxy that holds part of the tenant's limit did not say in time how much it has used.
    LimitUnconfirmed,
    ControlUnavailable,
    SpoolFull,
    NoEngine,
    /// The model's pool was at zero replicas, and none came in time.
    Waking,
    /// The model's pool had no room for the request in time.
    Saturated,
    /// Bodies fill the memory that is set aside for them.
    Overloaded,
    TooManyConnections,
    ShuttingDown,
    Internal,
}

impl Refusal {
    pub fn invalid(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Invalid { param: Some(param.into()), message: message.into() }
    }

    pub fn status(&self) -> u16 {
        self.status_and_code().0
    }

    /// `error.code`. There are finitely many, so it can label a metric.
    pub fn code(&self) -> &'static str {
        self.status_and_code().1
    }

    fn status_and_code(&self) -> (u16, &'static str) {
        match self {
            Self::MissingKey => (401, "missing_api_key"),
            Self::InvalidKey => (401, "invalid_api_key"),
            Self::ExpiredKey => (401, "expired_api_key"),
            Self::Scope | Self::Forbidden(_) => (403, "insufficient_scope"),
            Self::Suspended => (403, "tenant_suspended"),
            Self::UnknownModel => (404, "model_not_found"),
            Self::ModelRetired => (410, "model_retired"),
            Self::ModelDisabled => (503, "model_disabled"),
            Self::UnknownRoute => (404, "unknown_route"),
            Self::MethodNotAllowed => (405, "method_not_allowed"),
            Self::Invalid { .. } => (400, "invalid_request"),
            Self::ContextLength { .. } | Self::InputLength { .. } => (400, "context_length_exceeded"),
            Self::NotFound(_) => (404, "not_found"),
            Self::TooOften { .. } => (429, "free_rpm"),
            Self::BodyTooLarge { .. } => (413, "body_too_large"),
            Self::UnsupportedEncoding => (415, "unsupported_encoding"),
            Self::HeadTooLarge { .. } => (431, "headers_too_large"),
            Self::HeadTimeout => (408, "header_timeout"),
            Self::BodyTimeout => (408, "body_timeout"),
            Self::Limit(denial) => (denial.status(), denial.code()),
            Self::LimitUnconfirmed => (503, "limit_unconfirmed"),
            Self::ControlUnavailable => (503, "control_unavailable"),
            Self::SpoolFull => (503, "spool_full"),
            Self::NoEngine => (503, "no_engine"),
            Self::Waking => (503, "model_waking"),
            Self::Saturated => (503, "pool_saturated"),
            Self::Overloaded => (503, "overloaded"),
            Self::TooManyConnections => (503, "too_many_connections"),
            Self::ShuttingDown => (503, "shutting_down"),
            Self::Internal => (500, "internal_error"),
        }
    }

    /// `error.type`.
    pub fn error_type(&self) -> &'static str {
        match self.status() {
            401 => "authentication_error",
            402 => "insufficient_quota",
            403 => "permission_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        }
    }

    /// `error.param`.
    pub fn param(&self) -> Option<&str> {
        match self {
            Self::Invalid { param, .. } => param.as_deref(),
            Self::UnknownModel | Self::ModelRetired | Self::ModelDisabled => Some("model"),
            _ => None,
        }
    }

    /// `None` where waiting does not help. `Retry-After` is this in seconds, rounded up.
    pub fn retry_after_ms(&self) -> Option<u32> {
        let wait_ms = match self {
            Self::Limit(denial) => denial.retry_after_ms()?,
            Self::TooOften { reset_ms } => *reset_ms,
            Self::Waking => WAKING_RETRY_MS,
            Self::Saturated => SATURATED_RETRY_MS,
            Self::LimitUnconfirmed => UNCONFIRMED_RETRY_MS,
            Self::NoEngine | Self::Overloaded | Self::TooManyConnections | Self::ShuttingDown => {
                BRIEF_RETRY_MS
            }
            Self::ControlUnavailable | Self::SpoolFull | Self::ModelDisabled => OUTAGE_RETRY_MS,
            _ => return None,
        };
        Some(wait_ms.clamp(1, MAX_RETRY_MS))
    }

    pub fn body(&self) -> Vec<u8> {
        error_body(&self.to_string(), self.error_type(), self.param(), self.code())
    }
}

/// An error in OpenAI's shape.
pub fn error_body(message: &str, kind: &str, param: Option<&str>, code: &str) -> Vec<u8> {
    #[derive(Serialize)]
    struct Body<T> {
        error: T,
    }
    #[derive(Serialize)]
    struct Error<'a> {
        message: &'a str,
        r#type: &'a str,
        param: Option<&'a str>,
        code: &'a str,
    }
    serde_json::to_vec(&Body { error: Error { message, r#type: kind, param, code } })
        .expect("it holds only text")
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MissingKey => "No API key was given. Send it in the header `Authorization: Bearer KEY`, or `x-api-key`.",
            Self::InvalidKey => "The API key is not valid, or has been revoked.",
            Self::ExpiredKey => "The API key has expired, or is disabled.",
            Self::Scope => "The API key's scopes do not include this endpoint.",
            Self::Suspended => "This account is suspended.",
            Self::UnknownModel => "There is no such model. GET /v1/models lists the models that you can use.",
            Self::ModelRetired => "This model is retired. GET /v1/models lists the models that you can use.",
            Self::ModelDisabled => "This model is switched off for now. Nothing was charged.",
            Self::UnknownRoute => {
                "There is no such route. This gateway serves POST /v1/chat/completions, /v1/completions, \
                 /v1/responses, /v1/messages and /v1/embeddings, and GET /v1/models. An OpenAI client's base URL \
                 ends in /v1, and an Anthropic client's does not. Nothing is stored, so no reply can be fetched again."
            }
            Self::MethodNotAllowed => "This route does not take that method.",
            Self::Invalid { message, .. } | Self::NotFound(message) | Self::Forbidden(message) => message,
            Self::TooOften { .. } => "The limit of requests per minute to this free route is used up.",
            Self::InputLength { limit } => {
                return write!(f, "This model's maximum context length is {limit} tokens, and an input has more. Split it.");
            }
            Self::ContextLength { prompt_tokens, limit } => {
                // Client libraries look for these first words to decide to shorten a conversation.
                return write!(
                    f,
                    "This model's maximum context length is {limit} tokens for your account. The prompt has \
                     at least {prompt_tokens}, which leaves no room for output. Shorten the prompt."
                );
            }
            Self::BodyTooLarge { limit_bytes } => {
                return write!(f, "The request body is larger than the limit of {limit_bytes} bytes.");
            }
            Self::UnsupportedEncoding => {
                "That Content-Encoding is not supported. Send the body uncompressed."
            }
            Self::HeadTooLarge { limit_bytes, limit_headers } => {
                return write!(
                    f,
                    "The request's head is over {limit_bytes} bytes or {limit_headers} headers."
                );
            }
            Self::HeadTimeout => "The request's headers did not arrive in time.",
            Self::BodyTimeout => "The request body did not arrive in time.",
            Self::Limit(denial) => return denial.fmt(f),
            Self::LimitUnconfirmed => {
                "The gateway could not confirm in time that your limits have room. Retry."
            }
            Self::ControlUnavailable => "The gateway cannot check limits or billing at present. Retry later.",
            Self::SpoolFull => "The gateway cannot record usage at present. Retry later.",
            Self::NoEngine => "No engine is ready to serve this model. Retry shortly.",
            Self::Waking => "This model was idle, and is starting now. Nothing was charged. Retry shortly.",
            Self::Saturated => "This model is at capacity. Nothing was charged. Retry shortly.",
            Self::Overloaded => "The gateway is holding too many request bodies. Retry shortly.",
            Self::TooManyConnections => "The gateway has too many connections open. Retry shortly.",
            Self::ShuttingDown => "This gateway instance is shutting down. Retry.",
            Self::Internal => "The gateway failed while handling this request.",
        })
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::Limit(denial)
    }
}

impl From<Malformed> for Refusal {
    fn from(Malformed { at, cause }: Malformed) -> Self {
        Self::Invalid { param: None, message: format!("The body is not valid JSON at byte {at}: {cause}.") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn all() -> Vec<Refusal> {
        use Refusal::*;
        let denials = [
            Denial::Rpm { reset_ms: 0 },
            Denial::Tpm { reset_ms: 90_000 },
            Denial::NeverFits { tokens: 2, tpm: 1 },
            Denial::Streams,
            Denial::Balance,
            Denial::MonthlyBudget,
            Denial::KeyLimit,
            Denial::InflightSpend,
        ];
        let mut all = vec![MissingKey, InvalidKey, ExpiredKey, Scope, Suspended, UnknownModel, UnknownRoute];
        all.extend([
            MethodNotAllowed,
            UnsupportedEncoding,
            BodyTimeout,
            LimitUnconfirmed,
            ControlUnavailable,
        ]);
        all.extend([
            SpoolFull,
            NoEngine,
            Waking,
            Saturated,
            Overloaded,
            ShuttingDown,
            Internal,
            Refusal::invalid("n", "Too many."),
        ]);
        all.extend([ContextLength { prompt_tokens: 9, limit: 8 }, BodyTooLarge { limit_bytes: 1 }]);
        all.extend([HeadTooLarge { limit_bytes: 1, limit_headers: 1 }, HeadTimeout, TooManyConnections]);
        all.extend([ModelRetired, ModelDisabled, InputLength { limit: 1 }, TooOften { reset_ms: 1 }]);
        all.extend([NotFound(String::new()), Forbidden(String::new())]);
        all.extend(denials.map(Limit));
        all
    }

    #[test]
    fn only_a_passing_condition_advises_a_retry_and_within_a_minute() {
        for refusal in all() {
            let advised = refusal.retry_after_ms().is_some_and(|ms| (1..=60_000).contains(&ms));
            assert_eq!(advised, matches!(refusal.status(), 429 | 503), "{refusal:?}");
        }
    }

    #[test]
    fn the_manual_lists_every_code_with_its_status() {
        let manual = include_str!("../../docs/api.md");
        for refusal in all() {
            let row = format!("| {} | `{}` |", refusal.status(), refusal.code());
            assert!(manual.contains(&row), "docs/api.md lacks {row}");
        }
    }

    #[test]
    fn the_body_has_the_openai_shape_and_debug_hides_the_message() {
        let refusal = Refusal::invalid("messages[0].\"x", "secret\n");
        let body: serde_json::Value = serde_json::from_slice(&refusal.body()).unwrap();
        let error = json!({"message": "secret\n", "type": "invalid_request_error",
            "param": "messages[0].\"x", "code": "invalid_request"});
        assert_eq!(body, json!({"error": error}));
        assert_eq!(format!("{refusal:?}"), "invalid_request");
    }
}
