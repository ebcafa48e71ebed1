//! What control reports on `/metrics`. No label names a tenant, so only an operator can add series.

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
use saltgate_core::isolation::Verdict;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Label = [(&'static str, &'static str); 1];

/// Made afresh for each scrape, so that a pool's series go when it does.
#[derive(Default)]
pub struct ByPool {
    pub condition: Family<Vec<(&'static str, String)>, Gauge>,
    pub replicas: Family<Vec<(&'static str, String)>, Gauge>,
    pub weights_stalled: Family<Vec<(&'static str, String)>, Gauge>,
}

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
    pub(crate) ingest_failures: Counter,
    pub(crate) quarantine_open: Gauge,
    pub(crate) tenants_in_arrears: Gauge,
    pub(crate) upkeep_failures: Counter,
    pub(crate) canary_trials: Family<Label, Counter>,
    pub(crate) canary_findings: Family<Label, Gauge>,
    pub(crate) canary_round_s: Gauge,
    pub(crate) salt_rotations: Family<Label, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        // An alert on a rate misses the first rise of a series that did not exist before.
        let counters = |label, values: &[&'static str]| {
            let family = Family::<Label, Counter>::default();
            values.iter().for_each(|value| _ = family.get_or_create(&[(label, value)]).inc_by(0));
            family
        };
        Self {
            leader: Gauge::default(),
            terms: Counter::default(),
            database_up: Gauge::default(),
            proxies: Family::default(),
            pools: Family::default(),
            unmeasured_engines: Gauge::default(),
            records: counters("result", &["settled", "swept", "corrected", "repeated", "quarantined"]),
            settlement_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 14)),
            settlement_lag_seconds: Histogram::new(exponential_buckets(0.125, 2.0, 14)),
            ingest_failures: Counter::default(),
            quarantine_open: Gauge::default(),
            tenants_in_arrears: Gauge::default(),
            upkeep_failures: Counter::default(),
            canary_trials: counters("verdict", &Verdict::ALL.map(Verdict::as_str)),
            canary_findings: Family::default(),
            canary_round_s: Gauge::default(),
            salt_rotations: counters("result", &["rotated", "refused"]),
        }
    }
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub fn render(&self, by_pool: ByPool) -> String {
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
        all.register("pool_condition", "1 for the condition that a pool is in", by_pool.condition);
        all.register("pool_replicas", "Replicas that saltgate launches, by phase", by_pool.replicas);
        all.register(
            "pool_weights_stalled",
            "Replicas that fail to get their weights",
            by_pool.weights_stalled,
        );
        all.register("ingest_failures", "Writes of usage that failed", self.ingest_failures.clone());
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
        all.register("canary_trials", "Trials of one endpoint of one engine", self.canary_trials.clone());
        all.register(
            "canary_findings",
            "What the canary holds against isolation now, by kind",
            self.canary_findings.clone(),
        );
        all.register(
            "canary_round_timestamp_seconds",
            "When the canary's last round began",
            self.canary_round_s.clone(),
        );
        all.register(
            "salt_rotations",
            "Requests to rotate a trust group's salt",
            self.salt_rotations.clone(),
        );
        let mut text = String::new();
        encode(&mut text, &all).expect("writing to a string cannot fail");
        text
    }
}
