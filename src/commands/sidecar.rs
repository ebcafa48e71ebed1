//! `saltgate sidecar`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use saltgate_fleet::sidecar::{self, Settings};
use url::Url;

#[derive(clap::Args)]
pub struct Args {
    /// The engine, such as http://127.0.0.1:8000
    #[arg(long, value_name = "URL")]
    engine: Url,
    /// Where to serve /metrics. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9410")]
    listen: SocketAddr,
    /// Fail if the engine reports another version
    #[arg(long, value_name = "VERSION")]
    engine_version: Option<String>,
    /// Write this file once the engine answers. On SIGTERM, remove it once the engine is out of routing and has no request
    #[arg(long, value_name = "FILE")]
    serving_file: Option<PathBuf>,
    /// How long to wait for the controller to say that the engine is out of routing
    #[arg(long, value_name = "N", default_value_t = 60, requires = "serving_file")]
    routing_wait_seconds: u32,
}

pub fn run(
    Args { engine, listen, engine_version, serving_file, routing_wait_seconds }: Args,
) -> anyhow::Result<()> {
    let routing_wait = Duration::from_secs(routing_wait_seconds.into());
    sidecar::run(Settings { engine, listen, engine_version, serving_file, routing_wait }, |address| {
        println!("listening on http://{address}")
    })
}
