//! What the benchmarks make their own calls with. The HTTP clients are for plain loopback.

use std::time::Duration;

use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::{Builder, Runtime};

/// Under the 5 s after which an engine closes an idle connection.
const IDLE: Duration = Duration::from_secs(4);

/// It runs on the calling thread, and so on that thread's core.
pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

pub fn http() -> reqwest::Result<reqwest::blocking::Client> {
    reqwest::blocking::Client::builder().no_proxy().tls_backend_preconfigured(no_trust()).build()
}

pub fn async_http() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .pool_idle_timeout(IDLE)
        .tls_backend_preconfigured(no_trust())
        .build()
}

fn no_trust() -> ClientConfig {
    saltgate_net::tls::client_config(RootCertStore::empty())
}
