//! Reads an inference request as leniently as vLLM does, and refuses what it refuses.

use serde::Deserialize;
use serde_json::Value;

use crate::config::{Config, Frontend};
use crate::error::EngineError;

const MAX_STOPS: usize = 4;
const MAX_SALT_CHARS: usize = 128;
const MAX_LOGPROBS: i64 = 20;
const DEFAULT_COMPLETION_TOKENS: i64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Chat,
    Completions,
    Embeddings,
}

/// A request's body. Unknown fields are ignored, the last of two equal keys wins, and null is absent.
pub struct Fields(pub Value);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, EngineError> {
        match serde_json::from_slice(body) {
            Ok(object @ Value::Object(_)) => Ok(Self(object)),
            Ok(other) => Err(EngineError::invalid(0, "Input should be a valid dictionary", other)),
            Err(error) => Err(EngineError::invalid(error.column(), "JSON decode error", "<dict of 0 items>")),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    fn typed<'a, T>(
        &'a self,
        name: &str,
        kind: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, EngineError> {
        let invalid = |value| EngineError::invalid(name, format!("Input should be a valid {kind}"), value);
        self.get(name).map(|value| read(value).ok_or_else(|| invalid(value))).transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, EngineError> {
        self.typed(name, "string", Value::as_str)
    }

    fn number(&self, name: &str) -> Result<Option<f64>, EngineError> {
        self.typed(name, "number", |value| value.as_f64().or_else(|| value.as_str()?.parse().ok()))
    }

    fn integer(&self, name: &str) -> Result<Option<i64>, EngineError> {
        let whole = |value: &Value| value.as_f64().filter(|n| n.fract() == 0.0).map(|n| n as i64);
        self.typed(name, "integer", |value| whole(value).or_else(|| value.as_str()?.parse().ok()))
    }

    fn flag(&self, name: &str) -> Result<bool, EngineError> {
        let flag =
            self.typed(name, "boolean", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()));
        Ok(flag?.unwrap_or(false))
    }

    pub fn check_model(&self, served: &str) -> Result<(), EngineError> {
        match self.text("model")? {
            Some(asked) if asked != served => Err(EngineError::unknown_model(asked, served)),
            _ => Ok(()),
        }
    }
}

/// Which frames of a stream carry usage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UsageFrames {
    None,
    Last,
    Every,
}

/// Everything about a request but its prompts and what it is answered with.
pub struct Params {
    pub endpoint: Endpoint,
    pub stream: bool,
    pub usage_frames: UsageFrames,
    pub salt: Option<String>,
    pub priority: i32,
    pub n: usize,
    /// Without one, the reply may fill the context.
    pub max_tokens: Option<u64>,
    pub min_tokens: u64,
    pub ignore_eos: bool,
    pub stops: Vec<String>,
    pub echo: bool,
    /// How many alternatives each token lists, if log probabilities are asked for.
    pub logprobs: Option<usize>,
    /// Tokens to a frame, after the first.
    pub stream_interval: u64,
    /// Found only once generation starts, so that a stream has its 200 by then.
    pub late_error: Option<EngineError>,
}

impl Params {
    pub fn read(fields: &Fields, endpoint: Endpoint, config: &Config) -> Result<Self, EngineError> {
        crate::types::check(fields)?;
        let stream = fields.flag("stream")?;
        let echo = endpoint == Endpoint::Completions && fields.flag("echo")?;
        let priority = fields.integer("priority")?.unwrap_or(0);
        let priority = i32::try_from(priority)
            .map_err(|_| EngineError::invalid("priority", "Input should fit 32 bits", priority))?;
        let logprobs = match endpoint {
            Endpoint::Chat if fields.flag("logprobs")? => Some(fields.integer("top_logprobs")?.unwrap_or(0)),
            Endpoint::Chat => None,
            Endpoint::Completions | Endpoint::Embeddings => fields.integer("logprobs")?,
        };
        let late_error = logprobs.filter(|&count| count > MAX_LOGPROBS).map(|count| {
            let message = format!(
                "Requested sample logprobs of {count}, which is greater than max allowed: {MAX_LOGPROBS}"
            );
            EngineError::bad_param("logprobs", message)
        });
        if let (Some(error), Frontend::Rust) = (&late_error, config.frontend) {
            return Err(error.clone());
        }
        let params = Self {
            endpoint,
            stream,
            usage_frames: usage_frames(fields, stream)?,
            salt: salt(fields)?,
            priority,
            n: choices(fields)?,
            max_tokens: output_limit(fields, endpoint, echo, config.context_tokens)?,
            min_tokens: fields.integer("min_tokens")?.unwrap_or(0).max(0) as u64,
            ignore_eos: fields.flag("ignore_eos")?,
            stops: stops(fields)?,
            echo,
            logprobs: logprobs.map(|count| count.max(0) as usize),
            stream_interval: fields.integer("stream_interval")?.unwrap_or(1).max(1) as u64,
            late_error,
        };
        if params.max_tokens.is_some_and(|max| params.min_tokens > max) {
            return Err(EngineError::bad_request("min_tokens must be less than or equal to max_tokens."));
        }
        Ok(params)
    }
}

fn usage_frames(fields: &Fields, stream: bool) -> Result<UsageFrames, EngineError> {
    let Some(options) = fields.get("stream_options") else { return Ok(UsageFrames::None) };
    if !stream {
        let message = "Stream options can only be defined when `stream=True`.";
        return Err(EngineError::bad_param("stream_options", message));
    }
    Ok(match (options["include_usage"] == true, options["continuous_usage_stats"] == true) {
        (true, true) => UsageFrames::Every,
        (true, false) => UsageFrames::Last,
        (false, _) => UsageFrames::None,
    })
}

fn salt(fields: &Fields) -> Result<Option<String>, EngineError> {
    let Some(salt) = fields.text("cache_salt")? else { return Ok(None) };
    let problem = if salt.is_empty() {
        "must be a non-empty string if provided."
    } else if salt.chars().count() > MAX_SALT_CHARS || salt.contains(['@', '/', '\\', '\0']) {
        r"must be at most 128 characters and must not contain '@', '/', '\\', or NUL."
    } else {
        return Ok(Some(salt.to_owned()));
    };
    Err(EngineError::bad_param("cache_salt", format!("Parameter 'cache_salt' {problem}")))
}

fn choices(fields: &Fields) -> Result<usize, EngineError> {
    let temperature = fields.number("temperature")?.unwrap_or(1.0);
    if temperature < 0.0 {
        let message = format!("temperature must be non-negative, got {temperature:?}.");
        return Err(EngineError::bad_param("temperature", message));
    }
    match fields.integer("n")?.unwrap_or(1) {
        n @ ..=0 => Err(EngineError::bad_request(format!("n must be at least 1, got {n}."))),
        n @ 2.. if temperature == 0.0 => {
            Err(EngineError::bad_request(format!("n must be 1 when using greedy sampling, got {n}.")))
        }
        n => Ok(n as usize),
    }
}

fn output_limit(
    fields: &Fields,
    endpoint: Endpoint,
    echo: bool,
    context_tokens: u32,
) -> Result<Option<u64>, EngineError> {
    let max_tokens = fields.integer("max_tokens")?;
    let limit = match endpoint {
        Endpoint::Chat => fields.integer("max_completion_tokens")?.or(max_tokens),
        Endpoint::Completions | Endpoint::Embeddings => {
            max_tokens.or(Some(DEFAULT_COMPLETION_TOKENS.min(context_tokens.into())))
        }
    };
    let message = match limit {
        Some(0) if echo => return Ok(Some(0)),
        Some(limit @ ..1) => format!("max_tokens must be at least 1, got {limit}."),
        Some(limit) if limit > context_tokens.into() => format!(
            "max_tokens={limit} cannot be greater than max_model_len={context_tokens}. \
             Please request fewer output tokens."
        ),
        _ => return Ok(limit.map(|limit| limit as u64)),
    };
    Err(EngineError::bad_param("max_tokens", message))
}

fn stops(fields: &Fields) -> Result<Vec<String>, EngineError> {
    let stops = fields.typed("stop", "string, or a list of at most 4", |stop| match stop {
        Value::String(one) => Some(vec![one.clone()]),
        list => Vec::deserialize(list).ok().filter(|stops| stops.len() <= MAX_STOPS),
    });
    let stops = stops?.unwrap_or_default();
    if stops.iter().any(String::is_empty) {
        return Err(EngineError::bad_request("stop cannot contain an empty string."));
    }
    Ok(stops)
}
