//! The keys, tenants and models that workers look up, with no lock. One [`Keeper`] makes every change.

mod keeper;
mod saved;
#[cfg(test)]
pub(crate) mod tests;

use std::{
    array,
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
};

use arc_swap::ArcSwap;
use foldhash::fast::RandomState;
use saltgate_core::{
    catalog::{Key, Model, Pool, Tenant},
    ids::{PoolId, TenantId},
    key::KeyHash,
    salt::Salt,
};
use saltgate_tokens::Tokenizer;
use tokio::sync::watch;

pub(crate) use self::{keeper::Keeper, saved::SavedCatalog};
use crate::{ledger::Wallet, stripes::Striped};

/// A change copies one shard, so it stays cheap among 100,000 keys.
const SHARDS: usize = 256;

type Shard = HashMap<KeyHash, Arc<Credential>, RandomState>;
type Models = HashMap<Box<str>, Striped<Arc<Served>>, RandomState>;

/// The alignment gives the count of its `Arc` a cache line of its own.
#[repr(align(128))]
pub struct Served {
    pub model: Model,
    pub tokenizer: Arc<Tokenizer>,
    /// The tenants for which it runs in a pool of their own.
    pub dedicated: HashMap<TenantId, PoolId, RandomState>,
    /// The kill switch, shared by every version of the model and by its open requests.
    pub killed: Arc<AtomicBool>,
}

impl Served {
    /// A tenant's own pool is never made up for by another.
    pub fn pool_for(&self, tenant: &TenantId) -> &PoolId {
        self.dedicated.get(tenant).unwrap_or(&self.model.pool)
    }

    /// Every request counts references to its model and to that model's name.
    fn for_each_worker(&self) -> Striped<Arc<Self>> {
        Striped::new(|| {
            let model = Model { name: (*self.model.name).into(), ..self.model.clone() };
            Arc::new(Self {
                model,
                tokenizer: self.tokenizer.clone(),
                dedicated: self.dedicated.clone(),
                killed: self.killed.clone(),
            })
        })
    }
}

/// What routing needs to know.
#[derive(Default)]
pub struct Topology {
    /// In order of name.
    pub models: Vec<Arc<Served>>,
    pub pools: Vec<Pool>,
}

/// A key, with all that a request needs worked out ahead.
pub(crate) struct Credential {
    pub key: Key,
    pub tenant: Arc<ArcSwap<Tenant>>,
    pub salt: Salt,
    pub affinity: u64,
    pub wallet: Arc<Wallet>,
    /// Shared by every version of the key, and by its open requests.
    pub revoked: Arc<AtomicBool>,
}

pub(crate) struct Catalog {
    keys: [ArcSwap<Shard>; SHARDS],
    /// By name and by alias.
    models: ArcSwap<Models>,
    topology: watch::Sender<Arc<Topology>>,
}

fn shard_of(hash: &KeyHash) -> usize {
    usize::from(hash.0[0]) % SHARDS
}

impl Catalog {
    fn new() -> Self {
        let keys = array::from_fn(|_| ArcSwap::default());
        Self { keys, models: ArcSwap::default(), topology: watch::Sender::default() }
    }

    pub fn credential(&self, hash: &KeyHash) -> Option<Arc<Credential>> {
        self.keys[shard_of(hash)].load().get(hash).cloned()
    }

    /// From shard after shard, starting anywhere.
    pub fn sample_credentials(&self, most: usize) -> Vec<Arc<Credential>> {
        let shards = self.keys.iter().cycle().skip(rand::random_range(0..SHARDS)).take(SHARDS);
        shards.flat_map(|shard| Vec::from_iter(shard.load().values().cloned())).take(most).collect()
    }

    pub fn model(&self, name: &str) -> Option<Arc<Served>> {
        self.models.load().get(name).map(|copies| copies.own().clone())
    }

    pub fn topology(&self) -> watch::Receiver<Arc<Topology>> {
        self.topology.subscribe()
    }
}
