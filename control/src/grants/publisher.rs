//! The catalog as proxies should have it, and the messages that bring them up to date.

use std::{collections::BTreeSet, mem};

use saltgate_core::{
    catalog::{Account, Item},
    ids::RunId,
    snapshot::Snapshot,
    sync::Down,
};

use super::roster::Roster;

/// Small enough that reading one page keeps no request waiting.
const PAGE_ITEMS: usize = 1_000;

pub(super) struct Publisher {
    snapshot: Snapshot,
    /// Counts the admin's changes, which are the ones that wait to be confirmed.
    pub version: u64,
    unsent: Vec<Item>,
    /// Accounts whose grace budget may have changed.
    pub stale_graces: BTreeSet<Account>,
}

impl Publisher {
    pub fn new() -> Self {
        Self { snapshot: Snapshot::default(), version: 1, unsent: Vec::new(), stale_graces: BTreeSet::new() }
    }

    /// Returns what the item replaces or removes.
    pub fn apply(&mut self, item: Item) -> Option<Item> {
        let old = self.snapshot.apply(item.clone());
        if old.as_ref() != Some(&item) {
            self.unsent.push(item);
        }
        old
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn send_changes(&mut self, roster: &mut Roster) {
        let items = mem::take(&mut self.unsent);
        for run in roster.connected() {
            roster.send(run, Down::Changes { items: items.clone(), version: self.version });
        }
    }

    pub fn send_snapshot(&self, run: RunId, roster: &mut Roster) {
        let mut items = Vec::new();
        for item in self.snapshot.items() {
            items.push(item.clone());
            // A tokenizer is large, so no two share a message.
            if items.len() == PAGE_ITEMS || matches!(item, Item::Tokenizer { .. }) {
                roster.send(run, Down::Snapshot { items: mem::take(&mut items), version: None });
            }
        }
        roster.send(run, Down::Snapshot { items, version: Some(self.version) });
    }
}
