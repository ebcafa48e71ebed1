//! Reads credits and corrections as one list.

use jiff::Timestamp;
use saltgate_admin::{Entry, EntryKind};
use saltgate_core::ids::TenantId;
use tokio_postgres::Row;

use crate::db::{Client, Error, Sql};

const ALL: &str = "
    SELECT * FROM (
        SELECT tenant, id, kind, amount, reason, request_id, credit_id, created_at, batch,
               prompt_tokens, cached_tokens, completion_tokens FROM corrections
        UNION ALL
        SELECT tenant, id, 'credit', amount, reason, NULL, NULL, created_at, batch, NULL, NULL, NULL FROM credits
    ) entries WHERE tenant = $1";

/// Each kind, and its name in the database.
const KINDS: [(EntryKind, &str); 6] = [
    (EntryKind::Credit, "credit"),
    (EntryKind::Refund, "refund"),
    (EntryKind::Reversal, "credit_reversal"),
    (EntryKind::Payout, "payout"),
    (EntryKind::WriteOff, "write_off"),
    (EntryKind::Resolution, "resolution"),
];

/// A resolution's prompt, cached and completion tokens.
pub(super) type Counts = [Option<i64>; 3];

pub(super) fn stored_name(kind: EntryKind) -> &'static str {
    KINDS.iter().find(|(each, _)| *each == kind).expect("every kind is listed").1
}

/// A tenant's entries made from `from` until before `to`, oldest first. Each comes with its batch,
/// which is the `after_batch` of the page that follows it.
pub async fn entries(
    client: &Client,
    tenant: &TenantId,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    after_batch: i64,
    limit: Option<i64>,
) -> Result<Vec<(i64, Entry)>, Error> {
    let list = format!(
        "{ALL} AND created_at >= coalesce($2::timestamptz, '-infinity')
               AND created_at < coalesce($3::timestamptz, 'infinity') AND batch > $4 ORDER BY batch LIMIT $5"
    );
    let rows = client.query(&list, &[&tenant.as_str(), &from, &to, &after_batch, &limit]).await?;
    rows.iter().map(|row| Ok((row.try_get("batch")?, entry(row)?))).collect()
}

pub(super) async fn find(
    client: &Client,
    tenant: &TenantId,
    id: &str,
) -> Result<Option<(Entry, Counts)>, Error> {
    let Some(row) = client.query_opt(&format!("{ALL} AND id = $2"), &[&tenant.as_str(), &id]).await? else {
        return Ok(None);
    };
    let counts =
        [row.try_get("prompt_tokens")?, row.try_get("cached_tokens")?, row.try_get("completion_tokens")?];
    Ok(Some((entry(&row)?, counts)))
}

fn entry(row: &Row) -> Result<Entry, Error> {
    let (name, Sql(amount)): (&str, _) = (row.try_get("kind")?, row.try_get("amount")?);
    let kind = KINDS.iter().find(|(_, each)| *each == name);
    Ok(Entry {
        id: row.try_get("id")?,
        kind: kind.ok_or_else(|| Error::Corrupt(format!("a correction of kind {name:?}")))?.0,
        amount,
        reason: row.try_get("reason")?,
        request_id: row.try_get("request_id")?,
        credit_id: row.try_get("credit_id")?,
        created_at: row.try_get("created_at")?,
    })
}
