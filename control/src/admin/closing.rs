//! Closing a tenant. Each step can be repeated, so a call that is cut short is simply made again.

use saltgate_admin::{Changed, CloseTenant, Closure, Period, TenantStatus};
use saltgate_core::{catalog::Account, ids::TenantId};

use super::{
    Leader,
    leader::{Applied, Reply},
};
use crate::{registry::tenants, reports::invoice};

pub async fn close(leader: &Leader, id: &TenantId, close: &CloseTenant) -> Reply<Closure> {
    let mut edit = leader.begin().await?;
    let status = tenants::begin_closing(&mut edit, id.as_str(), close).await?;
    let Changed { value: mut status, mut unconfirmed } = edit.commit(status).await?.changed;
    // A proxy that has not heard may still be admitting the tenant's requests.
    if status == TenantStatus::Closing
        && unconfirmed.is_empty()
        && leader.hub.settles(Account::of_tenant(id)).await
    {
        let mut edit = leader.begin().await?;
        tenants::retire(&mut edit, id).await?;
        Changed { value: status, unconfirmed } = edit.commit(TenantStatus::Closed).await?.changed;
    }
    let statement = invoice::draw_up(&leader.term.snapshot().await?, id, Period::default()).await?;
    let mut applied = Applied::new(Closure { status, statement }, unconfirmed);
    applied.complete &= status == TenantStatus::Closed;
    Ok(applied)
}
