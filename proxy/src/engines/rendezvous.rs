//! Which engine of a pool gets a request.
//!
//! A key ranks the engines by a hash of the pair, the same on every proxy, and goes to the first that has room.
//! So its salted cache blocks gather on few engines, and a change to the pool moves only the keys of the engine
//! that came or went.

use saltgate_core::load::EngineId;

/// The warmth of an engine that is not being eased in.
pub const WARM: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Spill {
    /// Of the pool's mean load. At 100 or more, some engine always has room.
    pub percent: u32,
    pub floor: u32,
}

/// Where a request would like to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affinity {
    pub key: u64,
    /// Ranks the other engines when the first has no room.
    pub spill_key: u64,
    /// Comes before all others.
    pub pin: Option<EngineId>,
}

impl Affinity {
    pub fn of(key: u64) -> Self {
        Self { key, spill_key: key, pin: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate<T> {
    pub engine: T,
    pub id: EngineId,
    pub open_requests: u64,
    /// It is past one of the pool's watermarks.
    pub is_full: bool,
    /// Of `WARM`: the part of its keys, and of its load, that it takes so far.
    pub warmth: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Choice<T> {
    pub engine: T,
    /// A higher-ranked engine was passed over for its load.
    pub spilled: bool,
}

/// Takes time linear in the number of candidates, and allocates nothing.
pub fn choose<T>(
    affinity: Affinity,
    spill: Spill,
    candidates: impl Iterator<Item = Candidate<T>> + Clone,
) -> Option<Choice<T>> {
    // A key stays where it was until a new engine is warm enough for it, and so moves once.
    let rank = |key: u64, candidate: &Candidate<T>| {
        let hash = candidate.id.rank(key);
        (hash % WARM < candidate.warmth, affinity.pin == Some(candidate.id), hash)
    };
    let first = candidates.clone().max_by_key(|candidate| rank(affinity.key, candidate))?;
    let is_under = |candidate: &Candidate<T>, capacity: u64| candidate.open_requests < capacity;
    let floor = |candidate: &Candidate<T>| (u64::from(spill.floor) * candidate.warmth).div_ceil(WARM);
    if first.is_full || !is_under(&first, floor(&first)) {
        let are_all_full = candidates.clone().all(|candidate| candidate.is_full);
        let able = candidates.filter(move |candidate| are_all_full || !candidate.is_full);
        let (warmth, open) =
            able.clone().fold((0, 0), |(warmth, open), c| (warmth + c.warmth, open + c.open_requests));
        let has_room = |candidate: &Candidate<T>| {
            let share = u128::from(open + 1) * u128::from(u64::from(spill.percent) * candidate.warmth);
            is_under(candidate, floor(candidate).max(share.div_ceil((100 * warmth.max(1)).into()) as u64))
        };
        // Other workers change the counts meanwhile, so even this search can come up empty.
        if ((first.is_full && !are_all_full) || !has_room(&first))
            && let Some(next) =
                able.filter(has_room).max_by_key(|candidate| rank(affinity.spill_key, candidate))
        {
            return Some(Choice { engine: next.engine, spilled: true });
        }
    }
    Some(Choice { engine: first.engine, spilled: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPILL: Spill = Spill { percent: 125, floor: 4 };

    fn candidate(engine: usize, open_requests: u64) -> Candidate<usize> {
        let id = EngineId::of(&format!("http://engine-{engine}:8000"));
        Candidate { engine, id, open_requests, is_full: false, warmth: WARM }
    }

    /// Engine `i` has `loads[i]` open requests, or with `None` is out.
    fn pick(key: u64, loads: &[Option<u64>]) -> Option<Choice<usize>> {
        let candidates =
            loads.iter().enumerate().filter_map(|(engine, load)| Some(candidate(engine, (*load)?)));
        choose(Affinity::of(key), SPILL, candidates)
    }

    fn among(affinity: Affinity, candidates: &[Candidate<usize>]) -> usize {
        choose(affinity, SPILL, candidates.iter().copied()).unwrap().engine
    }

    fn ranking(affinity: u64, engines: usize) -> Vec<usize> {
        let mut loads = vec![Some(0); engines];
        std::iter::from_fn(|| {
            pick(affinity, &loads).map(|c| c.engine).inspect(|&engine| loads[engine] = None)
        })
        .collect()
    }

    #[test]
    fn groups_spread_evenly_and_only_a_lost_engines_groups_move() {
        let (all, mut without_third) = ([Some(0); 5], [Some(0); 5]);
        without_third[2] = None;
        let mut groups = [0; 5];
        for affinity in 0..10_000 {
            let home = pick(affinity, &all).unwrap().engine;
            groups[home] += 1;
            assert_eq!(pick(affinity, &without_third).unwrap().engine == home, home != 2);
        }
        assert!(groups.iter().all(|count| (1_800..2_200).contains(count)), "{groups:?}");
    }

    #[test]
    fn one_busy_group_spills_down_its_own_order_and_no_engine_passes_the_bound() {
        for affinity in 0..20 {
            let (order, mut loads, mut reached) = (ranking(affinity, 5), [Some(0); 5], Vec::new());
            for open in 1..=200u64 {
                let Choice { engine, spilled } = pick(affinity, &loads).unwrap();
                assert_eq!(spilled, engine != order[0]);
                assert!(open > 4 || !spilled, "nothing spills under the floor");
                let load = loads[engine].unwrap() + 1;
                loads[engine] = Some(load);
                assert!(load <= open.div_ceil(4).max(4), "125% of a fifth is a quarter");
                if !reached.contains(&engine) {
                    reached.push(engine);
                }
            }
            assert_eq!(reached, order[..4]);
        }
    }

    #[test]
    fn an_evenly_loaded_pool_keeps_every_group_at_home() {
        for affinity in 0..100 {
            assert_eq!(pick(affinity, &[Some(500); 3]), pick(affinity, &[Some(0); 3]));
        }
    }

    #[test]
    fn a_new_engine_takes_its_keys_by_degrees_and_each_moves_once() {
        let mut pool = [0, 1, 2, 3].map(|engine| candidate(engine, 0));
        let mut homes: Vec<_> = (0..8_000).map(|key| among(Affinity::of(key), &pool[..3])).collect();
        for (warmth, expected) in [(32, 250), (128, 1_000), (WARM, 2_000)] {
            pool[3].warmth = warmth;
            for (home, key) in homes.iter_mut().zip(0..) {
                let now = among(Affinity::of(key), &pool);
                assert!(now == *home || now == 3);
                *home = now;
            }
            let moved = homes.iter().filter(|&&home| home == 3).count();
            assert!(moved.abs_diff(expected) < 100, "{moved} at {warmth}");
        }
    }

    #[test]
    fn a_busy_pool_does_not_rush_a_new_engine() {
        let mut pool = [candidate(0, 0), Candidate { warmth: WARM / 10, ..candidate(1, 0) }];
        for key in 0..1_000 {
            pool[among(Affinity::of(key), &pool)].open_requests += 1;
        }
        assert!((1..120).contains(&pool[1].open_requests), "{pool:?}");
    }

    #[test]
    fn a_full_engine_is_passed_over_at_any_load_unless_all_are_full() {
        let mut pool = [0, 1, 2].map(|engine| candidate(engine, 1));
        let order = ranking(7, 3);
        for (full, expected) in [(order[0], order[1]), (order[1], order[2]), (order[2], order[0])] {
            pool[full].is_full = true;
            assert_eq!(among(Affinity::of(7), &pool), expected);
        }
    }

    #[test]
    fn a_pin_comes_first_and_spills_like_any_home() {
        let mut pool = [0, 1, 2].map(|engine| candidate(engine, 0));
        let order = ranking(7, 3);
        let pinned = Affinity { pin: Some(pool[order[2]].id), ..Affinity::of(7) };
        assert_eq!(among(pinned, &pool), order[2]);
        pool[order[2]].open_requests = 10;
        assert_eq!(among(pinned, &pool), order[0]);
    }

    #[test]
    fn one_key_reaches_every_engine_when_its_spills_have_keys_of_their_own() {
        let mut pool: Vec<_> = (0..8).map(|engine| candidate(engine, 0)).collect();
        for spill_key in 0..8_000 {
            let engine = among(Affinity { spill_key, ..Affinity::of(7) }, &pool);
            pool[engine].open_requests += 1;
        }
        assert!(pool.iter().all(|engine| (880..=1_250).contains(&engine.open_requests)), "{pool:?}");
    }

    #[test]
    fn a_lone_engine_takes_any_load_and_an_empty_pool_none() {
        assert_eq!(pick(7, &[None, Some(100_000)]), Some(Choice { engine: 1, spilled: false }));
        assert_eq!(pick(7, &[None]), None);
    }
}
