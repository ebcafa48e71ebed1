//! Models and their prices, and the proxies that serve them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use saltgate_core::{
    catalog::{Class, State},
    money::Price,
    profile::Profile,
    revision::Pin,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Clearable, is_default, present};

/// Per million tokens, with up to six decimal places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Prices {
    #[schema(value_type = String)]
    pub input: Price,
    #[schema(value_type = String)]
    pub output: Price,
    /// Paid instead of `input` for prompt tokens that the engine had cached.
    #[schema(value_type = String)]
    pub cached: Price,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DatedPrices {
    pub effective_at: Timestamp,
    #[serde(flatten)]
    pub prices: Prices,
}

/// Per million tokens, with up to six decimal places.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPrices {
    #[schema(value_type = String)]
    pub input: Price,
    #[schema(value_type = String)]
    pub output: Price,
    /// At most `input`, which is also the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub cached: Option<Price>,
    /// Now by default, and never in the past. Replaces prices scheduled for the same instant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effective_at: Option<Timestamp>,
    /// Allows a price of zero, or one far from the last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub override_bounds: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Model {
    /// What clients ask for, and the name that the pool's engines serve.
    pub name: String,
    pub aliases: Vec<String>,
    pub pool: String,
    /// That of its pool: `generation` or `embedding`.
    #[serde(default)]
    #[schema(value_type = String)]
    pub class: Class,
    /// The one tenant that can see a private model.
    pub owner: Option<String>,
    /// Where the tokenizer was loaded from.
    pub tokenizer: String,
    /// SHA-256 of the stored tokenizer and chat template.
    pub tokenizer_digest: String,
    pub context_tokens: u32,
    pub max_output_tokens: u32,
    /// The output limit of a request that names none.
    pub default_output_tokens: u32,
    pub max_n: u32,
    pub vision: bool,
    pub suffix: bool,
    /// The `chat_template_kwargs` keys that clients may set.
    pub template_kwargs: Vec<String>,
    /// Oldest first, future ones included.
    pub prices: Vec<DatedPrices>,
    pub created_at: Timestamp,
    /// `staging`, `live`, `deprecated` or `retired`.
    #[schema(value_type = String)]
    pub state: State,
    /// The kill switch.
    pub killed: bool,
    pub deprecated_at: Option<Timestamp>,
    /// From then on a deprecated model is served no more.
    pub sunset_at: Option<Timestamp>,
    /// The tiers that can use it. Empty for all.
    pub tiers: Vec<String>,
    pub tools: bool,
    pub reasoning: bool,
    /// Null for a model whose weights saltgate does not manage, and which passes no gate.
    #[schema(value_type = Option<Object>)]
    pub revision: Option<Pin>,
    pub accepted_licence: Option<String>,
    /// By hardware class.
    #[schema(value_type = Object)]
    pub profiles: BTreeMap<String, Profile>,
}

impl Model {
    pub fn prices_at(&self, now: Timestamp) -> Option<Prices> {
        self.prices.iter().rfind(|dated| dated.effective_at <= now).map(|dated| dated.prices)
    }

    pub fn is_retired_at(&self, now: Timestamp) -> bool {
        self.state == State::Retired || self.sunset_at.is_some_and(|sunset| now >= sunset)
    }
}

/// What is absent stays as it is. It all takes effect at once.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LifecycleChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub state: Option<State>,
    /// Only for a deprecated model. Null removes it.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Timestamp>)]
    pub sunset_at: Clearable<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub killed: Option<bool>,
    /// An alias to give this model, taken from whichever has it now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// Allows the alias to move to a price far from the last.
    #[serde(skip_serializing_if = "is_default")]
    pub override_bounds: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewModel {
    pub name: String,
    pub pool: String,
    /// A hub name such as `owner/model@revision`, or a folder on control's machine.
    pub tokenizer: String,
    pub context_tokens: u32,
    pub prices: NewPrices,
    #[serde(default)]
    pub aliases: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The context by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// By default the least of 4096, a quarter of the context and `max_output_tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_output_tokens: Option<u32>,
    /// 128 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_n: Option<u32>,
    #[serde(default)]
    pub vision: bool,
    #[serde(default)]
    pub suffix: bool,
    /// `enable_thinking` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_kwargs: Option<Vec<String>>,
}

/// What is absent stays as it is. An output limit above a new context or cap is lowered to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Loads the tokenizer again, even from the same source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aliases: Option<Vec<String>>,
    /// Null makes the model public.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub owner: Clearable<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_n: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vision: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suffix: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_kwargs: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProxyState {
    Connected,
    /// Connected, and still reporting what it holds or replaying its spool.
    CatchingUp,
    /// Not connected, and its lease has not run out.
    Unreachable,
    /// Its lease ran out. It may be dead, or serving in degraded mode.
    Lapsed,
}

impl ProxyState {
    pub const ALL: [Self; 4] = [Self::Connected, Self::CatchingUp, Self::Unreachable, Self::Lapsed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connected => "connected",
            Self::CatchingUp => "catching_up",
            Self::Unreachable => "unreachable",
            Self::Lapsed => "lapsed",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Proxy {
    pub id: Uuid,
    /// The address that it serves on.
    pub name: String,
    pub state: ProxyState,
}
