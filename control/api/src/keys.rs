//! API keys, and the trust groups that decide which of them share a prompt cache.

use std::fmt;

use jiff::Timestamp;
use saltgate_core::{catalog::Scope, money::Money};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Clearable, present};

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
    /// The most that the key may spend in its life.
    #[schema(value_type = Option<String>)]
    pub spend_limit: Option<Money>,
    /// Its net charges so far.
    #[schema(value_type = String)]
    pub spent: Money,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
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
}

/// What is absent stays as it is; null removes a name, an expiry or a spend limit.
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
