//! The catalog file of `saltgate apply` and `saltgate export`.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use saltgate_core::{
    catalog::{Class, State},
    money::Price,
    profile::Profile,
    revision::Pin,
};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use utoipa::ToSchema;

use crate::{Difference, Sizing, is_default};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    pub format: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pools: BTreeMap<String, Pool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: BTreeMap<String, Model>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub adapters: BTreeMap<String, Adapter>,
}

impl Catalog {
    /// Every revision that it names.
    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        let models = self.models.values().flat_map(|model| {
            model.revision.iter().chain(model.profiles.values().filter_map(Profile::draft))
        });
        models.chain(self.adapters.values().map(|adapter| &adapter.revision))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Pool {
    #[serde(skip_serializing_if = "is_default")]
    pub class: Class,
    #[serde(skip_serializing_if = "is_default")]
    pub hardware: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub local: Option<Sizing>,
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub models: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_replicas: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub metrics_port: Option<u16>,
    /// These three also change in other ways, so one that is absent stays as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub engines: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_waiting: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_kv_percent: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Model {
    pub pool: String,
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<Pin>,
    #[serde(alias = "acceptLicense", skip_serializing_if = "is_default")]
    pub accept_licence: Option<String>,
    /// For a model without a revision.
    #[serde(skip_serializing_if = "is_default")]
    pub tokenizer: Option<String>,
    /// These four also change by commands, so one that is absent stays as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<State>,
    #[serde(default, deserialize_with = "maybe_instant", skip_serializing_if = "is_default")]
    pub sunset_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub killed: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub aliases: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tiers: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: Vec<Capability>,
    #[serde(skip_serializing_if = "is_default")]
    pub context_tokens: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub default_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_n: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub template_kwargs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub price: Option<Prices>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduled_prices: Vec<ScheduledPrices>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profiles: BTreeMap<String, Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Tools,
    Reasoning,
    Vision,
    Suffix,
}

/// Per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: Price,
    pub output: Price,
    /// `input` by default.
    #[serde(skip_serializing_if = "is_default")]
    pub cached: Option<Price>,
}

impl From<crate::Prices> for Prices {
    fn from(crate::Prices { input, output, cached }: crate::Prices) -> Self {
        Self { input, output, cached: Some(cached) }
    }
}

impl From<Prices> for crate::Prices {
    fn from(Prices { input, output, cached }: Prices) -> Self {
        Self { input, output, cached: cached.unwrap_or(input) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduledPrices {
    #[serde(deserialize_with = "some_instant")]
    pub from: Timestamp,
    pub price: Prices,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adapter {
    pub tenant: String,
    pub base: String,
    pub revision: Pin,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    /// As the file has it.
    #[schema(value_type = Object)]
    pub catalog: Catalog,
    /// Deletes what the catalog does not name.
    #[serde(default)]
    pub prune: bool,
    /// Allows a price of zero, or one far from the last.
    #[serde(default)]
    pub override_bounds: bool,
    /// Only says what would change.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub changes: Vec<Difference>,
    /// The price bounds that are overridden.
    pub overrides: Vec<String>,
    pub needs_approval: bool,
}

/// A bare date is its midnight in UTC. A time needs its offset, since a guess would move an invoice.
pub fn instant(text: &str) -> Result<Timestamp, String> {
    let date = || Date::strptime("%Y-%m-%d", text).and_then(|date| TimeZone::UTC.to_timestamp(date.into()));
    let parsed = text.parse().or_else(|_| date());
    parsed.map_err(|_| "expected a date such as 2030-01-31, or a time such as 2030-01-31T12:00:00Z".into())
}

fn some_instant<'de, D: Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
    instant(&String::deserialize(from)?).map_err(Error::custom)
}

fn maybe_instant<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    Option::<String>::deserialize(from)?.map(|text| instant(&text).map_err(Error::custom)).transpose()
}
