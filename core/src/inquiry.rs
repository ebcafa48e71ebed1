//! What a tenant asks about its own account. A proxy checks the key and passes the question to control, which has
//! the database.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::KeyId;

#[derive(Clone, Serialize, Deserialize)]
pub struct Inquiry {
    /// The caller's. Control looks up its tenant and its scopes afresh.
    pub key: KeyId,
    pub topic: Topic,
    /// The URL's, without the question mark.
    pub query: String,
    pub body: String,
}

/// Those that hold a string name one key, as the tenant wrote it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    OwnKey,
    Credits,
    Generation,
    Activity,
    ListKeys,
    CreateKey,
    ShowKey(String),
    ChangeKey(String),
    RevokeKey(String),
}

impl Topic {
    pub fn is_change(&self) -> bool {
        matches!(self, Self::CreateKey | Self::ChangeKey(_) | Self::RevokeKey(_))
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Found {
        status: u16,
        json: String,
    },
    Invalid(String),
    /// Also what is another tenant's.
    Missing(String),
    Forbidden(String),
    /// The key was revoked while the question was on its way.
    KeyGone,
    Unavailable,
}

/// A tenant may paste a secret where an id belongs, and a reply may hold a new one.
impl fmt::Debug for Inquiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Inquiry(..)")
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reply(..)")
    }
}
