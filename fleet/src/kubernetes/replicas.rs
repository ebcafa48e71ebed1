//! One pool's pods: keeps the routing table in step with them, and says how each is.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use saltgate_admin::{Client, Engine, Phase, Pool, ReplicaReport, SIDECAR_PORT};
use serde_json::json;

use super::{
    cluster::Cluster,
    pod::{ENGINE_PORT, LAUNCH_ANNOTATION, ROUTED},
};
use crate::{
    routing::{Drain, listed},
    sidecar::UNROUTED_HEADER,
};

const SIDECAR_LIMIT: Duration = Duration::from_secs(1);

fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}

pub fn has_condition(pod: &Pod, name: &str) -> bool {
    condition(pod, name).is_some_and(|condition| condition.status == "True")
}

/// One that has ended keeps its address in its status, though another may have it now.
pub fn has_ended(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")))
}

fn url(pod: &Pod, port: u16) -> Option<String> {
    let ip: IpAddr = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    Some(format!("http://{}", SocketAddr::new(ip, port)))
}

fn is_leaving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// By engine.
pub type Drains = HashMap<String, Drain>;

/// A pod is listed once its containers are ready, and stays listed while it exists, so a leak's mark is not lost.
pub fn route(
    admin: &Client,
    pool: &Pool,
    pods: &[Arc<Pod>],
    drains: &mut Drains,
) -> Result<Vec<Arc<Pod>>, saltgate_admin::Error> {
    // A pod on a node that has died is never quite deleted, and another may be given its address.
    let by_claim =
        pods.iter().filter(|pod| is_leaving(pod)).chain(pods.iter().filter(|pod| !is_leaving(pod)));
    let mut addressed = BTreeMap::new();
    addressed.extend(by_claim.filter_map(|pod| Some((url(pod, ENGINE_PORT)?, pod))));
    drains.retain(|engine, _| addressed.contains_key(engine));
    for gone in pool.engines.iter().filter(|engine| !addressed.contains_key(&engine.url)) {
        admin.remove_engine(&pool.id, &gone.url)?;
    }
    let mut unrouted = Vec::new();
    for (url, pod) in addressed {
        let engine = listed(pool, &url);
        if has_condition(pod, "ContainersReady") && !is_leaving(pod) {
            drains.remove(&url);
            if engine.is_none_or(|engine| engine.draining) {
                admin.add_engine(&pool.id, &url)?;
            }
        } else if engine
            .map_or(Ok(true), |engine| drains.entry(url).or_default().advance(admin, &pool.id, engine))?
        {
            unrouted.extend(is_leaving(pod).then(|| pod.clone()));
        }
    }
    Ok(unrouted)
}

/// A sidecar that this does not reach is told in the next round, or stops waiting by itself.
pub fn release(cluster: &Cluster, http: &reqwest::Client, unrouted: &[Arc<Pod>]) {
    let sidecars = unrouted.iter().filter_map(|pod| url(pod, SIDECAR_PORT));
    let scrapes = sidecars.map(|url| async move {
        http.get(url + "/metrics").header(UNROUTED_HEADER, "1").timeout(SIDECAR_LIMIT).send().await
    });
    cluster.wait(futures_util::future::join_all(scrapes));
}

fn engine<'a>(pool: &'a Pool, pod: &Pod) -> Option<&'a Engine> {
    listed(pool, &url(pod, ENGINE_PORT)?)
}

/// How many have served, do not now, and are not meant to leave.
pub fn fallen(pool: &Pool, pods: &[Arc<Pod>]) -> usize {
    pods.iter()
        .filter(|pod| !is_leaving(pod) && engine(pool, pod).is_some_and(|engine| engine.draining))
        .count()
}

/// A gate shuts again on a leak, so that pod is the first to go and counts for no budget.
pub fn set_gates(cluster: &Cluster, pool: &Pool, pods: &[Arc<Pod>]) -> anyhow::Result<()> {
    for pod in pods.iter().filter(|pod| has_condition(pod, "ContainersReady")) {
        let status = match (engine(pool, pod), has_condition(pod, ROUTED)) {
            (Some(engine), true) if engine.leaked_at.is_some() => "False",
            (Some(engine), false) if engine.leaked_at.is_none() && engine.is_ready() => "True",
            _ => continue,
        };
        let routed = json!({"type": ROUTED, "status": status, "lastTransitionTime": super::status::now()});
        let (api, patch) = (
            Api::<Pod>::default_namespaced(cluster.client.clone()),
            json!({"status": {"conditions": [routed]}}),
        );
        cluster.call(api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch)))?;
    }
    Ok(())
}

pub fn report(pod: &Pod) -> Option<ReplicaReport> {
    let status = pod.status.as_ref()?;
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let fault = containers.clone().find_map(fault);
    let phase = match () {
        () if is_leaving(pod) => Phase::Draining,
        () if has_condition(pod, "ContainersReady") => Phase::Serving,
        () if fault.is_some() => Phase::BackingOff,
        () if has_condition(pod, "Initialized") => Phase::Starting,
        () if has_condition(pod, "PodScheduled") => Phase::Fetching,
        () => Phase::Pending,
    };
    Some(ReplicaReport {
        url: url(pod, ENGINE_PORT).unwrap_or_default(),
        pod: pod.metadata.name.clone(),
        phase,
        launch: pod.annotations().get(LAUNCH_ANNOTATION)?.parse().ok()?,
        gpus: Vec::new(),
        pid: None,
        is_stalled: status.init_container_statuses.iter().flatten().any(|init| init.restart_count > 0)
            && !has_condition(pod, "Initialized"),
        failures: containers.map(|container| container.restart_count.unsigned_abs()).sum(),
        problem: fault.or_else(|| condition(pod, "PodScheduled")?.message.clone()),
    })
}

fn fault(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting
        .reason
        .as_deref()
        .filter(|reason| !matches!(*reason, "PodInitializing" | "ContainerCreating"))?;
    let last_words =
        container.last_state.as_ref().and_then(|state| state.terminated.as_ref()?.message.as_deref());
    let cause = last_words.or(waiting.message.as_deref()).and_then(|message| message.lines().last());
    Some(format!("{} is in {reason}: {}", container.name, cause.unwrap_or("see its log")))
}
