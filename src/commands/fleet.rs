//! `saltgate fleet` and `saltgate controller`: the controllers of local pools and of ModelPools.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use saltgate_admin::Client;
use saltgate_fleet::{kubernetes, local};

use super::operate::leader;
use crate::{config::Sources, local::read_secrets};

static STOPPING: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
}

pub fn run_local(args: Args) -> anyhow::Result<()> {
    let config = args.sources.load("fleet", &[])?.fleet;
    local::run(
        &config,
        prepare(&config.admin_urls, &config.token_file, config.admin_ca_file.as_deref())?,
        &STOPPING,
    )
}

pub fn run_kubernetes(args: Args) -> anyhow::Result<()> {
    let config = args.sources.load("controller", &[])?.controller;
    kubernetes::run(
        &config,
        prepare(&config.admin_urls, &config.token_file, config.admin_ca_file.as_deref())?,
        &STOPPING,
    )
}

/// Takes over the signals, and returns the way to control's leader.
fn prepare(
    urls: &[String],
    token_file: &Path,
    ca_file: Option<&Path>,
) -> anyhow::Result<impl Fn() -> anyhow::Result<Client>> {
    read_secrets(token_file)?;
    ctrlc::set_handler(|| STOPPING.store(true, Relaxed))?;
    Ok(move || leader(&urls.join(","), &read_secrets(token_file)?[0], ca_file))
}
