//! Keeps an engine's LoRA adapters in line with the catalog. Each proxy does so by itself, so an engine that
//! restarts gets them back even while control is away.

use std::{collections::BTreeMap, mem, sync::Arc};

use saltgate_core::{catalog::Model, revision::CACHE_FOLDER};
use serde_json::json;

use super::{
    probe::{Listed, Probe},
    problem::Problem,
};
use crate::catalog::Served;

const LOAD: &str = "/v1/load_lora_adapter";
const UNLOAD: &str = "/v1/unload_lora_adapter";
const MAX_RETRY_MS: u64 = 30_000;

/// Each adapter's path, by its name. A name may pass to another tenant, so both must match.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Loaded(BTreeMap<String, String>);

impl Loaded {
    pub fn of(listing: Vec<Listed>) -> Self {
        let adapters = listing.into_iter().filter(|listed| listed.parent.is_some());
        let own =
            adapters.filter_map(|listed| Some((listed.id, listed.root.filter(|root| is_in_cache(root))?)));
        Self(own.collect())
    }

    pub fn has(&self, model: &Model) -> bool {
        model.adapter.as_ref().is_some_and(|adapter| self.0.get(&*model.name) == Some(&adapter.path))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }
}

/// An adapter from anywhere else is its operator's, and is left alone.
fn is_in_cache(path: &str) -> bool {
    path.split_once('/').is_some_and(|(folder, _)| folder == CACHE_FOLDER)
}

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    Load { name: String, path: String },
    Unload { name: String },
}

impl Order {
    /// The engine refuses an order that another proxy has just given, so only its listing shows the result.
    pub async fn give(&self, probe: &Probe) -> Result<(), Problem> {
        let (path, body) = match self {
            Self::Load { name, path } => (LOAD, json!({"lora_name": name, "lora_path": path})),
            Self::Unload { name } => (UNLOAD, json!({"lora_name": name})),
        };
        probe.post(path, body.to_string().into()).await.map(drop)
    }
}

/// Decides the orders for one engine. It is handed its inputs and the time.
#[derive(Default)]
pub struct Loader {
    /// What the engine had at the last look, and the catalog did not.
    strays: Loaded,
    /// For each adapter that has been ordered and has not appeared: when to order it again, and the last wait.
    retries_ms: BTreeMap<String, (u64, u64)>,
}

impl Loader {
    /// `is_current` says whether the catalog is control's latest, without which nothing is unloaded.
    pub fn orders(
        &mut self,
        wanted: &Loaded,
        loaded: &Loaded,
        is_current: bool,
        now_ms: u64,
        first_retry_ms: u64,
    ) -> Vec<Order> {
        let lacks = |all: &Loaded, (name, path): (&String, &String)| all.0.get(name) != Some(path);
        let strays = loaded.0.iter().filter(|&adapter| is_current && lacks(wanted, adapter));
        let strays = Loaded(strays.map(|(name, path)| (name.clone(), path.clone())).collect());
        // At the first look, another proxy may only have heard of the adapter sooner.
        let earlier = mem::replace(&mut self.strays, strays);
        let unloads = self.strays.0.iter().filter(|&stray| !lacks(&earlier, stray));
        let mut orders: Vec<_> = unloads.map(|(name, _)| Order::Unload { name: name.clone() }).collect();

        self.retries_ms.retain(|name, _| wanted.0.contains_key(name) && !loaded.0.contains_key(name));
        for (name, path) in wanted.0.iter().filter(|(name, _)| !loaded.0.contains_key(*name)) {
            let (due_ms, wait_ms) = self.retries_ms.entry(name.clone()).or_default();
            if now_ms >= *due_ms {
                *wait_ms = (*wait_ms * 2).max(first_retry_ms).min(MAX_RETRY_MS);
                *due_ms = now_ms + *wait_ms;
                orders.push(Order::Load { name: name.clone(), path: path.clone() });
            }
        }
        orders
    }
}

pub fn wanted(models: &[Arc<Served>]) -> Loaded {
    let adapter = |served: &Arc<Served>| {
        Some((served.model.name.to_string(), served.model.adapter.as_ref()?.path.clone()))
    };
    Loaded(models.iter().filter_map(adapter).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(path: &str) -> Loaded {
        Loaded([("tuned".to_owned(), path.to_owned())].into())
    }

    fn load(path: &str) -> [Order; 1] {
        [Order::Load { name: "tuned".into(), path: path.into() }]
    }

    #[test]
    fn a_name_that_has_other_weights_now_is_unloaded_at_the_second_look_and_then_loaded() {
        let (mut loader, old, new) = (Loader::default(), one("revisions/a"), one("revisions/b"));
        for is_current in [false, false, true] {
            assert_eq!(loader.orders(&new, &old, is_current, 0, 1_000), []);
        }
        assert_eq!(loader.orders(&new, &old, true, 0, 1_000), [Order::Unload { name: "tuned".into() }]);
        assert_eq!(loader.orders(&new, &Loaded::default(), true, 0, 1_000), load("revisions/b"));
        assert_eq!(loader.orders(&new, &new, true, 0, 1_000), []);
    }

    #[test]
    fn a_load_that_fails_is_tried_ever_less_often() {
        let (mut loader, wanted) = (Loader::default(), one("revisions/a"));
        let is_ordered = |&now_ms: &u64| {
            loader.orders(&wanted, &Loaded::default(), false, now_ms, 1_000) == load("revisions/a")
        };
        let seconds: Vec<_> = (0..100_000).step_by(1_000).filter(is_ordered).map(|ms| ms / 1_000).collect();
        assert_eq!(seconds, [0, 1, 3, 7, 15, 31, 61, 91]);
    }
}
