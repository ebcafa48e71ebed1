//! LoRA adapters, loaded and unloaded as vLLM does. Their weights are never read.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::EngineError;
use crate::request::Fields;

const MAX_ADAPTERS: usize = 4096;

/// Each one's path, by its name.
#[derive(Default)]
pub struct Adapters(pub BTreeMap<String, String>);

impl Adapters {
    pub fn load(&mut self, dir: &Path, fields: &Fields) -> Result<String, EngineError> {
        let (name, path) = (required(fields, "lora_name")?, required(fields, "lora_path")?);
        if self.0.contains_key(name) {
            return Err(EngineError::bad_request(format!(
                "The lora adapter '{name}' has already been loaded."
            )));
        }
        if self.0.len() >= MAX_ADAPTERS || !dir.join(path).join("adapter_config.json").exists() {
            return Err(EngineError::injected(404, None));
        }
        self.0.insert(name.to_owned(), path.to_owned());
        Ok(format!("Success: LoRA adapter '{name}' added successfully."))
    }

    pub fn unload(&mut self, fields: &Fields) -> Result<String, EngineError> {
        let name = required(fields, "lora_name")?;
        self.0.remove(name).ok_or_else(|| EngineError::injected(404, None))?;
        Ok(format!("Success: LoRA adapter '{name}' removed successfully."))
    }
}

fn required<'a>(fields: &'a Fields, name: &str) -> Result<&'a str, EngineError> {
    fields.text(name)?.ok_or_else(|| EngineError::invalid(name, "Field required", ""))
}
