//! Invoices, from usage records and their stamped prices. No balance and no price list is read.

use jiff::{Timestamp, tz::TimeZone};
use saltgate_admin::{EntryKind, Invoice, InvoiceLine, Period};
use saltgate_core::{ids::TenantId, money::Money};

use super::{
    daily::{SUMS, totals},
    ensure_ordered,
};
use crate::{
    db::{Sql, Tx},
    registry::{Error, Result, prices, tenants},
    store::money,
};

/// `db` is one snapshot, so the figures agree with each other while settlement goes on.
pub async fn draw_up(db: &Tx, id: &TenantId, period: Period) -> Result<Invoice> {
    let (Period { from, to }, tenant) = (period, id.as_str());
    ensure_ordered(from, to)?;
    tenants::status(db, tenant).await?;
    ensure_retained(db, period).await?;

    let lines = charges(db, tenant, period).await?;
    let entries: Vec<_> =
        money::entries(db, id, from, to, 0, None).await?.into_iter().map(|(_, entry)| entry).collect();
    let (credits, corrections): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry.kind == EntryKind::Credit);
    let [credits, corrections] =
        [credits, corrections].map(|entries| entries.iter().map(|entry| entry.amount).sum());
    let (opening_balance, charges) = (position_at(db, tenant, from).await?, cost(&lines));
    Ok(Invoice {
        tenant: tenant.to_owned(),
        from,
        to,
        lines,
        entries,
        quarantined_requests: unresolved(db, tenant, period).await?,
        opening_balance,
        credits,
        corrections,
        charges,
        closing_balance: opening_balance + credits + corrections - charges,
    })
}

async fn ensure_retained(db: &Tx, period: Period) -> Result<()> {
    let horizon: Timestamp = db.query_one("SELECT horizon FROM ledger", &[]).await?.try_get(0)?;
    let splits_a_day =
        |at: &Timestamp| TimeZone::UTC.to_datetime(*at).time() != jiff::civil::Time::midnight();
    match [period.from, period.to].into_iter().flatten().find(|at| *at < horizon && splits_a_day(at)) {
        Some(at) => Err(Error::Invalid(format!(
            "{at} is not midnight in UTC, and only whole days are kept of the time before {horizon}"
        ))),
        None => Ok(()),
    }
}

/// Whole days come from the rollups, which sum the journal by stamped price. The journal itself
/// gives the parts of days at either end, and the rows that are not rolled up yet.
async fn charges(db: &Tx, tenant: &str, period: Period) -> Result<Vec<InvoiceLine>> {
    let columns = "model, price_input, price_output, price_cached, prompt_tokens, cached_tokens, completion_tokens, cost";
    let (from, to) = ("coalesce($2::timestamptz, '-infinity')", "coalesce($3::timestamptz, 'infinity')");
    let first = format!("date_trunc('day', ({from} AT TIME ZONE 'UTC') + interval '23:59:59.999999')");
    let end = format!("date_trunc('day', {to} AT TIME ZONE 'UTC')");
    let rows = format!(
        "SELECT {columns}, (part = 0)::integer FROM journal
         WHERE tenant = $1 AND admitted_at >= {from} AND admitted_at < {to}"
    );
    let select = format!(
        "SELECT model, price_input, price_output, price_cached, {SUMS} FROM (
             SELECT {columns}, requests FROM rollups WHERE tenant = $1 AND day >= {first} AND day < {end}
             UNION ALL {rows} AND admitted_at < {first} AT TIME ZONE 'UTC'
             UNION ALL {rows} AND admitted_at >= greatest({first}, {end}) AT TIME ZONE 'UTC'
             UNION ALL {rows} AND admitted_at >= {first} AT TIME ZONE 'UTC' AND admitted_at < {end} AT TIME ZONE 'UTC'
                              AND batch > $4
         ) AS charges GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"
    );
    let rolled_up: i64 = db.query_one("SELECT batch FROM rollup_progress", &[]).await?.try_get(0)?;
    let rows = db.query(&select, &[&tenant, &period.from, &period.to, &rolled_up]).await?;
    let lines = rows.iter().map(|row| {
        Ok(InvoiceLine {
            model: row.try_get("model")?,
            prices: prices::read(row, prices::STAMPED)?,
            totals: totals(row)?,
        })
    });
    lines.collect()
}

fn cost(lines: &[InvoiceLine]) -> Money {
    lines.iter().map(|line| line.totals.cost).sum()
}

/// The balance less the arrears, counting only what came before `at`.
async fn position_at(db: &Tx, tenant: &str, at: Option<Timestamp>) -> Result<Money> {
    if at.is_none() {
        return Ok(Money::ZERO);
    }
    let select = "SELECT (SELECT coalesce(sum(amount), 0) FROM credits WHERE tenant = $1 AND created_at < $2)
                       + (SELECT coalesce(sum(amount), 0) FROM corrections WHERE tenant = $1 AND created_at < $2)";
    let Sql::<Money>(entered) = db.query_one(select, &[&tenant, &at]).await?.try_get(0)?;
    Ok(entered - cost(&charges(db, tenant, Period { from: None, to: at }).await?))
}

async fn unresolved(db: &Tx, tenant: &str, period: Period) -> Result<u64> {
    let select = "SELECT count(*) FROM quarantine q
                  WHERE tenant = $1 AND admitted_at >= coalesce($2::timestamptz, '-infinity')
                    AND admitted_at < coalesce($3::timestamptz, 'infinity')
                    AND NOT EXISTS (SELECT FROM corrections c WHERE c.request_id = q.request_id AND kind = 'resolution')";
    Ok(db.query_one(select, &[&tenant, &period.from, &period.to]).await?.try_get(0).map(i64::unsigned_abs)?)
}
