//! The weights, the command line and the environment of one engine, wherever it is launched.

use std::{net::SocketAddr, path::Path};

use saltgate_admin::Launch;
use saltgate_core::{profile::SIMULATOR, revision::Pin};
use serde_json::json;

/// What must be in the cache before it starts: the model, and any draft model.
pub fn pins(launch: &Launch) -> impl Iterator<Item = &Pin> {
    [&launch.revision].into_iter().chain(launch.profile.draft())
}

/// For `vllm`, or for `saltgate` on the simulator's hardware. The engine must run in `cache`.
pub fn arguments(launch: &Launch, cache: &Path, address: SocketAddr) -> Vec<String> {
    if launch.hardware == SIMULATOR {
        return simulator(launch, address);
    }
    let own = [
        "serve".to_owned(),
        cache.join(launch.revision.path()).display().to_string(),
        format!("--served-model-name={}", launch.model),
        format!("--host={}", address.ip()),
        format!("--port={}", address.port()),
    ];
    own.into_iter().chain(launch.profile.vllm_flags()).collect()
}

pub fn environment(launch: &Launch) -> [(&'static str, &'static str); 4] {
    [
        ("HF_HUB_OFFLINE", "1"),
        ("VLLM_NO_USAGE_STATS", "1"),
        ("VLLM_HOST_IP", "127.0.0.1"),
        ("VLLM_ALLOW_RUNTIME_LORA_UPDATING", if launch.profile.lora.is_some() { "1" } else { "0" }),
    ]
}

/// It acts out the profile's reasoning and speculation, so that the gate can be rehearsed.
fn simulator(Launch { model, profile, .. }: &Launch, address: SocketAddr) -> Vec<String> {
    let fault = |fault| format!("--fault={fault}");
    let arguments = [
        Some("sim".to_owned()),
        Some("--profile=h100".to_owned()),
        Some(format!("--listen={address}")),
        Some(format!("--model={model}")),
        Some(format!("--context-tokens={}", profile.max_model_len)),
        profile.max_num_seqs.map(|most| format!("--max-num-seqs={most}")),
        profile.lora.map(|_| "--adapter-dir=.".to_owned()),
        profile
            .reasoning_parser
            .as_ref()
            .map(|_| fault(json!({"kind": "think", "text": "A simulated thought."}))),
        profile
            .speculative_config
            .as_ref()
            .map(|_| fault(json!({"kind": "speculate", "accepted_percent": 60}))),
    ];
    arguments.into_iter().flatten().collect()
}
