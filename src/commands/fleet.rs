//! `saltgate fleet`: the controller of local pools.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::operate::leader;
use crate::{config::Sources, local::read_secrets};

static STOPPING: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.sources.load("fleet", &[])?.fleet;
    read_secrets(&config.token_file)?;
    ctrlc::set_handler(|| STOPPING.store(true, Relaxed))?;
    let connect = || {
        leader(
            &config.admin_urls.join(","),
            &read_secrets(&config.token_file)?[0],
            config.admin_ca_file.as_deref(),
        )
    };
    saltgate_fleet::local::run(&config, connect, &STOPPING)
}
