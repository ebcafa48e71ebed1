//! The fields that vLLM knows and the simulator has no use for. Like vLLM, it refuses one of the wrong type.

use serde_json::Value;

use crate::error::EngineError;
use crate::request::Fields;

pub fn check(fields: &Fields) -> Result<(), EngineError> {
    for (name, value) in fields.0.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let is_right: fn(&Value) -> bool = match name.as_str() {
            "top_p"
            | "top_k"
            | "min_p"
            | "seed"
            | "frequency_penalty"
            | "presence_penalty"
            | "repetition_penalty"
            | "top_logprobs"
            | "parallel_tool_calls"
            | "reasoning_effort"
            | "suffix" => |value| !value.is_array() && !value.is_object(),
            "logit_bias" | "response_format" | "chat_template_kwargs" => Value::is_object,
            "tools" => |value| value.as_array().is_some_and(|tools| tools.iter().all(Value::is_object)),
            "tool_choice" => |value| value.is_string() || value.is_object(),
            _ => continue,
        };
        if !is_right(value) {
            return Err(EngineError::invalid(name, "Input should be of another type", value));
        }
    }
    Ok(())
}
