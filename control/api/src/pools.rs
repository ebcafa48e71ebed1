//! Pools: their engines, their load, and who has a claim on them.

use jiff::Timestamp;
use saltgate_core::catalog::Class;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Claim, Clearable, Demand, FleetReport, Sizing, present};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub id: String,
    /// What its engines do: `generation` or `embedding`.
    #[serde(default)]
    #[schema(value_type = String)]
    pub class: Class,
    pub engines: Vec<Engine>,
    /// The one tenant of a dedicated pool.
    pub owner: Option<String>,
    /// Models of other pools that run here for the owner.
    pub models: Vec<String>,
    /// The class that picks the profile of a model with a revision.
    pub hardware: Option<String>,
    /// Set if `saltgate fleet` launches the engines.
    pub local: Option<Sizing>,
    /// Set if `saltgate controller` does.
    pub kubernetes: Option<Claim>,
    /// The autoscaler's last decision.
    pub target_replicas: u32,
    /// What either said of the engines within the last few seconds.
    pub fleet: Option<FleetReport>,
    /// For engines that someone else scales. Null for a static pool, which is always at its maximum.
    pub max_replicas: Option<u32>,
    /// The watermark for the mean of the engines' waiting requests.
    pub max_waiting: u32,
    /// The watermark for the mean of their KV usage.
    pub max_kv_percent: u32,
    /// Where each engine's host serves `/metrics`, if not beside the API.
    pub metrics_port: Option<u16>,
    /// The size of each engine's KV cache, against which `cache_tokens` are sold.
    pub kv_tokens: Option<u64>,
    pub reservations: Vec<Reservation>,
    pub condition: PoolCondition,
    /// Requests that wait at the proxies.
    pub queued: u64,
    /// Tiers with this priority or a later one wait their turn even within their share.
    pub cut_priority: Option<i32>,
    pub demand: Demand,
}

impl Pool {
    /// None for engines that someone else runs.
    pub fn sizing(&self) -> Option<Sizing> {
        self.local.or(self.kubernetes.as_ref().map(|claim| claim.sizing))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PoolCondition {
    /// No engine in service has recent metrics, so nothing is queued or shed.
    #[default]
    Unmeasured,
    Normal,
    /// Past its queue's watermark, and short of `max_replicas`. Nothing is queued or shed.
    Growing,
    /// Requests wait their turn at the proxies, and may be shed.
    Saturated,
}

impl PoolCondition {
    pub const ALL: [Self; 4] = [Self::Unmeasured, Self::Normal, Self::Growing, Self::Saturated];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unmeasured => "unmeasured",
            Self::Normal => "normal",
            Self::Growing => "growing",
            Self::Saturated => "saturated",
        }
    }
}

/// What is absent stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PoolChange {
    /// Null makes the pool a shared one.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub owner: Clearable<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub max_replicas: Clearable<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_waiting: Option<u32>,
    /// From 20 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_kv_percent: Option<u32>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u16>)]
    pub metrics_port: Clearable<u16>,
    /// If null, the next reservation with `cache_tokens` takes it from the engines' metrics.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub kv_tokens: Clearable<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    pub tenant: String,
    pub percent: u32,
    pub cache_tokens: u64,
    /// What it takes of the pool's 100: `percent`, and `cache_tokens` as a part of all engines' caches.
    pub sold_percent: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    /// Of the tokens that the pool serves while it is saturated: 1 to 100.
    pub percent: u32,
    /// The tenant's cache working set: the prefixes that it expects to hit.
    #[serde(default)]
    pub cache_tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EngineGauges {
    pub running: u64,
    pub waiting: u64,
    /// From 0 to 1.
    pub kv_usage: f64,
    pub kv_tokens: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Engine {
    /// `http://host:port`.
    pub url: String,
    /// Gets no new request, and finishes those it has.
    pub draining: bool,
    /// When the canary found it sharing a cache. It gets no request until it is readmitted.
    pub leaked_at: Option<Timestamp>,
    /// What each proxy last reported about it.
    pub proxies: Vec<EngineView>,
    /// From its `/metrics`, while it is in service.
    pub gauges: Option<EngineGauges>,
    /// Why an engine in service has no gauges.
    pub metrics_problem: Option<String>,
}

impl Engine {
    /// Whether some proxy has reported on it, and all that have would route to it.
    pub fn is_ready(&self) -> bool {
        !self.draining && !self.proxies.is_empty() && self.proxies.iter().all(|view| view.ready)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EngineView {
    /// The proxy's name.
    pub proxy: String,
    /// Whether its isolation is proven and it answers.
    pub ready: bool,
    /// Why it is kept out, and what would fix that.
    pub problem: Option<String>,
    pub open_requests: u64,
    /// The LoRA adapters that it has loaded.
    pub adapters: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPool {
    pub id: String,
    /// `generation`, the default, or `embedding`. It never changes.
    #[serde(default, skip_serializing_if = "Class::is_default")]
    #[schema(value_type = String)]
    pub class: Class,
    /// Their URLs.
    #[serde(default)]
    pub engines: Vec<String>,
    /// Dedicates the pool to this tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Models of other pools that run here for the owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEngine {
    /// `http://host:port`. A trailing `/v1` is dropped.
    pub url: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EngineChange {
    pub draining: bool,
}
