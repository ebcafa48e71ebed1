//! `/v1/embeddings`: a unit vector that depends on an input's tokens alone.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::engine::{Engine, unix_ms};
use crate::error::EngineError;
use crate::prompt;
use crate::request::Fields;

const DIMENSIONS: usize = 16;

/// Also returns the count of the inputs' tokens.
pub fn answer(engine: &Engine, fields: &Fields, id: &str) -> Result<(Value, u64), EngineError> {
    let config = &engine.config;
    fields.check_model(&config.model)?;
    if fields.get("dimensions").is_some() {
        let message = format!(
            "Model '{}' does not support Matryoshka embeddings; dimensions must be unset.",
            config.model
        );
        return Err(EngineError::bad_request(message));
    }
    let input =
        fields.get("input").ok_or_else(|| EngineError::invalid("input", "Field required", "<dict>"))?;
    let (inputs, mut data) = (prompt::from_texts_or_ids(&engine.tokenizer, input)?, Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        if input.tokens.len() > config.context_tokens as usize {
            let message = format!("This model's maximum context length is {} tokens.", config.context_tokens);
            return Err(EngineError::bad_param("input_tokens", message));
        }
        let vector = vector(&input.tokens);
        let embedding = match fields.text("encoding_format")? {
            Some("base64") => json!(BASE64_STANDARD.encode(vector.map(f32::to_le_bytes).as_flattened())),
            _ => json!(vector),
        };
        data.push(json!({"index": index, "object": "embedding", "embedding": embedding}));
    }
    let tokens: u64 = inputs.iter().map(|input| input.tokens.len() as u64).sum();
    let reply = json!({
        "id": format!("embd-{id}"), "object": "list", "created": unix_ms() / 1000, "model": config.model, "data": data,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens, "completion_tokens": 0, "completion_tokens_details": null},
    });
    Ok((reply, tokens))
}

fn vector(tokens: &[u32]) -> [f32; DIMENSIONS] {
    let raw: [f32; DIMENSIONS] = std::array::from_fn(|dimension| {
        let mut hasher = DefaultHasher::new();
        (tokens, dimension).hash(&mut hasher);
        hasher.finish() as i32 as f32
    });
    let length = raw.iter().map(|value| value * value).sum::<f32>().sqrt();
    raw.map(|value| value / length)
}
