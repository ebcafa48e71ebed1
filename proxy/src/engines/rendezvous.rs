//! Which engine of a pool gets a request.
//!
//! Each trust group ranks the engines by a hash of the pair, the same on every proxy, and goes to the first
//! that has room. So its salted cache blocks gather on few engines, and a change to the pool moves only the
//! groups of the engine that came or went.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

#[derive(Clone, Copy, Debug)]
pub struct Spill {
    /// Of the pool's mean load. At 100 or more, some engine always has room.
    pub percent: u32,
    pub floor: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate<T> {
    pub engine: T,
    pub seed: u64,
    pub open_requests: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Choice<T> {
    pub engine: T,
    /// A higher-ranked engine was passed over for its load.
    pub spilled: bool,
}

pub fn seed(url: &str) -> u64 {
    xxh3_64(url.as_bytes())
}

/// Takes time linear in the number of candidates, and allocates nothing.
pub fn choose<T>(
    affinity: u64,
    spill: Spill,
    candidates: impl Iterator<Item = Candidate<T>> + Clone,
) -> Option<Choice<T>> {
    let rank = |candidate: &Candidate<T>| xxh3_64_with_seed(&affinity.to_le_bytes(), candidate.seed);
    let first = candidates.clone().max_by_key(rank)?;
    if first.open_requests >= u64::from(spill.floor) {
        let (count, open) =
            candidates.clone().fold((0, 0), |(count, open), c| (count + 1, open + c.open_requests));
        let capacity =
            ((open + 1) * u64::from(spill.percent)).div_ceil(100 * count.max(1)).max(spill.floor.into());
        // Other workers change the counts meanwhile, so even this search can come up empty.
        if first.open_requests >= capacity
            && let Some(next) = candidates.filter(|c| c.open_requests < capacity).max_by_key(rank)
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

    /// Engine `i` has `loads[i]` open requests, or with `None` is out.
    fn pick(affinity: u64, loads: &[Option<u64>]) -> Option<Choice<usize>> {
        let candidates = loads.iter().enumerate().filter_map(|(engine, load)| {
            let seed = seed(&format!("http://engine-{engine}:8000"));
            Some(Candidate { engine, seed, open_requests: (*load)? })
        });
        choose(affinity, SPILL, candidates)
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
    fn a_lone_engine_takes_any_load_and_an_empty_pool_none() {
        assert_eq!(pick(7, &[None, Some(100_000)]), Some(Choice { engine: 1, spilled: false }));
        assert_eq!(pick(7, &[None]), None);
    }
}
