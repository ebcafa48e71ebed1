//! Whether the cards and the installed kernels run the model's number formats at full speed. Where they do not, vLLM
//! falls back to slower kernels and reports no error.

use anyhow::{Context, bail, ensure};
use saltgate_admin::word;
use saltgate_core::{kv::Gpu, profile::CacheDtype};
use serde_json::Value;

use super::{Candidate, Outcome, shape};

const NVFP4_KERNELS: &str = "flashinfer-python";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Integer,
    Fp8,
    Mxfp4,
    Nvfp4,
}

impl Format {
    fn of(method: &str, config: &Value) -> anyhow::Result<Self> {
        let detail = format!("{} {}", config["format"], config["quant_algo"]).to_lowercase();
        Ok(match method {
            _ if detail.contains("nvfp4") => Self::Nvfp4,
            _ if detail.contains("mxfp4") => Self::Mxfp4,
            "compressed-tensors" if detail.contains("float-quantized") => Self::Fp8,
            "awq" | "awq_marlin" | "gptq" | "gptq_marlin" | "compressed-tensors" => Self::Integer,
            "fp8" | "fbgemm_fp8" | "modelopt" => Self::Fp8,
            "mxfp4" => Self::Mxfp4,
            "modelopt_fp4" => Self::Nvfp4,
            _ => bail!("the gate does not know which cards run the quantization {method:?} at full speed"),
        })
    }

    /// Its name, and the least compute capability, times ten.
    fn needs(self) -> (&'static str, u32) {
        match self {
            Self::Integer => ("integer weights", 75),
            Self::Fp8 => ("FP8 weights", 89),
            Self::Mxfp4 => ("MXFP4 weights", 90),
            Self::Nvfp4 => ("NVFP4 weights", 100),
        }
    }
}

/// None for weights that are not quantized.
fn weights(candidate: &Candidate) -> anyhow::Result<Option<Format>> {
    let config = shape::config(candidate)?["quantization_config"].take();
    let stored = config["quant_method"]
        .as_str()
        .map(|method| Format::of(&method.to_lowercase(), &config))
        .transpose()?;
    let asked = candidate
        .launch
        .profile
        .quantization
        .map(|method| Format::of(&word(&method), &config))
        .transpose()?;
    ensure!(
        stored.zip(asked).is_none_or(|(stored, asked)| stored == asked),
        "the profile's quantization is not the checkpoint's"
    );
    Ok(stored.or(asked))
}

pub fn is_quantized(candidate: &Candidate) -> anyhow::Result<bool> {
    Ok(weights(candidate)?.is_some() || candidate.launch.profile.kv_cache_dtype.is_some())
}

pub fn check_quantization(candidate: &Candidate) -> anyhow::Result<Outcome> {
    let launch = candidate.launch;
    let cache = launch
        .profile
        .kv_cache_dtype
        .map(|dtype| ("an FP8 KV cache", if dtype == CacheDtype::Fp8E5m2 { 80 } else { 89 }));
    let needs = weights(candidate)?.map(Format::needs).into_iter().chain(cache);
    let Some((what, least)) = needs.max_by_key(|&(_, least)| least) else {
        return Ok(Outcome::Skipped("neither the weights nor the KV cache are quantized"));
    };
    let seen =
        candidate.inventory.iter().flat_map(|inventory| &inventory.gpus).map(|card| card.capability).min();
    let capability = seen.or(launch.hardware.parse::<Gpu>().ok().map(|gpu| gpu.capability));
    let capability = capability
        .with_context(|| format!("the GPUs of {} are unknown; give --inventory", launch.hardware))?;
    let version = |capability: u32| format!("{}.{}", capability / 10, capability % 10);
    let facts = format!(
        "compute capability {} is needed for {what}, and the cards have {}",
        version(least),
        version(capability)
    );
    ensure!(capability >= least, "{facts}");
    Ok(Outcome::Passed(facts))
}

pub fn check_kernels(candidate: &Candidate) -> anyhow::Result<Outcome> {
    let implied = (weights(candidate)? == Some(Format::Nvfp4)).then_some(NVFP4_KERNELS);
    let needed = Vec::from_iter(candidate.launch.profile.kernels.iter().map(String::as_str).chain(implied));
    if needed.is_empty() {
        return Ok(Outcome::Skipped("the profile needs no companion kernels"));
    }
    let inventory = candidate.inventory.as_ref();
    let inventory = inventory
        .context("the engine's packages are unknown; give --inventory, from `saltgate inventory`")?;
    let missing = Vec::from_iter(needed.iter().copied().filter(|name| !inventory.has_package(name)));
    ensure!(missing.is_empty(), "the engine's Python lacks {}", missing.join(", "));
    Ok(Outcome::Passed(format!("it has {}", needed.join(", "))))
}
