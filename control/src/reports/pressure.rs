//! Each tenant's shed and aborted requests.

use saltgate_admin::{Page, Pressure, PressureQuery};
use saltgate_core::time::UnixMs;
use tokio_postgres::Row;

use super::ensure_ordered;
use crate::{
    db::{Client, Sql},
    registry::{Paging, Result, tenants},
};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// A request has one row that says its client left: a swept row says that its proxy died.
const SELECT: &str = "
    SELECT id, sent.*, lost.* FROM (SELECT id FROM tenants WHERE id > $1 AND ($2::text IS NULL OR id = $2) ORDER BY id) t,
    LATERAL (SELECT count(*) FILTER (WHERE part = 0) AS requests,
                    count(*) FILTER (WHERE outcome = 'client_left') AS aborted,
                    coalesce(sum(duration_ms) FILTER (WHERE outcome = 'client_left'), 0)::bigint AS aborted_engine_ms
             FROM journal WHERE tenant = id AND admitted_at >= $3 AND admitted_at < $4) sent,
    LATERAL (SELECT coalesce(sum(shed), 0)::bigint AS shed, coalesce(sum(left_queue), 0)::bigint AS left_queue
             FROM sheds WHERE tenant = id AND minute >= $3 AND minute < $4) lost
    WHERE requests + shed + left_queue > 0 ORDER BY id LIMIT $5";

pub async fn list(db: &Client, query: PressureQuery, now: UnixMs) -> Result<Page<Pressure>> {
    let PressureQuery { tenant, from, to, limit, after } = query;
    ensure_ordered(from, to)?;
    if let Some(tenant) = &tenant {
        tenants::status(db, tenant).await?;
    }
    let to = to.map_or(now, UnixMs::from);
    let from = from.map_or(UnixMs(to.0 - HOUR_MS), UnixMs::from);
    // Sheds are counted by the minute, and a rate needs both of its counts from one period.
    let [from, to] = [from.0, to.0 + MINUTE_MS - 1].map(|ms| Sql(UnixMs(ms - ms.rem_euclid(MINUTE_MS))));
    let paging = Paging::new(limit, after)?;
    let rows = db.query(SELECT, &[&paging.after_name(), &tenant, &from, &to, &paging.fetch()]).await?;
    Ok(paging.page(rows.iter().map(read).collect::<Result<_>>()?, |row: &Pressure| row.tenant.clone()))
}

fn read(row: &Row) -> Result<Pressure> {
    let count = |name| row.try_get(name).map(i64::unsigned_abs);
    let (requests, aborted, shed, left_queue) =
        (count("requests")?, count("aborted")?, count("shed")?, count("left_queue")?);
    let rate = |part: u64, whole: u64| (part as f64 / whole.max(1) as f64 * 1e4).round() / 1e4;
    Ok(Pressure {
        tenant: row.try_get("id")?,
        requests,
        shed,
        left_queue,
        shed_rate: rate(shed, requests + shed + left_queue),
        aborted,
        abort_rate: rate(aborted, requests),
        aborted_engine_ms: count("aborted_engine_ms")?,
    })
}
