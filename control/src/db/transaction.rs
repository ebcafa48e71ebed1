//! A transaction that owns its pooled connection.

use std::ops::Deref;

use deadpool_postgres::ClientWrapper;
use tokio_util::sync::CancellationToken;

use super::{Connection, Error};

/// Dropping it rolls back.
pub struct Tx {
    /// None once it is back in its pool.
    connection: Option<Connection>,
    /// Ends the term.
    end: CancellationToken,
}

impl Tx {
    /// `opening` is the BEGIN statement and any that must follow it.
    pub(crate) async fn begin(
        connection: Connection,
        opening: &str,
        end: CancellationToken,
    ) -> Result<Self, Error> {
        let tx = Self { connection: Some(connection), end };
        tx.batch_execute(opening).await?;
        Ok(tx)
    }

    /// A commit that fails or is cancelled may have happened all the same. It therefore ends the
    /// term, and the next one reads what is true.
    pub async fn commit(mut self) -> Result<(), Error> {
        let in_doubt = self.end.clone().drop_guard();
        // After a failed statement, COMMIT alone would roll back and report success.
        self.batch_execute("SELECT; COMMIT").await?;
        in_doubt.disarm();
        self.connection = None;
        Ok(())
    }
}

impl Deref for Tx {
    type Target = ClientWrapper;

    fn deref(&self) -> &ClientWrapper {
        self.connection.as_ref().expect("only commit and drop take the connection")
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        // Without a runtime there is no connection left either.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            if connection.batch_execute("ROLLBACK").await.is_err() {
                drop(Connection::take(connection));
            }
        });
    }
}
