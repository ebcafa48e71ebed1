//! What a pool's engines are to be, and what the controller that launches them reports.

use saltgate_core::{
    profile::Profile,
    revision::{Digest, Pin},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Replicas;

/// One pool that runs a model with a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Launch {
    pub pool: String,
    pub model: String,
    #[schema(value_type = Object)]
    pub revision: Pin,
    pub hardware: String,
    /// The model's, with the gate's measured values in it.
    #[schema(value_type = Object)]
    pub profile: Profile,
    /// The autoscaler's last decision, within `bounds`. Both are null for engines that someone else runs.
    pub replicas: Option<u32>,
    /// The pool's own while the model is public. Fixed in staging, and 0 once it is retired.
    pub bounds: Option<Replicas>,
    /// Whether ordinary tenants depend on it.
    pub is_public: bool,
    #[schema(value_type = Vec<Object>)]
    pub adapters: Vec<Pin>,
    /// What evidence must be about, to count for this pool.
    #[schema(value_type = String)]
    pub fingerprint: Digest,
}

impl Launch {
    /// A replica that was started for another is replaced.
    pub fn digest(&self) -> Digest {
        Digest::of_json(&(&self.model, &self.revision.digest, &self.hardware, self.profile.digest()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FleetReport {
    pub replicas: Vec<ReplicaReport>,
    /// Why the pool is not what it should be, and will not become so by itself.
    pub problem: Option<String>,
    /// What the autoscaler last concluded, whether or not that changed anything.
    pub assessment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ReplicaReport {
    /// Empty for a pod that has no address yet.
    pub url: String,
    pub pod: Option<String>,
    pub phase: Phase,
    /// The digest of the launch that it runs.
    #[schema(value_type = String)]
    pub launch: Digest,
    pub gpus: Vec<u32>,
    pub pid: Option<u32>,
    pub failures: u32,
    /// It has failed to get its weights, and still has none.
    #[serde(default)]
    pub is_stalled: bool,
    /// Why it last failed.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Its pod has no node yet.
    Pending,
    Fetching,
    Starting,
    Serving,
    /// It has failed, and waits to start again.
    BackingOff,
    Draining,
    Stopping,
}

impl Phase {
    pub const ALL: [Self; 7] = [
        Self::Pending,
        Self::Fetching,
        Self::Starting,
        Self::Serving,
        Self::BackingOff,
        Self::Draining,
        Self::Stopping,
    ];
}
