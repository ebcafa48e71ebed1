//! One term of leadership: its connections, its clock, and the task that keeps it alive.

use std::{sync::Arc, time::Duration};

use deadpool_postgres::Pool;
use parking_lot::Mutex;
use saltgate_core::time::UnixMs;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::types::Type;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{LIFETIME_MS, clock::Clock};
use crate::{
    db::{Client, Connection, Error, Sql, Target, Tx},
    metrics::Metrics,
};

const RENEW_EVERY: Duration = Duration::from_millis(500);
/// Past this, the row is left to expire.
const RELEASE_LIMIT: Duration = Duration::from_millis(500);

/// Reads have a pool of their own, so that long reports cannot starve settlement.
const READERS: usize = 4;
const WRITERS: usize = 6;
const READ_SETTINGS: &str = "-c TimeZone=UTC -c jit=off -c default_transaction_read_only=on \
                             -c statement_timeout=300s -c idle_in_transaction_session_timeout=30s";
/// Writes find their rows by key. A plan cached while a table was small must not go on scanning it.
const WRITE_SETTINGS: &str = "-c TimeZone=UTC -c jit=off -c enable_seqscan=off \
                              -c statement_timeout=60s -c idle_in_transaction_session_timeout=5s";

/// It ends when it resigns, misses its renewal, or loses its last handle, and never resumes.
#[derive(Clone)]
pub struct Term {
    state: Arc<State>,
    _resign: Arc<DropGuard>,
}

struct State {
    epoch: i64,
    clock: Mutex<Clock>,
    readers: Pool,
    writers: Pool,
    metrics: Arc<Metrics>,
    end: CancellationToken,
    released: CancellationToken,
}

impl Term {
    /// `client` has just taken the row, and from now on only renews it.
    pub(super) fn begin(
        epoch: i64,
        clock: Clock,
        client: Client,
        target: &Target,
        metrics: Arc<Metrics>,
    ) -> Self {
        let end = CancellationToken::new();
        let state = Arc::new(State {
            epoch,
            clock: Mutex::new(clock),
            readers: target.pool(READERS, READ_SETTINGS, end.clone()),
            writers: target.pool(WRITERS, WRITE_SETTINGS, end.clone()),
            metrics,
            end: end.clone(),
            released: CancellationToken::new(),
        });
        tokio::spawn(state.clone().keep(client));
        Self { state, _resign: Arc::new(end.drop_guard()) }
    }

    /// Higher than that of every earlier term.
    pub fn epoch(&self) -> u64 {
        self.state.epoch.unsigned_abs()
    }

    /// The database's clock, without I/O. Within a term it never runs backwards.
    pub fn now(&self) -> UnixMs {
        self.state.clock.lock().read(Instant::now())
    }

    /// Whether no other daemon can be leading yet. It needs no I/O, so it is right straight after a pause.
    pub fn is_valid(&self) -> bool {
        !self.state.end.is_cancelled() && Instant::now() < self.state.clock.lock().deadline()
    }

    /// Ends the term, cuts its connections, and lets a standby take over at once.
    pub fn resign(&self) {
        self.state.end.cancel();
    }

    pub async fn ended(&self) {
        self.state.end.cancelled().await;
    }

    /// Waits until the term has ended and has told Postgres so, or failed to.
    pub async fn released(&self) {
        self.state.released.cancelled().await;
    }

    pub fn metrics(&self) -> &Metrics {
        &self.state.metrics
    }

    /// A connection that cannot write.
    pub async fn read(&self) -> Result<Connection, Error> {
        Ok(self.state.readers.get().await?)
    }

    /// A transaction that sees one instant and cannot write.
    pub async fn snapshot(&self) -> Result<Tx, Error> {
        // A dropped partition vanishes from older snapshots too; the lock keeps retention away.
        let opening = "BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK TABLE journal IN ACCESS SHARE MODE";
        Tx::begin(self.read().await?, opening, CancellationToken::new()).await
    }

    /// A transaction that commits before the next term begins, or never.
    pub async fn write(&self) -> Result<Tx, Error> {
        let opening = format!("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT fence({})", self.state.epoch);
        let begun = Tx::begin(self.state.writers.get().await?, &opening, self.state.end.clone()).await;
        if matches!(begun, Err(Error::Deposed)) {
            self.resign();
        }
        begun
    }
}

impl State {
    async fn keep(self: Arc<Self>, client: Client) {
        if let Some(cause) = self.end.run_until_cancelled(self.renew_until_lost(&client)).await {
            tracing::warn!(epoch = self.epoch, cause, "the term as leader has ended");
        }
        self.end.cancel();
        self.readers.close();
        self.writers.close();
        let release = format!("UPDATE leadership SET expires_at = '-infinity' WHERE epoch = {}", self.epoch);
        if !matches!(timeout(RELEASE_LIMIT, client.batch_execute(&release)).await, Ok(Ok(()))) {
            tracing::debug!(epoch = self.epoch, "the leadership row is left to expire");
        }
        self.released.cancel();
    }

    async fn renew_until_lost(&self, client: &Client) -> String {
        loop {
            let (sent, deadline) = (Instant::now(), self.clock.lock().deadline());
            if sent >= deadline {
                return "this process was paused".into();
            }
            let read = match timeout_at(deadline, self.renew(client)).await.unwrap_or(Err(Error::TimedOut)) {
                Ok(read) => read,
                Err(error) => return error.to_string(),
            };
            // The time is read under the lock, so that `is_valid` never turns true again.
            if let Err(cause) = self.clock.lock().renew(sent, read, Instant::now()) {
                return cause.into();
            }
            sleep(RENEW_EVERY.saturating_sub(sent.elapsed())).await;
        }
    }

    async fn renew(&self, client: &Client) -> Result<UnixMs, Error> {
        let renew = "UPDATE leadership SET expires_at = clock_timestamp() + $2 * interval '1 ms'
                     WHERE epoch = $1 AND expires_at > clock_timestamp() RETURNING clock_timestamp()";
        // One round trip, so that a pause of this process cannot leave the row locked.
        let row =
            client.query_typed_opt(renew, &[(&self.epoch, Type::INT8), (&LIFETIME_MS, Type::INT4)]).await?;
        let Sql(read) = row.ok_or(Error::Deposed)?.try_get(0)?;
        Ok(read)
    }
}
