//! Usage by tenant, day, key and model: the rollups, and the journal rows that they do not hold yet.

use jiff::civil::Date;
use saltgate_admin::{DailyUsage, DailyUsageQuery, Page, Totals};
use saltgate_core::money::Money;
use tokio_postgres::Row;

use super::ensure_ordered;
use crate::{
    db::{Client, Sql},
    registry::{Paging, Result, tenants},
};

/// The columns that [`totals`] reads.
pub const SUMS: &str = "
    sum(requests)::bigint AS requests, sum(prompt_tokens)::bigint AS prompt_tokens,
    sum(cached_tokens)::bigint AS cached_tokens, sum(completion_tokens)::bigint AS completion_tokens,
    sum(cost) AS cost";

pub fn totals(row: &Row) -> Result<Totals> {
    let count = |name| row.try_get(name).map(i64::unsigned_abs);
    Ok(Totals {
        requests: count("requests")?,
        prompt_tokens: count("prompt_tokens")?,
        cached_tokens: count("cached_tokens")?,
        completion_tokens: count("completion_tokens")?,
        cost: row.try_get::<_, Sql<Money>>("cost")?.0,
    })
}

pub async fn list(db: &Client, query: DailyUsageQuery) -> Result<Page<DailyUsage>> {
    let DailyUsageQuery { tenant, key, model, from, to, limit, after } = query;
    ensure_ordered(from, to)?;
    if let Some(tenant) = &tenant {
        tenants::status(db, tenant).await?;
    }
    let paging = Paging::new(limit, after)?;
    let after = paging.after_with(parse_cursor)?.unwrap_or_default();
    // Each source is cut to a page first, so that a page costs the same wherever it lies.
    let page_of = |source: &str| {
        format!(
            "(SELECT tenant, day, key, model, {SUMS} FROM {source}
              WHERE ($1::text IS NULL OR tenant = $1) AND ($2::text IS NULL OR key = $2)
                AND ($3::text IS NULL OR model = $3) AND ($4::date IS NULL OR day >= $4)
                AND ($5::date IS NULL OR day < $5) AND (tenant, day, key, model) > ($6, $7, $8, $9)
              GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4 LIMIT $10)"
        )
    };
    let recent = "(SELECT *, (admitted_at AT TIME ZONE 'UTC')::date AS day, (part = 0)::integer AS requests
                   FROM journal WHERE batch > (SELECT batch FROM rollup_progress)) AS recent";
    let select = page_of(&format!("({} UNION ALL {}) AS pages", page_of("rollups"), page_of(recent)));
    let rows = db
        .query(
            &select,
            &[&tenant, &key, &model, &from, &to, &after.0, &after.1, &after.2, &after.3, &paging.fetch()],
        )
        .await?;
    let days = rows.iter().map(read).collect::<Result<_>>()?;
    Ok(paging.page(days, |row: &DailyUsage| format!("{}~{}~{}~{}", row.tenant, row.day, row.key, row.model)))
}

/// Only the model's name can hold the separator.
fn parse_cursor(text: &str) -> Option<(&str, Date, &str, &str)> {
    let mut parts = text.splitn(4, '~');
    Some((parts.next()?, parts.next()?.parse().ok()?, parts.next()?, parts.next()?))
}

fn read(row: &Row) -> Result<DailyUsage> {
    Ok(DailyUsage {
        day: row.try_get("day")?,
        tenant: row.try_get("tenant")?,
        key: row.try_get("key")?,
        model: row.try_get("model")?,
        totals: totals(row)?,
    })
}
