//! The `[controller]` table of the configuration file.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::local;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Each control daemon's admin API.
    pub admin_urls: Vec<String>,
    /// A token with the role `fleet`, or more.
    pub token_file: PathBuf,
    pub admin_ca_file: Option<PathBuf>,
    pub health_listen: SocketAddr,
    /// saltgate's own, for the containers beside an engine. Changing it replaces every engine.
    pub image: String,
    pub image_pull_secrets: Vec<String>,
    /// On each node.
    pub cache_dir: PathBuf,
    pub cache_limit_bytes: u64,
    /// A Secret with the `AWS_` variables of an S3 mirror.
    pub mirror_secret: Option<String>,
    /// A volume claim that holds a directory mirror, and the path that revisions know that by.
    pub mirror_claim: Option<String>,
    pub mirror_dir: Option<PathBuf>,
    /// The keys of those that GPU nodes have.
    pub tolerated_taints: Vec<String>,
    pub runtime_class: Option<String>,
    /// Of the placeholder pods.
    pub spare_priority_class: String,
    /// The pods that may read engines' metrics. Without a namespace, those of the controller's own.
    pub collector_namespace: Option<String>,
    pub collector_labels: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        let local::Config { admin_urls, token_file, admin_ca_file, cache_limit_bytes, .. } =
            local::Config::default();
        Self {
            admin_urls,
            token_file,
            admin_ca_file,
            health_listen: (Ipv4Addr::LOCALHOST, 9404).into(),
            image: String::new(),
            image_pull_secrets: Vec::new(),
            cache_dir: "/var/lib/saltgate/cache".into(),
            cache_limit_bytes,
            mirror_secret: None,
            mirror_claim: None,
            mirror_dir: None,
            tolerated_taints: vec!["nvidia.com/gpu".into()],
            runtime_class: None,
            spare_priority_class: "saltgate-spare".into(),
            collector_namespace: None,
            collector_labels: vec!["app.kubernetes.io/name=prometheus".into()],
        }
    }
}

impl Config {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.admin_urls.is_empty(), "controller.admin_urls must list at least one URL");
        ensure!(!self.image.is_empty(), "controller.image is not set");
        ensure!(
            self.mirror_claim.is_some() == self.mirror_dir.is_some(),
            "controller.mirror_claim and controller.mirror_dir go together"
        );
        ensure!(
            self.mirror_dir.iter().chain([&self.cache_dir]).all(|dir| dir.is_absolute()),
            "controller.cache_dir and controller.mirror_dir are absolute paths"
        );
        self.collector().map(drop)
    }

    /// With no label, every pod would be a collector.
    pub(super) fn collector(&self) -> anyhow::Result<BTreeMap<&str, &str>> {
        let labels: Option<BTreeMap<_, _>> =
            self.collector_labels.iter().map(|label| label.split_once('=')).collect();
        labels
            .filter(|labels| !labels.is_empty())
            .context("controller.collector_labels has at least one label, each as NAME=VALUE")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_key() {
        let manual = include_str!("../../../docs/helm.md");
        for key in serde_json::json!(Config::default()).as_object().unwrap().keys() {
            assert!(manual.contains(&format!("`{key}`")), "docs/helm.md lacks {key}");
        }
    }
}
