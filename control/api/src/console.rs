//! What only the console and `saltgate status` ask for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::KeyText;

pub const CONSOLE_PATH: &str = "/console/";

/// Of the requests that have settled within the window.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Latency {
    /// By the database's clock.
    pub at: Timestamp,
    /// 300, or less where that would take more than 20,000 requests.
    pub window_seconds: u32,
    /// A pool that had no request is left out.
    pub data: Vec<PoolLatency>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolLatency {
    pub pool: String,
    pub requests: u64,
    pub failed: u64,
    /// Of streams, from when each was sent to an engine.
    pub ttft_ms: Option<Percentiles>,
    pub tpot_ms: Option<Percentiles>,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
}

/// It holds a prompt, so it has no `Debug`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tryout {
    /// A tenant's API key.
    pub key: KeyText,
    pub model: String,
    /// As in a chat completion.
    #[schema(value_type = Vec<Object>)]
    pub messages: serde_json::Value,
    pub max_tokens: Option<u32>,
}
