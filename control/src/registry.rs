//! Who may call, which models there are, and where they run.
//!
//! A function that takes an [`Edit`] makes one change within the caller's transaction. It checks its
//! input, writes the audit row, and leaves in the edit what proxies must be told.

pub mod adapters;
pub mod aliases;
pub mod catalog;
mod check;
mod dedication;
mod edit;
pub mod engines;
pub mod gate_runs;
mod items;
pub mod keys;
pub mod launches;
pub mod lifecycle;
mod limits;
pub mod log;
pub mod models;
pub mod operators;
mod paging;
pub mod pools;
pub mod prices;
pub mod reservations;
pub mod revisions;
pub mod scaling;
pub mod tenants;
pub mod tiers;
pub mod tokenizers;
pub mod trust_groups;

pub use edit::Edit;
pub use items::load;
pub use paging::Paging;
use saltgate_core::{ids::InvalidId, money::InvalidAmount};

use crate::db;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no {0} {1:?}")]
    NotFound(&'static str, String),
    /// The request is well formed, and what is stored stands against it.
    #[error("{0}")]
    Conflict(String),
    /// The operator may not do this.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    TooOften(String),
    #[error(transparent)]
    Database(#[from] db::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// For something that the body names. Only what the path names can be "not found".
    fn in_body(self) -> Self {
        match self {
            Self::NotFound(..) => Self::Invalid(self.to_string()),
            other => other,
        }
    }

    /// Says which of many things is at fault.
    fn within(self, kind: &str, name: &str) -> Self {
        match self.in_body() {
            Self::Invalid(cause) => Self::Invalid(format!("{kind} {name:?}: {cause}")),
            Self::Conflict(cause) => Self::Conflict(format!("{kind} {name:?}: {cause}")),
            other => other,
        }
    }
}

/// A column that holds the name of a variant, or null if `T` is an option.
pub(crate) fn read_word<T: serde::de::DeserializeOwned>(
    row: &tokio_postgres::Row,
    column: &str,
) -> Result<T> {
    let word: Option<&str> = row.try_get(column)?;
    let corrupt = |_| db::Error::Corrupt(format!("the {column} {:?}", word.unwrap_or_default()));
    Ok(serde_json::from_value(word.into()).map_err(corrupt)?)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<InvalidId> for Error {
    fn from(error: InvalidId) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<InvalidAmount> for Error {
    fn from(error: InvalidAmount) -> Self {
        Self::Invalid(error.to_string())
    }
}
