//! What a proxy keeps of one pool as a whole: control's last word on it, and what control has yet to hear.

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use crossbeam::queue::ArrayQueue;
use foldhash::fast::RandomState;
use saltgate_core::load::{GroupLoad, Place, PoolLoad, PoolState, Traffic};

use super::{Member, waking::Porch};
use crate::fairness::{Bounds, Line};

/// Between two reports. At higher rates these are a sample, which shows the groups' shares as well.
const SAMPLES: usize = 2048;

pub struct Site {
    pub line: Arc<Line>,
    pub porch: Porch,
    places: ArcSwap<HashMap<u64, Place, RandomState>>,
    samples: ArrayQueue<GroupLoad>,
}

impl Site {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self {
            line: Line::new(bounds),
            porch: Porch::default(),
            places: ArcSwap::default(),
            samples: ArrayQueue::new(SAMPLES),
        }
    }

    pub(super) fn place(&self, group: u64) -> Option<Place> {
        self.places.load().get(&group).copied()
    }

    pub(super) fn sample(&self, request: GroupLoad) {
        let _ = self.samples.push(request);
    }

    pub(super) fn follow(&self, members: &[Member], state: PoolState, now_ms: u64) -> PoolLoad {
        let known: HashMap<_, _> = state.engines.iter().map(|engine| (engine.engine, engine)).collect();
        let engines = members.iter().filter_map(|Member { replica, draining }| {
            let open = replica.reconcile(known.get(&replica.id).copied());
            (replica.is_ready() && !draining).then_some((replica.id, open))
        });
        let engines = engines.collect();
        self.places.store(Arc::new(state.places.into_iter().collect()));
        let mut groups = HashMap::<u64, GroupLoad>::new();
        for GroupLoad { group, body_bytes, spills } in std::iter::from_fn(|| self.samples.pop()).take(SAMPLES)
        {
            let sum = groups.entry(group).or_insert(GroupLoad { group, ..GroupLoad::default() });
            (sum.body_bytes, sum.spills) = (sum.body_bytes + body_bytes, sum.spills + spills);
        }
        let (tenants, spare) = self.line.follow(state.terms, now_ms);
        let traffic = Traffic {
            sent: members.iter().map(|member| member.replica.take_sent()).sum(),
            ..self.porch.report()
        };
        PoolLoad {
            pool: state.pool,
            engines,
            groups: groups.into_values().collect(),
            tenants,
            spare,
            traffic,
        }
    }

    /// Groups keep their places, where their caches are.
    pub(super) fn forget_load(&self, members: &[Member]) {
        members.iter().for_each(|member| _ = member.replica.reconcile(None));
        self.line.open();
    }
}
