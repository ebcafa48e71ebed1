//! What control reports on `/metrics`. No label names a tenant, so the number of series is fixed.

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) terms: Counter,
    pub(crate) database_up: Gauge,
    pub(crate) proxies: Family<Label, Gauge>,
    pub(crate) pools: Family<Label, Gauge>,
    pub(crate) unmeasured_engines: Gauge,
    pub(crate) records: Family<Label, Counter>,
    pub(crate) settlement_seconds: Histogram,
    pub(crate) settlement_lag_seconds: Histogram,
    pub(crate) quarantine_open: Gauge,
    pub(crate) tenants_in_arrears: Gauge,
    pub(crate) upkeep_failures: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let records = Family::<Label, Counter>::default();
        // An alert on a rate misses the first rise of a series that did not exist before.
        for result in ["settled", "swept", "corrected", "repeated", "quarantined"] {
            records.get_or_create(&[("result", result)]).inc_by(0);
        }
        Self {
            leader: Gauge::default(),
            terms: Counter::default(),
            database_up: Gauge::default(),
            proxies: Family::default(),
            pools: Family::default(),
            unmeasured_engines: Gauge::default(),
            records,
            settlement_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 14)),
            settlement_lag_seconds: Histogram::new(exponential_buckets(0.125, 2.0, 14)),
            quarantine_open: Gauge::default(),
            tenants_in_arrears: Gauge::default(),
            upkeep_failures: Counter::default(),
        }
    }
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut all = Registry::with_prefix("saltgate_control");
        all.register("leader", "1 while this daemon leads", self.leader.clone());
        all.register("terms", "Terms as leader that this daemon has begun", self.terms.clone());
        all.register("database_up", "1 while Postgres answers", self.database_up.clone());
        all.register("proxies", "Proxies on the roster, by state", self.proxies.clone());
        all.register("pools", "Pools, by condition", self.pools.clone());
        all.register(
            "unmeasured_engines",
            "Engines in service without recent metrics",
            self.unmeasured_engines.clone(),
        );
        all.register("records", "Usage records, by what became of them", self.records.clone());
        all.register("settlement_seconds", "Time to commit a batch", self.settlement_seconds.clone());
        all.register(
            "settlement_lag_seconds",
            "Longest time in a batch from a request's end to its charge",
            self.settlement_lag_seconds.clone(),
        );
        all.register("quarantine_open", "Quarantined records not yet resolved", self.quarantine_open.clone());
        all.register("tenants_in_arrears", "Tenants that owe money", self.tenants_in_arrears.clone());
        all.register(
            "upkeep_failures",
            "Failed rounds of rollups or retention",
            self.upkeep_failures.clone(),
        );
        let mut text = String::new();
        encode(&mut text, &all).expect("writing to a string cannot fail");
        text
    }
}
