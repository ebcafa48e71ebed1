//! The threads that serve: each accepts on its own socket, and keeps a connection for its whole life.

use std::{collections::BTreeSet, future::pending, io, net, sync::Arc, thread, time::Duration};

use anyhow::Context;
use core_affinity::CoreId;
use futures_util::{StreamExt, stream::FuturesUnordered};
use pingora_core::listeners::tls::Acceptor;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
    time::{Instant, sleep},
};

use super::connection::Door;
use crate::{
    Config,
    metrics::WorkerView,
    relay::Relay,
    routes::{Handler, Services},
};

/// After a failed accept. The usual cause is the limit on open files, which only time relieves.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const DRAIN_POLL: Duration = Duration::from_millis(5);
/// Once no request is open: for HTTP/2 to flush and say goodbye, and for a late client to be told to retry.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Serving,
    Draining,
    Interrupting,
}

pub struct Workers {
    phase: watch::Sender<Phase>,
    views: Vec<WorkerView>,
    /// Each ends with its thread's runtime, and so after the last of its meters.
    exits: FuturesUnordered<oneshot::Receiver<()>>,
}

impl Workers {
    pub async fn start(
        config: &Config,
        listeners: Vec<net::TcpListener>,
        tls: Option<Arc<Acceptor>>,
        services: &Arc<Services>,
    ) -> anyhow::Result<Self> {
        let mut workers = Self {
            phase: watch::Sender::new(Phase::Serving),
            views: Vec::new(),
            exits: FuturesUnordered::new(),
        };
        // With cores to spare, other proxies may share the host, and all would pin themselves to the same ones.
        let cores =
            core_affinity::get_core_ids().filter(|cores| cores.len() <= listeners.len()).unwrap_or_default();
        for (index, listener) in listeners.into_iter().enumerate() {
            let worker = Worker {
                config: config.clone(),
                core: index.checked_rem(cores.len()).map(|core| cores[core]),
                tls: tls.clone(),
                services: services.clone(),
                phase: workers.phase.subscribe(),
            };
            let ((started, view), (alive, exit)) = (oneshot::channel(), oneshot::channel::<()>());
            thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                let _alive = alive;
                worker.run(listener, started);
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

    /// Returns if a worker ends without being told to.
    pub async fn failure(&mut self) {
        self.exits.next().await;
    }

    /// Lets open requests finish, until the grace period ends or `impatience` returns.
    pub async fn stop(mut self, impatience: impl Future<Output = ()>) {
        self.phase.send_replace(Phase::Draining);
        let interrupt = async {
            impatience.await;
            tracing::info!("interrupting open requests");
            self.phase.send_replace(Phase::Interrupting);
            pending::<()>().await;
        };
        tokio::select! {
            _ = self.exits.by_ref().count() => {}
            () = interrupt => {}
        }
    }
}

struct Worker {
    config: Config,
    core: Option<CoreId>,
    tls: Option<Arc<Acceptor>>,
    services: Arc<Services>,
    phase: watch::Receiver<Phase>,
}

impl Worker {
    fn run(self, listener: net::TcpListener, started: oneshot::Sender<anyhow::Result<WorkerView>>) {
        if let Some(core) = self.core.filter(|&core| !core_affinity::set_for_current(core)) {
            tracing::warn!(core = core.id, "cannot pin a worker to its core");
        }
        // Each worker has its own, so that idle connections on different cores share no lock.
        let stopping = watch::Sender::new(false);
        let set_up = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
            let _inside = runtime.enter();
            anyhow::Ok((self.door(stopping.subscribe())?, TcpListener::from_std(listener)?, runtime))
        };
        match set_up() {
            Ok((door, listener, runtime)) => {
                drop(started.send(Ok(WorkerView::of(&door.handler))));
                runtime.block_on(self.serve(door, listener, stopping));
            }
            Err(error) => drop(started.send(Err(error))),
        }
    }

    fn door(&self, stopping: watch::Receiver<bool>) -> anyhow::Result<Arc<Door>> {
        let relay = Relay::start(&self.config.relay)?;
        Ok(Arc::new(Door {
            handler: Handler { services: self.services.clone(), relay, counters: Arc::default() },
            tls: self.tls.clone(),
            header_timeout: Duration::from_millis(self.config.header_timeout_ms),
            keepalive_timeout: Duration::from_millis(self.config.keepalive_timeout_ms),
            stopping,
        }))
    }

    async fn serve(mut self, door: Arc<Door>, listener: TcpListener, stopping: watch::Sender<bool>) {
        tokio::select! {
            () = accept(&door, &listener) => {}
            _ = self.phase.wait_for(|&phase| phase >= Phase::Draining) => {}
        }
        accept_waiting(&door, listener);
        stopping.send_replace(true);

        let Handler { relay, counters, .. } = &door.handler;
        let grace = Duration::from_millis(self.config.relay.shutdown_grace_ms);
        let draining = async {
            let left = wait_while(grace, || counters.arriving_requests() > 0).await;
            relay.stop(left).await;
        };
        let interrupted = tokio::select! {
            () = draining => false,
            _ = self.phase.wait_for(|&phase| phase >= Phase::Interrupting) => true,
        };
        if interrupted {
            relay.stop(Duration::ZERO).await;
        }
        wait_while(LINGER, || counters.open_connections() > 0).await;
    }
}

async fn accept(door: &Arc<Door>, listener: &TcpListener) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(door.clone().serve(socket))),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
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

/// Returns what is left of `limit`. Polling here keeps any bookkeeping for it off the path of a request.
async fn wait_while(limit: Duration, holds: impl Fn() -> bool) -> Duration {
    let began = Instant::now();
    loop {
        // First, so that tasks just spawned have started and are counted.
        sleep(DRAIN_POLL).await;
        if !holds() || began.elapsed() >= limit {
            return limit.saturating_sub(began.elapsed());
        }
    }
}
