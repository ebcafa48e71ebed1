//! A timing profile: all that the simulator needs to stand in for one replica.

use serde::{Deserialize, Serialize};

use crate::kv::{self, Attention, Capacity, GIB, Gpu, KvDtype, Launch, Shape};

pub const FORMAT: u32 = 1;
/// vLLM's defaults on an H100.
pub const USUAL_MAX_NUM_SEQS: u32 = 1024;
const USUAL_BATCH_TOKENS: u32 = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    pub format: u32,
    /// Whether the costs were fitted to a real engine.
    pub calibrated: bool,
    /// Where the figures come from, for people.
    pub origin: String,
    /// How many one replica takes.
    pub gpus: Option<u32>,
    pub kv_tokens: u64,
    pub max_model_len: u32,
    pub max_num_seqs: u32,
    pub max_num_batched_tokens: u32,
    /// What one of each part of a step takes.
    pub cost_ms: Work,
}

/// The parts of one step of the engine: how many there are of each, or what one costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Work {
    /// The step itself, in which the weights are read.
    pub step: f64,
    pub prefill_token: f64,
    pub decode_token: f64,
    /// A token whose KV a decoding sequence reads.
    pub context_token: f64,
    /// A prompt token, and an earlier one that it attends to.
    pub attention_pair: f64,
}

impl Work {
    pub const PARTS: usize = 5;

    pub fn from_parts(
        [step, prefill_token, decode_token, context_token, attention_pair]: [f64; Self::PARTS],
    ) -> Self {
        Self { step, prefill_token, decode_token, context_token, attention_pair }
    }

    pub fn parts(&self) -> [f64; Self::PARTS] {
        [self.step, self.prefill_token, self.decode_token, self.context_token, self.attention_pair]
    }
}

impl Timing {
    /// Each part costs its bytes at the card's bandwidth, or its arithmetic at the card's speed.
    /// Pipeline stages run one after another, so only tensor parallelism makes a step shorter.
    pub fn roofline(model: &str, shape: &Shape, gpu: &Gpu, launch: &Launch, capacity: &Capacity) -> Self {
        let gpus = f64::from(launch.tensor_parallel);
        let (bytes_per_ms, flop_per_ms) = (gpu.bandwidth_tb_per_s * 1e9, gpu.bf16_tflops * 1e9 * gpus);
        let weights_bytes = shape.weights_gib * GIB;
        let token_ms = 2.0 * shape.active_parameters.unwrap_or(weights_bytes / 2.0) / flop_per_ms;
        let width = match shape.attention {
            Attention::Grouped { kv_heads, head_dim } => {
                f64::from(shape.heads.unwrap_or(kv_heads)) * f64::from(head_dim)
            }
            Attention::Latent { dim } => f64::from(shape.heads.unwrap_or(1)) * f64::from(dim),
        };
        let kv_bytes =
            capacity.values_per_layer as f64 * f64::from(shape.layers) * launch.kv_dtype.bytes() as f64;
        Self {
            format: FORMAT,
            calibrated: false,
            origin: format!("the roofline of {model} on {} × {}", launch.gpus(), gpu.name),
            gpus: Some(launch.gpus()),
            kv_tokens: capacity.kv_tokens,
            max_model_len: launch.max_model_len,
            max_num_seqs: USUAL_MAX_NUM_SEQS,
            max_num_batched_tokens: USUAL_BATCH_TOKENS,
            cost_ms: Work {
                step: weights_bytes / gpus / bytes_per_ms,
                prefill_token: token_ms,
                decode_token: token_ms,
                context_token: kv_bytes / bytes_per_ms,
                attention_pair: 4.0 * width * f64::from(shape.layers) / flop_per_ms,
            },
        }
    }

    /// A model shaped like Llama-3.1-8B, on one H100.
    pub fn h100() -> Self {
        let attention = Attention::Grouped { kv_heads: 8, head_dim: 128 };
        let (heads, vocabulary) = (Some(32), Some(128_256));
        let shape =
            Shape { layers: 32, attention, heads, vocabulary, weights_gib: 14.96, active_parameters: None };
        let launch = Launch {
            gpu_memory_gib: Gpu::H100.memory_gib,
            tensor_parallel: 1,
            pipeline_parallel: 1,
            kv_dtype: KvDtype::Auto,
            utilization: 0.92,
            max_model_len: 8192,
            reserve_gib: None,
            kv_cache_gib: None,
        };
        let capacity = kv::capacity(&shape, &launch).expect("the model fits");
        Self::roofline("a dense 8B model", &shape, &Gpu::H100, &launch, &capacity)
    }

    pub fn step_ms(&self, work: &Work) -> f64 {
        self.cost_ms.parts().into_iter().zip(work.parts()).map(|(cost, count)| cost * count).sum()
    }

    /// Says where any figure made with this profile comes from.
    pub fn label(&self) -> String {
        format!("{} timing from {}", if self.calibrated { "calibrated" } else { "uncalibrated" }, self.origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decode_is_bound_by_memory_and_a_prefill_by_arithmetic() {
        let timing = Timing::h100();
        let decode = Work { step: 1.0, decode_token: 1.0, context_token: 1000.0, ..Work::default() };
        // 16.06 GB of weights and 0.13 GB of KV at 3 TB/s.
        assert!((timing.step_ms(&decode) - 5.42).abs() < 0.01, "{}", timing.step_ms(&decode));
        // 8,192 tokens of 16.06 GFLOP at 800 TFLOP/s.
        assert!((timing.step_ms(&Work { prefill_token: 8192.0, ..Work::default() }) - 164.5).abs() < 0.1);
        assert!(timing.label().starts_with("uncalibrated"));
    }
}
