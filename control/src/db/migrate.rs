//! The embedded schema migrations.

use std::time::Duration;

use refinery::{Migration, Runner};
use tokio_postgres::error::SqlState;

use super::{Client, Error};

/// Listed by hand, because `include_str!` makes cargo rebuild when a file changes.
pub const MIGRATIONS: [(&str, &str); 8] = [
    ("V1__registry", include_str!("../../migrations/V1__registry.sql")),
    ("V2__ledger", include_str!("../../migrations/V2__ledger.sql")),
    ("V3__cluster", include_str!("../../migrations/V3__cluster.sql")),
    ("V4__sharing", include_str!("../../migrations/V4__sharing.sql")),
    ("V5__lifecycle", include_str!("../../migrations/V5__lifecycle.sql")),
    ("V6__scaling", include_str!("../../migrations/V6__scaling.sql")),
    ("V7__classes", include_str!("../../migrations/V7__classes.sql")),
    ("V8__self_service", include_str!("../../migrations/V8__self_service.sql")),
];
const LATEST: i32 = MIGRATIONS.len() as i32;

/// The timeouts free the lock of a daemon that is paused while it holds it. A statement that waits for a
/// table makes every later one wait behind it, so a migration gives way well within a leader's term.
const LOCK: &str = "SET idle_session_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s';
                    SELECT pg_advisory_lock(1935764596, 2); SET lock_timeout = '200ms'";
const UNLOCK: &str = "SELECT pg_advisory_unlock(1935764596, 2); RESET lock_timeout;
                      RESET idle_session_timeout; RESET idle_in_transaction_session_timeout";
/// Lets the work that queued behind one attempt get through before the next.
const BUSY_PAUSE: Duration = Duration::from_millis(500);

/// Brings the schema up to date, and returns its version before and after. Any number of daemons may do
/// so at once.
pub async fn migrate(client: &mut Client) -> Result<(i32, i32), Error> {
    migrate_to(client, &MIGRATIONS).await
}

/// The same with any list of names and scripts. They apply together or not at all.
pub async fn migrate_to(client: &mut Client, scripts: &[(&str, &str)]) -> Result<(i32, i32), Error> {
    client.batch_execute(LOCK).await?;
    let migrated = apply(client, scripts).await;
    client.batch_execute(UNLOCK).await?;
    migrated
}

async fn apply(client: &mut Client, scripts: &[(&str, &str)]) -> Result<(i32, i32), Error> {
    let (found, latest) = (version(client).await?, scripts.len() as i32);
    refuse_newer(found, latest)?;
    let migrations = scripts.iter().map(|(name, sql)| Migration::unapplied(name, sql));
    let migrations = migrations.collect::<Result<Vec<_>, _>>().map_err(|e| Error::Schema(e.to_string()))?;
    let mut announced = false;
    while let Err(error) = Runner::new(&migrations).set_grouped(true).run_async(client).await {
        // A lost connection is worth another try, and says nothing about the schema.
        client.batch_execute("SELECT").await?;
        let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
        let state = cause.and_then(tokio_postgres::Error::code);
        if !matches!(state, Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED)) {
            return Err(Error::Schema(cause.map_or_else(|| error.to_string(), super::describe)));
        }
        if !std::mem::replace(&mut announced, true) {
            tracing::warn!("a long transaction holds a table that the migration needs; trying until it ends");
        }
        tokio::time::sleep(BUSY_PAUSE).await;
    }
    Ok((found, latest))
}

/// Fails unless the schema is the one that this binary was built for.
pub async fn check_schema(client: &Client) -> Result<(), Error> {
    let found = version(client).await?;
    refuse_newer(found, LATEST)?;
    if found < LATEST {
        return Err(Error::Schema(format!(
            "it is at version {found} and this saltgate needs {LATEST}; run `saltgate migrate`"
        )));
    }
    Ok(())
}

fn refuse_newer(found: i32, latest: i32) -> Result<(), Error> {
    if found > latest {
        return Err(Error::Schema(format!(
            "it is at version {found}, newer than the {latest} that this saltgate knows; upgrade saltgate"
        )));
    }
    Ok(())
}

async fn version(client: &Client) -> Result<i32, Error> {
    let exists = client.query_one("SELECT to_regclass('refinery_schema_history') IS NOT NULL", &[]).await?;
    if !exists.try_get::<_, bool>(0)? {
        return Ok(0);
    }
    let latest = "SELECT coalesce(max(version), 0)::integer FROM refinery_schema_history";
    Ok(client.query_one(latest, &[]).await?.try_get(0)?)
}
