//! Whether the profile suits the model and the hardware, and the engine was launched as it says.

use anyhow::{Context, ensure};
use saltgate_admin::Launch;
use saltgate_core::{
    gauges,
    kv::{self, GIB, Gpu, KvDtype},
    profile::{Dtype, Quantization},
};
use serde_json::Value;

use super::{Candidate, engine::Engine};
use crate::{
    capacity::{Model, Prediction},
    read_json,
};

pub fn config(candidate: &Candidate) -> anyhow::Result<Value> {
    read_json(&candidate.files.join("config.json"), "a model's config.json")
}

/// Before any engine is waited for. Returns what the capacity model adds, if it knows the model and the card.
pub fn check_profile(candidate: &Candidate) -> anyhow::Result<String> {
    let (Launch { profile, hardware, .. }, config) = (candidate.launch, config(candidate)?);
    let text = config.get("text_config").unwrap_or(&config);
    let (heads, tensor) = (text["num_attention_heads"].as_u64(), u64::from(profile.parallelism.tensor));
    ensure!(
        heads.is_none_or(|heads| heads % tensor == 0),
        "parallelism.tensor does not divide the model's {} heads",
        heads.unwrap_or(0)
    );
    let is_mixture = ["num_experts", "num_local_experts", "n_routed_experts"]
        .iter()
        .any(|name| text[name].as_u64() > Some(0));
    ensure!(
        is_mixture || !profile.parallelism.expert,
        "parallelism.expert is set, and the model has no experts"
    );
    ensure!(
        !candidate.tools || profile.tool_call_parser.is_some(),
        "the capability `tools` needs a toolCallParser"
    );
    ensure!(
        !candidate.reasoning || profile.reasoning_parser.is_some(),
        "the capability `reasoning` needs a reasoningParser"
    );
    if let Some(inventory) = &candidate.inventory {
        let (needed, present) = (profile.gpus(hardware), inventory.gpus.len());
        ensure!(needed as usize <= present, "a replica takes {needed} GPUs, and the machine has {present}");
    }

    let model = Model::load(&candidate.files.to_string_lossy(), Some(weights_gib(candidate, &config)));
    let (Ok(gpu), Ok(model), false) = (hardware.parse::<Gpu>(), model, profile.parallelism.expert) else {
        return Ok(String::new());
    };
    let launch = kv::Launch {
        gpu_memory_gib: gpu.memory_gib,
        tensor_parallel: profile.parallelism.tensor,
        pipeline_parallel: profile.parallelism.pipeline,
        kv_dtype: profile.kv_cache_dtype.map_or(KvDtype::Auto, |_| KvDtype::Fp8),
        utilization: profile.gpu_memory_utilization.unwrap_or(0.92),
        max_model_len: profile.max_model_len,
        reserve_gib: None,
        kv_cache_gib: profile.kv_cache_bytes.map(|bytes| bytes as f64 / GIB),
    };
    let Prediction { capacity, .. } = Prediction::new(model, &gpu, launch)?;
    ensure!(
        capacity.kv_gib_per_gpu > 0.0,
        "the weights leave no room for a KV cache on {} of {hardware}",
        launch.gpus()
    );
    Ok(format!("; the capacity model predicts {}", capacity.kv_tokens))
}

/// As served. The engine narrows 32-bit weights, and quantizes to FP8 as it loads.
fn weights_gib(candidate: &Candidate, config: &Value) -> f64 {
    let weights = candidate
        .manifest
        .files
        .iter()
        .filter(|(name, _)| name.ends_with(".safetensors") || name.ends_with(".bin"));
    let (profile, is_plain) = (&candidate.launch.profile, config["quantization_config"].is_null());
    let narrows = [&config["torch_dtype"], &config["dtype"]].contains(&&"float32".into())
        && profile.dtype != Some(Dtype::Float32);
    let halvings = [narrows, profile.quantization == Some(Quantization::Fp8)]
        .into_iter()
        .filter(|&halves| halves && is_plain);
    weights.map(|(_, file)| file.bytes as f64).sum::<f64>() / GIB / 2_f64.powi(halvings.count() as i32)
}

pub fn check_engine(engine: &Engine, Launch { profile, .. }: &Launch) -> anyhow::Result<String> {
    let (context, wanted) = (engine.context_tokens(), profile.max_model_len);
    ensure!(context == wanted, "the engine's context is {context}, and the profile's maxModelLen {wanted}");
    let kv_tokens = gauges::kv_tokens(&engine.get("metrics")?)
        .context("/metrics does not give the size of the KV cache")?;
    ensure!(
        kv_tokens >= context.into(),
        "a KV cache of {kv_tokens} tokens does not hold one context of {context}"
    );
    Ok(format!("it serves a context of {context} from a KV cache of {kv_tokens} tokens"))
}
