//! Counts each tenant's shed requests by the minute. They are statistics: a failover may lose the last second.

use std::{collections::HashMap, time::Duration};

use saltgate_core::ids::TenantId;

use crate::{
    db::{Error, Sql},
    leadership::Term,
    load::Losses,
    sync::Hub,
};

const EVERY: Duration = Duration::from_secs(1);

const ADD: &str = "
    INSERT INTO sheds AS s (tenant, minute, shed, left_queue)
    SELECT tenant, $1, shed, left_queue FROM unnest($2::text[], $3::bigint[], $4::bigint[]) AS new (tenant, shed, left_queue)
    ON CONFLICT (tenant, minute) DO UPDATE SET shed = s.shed + excluded.shed, left_queue = s.left_queue + excluded.left_queue";

/// Rates need the journal's rows too, so these go when those do.
const RETIRE: &str = "DELETE FROM sheds WHERE minute < (SELECT horizon FROM ledger)";

/// Runs until the term ends.
pub async fn record(term: Term, hub: Hub) {
    while let Some(losses) = hub.take_losses().await {
        if !losses.is_empty()
            && let Err(error) = add(&term, &losses).await
        {
            tracing::warn!(%error, "counts of shed requests are lost");
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn add(term: &Term, losses: &HashMap<TenantId, Losses>) -> Result<(), Error> {
    let tenants: Vec<_> = losses.keys().map(TenantId::as_str).collect();
    let (shed, left): (Vec<_>, Vec<_>) =
        losses.values().map(|lost| (lost.shed.cast_signed(), lost.left.cast_signed())).unzip();
    let tx = term.write().await?;
    tx.execute(ADD, &[&Sql(term.now().minute().start()), &tenants, &shed, &left]).await?;
    tx.execute(RETIRE, &[]).await?;
    tx.commit().await
}
