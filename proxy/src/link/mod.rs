//! The proxy's tie to control: the threads that run the ledger and keep the catalog, off the workers' path.

mod connection;
mod driver;
mod state;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    process,
    sync::{Arc, mpsc as blocking},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use saltgate_core::{
    ids::RunId,
    salt::MasterSecret,
    sync::{Hello, MAX_DEGRADED_MS, VERSION},
};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::mpsc;
use uuid::Uuid;

use self::driver::{Driver, Event};
use crate::{
    admission::{Gate, Shared},
    catalog::{Keeper, SavedCatalog},
    ledger::{CatalogUpdate, Ledger},
    spool::FileSpool,
};

const INBOX_EVENTS: usize = 1024;

pub struct Settings {
    /// How operators know this proxy: the address that it serves on.
    pub name: String,
    /// The sync address of every control daemon, as `host:port`.
    pub control: Vec<String>,
    pub credential: SecretString,
    pub master: MasterSecret,
    pub state_dir: PathBuf,
    pub spool_limit_bytes: u64,
    pub degraded_limit: Duration,
}

pub struct Link {
    events: mpsc::Sender<Event>,
    thread: JoinHandle<()>,
}

/// Returns without waiting for control. Call it before any thread is pinned, since new threads inherit that.
pub fn start(settings: Settings) -> anyhow::Result<(Gate, Link)> {
    let Settings { name, control, credential, master, state_dir, spool_limit_bytes, degraded_limit } =
        settings;
    ensure!(!control.is_empty(), "a proxy needs at least one address of control");
    let unusable = || format!("cannot use the state directory {}", state_dir.display());
    let (proxy, lock) = state::claim(&state_dir).with_context(unusable)?;
    let spool = FileSpool::open(&state_dir.join("spool"), spool_limit_bytes).with_context(unusable)?;
    let run = RunId(Uuid::now_v7());
    let (credential, master_fingerprint) = (credential.expose_secret().into(), master.fingerprint());
    let hello = Hello { version: VERSION, credential, master_fingerprint, proxy, run, name };

    let (mut keeper, saved) = (Keeper::new(master), SavedCatalog::new(&state_dir));
    let items = saved.read();
    keeper.apply(items.as_deref().unwrap_or_default());
    let degraded_limit_ms = degraded_limit.as_millis().min(MAX_DEGRADED_MS.into()) as u64;
    let origin = Instant::now();
    let ledger = Ledger::new(run, spool, items.as_deref(), Timestamp::now().into(), degraded_limit_ms);
    let shared = Arc::new(Shared::new(keeper.catalog(), ledger.desk().clone(), origin)?);

    let ((events, inbox), (updates, to_apply)) = (mpsc::channel(INBOX_EVENTS), blocking::channel());
    let applied = events.clone();
    spawn_vital("catalog", move || keep_catalog(keeper, saved, &to_apply, &applied))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(connection::keep_connected(control, hello, events.clone()));
    let driver = Driver::new(ledger, shared.clone(), events.clone(), updates);
    let thread = spawn_vital("ledger", move || {
        runtime.block_on(driver.run(inbox));
        runtime.shutdown_background();
        drop(lock);
    })?;
    Ok((Gate::new(shared), Link { events, thread }))
}

impl Link {
    /// Settles or spools every record and gives the grants back, within a second. Call it once no request
    /// is left, from outside any runtime.
    pub fn stop(self) {
        drop(self.events.blocking_send(Event::Stop));
        drop(self.thread.join());
    }
}

/// Workers would go on serving unmetered, or on a stale catalog, if such a thread died alone.
fn spawn_vital(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    let guarded = move || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| process::abort());
    thread::Builder::new().name(name.into()).spawn(guarded)
}

fn keep_catalog(
    mut keeper: Keeper,
    mut saved: SavedCatalog,
    updates: &blocking::Receiver<CatalogUpdate>,
    events: &mpsc::Sender<Event>,
) {
    while let Ok(first) = updates.recv() {
        let (mut changes, mut done) = (Vec::new(), Vec::new());
        // Updates that queued behind a slow disk share one write.
        for CatalogUpdate { session, version, mut items, whole } in
            [first].into_iter().chain(updates.try_iter())
        {
            if whole {
                items = keeper.replace(items);
            } else {
                keeper.apply(&items);
            }
            changes.append(&mut items);
            done.push(Event::Applied(session, version));
        }
        saved.save(&changes, keeper.snapshot());
        done.into_iter().for_each(|event| drop(events.blocking_send(event)));
    }
}
