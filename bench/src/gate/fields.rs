//! The field matrix. vLLM ignores a field that it does not know, so a good value being accepted shows nothing. A value
//! of the wrong type must be refused too.

use anyhow::ensure;
use saltgate_core::catalog::Endpoint::{self, Chat, Completions};
use serde_json::{Value, json};

use super::{Outcome, engine::Engine};

const BOTH: &[Endpoint] = &Endpoint::GENERATING;
const TOOLS: &str =
    r#"{"tools": [{"type": "function", "function": {"name": "wait"}}], "tool_choice": "none"}"#;

/// Each field that the gateway sends an engine, its endpoints, and a request's fields that use it well.
pub const FIELDS: [(&str, &[Endpoint], &str); 29] = [
    ("cache_salt", BOTH, "{}"),
    ("priority", BOTH, r#"{"priority": 1}"#),
    ("max_tokens", BOTH, "{}"),
    ("min_tokens", BOTH, r#"{"min_tokens": 1}"#),
    ("temperature", BOTH, r#"{"temperature": 0.5}"#),
    ("top_p", BOTH, r#"{"top_p": 0.9}"#),
    ("top_k", BOTH, r#"{"top_k": 5}"#),
    ("min_p", BOTH, r#"{"min_p": 0.1}"#),
    ("n", BOTH, r#"{"n": 2, "temperature": 1}"#),
    ("stop", BOTH, r#"{"stop": ["END"]}"#),
    ("seed", BOTH, r#"{"seed": 7}"#),
    ("frequency_penalty", BOTH, r#"{"frequency_penalty": 0.1}"#),
    ("presence_penalty", BOTH, r#"{"presence_penalty": 0.1}"#),
    ("repetition_penalty", BOTH, r#"{"repetition_penalty": 1.1}"#),
    ("logit_bias", BOTH, r#"{"logit_bias": {"5": 1}}"#),
    ("response_format", BOTH, r#"{"response_format": {"type": "text"}}"#),
    ("ignore_eos", BOTH, r#"{"ignore_eos": true}"#),
    ("messages", &[Chat], "{}"),
    ("tools", &[Chat], TOOLS),
    ("tool_choice", &[Chat], TOOLS),
    ("parallel_tool_calls", &[Chat], r#"{"parallel_tool_calls": false}"#),
    ("logprobs", &[Chat], r#"{"logprobs": true}"#),
    ("top_logprobs", &[Chat], r#"{"logprobs": true, "top_logprobs": 2}"#),
    ("reasoning_effort", &[Chat], r#"{"reasoning_effort": "low"}"#),
    ("chat_template_kwargs", &[Chat], r#"{"chat_template_kwargs": {"enable_thinking": false}}"#),
    ("prompt", &[Completions], "{}"),
    ("echo", &[Completions], r#"{"echo": true}"#),
    ("logprobs", &[Completions], r#"{"logprobs": 1}"#),
    // Few models take one.
    ("suffix", &[Completions], "{}"),
];

pub fn check(engine: &Engine) -> anyhow::Result<Outcome> {
    let (mut faults, mut pairs) = (Vec::new(), 0);
    for (name, endpoints, good) in FIELDS {
        for &endpoint in endpoints.iter().filter(|endpoint| engine.endpoints.contains(endpoint)) {
            let status =
                |fields: &Value| engine.send(endpoint, "Say yes.", fields).map(|reply| reply.status());
            let (mut fields, place) = (serde_json::from_str(good)?, endpoint.as_str());
            if !status(&fields)?.is_success() {
                faults.push(format!("{place} refuses a good `{name}`"));
            }
            fields[name] = json!([[[]]]);
            if status(&fields)?.is_success() {
                faults.push(format!("{place} ignores `{name}`"));
            }
            pairs += 1;
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(Outcome::Passed(format!("{pairs} fields take a good value, and refuse a wrong type")))
}
