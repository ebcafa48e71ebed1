//! Reads the audit log.

use saltgate_admin::{AuditEvent, AuditQuery, Page};

use super::{Paging, Result, tenants};
use crate::db::Client;

/// Oldest first.
pub async fn list(db: &Client, query: AuditQuery) -> Result<Page<AuditEvent>> {
    let AuditQuery { tenant, actor, action, subject, from, to, limit, after } = query;
    let paging = Paging::new(limit, after)?;
    if let Some(tenant) = &tenant {
        tenants::status(db, tenant).await?;
    }
    let select = "
        SELECT * FROM audit_log WHERE id > $1 AND ($3::text IS NULL OR tenant = $3)
            AND ($4::text IS NULL OR $4 IN (actor, approver)) AND ($5::text IS NULL OR $5 IN (action, split_part(action, '.', 1)))
            AND ($6::text IS NULL OR subject = $6) AND ($7::timestamptz IS NULL OR at >= $7) AND ($8::timestamptz IS NULL OR at < $8)
        ORDER BY id LIMIT $2";
    let after = paging.after::<i64>()?.unwrap_or_default();
    let rows =
        db.query(select, &[&after, &paging.fetch(), &tenant, &actor, &action, &subject, &from, &to]).await?;
    let events = rows.iter().map(|row| {
        Ok(AuditEvent {
            id: row.try_get("id")?,
            at: row.try_get("at")?,
            actor: row.try_get("actor")?,
            approver: row.try_get("approver")?,
            action: row.try_get("action")?,
            tenant: row.try_get("tenant")?,
            subject: row.try_get("subject")?,
            detail: row.try_get("detail")?,
        })
    });
    Ok(paging.page(events.collect::<Result<_>>()?, |event: &AuditEvent| event.id.to_string()))
}
