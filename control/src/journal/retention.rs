//! Drops the journal's oldest months. Rollups, credits, corrections and the quarantine stay.

use std::num::NonZeroU32;

use saltgate_core::time::{Month, UnixMs};
use tokio_postgres::error::SqlState;

use super::rows::partition;
use crate::{
    db::{Error, Sql},
    leadership::Term,
    store::books::Books,
};

const DAY_MS: i64 = 86_400_000;

const OLDEST_MONTH: &str = "
    SELECT month, (month + interval '1 month') AT TIME ZONE 'UTC'
    FROM pg_inherits JOIN pg_class ON oid = inhrelid, to_date(right(relname, 7), 'YYYY_MM') month
    WHERE inhparent = 'journal'::regclass ORDER BY month LIMIT 1";

/// A lapsed run's spool may hold any request of its life.
const AWAITED_PROXY: &str =
    "SELECT name FROM roster WHERE lapsed_at IS NOT NULL AND joined_at < $1 ORDER BY joined_at LIMIT 1";

/// How a pass of retention ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retention {
    /// No month is due.
    Done,
    /// A month is due, but has rows that are not in the rollups yet.
    AwaitsRollups(Month),
    /// A month is due, but this lapsed proxy may still bring records of it.
    AwaitsProxy(Month, String),
    /// A month is due, but something is reading the journal.
    AwaitsReaders(Month),
}

/// Drops, oldest first, each month that ended more than `days` ago. The ledger's horizon moves in the
/// same transaction, and from then on a record of that month is quarantined instead of charged.
pub async fn retire(term: &Term, days: NonZeroU32) -> Result<Retention, Error> {
    loop {
        let tx = term.write().await?;
        let books = Books::open(&tx).await?;
        let Some(oldest) = tx.query_opt(OLDEST_MONTH, &[]).await? else { return Ok(Retention::Done) };
        let (Sql(month), Sql::<UnixMs>(end)) = (oldest.try_get(0)?, oldest.try_get(1)?);
        if end.0 > books.now.0 - i64::from(days.get()) * DAY_MS {
            return Ok(Retention::Done);
        }
        let table = partition(month);
        let pending =
            format!("SELECT FROM {table} WHERE batch > (SELECT batch FROM rollup_progress) LIMIT 1");
        if tx.query_opt(&pending, &[]).await?.is_some() {
            return Ok(Retention::AwaitsRollups(month));
        }
        if let Some(proxy) = tx.query_opt(AWAITED_PROXY, &[&Sql(end)]).await? {
            return Ok(Retention::AwaitsProxy(month, proxy.try_get(0)?));
        }
        // Settlement stands still while this waits for its lock.
        match tx.batch_execute(&format!("SET LOCAL lock_timeout = '100ms'; DROP TABLE {table}")).await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                return Ok(Retention::AwaitsReaders(month));
            }
            dropped => dropped?,
        }
        tx.execute("UPDATE ledger SET horizon = greatest(horizon, $1)", &[&Sql(end)]).await?;
        tx.commit().await?;
        tracing::info!(table, "retention dropped a month of the journal");
    }
}
