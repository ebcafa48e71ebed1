//! What tenants used, and what they owe for it.

use jiff::{Timestamp, civil::Date};
use saltgate_core::{
    catalog::Endpoint,
    money::Money,
    usage::{Finish, Outcome},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{Entry, Prices, TenantStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UsageState {
    Settled,
    /// Its counts cannot be true. It costs nothing until it is resolved.
    Quarantined,
}

/// One admitted request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// The response's `x-request-id`.
    pub request_id: Uuid,
    pub admitted_at: Timestamp,
    pub tenant: String,
    /// The key's id.
    pub key: String,
    pub model: String,
    #[schema(value_type = String)]
    pub endpoint: Endpoint,
    pub state: UsageState,
    /// `completed`, `client_left`, `engine_refused`, `engine_failed`, `timed_out`, `revoked`,
    /// `interrupted` or `proxy_died`.
    #[schema(value_type = String)]
    pub outcome: Outcome,
    pub prompt_tokens: u64,
    /// The part of `prompt_tokens` that the engine had cached.
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    /// The prompt count is the gateway's own, because the engine's never came.
    pub estimated: bool,
    /// Admitted while the proxy could not reach control.
    pub degraded: bool,
    /// Stamped at admission.
    pub prices: Prices,
    #[schema(value_type = String)]
    pub cost: Money,
    /// The part of `cost` that was given back.
    #[schema(value_type = String)]
    pub refunded: Money,
    /// Why it is, or once was, quarantined.
    pub quarantine_reason: Option<String>,
    pub ttft_ms: Option<u64>,
    pub duration_ms: u64,
    pub streamed: Option<bool>,
    /// `stop`, `length`, `tool_calls` or `error`, of the last choice that finished.
    #[schema(value_type = Option<String>)]
    pub finish_reason: Option<Finish>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    pub tenant: Option<String>,
    /// A key's id.
    pub key: Option<String>,
    pub model: Option<String>,
    pub request_id: Option<Uuid>,
    #[param(inline)]
    pub state: Option<UsageState>,
    /// Admitted at or after this instant.
    pub from: Option<Timestamp>,
    /// Admitted before this instant.
    pub to: Option<Timestamp>,
    /// The most rows to return: 1 to 10000, and 100 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// What one key used of one model on one day, in UTC.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DailyUsage {
    pub day: Date,
    pub tenant: String,
    pub key: String,
    pub model: String,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DailyUsageQuery {
    pub tenant: Option<String>,
    /// A key's id.
    pub key: Option<String>,
    pub model: Option<String>,
    /// The first day.
    pub from: Option<Date>,
    /// The day after the last.
    pub to: Option<Date>,
    /// The most rows to return: 1 to 10000, and 100 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// What one tenant lost to saturated pools in a period, and what it wasted of them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pressure {
    pub tenant: String,
    /// Those that went to an engine, and have ended.
    pub requests: u64,
    /// Refused with `pool_saturated`.
    pub shed: u64,
    /// Given up by their clients while they waited at the gateway.
    pub left_queue: u64,
    /// `shed`, as a part of all three counts.
    pub shed_rate: f64,
    /// Of `requests`, those whose client left.
    pub aborted: u64,
    /// `aborted`, as a part of `requests`.
    pub abort_rate: f64,
    /// For how long engines had the aborted ones, in all.
    pub aborted_engine_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PressureQuery {
    pub tenant: Option<String>,
    /// Rounded down to a minute. An hour before `to` by default.
    pub from: Option<Timestamp>,
    /// Rounded up to a minute. Now by default.
    pub to: Option<Timestamp>,
    /// The most rows to return: 1 to 10000, and 100 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub requests: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    #[schema(value_type = String)]
    pub cost: Money,
}

/// A tenant's account over a period. `opening_balance + credits + corrections - charges` is
/// `closing_balance`; a negative balance is arrears.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Invoice {
    pub tenant: String,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// The requests admitted in the period, by model and prices.
    pub lines: Vec<InvoiceLine>,
    /// The credits and corrections made in the period.
    pub entries: Vec<Entry>,
    /// Requests of the period that are not charged until they are resolved.
    pub quarantined_requests: u64,
    #[schema(value_type = String)]
    pub opening_balance: Money,
    #[schema(value_type = String)]
    pub credits: Money,
    #[schema(value_type = String)]
    pub corrections: Money,
    #[schema(value_type = String)]
    pub charges: Money,
    #[schema(value_type = String)]
    pub closing_balance: Money,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InvoiceLine {
    pub model: String,
    /// As stamped on the requests.
    pub prices: Prices,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// The first instant. By default, the tenant's start.
    pub from: Option<Timestamp>,
    /// The instant after the last. By default there is no end.
    pub to: Option<Timestamp>,
}

/// The reply to closing a tenant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Closure {
    /// `closed`; or `closing`, with status 202, while a proxy may still hold usage. Then call again.
    pub status: TenantStatus,
    /// The invoice for the tenant's whole life.
    pub statement: Invoice,
}
