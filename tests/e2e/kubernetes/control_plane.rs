//! A real etcd, API server, controller manager and scheduler, in the test's own network namespace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

pub const NAMESPACE: &str = "inference";
const SERVER: &str = "https://127.0.0.1:6443";
const TOKEN: &str = "cluster-admin";
const INSIDE: &str = "SALTGATE_TEST_NAMESPACE";

/// Pods need addresses that are not loopback's. So the test runs again where it has a network of its own, and this
/// returns whether it is there.
pub fn is_inside() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        for line in ["link set lo up", "address add 203.0.113.1/24 dev lo"] {
            run(program("ip", line)).ok();
        }
        return true;
    }
    let user = if nix::unistd::geteuid().is_root() { "" } else { "--map-current-user --keep-caps" };
    let mut again = program("unshare", &format!("--net {user}"));
    again.arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    again.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    assert_has(&run(again).ok(), "1 passed");
    false
}

pub fn program(name: &str, arguments: &str) -> Command {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/programs/bin");
    let mut command = Command::new(name);
    command
        .env("PATH", format!("{}:{}:/usr/sbin:/sbin", installed.display(), std::env::var("PATH").unwrap()));
    command.args(arguments.split_whitespace()).env("NO_PROXY", "*");
    command
}

pub struct ControlPlane {
    daemons: Vec<Process>,
    http: reqwest::blocking::Client,
    authority: Authority,
    pub shelf: Shelf,
}

impl ControlPlane {
    pub fn start() -> Self {
        let (authority, shelf) = (Authority::new(), Shelf::new());
        let mut this = Self { daemons: Vec::new(), http: authority.client(), authority, shelf };
        let [ca, cert, key] =
            ["ca.pem", "cert.pem", "key.pem"].map(|name| this.authority.file(name).display().to_string());
        let tokens = this.shelf.write("tokens", format!("{TOKEN},admin,1,system:masters\n"));
        let (config, dir) = (this.kubeconfig("admin", TOKEN).display().to_string(), this.shelf.text(""));
        this.spawn("etcd", format!("--data-dir={dir}etcd --unsafe-no-fsync"));
        this.spawn("kube-apiserver", format!(
            "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=203.0.113.1 \
             --endpoint-reconciler-type=none --tls-cert-file={cert} --tls-private-key-file={key} --token-auth-file={tokens} \
             --authorization-mode=RBAC --service-cluster-ip-range=198.51.100.0/24 --service-account-issuer={SERVER} \
             --service-account-key-file={cert} --service-account-signing-key-file={key}"
        ));
        wait_within(2 * PATIENCE, "the API server", || {
            this.daemons.iter_mut().for_each(|daemon| assert!(daemon.status().is_none(), "{}", daemon.log()));
            this.send(Method::GET, "/readyz", None)
        });
        let usual = format!("--kubeconfig={config} --leader-elect=false --secure-port=0");
        this.spawn("kube-scheduler", usual.clone());
        // No kubelet keeps a node's lease.
        this.spawn("kube-controller-manager", format!(
            "{usual} --controllers=*,-node-lifecycle-controller --root-ca-file={ca} --flex-volume-plugin-dir={dir}flex \
             --service-account-private-key-file={key} --pvclaimbinder-sync-period=1s"
        ));
        this.kubectl(&format!("create namespace {NAMESPACE}")).ok();
        this
    }

    fn spawn(&mut self, name: &str, arguments: String) {
        self.daemons
            .push(Process::spawn(program(name, &arguments), &self.shelf.path(&format!("{name}.log"))));
    }

    pub fn kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "own",
            "clusters": [{"name": "own", "cluster": {"server": SERVER, "certificate-authority": self.authority.file("ca.pem")}}],
            "users": [{"name": "own", "user": {"token": token}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own", "namespace": NAMESPACE}}]});
        self.shelf.write(&format!("{name}.kubeconfig"), config.to_string()).into()
    }

    /// None unless it succeeds.
    pub fn send(&self, method: Method, path: &str, body: Option<Value>) -> Option<Value> {
        self.exchange("admin", method, path, body)
    }

    /// A patch, by this user.
    pub fn send_as(&self, user: &str, path: &str, patch: Value) -> Option<Value> {
        self.exchange(user, Method::PATCH, path, Some(patch))
    }

    fn exchange(&self, user: &str, method: Method, path: &str, body: Option<Value>) -> Option<Value> {
        let kind = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let mut request = self
            .http
            .request(method, format!("{SERVER}{path}"))
            .bearer_auth(TOKEN)
            .header("content-type", kind);
        if user != "admin" {
            request = request.header("impersonate-user", user);
        }
        let reply = request
            .body(body.map(|body| body.to_string()).unwrap_or_default())
            .send()
            .ok()?
            .error_for_status()
            .ok()?;
        Some(reply.json().unwrap_or_default())
    }

    /// `what` is an API version and a path in the namespace, such as `apps/v1 deployments/name`. Null if it is not there.
    pub fn get(&self, what: &str) -> Value {
        self.send(Method::GET, &path(what), None).unwrap_or_default()
    }

    pub fn list(&self, what: &str) -> Vec<Value> {
        serde_json::from_value(self.get(what)["items"].take()).unwrap()
    }

    pub fn tool(&self, name: &str, line: &str) -> Output {
        let mut command = program(name, line);
        command.env("KUBECONFIG", self.shelf.path("admin.kubeconfig")).env("HOME", self.shelf.path("home"));
        run(command)
    }

    pub fn kubectl(&self, line: &str) -> Output {
        self.tool("kubectl", line)
    }

    pub fn apply(&self, object: &Value) -> Output {
        let file = self.shelf.write("object.json", object.to_string());
        self.kubectl(&format!("apply --server-side -f {file}"))
    }

    pub fn add_node(&self, name: &str, gpus: u32, labels: Value) {
        let room = json!({"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string()});
        let node = json!({"metadata": {"name": name, "labels": labels}, "status": {"capacity": room, "allocatable": room}});
        self.send(Method::POST, "/api/v1/nodes", Some(node)).unwrap();
        let taints =
            Vec::from_iter((gpus > 0).then(|| json!({"key": "nvidia.com/gpu", "effect": "NoSchedule"})));
        self.send(Method::PATCH, &format!("/api/v1/nodes/{name}"), Some(json!({"spec": {"taints": taints}})))
            .unwrap();
    }

    pub fn add_volume(&self, name: &str, mode: &str) {
        let spec = json!({"capacity": {"storage": "9Gi"}, "accessModes": [mode], "hostPath": {"path": format!("/{name}")}});
        self.send(
            Method::POST,
            "/api/v1/persistentvolumes",
            Some(json!({"metadata": {"name": name}, "spec": spec})),
        )
        .unwrap();
    }
}

pub fn path(what: &str) -> String {
    let (version, rest) = what.split_once(' ').unwrap();
    format!("/{}/{version}/namespaces/{NAMESPACE}/{rest}", if version == "v1" { "api" } else { "apis" })
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl("get pods,modelpools -o wide").stdout);
            for entry in fs::read_dir(self.shelf.path("logs")).into_iter().flatten().flatten() {
                let log = fs::read_to_string(entry.path()).unwrap_or_default();
                let tail = Vec::from_iter(log.lines().rev().take(8)).into_iter().rev();
                eprintln!("--- {}\n{}", entry.file_name().display(), Vec::from_iter(tail).join("\n"));
            }
        }
    }
}
