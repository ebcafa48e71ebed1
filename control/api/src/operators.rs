//! Operators, their tokens, and the changes that wait for a second one of them.

use std::fmt;

use jiff::Timestamp;
use saltgate_core::key::KeyHash;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

/// The operator whose tokens are in `control.admin_token_file`.
pub const ROOT_OPERATOR: &str = "admin";

/// Every named operator's token starts with this.
pub const OPERATOR_TOKEN_PREFIX: &str = "sg-operator-";

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    /// Adds, drains and removes engines.
    Fleet,
    /// Makes changes, and proposes those that need approval.
    Operator,
    Approver,
    /// Manages operators.
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Operator {
    pub name: String,
    pub role: Role,
    pub tokens: Vec<Token>,
    pub created_at: Timestamp,
    /// A name is never used again, so that the audit log stays unambiguous.
    pub removed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

impl Token {
    /// Its holder can read this out to an approver, who sees it in the proposal.
    pub fn id_of(hash: KeyHash) -> String {
        format!("token-{}", &String::from(hash)[..12])
    }
}

/// A token is made by whoever will hold it, so neither control nor another operator ever sees it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// Its SHA-256, in unpadded base64url.
    #[schema(value_type = String)]
    pub token_hash: KeyHash,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOperator {
    pub name: String,
    pub role: Role,
    /// As for a further token.
    #[schema(value_type = String)]
    pub token_hash: KeyHash,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OperatorChange {
    pub role: Role,
}

/// Whose token a call carries.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub name: String,
    pub role: Role,
    /// Whether this deployment does without approvals.
    pub single_operator: bool,
}

/// One field of one thing, before and after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// `model`, `pool`, `adapter` or `operator`.
    pub kind: String,
    pub name: String,
    /// Such as `price.output`.
    pub field: String,
    pub from: Value,
    pub to: Value,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, field, from, to } = self;
        match (from, to) {
            (Value::Null, _) => write!(f, "+ {kind} {name}: {field} = {to}"),
            (_, Value::Null) => write!(f, "- {kind} {name}: {field} = {from}"),
            _ => write!(f, "~ {kind} {name}: {field} = {from} -> {to}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProposalState {
    Pending,
    Approved,
    Rejected,
    Expired,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Proposal {
    pub id: i64,
    pub state: ProposalState,
    pub proposer: String,
    pub proposed_at: Timestamp,
    /// Approval makes exactly these changes, or none.
    pub changes: Vec<Difference>,
    /// The price bounds that the proposer has overridden.
    pub overrides: Vec<String>,
    pub decider: Option<String>,
    pub decided_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ProposalQuery {
    #[param(value_type = Option<String>)]
    pub state: Option<ProposalState>,
    /// The most rows to return: 1 to 10000, and 100 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}
