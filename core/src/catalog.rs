//! What control tells proxies: who may call, which models there are, and where they run.
//!
//! These types cross the sync link and lie in proxies' saved snapshots. A new field needs a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use crate::endpoint::{Class, Endpoint, Scope};
use crate::{
    admit::Denial,
    ids::{KeyId, PoolId, TenantId, TrustGroupId},
    key::KeyHash,
    money::{Money, Prices},
    revision::Digest,
    time::UnixMs,
};

/// The largest `rpm`, `tpm` or `streams`. A grant shares one 64-bit counter with its minute.
pub const MAX_LIMIT: u64 = 1_000_000_000_000;

/// A tenant's limits, with its tier's defaults filled in. Every one is finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub rpm: u64,
    pub tpm: u64,
    /// Requests open at once, streamed or not.
    pub streams: u64,
    pub monthly_budget: Money,
    pub max_context_tokens: u32,
    /// The most choices in one request: prompts × n.
    pub max_n: u32,
}

impl Limits {
    pub const SMALLEST: Self =
        Self { rpm: 1, tpm: 1, streams: 1, monthly_budget: Money::ZERO, max_context_tokens: 1, max_n: 1 };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub id: TenantId,
    pub suspended: bool,
    pub tier: Arc<str>,
    /// The tier's engine priority. Lower goes first.
    pub priority: i32,
    /// The tier's claim on a saturated pool, against other tenants' weights.
    #[serde(default = "least_weight")]
    pub weight: u32,
    /// Whether every reply is padded.
    #[serde(default)]
    pub padding: bool,
    /// Whether it can use models that are in staging.
    #[serde(default)]
    pub tester: bool,
    pub limits: Limits,
}

impl Tenant {
    /// An active tenant of the shared tier, with priority 0 and the least weight.
    pub fn new(id: TenantId, limits: Limits) -> Self {
        let (tier, weight) = ("shared".into(), least_weight());
        Self { id, suspended: false, tier, priority: 0, weight, padding: false, tester: false, limits }
    }
}

fn least_weight() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub id: KeyId,
    pub hash: KeyHash,
    pub tenant: TenantId,
    pub trust_group: TrustGroupId,
    /// The trust group's salt generation. A rotation sends each of the group's keys again.
    pub generation: u32,
    /// The [basic](Scope::is_basic) ones.
    pub scopes: Vec<Scope>,
    /// The others, apart so that a proxy that knows none of them can still read the key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_scopes: Vec<Scope>,
    pub expires_at: Option<UnixMs>,
    /// The most that the key may spend in its life, or between the resets that control makes.
    pub spend_limit: Option<Money>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatedPrices {
    pub effective_at: UnixMs,
    pub prices: Prices,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    /// What clients ask for, and the name that the pool's engines serve.
    pub name: Arc<str>,
    pub aliases: Vec<String>,
    pub pool: PoolId,
    /// The one tenant that can see a private model.
    pub owner: Option<TenantId>,
    /// The digest of an [`Item::Tokenizer`].
    pub tokenizer: String,
    pub context_tokens: u32,
    pub max_output_tokens: u32,
    /// The output limit of a request that names none.
    pub default_output_tokens: u32,
    pub max_n: u32,
    pub vision: bool,
    pub suffix: bool,
    /// The `chat_template_kwargs` keys that clients may set.
    pub template_kwargs: Vec<String>,
    /// Oldest first, future ones included, so that a new price takes effect without control.
    pub prices: Vec<DatedPrices>,
    pub created_at: UnixMs,
    #[serde(default)]
    pub state: State,
    /// The kill switch.
    #[serde(default)]
    pub killed: bool,
    #[serde(default)]
    pub deprecated_at: Option<UnixMs>,
    /// From then on it is served no more.
    #[serde(default)]
    pub sunset_at: Option<UnixMs>,
    /// The tiers that can use it. Empty for all.
    #[serde(default)]
    pub tiers: Vec<String>,
    #[serde(default = "yes")]
    pub tools: bool,
    #[serde(default)]
    pub reasoning: bool,
    #[serde(default)]
    pub revision: Option<Digest>,
    #[serde(default)]
    pub adapter: Option<Adapter>,
    /// That of its pool.
    #[serde(default, skip_serializing_if = "Class::is_default")]
    pub class: Class,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// For test tenants only.
    Staging,
    #[default]
    Live,
    /// Served, with headers that say so.
    Deprecated,
    Retired,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Staging, Self::Live, Self::Deprecated, Self::Retired];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Staging => "staging",
            Self::Live => "live",
            Self::Deprecated => "deprecated",
            Self::Retired => "retired",
        }
    }

    /// Whether ordinary tenants are served.
    pub fn is_public(self) -> bool {
        matches!(self, Self::Live | Self::Deprecated)
    }
}

/// What makes a model a LoRA adapter of another, whose pools, limits and prices it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adapter {
    pub base: Arc<str>,
    /// Where engines find its files.
    pub path: String,
}

impl Model {
    /// Whether the tenant may know of it. To any other, it is as if it did not exist.
    pub fn is_offered_to(&self, tenant: &Tenant) -> bool {
        self.owner.as_ref().is_none_or(|owner| *owner == tenant.id)
            && (self.state != State::Staging || tenant.tester)
            && (self.tiers.is_empty() || self.tiers.iter().any(|tier| **tier == *tenant.tier))
    }

    pub fn is_retired_at(&self, now: UnixMs) -> bool {
        self.state == State::Retired || self.sunset_at.is_some_and(|sunset| now >= sunset)
    }

    /// None before the first price takes effect: such a model is not served.
    pub fn prices_at(&self, now: UnixMs) -> Option<Prices> {
        self.prices.iter().rev().find(|dated| dated.effective_at <= now).map(|dated| dated.prices)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub id: PoolId,
    pub engines: Vec<Engine>,
    /// The one tenant of a dedicated pool.
    #[serde(default)]
    pub owner: Option<TenantId>,
    /// Models of other pools that run here for the owner.
    #[serde(default)]
    pub models: Vec<String>,
    #[serde(default)]
    pub watermarks: Watermarks,
    /// Where each engine's host serves `/metrics`, if not beside the API.
    #[serde(default)]
    pub metrics_port: Option<u16>,
    #[serde(default)]
    pub reservations: Vec<Reservation>,
    /// Set if it scales to zero: how long a request waits for an engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_wait_ms: Option<u32>,
}

impl Pool {
    /// Shared, with the default watermarks.
    pub fn new(id: PoolId, engines: Vec<Engine>) -> Self {
        let (owner, models, watermarks, metrics_port, reservations) = Default::default();
        Self { id, engines, owner, models, watermarks, metrics_port, reservations, wake_wait_ms: None }
    }

    pub fn runs(&self, model: &Model) -> bool {
        let base = model.adapter.as_ref().map_or(&model.name, |adapter| &adapter.base);
        model.pool == self.id || self.models.iter().any(|name| **name == **base)
    }
}

/// Past these, as means over its engines, a pool is saturated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermarks {
    /// It counts only once the pool has `max_replicas` engines.
    pub waiting: u32,
    pub kv_percent: u32,
    /// None for a static pool, which is always at its maximum.
    pub max_replicas: Option<u32>,
}

impl Default for Watermarks {
    fn default() -> Self {
        Self { waiting: 8, kv_percent: 90, max_replicas: None }
    }
}

/// One tenant's guaranteed part of a pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub tenant: TenantId,
    /// Of the tokens that the pool serves.
    pub percent: u32,
    /// Of the pool's KV cache, in thousandths: the room for the tenant's idle prefixes.
    pub cache_permille: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    /// `http://host:port`, with no path.
    pub url: String,
    /// Gets no new request, and finishes those it has.
    pub draining: bool,
}

/// One change to a proxy's catalog; a snapshot is a list of them. Each replaces what has its id.
/// A tenant comes before its keys, and a tokenizer before its models.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Tenant(Tenant),
    Key(Key),
    Model(Model),
    Pool(Pool),
    /// `bundle` is opaque outside the tokens crate; `digest` names it.
    Tokenizer {
        digest: String,
        bundle: Arc<str>,
    },
    /// The key is revoked, and its open requests end.
    RemoveKey(KeyId),
    /// The tenant is closed. Its keys are removed first.
    RemoveTenant(TenantId),
    RemoveModel(Arc<str>),
    RemovePool(PoolId),
    /// What one proxy may spend for the tenant, or for one key of it, while it cannot reach control.
    Grace(Account, Grace),
    /// How many proxies share the limits.
    Proxies(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grace {
    pub allowance: Money,
    /// The limit that keeps the allowance below the operator's setting, if one does.
    pub scarce: Option<Denial>,
}

/// Whom a grant is for: a tenant, or one of its keys that has a spend limit of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Account {
    pub tenant: TenantId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<KeyId>,
}

impl Account {
    pub fn of_tenant(tenant: &TenantId) -> Self {
        Self { tenant: tenant.clone(), key: None }
    }
}

impl Key {
    pub fn allows(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.more_scopes.contains(&scope)
    }

    pub fn account(&self) -> Account {
        Account { tenant: self.tenant.clone(), key: self.spend_limit.map(|_| self.id.clone()) }
    }
}
