//! The proxy's tie to control: the threads that run the ledger and keep the catalog, off the workers' path.

mod address;
mod connection;
mod driver;
mod seat;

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
    sync::{Hello, MAX_DEGRADED_MS, MasterLoad, VERSION},
};
use saltgate_net::{secrets::Secrets, tls::Trust};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::{address::Address, seat::Seat};
use self::{
    connection::Suitor,
    driver::{Driver, Event},
};
use crate::{
    admission::{Gate, Shared},
    catalog::{Keeper, SavedCatalog},
    ledger::{CatalogUpdate, Ledger, Mode},
    spool::FileSpool,
};

const INBOX_EVENTS: usize = 1024;
const SEAT_POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Settings {
    /// How operators know this proxy: the address that it serves on.
    pub name: String,
    pub control: Vec<Address>,
    pub trust: Trust,
    pub credential: Secrets,
    pub master: Arc<MasterSecret>,
    pub master_load: MasterLoad,
    pub spool_limit_bytes: u64,
    pub degraded_limit: Duration,
}

pub struct Link {
    events: mpsc::Sender<Event>,
    thread: JoinHandle<()>,
}

/// Returns without waiting for control. Call it before any thread is pinned, since new threads inherit that.
pub fn start(settings: &Settings, seat: Seat) -> anyhow::Result<(Gate, Link)> {
    let Settings { name, control, trust, credential, master, master_load, spool_limit_bytes, degraded_limit } =
        settings.clone();
    ensure!(!control.is_empty(), "a proxy needs at least one address of control");
    let spool = FileSpool::open(&seat.dir.join("spool"), spool_limit_bytes)
        .with_context(|| format!("cannot use the state directory {}", seat.dir.display()))?;
    let (proxy, run, master_fingerprint) = (seat.proxy, RunId(Uuid::now_v7()), master.fingerprint());
    let hello = Hello {
        version: VERSION,
        credential: String::new(),
        master_fingerprint,
        proxy,
        run,
        name,
        follows_pools: true,
        runs_errands: true,
        master_load: Some(master_load),
    };

    let (mut keeper, saved) = (Keeper::new(master), SavedCatalog::new(&seat.dir));
    let items = saved.read();
    keeper.apply(items.as_deref().unwrap_or_default());
    let degraded_limit_ms = degraded_limit.as_millis().min(MAX_DEGRADED_MS.into()) as u64;
    let origin = Instant::now();
    let ledger = Ledger::new(run, spool, items.as_deref(), Timestamp::now().into(), degraded_limit_ms);
    let (to_ask, questions) = mpsc::channel(INBOX_EVENTS);
    let shared = Arc::new(Shared::new(keeper.catalog(), ledger.desk().clone(), origin, to_ask)?);

    let ((events, inbox), (updates, to_apply)) = (mpsc::channel(INBOX_EVENTS), blocking::channel());
    let applied = events.clone();
    spawn_vital("catalog", move || keep_catalog(keeper, saved, &to_apply, &applied))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(Suitor { hello, credential, trust, events: events.clone() }.keep_connected(control));
    let driver = Driver::new(ledger, shared.clone(), events.clone(), updates);
    let thread = spawn_vital("ledger", move || {
        let is_settled = runtime.block_on(driver.run(inbox, questions));
        runtime.shutdown_background();
        if is_settled {
            seat.leave_settled();
        }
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

/// A proxy that was replaced, and then died or could not reach control, has left usage in a seat that no
/// restart takes. This thread sits in each such seat, serving nothing, until its spool has settled.
pub fn settle_abandoned_seats(
    settings: Settings,
    state_dir: PathBuf,
    own: Gate,
    replaced: CancellationToken,
) -> std::io::Result<()> {
    let is_connected = |gate: &Gate| gate.status().mode == Mode::Connected;
    let settle = move |stop: &CancellationToken| {
        let Some(seat) = is_connected(&own).then(|| Seat::abandoned(&state_dir)).transpose()?.flatten()
        else {
            return anyhow::Ok(());
        };
        tracing::info!(seat = seat.number, "settling what an earlier proxy left behind");
        let (gate, link) = start(&settings, seat)?;
        // Control grants nothing to a proxy before its spool has settled.
        while !is_connected(&gate) && !stop.is_cancelled() {
            thread::sleep(SEAT_POLL);
        }
        link.stop();
        Ok(())
    };
    let watch = move || {
        let mut last_problem = None;
        while !replaced.is_cancelled() {
            let problem = settle(&replaced).err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|&problem| last_problem.as_ref() != Some(problem))
            {
                tracing::error!("cannot settle what an earlier proxy left behind: {problem}");
            }
            last_problem = problem;
            thread::sleep(SEAT_POLL);
        }
    };
    thread::Builder::new().name("seats".into()).spawn(watch).map(drop)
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
