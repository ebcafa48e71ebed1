//! Closing a tenant. Each step can be repeated, so a call that is cut short is simply made again.

use std::time::Duration;

use saltgate_admin::{Changed, CloseTenant, Closure, Period, TenantStatus};
use saltgate_core::ids::TenantId;

use super::{
    Leader, invoice,
    leader::{Applied, Reply},
};
use crate::registry::tenants;

/// How long a call waits for the last streams to end and settle.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn close(leader: &Leader, id: &TenantId, close: &CloseTenant) -> Reply<Closure> {
    let mut edit = leader.begin().await?;
    let status = tenants::begin_closing(&mut edit, id.as_str(), close).await?;
    let Changed { value: mut status, mut unconfirmed } = edit.commit(status).await?.changed;
    // A proxy that has not heard may still be admitting the tenant's requests.
    if status == TenantStatus::Closing && unconfirmed.is_empty() && settles(leader, id).await {
        let mut edit = leader.begin().await?;
        tenants::retire(&mut edit, id).await?;
        Changed { value: status, unconfirmed } = edit.commit(TenantStatus::Closed).await?.changed;
    }
    let statement = invoice::draw_up(&leader.term.snapshot().await?, id, Period::default()).await?;
    let mut applied = Applied::new(Closure { status, statement }, unconfirmed);
    applied.complete &= status == TenantStatus::Closed;
    Ok(applied)
}

async fn settles(leader: &Leader, id: &TenantId) -> bool {
    let quiet = async {
        while !leader.hub.is_quiet(id).await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    tokio::time::timeout(SETTLE_TIMEOUT, quiet).await.is_ok()
}
