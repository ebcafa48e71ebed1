//! The six limits, as columns of a tier or a tenant.

use saltgate_admin::{Clearable, Limits, LimitsChange};
use saltgate_core::money::Money;
use tokio_postgres::Row;

use super::{Result, check};
use crate::db::{Client, Sql};

pub const COLUMNS: &str = "rpm, tpm, streams, monthly_budget, max_context_tokens, max_n";

/// The columns in force for the tenant `t` in the tier `r`.
pub const IN_FORCE: &str = "
    coalesce(t.rpm, r.rpm) AS rpm, coalesce(t.tpm, r.tpm) AS tpm, coalesce(t.streams, r.streams) AS streams,
    coalesce(t.monthly_budget, r.monthly_budget) AS monthly_budget,
    coalesce(t.max_context_tokens, r.max_context_tokens) AS max_context_tokens,
    coalesce(t.max_n, r.max_n) AS max_n";

pub fn read(row: &Row) -> Result<Limits> {
    let rate = |name| row.try_get(name).map(i64::unsigned_abs);
    let size = |name| row.try_get(name).map(i32::unsigned_abs);
    Ok(Limits {
        rpm: rate("rpm")?,
        tpm: rate("tpm")?,
        streams: rate("streams")?,
        monthly_budget: row.try_get::<_, Sql<Money>>("monthly_budget")?.0,
        max_context_tokens: size("max_context_tokens")?,
        max_n: size("max_n")?,
    })
}

/// Whether the change sets any limit to null.
pub fn clears_any(change: &LimitsChange) -> bool {
    [change.rpm, change.tpm, change.streams].contains(&Some(None))
        || [change.max_context_tokens, change.max_n].contains(&Some(None))
        || change.monthly_budget == Some(None)
}

/// Sets the limits of the row of `table` whose column `key` is `id`.
pub async fn write(
    db: &Client,
    (table, key): (&'static str, &'static str),
    id: &str,
    change: &LimitsChange,
) -> Result<()> {
    let rpm = checked("limits.rpm", change.rpm, check::rate)?;
    let tpm = checked("limits.tpm", change.tpm, check::rate)?;
    let streams = checked("limits.streams", change.streams, check::rate)?;
    let budget = checked("limits.monthly_budget", change.monthly_budget, check::budget)?;
    let context = checked("limits.max_context_tokens", change.max_context_tokens, check::size)?;
    let max_n = checked("limits.max_n", change.max_n, check::size)?;
    let given = [
        change.rpm.is_some(),
        change.tpm.is_some(),
        change.streams.is_some(),
        change.monthly_budget.is_some(),
        change.max_context_tokens.is_some(),
        change.max_n.is_some(),
    ];
    let set = COLUMNS.split(", ").zip(1..).map(|(column, place)| {
        format!("{column} = CASE WHEN ($7::boolean[])[{place}] THEN ${place} ELSE {column} END")
    });
    let update = format!("UPDATE {table} SET {} WHERE {key} = $8", set.collect::<Vec<_>>().join(", "));
    db.execute(&update, &[&rpm, &tpm, &streams, &budget.map(Sql), &context, &max_n, &&given[..], &id])
        .await?;
    Ok(())
}

fn checked<T, U>(field: &str, value: Clearable<T>, check: fn(&str, T) -> Result<U>) -> Result<Option<U>> {
    value.flatten().map(|value| check(field, value)).transpose()
}
