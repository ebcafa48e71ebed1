//! The command that starts one engine.

use std::{env, net::SocketAddr, path::Path, process::Command};

use anyhow::Context;
use saltgate_admin::Launch;
use saltgate_core::profile::SIMULATOR;

use crate::engine;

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
        Command::new(env::current_exe()?)
    } else {
        let (program, arguments) = vllm.split_first().context("fleet.vllm_command is empty")?;
        let mut command =
            Command::new(if program.contains('/') { std::path::absolute(program)? } else { program.into() });
        command.args(arguments);
        command
    };
    command.args(engine::arguments(launch, cache, address)).envs(engine::environment(launch));
    for (name, _) in env::vars_os() {
        if WITHHELD.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    // vLLM takes an empty list for GPUs that are yet to come, and dies at its first Triton kernel.
    let gpus = gpus.iter().map(u32::to_string).reduce(|list, gpu| list + "," + &gpu).unwrap_or("-1".into());
    // `nvidia-smi` numbers the cards by their bus, and CUDA by their speed unless it is told.
    command.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID").env("CUDA_VISIBLE_DEVICES", gpus).current_dir(cache);
    Ok(command)
}
