//! A bound on the memory of bodies, from their first byte until an engine has answered.

use std::collections::HashMap;

use parking_lot::Mutex;
use saltgate_core::ids::TenantId;

use crate::refusal::Refusal;

/// A body counts only for what it has beyond this. So the usual request takes no lock, and is served however
/// many large ones are on their way.
const FREE_BYTES: usize = 64 << 10;

pub struct Uploads {
    limit_bytes: usize,
    /// So that one tenant's stalled uploads leave room for the others'.
    tenant_limit_bytes: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    bytes: usize,
    by_tenant: HashMap<TenantId, usize>,
}

/// One body's part, until dropped.
pub struct Upload<'a> {
    uploads: &'a Uploads,
    tenant: &'a TenantId,
    bytes: usize,
}

impl Uploads {
    pub fn new(limit_bytes: usize, body_limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            tenant_limit_bytes: body_limit_bytes.max(limit_bytes / 2),
            held: Mutex::default(),
        }
    }

    pub fn begin<'a>(&'a self, tenant: &'a TenantId) -> Upload<'a> {
        Upload { uploads: self, tenant, bytes: 0 }
    }

    pub fn held_bytes(&self) -> usize {
        self.held.lock().bytes
    }
}

impl Upload<'_> {
    /// Refuses rather than waits: bodies that each hold a part would wait for each other.
    pub fn grow_to(&mut self, body_bytes: usize) -> Result<(), Refusal> {
        let more = body_bytes.saturating_sub(FREE_BYTES + self.bytes);
        if more == 0 {
            return Ok(());
        }
        let Uploads { limit_bytes, tenant_limit_bytes, held } = self.uploads;
        let mut held = held.lock();
        let own = held.by_tenant.get(self.tenant).map_or(more, |own| own + more);
        if held.bytes + more > *limit_bytes || own > *tenant_limit_bytes {
            return Err(Refusal::Overloaded);
        }
        held.by_tenant.insert(self.tenant.clone(), own);
        held.bytes += more;
        self.bytes += more;
        Ok(())
    }

    pub fn is_free(&self) -> bool {
        self.bytes == 0
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if self.is_free() {
            return;
        }
        let mut held = self.uploads.held.lock();
        held.bytes -= self.bytes;
        if let Some((tenant, own)) = held.by_tenant.remove_entry(self.tenant)
            && own > self.bytes
        {
            held.by_tenant.insert(tenant, own - self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tenant_gets_half_and_all_of_it_returns() {
        let (uploads, tenants) = (Uploads::new(400, 100), ["a", "b", "c"].map(|id| id.parse().unwrap()));
        let upload = |tenant: usize| {
            let mut upload = uploads.begin(&tenants[tenant]);
            upload.grow_to(FREE_BYTES + 100).map(|()| upload).ok()
        };
        let all = [0, 0, 0, 1, 1, 2].map(upload);
        assert_eq!(all.each_ref().map(Option::is_some), [true, true, false, true, true, false]);
        drop(all);
        assert_eq!((uploads.held_bytes(), uploads.held.lock().by_tenant.len()), (0, 0));
    }
}
