//! How each pool has served of late, from the journal's newest rows.

use saltgate_admin::{Latency, Percentiles, PoolLatency};
use saltgate_core::time::UnixMs;
use tokio_postgres::Row;

use crate::{db::Client, registry::Result};

const WINDOW_SECONDS: u32 = 300;
const MOST_ROWS: i64 = 20_000;
const REACH: &str = "SELECT ceil(extract(epoch FROM now() - settled_at))::integer FROM journal ORDER BY batch DESC OFFSET $1 LIMIT 1";

/// The bound on rows keeps it cheap at any rate of requests. A request counts in its model's present pool.
const SELECT: &str = "
    WITH recent AS (
        SELECT j.*, CASE WHEN streamed THEN ttft_ms END::float8 AS ttft,
               CASE WHEN streamed AND outcome = 'completed' AND completion_tokens > fanout
                    THEN (duration_ms - ttft_ms) / (completion_tokens::float8 / fanout - 1) END AS tpot,
               coalesce((SELECT id FROM pools WHERE owner = j.tenant AND m.name = ANY(models)), m.pool) AS pool
        FROM (SELECT * FROM journal ORDER BY batch DESC LIMIT $2) AS j
        LEFT JOIN adapters a ON a.name = j.model JOIN models m ON m.name = coalesce(a.base, j.model)
        WHERE part = 0 AND settled_at > now() - $1 * interval '1 second'
    )
    SELECT pool, count(*) AS requests,
           count(*) FILTER (WHERE outcome IN ('engine_failed', 'timed_out', 'interrupted', 'proxy_died')) AS failed,
           percentile_disc('{0.5,0.99}'::float8[]) WITHIN GROUP (ORDER BY ttft) AS ttft,
           percentile_disc('{0.5,0.99}'::float8[]) WITHIN GROUP (ORDER BY tpot) AS tpot,
           sum(prompt_tokens)::bigint AS prompt, sum(cached_tokens)::bigint AS cached,
           sum(completion_tokens)::bigint AS completion
    FROM recent GROUP BY pool ORDER BY pool";

pub async fn measure(db: &Client, now: UnixMs) -> Result<Latency> {
    let data = db
        .query(SELECT, &[&f64::from(WINDOW_SECONDS), &MOST_ROWS])
        .await?
        .iter()
        .map(read)
        .collect::<Result<_>>()?;
    let reach = db
        .query_opt(REACH, &[&MOST_ROWS])
        .await?
        .map(|row| row.try_get(0).map(i32::unsigned_abs))
        .transpose()?;
    Ok(Latency {
        at: now.timestamp(),
        window_seconds: reach.unwrap_or(u32::MAX).clamp(1, WINDOW_SECONDS),
        data,
    })
}

fn read(row: &Row) -> Result<PoolLatency> {
    let count = |name| row.try_get(name).map(i64::unsigned_abs);
    let spread = |name| {
        row.try_get(name)
            .map(|both: Option<Vec<f64>>| both.map(|both| Percentiles { p50: both[0], p99: both[1] }))
    };
    Ok(PoolLatency {
        pool: row.try_get("pool")?,
        requests: count("requests")?,
        failed: count("failed")?,
        ttft_ms: spread("ttft")?,
        tpot_ms: spread("tpot")?,
        prompt_tokens: count("prompt")?,
        cached_tokens: count("cached")?,
        completion_tokens: count("completion")?,
    })
}
