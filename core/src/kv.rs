//! How many tokens of KV cache an engine has room for. `docs/capacity.md` gives the calibration.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

pub const GIB: f64 = (1_u64 << 30) as f64;
/// vLLM hands out its cache in blocks.
const BLOCK_TOKENS: u64 = 16;

/// What vLLM 0.19 keeps back on an H100, beside the weights. Most of it is the sampler's logits, and so
/// grows with the vocabulary.
const RESERVE_GIB: f64 = 2.17;
const RESERVE_VOCABULARY: f64 = 128_256.0;
const RESERVE_GIB_PER_ENTRY: f64 = 1.35e-5;
/// The layers' own activations, below which a small vocabulary saves nothing.
const LEAST_RESERVE_GIB: f64 = 1.35;
/// Halfway between the two models of the calibration.
const USUAL_VOCABULARY: u32 = 140_000;
/// NCCL's buffers.
const TENSOR_PARALLEL_RESERVE_GIB: f64 = 1.85;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Attention {
    /// Keys and values for each of these heads, which tensor parallelism shares out.
    Grouped { kv_heads: u32, head_dim: u32 },
    /// MLA: one vector for all heads, which every GPU holds whole.
    Latent { dim: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub layers: u32,
    pub attention: Attention,
    /// Query heads.
    pub heads: Option<u32>,
    pub vocabulary: Option<u32>,
    /// As served, over all GPUs.
    pub weights_gib: f64,
    /// Those that one token passes through: in a mixture of experts, far fewer than all.
    pub active_parameters: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    pub name: &'static str,
    /// As CUDA reports it, which is less than the name says.
    pub memory_gib: f64,
    /// What kernels can reach, which is less than the data sheet says.
    pub bandwidth_tb_per_s: f64,
    pub bf16_tflops: f64,
    /// CUDA's compute capability, times ten.
    pub capability: u32,
}

impl Gpu {
    /// The one card on which the reserve was calibrated.
    pub const H100: Self = Self::new("h100-80gb", 79.19, 3.0, 800.0, 90);
    pub const ALL: [Self; 6] = [
        Self::H100,
        Self::new("h200-141gb", 139.8, 4.3, 800.0, 90),
        Self::new("a100-80gb", 79.2, 1.8, 250.0, 80),
        Self::new("a100-40gb", 39.4, 1.4, 250.0, 80),
        Self::new("l40s-48gb", 44.4, 0.78, 290.0, 89),
        Self::new("l4-24gb", 22.0, 0.27, 97.0, 89),
    ];

    const fn new(
        name: &'static str,
        memory_gib: f64,
        bandwidth_tb_per_s: f64,
        bf16_tflops: f64,
        capability: u32,
    ) -> Self {
        Self { name, memory_gib, bandwidth_tb_per_s, bf16_tflops, capability }
    }
}

impl FromStr for Gpu {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|gpu| gpu.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("the known GPUs are {}", Self::ALL.map(|gpu| gpu.name).join(", ")))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KvDtype {
    /// The model's own: 16 bits, unless its checkpoint asks for FP8.
    #[default]
    Auto,
    Float16,
    Fp8,
    Float32,
}

impl KvDtype {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Auto | Self::Float16 => 2,
            Self::Fp8 => 1,
            Self::Float32 => 4,
        }
    }
}

impl FromStr for KvDtype {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "bf16" | "bfloat16" | "fp16" | "float16" | "half" => Ok(Self::Float16),
            "fp8" | "fp8_e4m3" | "fp8_e5m2" => Ok(Self::Fp8),
            "fp32" | "float32" => Ok(Self::Float32),
            _ => Err("the KV types that can be modelled are auto, bf16, fp16, fp8 and fp32"),
        }
    }
}

impl fmt::Display for KvDtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-bit", self.bytes() * 8)
    }
}

/// How one replica is started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub gpu_memory_gib: f64,
    pub tensor_parallel: u32,
    pub pipeline_parallel: u32,
    pub kv_dtype: KvDtype,
    pub utilization: f64,
    pub max_model_len: u32,
    /// On each GPU, in place of the calibrated reserve.
    pub reserve_gib: Option<f64>,
    /// On each GPU, where the engine is told its cache's size outright.
    pub kv_cache_gib: Option<f64>,
}

impl Launch {
    pub fn gpus(&self) -> u32 {
        self.tensor_parallel.saturating_mul(self.pipeline_parallel)
    }
}

/// The result, and each step to it, for the GPU that has the least room.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub kv_tokens: u64,
    /// Of `max_model_len` tokens each.
    pub max_sequences: u64,
    pub layers_per_gpu: u32,
    /// What one token keeps in one layer.
    pub values_per_layer: u64,
    pub bytes_per_token_per_gpu: u64,
    pub usable_gib_per_gpu: f64,
    pub weights_gib_per_gpu: f64,
    pub reserve_gib_per_gpu: f64,
    /// Negative if the weights do not fit.
    pub kv_gib_per_gpu: f64,
}

/// vLLM would refuse to start.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unlaunchable {
    #[error("{0} must be above 0")]
    NotPositive(&'static str),
    #[error("the utilization is a share of the GPU's memory, above 0 and at most 1")]
    Utilization,
    #[error("{heads} {kind} heads cannot be shared out evenly over a tensor parallelism of {gpus}")]
    Heads { kind: &'static str, heads: u32, gpus: u32 },
    #[error("{layers} layers cannot fill {stages} pipeline stages")]
    Stages { layers: u32, stages: u32 },
}

pub fn capacity(shape: &Shape, launch: &Launch) -> Result<Capacity, Unlaunchable> {
    check(shape, launch)?;
    let tensor = launch.tensor_parallel;
    let layers_per_gpu = shape.layers.div_ceil(launch.pipeline_parallel);
    let values_per_layer = match shape.attention {
        // With more GPUs than heads, each GPU still holds a whole head.
        Attention::Grouped { kv_heads, head_dim } => {
            (u64::from(kv_heads.div_ceil(tensor)) * u64::from(head_dim)).saturating_mul(2)
        }
        Attention::Latent { dim } => dim.into(),
    };
    let bytes_per_token_per_gpu =
        values_per_layer.saturating_mul(u64::from(layers_per_gpu) * launch.kv_dtype.bytes());
    let usable_gib_per_gpu = launch.gpu_memory_gib * launch.utilization;
    let weights_gib_per_gpu =
        shape.weights_gib * f64::from(layers_per_gpu) / f64::from(shape.layers) / f64::from(tensor);
    let reserve_gib_per_gpu = launch.reserve_gib.unwrap_or_else(|| reserve_gib(shape.vocabulary, tensor));
    let kv_gib_per_gpu =
        launch.kv_cache_gib.unwrap_or(usable_gib_per_gpu - weights_gib_per_gpu - reserve_gib_per_gpu);
    let kv_tokens = (kv_gib_per_gpu * GIB) as u64 / bytes_per_token_per_gpu / BLOCK_TOKENS * BLOCK_TOKENS;
    Ok(Capacity {
        kv_tokens,
        max_sequences: kv_tokens / u64::from(launch.max_model_len),
        layers_per_gpu,
        values_per_layer,
        bytes_per_token_per_gpu,
        usable_gib_per_gpu,
        weights_gib_per_gpu,
        reserve_gib_per_gpu,
        kv_gib_per_gpu,
    })
}

fn reserve_gib(vocabulary: Option<u32>, tensor_parallel: u32) -> f64 {
    let more_entries = f64::from(vocabulary.unwrap_or(USUAL_VOCABULARY)) - RESERVE_VOCABULARY;
    let alone = (RESERVE_GIB + more_entries * RESERVE_GIB_PER_ENTRY).max(LEAST_RESERVE_GIB);
    alone + if tensor_parallel > 1 { TENSOR_PARALLEL_RESERVE_GIB } else { 0.0 }
}

fn check(shape: &Shape, launch: &Launch) -> Result<(), Unlaunchable> {
    let (kv_heads, dim) = match shape.attention {
        Attention::Grouped { kv_heads, head_dim } => (kv_heads, head_dim),
        Attention::Latent { dim } => (1, dim),
    };
    let (gpus, stages) = (launch.tensor_parallel, launch.pipeline_parallel);
    for (name, value) in [
        ("the number of layers", shape.layers.into()),
        ("the number of KV heads", kv_heads.into()),
        ("the size of a head", dim.into()),
        ("the size of the weights", shape.weights_gib),
        ("the GPU's memory", launch.gpu_memory_gib),
        ("the tensor parallelism", gpus.into()),
        ("the pipeline parallelism", stages.into()),
        ("the context", launch.max_model_len.into()),
    ] {
        if !(value > 0.0 && value.is_finite()) {
            return Err(Unlaunchable::NotPositive(name));
        }
    }
    if !(launch.utilization > 0.0 && launch.utilization <= 1.0) {
        Err(Unlaunchable::Utilization)
    } else if let Some(heads) = shape.heads.filter(|heads| !heads.is_multiple_of(gpus)) {
        Err(Unlaunchable::Heads { kind: "attention", heads, gpus })
    } else if !kv_heads.is_multiple_of(gpus) && !gpus.is_multiple_of(kv_heads) {
        Err(Unlaunchable::Heads { kind: "KV", heads: kv_heads, gpus })
    } else if stages > shape.layers {
        Err(Unlaunchable::Stages { layers: shape.layers, stages })
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: f64 = 1e9 / GIB;

    fn dense(layers: u32, weights_gb: f64) -> Shape {
        let attention = Attention::Grouped { kv_heads: 8, head_dim: 128 };
        Shape {
            layers,
            attention,
            heads: None,
            vocabulary: None,
            weights_gib: weights_gb * GB,
            active_parameters: None,
        }
    }

    /// A nominal card of 80 GB, with 4 GB kept back.
    fn on(tensor_parallel: u32) -> Launch {
        Launch {
            gpu_memory_gib: 80.0 * GB,
            tensor_parallel,
            pipeline_parallel: 1,
            kv_dtype: KvDtype::Auto,
            utilization: 0.92,
            max_model_len: 8192,
            reserve_gib: Some(4.0 * GB),
            kv_cache_gib: None,
        }
    }

    #[test]
    fn nominal_constants_give_the_worked_figures() {
        let (small, large) = (dense(36, 16.4), dense(80, 141.1));
        let sequences = [
            (small, on(1)),
            (small, Launch { kv_dtype: KvDtype::Fp8, ..on(1) }),
            (large, on(2)),
            (large, on(4)),
            (large, Launch { max_model_len: 32_768, ..on(4) }),
        ];
        assert_eq!(
            sequences.map(|(shape, launch)| capacity(&shape, &launch).unwrap().max_sequences),
            [44, 88, 0, 51, 12]
        );
    }

    #[test]
    fn a_gpu_holds_whole_heads_a_whole_latent_and_its_own_stages_layers() {
        let bytes = |shape, launch| capacity(&shape, &launch).unwrap().bytes_per_token_per_gpu;
        assert_eq!([4, 8, 16].map(|gpus| bytes(dense(10, 1.0), on(gpus))), [10_240, 5_120, 5_120]);
        let latent = Shape { attention: Attention::Latent { dim: 576 }, ..dense(10, 1.0) };
        assert_eq!([1, 8].map(|gpus| bytes(latent, on(gpus))), [11_520; 2]);
        assert_eq!(bytes(dense(10, 1.0), Launch { pipeline_parallel: 4, ..on(1) }), 3 * 4_096);
    }

    #[test]
    fn what_cannot_start_is_refused() {
        let error = |shape, launch| capacity(&shape, &launch).unwrap_err().to_string();
        assert!(error(dense(10, 1.0), on(3)).starts_with("8 KV heads"));
        assert!(error(Shape { heads: Some(28), ..dense(10, 1.0) }, on(8)).starts_with("28 attention heads"));
        assert!(error(dense(10, f64::NAN), on(1)).contains("weights"));
        assert!(error(dense(10, 1.0), on(0)).contains("tensor parallelism"));
        assert!(error(dense(10, 1.0), Launch { utilization: 92.0, ..on(1) }).contains("at most 1"));
    }
}
