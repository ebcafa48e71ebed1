//! What proxies and control tell each other about the load on pools, several times a second.
//!
//! Control sends every pool's [`PoolState`], and a proxy answers with a [`PoolLoad`] for each. None of it is
//! stored: after a lost message or a new leader, the next few rounds rebuild it.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::ids::{PoolId, TenantId};

/// The longest that control goes without sending the states.
pub const STATE_EVERY_MS: u64 = 500;
/// An older state or report is dropped.
pub const STALE_MS: u64 = 3_000;
/// The service in one output token, where a prompt token is 1 (Sheng et al., OSDI 2024).
pub const OUTPUT_SERVICE: i64 = 2;

/// A hash of an engine's URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EngineId(u64);

impl EngineId {
    pub fn of(url: &str) -> Self {
        Self(xxh3_64(url.as_bytes()))
    }

    /// Of a pool's engines, `key` prefers the one with the highest rank (rendezvous hashing).
    pub fn rank(self, key: u64) -> u64 {
        xxh3_64_with_seed(&key.to_le_bytes(), self.0)
    }
}

/// One pool as one proxy has seen it since its last report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolLoad {
    pub pool: PoolId,
    /// The engines that the proxy routes to, and its open requests on each.
    pub engines: Vec<(EngineId, u64)>,
    pub groups: Vec<GroupLoad>,
    /// Those with a request that came while the pool was saturated.
    pub tenants: Vec<TenantLoad>,
    /// Places that it left empty because another proxy's tenants were further behind.
    pub spare: f64,
    #[serde(default)]
    pub traffic: Traffic,
}

/// For the autoscaler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Requests that went to an engine.
    pub sent: u64,
    /// Those that found no engine, and got none in time.
    pub missed: u64,
    /// Those that wait for one now.
    pub waking: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupLoad {
    /// A hash of the trust group's id.
    pub group: u64,
    pub body_bytes: u64,
    /// Requests that its first engine had no room for.
    pub spills: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantLoad {
    pub tenant: TenantId,
    pub weight: u32,
    pub priority: i32,
    /// Negative where the engine's counts have corrected an earlier guess.
    pub service: i64,
    pub open: u64,
    pub waiting: u64,
    pub shed: u64,
    /// Clients that left while they waited.
    pub left: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolState {
    pub pool: PoolId,
    /// Empty unless there are several to choose from.
    pub engines: Vec<EngineState>,
    /// The trust groups that do not simply go to their first engine.
    pub places: Vec<(u64, Place)>,
    /// Present while the pool is saturated.
    pub terms: Option<Terms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineState {
    pub engine: EngineId,
    /// The sum of the proxies' last reports.
    pub open: u64,
    /// Running and waiting by the engine's own count, or 0 if that is unknown.
    pub counted: u64,
    /// It is past a watermark.
    pub is_full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Too large for one engine, and so routed by the prefixes of its prompts.
    Spread,
    /// Moved off an engine that had too many groups.
    Pinned(EngineId),
}

/// On which one proxy may send requests to a saturated pool, until the next state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// How many more requests it may have open than now. Negative for fewer.
    pub room: f64,
    /// No request goes by `room` while streams with this many prompt tokens have yet to begin.
    pub pace_tokens: Option<f64>,
    /// The output that a running sequence gets, by which a reply that is not streamed is counted meanwhile.
    pub tokens_per_second: f64,
    /// How many requests of tenants within their share may have gone without waiting for room.
    pub passes: u64,
    /// Tiers with this priority or a later one get no pass.
    pub cut_priority: Option<i32>,
    /// A tenant with a greater lead must wait for those that wait on other proxies.
    pub horizon: Option<f64>,
    /// A tenant that is left out has the default.
    pub tenants: Vec<(TenantId, Position)>,
}

/// Where one tenant stands among those that share a saturated pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Its virtual token counter, less the lowest of any tenant that waits.
    pub lead: f64,
    /// It is among the pool's heaviest users, for its weight.
    pub is_over: bool,
    /// It has had less than its reservation.
    pub is_owed: bool,
}

impl Position {
    pub fn is_within(&self, horizon: Option<f64>) -> bool {
        self.is_owed || horizon.is_none_or(|horizon| self.lead <= horizon)
    }
}
