//! How many replicas a pool may have, how the autoscaler moves between those bounds, and what it has decided.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::is_default;

pub const MAX_REPLICAS: u32 = 256;
/// Where the sidecar of a pool on Kubernetes serves `/metrics`.
pub const SIDECAR_PORT: u16 = 9410;

/// The same in a catalog's local pool and in a ModelPool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sizing {
    pub replicas: Replicas,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaling: Scaling,
}

/// A bare number is read as both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(from = "Written")]
pub struct Replicas {
    pub min: u32,
    pub max: u32,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "`replicas` is a whole number, or has just `min` and `max`"
)]
enum Written {
    Fixed(u32),
    Range { min: u32, max: u32 },
}

impl From<Written> for Replicas {
    fn from(written: Written) -> Self {
        match written {
            Written::Fixed(count) => Self::fixed(count),
            Written::Range { min, max } => Self { min, max },
        }
    }
}

impl Replicas {
    pub fn fixed(count: u32) -> Self {
        Self { min: count, max: count }
    }

    pub fn clamp(self, count: u32) -> u32 {
        count.max(self.min).min(self.max)
    }
}

impl fmt::Display for Replicas {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.min == self.max {
            write!(f, "{}", self.min)
        } else {
            write!(f, "{} to {}", self.min, self.max)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Scaling {
    pub target_waiting_per_replica: u32,
    pub scale_down_stabilization_seconds: u32,
    /// Between two decisions.
    pub interval_seconds: u32,
    /// The most replicas that one decision adds or takes away.
    pub max_step: u32,
    /// The share of a replica's rate that the rate floor plans with.
    pub target_utilization: f64,
    /// What one replica serves. Without it, what replicas are seen to serve while requests queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_second: Option<f64>,
    /// With a minimum of 0: how long without a request before the last replica goes.
    pub idle_seconds: u32,
    /// With a minimum of 0: how long a request waits for a replica.
    pub wake_wait_seconds: u32,
}

impl Default for Scaling {
    fn default() -> Self {
        Self {
            target_waiting_per_replica: 5,
            scale_down_stabilization_seconds: 300,
            interval_seconds: 15,
            max_step: 2,
            target_utilization: 0.8,
            requests_per_second: None,
            idle_seconds: 900,
            wake_wait_seconds: 30,
        }
    }
}

impl Sizing {
    pub fn fixed(count: u32) -> Self {
        Self { replicas: Replicas::fixed(count), scaling: Scaling::default() }
    }

    /// Whether a request may find it with no replica, and start one.
    pub fn wakes(&self) -> bool {
        self.replicas.min == 0 && self.replicas.max > 0
    }

    /// Names the first field whose value cannot work.
    pub fn check(&self) -> Result<(), String> {
        let Self { replicas, scaling } = self;
        let counts = [
            ("replicas.max", replicas.max, 0..=MAX_REPLICAS),
            ("replicas.min", replicas.min, 0..=replicas.max),
            ("scaling.targetWaitingPerReplica", scaling.target_waiting_per_replica, 1..=10_000),
            ("scaling.scaleDownStabilizationSeconds", scaling.scale_down_stabilization_seconds, 0..=86_400),
            ("scaling.intervalSeconds", scaling.interval_seconds, 1..=600),
            ("scaling.maxStep", scaling.max_step, 1..=MAX_REPLICAS),
            ("scaling.idleSeconds", scaling.idle_seconds, 1..=604_800),
            ("scaling.wakeWaitSeconds", scaling.wake_wait_seconds, 0..=600),
        ];
        if let Some((field, _, range)) = counts.iter().find(|(_, value, range)| !range.contains(value)) {
            Err(format!("{field} is from {} to {}", range.start(), range.end()))
        } else if !(0.1..=1.0).contains(&scaling.target_utilization) {
            Err("scaling.targetUtilization is a share, from 0.1 to 1".into())
        } else if scaling.requests_per_second.is_some_and(|rate| !(0.001..=1e6).contains(&rate)) {
            Err("scaling.requestsPerSecond is from 0.001 to 1000000".into())
        } else {
            Ok(())
        }
    }
}

/// A ModelPool's hold on the pool of its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    pub namespace: String,
    pub sizing: Sizing,
}

/// What proxies and engines have reported of a pool. The totals start again with each leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Demand {
    /// How many proxies report now, and how many that may be serving do not.
    pub proxies: u32,
    pub silent_proxies: u32,
    /// Requests that they have open on engines in service.
    pub open: u64,
    /// Requests that wait for the pool to wake.
    pub waking: u64,
    pub sent_total: u64,
    /// Shed, refused while the pool woke, or given up by their clients while they waited.
    pub turned_away_total: u64,
    pub preemptions_total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The bounds have moved.
    Bounds,
    Queue,
    Rate,
    KvPressure,
    Preemptions,
    Wake,
    /// Fewer would have done, throughout the stabilization.
    Surplus,
    Idle,
    /// No decision, but the end of the cold start that one began.
    Ready,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDecision {
    pub from: u32,
    pub to: u32,
    pub reason: Reason,
    /// The figures behind it.
    pub detail: String,
    /// From the order until every proxy routed to that many replicas.
    pub cold_start_ms: Option<u64>,
    pub throughput: Option<Throughput>,
}

/// What one replica has been seen to serve while it had a queue, and how many requests it then ran at once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Throughput {
    pub requests_per_second: f64,
    pub running: f64,
}

// Not a flattened `NewDecision`: the schema of that one forbids further fields, such as `id` and `at`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    pub id: i64,
    pub at: Timestamp,
    pub from: u32,
    pub to: u32,
    pub reason: Reason,
    pub detail: String,
    pub cold_start_ms: Option<u64>,
    pub throughput: Option<Throughput>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sizing_that_cannot_work_names_its_field() {
        let read = |written| serde_json::from_value::<Sizing>(written).map_err(|error| error.to_string());
        assert_eq!(read(json!({"replicas": 3})), Ok(Sizing::fixed(3)));
        for (written, field) in [
            (json!({"replicas": {"min": 3, "max": 2}}), "replicas.min"),
            (json!({"replicas": 257}), "replicas.max"),
            (json!({"replicas": {"min": 1}}), "`min` and `max`"),
            (json!({"replicas": {"min": 1, "max": 2, "warm": 1}}), "`min` and `max`"),
            (json!({"replicas": 1, "scaling": {"targetUtilization": 80}}), "targetUtilization"),
            (json!({"replicas": 1, "scaling": {"intervalSeconds": 0}}), "intervalSeconds"),
        ] {
            assert!(read(written).and_then(|sizing| sizing.check()).unwrap_err().contains(field), "{field}");
        }
    }
}
