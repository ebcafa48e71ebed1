//! The engines of every pool: which of them are fit to serve, and which one gets a request.

mod adapters;
mod canary;
mod monitor;
mod prefixes;
mod probe;
mod problem;
mod proof;
mod rendezvous;
mod replica;
mod site;
mod standing;
mod waking;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use arc_swap::{ArcSwap, Guard};
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use saltgate_core::{
    catalog::{Endpoint, Model, Pool},
    ids::PoolId,
    load::{GroupLoad, Place, PoolLoad, PoolState, STALE_MS},
    salt::Salt,
};
use tokio::sync::watch;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use self::{
    canary::Canary,
    monitor::Monitor,
    rendezvous::Spill,
    replica::{EngineLease, Replica},
};
use self::{prefixes::Prefixes, rendezvous::Affinity, site::Site};
use crate::{
    catalog::{Served, Topology},
    fairness::{Bounds, Line},
    request::Request,
};

/// A saturated pool is held near its watermarks, so no engine has much room above the mean.
const SATURATED_SPILL_PERCENT: u32 = 105;

pub struct Engines {
    table: ArcSwap<Table>,
    rebuilding: Mutex<()>,
    spill: Spill,
    bounds: Bounds,
    prefixes: Prefixes,
    origin: Instant,
    /// When control last sent the pools' states.
    followed_ms: AtomicU64,
}

/// One topology, with what is known of each of its pools and engines.
pub struct Table {
    /// Has seen `topology`, and so tells with one atomic load when the table is out of date.
    source: watch::Receiver<Arc<Topology>>,
    topology: Arc<Topology>,
    pools: HashMap<PoolId, (Arc<Site>, Vec<Member>), RandomState>,
}

pub struct Member {
    pub replica: Arc<Replica>,
    pub draining: bool,
}

/// Whose request is routed.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    /// A hash of the trust group, the same on every proxy.
    pub group: u64,
    pub salt: &'a Salt,
    /// Tells one tenant from another within this process.
    pub tenant: usize,
}

impl Table {
    fn build(mut source: watch::Receiver<Arc<Topology>>, earlier: Option<&Self>, bounds: Bounds) -> Self {
        let topology = source.borrow_and_update().clone();
        let pools = topology.pools.iter().map(|pool| {
            let (site, known) = match earlier.and_then(|table| table.pools.get(&pool.id)) {
                Some((site, members)) => (site.clone(), &members[..]),
                None => (Arc::new(Site::new(bounds)), &[][..]),
            };
            let is_serving = known.iter().any(|member| member.replica.is_ready());
            let known: HashMap<_, _> =
                known.iter().map(|member| (&member.replica.url, &member.replica)).collect();
            let members = pool.engines.iter().map(|engine| {
                let replica = match known.get(&engine.url) {
                    Some(&replica) => replica.clone(),
                    None => {
                        Arc::new(Replica::new(pool.id.clone(), engine.url.clone(), &site.line, is_serving))
                    }
                };
                Member { replica, draining: engine.draining }
            });
            let members = members.collect();
            (pool.id.clone(), (site, members))
        });
        Self { source, pools: pools.collect(), topology }
    }

    fn is_stale(&self) -> bool {
        self.source.has_changed().unwrap_or(false)
    }

    /// In the catalog's order.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.topology.pools.iter().flat_map(|pool| &self.pools[&pool.id].1)
    }

    /// In the catalog's order.
    pub fn lines(&self) -> impl Iterator<Item = (&PoolId, &Line)> {
        self.topology.pools.iter().map(|pool| (&pool.id, &*self.pools[&pool.id].0.line))
    }

    fn in_service(&self, pool: &PoolId) -> impl Iterator<Item = &Arc<Replica>> + Clone {
        in_service(self.pools.get(pool).map_or(&[], |(_, members)| members))
    }

    /// The models and adapters that the pool's engines serve.
    fn models(&self, pool: &PoolId) -> Vec<Arc<Served>> {
        let pool = self.topology.pools.iter().find(|other| other.id == *pool);
        let runs = |served: &&Arc<Served>| pool.is_some_and(|pool| pool.runs(&served.model));
        self.topology.models.iter().filter(runs).cloned().collect()
    }

    /// How many other engines of the replica's pool are ready, and how many it has in all.
    fn others_ready(&self, replica: &Replica) -> (usize, usize) {
        let pool = self.in_service(&replica.pool);
        (pool.clone().filter(|other| other.id != replica.id && other.is_ready()).count(), pool.count())
    }
}

fn in_service(members: &[Member]) -> impl Iterator<Item = &Arc<Replica>> + Clone {
    members.iter().filter(|member| !member.draining).map(|member| &member.replica)
}

impl Engines {
    pub fn new(topology: watch::Receiver<Arc<Topology>>, spill: Spill, bounds: Bounds) -> Self {
        Self {
            table: ArcSwap::from_pointee(Table::build(topology, None, bounds)),
            rebuilding: Mutex::new(()),
            spill,
            bounds,
            prefixes: Prefixes::new(),
            origin: Instant::now(),
            followed_ms: 0.into(),
        }
    }

    fn now_ms(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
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
            self.table.store(Arc::new(Table::build(table.source.clone(), Some(&table), self.bounds)));
        }
        self.table.load()
    }

    pub fn can_serve(&self, pool: &PoolId, model: &Model, endpoint: Endpoint) -> bool {
        self.table().in_service(pool).any(|replica| replica.address_for(model, endpoint).is_some())
    }

    /// A pool that a request would wake counts, or no request could reach a proxy whose pools are all at zero.
    pub fn can_serve_any_model(&self) -> bool {
        let table = self.table();
        let Topology { models, pools } = &*table.topology;
        let has_model = |pool: &&Pool| models.iter().any(|served| pool.runs(&served.model));
        pools.iter().filter(has_model).any(|pool| {
            pool.wake_wait_ms.is_some() || table.in_service(&pool.id).any(|replica| replica.is_ready())
        })
    }

    /// The line that a request must wait in, if the pool is saturated.
    pub fn saturated(&self, pool: &PoolId) -> Option<Arc<Line>> {
        self.table().pools.get(pool).map(|(site, _)| &site.line).filter(|line| line.is_saturated()).cloned()
    }

    /// Takes control's states of the pools, and returns what to tell it of them.
    pub fn follow(&self, states: Vec<PoolState>) -> Vec<PoolLoad> {
        let (table, now_ms) = (self.table(), self.now_ms());
        self.followed_ms.store(now_ms, Relaxed);
        let loads = states.into_iter().filter_map(|state| {
            let (site, members) = table.pools.get(&state.pool)?;
            Some(site.follow(members, state, now_ms))
        });
        loads.collect()
    }

    /// Without control, a proxy goes by its own counts, and queues and sheds nothing.
    fn drop_stale_states(&self) {
        if self.now_ms() >= self.followed_ms.load(Relaxed) + STALE_MS {
            self.table().pools.values().for_each(|(site, members)| site.forget_load(members));
        }
    }

    /// Each call gives the best engine that no earlier call gave.
    pub fn route<'a>(
        &'a self,
        pool: &'a PoolId,
        model: &'a Model,
        sender: Sender<'_>,
        request: &Request,
    ) -> impl FnMut() -> Option<EngineLease> + Send + use<'a> {
        let (affinity, endpoint, tenant) =
            (self.affinity(pool, sender, request), request.endpoint(), sender.tenant);
        let sample = GroupLoad { group: sender.group, body_bytes: request.body_len() as u64, spills: 0 };
        // `tried` allocates only on a retry.
        let (mut last, mut tried) = (None, Vec::new());
        move || {
            tried.extend(last.take());
            let (table, now_ms) = (self.table(), self.now_ms());
            let (site, members) = table.pools.get(pool)?;
            let untried = in_service(members).filter(|replica| !tried.contains(&replica.id));
            let candidates = untried.filter_map(|replica| {
                Some(replica.candidate((replica, replica.address_for(model, endpoint)?), now_ms))
            });
            let most = if site.line.is_saturated() { SATURATED_SPILL_PERCENT } else { u32::MAX };
            let spill = Spill { percent: self.spill.percent.min(most), ..self.spill };
            let choice = rendezvous::choose(affinity, spill, candidates)?;
            if members.len() > 1 && tried.is_empty() {
                site.sample(GroupLoad { spills: choice.spilled.into(), ..sample });
            }
            let (replica, address) = choice.engine;
            last = Some(replica.id);
            Some(EngineLease::new(replica, address, tenant, choice.spilled))
        }
    }

    fn affinity(&self, pool: &PoolId, sender: Sender<'_>, request: &Request) -> Affinity {
        let (table, whole) = (self.table(), Affinity::of(sender.group));
        let Some((site, members)) = table.pools.get(pool).filter(|(_, members)| members.len() > 1) else {
            return whole;
        };
        match site.place(sender.group) {
            None => whole,
            Some(Place::Pinned(engine)) => Affinity { pin: Some(engine), ..whole },
            Some(Place::Spread) => {
                let secret =
                    xxh3_64_with_seed(sender.salt.expose().as_bytes(), xxh3_64(pool.as_str().as_bytes()));
                let engines = in_service(members).count() as u64;
                self.prefixes.visit(secret, &request.prompt_text(), engines, self.now_ms())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use saltgate_core::{catalog::Engine, salt::MasterSecret};

    use super::{standing::Proven, *};
    use crate::relay::Lease;

    fn topology(engines: &[(u16, bool)]) -> Arc<Topology> {
        let engine =
            |&(port, draining): &(u16, bool)| Engine { url: format!("http://127.0.0.1:{port}"), draining };
        let pool = Pool::new("main".parse().unwrap(), engines.iter().map(engine).collect());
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
        let (pool, model) = ("main".parse().unwrap(), crate::request::tests::models::plain_model());
        let body = match endpoint {
            Endpoint::Chat => r#"{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}"#,
            _ => r#"{"model": "m", "prompt": "Hi"}"#,
        };
        let salt =
            MasterSecret::from_text(&MasterSecret::generate()).unwrap().salt(&"group".parse().unwrap(), 1);
        let (sender, request) =
            (Sender { group: 7, salt: &salt, tenant: 0 }, Request::parse(endpoint, body.into()).unwrap());
        let leases = std::iter::from_fn(engines.route(&pool, &model, sender, &request));
        let mut ports: Vec<_> = leases.map(|lease| lease.address().port()).collect();
        assert_eq!(engines.can_serve(&pool, &model, endpoint), !ports.is_empty());
        ports.sort_unstable();
        ports
    }

    #[test]
    fn a_request_can_reach_each_proven_engine_once_and_a_change_counts_at_once() {
        let catalog = watch::Sender::new(topology(&[(1, false), (2, false), (3, false)]));
        let engines = Engines::new(
            catalog.subscribe(),
            Spill { percent: 125, floor: 16 },
            Bounds { places: 1, wait_ms: 1 },
        );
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
