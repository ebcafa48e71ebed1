//! Turns a request's messages or prompts into tokens.

use saltgate_tokens::{Chat, Tokenizer};
use serde::Deserialize;
use serde_json::Value;

use crate::config::Config;
use crate::error::EngineError;
use crate::request::{Endpoint, Fields, Params};

/// Prompts × n. It bounds the memory of one request.
const MAX_CHOICES: usize = 16_384;
const IMAGE_TOKENS: usize = 256;

pub struct Prompt<'a> {
    pub tokens: Vec<u32>,
    text: Option<&'a str>,
}

impl Prompt<'_> {
    /// The built-in tokenizer's ids are hashes, so a prompt of ids is echoed as numbers.
    pub fn echo(&self) -> String {
        match self.text {
            Some(text) => text.to_owned(),
            None => self.tokens.iter().map(|id| format!("<{id}>")).collect(),
        }
    }
}

pub fn read<'a>(
    tokenizer: &Tokenizer,
    fields: &'a Fields,
    params: &Params,
    config: &Config,
) -> Result<Vec<Prompt<'a>>, EngineError> {
    let prompts = match params.endpoint {
        Endpoint::Chat => {
            let rendered = from_chat(tokenizer, fields, config)?;
            let replacement = fields.0["kv_transfer_params"].get("prompt_token_ids");
            vec![replacement.map_or(Ok(rendered), from_ids)?]
        }
        Endpoint::Completions | Endpoint::Embeddings => from_completion(tokenizer, fields)?,
    };
    if prompts.len().saturating_mul(params.n) > MAX_CHOICES {
        return Err(EngineError::bad_param("n", format!("At most {MAX_CHOICES} choices are simulated.")));
    }
    let context_tokens = config.context_tokens as usize;
    if let Some(long) = prompts.iter().find(|prompt| prompt.tokens.len() >= context_tokens) {
        let message = format!(
            "This model's maximum context length is {context_tokens} tokens. However, your prompt contains \
             at least {} input tokens, which leaves no room for output. \
             Please reduce the length of the input prompt.",
            long.tokens.len()
        );
        return Err(EngineError::bad_param("input_tokens", message));
    }
    Ok(prompts)
}

/// What the engine's core refuses, after the frontend has accepted the request.
pub fn late_error(tokenizer: &Tokenizer, fields: &Fields, prompts: &[Prompt]) -> Option<EngineError> {
    let vocabulary = tokenizer.vocab_size() as u64;
    if prompts.iter().any(|prompt| prompt.tokens.is_empty()) {
        return Some(EngineError::bad_request("The decoder prompt cannot be empty"));
    }
    if let Some(id) =
        prompts.iter().flat_map(|prompt| &prompt.tokens).find(|&&id| u64::from(id) >= vocabulary)
    {
        return Some(EngineError::bad_request(format!("Token id {id} is out of vocabulary")));
    }
    let mut biased = fields.get("logit_bias")?.as_object()?.keys();
    let id = biased.find(|id| !id.parse().is_ok_and(|id: u64| id < vocabulary))?;
    let message = format!(
        "token_id(s) [{id}] in logit_bias contain out-of-vocab token ids. Vocabulary size: {vocabulary}"
    );
    Some(EngineError::bad_param("logit_bias", message))
}

pub fn from_chat(
    tokenizer: &Tokenizer,
    fields: &Fields,
    config: &Config,
) -> Result<Prompt<'static>, EngineError> {
    let Some(messages) = fields.get("messages").and_then(Value::as_array) else {
        return Err(EngineError::invalid("messages", "Field required", "<dict>"));
    };
    if messages.is_empty() {
        return Err(EngineError::bad_param("messages", "messages must be a non-empty list."));
    }
    if fields.get("chat_template").or(fields.0["chat_template_kwargs"].get("chat_template")).is_some() {
        return Err(EngineError::bad_request(
            "Chat template is passed with request, but --trust-request-chat-template is not set. \
             Refused request with untrusted chat template.",
        ));
    }
    let is_image = |part: &&Value| {
        part.get("image_url").is_some() && (part["type"] != "text" || part.get("uuid").is_some())
    };
    let images = messages
        .iter()
        .filter_map(|message| message["content"].as_array())
        .flatten()
        .filter(is_image)
        .count();
    if images > 0 && !config.vision {
        return Err(EngineError::bad_request(format!("{} is not a multimodal model", config.model)));
    }
    let chat =
        Chat::deserialize(&fields.0).map_err(|error| EngineError::invalid("messages", error, "<list>"))?;
    let mut tokens =
        tokenizer.encode_chat(&chat).map_err(|error| EngineError::bad_request(error.to_string()))?;
    tokens.extend(std::iter::repeat_n(0, images * IMAGE_TOKENS));
    Ok(Prompt { tokens, text: None })
}

fn from_completion<'a>(tokenizer: &Tokenizer, fields: &'a Fields) -> Result<Vec<Prompt<'a>>, EngineError> {
    if fields.get("prompt_embeds").is_some() {
        let message = "You must set `--enable-prompt-embeds` to input `prompt_embeds`.";
        return Err(EngineError::bad_param("prompt_embeds", message));
    }
    if fields.get("suffix").is_some() {
        let message = "suffix is only supported for models with FIM completion rendering";
        return Err(EngineError::bad_param("suffix", message));
    }
    let is_empty = |prompt: &Value| prompt == "" || prompt.as_array().is_some_and(Vec::is_empty);
    match fields.get("prompt").filter(|prompt| !is_empty(prompt)) {
        Some(prompt) => from_texts_or_ids(tokenizer, prompt),
        None => {
            let message = "Either prompt or prompt_embeds must be provided and non-empty.";
            Err(EngineError::bad_param("prompt", message))
        }
    }
}

pub fn from_texts_or_ids<'a>(
    tokenizer: &Tokenizer,
    prompts: &'a Value,
) -> Result<Vec<Prompt<'a>>, EngineError> {
    let one = |prompt: &'a Value| match prompt {
        Value::String(text) => from_text(tokenizer, text),
        ids => from_ids(ids),
    };
    match prompts {
        Value::Array(list) if !list.iter().any(Value::is_number) => list.iter().map(one).collect(),
        prompt => Ok(vec![one(prompt)?]),
    }
}

pub fn from_text<'a>(tokenizer: &Tokenizer, text: &'a str) -> Result<Prompt<'a>, EngineError> {
    let tokens = tokenizer.encode(text).map_err(|error| EngineError::bad_request(error.to_string()))?;
    Ok(Prompt { tokens, text: Some(text) })
}

fn from_ids(ids: &Value) -> Result<Prompt<'static>, EngineError> {
    let tokens = Vec::deserialize(ids)
        .map_err(|_| EngineError::invalid("prompt", "Input should be text or token ids", ids))?;
    Ok(Prompt { tokens, text: None })
}
