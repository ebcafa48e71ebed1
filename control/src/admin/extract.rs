//! The parts of a call, with faults reported in the API's own shape.

use std::{error::Error, time::Duration};

use axum::{
    Json,
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Query, Request},
    http::{StatusCode, request::Parts},
};
use saltgate_core::ids::TenantId;
use serde::de::DeserializeOwned;

use super::{Failure, Leader, Leading};
use crate::registry;

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

impl FromRequestParts<Leading> for Leader {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, leading: &Leading) -> Result<Self, Failure> {
        let mut leader =
            leading.borrow().clone().filter(|leader| leader.term.is_valid()).ok_or_else(Failure::standby)?;
        leader.actor = parts.extensions.remove().expect("every route is behind the guard");
        Ok(leader)
    }
}

/// The variable segments of the path.
pub struct Named<T = String>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Leading> for Named<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &Leading) -> Result<Self, Failure> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(names)| Self(names)).map_err(|fault| Failure::invalid(fault.body_text()))
    }
}

/// The tenant that the path names. An id that is not well formed names none.
pub struct Account(pub TenantId);

impl FromRequestParts<Leading> for Account {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &Leading) -> Result<Self, Failure> {
        let Named::<String>(id) = Named::from_request_parts(parts, state).await?;
        Ok(Self(id.parse().map_err(|_| registry::Error::NotFound("tenant", id))?))
    }
}

/// The query string.
pub struct Options<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Leading> for Options<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Leading) -> Result<Self, Failure> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(options)| Self(options)).map_err(|fault| explain("the query", &fault))
    }
}

/// A JSON object, whatever the content type says. An empty body is an empty object.
pub struct Body<T, const MOST_BYTES: usize = MAX_BODY_BYTES>(pub T);

impl<T: DeserializeOwned, const MOST_BYTES: usize> FromRequest<Leading> for Body<T, MOST_BYTES> {
    type Rejection = Failure;

    async fn from_request(mut request: Request, state: &Leading) -> Result<Self, Failure> {
        DefaultBodyLimit::max(MOST_BYTES).apply(&mut request);
        let read = tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state)).await;
        let read = read
            .map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body did not arrive"))?;
        let bytes = read.map_err(|fault| match fault.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Failure::new(status, "too_large", format!("a body is at most {MOST_BYTES} bytes"))
            }
            _ => explain("the body", &fault),
        })?;
        let json = match bytes.trim_ascii() {
            [] => b"{}",
            object @ [b'{', ..] => object,
            _ => return Err(Failure::invalid("the body must be a JSON object")),
        };
        Json::from_bytes(json).map(|Json(body)| Self(body)).map_err(|fault| explain("the body", &fault))
    }
}

/// The cause beneath axum's own wording names the field.
fn explain(part: &str, fault: &dyn Error) -> Failure {
    Failure::invalid(format!("{part} is not valid: {}", fault.source().unwrap_or(fault)))
}
