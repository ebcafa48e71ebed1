//! Folders that stand for models, the mirror that they are copied to, and a stack's catalog and local pools.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use saltgate_admin::{Phase, ReplicaReport};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Output, Part, Process, Stack, run, saltgate, wait_for};

pub struct Shelf(TempDir);

impl Shelf {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("saltgate-shelf-").unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    /// Returns the file's path.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self.text(name)
    }

    /// Mirrors a model whose weights are its name, and returns its pin.
    pub fn model(&self, name: &str, config: Value) -> Value {
        self.write(&format!("{name}/config.json"), config.to_string());
        self.write(&format!("{name}/model.safetensors"), name);
        self.mirror(name)["revision"].take()
    }

    #[track_caller]
    pub fn mirror(&self, folder: &str) -> Value {
        run(saltgate(&[
            "mirror",
            &self.text(folder),
            "--to",
            &self.text("mirror"),
            "--licence=mit",
            "--json",
        ]))
        .json()
    }

    /// One part of one file in the mirror. `mirrored` is what `mirror` returned.
    pub fn part(&self, mirrored: &Value, file: &str, number: u32) -> PathBuf {
        self.path(&format!(
            "mirror/files/{}/{number:06}",
            mirrored["manifest"]["files"][file]["sha256"].as_str().unwrap()
        ))
    }

    /// A catalog's entry for a new model in the pool of its own name, on the simulator.
    pub fn entry(&self, name: &str, fields: Value) -> Value {
        let profile = json!({"engineVersion": "0.35.0", "maxModelLen": 8192, "maxNumSeqs": 4});
        let usual = json!({"pool": name, "revision": self.model(name, json!({})), "price": {"input": "1", "output": "2"},
            "profiles": {"simulator": profile}});
        merged(usual, fields)
    }
}

/// Objects merge field by field, and a null takes a field out.
pub fn merged(mut under: Value, over: Value) -> Value {
    let (Some(fields), Value::Object(over)) = (under.as_object_mut(), &over) else { return over };
    for (name, value) in over {
        let old = fields.remove(name).unwrap_or_default();
        fields.extend((!value.is_null()).then(|| (name.clone(), merged(old, value.clone()))));
    }
    under
}

/// Flipping it again mends the file.
pub fn flip_byte(path: &Path) {
    let before = fs::metadata(path).unwrap().permissions();
    fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, 1).unwrap();
    file.write_all_at(&[byte[0] ^ 1], 1).unwrap();
    fs::set_permissions(path, before).unwrap();
}

impl Stack {
    /// Runs a command, whose words hold no spaces.
    pub fn run(&self, line: &str) -> Output {
        self.cli(&Vec::from_iter(line.split_whitespace()))
    }

    pub fn apply_command(&self, token_file: &str, catalog: &Value, flags: &[&str]) -> Command {
        let path = self.dir().join("catalog.yaml");
        fs::write(&path, serde_saphyr::to_string(&merged(json!({"format": 1}), catalog.clone())).unwrap())
            .unwrap();
        self.cli_command(token_file, &[&["apply", "-f", path.to_str().unwrap()], flags].concat())
    }

    pub fn apply(&self, catalog: Value) -> Output {
        run(self.apply_command("admin-token", &catalog, &[]))
    }

    /// `saltgate fleet`, with its state in `fleet/`.
    pub fn fleet_command(&self, settings: &[&str]) -> Command {
        let dir = self.dir().display();
        let own = [
            format!("admin_urls={}", self.url(Part::Control(0))),
            format!("token_file={dir}/admin-token"),
            format!("state_dir={dir}/fleet"),
        ];
        let mut command = saltgate(&["fleet"]);
        command.args(
            own.iter()
                .map(String::as_str)
                .chain(settings.iter().copied())
                .map(|setting| format!("--set={setting}")),
        );
        command
    }

    pub fn fleet(&self, settings: &[&str]) -> Process {
        Process::spawn(self.fleet_command(settings), &self.dir().join("fleet.log"))
    }

    pub fn replicas(&self, pool: &str) -> Vec<ReplicaReport> {
        self.admin().pool(pool).unwrap().fleet.map(|fleet| fleet.replicas).unwrap_or_default()
    }

    /// Waits until a local pool has just so many replicas, and every proxy routes to each.
    #[track_caller]
    pub fn wait_serving(&self, pool: &str, count: usize) -> Vec<ReplicaReport> {
        wait_for(&format!("{count} replicas of {pool}"), || {
            let pool = self.admin().pool(pool).unwrap();
            let replicas = pool.fleet?.replicas;
            let is_routed =
                pool.engines.len() == count && pool.engines.iter().all(|engine| engine.is_ready());
            (is_routed
                && replicas.len() == count
                && replicas.iter().all(|replica| replica.phase == Phase::Serving))
            .then_some(replicas)
        })
    }
}
