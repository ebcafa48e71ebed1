//! The command that starts one engine.

use std::{env, net::SocketAddr, path::Path, process::Command};

use anyhow::Context;
use saltgate_admin::Launch;
use saltgate_core::profile::SIMULATOR;
use serde_json::json;

/// An engine may run a model's own code, and is given none of these.
const WITHHELD: [&str; 4] = ["AWS_", "SALTGATE_", "HF_TOKEN", "VLLM_API_KEY"];

pub fn engine(
    vllm: &[String],
    launch: &Launch,
    cache: &Path,
    address: SocketAddr,
    gpus: &[u32],
) -> anyhow::Result<Command> {
    let mut command = if launch.hardware == SIMULATOR {
        simulator(launch, address)?
    } else {
        real(vllm, launch, cache, address)?
    };
    for (name, _) in env::vars_os() {
        if WITHHELD.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    let gpus = Vec::from_iter(gpus.iter().map(u32::to_string)).join(",");
    // `nvidia-smi` numbers the cards by their bus, and CUDA by their speed unless it is told.
    command.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID").env("CUDA_VISIBLE_DEVICES", gpus).current_dir(cache);
    Ok(command)
}

fn real(vllm: &[String], launch: &Launch, cache: &Path, address: SocketAddr) -> anyhow::Result<Command> {
    let (program, arguments) = vllm.split_first().context("fleet.vllm_command is empty")?;
    let mut command =
        Command::new(if program.contains('/') { std::path::absolute(program)? } else { program.into() });
    command.args(arguments).arg("serve").arg(cache.join(launch.revision.path()));
    command.args([
        format!("--served-model-name={}", launch.model),
        format!("--host={}", address.ip()),
        format!("--port={}", address.port()),
    ]);
    command.args(launch.profile.vllm_flags());
    command.envs([("HF_HUB_OFFLINE", "1"), ("VLLM_NO_USAGE_STATS", "1"), ("VLLM_HOST_IP", "127.0.0.1")]);
    command.env("VLLM_ALLOW_RUNTIME_LORA_UPDATING", if launch.profile.lora.is_some() { "1" } else { "0" });
    Ok(command)
}

/// It acts out the profile's reasoning and speculation, so that the gate can be rehearsed.
fn simulator(Launch { model, profile, .. }: &Launch, address: SocketAddr) -> anyhow::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args([
        "sim".to_owned(),
        "--profile=h100".to_owned(),
        format!("--listen={address}"),
        format!("--model={model}"),
    ]);
    let optional = [
        Some(format!("--context-tokens={}", profile.max_model_len)),
        profile.max_num_seqs.map(|most| format!("--max-num-seqs={most}")),
        profile.lora.map(|_| "--adapter-dir=.".to_owned()),
        profile
            .reasoning_parser
            .as_ref()
            .map(|_| format!("--fault={}", json!({"kind": "think", "text": "A simulated thought."}))),
        profile
            .speculative_config
            .as_ref()
            .map(|_| format!("--fault={}", json!({"kind": "speculate", "accepted_percent": 60}))),
    ];
    command.args(optional.into_iter().flatten());
    Ok(command)
}
