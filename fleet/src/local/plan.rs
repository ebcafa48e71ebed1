//! Which of one pool's replicas are to start and which to leave, as a function of what is wanted and what is seen.

#[derive(Clone, Copy)]
pub struct Wanted {
    pub replicas: usize,
    pub gpus_each: usize,
    /// Whether ordinary tenants depend on the pool, so that it must not be left with no engine.
    pub is_public: bool,
}

/// A replica that is not leaving.
#[derive(Clone, Copy)]
pub struct Seen {
    /// Whether it was started for the launch that is wanted now.
    pub is_current: bool,
    /// Whether its engine answers, under the model's name.
    pub is_up: bool,
    /// Whether every proxy routes to it.
    pub is_ready: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub start: usize,
    /// Indexes of those seen.
    pub leave: Vec<usize>,
    /// More are needed, and no GPUs are free or about to be.
    pub is_stalled: bool,
}

/// An outdated replica leaves once a current one has taken its place. Only where no GPUs are free does it go first,
/// and then never as the last of a public pool.
pub fn plan(wanted: Wanted, seen: &[Seen], leaving: usize, free_gpus: usize) -> Plan {
    let indexes =
        |is_current| Vec::from_iter((0..seen.len()).filter(|&index| seen[index].is_current == is_current));
    let (mut current, mut outdated) = (indexes(true), indexes(false));
    current.sort_by_key(|&index| (!seen[index].is_ready, !seen[index].is_up));
    outdated.sort_by_key(|&index| (!seen[index].is_up, !seen[index].is_ready));

    let mut leave = current.split_off(wanted.replicas.min(current.len()));
    let ready = current.iter().filter(|&&index| seen[index].is_ready).count();
    let stand_ins = outdated.iter().filter(|&&index| seen[index].is_up).count().min(wanted.replicas - ready);
    leave.append(&mut outdated.split_off(stand_ins));

    let missing = wanted.replicas - current.len();
    let with_surge = (wanted.replicas + 1).saturating_sub(current.len() + outdated.len());
    let start = missing.min(with_surge).min(free_gpus.checked_div(wanted.gpus_each).unwrap_or(usize::MAX));
    let is_stuck = missing > 0
        && start == 0
        && leaving == 0
        && leave.is_empty()
        && (ready == current.len() || outdated.is_empty());
    let others_serve = ready > 0 || outdated.iter().rev().skip(1).any(|&index| seen[index].is_ready);
    let makes_way = outdated.pop().filter(|_| is_stuck && (others_serve || !wanted.is_public));
    leave.extend(makes_way);
    Plan { start, leave, is_stalled: is_stuck && makes_way.is_none() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Seen = Seen { is_current: false, is_up: true, is_ready: true };
    const NEW: Seen = Seen { is_current: true, ..OLD };
    const STARTING: Seen = Seen { is_current: true, is_up: false, is_ready: false };

    /// Runs until nothing changes. A start and a leave each take a round. Returns the fewest that were ready, the
    /// most that ran, and whether it stalled.
    fn roll(wanted: Wanted, mut seen: Vec<Seen>, gpus: usize) -> (Vec<Seen>, usize, usize, bool) {
        let (mut fewest, mut most, mut leaving) = (usize::MAX, 0, 0);
        loop {
            let Plan { start, leave, is_stalled } =
                plan(wanted, &seen, leaving, gpus - (seen.len() + leaving) * wanted.gpus_each);
            let is_over =
                start == 0 && leave.is_empty() && leaving == 0 && seen.iter().all(|one| one.is_ready);
            seen = Vec::from_iter(
                (0..seen.len()).filter(|index| !leave.contains(index)).map(|index| seen[index]),
            );
            (fewest, most) =
                (fewest.min(seen.iter().filter(|one| one.is_ready).count()), most.max(seen.len() + start));
            if is_over {
                return (seen, fewest, most, is_stalled);
            }
            seen.iter_mut().filter(|one| one.is_current).for_each(|one| *one = NEW);
            seen.extend(vec![STARTING; start]);
            leaving = leave.len();
        }
    }

    #[test]
    fn a_rollout_keeps_as_many_ready_as_the_gpus_allow() {
        for (replicas, gpus, is_public, expected) in [
            (3, 8, true, (3, 3, 4, false)),
            (3, 6, true, (3, 2, 3, false)),
            (1, 2, false, (1, 0, 1, false)),
            (1, 2, true, (0, 1, 1, true)),
        ] {
            let (seen, fewest, most, is_stalled) =
                roll(Wanted { replicas, gpus_each: 2, is_public }, vec![OLD; replicas], gpus);
            let current = seen.iter().filter(|one| one.is_current).count();
            assert_eq!((current, fewest, most, is_stalled), expected, "{replicas} on {gpus}");
        }
    }

    #[test]
    fn a_pool_grows_only_onto_free_gpus_and_shrinks_by_its_least_useful() {
        let wanted = |replicas| Wanted { replicas, gpus_each: 4, is_public: true };
        assert_eq!(plan(wanted(3), &[], 0, 9), Plan { start: 2, ..Plan::default() });
        assert_eq!(plan(wanted(3), &[NEW, STARTING], 0, 1), Plan { is_stalled: true, ..Plan::default() });
        assert_eq!(plan(wanted(1), &[STARTING, NEW], 0, 0).leave, [0]);
        assert_eq!(plan(wanted(0), &[OLD, NEW], 0, 0).leave, [1, 0]);
    }
}
