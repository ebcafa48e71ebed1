//! How much memory a checkpoint takes once it is loaded.

use std::collections::BTreeSet;

use anyhow::Context;
use saltgate_core::kv::GIB;
use saltgate_tokens::ModelFiles;
use serde_json::{Map, Value};

pub fn served_gib(
    files: &ModelFiles,
    config: &Map<String, Value>,
    caveats: &mut Vec<String>,
) -> anyhow::Result<f64> {
    let bytes = match files.read("model.safetensors.index.json")? {
        Some(index) => sharded_bytes(files, &serde_json::from_str(&index).unwrap_or_default(), caveats)?,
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

/// The index's own total is a last resort: some state what the weights took before they were quantized.
fn sharded_bytes(
    files: &ModelFiles,
    index: &Value,
    caveats: &mut Vec<String>,
) -> anyhow::Result<Option<f64>> {
    let places = index["weight_map"].as_object().into_iter().flat_map(Map::values);
    let shards: BTreeSet<_> = places.filter_map(Value::as_str).collect();
    let sizes = shards.iter().map(|shard| files.bytes(shard)).collect::<Result<Option<Vec<_>>, _>>()?;
    if let Some(sizes) = sizes.filter(|sizes| !sizes.is_empty()) {
        return Ok(Some(sizes.iter().map(|&bytes| bytes as f64).sum()));
    }
    caveats.push(
        "The files of weights are not all there, so their size is the index's `total_size`, which some \
         checkpoints overstate. Give --weights-gib to be sure."
            .to_owned(),
    );
    Ok(index["metadata"]["total_size"].as_f64())
}
