//! Whether a serving profile can launch a revision on a class of hardware.

use anyhow::ensure;
use saltgate_core::{
    kv::{self, GIB, Gpu, KvDtype},
    profile::{Dtype, Profile, Quantization},
    revision::Manifest,
};
use serde_json::Value;

use super::{Model, Prediction};

/// vLLM's own.
const USUAL_UTILIZATION: f64 = 0.92;

/// `config` is the revision's `config.json`. Returns the tokens of KV cache, if the capacity model knows both the
/// architecture and the card.
pub fn fit(
    profile: &Profile,
    hardware: &str,
    manifest: &Manifest,
    config: &Value,
) -> anyhow::Result<Option<u64>> {
    let text = config.get("text_config").unwrap_or(config);
    let (heads, tensor) =
        (text["num_attention_heads"].as_u64().unwrap_or(0), u64::from(profile.parallelism.tensor));
    ensure!(heads % tensor == 0, "parallelism.tensor does not divide the model's {heads} heads");
    let is_mixture = ["num_experts", "num_local_experts", "n_routed_experts"]
        .iter()
        .any(|name| text[name].as_u64() > Some(0));
    ensure!(
        is_mixture || !profile.parallelism.expert,
        "parallelism.expert is set, and the model has no experts"
    );

    let model = config.as_object().and_then(|config| Model::describe(&manifest.source, config).ok());
    let (Ok(gpu), Some(mut model), false) = (hardware.parse::<Gpu>(), model, profile.parallelism.expert)
    else {
        return Ok(None);
    };
    model.shape.weights_gib = weights_gib(profile, manifest, config);
    let launch = kv::Launch {
        gpu_memory_gib: gpu.memory_gib,
        tensor_parallel: profile.parallelism.tensor,
        pipeline_parallel: profile.parallelism.pipeline,
        kv_dtype: profile.kv_cache_dtype.map_or(KvDtype::Auto, |_| KvDtype::Fp8),
        utilization: profile.gpu_memory_utilization.unwrap_or(USUAL_UTILIZATION),
        max_model_len: profile.max_model_len,
        reserve_gib: None,
        kv_cache_gib: profile.kv_cache_bytes.map(|bytes| bytes as f64 / GIB),
    };
    let (Prediction { capacity, .. }, gpus) = (Prediction::new(model, &gpu, launch)?, launch.gpus());
    ensure!(
        capacity.kv_gib_per_gpu > 0.0
            && capacity.weights_gib_per_gpu + capacity.kv_gib_per_gpu < gpu.memory_gib,
        "the weights leave no room for a KV cache on {gpus} of {hardware}"
    );
    ensure!(
        capacity.max_sequences > 0,
        "the KV cache on {gpus} of {hardware} would hold {} tokens, and maxModelLen is {}",
        capacity.kv_tokens,
        profile.max_model_len
    );
    Ok(Some(capacity.kv_tokens))
}

/// As served. The engine narrows 32-bit weights, and quantizes to FP8 as it loads.
fn weights_gib(profile: &Profile, manifest: &Manifest, config: &Value) -> f64 {
    let weights =
        manifest.files.iter().filter(|(name, _)| name.ends_with(".safetensors") || name.ends_with(".bin"));
    let is_plain = config["quantization_config"].is_null();
    let narrows = [&config["torch_dtype"], &config["dtype"]].contains(&&"float32".into())
        && profile.dtype != Some(Dtype::Float32);
    let halvings = [narrows, profile.quantization == Some(Quantization::Fp8)]
        .into_iter()
        .filter(|&halves| halves && is_plain);
    weights.map(|(_, file)| file.bytes as f64).sum::<f64>() / GIB / 2_f64.powi(halvings.count() as i32)
}
