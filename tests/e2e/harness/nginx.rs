//! A real nginx: in front of the proxies as the manual has it, or as an engine's TLS.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use saltgate_control::cluster::Port;
use tempfile::TempDir;

use super::{Authority, Client, Connection, Process, Stack, wait_until};

const DOCUMENTED: &str = include_str!("../../../deploy/nginx.conf");

pub struct Nginx {
    _process: Process,
    port: Port,
    dir: TempDir,
}

impl Nginx {
    /// `deploy/nginx.conf` with the stack's first and last proxy. Without an authority, it speaks no TLS.
    pub fn before_proxies(stack: &Stack, tls: Option<&Authority>) -> Self {
        let files = Authority::new();
        let address = |index| stack.proxy(index).address.to_string();
        Self::start(|listen| {
            let mut changes = vec![
                ("10.0.0.4:8080", address(0)),
                ("10.0.0.5:8080", address(stack.proxies - 1)),
                ("/etc/nginx/saltgate/", tls.unwrap_or(&files).file("").display().to_string()),
                ("proxy.internal", "localhost".to_owned()),
                ("listen 443", format!("listen {listen} backlog=4096")),
            ];
            if tls.is_none() {
                changes.extend([(" ssl http2;", ";".to_owned()), ("https://", "http://".to_owned())]);
            }
            changes.iter().fold(DOCUMENTED.to_owned(), |text, (from, to)| {
                assert!(text.contains(from), "deploy/nginx.conf has no {from}");
                text.replace(from, to)
            })
        })
    }

    pub fn before_engine(url: &str, authority: &Authority) -> Self {
        let (cert, key) = (authority.file("cert.pem"), authority.file("key.pem"));
        Self::start(|listen| {
            format!(
                "server {{
                    listen {listen} ssl; ssl_certificate {cert:?}; ssl_certificate_key {key:?};
                    location / {{ proxy_pass {url}; proxy_http_version 1.1; proxy_buffering off; }}
                }}"
            )
        })
    }

    fn start(servers: impl FnOnce(SocketAddr) -> String) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap());
        let temp =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path t;"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{ worker_connections 4096; }}
            http {{ access_log off; {} {} }}",
            temp.concat(),
            servers(port.address())
        );
        fs::write(dir.path().join("config"), config).unwrap();
        let mut command = Command::new("nginx");
        command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
        command.args(["-e", "stderr", "-c", "config", "-p"]).arg(dir.path());
        let mut process = Process::spawn(command, &dir.path().join("log"));
        wait_until("nginx listens", || {
            assert!(process.status().is_none(), "nginx ended:\n{}", process.log());
            Connection::try_to(port.address()).is_ok()
        });
        Self { _process: process, port, dir }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn client(&self) -> Client {
        Client::new(&format!("http://{}", self.address()))
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- nginx's log\n{:.4000}", fs::read_to_string(self.dir.path().join("log")).unwrap());
        }
    }
}
