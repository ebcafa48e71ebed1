//! The controller of local pools: keeps engines running on this machine, as the registry says that they should be.

mod command;
mod config;
mod controller;
mod plan;
mod replica;

use std::{
    fs::{self, File},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Context;
use saltgate_admin::Client;

pub use self::config::Config;
use self::controller::Controller;
use crate::link::Link;

const ROUND: Duration = Duration::from_millis(250);
const IDLE_ROUND: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);

/// Runs until `stopping` is set, then takes every engine out of routing and stops it. `connect` finds the leader.
///
/// While control is away, engines keep running and are restarted as before.
pub fn run(
    config: &Config,
    connect: impl Fn() -> anyhow::Result<Client>,
    stopping: &AtomicBool,
) -> anyhow::Result<()> {
    config.check()?;
    let dir = &config.state_dir;
    fs::create_dir_all(dir).with_context(|| format!("fleet.state_dir: cannot create {}", dir.display()))?;
    let lock = File::create(dir.join("lock"))?;
    lock.try_lock().with_context(|| format!("another `saltgate fleet` is using {}", dir.display()))?;

    let (mut controller, mut link, mut stop_by) =
        (Controller::new(config)?, Link::new("local pools", connect), None);
    loop {
        if stopping.load(Relaxed) {
            let deadline =
                *stop_by.get_or_insert_with(|| Instant::now() + Duration::from_millis(config.stop_grace_ms));
            if controller.is_empty() || link.problem().is_some() || Instant::now() >= deadline {
                controller.stop_all(deadline);
                return Ok(());
            }
        }
        link.round(|admin| controller.round(admin, stop_by.is_some()));
        let (began, pause) =
            (Instant::now(), if !controller.has_pools() && stop_by.is_none() { IDLE_ROUND } else { ROUND });
        while began.elapsed() < pause && stopping.load(Relaxed) == stop_by.is_some() {
            sleep(POLL);
        }
    }
}
