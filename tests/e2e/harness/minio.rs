//! A real S3 server on loopback, with one bucket.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use saltgate_control::cluster::Port;
use tempfile::TempDir;

use super::{Client, Process, wait_until};

const USER: &str = "saltgate-test";
const PASSWORD: &str = "saltgate-test-password";

pub struct Minio {
    port: Port,
    _process: Process,
    _dir: TempDir,
}

impl Minio {
    pub const MIRROR: &str = "s3://weights/mirror";

    pub fn start() -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap());
        fs::create_dir_all(dir.path().join("data/weights")).unwrap();
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/programs/bin/minio");
        let mut command = Command::new(if installed.exists() { &installed } else { Path::new("minio") });
        command.args(["server", "--quiet", "--address", &port.address().to_string(), "--certs-dir"]);
        command.arg(dir.path().join("certs")).arg(dir.path().join("data"));
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
        command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        let process = Process::spawn(command, &dir.path().join("log"));
        let client = Client::new(&format!("http://{}", port.address()));
        wait_until("MinIO is ready", || {
            client.try_request("GET", "/minio/health/cluster", "").is_ok_and(|reply| reply.status == 200)
        });
        Self { port, _process: process, _dir: dir }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// What a command needs to reach the server at `address`.
    pub fn environment(address: SocketAddr) -> [(&'static str, String); 4] {
        [
            ("AWS_ENDPOINT", format!("http://{address}")),
            ("AWS_ACCESS_KEY_ID", USER.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD.to_owned()),
            ("NO_PROXY", "*".to_owned()),
        ]
    }
}
