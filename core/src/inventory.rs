//! What an engine's machine has, as far as its API does not tell.

use serde::{Deserialize, Serialize};

/// This is the JSON of `saltgate inventory`, so a field is never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inventory {
    pub format: u32,
    pub gpus: Vec<Card>,
    /// The names of the Python packages beside the engine.
    pub packages: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    pub index: u32,
    pub name: String,
    pub memory_gib: f64,
    /// CUDA's compute capability, times ten.
    pub capability: u32,
}

impl Inventory {
    pub const FORMAT: u32 = 1;

    /// Names compare as Python's packaging compares them.
    pub fn has_package(&self, name: &str) -> bool {
        let normal = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        self.packages.iter().any(|package| normal(package) == normal(name))
    }
}
