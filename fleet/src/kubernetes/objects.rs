//! The objects that a ModelPool owns, as they should be.

use saltgate_admin::SIDECAR_PORT;
use serde_json::{Value, json};

use super::{
    Config,
    admission::Accepted,
    pod::{self, ADAPTERS_KEY, ENGINE_PORT},
};

/// An API version, and a kind.
pub type Kind = (&'static str, &'static str);

pub const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
const SERVICE: Kind = ("v1", "Service");
const CONFIG_MAP: Kind = ("v1", "ConfigMap");
const BUDGET: Kind = ("policy/v1", "PodDisruptionBudget");
const NETWORK_POLICY: Kind = ("networking.k8s.io/v1", "NetworkPolicy");
pub const KINDS: [Kind; 5] = [DEPLOYMENT, SERVICE, CONFIG_MAP, BUDGET, NETWORK_POLICY];

pub const MANAGER_LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "saltgate");
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub const POOL_LABEL: &str = "saltgate.dev/pool";
const NAME_LABEL: &str = "app.kubernetes.io/name";

pub fn pool_name(pool: &str) -> String {
    format!("pool-{pool}")
}

pub fn labels(component: &str, (name, value): (&str, &str)) -> Value {
    json!({NAME_LABEL: "saltgate", MANAGER_LABEL.0: MANAGER_LABEL.1, COMPONENT_LABEL: component, name: value})
}

pub fn object((version, kind): Kind, name: &str, labels: &Value, (field, body): (&str, Value)) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, field: body})
}

/// The Deployment comes last, so that no pod starts before its policies are in place.
pub fn of_pool(
    config: &Config,
    namespace: &str,
    accepted: &Accepted,
    replicas: u32,
) -> anyhow::Result<[Value; 6]> {
    let launch = &accepted.launch;
    let (name, labels) = (pool_name(&launch.pool), labels("engine", (POOL_LABEL, &launch.pool)));
    let selector = json!({"matchLabels": labels});
    let own = |kind, spec| object(kind, &name, &labels, ("spec", spec));
    let peer = |component| json!({"podSelector": {"matchLabels": {NAME_LABEL: "saltgate", COMPONENT_LABEL: component}}});
    let collector = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": config.collector_namespace.as_deref().unwrap_or(namespace)}},
        "podSelector": {"matchLabels": config.collector()?},
    });
    let opening = |ending: &str, port: u16, from: Value| {
        let spec = json!({"podSelector": selector, "policyTypes": ["Ingress"], "ingress": [{"from": from, "ports": [{"port": port}]}]});
        object(NETWORK_POLICY, &format!("{name}.{ending}"), &labels, ("spec", spec))
    };
    // A model's fetch and its load each have the whole budget.
    let deadline_s = 2 * launch.profile.startup_budget_ms() / 1_000;
    Ok([
        opening("api", ENGINE_PORT, json!([peer("proxy")])),
        opening("metrics", SIDECAR_PORT, json!([collector, peer("controller"), peer("control")])),
        object(
            CONFIG_MAP,
            &name,
            &labels,
            ("data", json!({ADAPTERS_KEY: json!(launch.adapters).to_string()})),
        ),
        own(
            SERVICE,
            json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "metrics", "port": SIDECAR_PORT}]}),
        ),
        own(
            BUDGET,
            json!({"selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}),
        ),
        own(
            DEPLOYMENT,
            json!({
                "replicas": replicas,
                "selector": selector,
                "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
                "progressDeadlineSeconds": deadline_s,
                "revisionHistoryLimit": 2,
                "template": pod::template(config, namespace, accepted, &labels),
            }),
        ),
    ])
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps, core, networking, policy};

    use super::{super::admission::tests::admit_with, *};

    fn assert_kept<T: serde::de::DeserializeOwned + serde::Serialize>(object: &Value) {
        assert_eq!(json!(serde_json::from_value::<T>(object.clone()).unwrap()), *object);
    }

    /// The API server would drop a misspelt field, and only warn.
    #[test]
    fn every_field_is_one_that_kubernetes_knows() {
        let some = || Some("own".to_owned());
        let config = Config {
            mirror_secret: some(),
            mirror_claim: some(),
            runtime_class: some(),
            mirror_dir: Some("/mirror".into()),
            image_pull_secrets: vec!["own".into()],
            ..Config::default()
        };
        let mut accepted = admit_with(json!({}), json!({"resources": {"cpu": "8"}})).unwrap();
        accepted.launch.model = "$(AWS_SECRET_ACCESS_KEY)".into();
        let [api, metrics, adapters, service, budget, deployment] =
            of_pool(&config, "own", &accepted, 2).unwrap();
        [api, metrics].iter().for_each(assert_kept::<networking::v1::NetworkPolicy>);
        assert_kept::<core::v1::ConfigMap>(&adapters);
        assert_kept::<core::v1::Service>(&service);
        assert_kept::<policy::v1::PodDisruptionBudget>(&budget);
        assert!(deployment.to_string().contains("--served-model-name=$$(AWS"));
        [deployment, accepted.class.spares(&config, 1)].iter().for_each(assert_kept::<apps::v1::Deployment>);
    }
}
