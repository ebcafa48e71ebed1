//! The pod of one replica.

use std::{net::Ipv4Addr, path::Path};

use saltgate_admin::SIDECAR_PORT;
use saltgate_core::profile::SIMULATOR;
use serde_json::{Value, json};

use super::{Config, admission::Accepted, nodes::weights_label, objects::pool_name};
use crate::engine;

pub const ENGINE_PORT: u16 = 8000;
/// The controller sets this condition once every proxy routes to the pod, so a rollout waits for the isolation proof.
pub const ROUTED: &str = "saltgate.dev/routed";
pub const LAUNCH_ANNOTATION: &str = "saltgate.dev/launch";
pub const REVISION_ANNOTATION: &str = "saltgate.dev/revision";
pub const ADAPTERS_KEY: &str = "adapters.json";

/// That of the container file.
const USER: u32 = 10_001;
const CACHE: &str = "/cache";
const SIGNALS: &str = "/run/saltgate";
const ADAPTERS: &str = "/etc/adapters";
const STARTUP_PERIOD_S: u64 = 2;
/// Beyond the longest stream: for the routing table to change, and for the engine to exit.
const EXIT_MARGIN_S: u64 = 30;

/// One of saltgate's image.
pub fn own_container(
    config: &Config,
    name: &str,
    command: impl IntoIterator<Item = impl AsRef<str>>,
) -> Value {
    json!({
        "name": name,
        "image": config.image,
        "command": Vec::from_iter(command.into_iter().map(|word| literal(word.as_ref()))),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"runAsUser": USER, "runAsNonRoot": true, "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    })
}

/// The kubelet would expand `$(NAME)`, which may be a secret's.
fn literal(word: &str) -> String {
    word.replace('$', "$$")
}

fn mount(name: &str, path: impl AsRef<Path>, is_read_only: bool) -> Value {
    json!({"name": name, "mountPath": path.as_ref(), "readOnly": is_read_only})
}

pub fn template(config: &Config, namespace: &str, accepted: &Accepted, labels: &Value) -> Value {
    let Accepted { launch, class, .. } = accepted;
    let mut spec = class.pod_spec(config, Some(weights_label(namespace, launch.revision.digest.as_str())));
    spec["initContainers"] = json!([cache_owner(config), weights(config, accepted)]);
    spec["containers"] = json!([vllm(accepted), sidecar(config, accepted)]);
    spec["readinessGates"] = json!([{"conditionType": ROUTED}]);
    spec["terminationGracePeriodSeconds"] = (launch.profile.drain_limit_ms() / 1_000 + EXIT_MARGIN_S).into();
    let volumes = [
        json!({"name": "cache", "hostPath": {"path": config.cache_dir, "type": "DirectoryOrCreate"}}),
        json!({"name": "signals", "emptyDir": {"medium": "Memory"}}),
        json!({"name": "adapters", "configMap": {"name": pool_name(&launch.pool)}}),
        json!({"name": "shm", "emptyDir": {"medium": "Memory"}}),
    ];
    let mirror = config.mirror_claim.as_ref().map(
        |claim| json!({"name": "mirror", "persistentVolumeClaim": {"claimName": claim, "readOnly": true}}),
    );
    spec["volumes"] = volumes.into_iter().chain(mirror).collect();
    let annotations =
        json!({LAUNCH_ANNOTATION: launch.digest(), REVISION_ANNOTATION: launch.revision.digest});
    json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
}

/// The kubelet creates a node's cache for root.
fn cache_owner(config: &Config) -> Value {
    let mut container = own_container(config, "own-cache", ["chown", &USER.to_string(), CACHE]);
    let security = &mut container["securityContext"];
    (security["runAsUser"], security["runAsNonRoot"]) = (0.into(), false.into());
    security["capabilities"]["add"] = json!(["CHOWN"]);
    container["volumeMounts"] = json!([mount("cache", CACHE, false)]);
    container
}

/// The engine starts once this has the weights. It then runs on, to hold them and to fetch adapters.
fn weights(config: &Config, Accepted { launch, .. }: &Accepted) -> Value {
    let ready = format!("{SIGNALS}/fetched");
    let own = [
        "saltgate".to_owned(),
        "keep-weights".to_owned(),
        format!("--cache={CACHE}"),
        format!("--cache-limit-bytes={}", config.cache_limit_bytes),
        format!("--adapters={ADAPTERS}/{ADAPTERS_KEY}"),
        format!("--ready-file={ready}"),
    ];
    let command =
        own.into_iter().chain(engine::pins(launch).map(|pin| format!("{}@{}", pin.digest, pin.mirror)));
    let mut container = own_container(config, "weights", command);
    // It reads every byte against its digest.
    container["resources"]["requests"] = json!({"cpu": "500m", "memory": "256Mi"});
    container["restartPolicy"] = "Always".into();
    container["startupProbe"] = startup_probe(
        json!({"exec": {"command": ["test", "-e", ready]}}),
        launch.profile.startup_budget_ms(),
    );
    container["envFrom"] =
        config.mirror_secret.iter().map(|name| json!({"secretRef": {"name": name}})).collect();
    let mounts =
        [mount("cache", CACHE, false), mount("signals", SIGNALS, false), mount("adapters", ADAPTERS, true)];
    container["volumeMounts"] =
        mounts.into_iter().chain(config.mirror_dir.iter().map(|dir| mount("mirror", dir, true))).collect();
    container
}

/// A container that fails it is not drained, so it must not be given the pod's whole grace period.
fn startup_probe(mut probe: Value, budget_ms: u64) -> Value {
    probe["periodSeconds"] = STARTUP_PERIOD_S.into();
    probe["failureThreshold"] = (budget_ms / 1_000 / STARTUP_PERIOD_S).into();
    probe["terminationGracePeriodSeconds"] = 10.into();
    probe
}

fn vllm(Accepted { spec, launch, class }: &Accepted) -> Value {
    let program = if launch.hardware == SIMULATOR { "saltgate" } else { "vllm" };
    let arguments = engine::arguments(launch, Path::new(CACHE), (Ipv4Addr::UNSPECIFIED, ENGINE_PORT).into());
    let health = json!({"path": "/health", "port": ENGINE_PORT});
    json!({
        "name": "engine",
        "image": spec.engine.image,
        "command": Vec::from_iter([program].into_iter().chain(arguments.iter().map(String::as_str)).map(literal)),
        "workingDir": CACHE,
        "env": engine::environment(launch).map(|(name, value)| json!({"name": name, "value": value})),
        "ports": [{"name": "api", "containerPort": ENGINE_PORT}],
        "resources": {"requests": spec.resources, "limits": class.limits()},
        "startupProbe": startup_probe(json!({"httpGet": health}), launch.profile.startup_budget_ms()),
        "readinessProbe": {"httpGet": health, "periodSeconds": 2, "timeoutSeconds": 5},
        "livenessProbe": {"httpGet": health, "periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 12, "terminationGracePeriodSeconds": 10},
        // vLLM drops its streams on SIGTERM.
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", format!("while [ -e {SIGNALS}/serving ]; do sleep 1; done")]}}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [mount("cache", CACHE, true), mount("signals", SIGNALS, true), mount("shm", "/dev/shm", false)],
    })
}

fn sidecar(config: &Config, Accepted { launch, .. }: &Accepted) -> Value {
    let command = [
        "saltgate".to_owned(),
        "sidecar".to_owned(),
        format!("--engine=http://127.0.0.1:{ENGINE_PORT}"),
        format!("--listen=0.0.0.0:{SIDECAR_PORT}"),
        format!("--engine-version={}", launch.profile.engine_version),
        format!("--serving-file={SIGNALS}/serving"),
    ];
    let mut container = own_container(config, "sidecar", command);
    container["ports"] = json!([{"name": "metrics", "containerPort": SIDECAR_PORT}]);
    container["readinessProbe"] = json!({"httpGet": {"path": "/metrics", "port": SIDECAR_PORT}, "periodSeconds": 2, "timeoutSeconds": 5});
    container["volumeMounts"] = json!([mount("signals", SIGNALS, false)]);
    container
}
