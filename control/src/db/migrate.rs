//! The embedded schema migrations.

use refinery::{Migration, Runner};

use super::{Client, Error};

/// Listed by hand, because `include_str!` makes cargo rebuild when a file changes.
const MIGRATIONS: [(&str, &str); 3] = [
    ("V1__registry", include_str!("../../migrations/V1__registry.sql")),
    ("V2__ledger", include_str!("../../migrations/V2__ledger.sql")),
    ("V3__cluster", include_str!("../../migrations/V3__cluster.sql")),
];
const LATEST: i32 = MIGRATIONS.len() as i32;

/// The timeout frees the lock of a daemon that is paused while it holds it.
const LOCK: &str = "SET idle_session_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s';
                    SELECT pg_advisory_lock(1935764596, 2)";
const UNLOCK: &str = "SELECT pg_advisory_unlock(1935764596, 2);
                      RESET idle_session_timeout; RESET idle_in_transaction_session_timeout";

/// Brings the schema up to date. Any number of daemons may do so at once.
pub async fn migrate(client: &mut Client) -> Result<(), Error> {
    client.batch_execute(LOCK).await?;
    let migrated = apply(client).await;
    migrated.and(client.batch_execute(UNLOCK).await.map_err(Error::from))
}

async fn apply(client: &mut Client) -> Result<(), Error> {
    refuse_newer(version(client).await?)?;
    let migrations = MIGRATIONS.iter().map(|(name, sql)| Migration::unapplied(name, sql));
    let migrations = migrations.collect::<Result<Vec<_>, _>>().map_err(|e| Error::Schema(e.to_string()))?;
    match Runner::new(&migrations).set_grouped(true).run_async(client).await {
        Ok(_) => Ok(()),
        Err(error) => {
            // A lost connection is worth another try, and says nothing about the schema.
            client.batch_execute("SELECT").await?;
            let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
            Err(Error::Schema(cause.map_or_else(|| error.to_string(), super::describe)))
        }
    }
}

/// Fails unless the schema is the one that this binary was built for.
pub async fn check_schema(client: &Client) -> Result<(), Error> {
    let found = version(client).await?;
    refuse_newer(found)?;
    if found < LATEST {
        return Err(Error::Schema(format!(
            "it is at version {found} and this saltgate needs {LATEST}; `saltgate control` migrates it"
        )));
    }
    Ok(())
}

fn refuse_newer(found: i32) -> Result<(), Error> {
    if found > LATEST {
        return Err(Error::Schema(format!(
            "it is at version {found}, newer than the {LATEST} that this saltgate knows; upgrade saltgate"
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
