//! Tenants, their limits, and the tiers that give the defaults.

use jiff::Timestamp;
use saltgate_core::money::Money;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Clearable, present};

/// The tier of a tenant that names none.
pub const DEFAULT_TIER: &str = "shared";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Limits {
    /// Requests in one minute of the clock.
    pub rpm: u64,
    /// Prompt and output tokens in one minute of the clock.
    pub tpm: u64,
    /// Requests open at once, streamed or not.
    pub streams: u64,
    /// The most spent in one calendar month, in UTC.
    #[schema(value_type = String)]
    pub monthly_budget: Money,
    pub max_context_tokens: u32,
    /// The most choices in one request: prompts × n.
    pub max_n: u32,
}

/// Limits to set. One that is absent stays as it is; null returns a tenant's limit to its tier's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsChange {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub rpm: Clearable<u64>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub tpm: Clearable<u64>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub streams: Clearable<u64>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub monthly_budget: Clearable<Money>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub max_context_tokens: Clearable<u32>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub max_n: Clearable<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TenantStatus {
    Active,
    /// New requests are refused.
    Suspended,
    /// Its keys are revoked, and its last requests are not yet known to be settled.
    Closing,
    /// Its id is never used again.
    Closed,
}

impl TenantStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Suspended => "suspended",
            Self::Closing => "closing",
            Self::Closed => "closed",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub id: String,
    pub tier: String,
    /// Whether every reply is padded against traffic analysis.
    pub padding: bool,
    /// Whether it can use models that are in staging.
    pub tester: bool,
    pub status: TenantStatus,
    /// In force: the tenant's own, and otherwise its tier's.
    pub limits: Limits,
    /// The names of the limits that the tenant sets for itself.
    pub own_limits: Vec<String>,
    #[schema(value_type = String)]
    pub balance: Money,
    /// Charges that the balance did not cover.
    #[schema(value_type = String)]
    pub arrears: Money,
    /// Net charges of requests admitted in this calendar month.
    #[schema(value_type = String)]
    pub month_spent: Money,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    pub id: String,
    /// `shared` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    #[serde(default)]
    pub padding: bool,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub tester: bool,
    #[serde(default)]
    pub limits: LimitsChange,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub padding: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tester: Option<bool>,
    /// `active` or `suspended`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<TenantStatus>,
    #[serde(default)]
    pub limits: LimitsChange,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CloseTenant {
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tier {
    pub id: String,
    /// Sent to the engine with each request. Lower goes first.
    pub priority: i32,
    /// A tenant's claim on a saturated pool, against other tenants' weights.
    pub weight: u32,
    pub limits: Limits,
}

/// What is left out is copied from the `shared` tier.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTier {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    #[serde(default)]
    pub limits: LimitsChange,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TierChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    #[serde(default)]
    pub limits: LimitsChange,
}
