//! The admin API's types, and a blocking [`Client`] for it.
//!
//! Requests refuse unknown fields. Replies accept them, so an older client works with a newer daemon.

mod catalog;
mod client;
mod keys;
mod ledger;
mod pools;
mod reply;
mod tenants;
mod usage;

pub use catalog::*;
pub use client::{Client, Error};
pub use keys::*;
pub use ledger::*;
pub use pools::*;
pub use reply::*;
use serde::{Deserialize, Deserializer};
pub use tenants::*;
pub use usage::*;

/// Every route starts with this.
pub const BASE_PATH: &str = "/admin/v1";

/// A field of a change that can be left alone (`None`), cleared (`Some(None)`) or set.
pub type Clearable<T> = Option<Option<T>>;

/// Serde alone reads `null` as if the field were absent.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_tells_null_from_absent() {
        let body = json!({"rpm": 5, "tpm": null});
        let change: LimitsChange = serde_json::from_value(body.clone()).unwrap();
        assert_eq!((change.rpm, change.tpm, change.streams), (Some(Some(5)), Some(None), None));
        assert_eq!(serde_json::to_value(change).unwrap(), body);
    }

    #[test]
    fn an_unknown_field_is_named() {
        let error = serde_json::from_value::<NewTenant>(json!({"id": "a", "limits": {"rmp": 1}}));
        assert!(error.unwrap_err().to_string().contains("unknown field `rmp`"));
    }

    #[test]
    fn a_new_key_is_not_printed_by_debug() {
        assert_eq!(format!("{:?}", KeyText("sg-secret".into())), "KeyText(..)");
    }
}
