//! The threads that serve: each accepts on its own sockets, and keeps a connection for its whole life.

use std::{collections::BTreeSet, io, net, sync::Arc, thread, time::Duration};

use anyhow::Context;
use core_affinity::CoreId;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use saltgate_net::tls::{TlsAcceptor, Trust};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
    time::{Instant, sleep},
};

use super::connection::Door;
use crate::{
    Config,
    metrics::WorkerView,
    occupancy::{Capacity, Occupancy},
    relay::Relay,
    routes::{Handler, Services},
    stripes,
};

/// After a failed accept. The usual cause is the limit on open files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
const DRAIN_POLL: Duration = Duration::from_millis(10);
/// Once no request is open: for HTTP/2 to flush and say goodbye.
const LEAST_LINGER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Serving,
    /// Each reply closes its connection.
    Leaving,
    /// The listeners are closed. A connection that is closed under a client may take a request with it, so
    /// idle ones get this long, after the last request, to be used or closed from the other end.
    Draining(Duration),
    Interrupting,
}

/// What each worker is started with.
#[derive(Clone)]
pub struct Outfit {
    pub config: Config,
    pub tls: Option<TlsAcceptor>,
    pub engine_trust: Trust,
    /// Of one worker.
    pub capacity: Capacity,
    pub services: Arc<Services>,
}

pub struct Workers {
    phase: watch::Sender<Phase>,
    views: Vec<WorkerView>,
    /// Each ends with its thread's runtime, and so after the last of its meters.
    exits: FuturesUnordered<oneshot::Receiver<()>>,
}

impl Workers {
    pub async fn start(outfit: Outfit, listeners: Vec<net::TcpListener>) -> anyhow::Result<Self> {
        let mut workers = Self {
            phase: watch::Sender::new(Phase::Serving),
            views: Vec::new(),
            exits: FuturesUnordered::new(),
        };
        let count = outfit.config.workers;
        // With cores to spare, other proxies may share the host, and all would pin themselves to the same ones.
        let cores = core_affinity::get_core_ids().filter(|cores| cores.len() <= count).unwrap_or_default();
        let mut shares: Vec<_> = (0..count).map(|_| Vec::new()).collect();
        listeners.into_iter().enumerate().for_each(|(index, listener)| shares[index % count].push(listener));
        for (index, listeners) in shares.into_iter().enumerate() {
            let worker = Worker {
                outfit: outfit.clone(),
                core: index.checked_rem(cores.len()).map(|core| cores[core]),
                phase: workers.phase.subscribe(),
            };
            let ((started, view), (alive, exit)) = (oneshot::channel(), oneshot::channel::<()>());
            thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                let _alive = alive;
                stripes::adopt(index);
                worker.run(listeners, started);
            })?;
            workers.exits.push(exit);
            workers.views.push(view.await?.with_context(|| format!("cannot start worker {index}"))?);
        }
        let drivers: BTreeSet<_> = workers.views.iter().map(|view| view.driver.as_str()).collect();
        let driver = Vec::from_iter(drivers).join(",");
        tracing::info!(workers = workers.views.len(), pinned = !cores.is_empty(), %driver, "serving");
        Ok(workers)
    }

    pub fn views(&self) -> Vec<WorkerView> {
        self.views.clone()
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    /// Returns if a worker ends without being told to.
    pub async fn failure(&mut self) {
        self.exits.next().await;
    }

    pub async fn ended(&mut self) {
        self.exits.by_ref().count().await;
    }
}

struct Worker {
    outfit: Outfit,
    core: Option<CoreId>,
    phase: watch::Receiver<Phase>,
}

impl Worker {
    fn run(self, listeners: Vec<net::TcpListener>, started: oneshot::Sender<anyhow::Result<WorkerView>>) {
        if let Some(core) = self.core.filter(|&core| !core_affinity::set_for_current(core)) {
            tracing::warn!(core = core.id, "cannot pin a worker to its core");
        }
        // Each worker has its own, so that connections on different cores share no lock.
        let closed = watch::Sender::new(false);
        let set_up = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
            let _inside = runtime.enter();
            let listeners = listeners.into_iter().map(TcpListener::from_std).collect::<io::Result<_>>()?;
            anyhow::Ok((self.door(closed.subscribe())?, listeners, runtime))
        };
        match set_up() {
            Ok((door, listeners, runtime)) => {
                drop(started.send(Ok(WorkerView::of(&door.handler))));
                runtime.block_on(self.serve(door, listeners, closed));
            }
            Err(error) => drop(started.send(Err(error))),
        }
    }

    fn door(&self, closed: watch::Receiver<bool>) -> anyhow::Result<Arc<Door>> {
        let Outfit { config, tls, engine_trust, capacity, services } = self.outfit.clone();
        let relay = Relay::start(&config.relay, engine_trust)?;
        Ok(Arc::new(Door {
            handler: Handler {
                services,
                relay,
                counters: Arc::default(),
                occupancy: Occupancy::new(capacity),
            },
            tls,
            header_timeout: Duration::from_millis(config.header_timeout_ms),
            keepalive_timeout: Duration::from_millis(config.keepalive_timeout_ms),
            closed,
        }))
    }

    async fn serve(mut self, door: Arc<Door>, listeners: Vec<TcpListener>, closed: watch::Sender<bool>) {
        let Handler { relay, counters, .. } = &door.handler;
        let until_draining = async {
            drop(self.phase.wait_for(|&phase| phase >= Phase::Leaving).await);
            relay.begin_leaving();
            drop(self.phase.wait_for(|&phase| phase > Phase::Leaving).await);
        };
        tokio::select! {
            _ = join_all(listeners.iter().map(|listener| accept(&door, listener))) => {}
            () = until_draining => {}
        }
        listeners.into_iter().for_each(|listener| accept_waiting(&door, listener));
        closed.send_replace(true);

        // Polling keeps any bookkeeping for this off the path of a request.
        let mut busy_at = Instant::now();
        loop {
            // First, so that tasks just spawned have started and are counted.
            sleep(DRAIN_POLL).await;
            let phase = *self.phase.borrow();
            let linger = if let Phase::Draining(linger) = phase { linger } else { Duration::ZERO };
            if phase == Phase::Interrupting && !relay.is_interrupted() {
                relay.interrupt().await;
                busy_at = Instant::now();
            } else if phase != Phase::Interrupting && counters.open_requests() > 0 {
                busy_at = Instant::now();
            } else if counters.open_connections() == 0 || busy_at.elapsed() >= linger.max(LEAST_LINGER) {
                return;
            }
        }
    }
}

async fn accept(door: &Arc<Door>, listener: &TcpListener) {
    let mut quiet_until = Instant::now();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(door.clone().serve(socket))),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if Instant::now() >= quiet_until {
                    tracing::warn!(%error, "cannot accept a connection");
                    quiet_until = Instant::now() + Duration::from_secs(10);
                }
                if !door.handler.relay.close_idle_connections() {
                    door.handler.occupancy.make_room();
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Closing a listener resets the connections that wait in it, and their clients should get an answer.
fn accept_waiting(door: &Arc<Door>, listener: TcpListener) {
    let Ok(listener) = listener.into_std() else { return };
    let next = || {
        let (socket, _) = listener.accept()?;
        socket.set_nonblocking(true)?;
        TcpStream::from_std(socket)
    };
    while let Ok(socket) = next() {
        tokio::spawn(door.clone().serve(socket));
    }
}
