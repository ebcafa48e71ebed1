//! Names of things, each its own type so that one cannot stand for another.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const MAX_ID_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a {0} takes 1 to {MAX_ID_BYTES} letters, digits, '.', '_', '-' or '@', \
     and starts with a letter or digit"
)]
pub struct InvalidId(&'static str);

/// Ids appear in URL paths and, between `|` marks, in the input of a salt.
fn is_valid(id: &str) -> bool {
    id.len() <= MAX_ID_BYTES
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-@".contains(&b))
}

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $noun:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(id: &str) -> Result<Self, InvalidId> {
                if is_valid(id) { Ok(Self(id.into())) } else { Err(InvalidId($noun)) }
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(id: String) -> Result<Self, InvalidId> {
                id.parse()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

text_id!(TenantId, "tenant id");
text_id!(
    /// The public name of an API key. It is no secret.
    KeyId,
    "key id"
);
text_id!(
    /// A set of keys that share a prompt cache.
    TrustGroupId,
    "trust group id"
);
text_id!(PoolId, "pool name");

macro_rules! uuid_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub Uuid);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

uuid_id!(
    /// A proxy and its state directory, across restarts.
    ProxyId
);
uuid_id!(
    /// One life of a proxy's process.
    RunId
);
uuid_id!(
    /// Made by the proxy, never by a client: settlement is idempotent on it.
    RequestId
);

impl RequestId {
    /// Sorts by time, so that the journal's index grows at its end. `Uuid::now_v7` would take a lock.
    pub fn at(now: crate::time::UnixMs) -> Self {
        let millis = now.0.max(0).unsigned_abs();
        Self(uuid::Builder::from_unix_timestamp_millis(millis, &rand::random()).into_uuid())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_safe_in_paths_and_salts() {
        for good in ["acme", "key-7f3a", "ops@example.com", &"a".repeat(64)] {
            assert_eq!(good.parse::<TenantId>().unwrap().as_str(), good);
        }
        for bad in ["", "a|1", "a/b", "..", "-rf", "a b", "=1+1", "é", &"a".repeat(65)] {
            assert!(bad.parse::<TenantId>().is_err(), "{bad}");
            assert!(serde_json::from_value::<TrustGroupId>(bad.into()).is_err(), "{bad}");
        }
    }
}
