//! Reads the audit log.

use saltgate_admin::{AuditEvent, Page};

use super::{Paging, Result, tenants};
use crate::db::Client;

/// Oldest first.
pub async fn list(db: &Client, tenant: Option<&str>, paging: &Paging) -> Result<Page<AuditEvent>> {
    if let Some(tenant) = tenant {
        tenants::status(db, tenant).await?;
    }
    let select =
        "SELECT * FROM audit_log WHERE ($1::text IS NULL OR tenant = $1) AND id > $2 ORDER BY id LIMIT $3";
    let after = paging.after::<i64>()?.unwrap_or_default();
    let rows = db.query(select, &[&tenant, &after, &paging.fetch()]).await?;
    let events = rows.iter().map(|row| {
        Ok(AuditEvent {
            id: row.try_get("id")?,
            at: row.try_get("at")?,
            actor: row.try_get("actor")?,
            action: row.try_get("action")?,
            tenant: row.try_get("tenant")?,
            subject: row.try_get("subject")?,
            detail: row.try_get("detail")?,
        })
    });
    Ok(paging.page(events.collect::<Result<_>>()?, |event: &AuditEvent| event.id.to_string()))
}
