//! Plays every node's kubelet. A container is a process with its pod's own command, probes and hooks, in which the
//! paths of volumes and the pod's addresses are rewritten. `vllm` is the simulator.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::control_plane::{ControlPlane, NAMESPACE, path};
use crate::harness::*;

pub const CONTROL: &str = "203.0.113.10";
pub const PROXY: &str = "203.0.113.11";
const PERIOD: Duration = Duration::from_millis(200);

pub fn play(plane: &ControlPlane, running: &AtomicBool) {
    let (mut pods, mut last_host) = (HashMap::new(), 20);
    fs::create_dir_all(plane.shelf.path("logs")).unwrap();
    while running.load(SeqCst) {
        let listed = plane.list("v1 pods");
        pods.retain(|uid, _| listed.iter().any(|pod| pod["metadata"]["uid"] == *uid));
        for pod in listed.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let start = || {
                last_host += 1;
                Pod::new(plane, pod, format!("203.0.113.{last_host}"))
            };
            pods.entry(pod["metadata"]["uid"].clone()).or_insert_with(start).sync(pod);
        }
        std::thread::sleep(PERIOD);
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn has_condition(object: &Value, name: &Value) -> bool {
    items(&object["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == *name && condition["status"] == "True")
}

struct Pod<'a> {
    plane: &'a ControlPlane,
    name: String,
    ip: String,
    volumes: HashMap<Value, PathBuf>,
    kubeconfig: Option<PathBuf>,
    processes: HashMap<String, Process>,
    signalled: Vec<String>,
    status: Value,
}

impl<'a> Pod<'a> {
    fn new(plane: &'a ControlPlane, pod: &Value, ip: String) -> Self {
        let (name, spec) = (text(&pod["metadata"]["name"]).to_owned(), &pod["spec"]);
        let fixed = [("saltgate-control-0", CONTROL), ("saltgate-proxy-0", PROXY)]
            .into_iter()
            .find(|(own, _)| *own == name);
        let volumes = items(&spec["volumes"]).iter().map(|volume| {
            let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
            let node = volume.get("hostPath").map(|_| text(&spec["nodeName"]));
            let dir = plane.shelf.path(&format!(
                "volumes/{}/{}",
                claim.or(node).unwrap_or(&name),
                text(&volume["name"])
            ));
            fs::create_dir_all(&dir).unwrap();
            for item in items(&volume["secret"]["items"]) {
                let secret = plane.get(&format!("v1 secrets/{}", text(&volume["secret"]["secretName"])));
                fs::write(
                    dir.join(text(&item["path"])),
                    BASE64_STANDARD.decode(text(&secret["data"][text(&item["key"])])).unwrap(),
                )
                .unwrap();
            }
            let map =
                volume["configMap"]["name"].as_str().map(|map| plane.get(&format!("v1 configmaps/{map}")));
            for (file, content) in map.iter().flat_map(|map| map["data"].as_object().unwrap()) {
                fs::write(dir.join(file), text(content)).unwrap();
            }
            (volume["name"].clone(), dir)
        });
        let kubeconfig = (spec["automountServiceAccountToken"] != false).then(|| {
            let request = path(&format!("v1 serviceaccounts/{}/token", text(&spec["serviceAccountName"])));
            plane.kubeconfig(&name, text(&plane.send(Method::POST, &request, Some(json!({"spec": {}}))).unwrap()["status"]["token"]))
        });
        let (processes, signalled, status) = Default::default();
        let (ip, volumes) = (fixed.map_or(ip, |(_, ip)| ip.to_owned()), volumes.collect());
        Self { plane, name, ip, volumes, kubeconfig, processes, signalled, status }
    }

    fn command<'b>(&self, container: &Value, words: impl IntoIterator<Item = &'b Value>) -> Command {
        let rewrite = |word: &Value| {
            let word = text(word).replace("0.0.0.0", &self.ip).replace("127.0.0.1", &self.ip);
            let word = word.replace(&format!("saltgate-control-0.saltgate-control.{NAMESPACE}.svc"), CONTROL);
            let mounts = items(&container["volumeMounts"]).iter().filter(|mount| mount["name"] != "mirror");
            let mount = mounts
                .map(|mount| (text(&mount["mountPath"]), &self.volumes[&mount["name"]]))
                .find(|(path, _)| word.contains(path));
            mount.map_or(word.clone(), |(path, dir)| word.replace(path, dir.to_str().unwrap()))
        };
        let words = Vec::from_iter(words.into_iter().map(rewrite));
        let flag = |name| words.iter().find_map(|word| word.strip_prefix(name)).unwrap();
        let (mut command, arguments) = match words[0].as_str() {
            "saltgate" => (saltgate(&[]), &words[1..]),
            "vllm" => {
                assert!(
                    fs::exists(format!("{}/model.safetensors", words[2])).unwrap(),
                    "the engine starts without its weights"
                );
                let listen = format!("--listen={}:{}", flag("--host="), flag("--port="));
                (saltgate(&["sim", "--instant", &listen, "--model", flag("--served-model-name=")]), &[][..])
            }
            // Every process here is one user's.
            "chown" => (Command::new("true"), &[][..]),
            other => (Command::new(other), &words[1..]),
        };
        command.args(arguments).envs(self.kubeconfig.iter().map(|file| ("KUBECONFIG", file)));
        command
    }

    fn spawn(&mut self, key: String, command: impl FnOnce(&Self) -> Command) -> &mut Process {
        if !self.processes.contains_key(&key) {
            let log = self.plane.shelf.path(&format!("logs/{}.{key}", self.name));
            self.processes.insert(key.clone(), Process::spawn(command(self), &log));
        }
        self.processes.get_mut(&key).unwrap()
    }

    /// Returns whether the container has done its part, or passes `probe`.
    fn run(&mut self, container: &Value, probe: &str) -> bool {
        let words = items(&container["command"]).iter().chain(items(&container["args"]));
        let status =
            self.spawn(text(&container["name"]).to_owned(), |pod| pod.command(container, words)).status();
        match (status, container[probe].get("httpGet"), container[probe].get("exec")) {
            (Some(status), ..) => status.success() && container[probe].is_null(),
            (_, Some(get), _) => {
                let client = Client::new(&format!("http://{}:{}", self.ip, get["port"]));
                client.try_request("GET", text(&get["path"]), "").is_ok_and(|reply| reply.status == 200)
            }
            (_, _, Some(exec)) => run(self.command(container, items(&exec["command"]))).status.success(),
            _ => probe == "readinessProbe",
        }
    }

    /// Returns whether the container has ended.
    fn stop(&mut self, container: &Value) -> bool {
        let (name, hook) = (
            text(&container["name"]).to_owned(),
            items(&container["lifecycle"]["preStop"]["exec"]["command"]),
        );
        if !self.processes.contains_key(&name) {
            return true;
        } else if !hook.is_empty()
            && self.spawn(format!("{name}.stop"), |pod| pod.command(container, hook)).status().is_none()
        {
            return false;
        }
        let process = self.processes.get_mut(&name).unwrap();
        if !self.signalled.contains(&name) {
            process.signal(Signal::SIGTERM);
            self.signalled.push(name);
        }
        process.status().is_some()
    }

    fn sync(&mut self, pod: &Value) {
        let (spec, own) = (&pod["spec"], path(&format!("v1 pods/{}", self.name)));
        if pod["metadata"]["deletionTimestamp"].is_string() {
            if items(&spec["containers"]).iter().filter(|container| !self.stop(container)).count() == 0 {
                let options =
                    json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
                self.plane.send(Method::DELETE, &own, Some(options));
            }
            return;
        }
        let was = |name: &str| has_condition(pod, &name.into());
        let is_initialized = was("Initialized")
            || items(&spec["initContainers"]).iter().all(|container| self.run(container, "startupProbe"));
        let are_ready = was("ContainersReady")
            || is_initialized
                && items(&spec["containers"])
                    .iter()
                    .filter(|container| !self.run(container, "readinessProbe"))
                    .count()
                    == 0;
        let is_ready = are_ready
            && items(&spec["readinessGates"]).iter().all(|gate| has_condition(pod, &gate["conditionType"]));
        let conditions =
            [("Initialized", is_initialized), ("ContainersReady", are_ready), ("Ready", is_ready)];
        let conditions = conditions
            .map(|(name, holds)| json!({"type": name, "status": if holds { "True" } else { "False" }}));
        let status = json!({"phase": if is_initialized { "Running" } else { "Pending" }, "podIP": self.ip, "conditions": conditions});
        if status != self.status
            && self
                .plane
                .send(Method::PATCH, &format!("{own}/status"), Some(json!({"status": status})))
                .is_some()
        {
            self.status = status;
        }
    }
}
