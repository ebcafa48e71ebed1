//! Takes stock of this machine's GPUs and Python packages.

use std::{io::ErrorKind, process::Command};

use anyhow::{Context, ensure};
use saltgate_core::{
    inventory::{Card, Inventory},
    kv::Gpu,
    profile::CPU,
};

const LIST_PACKAGES: &str = "import importlib.metadata as m, json; print(json.dumps(sorted({d.name for d in m.distributions() if d.name})))";

/// `python` is the program, and any first arguments, that the engine runs under.
pub fn take(python: &[String]) -> anyhow::Result<Inventory> {
    let (program, arguments) = python.split_first().context("the Python command is empty")?;
    let listing = output(Command::new(program).args(arguments).args(["-c", LIST_PACKAGES]))?;
    let packages = serde_json::from_str(&listing.with_context(|| format!("there is no program {program}"))?)?;
    Ok(Inventory { format: Inventory::FORMAT, gpus: gpus()?, packages })
}

/// None on a machine without NVIDIA's driver.
pub fn gpus() -> anyhow::Result<Vec<Card>> {
    let query = ["--query-gpu=index,compute_cap,memory.total,name", "--format=csv,noheader,nounits"];
    let listing = output(Command::new("nvidia-smi").args(query))?.unwrap_or_default();
    listing.lines().map(|line| card(line).with_context(|| format!("nvidia-smi printed {line:?}"))).collect()
}

fn card(line: &str) -> Option<Card> {
    let [index, capability, memory_mib, name] = Vec::from_iter(line.splitn(4, ',').map(str::trim))[..] else {
        return None;
    };
    Some(Card {
        index: index.parse().ok()?,
        name: name.to_owned(),
        memory_gib: memory_mib.parse::<f64>().ok()? / 1024.0,
        capability: capability.replace('.', "").parse().ok()?,
    })
}

/// The class of a card that the capacity model knows, or else one made of the card's name.
pub fn hardware_class(card: Option<&Card>) -> String {
    let Some(card) = card else { return CPU.to_owned() };
    let words = card.name.to_lowercase();
    let words = Vec::from_iter(
        words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !matches!(*word, "" | "nvidia")),
    );
    let is_it = |gpu: &Gpu| {
        gpu.name.split('-').next() == words.first().copied() && (gpu.memory_gib - card.memory_gib).abs() < 2.0
    };
    Gpu::ALL.into_iter().find(is_it).map_or_else(|| words.join("-"), |gpu| gpu.name.to_owned())
}

/// None if there is no such program.
fn output(command: &mut Command) -> anyhow::Result<Option<String>> {
    let program = command.get_program().display().to_string();
    let output = match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        output => output.with_context(|| format!("cannot run {program}"))?,
    };
    ensure!(
        output.status.success(),
        "{program} failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(Some(String::from_utf8(output.stdout)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_gets_the_class_of_its_name_and_size() {
        for (line, class, capability) in [
            ("0, 9.0, 81559, NVIDIA H100 80GB HBM3", "h100-80gb", 90),
            ("1, 8.0, 40960, NVIDIA A100-SXM4-40GB", "a100-40gb", 80),
            ("2, 8.9, 23034, NVIDIA L4", "l4-24gb", 89),
            ("3, 10.0, 183359, NVIDIA B200", "b200", 100),
        ] {
            let card = card(line).unwrap();
            assert_eq!((&*hardware_class(Some(&card)), card.capability), (class, capability));
        }
    }
}
