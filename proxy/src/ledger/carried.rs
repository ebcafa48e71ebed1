//! Requests that a key sent before it had a spend limit. They stay in its tenant's account, and count
//! against the new limit too until they have settled.

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::FixedState;
use saltgate_core::{ids::KeyId, money::Money, usage::Record};

/// The unsettled charges of each key that had no spend limit.
#[derive(Default)]
pub(super) struct Unsettled(HashMap<KeyId, Money, FixedState>);

impl Unsettled {
    pub fn add(&mut self, record: &Record) {
        if !record.key_limited {
            *self.0.entry(record.key.clone()).or_default() += record.charge();
        }
    }

    pub fn remove(&mut self, record: &Record) {
        if let Some(sum) = self.0.get_mut(&record.key).filter(|_| !record.key_limited) {
            *sum -= record.charge();
            if *sum == Money::ZERO {
                self.0.remove(&record.key);
            }
        }
    }
}

/// What control was last told of each such key.
#[derive(Default)]
pub(super) struct Carried(BTreeMap<KeyId, Money>);

impl Carried {
    pub fn watch(&mut self, key: KeyId) {
        self.0.entry(key).or_default();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds up each watched key afresh, and stops watching those with nothing left. Returns whether
    /// control has yet to hear of the result.
    pub fn update<'a>(
        &mut self,
        holds: impl Iterator<Item = (&'a KeyId, Money)>,
        unsettled: &Unsettled,
    ) -> bool {
        if self.is_empty() {
            return false;
        }
        let mut sums = self.0.clone();
        sums.iter_mut().for_each(|(key, sum)| *sum = unsettled.0.get(key).copied().unwrap_or_default());
        for (key, hold) in holds {
            sums.get_mut(key).into_iter().for_each(|sum| *sum += hold);
        }
        let changed = sums != self.0;
        sums.retain(|_, sum| *sum > Money::ZERO);
        self.0 = sums;
        changed
    }

    pub fn list(&self) -> Vec<(KeyId, Money)> {
        self.0.clone().into_iter().collect()
    }
}
