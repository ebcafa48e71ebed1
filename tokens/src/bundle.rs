//! The stored form of a tokenizer: everything that counting needs, as one JSON document.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::simulated;

const FORMAT: u32 = 1;
/// Every file that a bundle is gathered from.
pub const BUNDLED_FILES: [&str; 7] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.json",
    "config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
];
/// The kinds of model for which `transformers` 5 honours a declared `GPT2Tokenizer`.
const GPT2_CLASS_MODELS: [&str; 9] =
    ["codegen", "dbrx", "gpt2", "gpt_neo", "gptj", "llama", "opt", "phi", "starcoder2"];

/// Why a bundle, or the files meant for one, cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the tokenizer bundle has format {0}, and this version of saltgate reads format {FORMAT}")]
    Format(u32),
    #[error("{file} is malformed: {cause}")]
    Malformed { file: &'static str, cause: String },
    #[error("tokenizer.json is missing")]
    NoTokenizer,
    #[error("the tokenizer is not supported: {0}")]
    Unsupported(String),
    #[error("the chat template does not compile: {0}")]
    Template(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Bundle {
    format: u32,
    pub vocabulary: Vocabulary,
    pub chat_template: Option<String>,
    /// Takes the place of `chat_template` when a request has tools.
    pub tool_template: Option<String>,
    /// `bos_token` and its kin, which templates read as variables.
    pub special_tokens: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Vocabulary {
    Simulated,
    TokenizerJson(Value),
}

impl Bundle {
    pub fn simulated() -> Self {
        Self {
            format: FORMAT,
            vocabulary: Vocabulary::Simulated,
            chat_template: Some(simulated::TEMPLATE.to_owned()),
            tool_template: None,
            special_tokens: BTreeMap::new(),
        }
    }

    pub fn parse(text: &str) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        match parse::<Version>("the tokenizer bundle", text)?.format {
            FORMAT => parse("the tokenizer bundle", text),
            other => Err(LoadError::Format(other)),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every map in a bundle has string keys")
    }

    /// Gathers a model's files, with the precedence that `transformers` gives them.
    /// `read` gives `None` for a file that the model does not have.
    pub fn gather<E: From<LoadError>>(
        mut read: impl FnMut(&'static str) -> Result<Option<String>, E>,
    ) -> Result<Self, E> {
        let mut object = |file| -> Result<Option<Map<String, Value>>, E> {
            Ok(read(file)?.map(|text| parse(file, &text)).transpose()?)
        };
        let mut tokenizer = object("tokenizer.json")?.ok_or(LoadError::NoTokenizer)?;
        let config = object("tokenizer_config.json")?.unwrap_or_default();
        let token_map = object("special_tokens_map.json")?.unwrap_or_default();
        let processor = object("chat_template.json")?.unwrap_or_default();
        let model = object("config.json")?.unwrap_or_default();
        add_configured_tokens(&mut tokenizer, &config);
        follow_declared_class(&mut tokenizer, &config, &model);

        let chat_template = read("chat_template.jinja")?
            .or_else(|| named_template(&processor, "default"))
            .or_else(|| named_template(&config, "default"));
        let tool_template =
            read("additional_chat_templates/tool_use.jinja")?.or_else(|| named_template(&config, "tool_use"));
        Ok(Self {
            format: FORMAT,
            vocabulary: Vocabulary::TokenizerJson(Value::Object(tokenizer)),
            chat_template,
            tool_template,
            special_tokens: token_map.iter().chain(&config).filter_map(special_token).collect(),
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(file: &'static str, text: &'a str) -> Result<T, LoadError> {
    serde_json::from_str(text).map_err(|cause| LoadError::Malformed { file, cause: cause.to_string() })
}

/// `chat_template` is either the default template or a list of named ones.
fn named_template(config: &Map<String, Value>, name: &str) -> Option<String> {
    let template = match config.get("chat_template")? {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == name)?["template"],
        single if name == "default" => single,
        _ => return None,
    };
    template.as_str().map(str::to_owned)
}

fn special_token((name, token): (&String, &Value)) -> Option<(String, String)> {
    let text = token.as_str().or_else(|| token["content"].as_str())?;
    name.ends_with("_token").then(|| (name.clone(), text.to_owned()))
}

/// The engine's `GPT2Tokenizer` takes only the vocabulary from `tokenizer.json`, and splits text its own
/// way. SmolLM2's file, for one, splits digits first, which changes the tokens of an indented number.
fn follow_declared_class(
    tokenizer: &mut Map<String, Value>,
    config: &Map<String, Value>,
    model: &Map<String, Value>,
) {
    let class = config.get("tokenizer_class").and_then(Value::as_str);
    let kind = model.get("model_type").and_then(Value::as_str).unwrap_or_default();
    if matches!(class, Some("GPT2Tokenizer" | "GPT2TokenizerFast")) && GPT2_CLASS_MODELS.contains(&kind) {
        let prefix = config.get("add_prefix_space") == Some(&Value::Bool(true));
        let split =
            json!({"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": true, "use_regex": true});
        tokenizer.insert("pre_tokenizer".to_owned(), split);
        tokenizer.insert("normalizer".to_owned(), Value::Null);
    }
}

/// Some models declare tokens in `tokenizer_config.json` alone.
fn add_configured_tokens(tokenizer: &mut Map<String, Value>, config: &Map<String, Value>) {
    let Some(Value::Object(configured)) = config.get("added_tokens_decoder") else { return };
    let Value::Array(added) = tokenizer.entry("added_tokens").or_insert(Value::Array(Vec::new())) else {
        return;
    };
    let known: std::collections::HashSet<_> = added.iter().filter_map(|token| token["id"].as_u64()).collect();
    for (id, token) in configured {
        if let (Ok(id), Value::Object(token)) = (id.parse::<u64>(), token)
            && !known.contains(&id)
        {
            let mut token = token.clone();
            token.insert("id".to_owned(), id.into());
            added.push(token.into());
        }
    }
}
