//! The peer: one nginx process that relays bytes, and parses and bills nothing.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use tempfile::TempDir;

use crate::engine::Engine;
use crate::process::{Process, free_port};

pub struct Nginx {
    process: Process,
    url: String,
    _dir: TempDir,
}

impl Nginx {
    pub fn start(engines: &[&Engine]) -> anyhow::Result<Self> {
        let (dir, port) = (TempDir::new()?, free_port()?);
        let (mut upstreams, mut locations) = (String::new(), String::new());
        for Engine { model, address, .. } in engines {
            // The engine closes a connection that has been idle for 5 s.
            upstreams += &format!(
                "upstream {model} {{
                    server {address}; keepalive 2048; keepalive_requests 10000000; keepalive_timeout 4s;
                }}"
            );
            locations += &format!("location /{model}/ {{ proxy_pass http://{model}/; }}");
        }
        let listen = port.address();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid;
            events {{ worker_connections 4096; }}
            http {{
                client_body_temp_path temp; proxy_temp_path temp;
                fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
                access_log off; keepalive_requests 10000000;
                proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection '';
                {upstreams}
                server {{ listen {listen} backlog=4096; {locations} }}
            }}"
        );
        fs::write(dir.path().join("nginx.conf"), config)?;
        let mut command = Command::new(program()?);
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
        let mut process = Process::start("nginx", command)?;
        process.wait_for_port(&port)?;
        Ok(Self { process, url: format!("http://{listen}"), _dir: dir })
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn url(&self, engine: &Engine) -> String {
        format!("{}/{}", self.url, engine.model)
    }
}

/// Such as `nginx/1.22.1`.
pub fn version() -> anyhow::Result<String> {
    let said = String::from_utf8(Command::new(program()?).arg("-v").output()?.stderr)?;
    Ok(said.trim().trim_start_matches("nginx version: ").to_owned())
}

fn program() -> anyhow::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Distributions put it where only root's PATH looks.
    let dirs = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = dirs.map(|dir| dir.join("nginx")).find(|program| program.is_file());
    found.context("nginx is neither on PATH nor in /usr/sbin; install your distribution's package")
}
