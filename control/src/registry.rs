//! Who may call, which models there are, and where they run.
//!
//! A function that takes an [`Edit`] makes one change within the caller's transaction. It checks its
//! input, writes the audit row, and leaves in the edit what proxies must be told.

mod check;
mod dedication;
mod edit;
mod items;
pub mod keys;
mod limits;
pub mod log;
pub mod models;
mod paging;
pub mod pools;
pub mod prices;
pub mod reservations;
pub mod tenants;
pub mod tiers;
pub mod tokenizers;
pub mod trust_groups;

pub use edit::{ACTOR, Edit};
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
