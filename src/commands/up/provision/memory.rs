//! `DIR/up.json`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::local;

const MEMORY_FILE: &str = "up.json";
const MEMORY_FORMAT: u32 = 1;

/// What earlier runs made, to tell it from what an operator has added since.
#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    format: u32,
    /// Pool and URL.
    pub engines: Vec<(String, String)>,
    /// The context that each model's engines had.
    pub contexts: BTreeMap<String, u32>,
    pub simulated_model: Option<String>,
    /// Id and secret.
    pub key: Option<(String, String)>,
}

impl Memory {
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join(MEMORY_FILE);
        if !path.exists() {
            return Ok(Self { format: MEMORY_FORMAT, ..Self::default() });
        }
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(&path)?)?);
        let memory = read().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(memory.format == MEMORY_FORMAT, "{} is from a newer version of saltgate", path.display());
        Ok(memory)
    }

    pub fn write(&self, dir: &Path) -> anyhow::Result<()> {
        local::replace_private(&dir.join(MEMORY_FILE), &serde_json::to_string_pretty(self)?)
    }
}
