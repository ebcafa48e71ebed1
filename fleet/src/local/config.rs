//! The `[fleet]` table of the configuration file.

use std::path::PathBuf;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Each control daemon's admin API.
    pub admin_urls: Vec<String>,
    /// A token with the role `fleet`, or more.
    pub token_file: PathBuf,
    pub admin_ca_file: Option<PathBuf>,
    /// Holds the engines' logs, and the cache unless that is elsewhere.
    pub state_dir: PathBuf,
    pub cache_dir: Option<PathBuf>,
    pub cache_limit_bytes: u64,
    /// The program, and any arguments that come before `serve`.
    pub vllm_command: Vec<String>,
    /// The indexes of the GPUs to use. Without it, all that `nvidia-smi` lists.
    pub gpus: Option<Vec<u32>>,
    /// How long open requests may run once the controller is told to stop.
    pub stop_grace_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            admin_urls: vec!["http://127.0.0.1:9400".to_owned()],
            token_file: "admin-token".into(),
            admin_ca_file: None,
            state_dir: "fleet".into(),
            cache_dir: None,
            cache_limit_bytes: 1 << 40,
            vllm_command: vec!["vllm".to_owned()],
            gpus: None,
            stop_grace_ms: 15_000,
        }
    }
}

impl Config {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.admin_urls.is_empty(), "fleet.admin_urls must list at least one URL");
        ensure!(!self.vllm_command.is_empty(), "fleet.vllm_command must name a program");
        ensure!(self.stop_grace_ms <= 24 * 60 * 60_000, "fleet.stop_grace_ms is at most a day");
        let mut gpus = self.gpus.clone().unwrap_or_default();
        gpus.sort_unstable();
        ensure!(gpus.is_sorted_by(|a, b| a < b), "fleet.gpus lists a GPU twice");
        Ok(())
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.cache_dir.clone().unwrap_or_else(|| self.state_dir.join("cache"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_key() {
        let manual = include_str!("../../../docs/local-pools.md");
        for key in serde_json::to_value(Config::default()).unwrap().as_object().unwrap().keys() {
            assert!(manual.contains(&format!("| `{key}` |")), "docs/local-pools.md lacks {key}");
        }
    }
}
