//! Whether the profile suits the model and the hardware, and the engine was launched as it says.

use anyhow::{Context, ensure};
use saltgate_admin::Launch;
use saltgate_core::gauges;
use serde_json::Value;

use super::{Candidate, engine::Engine};
use crate::{capacity::fit, read_json};

pub fn config(candidate: &Candidate) -> anyhow::Result<Value> {
    read_json(&candidate.files.join("config.json"), "a model's config.json")
}

/// Before any engine is waited for. Returns what the capacity model adds, if it knows the model and the card.
pub fn check_profile(candidate: &Candidate) -> anyhow::Result<String> {
    let (Launch { profile, hardware, .. }, config) = (candidate.launch, config(candidate)?);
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

    let predicted = fit(profile, hardware, candidate.manifest, &config)?;
    Ok(predicted.map(|tokens| format!("; the capacity model predicts {tokens}")).unwrap_or_default())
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
