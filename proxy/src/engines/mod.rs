//! The engines of every pool: which of them are fit to serve, and which one gets a request.

mod monitor;
mod probe;
mod problem;
mod proof;
mod rendezvous;
mod replica;
mod standing;

use std::{collections::HashMap, sync::Arc, time::Instant};

use arc_swap::{ArcSwap, Guard};
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use saltgate_core::{catalog::Endpoint, ids::PoolId};
use tokio::sync::watch;

use self::rendezvous::Candidate;
pub use self::{
    monitor::Monitor,
    rendezvous::Spill,
    replica::{EngineLease, Replica},
};
use crate::catalog::Topology;

pub struct Engines {
    table: ArcSwap<Table>,
    rebuilding: Mutex<()>,
    spill: Spill,
    origin: Instant,
}

/// One topology, with what is known of each of its engines.
pub struct Table {
    /// Has seen `topology`, and so tells with one atomic load when the table is out of date.
    source: watch::Receiver<Arc<Topology>>,
    topology: Arc<Topology>,
    pools: HashMap<PoolId, Vec<Member>, RandomState>,
}

pub struct Member {
    pub replica: Arc<Replica>,
    pub draining: bool,
}

impl Table {
    fn build(mut source: watch::Receiver<Arc<Topology>>, earlier: Option<&Self>) -> Self {
        let topology = source.borrow_and_update().clone();
        let known: HashMap<_, _> = (earlier.into_iter().flat_map(Self::members))
            .map(|member| ((&member.replica.pool, &member.replica.url), &member.replica))
            .collect();
        let pools = topology.pools.iter().map(|pool| {
            let members = pool.engines.iter().map(|engine| {
                let replica = match known.get(&(&pool.id, &engine.url)) {
                    Some(&replica) => replica.clone(),
                    None => Arc::new(Replica::new(pool.id.clone(), engine.url.clone())),
                };
                Member { replica, draining: engine.draining }
            });
            (pool.id.clone(), members.collect())
        });
        Self { source, pools: pools.collect(), topology }
    }

    fn is_stale(&self) -> bool {
        self.source.has_changed().unwrap_or(false)
    }

    /// In the catalog's order.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.topology.pools.iter().flat_map(|pool| &self.pools[&pool.id])
    }

    fn in_service(&self, pool: &PoolId) -> impl Iterator<Item = &Arc<Replica>> + Clone {
        self.pools
            .get(pool)
            .into_iter()
            .flatten()
            .filter(|member| !member.draining)
            .map(|member| &member.replica)
    }
}

impl Engines {
    pub fn new(topology: watch::Receiver<Arc<Topology>>, spill: Spill) -> Self {
        let table = ArcSwap::from_pointee(Table::build(topology, None));
        Self { table, rebuilding: Mutex::new(()), spill, origin: Instant::now() }
    }

    /// Whoever first sees a new topology builds its table. Leaving that to the monitor would let a request
    /// reach an engine after control has confirmed its drain.
    pub fn table(&self) -> Guard<Arc<Table>> {
        let table = self.table.load();
        if !table.is_stale() {
            return table;
        }
        let _alone = self.rebuilding.lock();
        let table = self.table.load();
        if table.is_stale() {
            self.table.store(Arc::new(Table::build(table.source.clone(), Some(&table))));
        }
        self.table.load()
    }

    pub fn can_serve(&self, pool: &PoolId, endpoint: Endpoint) -> bool {
        self.table().in_service(pool).any(|replica| replica.address_for(endpoint).is_some())
    }

    pub fn can_serve_any_model(&self) -> bool {
        self.table()
            .topology
            .models
            .iter()
            .any(|served| self.can_serve(&served.model.pool, Endpoint::Completions))
    }

    /// Each call gives the best engine that no earlier call gave.
    pub fn route<'a>(
        &'a self,
        pool: &'a PoolId,
        endpoint: Endpoint,
        affinity: u64,
    ) -> impl FnMut() -> Option<EngineLease> + Send + 'a {
        // `tried` allocates only on a retry.
        let (mut last, mut tried) = (None, Vec::new());
        move || {
            tried.extend(last.take());
            let (table, now_ms) = (self.table(), self.origin.elapsed().as_millis() as u64);
            let untried = table.in_service(pool).filter(|replica| !tried.contains(&replica.seed));
            let candidates = untried.filter_map(|replica| {
                let engine = (replica, replica.address_for(endpoint)?);
                Some(Candidate { engine, seed: replica.seed, open_requests: replica.load(now_ms) })
            });
            let choice = rendezvous::choose(affinity, self.spill, candidates)?;
            let (replica, address) = choice.engine;
            last = Some(replica.seed);
            Some(EngineLease::new(replica, address, choice.spilled))
        }
    }
}

#[cfg(test)]
mod tests {
    use saltgate_core::catalog::{Engine, Pool};

    use super::{standing::Proven, *};
    use crate::relay::Lease;

    fn topology(engines: &[(u16, bool)]) -> Arc<Topology> {
        let engine =
            |&(port, draining): &(u16, bool)| Engine { url: format!("http://127.0.0.1:{port}"), draining };
        let pool = Pool { id: "main".parse().unwrap(), engines: engines.iter().map(engine).collect() };
        Arc::new(Topology { models: Vec::new(), pools: vec![pool] })
    }

    /// Engine 1 is proven for completions alone.
    fn prove_all(engines: &Engines) {
        for Member { replica, .. } in engines.table().members() {
            let address: std::net::SocketAddr = replica.url["http://".len()..].parse().unwrap();
            replica.publish(Ok(Proven { address, chat: address.port() != 1 }));
        }
    }

    fn reachable(engines: &Engines, endpoint: Endpoint) -> Vec<u16> {
        let pool = "main".parse().unwrap();
        let leases = std::iter::from_fn(engines.route(&pool, endpoint, 7));
        let mut ports: Vec<_> = leases.map(|lease| lease.address().port()).collect();
        assert_eq!(engines.can_serve(&pool, endpoint), !ports.is_empty());
        ports.sort_unstable();
        ports
    }

    #[test]
    fn a_request_can_reach_each_proven_engine_once_and_a_change_counts_at_once() {
        let catalog = watch::Sender::new(topology(&[(1, false), (2, false), (3, false)]));
        let engines = Engines::new(catalog.subscribe(), Spill { percent: 125, floor: 16 });
        assert!(reachable(&engines, Endpoint::Completions).is_empty());
        prove_all(&engines);
        assert_eq!(reachable(&engines, Endpoint::Completions), [1, 2, 3]);
        assert_eq!(reachable(&engines, Endpoint::Chat), [2, 3]);

        catalog.send_replace(topology(&[(1, false), (2, true), (4, false)]));
        assert_eq!(reachable(&engines, Endpoint::Completions), [1]);
        // The drained engine kept its proof; the removed one did not.
        catalog.send_replace(topology(&[(1, false), (2, false), (3, false)]));
        assert_eq!(reachable(&engines, Endpoint::Completions), [1, 2]);
        assert!(engines.table().members().all(|member| member.replica.open_requests() == 0));
    }
}
