//! The chart, installed on a cluster with an outside Postgres, and the registry that its ModelPools name.

use std::fs;

use saltgate_control::cluster::Cluster;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::kubelet::{self, CONTROL, PROXY, text};
use crate::harness::*;

pub const HARDWARE: &str = "h100-80gb";
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Install<'a> {
    pub plane: &'a ControlPlane,
    pub admin: saltgate_admin::Client,
    /// With the key of a test tenant.
    pub proxy: Client,
}

/// Three nodes with two whole GPUs joined by NVLink, and three that no such replica may run on.
pub fn with_install(steps: impl FnOnce(&Install)) {
    let plane = &ControlPlane::start();
    let whole = json!({"saltgate.dev/hardware": HARDWARE, "saltgate.dev/nvlink": "all", "nvidia.com/gpu.sharing-strategy": "none"});
    ["whole-1", "whole-2", "whole-3"].iter().for_each(|name| plane.add_node(name, 2, whole.clone()));
    plane.add_node(
        "sliced",
        32,
        merged(whole.clone(), json!({"nvidia.com/gpu.sharing-strategy": "time-slicing"})),
    );
    plane.add_node("pcie", 8, merged(whole, json!({"saltgate.dev/nvlink": null})));
    plane.add_node("plain", 0, json!({}));
    plane.add_volume("spool", "ReadWriteOnce");
    plane.add_volume("mirror", "ReadOnlyMany");
    let claim = json!({"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}});
    plane.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "mirror"}, "spec": claim})).ok();

    let (shelf, secrets) = (&plane.shelf, plane.shelf.text("secrets"));
    copy_cluster(&shelf.path("postgres"));
    let cluster = Cluster::open(&shelf.path("postgres")).unwrap();
    let _postgres = cluster.start().unwrap();
    run(saltgate(&["init", "--dir", &secrets])).ok();
    shelf.write("secrets/database-url", cluster.url() + "\n");
    let hash = run(saltgate(&["operator", "new-token", &format!("{secrets}/fleet-token")])).ok();
    plane.kubectl(&format!("create secret generic saltgate --from-file={secrets}")).ok();
    let values = json!({
        "image": "saltgate:test",
        "proxy": {"replicas": 1, "workers": 1, "drainDelaySeconds": 0, "settings": {"ease_in_ms": 0, "spool_limit_bytes": 1 << 30}},
        "control": {"replicas": 1, "settings": {"single_operator": true}},
        "controller": {"tokenKey": "fleet-token", "settings": {"mirror_claim": "mirror", "mirror_dir": shelf.text("mirror")}},
    });
    let values = shelf.write("values.json", values.to_string());
    plane.tool("helm", &format!("install saltgate {ROOT}/deploy/helm/saltgate -f {values}")).ok();

    let play = |_, running: &_| {
        kubelet::play(plane, running);
        Vec::<()>::new()
    };
    beside(1, play, || {
        let token = fs::read_to_string(format!("{secrets}/admin-token")).unwrap();
        let admin = saltgate_admin::Client::new(&format!("http://{CONTROL}:9400"), token.trim()).unwrap();
        wait_within(2 * PATIENCE, "control leads", || admin.leads().then_some(()));
        let mut install = Install { plane, admin, proxy: Client::new(&format!("http://{PROXY}:8080")) };
        install.cli(&format!("operator create controller --role fleet --token-hash {hash}")).ok();
        for line in ["tenant create acme --tester", "credit add acme 100"] {
            install.cli(line).ok();
        }
        install.proxy = install.proxy.with_key(text(&install.cli("key create acme --json").json()["key"]));
        install.stage("llama-70b", json!({}));
        install.stage("wide", json!({"maxModelLen": 2_000_000}));
        steps(&install);
        run(saltgate(&["audit", "--database-url", &cluster.url()])).ok();
    });
}

impl Install<'_> {
    pub fn cli(&self, line: &str) -> Output {
        let mut command = saltgate(&Vec::from_iter(line.split_whitespace()));
        command
            .arg(format!("--url=http://{CONTROL}:9400"))
            .arg("--token-file")
            .arg(self.plane.shelf.path("secrets/admin-token"));
        run(command)
    }

    /// A model with the shape of Llama 3.1 70B, in the pool of its own name.
    pub fn stage(&self, name: &str, fields: Value) {
        let shelf = &self.plane.shelf;
        shelf.write(
            &format!("{name}/tokenizer.json"),
            include_str!("../../../tokens/tests/bytewise/tokenizer.json"),
        );
        let config = json!({"model_type": "llama", "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "hidden_size": 8192});
        let profile = json!({"engineVersion": "0.35.0", "maxModelLen": 8192, "parallelism": {"tensor": 2}, "kvCacheDtype": "fp8"});
        let model = json!({"pool": name, "revision": shelf.model(name, config), "price": {"input": "1", "output": "2"},
            "profiles": {HARDWARE: merged(profile, fields)}});
        let catalog = json!({"format": 1, "pools": {name: {"hardware": HARDWARE}}, "models": {name: model}});
        self.cli(&format!("apply -f {}", shelf.write("catalog.json", catalog.to_string()))).ok();
    }

    /// The example in `deploy/`, on two GPUs, with these fields of its spec changed.
    pub fn model_pool(&self, name: &str, fields: Value) -> Output {
        let example =
            serde_saphyr::from_str(&fs::read_to_string(format!("{ROOT}/deploy/modelpool.yaml")).unwrap())
                .unwrap();
        let own = json!({"modelRef": name, "engine": {"servedModelName": name, "parallelism": {"tensor": 2}}, "gpu": {"count": 2}});
        self.plane.apply(&merged(
            merged(example, json!({"metadata": {"name": name}, "spec": own})),
            json!({"spec": fields}),
        ))
    }

    /// Waits for a condition of the resource as it now is, and returns its message.
    #[track_caller]
    pub fn wait_for_reason(&self, name: &str, condition: &str, reason: &str) -> String {
        wait_for(&format!("{name} to be {condition}: {reason}"), || {
            let pool = self.plane.get(&format!("saltgate.dev/v1 modelpools/{name}"));
            let found = kubelet::items(&pool["status"]["conditions"])
                .iter()
                .find(|found| found["type"] == condition)?;
            let is_current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"];
            (is_current && found["reason"] == reason).then(|| text(&found["message"]).to_owned())
        })
    }

    pub fn pods(&self, component: &str) -> Vec<Value> {
        self.plane.list(&format!("v1 pods?labelSelector=app.kubernetes.io/component={component}"))
    }
}
