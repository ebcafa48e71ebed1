//! Credits and corrections. Each has an id of the caller's choice, unique within its tenant: sending
//! it again changes nothing, and sending it with other contents is a conflict.

use jiff::Timestamp;
use saltgate_core::money::Money;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    Credit,
    Refund,
    Reversal,
    Payout,
    WriteOff,
    Resolution,
}

/// A credit or a correction.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    pub id: String,
    pub kind: EntryKind,
    /// What it added to the balance less the arrears. Negative when it took money away.
    #[schema(value_type = String)]
    pub amount: Money,
    pub reason: Option<String>,
    /// The request that was refunded or resolved.
    pub request_id: Option<Uuid>,
    /// The credit that was reversed.
    pub credit_id: Option<String>,
    pub created_at: Timestamp,
}

/// An entry, and the tenant's money now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    #[serde(flatten)]
    pub entry: Entry,
    /// The entry was there already, and nothing changed.
    pub repeated: bool,
    #[schema(value_type = String)]
    pub balance: Money,
    #[schema(value_type = String)]
    pub arrears: Money,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCredit {
    pub id: String,
    #[schema(value_type = String)]
    pub amount: Money,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Gives back all that a request cost.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRefund {
    pub id: String,
    pub request_id: Uuid,
    pub reason: String,
}

/// Takes back a whole credit. What the balance does not cover becomes arrears.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReversal {
    pub id: String,
    pub credit_id: String,
    pub reason: String,
}

/// Records money paid back to the tenant out of its balance.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPayout {
    pub id: String,
    /// The whole balance by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub amount: Option<Money>,
    pub reason: String,
}

/// Forgives arrears.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWriteOff {
    pub id: String,
    /// All of them by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub amount: Option<Money>,
    pub reason: String,
}

/// Charges a quarantined request for these counts, at its stamped prices. Zeros waive it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewResolution {
    pub id: String,
    pub request_id: Uuid,
    pub prompt_tokens: u32,
    #[serde(default)]
    pub cached_tokens: u32,
    pub completion_tokens: u32,
    pub reason: String,
}
