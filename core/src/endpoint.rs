//! The routes that run a model, what a key needs to call them, and the pools that serve them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Chat,
    Completions,
    Responses,
    Messages,
    Embeddings,
}

impl Endpoint {
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::Completions, Self::Responses, Self::Messages, Self::Embeddings];
    /// Those on which an engine is asked for text.
    pub const GENERATING: [Self; 2] = [Self::Chat, Self::Completions];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Completions => "completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Embeddings => "embeddings",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Completions => "/v1/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::Embeddings => "/v1/embeddings",
        }
    }

    /// The one that the engine is sent. Only its chat has the running usage that bills an abort exactly.
    pub fn upstream(self) -> Self {
        match self {
            Self::Responses | Self::Messages => Self::Chat,
            other => other,
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Chat | Self::Responses | Self::Messages => Scope::Chat,
            Self::Completions => Scope::Completions,
            Self::Embeddings => Scope::Embeddings,
        }
    }

    pub fn class(self) -> Class {
        if self == Self::Embeddings { Class::Embedding } else { Class::Generation }
    }
}

/// What a key may do. Any key may list models, and read its own usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Chat completions, responses and messages.
    Chat,
    Completions,
    Embeddings,
    /// The tenant's keys, and the usage of all of them.
    Management,
}

impl Scope {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Completions, Self::Embeddings, Self::Management];
    pub const DEFAULT: [Self; 3] = [Self::Chat, Self::Completions, Self::Embeddings];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Completions => "completions",
            Self::Embeddings => "embeddings",
            Self::Management => "management",
        }
    }

    /// Whether a proxy of every version can read it in a key's `scopes`.
    pub fn is_basic(self) -> bool {
        matches!(self, Self::Chat | Self::Completions)
    }
}

/// What a pool's engines do. One engine does only one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Generation,
    Embedding,
}

impl Class {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Generation => "generation",
            Self::Embedding => "embedding",
        }
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
