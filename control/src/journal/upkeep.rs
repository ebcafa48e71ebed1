//! The journal's periodic work: rollups, retention, and the gauges that call for an operator.

use std::{num::NonZeroU32, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Retention, retire, roll_up};
use crate::{db::Error, leadership::Term};

const EVERY: Duration = Duration::from_secs(5);
/// After an outage, each proxy must first replay its spool, or lapse and so hold retention back.
const FIRST_RETIRE: Duration = Duration::from_secs(60);
const RETIRE_EVERY: Duration = Duration::from_secs(600);

const GAUGES: &str = "
    SELECT (SELECT count(*) FROM quarantine q WHERE NOT EXISTS
               (SELECT FROM corrections c WHERE c.request_id = q.request_id AND c.kind = 'resolution')),
           (SELECT count(*) FROM balances WHERE arrears > 0)";

/// Runs until the term ends. A failed round is tried again, and holds up no settlement.
pub async fn upkeep(term: &Term, retention_days: Option<NonZeroU32>) {
    let rounds = async {
        let mut retire_at = Instant::now() + FIRST_RETIRE;
        loop {
            let retention = retention_days.filter(|_| Instant::now() >= retire_at);
            match round(term, retention).await {
                Ok(()) if retention.is_some() => retire_at = Instant::now() + RETIRE_EVERY,
                Err(error) if term.is_valid() => {
                    term.metrics().upkeep_failures.inc();
                    tracing::error!(%error, "the journal's upkeep failed");
                }
                _ => {}
            }
            sleep(EVERY).await;
        }
    };
    tokio::select! {
        () = term.ended() => {}
        () = rounds => {}
    }
}

async fn round(term: &Term, retention_days: Option<NonZeroU32>) -> Result<(), Error> {
    let gauges = term.read().await?.query_one(GAUGES, &[]).await?;
    term.metrics().quarantine_open.set(gauges.try_get(0)?);
    term.metrics().tenants_in_arrears.set(gauges.try_get(1)?);
    roll_up(term).await?;
    let Some(days) = retention_days else { return Ok(()) };
    match retire(term, days).await? {
        Retention::Done => {}
        Retention::AwaitsProxy(month, proxy) => tracing::warn!(
            month = %month.0,
            proxy,
            "retention keeps a month until this lapsed proxy returns or is forgotten"
        ),
        Retention::AwaitsRollups(month) | Retention::AwaitsReaders(month) => {
            tracing::info!(month = %month.0, "retention keeps a month that is in use, and will try again");
        }
    }
    Ok(())
}
