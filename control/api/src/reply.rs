//! What all routes share: pages, confirmations and errors; and the audit log.

use std::ops::Deref;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub const DEFAULT_PAGE_ROWS: u32 = 100;
pub const MAX_PAGE_ROWS: u32 = 10_000;

/// Part of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub data: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last one.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The most rows to return: 1 to 10000, and 100 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// The reply to a change: the thing as it now is.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Changed<T> {
    #[serde(flatten)]
    pub value: T,
    /// With status 202: the proxies that had not applied the change after 2 s. It is stored regardless.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed: Vec<String>,
}

impl<T> Deref for Changed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The body of every reply with a status of 400 or more.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorReply {
    pub error: ErrorDetail,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorDetail {
    /// For programs, such as `invalid_request`, `not_found`, `conflict` or `standby`.
    pub code: String,
    pub message: String,
    /// With the code `approval_required`: the proposal that now waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<i64>,
}

/// One change made through the admin API.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEvent {
    pub id: i64,
    pub at: Timestamp,
    pub actor: String,
    /// The second operator, for a change that needed one.
    pub approver: Option<String>,
    /// Such as `tenant.create` or `key.revoke`.
    pub action: String,
    pub tenant: Option<String>,
    /// The id of what changed.
    pub subject: String,
    /// What was asked for. It never holds a secret.
    pub detail: serde_json::Value,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    pub tenant: Option<String>,
    /// Who made or approved the change.
    pub actor: Option<String>,
    /// Such as `model.price`, or `model` for all of its kind.
    pub action: Option<String>,
    pub subject: Option<String>,
    pub from: Option<Timestamp>,
    /// The first instant that is left out.
    pub to: Option<Timestamp>,
    /// The most rows to return: 1 to 10000, and 100 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}
