//! What the journal shows of one minute's limits, for the proxies that can no longer say.

use saltgate_core::{
    ids::{RunId, TenantId},
    time::Minute,
};
use uuid::Uuid;

use crate::{
    db::{Error, Sql},
    leadership::Term,
};

/// An index on the time of admission would slow every insert. Batches are in the order of time too,
/// and a request settles after its admission, give or take the error of a proxy's clock.
const LAST_BATCH_BEFORE: &str = "
    SELECT coalesce((SELECT batch FROM journal WHERE settled_at < $1::timestamptz - interval '10 s'
                     ORDER BY batch DESC LIMIT 1), 0)";

/// A quarantined request used the engine too. Its count is cut from the text, which need not be JSON
/// that Postgres can read.
const USAGE: &str = r#"
    SELECT tenant, run, sum(requests), least(greatest(sum(tokens), 0), 1e18)::bigint
    FROM (SELECT tenant, run, 1 - part AS requests, window_tokens AS tokens FROM journal
          WHERE batch > $4 AND admitted_at >= $1 AND admitted_at < $2
          UNION ALL
          SELECT tenant, substring(record FROM '"run":"([^"]+)"')::uuid, 1,
                 substring(record FROM '"window_tokens":(\d+)')::numeric FROM quarantine
          WHERE admitted_at >= $1 AND admitted_at < $2 AND charged = 0) used
    WHERE run <> ALL($3) GROUP BY tenant, run"#;

/// Each tenant's requests and tokens in the minute, on each run that is not in `runs`.
pub async fn minute_usage(
    term: &Term,
    minute: Minute,
    runs: &[RunId],
) -> Result<Vec<(TenantId, RunId, u64, u64)>, Error> {
    let (start, end) = (Sql(minute.start()), Sql(minute.end()));
    let runs: Vec<Uuid> = runs.iter().map(|run| run.0).collect();
    let client = term.read().await?;
    let after: i64 = client.query_one(LAST_BATCH_BEFORE, &[&start]).await?.try_get(0)?;
    let rows = client.query(USAGE, &[&start, &end, &runs, &after]).await?;
    let usage = rows.iter().map(|row| {
        let (Sql(tenant), requests, tokens): (_, i64, i64) =
            (row.try_get(0)?, row.try_get(2)?, row.try_get(3)?);
        Ok((tenant, RunId(row.try_get(1)?), requests.unsigned_abs(), tokens.unsigned_abs()))
    });
    usage.collect()
}
