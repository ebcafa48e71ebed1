//! Every way in which a call can fail, as a status, a code and a message.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use saltgate_admin::{ErrorDetail, ErrorReply};
use tokio_postgres::error::SqlState;

use crate::{db, registry, store::money};

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    code: &'static str,
    message: String,
    proposal: Option<i64>,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), proposal: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn not_found(message: String) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn conflict(message: String) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    pub fn proposed(id: i64) -> Self {
        let message =
            format!("nothing has changed yet: another operator must run `saltgate proposal approve {id}`");
        Self {
            proposal: Some(id),
            ..Self::new(StatusCode::PRECONDITION_REQUIRED, "approval_required", message)
        }
    }

    pub fn standby() -> Self {
        let message =
            "this control daemon is not the leader, or cannot reach Postgres; try again, or try another";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "standby", message)
    }
}

impl From<db::Error> for Failure {
    fn from(error: db::Error) -> Self {
        match (&error, error.state()) {
            (db::Error::Deposed, _) => Self::standby(),
            (_, Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE | &SqlState::UNTRANSLATABLE_CHARACTER)) => {
                Self::invalid("text may not hold the character U+0000")
            }
            (_, Some(&SqlState::DATETIME_FIELD_OVERFLOW)) => {
                Self::invalid("a date or a time is out of range")
            }
            _ => {
                tracing::warn!(%error, "an admin call failed");
                let message = format!("{error}; if this was a change, look whether it was stored");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "database_error", message)
            }
        }
    }
}

impl From<registry::Error> for Failure {
    fn from(error: registry::Error) -> Self {
        match error {
            registry::Error::Invalid(message) => Self::invalid(message),
            registry::Error::NotFound(..) => Self::not_found(error.to_string()),
            registry::Error::Conflict(message) => Self::conflict(message),
            registry::Error::Forbidden(message) => Self::new(StatusCode::FORBIDDEN, "forbidden", message),
            registry::Error::TooOften(message) => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, "too_often", message)
            }
            registry::Error::Database(error) => error.into(),
        }
    }
}

impl From<money::Error> for Failure {
    fn from(error: money::Error) -> Self {
        match error {
            money::Error::Invalid(message) => Self::invalid(message),
            money::Error::NotFound(message) => Self::not_found(message),
            money::Error::Conflict(message) => Self::conflict(message),
            money::Error::Db(error) => error.into(),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let error = ErrorDetail { code: self.code.into(), message: self.message, proposal: self.proposal };
        let mut response = (self.status, Json(ErrorReply { error })).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
