//! Which trust groups of a pool should not simply go to their first engine.
//!
//! A hash spreads many small groups evenly, and a few dozen middling ones badly. Splitting those would cost each
//! its shared prefixes, so they are moved whole. Only a group too large for one engine is split.

use std::collections::HashMap;

use saltgate_core::load::{EngineId, GroupLoad, Place};

const REVIEW_EVERY_MS: u64 = 250;
const HALF_LIFE_MS: f64 = 600_000.0;
/// A busy pool remembers no more than this for each engine: some twenty times an H100's cache.
const WINDOW_BYTES: f64 = (32 << 20) as f64;
/// A group is spread from this part of one engine's share, and until it has fallen to `GATHER_AT`.
const SPREAD_AT: f64 = 0.7;
const GATHER_AT: f64 = 0.5;
/// Short of both of these, one engine serves a group well, however large its part of a quiet pool.
const SPREAD_BYTES: f64 = (2 << 20) as f64;
const SPREAD_SPILLS: f64 = 16.0;
/// An engine gives up a group above this multiple of the mean, once it has had enough to turn its cache over.
const MOVE_AT: f64 = 1.12;
const MOVE_BYTES: f64 = (4 << 20) as f64;
const MAX_PINS: usize = 512;
/// Beyond these the smallest are forgotten. Their number evens them out.
const MAX_GROUPS: usize = 4096;
const FORGET_BYTES: f64 = 64.0;

#[derive(Default)]
struct Group {
    bytes: f64,
    spills: f64,
    place: Option<Place>,
    /// Where the hash puts it, among `Placement::engines`.
    first: Option<EngineId>,
}

#[derive(Default)]
pub struct Placement {
    groups: HashMap<u64, Group>,
    /// Of all groups, the forgotten ones too.
    bytes: f64,
    engines: Vec<EngineId>,
    places: Vec<(u64, Place)>,
    reviewed_ms: u64,
}

impl Placement {
    pub fn count(&mut self, loads: &[GroupLoad]) {
        for load in loads {
            let group = self.groups.entry(load.group).or_default();
            (group.bytes, group.spills) =
                (group.bytes + load.body_bytes as f64, group.spills + load.spills as f64);
            self.bytes += load.body_bytes as f64;
        }
    }

    pub fn step(&mut self, engines: &[EngineId], now_ms: u64) -> Vec<(u64, Place)> {
        if now_ms >= self.reviewed_ms + REVIEW_EVERY_MS {
            self.fade(engines.len(), now_ms);
            if engines.len() > 1 {
                self.review(engines);
            }
            self.places = self.groups.iter().filter_map(|(&id, group)| Some((id, group.place?))).collect();
            self.places.sort_unstable_by_key(|&(id, _)| id);
        }
        self.places.clone()
    }

    fn fade(&mut self, engines: usize, now_ms: u64) {
        let elapsed_ms = now_ms - std::mem::replace(&mut self.reviewed_ms, now_ms);
        let fading = 0.5_f64
            .powf(elapsed_ms as f64 / HALF_LIFE_MS)
            .min(WINDOW_BYTES * engines.max(1) as f64 / self.bytes);
        let mut least = FORGET_BYTES;
        if self.groups.len() > MAX_GROUPS {
            let mut sizes: Vec<_> = self.groups.values().map(|group| group.bytes).collect();
            least = least.max(*sizes.select_nth_unstable_by(MAX_GROUPS, |a, b| b.total_cmp(a)).1);
        }
        self.bytes *= fading;
        self.groups.retain(|_, group| {
            let is_kept = group.bytes > least;
            (group.bytes, group.spills) = (group.bytes * fading, group.spills * fading);
            is_kept
        });
    }

    fn review(&mut self, engines: &[EngineId]) {
        let (mean, has_changed) = (self.bytes / engines.len() as f64, self.engines != engines);
        engines.clone_into(&mut self.engines);
        for (&id, group) in &mut self.groups {
            if has_changed || group.first.is_none() {
                group.first = engines.iter().copied().max_by_key(|engine| engine.rank(id));
            }
            let (share, least) = match group.place {
                Some(Place::Spread) => (GATHER_AT, 0.5),
                _ => (SPREAD_AT, 1.0),
            };
            let is_heavy = group.bytes >= least * SPREAD_BYTES || group.spills >= least * SPREAD_SPILLS;
            group.place = match group.place {
                _ if is_heavy && group.bytes >= share * mean => Some(Place::Spread),
                Some(Place::Pinned(engine)) if engines.contains(&engine) && group.first != Some(engine) => {
                    group.place
                }
                _ => None,
            };
        }
        self.move_one(mean);
    }

    /// From the busiest engine to the idlest, the group that best evens out the two.
    fn move_one(&mut self, mean: f64) -> Option<()> {
        let mut loads: HashMap<_, _> = self.engines.iter().map(|&engine| (engine, 0.0)).collect();
        for group in self.groups.values() {
            if let Some(load) = group.home().and_then(|home| loads.get_mut(&home)) {
                *load += group.bytes;
            }
        }
        let evenly = mean - loads.values().sum::<f64>() / loads.len() as f64;
        let by_load = |a: &&EngineId, b: &&EngineId| loads[*a].total_cmp(&loads[*b]);
        let (&from, &to) = (self.engines.iter().max_by(by_load)?, self.engines.iter().min_by(by_load)?);
        let pins = self.groups.values().filter(|group| matches!(group.place, Some(Place::Pinned(_)))).count();
        if evenly + loads[&from] < MOVE_BYTES.max(MOVE_AT * mean) {
            return None;
        }
        let gap = loads[&from] - loads[&to];
        let movable = self.groups.values_mut().filter(|group| {
            let is_worth_a_miss = (0.01 * gap..0.75 * gap).contains(&group.bytes);
            group.home() == Some(from) && is_worth_a_miss && (pins < MAX_PINS || group.place.is_some())
        });
        let misfit = |group: &Group| (group.bytes - gap / 2.0).abs();
        movable.min_by(|a, b| misfit(a).total_cmp(&misfit(b)))?.place = Some(Place::Pinned(to));
        Some(())
    }
}

impl Group {
    fn home(&self) -> Option<EngineId> {
        match self.place {
            Some(Place::Spread) => None,
            Some(Place::Pinned(engine)) => Some(engine),
            None => self.first,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn engines(count: usize) -> Vec<EngineId> {
        (0..count).map(|number| EngineId::of(&format!("http://engine-{number}:8000"))).collect()
    }

    /// Group `i` sends `sizes[i]` at once, and the pool is then reviewed for a while.
    fn settle(placement: &mut Placement, engines: &[EngineId], sizes: &[u64]) -> HashMap<u64, Place> {
        let loads =
            sizes.iter().zip(0..).map(|(&body_bytes, group)| GroupLoad { group, body_bytes, spills: 0 });
        placement.count(&loads.collect::<Vec<_>>());
        let rounds = (0..100).map(|_| placement.step(engines, placement.reviewed_ms + REVIEW_EVERY_MS));
        let rounds: Vec<_> = rounds.collect();
        assert_eq!(rounds[90], rounds[99], "groups keep moving");
        rounds[99].iter().copied().collect()
    }

    #[test]
    fn a_quiet_pool_moves_nothing() {
        assert_eq!(settle(&mut Placement::default(), &engines(8), &[MIB, MIB / 2, MIB / 2]), HashMap::new());
    }

    #[test]
    fn only_a_group_too_large_for_one_engine_is_spread_and_only_while_it_is() {
        let (mut placement, engines) = (Placement::default(), engines(4));
        let places = settle(&mut placement, &engines, &[40 * MIB, 3 * MIB]);
        assert_eq!((places.get(&0), places.get(&1)), (Some(&Place::Spread), None));
        placement.step(&engines, 10 * HALF_LIFE_MS as u64);
        assert_eq!(settle(&mut placement, &engines, &[]), HashMap::new());

        placement.count(&[GroupLoad { group: 9, body_bytes: 100_000, spills: 20 }]);
        assert_eq!(settle(&mut placement, &engines, &[]), HashMap::from([(9, Place::Spread)]));
    }

    #[test]
    fn a_few_middling_groups_are_moved_until_the_engines_are_even() {
        let (mut placement, engines) = (Placement::default(), engines(8));
        let busiest = |places: &HashMap<u64, Place>| {
            let home = |group: u64| match places.get(&group) {
                Some(Place::Pinned(engine)) => *engine,
                _ => *engines.iter().max_by_key(|engine| engine.rank(group)).unwrap(),
            };
            engines
                .iter()
                .map(|&engine| (0..40).filter(|&group| home(group) == engine).count())
                .max()
                .unwrap()
        };
        let places = settle(&mut placement, &engines, &[4 * MIB; 40]);
        assert!(busiest(&HashMap::new()) >= 7);
        assert_eq!(busiest(&places), 5);
        assert!(places.len() <= 10 && !places.values().any(|place| *place == Place::Spread), "{places:?}");

        let Some(&Place::Pinned(lost)) = places.values().next() else { panic!() };
        let rest: Vec<_> = engines.iter().copied().filter(|&engine| engine != lost).collect();
        assert!(!settle(&mut placement, &rest, &[]).values().any(|place| *place == Place::Pinned(lost)));
    }

    #[test]
    fn the_number_of_groups_in_memory_is_bounded() {
        let mut placement = Placement::default();
        settle(&mut placement, &engines(2), &(1_000..11_000).collect::<Vec<_>>());
        assert_eq!(placement.groups.len(), MAX_GROUPS);
    }
}
