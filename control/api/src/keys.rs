//! API keys, and the trust groups that decide which of them share a prompt cache.

use std::fmt;

use jiff::{Timestamp, ToSpan, civil::Date};
use saltgate_core::{catalog::Scope, money::Money};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Clearable, present};

/// When a key's spend starts again from zero: at midnight UTC, and for a week on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reset {
    Daily,
    Weekly,
    Monthly,
}

impl Reset {
    pub const ALL: [Self; 3] = [Self::Daily, Self::Weekly, Self::Monthly];

    /// As SQL names it.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Daily => "day",
            Self::Weekly => "week",
            Self::Monthly => "month",
        }
    }

    /// The first day of the period after the one that begins on `first`.
    pub fn after(self, first: Date) -> Date {
        first.saturating_add(match self {
            Self::Daily => 1.day(),
            Self::Weekly => 1.week(),
            Self::Monthly => 1.month(),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub id: String,
    pub tenant: String,
    pub trust_group: String,
    /// A label for people.
    pub name: Option<String>,
    /// What the key may do: `chat` (with responses and messages), `completions`, `embeddings`, `management`.
    #[schema(value_type = Vec<String>)]
    pub scopes: Vec<Scope>,
    pub expires_at: Option<Timestamp>,
    /// The most that the key may spend in its life, or between resets.
    #[schema(value_type = Option<String>)]
    pub spend_limit: Option<Money>,
    pub limit_reset: Option<Reset>,
    /// Its net charges so far.
    #[schema(value_type = String)]
    pub spent: Money,
    /// The same in this day, week and month.
    #[schema(value_type = String)]
    pub spent_daily: Money,
    #[schema(value_type = String)]
    pub spent_weekly: Money,
    #[schema(value_type = String)]
    pub spent_monthly: Money,
    /// It is refused until it is enabled again. Its open requests go on.
    pub disabled: bool,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

impl Key {
    pub fn limit_left(&self) -> Option<Money> {
        let spent = match self.limit_reset {
            None => self.spent,
            Some(Reset::Daily) => self.spent_daily,
            Some(Reset::Weekly) => self.spent_weekly,
            Some(Reset::Monthly) => self.spent_monthly,
        };
        self.spend_limit.map(|limit| (limit - spent).at_least_zero())
    }
}

/// The bearer secret of a key.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct KeyText(pub String);

impl fmt::Debug for KeyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyText(..)")
    }
}

/// A new key. Only its hash is stored, so `key` is shown this once.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct IssuedKey {
    pub key: KeyText,
    #[serde(flatten)]
    pub info: Key,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// One of the tenant's trust groups, to share its cache. By default the key gets its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust_group: Option<String>,
    /// All but `management` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    pub scopes: Option<Vec<Scope>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub spend_limit: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_reset: Option<Reset>,
}

/// What is absent stays as it is; null removes a name, an expiry, a spend limit or its reset.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeyChange {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub name: Clearable<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    pub scopes: Option<Vec<Scope>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Timestamp>)]
    pub expires_at: Clearable<Timestamp>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub spend_limit: Clearable<Money>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Reset>)]
    pub limit_reset: Clearable<Reset>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TrustGroup {
    pub id: String,
    pub tenant: String,
    /// Part of the cache salt. Raising it leaves everything cached so far out of reach.
    pub generation: u32,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTrustGroup {
    /// Unique across all tenants. Made up if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}
