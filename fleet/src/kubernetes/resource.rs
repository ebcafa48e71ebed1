//! The ModelPool resource. Its schema, which the API server enforces, is in the chart's `crds/`.

use kube::api::{ApiResource, GroupVersionKind};
use saltgate_admin::{Replicas, Scaling, Sizing};
use serde::Deserialize;
use serde_json::{Map, Value};

pub const GROUP: &str = "saltgate.dev";

pub fn kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "ModelPool"))
}

/// The resource's name is that of its pool in the registry.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    pub model_ref: String,
    #[serde(default)]
    pub tier: Tier,
    pub engine: Engine,
    #[serde(default)]
    pub probes: Probes,
    #[serde(default)]
    pub gpu: Gpu,
    /// Requests of the engine's container, such as `cpu` and `memory`.
    #[serde(default)]
    pub resources: Map<String, Value>,
    pub replicas: Replicas,
    #[serde(default)]
    pub scaling: Scaling,
    #[serde(default)]
    pub drain: Drain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    #[default]
    Shared,
    Reserved,
    Dedicated,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Engine {
    pub image: String,
    /// Each must be as the registry has it, which is what the gate has passed.
    #[serde(flatten)]
    pub pins: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Probes {
    pub startup_budget_minutes: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Gpu {
    pub count: Option<u32>,
    pub interconnect: Interconnect,
    /// Room for so many more replicas is kept on nodes that already run.
    pub warm_spares: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interconnect {
    #[default]
    Nvlink,
    Pcie,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Drain {
    pub max_stream_seconds: Option<u32>,
}

impl Spec {
    pub fn sizing(&self) -> Sizing {
        Sizing { replicas: self.replicas, scaling: self.scaling }
    }
}
