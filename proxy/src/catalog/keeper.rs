//! Applies control's changes to the catalog that workers read.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
};

use arc_swap::ArcSwap;
use saltgate_core::{
    catalog::{Account, Item, Key, Tenant},
    ids::{KeyId, TenantId},
    key::KeyHash,
    salt::MasterSecret,
    snapshot::Snapshot,
};
use saltgate_tokens::Tokenizer;
use xxhash_rust::xxh3::xxh3_64;

use super::{Catalog, Credential, Served, Shard, Topology, shard_of};
use crate::ledger::Wallet;

pub(crate) struct Keeper {
    catalog: Arc<Catalog>,
    master: Arc<MasterSecret>,
    snapshot: Snapshot,
    tenants: HashMap<TenantId, Arc<ArcSwap<Tenant>>>,
    credentials: HashMap<KeyId, Arc<Credential>>,
    /// Never replaced, since the ledger fills the first one that it sees of an account.
    wallets: HashMap<Account, Arc<Wallet>>,
    tokenizers: HashMap<String, Arc<Tokenizer>>,
    /// Copies of the shards that the update in hand has changed.
    drafts: HashMap<usize, Shard>,
}

impl Keeper {
    pub fn new(master: Arc<MasterSecret>) -> Self {
        Self {
            catalog: Arc::new(Catalog::new()),
            master,
            snapshot: Snapshot::default(),
            tenants: HashMap::new(),
            credentials: HashMap::new(),
            wallets: HashMap::new(),
            tokenizers: HashMap::new(),
            drafts: HashMap::new(),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.clone()
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Makes `items` the whole catalog. Returns what that changed.
    pub fn replace(&mut self, items: Vec<Item>) -> Vec<Item> {
        let changes = self.snapshot.changes_to(&items.into_iter().collect());
        self.apply(&changes);
        changes
    }

    pub fn apply(&mut self, items: &[Item]) {
        let mut topology_changed = false;
        for item in items {
            self.snapshot.apply(item.clone());
            match item {
                Item::Tenant(tenant) => self.put_tenant(tenant),
                Item::RemoveTenant(id) => {
                    self.tenants.remove(id);
                    self.close_wallet(&Account::of_tenant(id));
                }
                Item::Key(key) => self.put_key(key),
                Item::RemoveKey(id) => {
                    if let Some(old) = self.take_key(id) {
                        old.revoked.store(true, Ordering::Relaxed);
                        self.close_wallet(&Account { tenant: old.key.tenant.clone(), key: Some(id.clone()) });
                    }
                }
                Item::Model(_) | Item::RemoveModel(_) | Item::Pool(_) | Item::RemovePool(_) => {
                    topology_changed = true;
                }
                Item::Tokenizer { .. } | Item::Grace(..) | Item::Proxies(_) => {}
            }
        }
        for (index, shard) in self.drafts.drain() {
            self.catalog.keys[index].store(Arc::new(shard));
        }
        if topology_changed {
            self.publish_topology();
        }
    }

    fn close_wallet(&mut self, account: &Account) {
        self.wallets.remove(account).inspect(|wallet| wallet.close());
    }

    fn put_tenant(&mut self, tenant: &Tenant) {
        let next = Arc::new(tenant.clone());
        let slot = self.tenants.entry(tenant.id.clone());
        slot.and_modify(|slot| slot.store(next.clone())).or_insert_with(|| Arc::new(ArcSwap::new(next)));
    }

    fn put_key(&mut self, key: &Key) {
        let revoked = self.take_key(&key.id).map(|old| old.revoked.clone()).unwrap_or_default();
        let Some(tenant) = self.tenants.get(&key.tenant) else { return };
        let wallet = self.wallets.entry(key.account());
        let credential = Arc::new(Credential {
            key: key.clone(),
            tenant: tenant.clone(),
            salt: self.master.salt(&key.trust_group, key.generation),
            affinity: xxh3_64(key.trust_group.as_str().as_bytes()),
            wallet: wallet.or_insert_with_key(|account| Arc::new(Wallet::new(account.clone()))).clone(),
            revoked,
        });
        self.draft(&key.hash).insert(key.hash, credential.clone());
        self.credentials.insert(key.id.clone(), credential);
    }

    fn take_key(&mut self, id: &KeyId) -> Option<Arc<Credential>> {
        let old = self.credentials.remove(id)?;
        self.draft(&old.key.hash).remove(&old.key.hash)
    }

    fn draft(&mut self, hash: &KeyHash) -> &mut Shard {
        let index = shard_of(hash);
        self.drafts.entry(index).or_insert_with(|| Shard::clone(&self.catalog.keys[index].load()))
    }

    fn publish_topology(&mut self) {
        let (mut topology, mut bundles, mut used) = (Topology::default(), HashMap::new(), HashMap::new());
        let earlier = self.catalog.topology.borrow().clone();
        let switches: HashMap<_, _> =
            earlier.models.iter().map(|served| (&served.model.name, &served.killed)).collect();
        for item in self.snapshot.items() {
            match item {
                Item::Tokenizer { digest, bundle } => drop(bundles.insert(digest, bundle)),
                Item::Pool(pool) => topology.pools.push(pool.clone()),
                Item::Model(model) => {
                    let loaded =
                        used.get(&model.tokenizer).or(self.tokenizers.get(&model.tokenizer)).cloned();
                    let Some(tokenizer) =
                        loaded.or_else(|| load(&model.name, bundles.get(&model.tokenizer)?))
                    else {
                        continue;
                    };
                    used.insert(model.tokenizer.clone(), tokenizer.clone());
                    let own = topology.pools.iter().filter(|pool| pool.id != model.pool && pool.runs(model));
                    let dedicated =
                        own.filter_map(|pool| Some((pool.owner.clone()?, pool.id.clone()))).collect();
                    let killed =
                        switches.get(&model.name).map_or_else(Arc::default, |&switch| switch.clone());
                    killed.store(model.killed, Ordering::Relaxed);
                    topology.models.push(Arc::new(Served {
                        model: model.clone(),
                        tokenizer,
                        dedicated,
                        killed,
                    }));
                }
                // Tenants and all that follows them in a snapshot have no part in this.
                Item::Tenant(_) => break,
                _ => {}
            }
        }
        self.tokenizers = used;
        let names = topology.models.iter().flat_map(|served| {
            let names = served.model.aliases.iter().map(String::as_str).chain([&*served.model.name]);
            names.map(|name| (name.into(), served.for_each_worker()))
        });
        self.catalog.models.store(Arc::new(names.collect()));
        self.catalog.topology.send_replace(Arc::new(topology));
    }
}

fn load(model: &str, bundle: &str) -> Option<Arc<Tokenizer>> {
    let report =
        |error: &_| tracing::error!(model, %error, "the model is not served: its tokenizer does not load");
    Tokenizer::from_bundle(bundle).inspect_err(report).ok().map(Arc::new)
}
