//! Sums the journal by tenant, day, key, model and prices. It runs beside settlement, without its lock.

use crate::{db::Error, leadership::Term};

/// One transaction takes whole batches, until it has this many rows.
const STEP_ROWS: i64 = 500_000;

/// Batch numbers commit in order, so no row at or below the ledger's is still to come.
const NEXT_STEP: &str = "
    SELECT done.batch, ledger.batch,
           (SELECT batch FROM journal WHERE batch > done.batch ORDER BY batch OFFSET $1 LIMIT 1)
    FROM rollup_progress done, ledger";

const ADD: &str = "
    INSERT INTO rollups AS r (tenant, day, key, model, price_input, price_output, price_cached,
                              requests, prompt_tokens, cached_tokens, completion_tokens, cost)
    SELECT tenant, (admitted_at AT TIME ZONE 'UTC')::date, key, model, price_input, price_output, price_cached,
           count(*) FILTER (WHERE part = 0), sum(prompt_tokens), sum(cached_tokens), sum(completion_tokens),
           sum(cost)
    FROM journal WHERE batch > $1 AND batch <= $2
    GROUP BY 1, 2, 3, 4, 5, 6, 7
    ON CONFLICT (tenant, day, key, model, price_input, price_output, price_cached) DO UPDATE SET
        requests = r.requests + excluded.requests,
        prompt_tokens = r.prompt_tokens + excluded.prompt_tokens,
        cached_tokens = r.cached_tokens + excluded.cached_tokens,
        completion_tokens = r.completion_tokens + excluded.completion_tokens,
        cost = r.cost + excluded.cost";

/// Brings the rollups up to the last batch that had committed when it began.
pub async fn roll_up(term: &Term) -> Result<(), Error> {
    loop {
        let tx = term.write().await?;
        tx.batch_execute("SET LOCAL work_mem = '128MB'; SELECT FROM rollup_progress FOR UPDATE").await?;
        let step = tx.query_one(NEXT_STEP, &[&STEP_ROWS]).await?;
        let (done, latest, cut): (i64, i64, Option<i64>) =
            (step.try_get(0)?, step.try_get(1)?, step.try_get(2)?);
        if done == latest {
            return Ok(());
        }
        let through = cut.unwrap_or(latest);
        tx.execute(ADD, &[&done, &through]).await?;
        tx.execute("UPDATE rollup_progress SET batch = $1", &[&through]).await?;
        tx.commit().await?;
        if through == latest {
            return Ok(());
        }
    }
}
