//! The flags that describe a model, its launch and its fleet.

use anyhow::{Context, bail};
use saltgate_bench::Margins;
use saltgate_bench::capacity::{Model, Prediction};
use saltgate_core::kv::{Attention, GIB, Gpu, KvDtype, Launch, Shape};
use saltgate_core::money::Money;

/// For a model that does not state its own.
const USUAL_CONTEXT: u32 = 8192;

#[derive(clap::Args)]
#[command(next_help_heading = "Model and launch")]
pub struct LaunchArgs {
    /// The model's config.json, its folder, or its hub name
    #[arg(long, value_name = "CONFIG_JSON", requires = "gpu")]
    config: Option<String>,
    /// In place of a config: the number of layers
    #[arg(long, value_name = "N", conflicts_with = "config", requires = "gpu")]
    layers: Option<u32>,
    /// With --layers: the key and value heads
    #[arg(long, value_name = "N", requires_all = ["layers", "head_dim"])]
    kv_heads: Option<u32>,
    /// With --layers: the size of a head
    #[arg(long, value_name = "N", requires = "kv_heads")]
    head_dim: Option<u32>,
    /// With --layers, for MLA: kv_lora_rank + qk_rope_head_dim
    #[arg(long, value_name = "N", requires = "layers", conflicts_with = "kv_heads")]
    latent_dim: Option<u32>,
    /// With --layers: the vocabulary's size, which sharpens the reserve
    #[arg(long, value_name = "N", requires = "layers")]
    vocab_size: Option<u32>,
    /// The weights as served, over all GPUs. Each size here may also be written as 16.4GB [default: the checkpoint's]
    #[arg(long, value_name = "X", value_parser = gib, requires = "gpu")]
    weights_gib: Option<f64>,
    /// h100-80gb, h200-141gb, a100-80gb, a100-40gb, l40s-48gb or l4-24gb
    #[arg(long, value_name = "NAME")]
    pub gpu: Option<Gpu>,
    /// Tensor parallelism [default: 1]
    #[arg(long, value_name = "N")]
    tp: Option<u32>,
    /// Pipeline parallelism [default: 1]
    #[arg(long, value_name = "N")]
    pp: Option<u32>,
    /// auto, bf16, fp16, fp8 or fp32
    #[arg(long, value_name = "T", default_value = "auto")]
    kv_dtype: KvDtype,
    /// vLLM's --gpu-memory-utilization
    #[arg(long, value_name = "X", default_value_t = 0.92)]
    utilization: f64,
    /// Each GPU's memory, in place of the card's
    #[arg(long, value_name = "X", value_parser = gib)]
    gpu_memory_gib: Option<f64>,
    /// What the engine keeps back on each GPU, in place of the calibrated figure
    #[arg(long, value_name = "X", value_parser = gib)]
    reserve_gib: Option<f64>,
    /// vLLM's --kv-cache-memory-bytes, if you set it
    #[arg(long, value_name = "X", value_parser = gib)]
    kv_cache_gib: Option<f64>,
}

fn gib(text: &str) -> Result<f64, &'static str> {
    let text = text.to_ascii_lowercase();
    let (number, unit) =
        text.strip_suffix("gb").map_or((text.trim_end_matches("gib"), 1.0), |number| (number, 1e9 / GIB));
    let size = number.trim().parse().ok().filter(|size| (0.0..=1e6).contains(size));
    size.map(|size: f64| size * unit).ok_or("write a number of GiB such as 14.96, or a size such as 16.4GB")
}

impl LaunchArgs {
    /// None unless the user has said.
    pub fn gpus(&self) -> Option<u32> {
        self.tp.or(self.pp).map(|_| self.tp.unwrap_or(1).saturating_mul(self.pp.unwrap_or(1)))
    }

    /// `source` stands in for `--config`.
    pub fn predict(&self, source: Option<&str>, context_tokens: Option<u32>) -> anyhow::Result<Prediction> {
        let gpu = self.gpu.context("name the card with --gpu, such as h100-80gb")?;
        let model = match (self.layers, self.config.as_deref().or(source)) {
            (Some(layers), _) => self.describe(layers)?,
            (None, Some(source)) => Model::load(source, self.weights_gib)?,
            (None, None) => {
                bail!("describe the model with --config, or with --layers, --kv-heads and --head-dim")
            }
        };
        let launch = Launch {
            gpu_memory_gib: self.gpu_memory_gib.unwrap_or(gpu.memory_gib),
            tensor_parallel: self.tp.unwrap_or(1),
            pipeline_parallel: self.pp.unwrap_or(1),
            kv_dtype: self.kv_dtype,
            utilization: self.utilization,
            max_model_len: context_tokens.or(model.context_tokens).unwrap_or(USUAL_CONTEXT),
            reserve_gib: self.reserve_gib,
            kv_cache_gib: self.kv_cache_gib,
        };
        Prediction::new(model, &gpu, launch)
    }

    fn describe(&self, layers: u32) -> anyhow::Result<Model> {
        let grouped = self
            .kv_heads
            .zip(self.head_dim)
            .map(|(kv_heads, head_dim)| Attention::Grouped { kv_heads, head_dim });
        let attention = grouped.or(self.latent_dim.map(|dim| Attention::Latent { dim }));
        let shape = Shape {
            layers,
            attention: attention.context("--layers needs --kv-heads and --head-dim, or --latent-dim")?,
            heads: None,
            vocabulary: self.vocab_size,
            weights_gib: self.weights_gib.context("--layers needs --weights-gib")?,
            active_parameters: None,
        };
        Ok(Model {
            name: format!("a model of {layers} layers"),
            shape,
            context_tokens: None,
            kv_dtype: KvDtype::Auto,
            caveats: Vec::new(),
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct MarginArgs {
    /// Plan a fleet for this many output tokens a second
    #[arg(long, value_name = "N")]
    pub demand_tokens_per_s: Option<f64>,
    /// What one GPU costs for an hour
    #[arg(long, value_name = "AMOUNT")]
    gpu_hour_cost: Option<Money>,
    /// The share of its measured throughput that a replica is planned to carry
    #[arg(long, value_name = "X", default_value_t = Margins::default().utilization)]
    fleet_utilization: f64,
    /// The share by which demand may grow
    #[arg(long, value_name = "X", default_value_t = Margins::default().headroom)]
    headroom: f64,
    /// Replicas on top, for one that fails or is being replaced
    #[arg(long, value_name = "N", default_value_t = Margins::default().spares)]
    spares: u32,
}

impl MarginArgs {
    pub fn margins(&self) -> Margins {
        Margins {
            utilization: self.fleet_utilization,
            headroom: self.headroom,
            spares: self.spares,
            gpu_hour_cost: self.gpu_hour_cost,
        }
    }
}
