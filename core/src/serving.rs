//! The part of a pool's serving profile that only a measurement can supply.

use serde::{Deserialize, Serialize};

/// Its JSON is also YAML, so it can be pasted into a pool's profile.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MeasuredProfile {
    pub format: u32,
    pub engine: EngineLimits,
    pub shed_watermark: ShedWatermark,
    /// The figures come from a simulator, and must not size a real pool.
    pub simulated: bool,
}

impl MeasuredProfile {
    pub const FORMAT: u32 = 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EngineLimits {
    /// vLLM's `--max-num-seqs`.
    pub max_num_seqs: u32,
    /// The context that it was measured at.
    pub max_model_len: Option<u32>,
}

/// Past either of these, a replica's next request would miss the SLO.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ShedWatermark {
    /// Of `vllm:num_requests_waiting`.
    pub waiting_per_replica: u32,
    /// Of `vllm:kv_cache_usage_perc`, from 0 to 1.
    pub kv_cache_usage: f64,
}
