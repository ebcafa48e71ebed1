//! Usage as people read it: one row for a request, whatever was appended about it since.

use jiff::Timestamp;
use saltgate_admin::{Page, Prices, Usage, UsageQuery, UsageState};
use saltgate_core::{money::Money, usage::Record};
use tokio_postgres::{Row, types::ToSql};
use uuid::Uuid;

use super::ensure_ordered;
use crate::{
    db::{self, Sql, Tx},
    registry::{Paging, Result, prices, read_word, tenants},
};

/// Part 1 holds differences for the counts and the cost, and the final word on all else.
const SETTLED: &str = "
    SELECT r.request_id, r.admitted_at, r.tenant, r.key, r.model, r.endpoint, r.degraded,
           r.price_input, r.price_output, r.price_cached,
           r.prompt_tokens + coalesce(late.prompt_tokens, 0) AS prompt_tokens,
           r.cached_tokens + coalesce(late.cached_tokens, 0) AS cached_tokens,
           r.completion_tokens + coalesce(late.completion_tokens, 0) AS completion_tokens,
           r.cost + coalesce(late.cost, 0) AS cost,
           coalesce(late.outcome, r.outcome) AS outcome, coalesce(late.estimated, r.estimated) AS estimated,
           coalesce(late.ttft_ms, r.ttft_ms) AS ttft_ms, coalesce(late.duration_ms, r.duration_ms) AS duration_ms,
           r.streamed, coalesce(late.finish, r.finish) AS finish, coalesce(refund.amount, 0) AS refunded
    FROM journal r
    LEFT JOIN journal late ON (late.request_id, late.part, late.admitted_at) = (r.request_id, 1, r.admitted_at)
    LEFT JOIN corrections refund ON refund.request_id = r.request_id AND refund.kind = 'refund'
    WHERE r.part = 0 AND NOT EXISTS (SELECT FROM quarantine q WHERE q.request_id = r.request_id)
      AND ($2::text IS NULL OR r.key = $2) AND ($3::text IS NULL OR r.model = $3) AND $10::boolean IS NOT TRUE";

/// Postgres cannot read JSON that holds a NUL, and a record may be quarantined for just that.
const QUARANTINED: &str = r"
    SELECT r.record, r.reason, r.admitted_at, fix.id IS NOT NULL AS resolved,
           fix.prompt_tokens, fix.cached_tokens, fix.completion_tokens,
           r.charged - coalesce(fix.amount, 0) AS cost, coalesce(refund.amount, 0) AS refunded
    FROM quarantine r
    LEFT JOIN corrections fix ON fix.request_id = r.request_id AND fix.kind = 'resolution'
    LEFT JOIN corrections refund ON refund.request_id = r.request_id AND refund.kind = 'refund'
    WHERE ($2::text IS NULL OR replace(r.record, '\u0000', '\u0001')::json ->> 'key' = $2)
      AND ($3::text IS NULL OR replace(r.record, '\u0000', '\u0001')::json ->> 'model' = $3)
      AND ($10::boolean IS NULL OR (fix.id IS NULL) = $10)";

const FILTERS: &str = "
    AND ($1::text IS NULL OR r.tenant = $1) AND ($4::uuid IS NULL OR r.request_id = $4)
    AND ($5::timestamptz IS NULL OR r.admitted_at >= $5) AND ($6::timestamptz IS NULL OR r.admitted_at < $6)";

const BY_ADMISSION: &str = "
    AND ($7::timestamptz IS NULL OR r.admitted_at >= $7 AND (r.admitted_at, r.request_id) > ($7, $8::uuid))
    ORDER BY r.admitted_at, r.request_id LIMIT $9";

/// Across tenants only the ids are indexed. They begin with the time at which they were made.
const BY_ID: &str = "AND ($7::timestamptz IS NULL OR r.request_id > $8::uuid) ORDER BY r.request_id LIMIT $9";

pub async fn list(db: &Tx, query: UsageQuery) -> Result<Page<Usage>> {
    let UsageQuery { tenant, key, model, request_id, state, from, to, limit, after } = query;
    ensure_ordered(from, to)?;
    if let Some(tenant) = &tenant {
        tenants::status(db, tenant).await?;
    }
    let paging = Paging::new(limit, after)?;
    let (after_time, after_id) = paging.after_with(parse_cursor)?.unzip();
    let quarantined = state.map(|state| state == UsageState::Quarantined);
    let values: [&(dyn ToSql + Sync); _] = [
        &tenant,
        &key,
        &model,
        &request_id,
        &from,
        &to,
        &after_time,
        &after_id,
        &paging.fetch(),
        &quarantined,
    ];
    let order = if tenant.is_some() { BY_ADMISSION } else { BY_ID };

    let journal = db.query(&format!("{SETTLED} {FILTERS} {order}"), &values).await?;
    let quarantine = db.query(&format!("{QUARANTINED} {FILTERS} {order}"), &values).await?;
    let rows = journal.iter().map(read_settled).chain(quarantine.iter().map(read_quarantined));
    let mut rows = rows.collect::<Result<Vec<_>>>()?;
    rows.sort_by_key(|row| (tenant.is_some().then_some(row.admitted_at), row.request_id));
    Ok(paging.page(rows, |row| format!("{}_{}", row.admitted_at.as_microsecond(), row.request_id)))
}

fn parse_cursor(text: &str) -> Option<(Timestamp, Uuid)> {
    let (micros, id) = text.split_once('_')?;
    Some((Timestamp::from_microsecond(micros.parse().ok()?).ok()?, id.parse().ok()?))
}

fn read_settled(row: &Row) -> Result<Usage> {
    let count = |name| row.try_get(name).map(i64::unsigned_abs);
    Ok(Usage {
        request_id: row.try_get("request_id")?,
        admitted_at: row.try_get("admitted_at")?,
        tenant: row.try_get("tenant")?,
        key: row.try_get("key")?,
        model: row.try_get("model")?,
        endpoint: read_word(row, "endpoint")?,
        state: UsageState::Settled,
        outcome: read_word(row, "outcome")?,
        prompt_tokens: count("prompt_tokens")?,
        cached_tokens: count("cached_tokens")?,
        completion_tokens: count("completion_tokens")?,
        estimated: row.try_get("estimated")?,
        degraded: row.try_get("degraded")?,
        prices: prices::read(row, prices::STAMPED)?,
        cost: row.try_get::<_, Sql<Money>>("cost")?.0,
        refunded: row.try_get::<_, Sql<Money>>("refunded")?.0,
        quarantine_reason: None,
        ttft_ms: row.try_get::<_, Option<i64>>("ttft_ms")?.map(i64::unsigned_abs),
        duration_ms: count("duration_ms")?,
        streamed: row.try_get("streamed")?,
        finish_reason: read_word(row, "finish")?,
    })
}

/// Shows the counts that were reported, or once it is resolved those that were charged.
fn read_quarantined(row: &Row) -> Result<Usage> {
    let record: Record = serde_json::from_str(row.try_get("record")?)
        .map_err(|_| db::Error::Corrupt("a quarantined record that cannot be read".into()))?;
    let count = |name, reported: u32| {
        row.try_get(name).map(|charged: Option<i64>| charged.map_or(reported.into(), i64::unsigned_abs))
    };
    Ok(Usage {
        request_id: record.request_id.0,
        admitted_at: row.try_get("admitted_at")?,
        tenant: record.tenant.to_string(),
        key: record.key.to_string(),
        model: record.model.to_string(),
        endpoint: record.endpoint,
        state: if row.try_get("resolved")? { UsageState::Settled } else { UsageState::Quarantined },
        outcome: record.outcome,
        prompt_tokens: count("prompt_tokens", record.tokens.prompt)?,
        cached_tokens: count("cached_tokens", record.tokens.cached)?,
        completion_tokens: count("completion_tokens", record.tokens.completion)?,
        estimated: record.estimated,
        degraded: record.degraded,
        prices: Prices {
            input: record.prices.input,
            output: record.prices.output,
            cached: record.prices.cached,
        },
        cost: row.try_get::<_, Sql<Money>>("cost")?.0,
        refunded: row.try_get::<_, Sql<Money>>("refunded")?.0,
        quarantine_reason: Some(row.try_get("reason")?),
        ttft_ms: record.ttft_ms.map(u64::from),
        duration_ms: record.duration_ms.into(),
        streamed: record.streamed,
        finish_reason: record.finish,
    })
}
