//! Which nodes a replica may run on, and the placeholder pods that keep such nodes ready.

use serde_json::{Value, json};

use super::{
    Config,
    objects::{self, labels},
    pod,
};

const HARDWARE_LABEL: &str = "saltgate.dev/hardware";
/// The scheduler cannot choose among a node's GPUs, so only a node whose GPUs are all joined will do.
const NVLINK_LABEL: &str = "saltgate.dev/nvlink";
/// Set by NVIDIA's GPU feature discovery. A node that does not say may be sharing its GPUs.
const SHARING_LABEL: &str = "nvidia.com/gpu.sharing-strategy";
const GPU: &str = "nvidia.com/gpu";

/// Replicas of one class can take each other's places.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub hardware: String,
    pub gpus: u32,
    pub nvlink: bool,
}

impl Class {
    /// The part of a pod's spec that places it. It prefers a node with the label `preferred`.
    pub fn pod_spec(&self, config: &Config, preferred: Option<String>) -> Value {
        let required = [
            (HARDWARE_LABEL, &*self.hardware, self.gpus > 0),
            (SHARING_LABEL, "none", self.gpus > 0),
            (NVLINK_LABEL, "all", self.nvlink),
        ];
        let required = required.into_iter().filter(|&(.., applies)| applies);
        let preference = |key| json!({"weight": 100, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}});
        let mut spec = json!({
            "nodeSelector": Value::from_iter(required.map(|(name, value, _)| (name, value))),
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(preferred.map(preference))}},
            "tolerations": Vec::from_iter(config.tolerated_taints.iter().filter(|_| self.gpus > 0).map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}))),
            "imagePullSecrets": Vec::from_iter(config.image_pull_secrets.iter().map(|name| json!({"name": name}))),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        });
        if let Some(class) = &config.runtime_class {
            spec["runtimeClassName"] = class.as_str().into();
        }
        spec
    }

    pub fn limits(&self) -> Value {
        Value::from_iter((self.gpus > 0).then(|| (GPU, self.gpus.to_string())))
    }

    /// A replica evicts one of these pods, and a cluster autoscaler then adds a node for it.
    pub fn spares(&self, config: &Config, count: u32) -> Value {
        let hardware =
            self.hardware.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let name = format!("spare-{hardware:.40}-{}{}", self.gpus, if self.nvlink { "-nvlink" } else { "" });
        let (mut spec, mut container) =
            (self.pod_spec(config, None), pod::own_container(config, "spare", ["sleep", "infinity"]));
        container["resources"]["limits"] = self.limits();
        spec["containers"] = json!([container]);
        spec["priorityClassName"] = config.spare_priority_class.as_str().into();
        spec["terminationGracePeriodSeconds"] = 0.into();
        let labels = labels("spare", ("saltgate.dev/class", &name));
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = json!({"replicas": count, "selector": {"matchLabels": labels}, "template": template});
        objects::object(objects::DEPLOYMENT, &name, &labels, ("spec", spec))
    }
}
