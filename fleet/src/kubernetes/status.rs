//! What the controller writes on a ModelPool: its status, its events and its finalizer.

use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use saltgate_admin::{Decision, Reason, word};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{cluster::Cluster, resource};

const FINALIZER: &str = "saltgate.dev/drain";
/// The API server takes no longer note.
const MAX_NOTE_BYTES: usize = 1_024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    pub desired_replicas: u32,
    /// Those that every proxy routes to.
    pub ready_replicas: u32,
    pub last_decision: Option<String>,
    pub cold_start_seconds: Option<u64>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    name: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: String,
}

pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// One ModelPool, and the status that it is to have.
pub struct Subject {
    pub resource: DynamicObject,
    pub status: Status,
    written: Status,
    events: Vec<Event>,
}

impl Subject {
    /// `written` is newer than what the watch may show.
    pub fn new(resource: DynamicObject, written: Option<Status>) -> Self {
        let written =
            written.or_else(|| Status::deserialize(&resource.data["status"]).ok()).unwrap_or_default();
        Self { resource, status: written.clone(), written, events: Vec::new() }
    }

    /// A new reason is also an event.
    pub fn set(&mut self, name: &str, holds: bool, reason: &str, message: impl Into<String>) {
        let (conditions, message) = (&mut self.status.conditions, message.into());
        let (status, place) =
            (if holds { "True" } else { "False" }, conditions.iter().position(|old| old.name == name));
        let old = place.map(|place| conditions.remove(place));
        let is_news = old.as_ref().is_none_or(|old| old.reason != reason);
        let since = old.filter(|old| old.status == status).map_or_else(now, |old| old.last_transition_time);
        let new = Condition {
            name: name.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.clone(),
            last_transition_time: since,
        };
        conditions.insert(place.unwrap_or(conditions.len()), new);
        if is_news {
            self.announce(holds || matches!(reason, "Starting" | "Updating" | "Deleting"), reason, message);
        }
    }

    pub fn announce(&mut self, is_normal: bool, reason: &str, mut note: String) {
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        let type_ = if is_normal { EventType::Normal } else { EventType::Warning };
        self.events.push(Event {
            type_,
            reason: reason.into(),
            note: Some(note),
            action: "Reconcile".into(),
            secondary: None,
        });
    }

    pub fn record(&mut self, Decision { from, to, reason, detail, cold_start_ms, .. }: Decision) {
        if reason == Reason::Ready {
            self.status.cold_start_seconds = cold_start_ms.map(|ms| ms.div_ceil(1_000));
            return self.announce(true, "ColdStart", detail);
        }
        let text = format!("{from} to {to} ({}): {detail}", word(&reason));
        self.status.last_decision = Some(text.clone());
        self.announce(true, "Scaled", text);
    }

    fn api(cluster: &Cluster) -> Api<DynamicObject> {
        Api::default_namespaced_with(cluster.client.clone(), &resource::kind())
    }

    /// Returns whether the resource now is as `wanted`.
    pub fn set_finalizer(&self, cluster: &Cluster, wanted: bool) -> anyhow::Result<bool> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.resource.finalizers().iter().map(String::as_str).partition(|name| *name == FINALIZER);
        if own.is_empty() != wanted {
            return Ok(true);
        }
        let finalizers = Vec::from_iter(others.into_iter().chain(wanted.then_some(FINALIZER)));
        let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": self.resource.resource_version()}});
        Ok(cluster
            .call(Self::api(cluster).patch(
                &self.resource.name_any(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            ))?
            .is_some())
    }

    /// Returns the status that the resource has now.
    pub fn publish(self, cluster: &Cluster) -> Status {
        let name = self.resource.name_any();
        let write = || {
            if self.status != self.written {
                let patch = Patch::Merge(json!({"status": self.status}));
                cluster.call(Self::api(cluster).patch_status(&name, &PatchParams::default(), &patch))?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = write() {
            tracing::warn!(pool = name, "cannot write the status: {error:#}");
            return self.written;
        }
        for event in &self.events {
            // A recorder would fold a second event into the first of its reason, and lose its note.
            let recorder = Recorder::new(cluster.client.clone(), "saltgate-controller".into());
            if let Err(error) =
                cluster.call(recorder.publish(event, &self.resource.object_ref(&resource::kind())))
            {
                tracing::warn!(pool = name, "cannot record an event: {error:#}");
            }
        }
        self.status
    }
}
