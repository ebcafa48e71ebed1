//! The catalog that a series of changes adds up to.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    catalog::{Account, Item},
    ids::{KeyId, PoolId, TenantId},
};

/// Ordered so that each item comes after those that it names.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Proxies,
    Tokenizer(String),
    Pool(PoolId),
    Model(Arc<str>),
    Tenant(TenantId),
    Key(KeyId),
    Grace(Account),
}

#[derive(Debug, Default)]
pub struct Snapshot(BTreeMap<Slot, Item>);

impl Snapshot {
    /// Returns the item that this one replaces or removes.
    pub fn apply(&mut self, item: Item) -> Option<Item> {
        let slot = match &item {
            Item::Proxies(_) => Slot::Proxies,
            Item::Tokenizer { digest, .. } => Slot::Tokenizer(digest.clone()),
            Item::Pool(pool) => Slot::Pool(pool.id.clone()),
            Item::Model(model) => Slot::Model(model.name.clone()),
            Item::Tenant(tenant) => Slot::Tenant(tenant.id.clone()),
            Item::Key(key) => Slot::Key(key.id.clone()),
            Item::Grace(account, _) => Slot::Grace(account.clone()),
            Item::RemovePool(id) => return self.0.remove(&Slot::Pool(id.clone())),
            Item::RemoveModel(name) => return self.0.remove(&Slot::Model(name.clone())),
            Item::RemoveTenant(id) => {
                self.0.remove(&Slot::Grace(Account::of_tenant(id)));
                return self.0.remove(&Slot::Tenant(id.clone()));
            }
            Item::RemoveKey(id) => {
                let removed = self.0.remove(&Slot::Key(id.clone()));
                if let Some(Item::Key(key)) = &removed {
                    self.0
                        .remove(&Slot::Grace(Account { tenant: key.tenant.clone(), key: Some(id.clone()) }));
                }
                return removed;
            }
        };
        self.0.insert(slot, item)
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = &Item> {
        self.0.values()
    }

    /// The changes that turn this catalog into `next`: what is new or different, then what is gone.
    pub fn changes_to(&self, next: &Self) -> Vec<Item> {
        let changed = next.0.iter().filter(|(slot, item)| self.0.get(slot) != Some(item));
        let gone = self.0.keys().rev().filter(|slot| !next.0.contains_key(slot));
        let removals = gone.filter_map(|slot| match slot {
            Slot::Pool(id) => Some(Item::RemovePool(id.clone())),
            Slot::Model(name) => Some(Item::RemoveModel(name.clone())),
            Slot::Tenant(id) => Some(Item::RemoveTenant(id.clone())),
            Slot::Key(id) => Some(Item::RemoveKey(id.clone())),
            Slot::Proxies | Slot::Tokenizer(_) | Slot::Grace(_) => None,
        });
        changed.map(|(_, item)| item.clone()).chain(removals).collect()
    }
}

impl FromIterator<Item> for Snapshot {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        let mut snapshot = Self::default();
        for item in items {
            snapshot.apply(item);
        }
        snapshot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Engine, Pool};

    fn pool(id: &str, engines: usize) -> Item {
        let engine = Engine { url: "http://127.0.0.1:1".into(), draining: false };
        Item::Pool(Pool::new(id.parse().unwrap(), vec![engine; engines]))
    }

    #[test]
    fn the_changes_between_two_catalogs_leave_out_what_is_the_same() {
        let old = Snapshot::from_iter([pool("same", 1), pool("changed", 1), pool("gone", 1)]);
        let new = Snapshot::from_iter([pool("same", 1), pool("changed", 2), pool("new", 1)]);
        let changes = old.changes_to(&new);
        assert_eq!(changes, [pool("changed", 2), pool("new", 1), Item::RemovePool("gone".parse().unwrap())]);

        let replayed: Snapshot = old.items().cloned().chain(changes).collect();
        assert!(replayed.items().eq(new.items()));
    }
}
