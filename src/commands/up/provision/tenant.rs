//! The first tenant, its credit and its key.

use saltgate_admin::{Client, NewCredit, NewKey, NewTenant, Tenant, TenantStatus, found};
use saltgate_core::money::Money;

use super::{memory::Memory, numbered};

const TENANT: &str = "demo";
/// The tier with the highest limits, so that a first load test measures the gateway and not its refusals.
const TIER: &str = "dedicated";
const CREDIT: Money = Money::from_units(1000);

/// The key of an earlier run while it is still valid, or else a new one.
pub fn with_key(admin: &Client, memory: &mut Memory) -> anyhow::Result<(Tenant, String)> {
    if let Some((id, secret)) = &memory.key
        && let Some(key) = found(admin.key(id))?
        && key.revoked_at.is_none()
        && key.expires_at.is_none_or(|expiry| expiry > jiff::Timestamp::now())
    {
        return Ok((admin.tenant(&key.tenant)?, secret.clone()));
    }
    let tenant = open(admin)?;
    let reason = Some("made by saltgate up".to_owned());
    admin.credit(
        &tenant,
        &NewCredit { id: "first-credit".to_owned(), amount: CREDIT, reason: reason.clone() },
    )?;
    let issued = admin.create_key(&tenant, &NewKey { name: reason, ..NewKey::default() })?.value;
    memory.key = Some((issued.info.id, issued.key.0.clone()));
    Ok((admin.tenant(&tenant)?, issued.key.0))
}

/// The id of a closed tenant is never used again.
fn open(admin: &Client) -> anyhow::Result<String> {
    let mut number = 1;
    loop {
        let id = numbered(TENANT, number);
        match found(admin.tenant(&id))?.map(|tenant| tenant.status) {
            Some(TenantStatus::Closing | TenantStatus::Closed) => number += 1,
            Some(_) => return Ok(id),
            None => {
                let new = NewTenant { id, tier: Some(TIER.to_owned()), tester: true, ..NewTenant::default() };
                return Ok(admin.create_tenant(&new)?.value.id);
            }
        }
    }
}
