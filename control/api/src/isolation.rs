//! What the canary has found.

use jiff::Timestamp;
use saltgate_core::isolation::{SaltSample, Trial, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Isolation {
    /// 1.
    pub format: u32,
    pub at: Timestamp,
    pub canary_interval_ms: u64,
    /// Each endpoint of each engine that is not draining.
    pub canaries: Vec<Canary>,
    /// Each proxy's latest sample, since this leader began.
    pub salts: Vec<ProxySalts>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Canary {
    pub pool: String,
    pub engine: String,
    /// Null until the canary has reached the engine.
    pub endpoint: Option<String>,
    /// `isolated`, `leak` or `blind`: the latest, or `leak` until the engine is readmitted.
    #[schema(value_type = String)]
    pub verdict: Verdict,
    /// Why it is blind.
    pub problem: Option<String>,
    pub at: Option<Timestamp>,
    pub proxy: Option<String>,
    /// Cached tokens, and microseconds.
    #[schema(value_type = Option<Object>)]
    pub trial: Option<Trial>,
    /// How many trials have shown isolation, how many a leak, and how many nothing.
    pub isolated: u64,
    pub leaks: u64,
    pub blind: u64,
    pub timing: Timing,
}

/// Of the latest trials, in how many a prompt that another group had sent was faster than a fresh one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Timing {
    pub trials: u32,
    pub faster: u32,
    /// Of so many or more, on a sound engine.
    pub chance: f64,
    pub suspect: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProxySalts {
    pub proxy: String,
    pub at: Timestamp,
    /// Null if the proxy did not answer.
    #[schema(value_type = Option<Object>)]
    pub sample: Option<SaltSample>,
}
