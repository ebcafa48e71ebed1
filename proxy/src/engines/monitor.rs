//! Keeps one task for each engine, which feeds its [`Standing`], and tells control what they find.

use std::{
    collections::HashMap,
    future::pending,
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use saltgate_net::tls::Trust;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Engines, Replica,
    adapters::{self, Loaded, Loader},
    probe::{self, Probe},
    problem::Problem,
    proof,
    standing::{Proven, Standing},
};
use crate::{Config, admission::Gate, catalog::Served, ledger::Mode, relay::Origin};

/// How stale a report's count of open requests may be.
const REPORT_EVERY: Duration = Duration::from_millis(500);

type Proof = BoxFuture<'static, Result<Proven, Problem>>;

pub struct Monitor {
    engines: Arc<Engines>,
    gate: Gate,
    trust: Trust,
    health_interval_ms: u64,
    proof_interval_ms: u64,
    ease_in_ms: u64,
    proof_timeout: Duration,
    news: Notify,
}

impl Monitor {
    pub fn new(config: &Config, engines: Arc<Engines>, gate: Gate, trust: Trust) -> Self {
        Self {
            engines,
            gate,
            trust,
            health_interval_ms: config.health_interval_ms,
            proof_interval_ms: config.proof_interval_ms,
            ease_in_ms: config.ease_in_ms,
            proof_timeout: Duration::from_millis(config.proof_timeout_ms),
            news: Notify::new(),
        }
    }

    /// Returns only if a task has panicked, since its engine would otherwise keep its last verdict for ever.
    pub async fn run(self) {
        let (this, mut reported) = (Arc::new(self), Vec::new());
        let (mut topology, mut tasks, mut watched) = (this.gate.topology(), JoinSet::new(), HashMap::new());
        loop {
            this.engines.drop_stale_states();
            let table = Arc::clone(&this.engines.table());
            let mut gone = std::mem::take(&mut watched);
            for replica in table.members().map(|member| &member.replica) {
                // A task keeps its replica alive, so no other can have that address meanwhile.
                let id = Arc::as_ptr(replica).addr();
                let task =
                    gone.remove(&id).unwrap_or_else(|| tasks.spawn(this.clone().watch(replica.clone())));
                watched.insert(id, task);
            }
            gone.values().for_each(tokio::task::AbortHandle::abort);

            let reports: Vec<_> = table.members().map(|member| member.replica.report()).collect();
            if reports != reported {
                this.gate.report_engines(reports.clone());
                reported = reports;
            }
            tokio::select! {
                Ok(()) = topology.changed() => {}
                () = this.news.notified() => {}
                () = sleep(REPORT_EVERY) => {}
                Some(Err(error)) = tasks.join_next() => if error.is_panic() { return },
            }
        }
    }

    async fn watch(self: Arc<Self>, replica: Arc<Replica>) {
        tokio::join!(self.judge(&replica), self.keep_adapters(&replica));
    }

    /// An engine is looked at once it is proven, and then for as long as it has or lacks an adapter.
    async fn keep_adapters(&self, replica: &Replica) {
        let Some(contact) = &replica.contact else { return };
        let (mut loader, mut has_looked) = (Loader::default(), false);
        loop {
            sleep(Duration::from_millis(self.health_interval_ms)).await;
            let Ok(Proven { address, .. }) = replica.verdict() else {
                (loader, has_looked) = Default::default();
                continue;
            };
            let wanted = adapters::wanted(&self.engines.table().models(&replica.pool));
            if has_looked && wanted == Loaded::default() && wanted == **replica.adapters.load() {
                continue;
            }
            let probe = Probe::new(&self.trust, &contact.origin, address, self.proof_timeout);
            let look = async || {
                let loaded = Arc::new(Loaded::of(probe.listing().await.ok()?));
                replica.adapters.store(loaded.clone());
                Some(loaded)
            };
            let Some(loaded) = look().await else { continue };
            has_looked = true;
            let is_current = self.gate.status().mode == Mode::Connected;
            for order in
                loader.orders(&wanted, &loaded, is_current, self.engines.now_ms(), self.health_interval_ms)
            {
                let given = order.give(&probe).await;
                if look().await.is_some_and(|now| now == loaded) && given.is_err() {
                    tracing::warn!(engine = replica.url, ?order, "the engine refuses; see its log");
                }
            }
        }
    }

    async fn judge(&self, replica: &Replica) {
        let Some(contact) = &replica.contact else { return pending().await };
        let origin = Instant::now();
        let now_ms = || origin.elapsed().as_millis() as u64;
        let check = |wait_ms, current| {
            let (trust, engine) = (&self.trust, &contact.origin);
            let wait = sleep(Duration::from_millis(wait_ms));
            Box::pin(wait.then(move |()| probe::check_health(trust, engine, current)))
        };
        let mut standing = Standing::new(self.health_interval_ms, self.proof_interval_ms);
        let mut topology = self.gate.topology();
        let mut models = self.models_to_prove(replica);
        let (mut checking, mut proving_at, mut proof): (_, _, Proof) =
            (check(0, None), None, pending().boxed());
        loop {
            if standing.proof_due(now_ms()) != proving_at {
                proving_at = standing.proof_due(now_ms());
                proof = proving_at
                    .map_or(pending().boxed(), |address| self.prove(&contact.origin, address, &models));
            }
            let wait_ms = standing.wait_ms(now_ms()).filter(|_| proving_at.is_none());
            tokio::select! {
                () = sleep(Duration::from_millis(wait_ms.unwrap_or_default())), if wait_ms.is_some() => {}
                health = &mut checking => {
                    standing.checked(health);
                    checking = check(self.health_interval_ms, standing.address());
                }
                verdict = &mut proof => {
                    let post = replica.post();
                    (if verdict.is_ok() { &post.proofs_passed } else { &post.proofs_failed }).fetch_add(1, Relaxed);
                    standing.proved(verdict, now_ms());
                    (proving_at, proof) = (None, pending().boxed());
                }
                () = contact.unreachable.notified() => {
                    standing.lost(Problem::Unreachable(io::ErrorKind::NotConnected));
                    checking = check(0, None);
                }
                () = contact.doubted.notified() => standing.doubt(),
                () = contact.failing.notified() => {
                    // Tenants who fail on purpose must not be able to empty a pool.
                    let (ready, listed) = self.engines.table().others_ready(replica);
                    if replica.is_ready() && ready * 2 >= listed {
                        replica.post().ejections.fetch_add(1, Relaxed);
                        standing.eject(now_ms());
                    } else {
                        standing.doubt();
                    }
                }
                Ok(()) = topology.changed() => {
                    let earlier = std::mem::replace(&mut models, self.models_to_prove(replica));
                    if !earlier.iter().map(subject).eq(models.iter().map(subject)) {
                        standing.models_changed();
                        (proving_at, proof) = (None, pending().boxed());
                    }
                }
            }
            self.publish(replica, standing.verdict());
        }
    }

    fn models_to_prove(&self, replica: &Replica) -> Vec<Arc<Served>> {
        let mut models = self.engines.table().models(&replica.pool);
        models.retain(|served| served.model.adapter.is_none());
        models
    }

    fn prove(&self, origin: &Origin, address: SocketAddr, models: &[Arc<Served>]) -> Proof {
        let probe = Probe::new(&self.trust, origin, address, self.proof_timeout);
        proof::prove(probe, models.to_vec()).boxed()
    }

    fn publish(&self, replica: &Replica, verdict: &Result<Proven, Problem>) {
        if verdict.is_ok()
            && !replica.is_ready()
            && replica.is_latecomer.swap(true, Relaxed)
            && self.engines.table().others_ready(replica).0 > 0
        {
            replica.ease_in(self.engines.now_ms(), self.ease_in_ms);
        }
        if !replica.publish(verdict.clone()) {
            return;
        }
        self.news.notify_one();
        let (pool, engine) = (replica.pool.as_str(), replica.url.as_str());
        match verdict {
            Ok(_) => tracing::info!(pool, engine, "engine is ready: its isolation is proven"),
            Err(Problem::Unproven) => tracing::info!(pool, engine, "engine answers: proving its isolation"),
            Err(problem) => tracing::warn!(pool, engine, "engine is kept out: {problem}"),
        }
    }
}

/// What a proof takes from a model. A new price changes none of it.
fn subject(served: &Arc<Served>) -> (&str, &str, u32) {
    (&served.model.name, &served.model.tokenizer, served.model.context_tokens)
}
