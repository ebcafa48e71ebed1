//! A tenant's request, checked against the field policy and rebuilt for the engine.
//!
//! The engine accepts unknown fields, coerces types and lets the last duplicate key win, so nothing that a
//! client wrote reaches it unless the table in [`policy`] names it.

mod policy;
mod rebuild;
#[cfg(test)]
mod reference;
mod rules;
mod schema;
mod size;
#[cfg(test)]
pub(crate) mod tests;
mod translate;
mod upstream;
mod values;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use saltgate_core::catalog::{Class, Endpoint, Model};
use saltgate_tokens::{EncodeError, Tokenizer};

pub use self::{policy::parameters, upstream::Stamp};
use self::{
    rebuild::{Findings, Rebuilder},
    schema::{Slot, Table},
    translate::Fields,
};
use crate::refusal::Refusal;

/// A prompt as JSON, such that a conversation's next turn starts with the same bytes.
pub struct PromptText<'a> {
    pub text: &'a [u8],
    start: usize,
    message_ends: &'a [u32],
}

impl PromptText<'_> {
    /// Of the first few, as offsets in `text`.
    pub fn message_ends(&self) -> impl Iterator<Item = usize> {
        self.message_ends.iter().map(|&end| end as usize - self.start)
    }
}

/// A request that the field policy allows.
pub struct Request {
    endpoint: Endpoint,
    /// A JSON object of the fields that pass. It always has `messages`, `prompt` or `input`.
    rebuilt: String,
    findings: Findings,
    model: String,
    suffix: Option<String>,
    stream: bool,
    include_usage: bool,
    continuous_usage: bool,
    padding: bool,
    has_tools: bool,
    n: u32,
    max_tokens: Option<u32>,
    min_tokens: Option<u32>,
    body_len: usize,
    /// The members that a reply of the Responses API repeats.
    echo: Option<Arc<str>>,
}

impl Request {
    /// In time and memory linear in the body's length. An engine's own dialect takes one pass.
    pub fn parse(endpoint: Endpoint, body: Bytes) -> Result<Self, Refusal> {
        if endpoint.upstream() == endpoint {
            Self::rebuild(endpoint, text(&body)?)
        } else {
            Self::translate(endpoint, policy::body(endpoint), text(&body)?)
        }
    }

    /// The body of `/v1/messages/count_tokens`.
    pub fn parse_count(body: Bytes) -> Result<Self, Refusal> {
        Self::translate(Endpoint::Messages, &policy::COUNT_TOKENS, text(&body)?)
    }

    fn translate(endpoint: Endpoint, table: &Table, text: &str) -> Result<Self, Refusal> {
        let (rebuilt, slots, findings) = Rebuilder::run(table, text)?;
        let (body, model) = (Fields::of(&rebuilt), slots.get(Slot::Model).unwrap_or_default());
        let (chat, echo) = if endpoint == Endpoint::Responses {
            let echo = translate::responses::echo(&body, slots.get(Slot::Metadata));
            (translate::responses::to_chat(&body, model)?, Some(echo.into()))
        } else {
            (translate::messages::to_chat(&body, model)?, None)
        };
        let chat = Self::rebuild(Endpoint::Chat, &chat).map_err(|refusal| match refusal.param() {
            Some(param) if param.starts_with("messages") => Refusal::invalid(
                prompt_field(endpoint),
                format!("It is too much for one chat, where {refusal}"),
            ),
            _ => refusal,
        });
        let (mut chat, stream) = (chat?, slots.is_true(Slot::Stream));
        chat.findings.first_image = findings.first_image;
        let padding = stream && slots.is_true(Slot::IncludeObfuscation);
        Ok(Self { endpoint, stream, padding, body_len: text.len(), echo, ..chat })
    }

    fn rebuild(endpoint: Endpoint, text: &str) -> Result<Self, Refusal> {
        let (rebuilt, slots, findings) = Rebuilder::run(policy::body(endpoint), text)?;
        let stream = slots.is_true(Slot::Stream);
        let include_usage = stream && slots.is_true(Slot::IncludeUsage);
        Ok(Self {
            endpoint,
            rebuilt,
            findings,
            model: slots.text(Slot::Model).unwrap_or_default().into_owned(),
            suffix: slots.get(Slot::Suffix).map(str::to_owned),
            stream,
            include_usage,
            continuous_usage: include_usage && slots.is_true(Slot::ContinuousUsage),
            padding: stream && slots.is_true(Slot::IncludeObfuscation),
            has_tools: slots.get(Slot::Tools).is_some(),
            n: slots.count(Slot::N).unwrap_or(1),
            max_tokens: slots.count(Slot::MaxTokens).or(slots.count(Slot::MaxCompletionTokens)),
            min_tokens: slots.count(Slot::MinTokens),
            body_len: text.len(),
            echo: None,
        })
    }

    /// The name or alias that the client asked for.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The one that the client called.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    pub fn echo(&self) -> Option<&Arc<str>> {
        self.echo.as_ref()
    }

    fn is_chat(&self) -> bool {
        self.endpoint.upstream() == Endpoint::Chat
    }

    pub fn stream(&self) -> bool {
        self.stream
    }

    /// Whether the client wants a stream's final usage chunk.
    pub fn include_usage(&self) -> bool {
        self.include_usage
    }

    /// Whether the client wants running usage too. As at the engine, that takes both options.
    pub fn continuous_usage(&self) -> bool {
        self.continuous_usage
    }

    /// Whether the client asks for its stream to be padded.
    pub fn padding(&self) -> bool {
        self.padding
    }

    pub fn prompt_text(&self) -> PromptText<'_> {
        let Findings { prompt_span, message_ends, .. } = &self.findings;
        PromptText {
            text: &self.rebuilt.as_bytes()[prompt_span.clone()],
            start: prompt_span.start,
            message_ends,
        }
    }

    /// Choices for each prompt.
    pub fn n(&self) -> u32 {
        self.n
    }

    /// A chat is one prompt.
    pub fn prompts(&self) -> u32 {
        self.findings.prompts.len().max(1) as u32
    }

    /// How many texts it asks for. A request for embeddings counts as one, however many inputs it has.
    pub fn fanout(&self) -> u32 {
        if self.endpoint == Endpoint::Embeddings { 1 } else { self.prompts().saturating_mul(self.n) }
    }

    /// The client's output limit, under either name. At least 1.
    pub fn max_tokens(&self) -> Option<u32> {
        self.max_tokens
    }

    /// The size of the body as the client sent it.
    pub fn body_len(&self) -> usize {
        self.body_len
    }

    /// Refuses what the policy allows only for some models.
    pub fn check_against(&self, model: &Model, tokenizer: &Tokenizer) -> Result<(), Refusal> {
        if self.endpoint.class() != model.class {
            let message = match model.class {
                Class::Generation => "This model writes text, and makes no embeddings.",
                Class::Embedding => "This model only makes embeddings. Use POST /v1/embeddings.",
            };
            return Err(Refusal::invalid("model", message));
        }
        if self.is_chat() && !tokenizer.has_chat_template() {
            return Err(self.unencodable(&EncodeError::NoTemplate));
        }
        if let Some(path) = self.findings.first_image.as_ref().filter(|_| !model.vision) {
            return Err(Refusal::invalid(path, "This model does not take images. Send text only."));
        }
        if self.has_tools && !model.tools {
            return Err(Refusal::invalid("tools", "This model does not call tools. Leave them out."));
        }
        if self.suffix.is_some() && !model.suffix {
            return Err(Refusal::invalid("suffix", "This model does not take a suffix. Leave it out."));
        }
        if let Some(name) = self.findings.variables.iter().find(|name| !model.template_kwargs.contains(name))
        {
            let message =
                format!("This model's template takes only these variables: {:?}.", model.template_kwargs);
            return Err(Refusal::invalid(
                format!("chat_template_kwargs.{}", rebuild::shortened(name)),
                message,
            ));
        }
        let size = tokenizer.vocab_size();
        match self.findings.highest_token {
            Some((id, param)) if id >= size => Err(Refusal::invalid(
                param,
                format!(
                    "Token id {id} is outside this model's vocabulary of {size}. Use the model's own tokenizer."
                ),
            )),
            _ => Ok(()),
        }
    }

    fn unencodable(&self, error: &EncodeError) -> Refusal {
        Refusal::invalid(prompt_field(self.endpoint), format!("The prompt cannot be built: {error}"))
    }
}

/// Shows nothing that the client wrote.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut request = f.debug_struct("Request");
        request.field("endpoint", &self.endpoint).field("body_len", &self.body_len).finish_non_exhaustive()
    }
}

fn prompt_field(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Endpoint::Chat | Endpoint::Messages => "messages",
        Endpoint::Completions => "prompt",
        Endpoint::Responses | Endpoint::Embeddings => "input",
    }
}

pub fn text(body: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(body).map_err(|error| Refusal::Invalid {
        param: None,
        message: format!("The body is not valid UTF-8 at byte {}.", error.valid_up_to()),
    })
}
