//! Connections to Postgres, its schema, and how saltgate's types cross to it.

mod migrate;
mod numeric;
mod target;
mod transaction;
mod values;

pub use deadpool_postgres::Object as Connection;
pub use migrate::{MIGRATIONS, check_schema, migrate, migrate_to};
pub use target::Target;
pub use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
pub use transaction::Tx;
pub use values::Sql;

/// Raised by the SQL function `fence`.
const DEPOSED_STATE: &str = "SG001";
/// Postgres's class of errors about values, such as text that is no number.
const DATA_EXCEPTION: &str = "22";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this daemon is no longer the leader")]
    Deposed,
    #[error("Postgres: {}", describe(.0))]
    Postgres(tokio_postgres::Error),
    #[error("Postgres did not answer in time")]
    TimedOut,
    #[error("the database URL is not usable: {0}")]
    Url(String),
    #[error("the database's schema is not usable: {0}")]
    Schema(String),
    /// A row holds what saltgate never writes.
    #[error("the database holds {0}")]
    Corrupt(String),
}

impl Error {
    /// Whether Postgres cannot hold a value that it was given.
    pub fn is_about_a_value(&self) -> bool {
        self.state().is_some_and(|state| state.code().starts_with(DATA_EXCEPTION))
    }

    /// Postgres's code for the error, if Postgres raised it.
    pub fn state(&self) -> Option<&SqlState> {
        match self {
            Self::Postgres(error) => error.code(),
            _ => None,
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.code() {
            Some(state) if state.code() == DEPOSED_STATE => Self::Deposed,
            _ => Self::Postgres(error),
        }
    }
}

impl From<deadpool_postgres::PoolError> for Error {
    fn from(error: deadpool_postgres::PoolError) -> Self {
        match error {
            deadpool_postgres::PoolError::Backend(error) => error.into(),
            deadpool_postgres::PoolError::Timeout(_) => Self::TimedOut,
            // A pool closes with its term.
            _ => Self::Deposed,
        }
    }
}

/// Leaves out the server's detail line, which quotes the values of rows.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// One connection, outside any term. `url` may carry `sslmode` and `sslrootcert`.
pub async fn connect(url: &str) -> Result<Client, Error> {
    Target::parse(url)?.connect().await
}
