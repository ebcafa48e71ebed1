//! How much memory a checkpoint takes once it is loaded.

use anyhow::Context;
use saltgate_core::kv::GIB;
use saltgate_tokens::ModelFiles;
use serde_json::{Map, Value};

pub fn served_gib(
    files: &ModelFiles,
    config: &Map<String, Value>,
    caveats: &mut Vec<String>,
) -> anyhow::Result<f64> {
    let listed =
        |index: String| serde_json::from_str::<Value>(&index).ok()?["metadata"]["total_size"].as_f64();
    let bytes = match files.read("model.safetensors.index.json")? {
        Some(index) => listed(index),
        None => files.bytes("model.safetensors")?.map(|bytes| bytes as f64),
    };
    let gib = bytes.context(
        "the size of the weights is unknown, since no safetensors file gives it; give --weights-gib",
    )? / GIB;
    let dtype = ["torch_dtype", "dtype"].iter().find_map(|name| config.get(*name)?.as_str());
    let is_quantized = config.get("quantization_config").is_some_and(Value::is_object);
    match dtype {
        // vLLM serves it in 16 bits.
        Some("float32") if !is_quantized => return Ok(gib / 2.0),
        None if !is_quantized => caveats.push(
            "The checkpoint does not state its type, and is taken at its size on disk. If that is float32, \
             vLLM halves it: give --weights-gib."
                .to_owned(),
        ),
        _ => {}
    }
    Ok(gib)
}
