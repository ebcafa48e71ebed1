//! Labels each node with the revisions that it has fetched, which new replicas prefer.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use saltgate_admin::Launch;
use serde_json::json;

use super::{cluster::Cluster, pod::REVISION_ANNOTATION, replicas::has_condition};

/// The chart lets the controller change no other label.
pub fn weights_label(namespace: &str, digest: &str) -> String {
    format!("{namespace}.weights.saltgate.dev/{digest:.32}")
}

/// Nodes and the labels that their pods vouch for, and the labels of all revisions in use.
#[derive(Default, PartialEq)]
pub struct Labels(BTreeSet<(String, String)>, BTreeSet<String>);

impl Labels {
    /// A label outlasts its pod, as the files do, and goes when no pool runs its revision.
    pub fn follow(&mut self, cluster: &Cluster, launches: &[Launch]) -> anyhow::Result<()> {
        let label = |digest: &str| weights_label(cluster.namespace(), digest);
        let held = |pod: &Pod| {
            let revision =
                pod.annotations().get(REVISION_ANNOTATION).filter(|_| has_condition(pod, "Initialized"))?;
            Some((pod.spec.as_ref()?.node_name.clone()?, label(revision)))
        };
        let used = launches.iter().map(|launch| label(launch.revision.digest.as_str()));
        let now = Self(cluster.pods.state().iter().filter_map(|pod| held(pod)).collect(), used.collect());
        if *self == now {
            return Ok(());
        }
        let (Self(held, used), api) = (&now, Api::<Node>::all(cluster.client.clone()));
        for node in cluster.call(api.list_metadata(&ListParams::default()))?.into_iter().flatten() {
            let (name, labels) = (node.name_any(), node.labels());
            let stale = labels.keys().filter(|key| key.starts_with(&label("")) && !used.contains(*key));
            let new = held
                .iter()
                .filter(|(node, key)| *node == name && used.contains(key) && !labels.contains_key(key));
            let changes = BTreeMap::from_iter(
                stale.map(|key| (key, None)).chain(new.map(|(_, key)| (key, Some("cached")))),
            );
            if !changes.is_empty() {
                let patch = Patch::Merge(json!({"metadata": {"labels": changes}}));
                cluster.call(api.patch_metadata(&name, &PatchParams::default(), &patch))?;
            }
        }
        *self = now;
        Ok(())
    }
}
