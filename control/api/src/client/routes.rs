//! The methods for tenants, keys, money, usage, pools, models and proxies. Those that return a `Vec` read every page.

use reqwest::Method;

use crate::*;

type Result<T> = std::result::Result<T, Error>;

impl Client {
    pub fn create_tenant(&self, new: &NewTenant) -> Result<Changed<Tenant>> {
        self.post(&["tenants"], new)
    }

    pub fn tenants(&self) -> Result<Vec<Tenant>> {
        self.all(&["tenants"])
    }

    pub fn tenant(&self, id: &str) -> Result<Tenant> {
        self.bare(Method::GET, &["tenants", id])
    }

    pub fn change_tenant(&self, id: &str, change: &TenantChange) -> Result<Changed<Tenant>> {
        self.patch(&["tenants", id], change)
    }

    pub fn close_tenant(&self, id: &str, close: &CloseTenant) -> Result<Changed<Closure>> {
        self.post(&["tenants", id, "close"], close)
    }

    pub fn create_tier(&self, new: &NewTier) -> Result<Changed<Tier>> {
        self.post(&["tiers"], new)
    }

    pub fn tiers(&self) -> Result<Vec<Tier>> {
        self.all(&["tiers"])
    }

    pub fn change_tier(&self, id: &str, change: &TierChange) -> Result<Changed<Tier>> {
        self.patch(&["tiers", id], change)
    }

    pub fn create_key(&self, tenant: &str, new: &NewKey) -> Result<Changed<IssuedKey>> {
        self.post(&["tenants", tenant, "keys"], new)
    }

    pub fn keys(&self, tenant: &str) -> Result<Vec<Key>> {
        self.all(&["tenants", tenant, "keys"])
    }

    pub fn key(&self, id: &str) -> Result<Key> {
        self.bare(Method::GET, &["keys", id])
    }

    pub fn change_key(&self, id: &str, change: &KeyChange) -> Result<Changed<Key>> {
        self.patch(&["keys", id], change)
    }

    pub fn revoke_key(&self, id: &str) -> Result<Changed<Key>> {
        self.bare(Method::DELETE, &["keys", id])
    }

    pub fn replace_key(&self, id: &str) -> Result<Changed<IssuedKey>> {
        self.bare(Method::POST, &["keys", id, "replace"])
    }

    pub fn create_trust_group(&self, tenant: &str, new: &NewTrustGroup) -> Result<Changed<TrustGroup>> {
        self.post(&["tenants", tenant, "trust-groups"], new)
    }

    pub fn trust_groups(&self, tenant: &str) -> Result<Vec<TrustGroup>> {
        self.all(&["tenants", tenant, "trust-groups"])
    }

    pub fn rotate_trust_group(&self, id: &str) -> Result<Changed<TrustGroup>> {
        self.bare(Method::POST, &["trust-groups", id, "rotate"])
    }

    pub fn credit(&self, tenant: &str, new: &NewCredit) -> Result<Changed<Receipt>> {
        self.post(&["tenants", tenant, "credits"], new)
    }

    pub fn refund(&self, tenant: &str, new: &NewRefund) -> Result<Changed<Receipt>> {
        self.post(&["tenants", tenant, "refunds"], new)
    }

    pub fn reverse_credit(&self, tenant: &str, new: &NewReversal) -> Result<Changed<Receipt>> {
        self.post(&["tenants", tenant, "reversals"], new)
    }

    pub fn pay_out(&self, tenant: &str, new: &NewPayout) -> Result<Changed<Receipt>> {
        self.post(&["tenants", tenant, "payouts"], new)
    }

    pub fn write_off(&self, tenant: &str, new: &NewWriteOff) -> Result<Changed<Receipt>> {
        self.post(&["tenants", tenant, "write-offs"], new)
    }

    pub fn resolve(&self, tenant: &str, new: &NewResolution) -> Result<Changed<Receipt>> {
        self.post(&["tenants", tenant, "resolutions"], new)
    }

    pub fn ledger(&self, tenant: &str) -> Result<Vec<Entry>> {
        self.all(&["tenants", tenant, "ledger"])
    }

    pub fn invoice(&self, tenant: &str, period: &Period) -> Result<Invoice> {
        self.query(&["tenants", tenant, "invoice"], period)
    }

    pub fn usage(&self, query: &UsageQuery) -> Result<Page<Usage>> {
        self.query(&["usage"], query)
    }

    pub fn daily_usage(&self, query: &DailyUsageQuery) -> Result<Page<DailyUsage>> {
        self.query(&["usage", "daily"], query)
    }

    pub fn pressure(&self, query: &PressureQuery) -> Result<Page<Pressure>> {
        self.query(&["usage", "pressure"], query)
    }

    pub fn latency(&self) -> Result<Latency> {
        self.bare(Method::GET, &["latency"])
    }

    pub fn audit_log(&self, query: &AuditQuery) -> Result<Page<AuditEvent>> {
        self.query(&["audit-log"], query)
    }

    pub fn create_pool(&self, new: &NewPool) -> Result<Changed<Pool>> {
        self.post(&["pools"], new)
    }

    pub fn pools(&self) -> Result<Vec<Pool>> {
        self.all(&["pools"])
    }

    pub fn pool(&self, id: &str) -> Result<Pool> {
        self.bare(Method::GET, &["pools", id])
    }

    pub fn change_pool(&self, id: &str, change: &PoolChange) -> Result<Changed<Pool>> {
        self.patch(&["pools", id], change)
    }

    /// Replaces the reservation that the tenant has in the pool, if any.
    pub fn reserve(&self, pool: &str, tenant: &str, new: &NewReservation) -> Result<Changed<Pool>> {
        self.put(&["pools", pool, "reservations", tenant], new)
    }

    pub fn release(&self, pool: &str, tenant: &str) -> Result<Changed<Pool>> {
        self.bare(Method::DELETE, &["pools", pool, "reservations", tenant])
    }

    pub fn delete_pool(&self, id: &str) -> Result<Changed<Pool>> {
        self.bare(Method::DELETE, &["pools", id])
    }

    /// Adding an engine that the pool has already ends its draining.
    pub fn add_engine(&self, pool: &str, url: &str) -> Result<Changed<Pool>> {
        self.post(&["pools", pool, "engines"], &NewEngine { url: url.to_owned() })
    }

    pub fn set_draining(&self, pool: &str, url: &str, draining: bool) -> Result<Changed<Pool>> {
        self.patch(&["pools", pool, "engines", url], &EngineChange { draining })
    }

    pub fn remove_engine(&self, pool: &str, url: &str) -> Result<Changed<Pool>> {
        self.bare(Method::DELETE, &["pools", pool, "engines", url])
    }

    pub fn create_model(&self, new: &NewModel) -> Result<Changed<Model>> {
        self.post(&["models"], new)
    }

    pub fn models(&self) -> Result<Vec<Model>> {
        self.all(&["models"])
    }

    pub fn model(&self, name: &str) -> Result<Model> {
        self.bare(Method::GET, &["models", name])
    }

    pub fn change_model(&self, name: &str, change: &ModelChange) -> Result<Changed<Model>> {
        self.patch(&["models", name], change)
    }

    pub fn delete_model(&self, name: &str) -> Result<Changed<Model>> {
        self.bare(Method::DELETE, &["models", name])
    }

    pub fn set_prices(&self, model: &str, new: &NewPrices) -> Result<Changed<Model>> {
        self.post(&["models", model, "prices"], new)
    }

    pub fn proxies(&self) -> Result<Vec<Proxy>> {
        self.all(&["proxies"])
    }

    pub fn forget_proxy(&self, id: &str) -> Result<Changed<Proxy>> {
        self.bare(Method::DELETE, &["proxies", id])
    }
}
