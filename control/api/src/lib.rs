//! The admin API's types, and a blocking [`Client`] for it.
//!
//! Requests refuse unknown fields. Replies accept them, so an older client works with a newer daemon.

mod catalog;
mod client;
mod console;
pub mod file;
mod gate;
mod isolation;
mod keys;
mod launches;
mod ledger;
mod operators;
mod pools;
mod reply;
mod revisions;
mod sizing;
mod tenants;
mod usage;

pub use catalog::*;
pub use client::{Client, Error, found};
pub use console::*;
pub use gate::*;
pub use isolation::*;
pub use keys::*;
pub use launches::*;
pub use ledger::*;
pub use operators::*;
pub use pools::*;
pub use reply::*;
pub use revisions::*;
use serde::{Deserialize, Deserializer};
pub use sizing::*;
pub use tenants::*;
pub use usage::*;

/// Every route starts with this.
pub const BASE_PATH: &str = "/admin/v1";

/// A field of a change that can be left alone (`None`), cleared (`Some(None)`) or set.
pub type Clearable<T> = Option<Option<T>>;

/// Serde alone reads `null` as if the field were absent.
pub fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The word that serde writes for a variant without fields.
pub fn word(variant: &impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// The reverse of [`word`].
pub fn from_word<T: serde::de::DeserializeOwned>(word: &str) -> serde_json::Result<T> {
    serde_json::from_value(word.into())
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
