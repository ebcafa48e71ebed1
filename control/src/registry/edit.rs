//! One change, from its first statement to its commit.

use jiff::Timestamp;
use saltgate_core::{catalog::Item, time::UnixMs};
use serde::Serialize;
use tokio_postgres::types::Json;

use super::Result;
use crate::{db::Tx, grants::Funds};

/// Edits take turns, so what one has read of the registry stays true until it commits.
pub struct Edit {
    /// Dropping it rolls the change back.
    pub db: Tx,
    pub now: UnixMs,
    pub actor: String,
    pub approver: Option<String>,
    /// To publish after the commit.
    pub items: Vec<Item>,
    pub funds: Vec<Funds>,
}

impl Edit {
    pub fn timestamp(&self) -> Timestamp {
        self.now.timestamp()
    }

    /// `detail` is stored for good, and must hold no secret.
    pub async fn audit(
        &self,
        action: &str,
        tenant: Option<&str>,
        subject: &str,
        detail: &(impl Serialize + std::fmt::Debug + Sync),
    ) -> Result<()> {
        let insert = "INSERT INTO audit_log (actor, approver, action, tenant, subject, detail) VALUES ($1, $2, $3, $4, $5, $6)";
        self.db
            .execute(insert, &[&self.actor, &self.approver, &action, &tenant, &subject, &Json(detail)])
            .await?;
        Ok(())
    }
}
