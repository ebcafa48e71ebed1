use super::*;

const BOUNDS: Replicas = Replicas { min: 2, max: 16 };
const QUIET: Signals = Signals {
    ready: 4,
    waiting: 0.0,
    rate: 0.0,
    capacity: Some(10.0),
    kv_usage: 0.0,
    preemptions: 0,
    is_active: true,
    is_blind: false,
};

/// 220 intervals with 30 requests each, and 100 from the 10th to the 79th. A replica serves 20 in one, and takes 8 to
/// come. Returns the replicas that were ordered, and those that were ready in each interval.
fn burst(mut law: impl FnMut([u32; 2], &Signals) -> [u32; 2]) -> (u32, Vec<u32>) {
    let (mut ready, mut due, mut waiting, mut ordered, mut history) =
        (BOUNDS.min, Vec::new(), 0.0_f64, 0, Vec::new());
    for now in 0..220 {
        let rate = if (10..80).contains(&now) { 100.0 } else { 30.0 };
        waiting = (waiting + rate - f64::from(ready) * 20.0).max(0.0);
        ready += due.extract_if(.., |at| *at == now).count() as u32;
        history.push(ready);
        let [more, fewer] =
            law([ready, due.len() as u32], &Signals { ready, waiting, rate, capacity: Some(20.0), ..QUIET });
        due.extend((0..more).map(|_| now + 8));
        (ready, ordered) = (ready - fewer, ordered + more);
    }
    assert_eq!(waiting, 0.0);
    (ordered, history)
}

#[test]
fn in_a_burst_the_naive_law_oscillates_and_the_damped_one_does_not() {
    let (policy, mut memory) = (Scaling::default(), Memory::default());
    let (ordered, history) = burst(|fleet, signals| naive(&policy, BOUNDS, fleet, signals.waiting));
    assert_eq!(
        (ordered, direction_changes(history.clone()), history[30..80].iter().min()),
        (84, 12, Some(&2))
    );

    let (ordered, history) = burst(|[ready, coming], signals| {
        let (supply, verdict);
        supply = ready + coming;
        (memory, verdict) = decide(&policy, BOUNDS, supply, memory, signals);
        [verdict.replicas.saturating_sub(supply), supply.saturating_sub(verdict.replicas)]
    });
    assert_eq!((ordered, direction_changes(history.clone()), history[219]), (14, 2, 2));
    assert!(history[30..80].iter().all(|&ready| ready >= 5));
}

/// The intervals at which the count changes, from 1, with the new count and the reason.
fn changes(
    bounds: Replicas,
    mut supply: u32,
    signals: impl IntoIterator<Item = Signals>,
) -> Vec<(u32, u32, Reason)> {
    let (mut memory, mut changes) = (Memory::default(), Vec::new());
    for (signals, interval) in signals.into_iter().zip(1..) {
        let verdict;
        (memory, verdict) = decide(&Scaling::default(), bounds, supply, memory, &signals);
        assert_eq!(verdict.reason.is_some(), verdict.replicas != supply);
        supply = verdict.replicas;
        changes.extend(verdict.reason.map(|reason| (interval, supply, reason)));
    }
    changes
}

#[test]
fn the_largest_signal_counts_once_however_long_its_replicas_take() {
    for (signals, expected) in [
        (
            Signals { waiting: 41.0, ..QUIET },
            vec![(1, 6, Reason::Queue), (2, 8, Reason::Queue), (3, 9, Reason::Queue)],
        ),
        (Signals { rate: 33.0, ..QUIET }, vec![(1, 5, Reason::Rate)]),
        (Signals { kv_usage: 0.91, ..QUIET }, vec![(1, 5, Reason::KvPressure)]),
        (Signals { preemptions: 1, ..QUIET }, vec![(1, 5, Reason::Preemptions)]),
        (
            Signals { waiting: 21.0, rate: 41.0, kv_usage: 1.0, preemptions: 9, ..QUIET },
            vec![(1, 6, Reason::Rate)],
        ),
        (Signals { waiting: 21.0, is_blind: true, ..QUIET }, vec![(1, 5, Reason::Queue)]),
        (Signals { waiting: 20.0, kv_usage: 0.9, ..QUIET }, vec![]),
    ] {
        assert_eq!(changes(BOUNDS, 4, [signals; 50]), expected, "{signals:?}");
    }
}

#[test]
fn each_step_down_takes_300_measured_seconds_and_keeps_the_most_that_they_needed() {
    let down = |at, to| (at, to, Reason::Surplus);
    assert_eq!(changes(BOUNDS, 5, [QUIET; 99]), [down(20, 3), down(40, 2)]);
    let with = |tenth| (1..40).map(move |interval| if interval == 10 { tenth } else { QUIET });
    assert_eq!(changes(BOUNDS, 5, with(Signals { waiting: 20.0, ..QUIET })), [down(20, 4)]);
    assert_eq!(changes(BOUNDS, 5, with(Signals { waiting: 25.0, ..QUIET })), [down(30, 3)]);
    assert_eq!(changes(BOUNDS, 5, with(Signals { is_blind: true, ..QUIET })), [down(30, 3)]);
    assert_eq!(changes(BOUNDS, 4, [Signals { kv_usage: 0.5, ..QUIET }; 99]), [down(20, 3)]);
    // Replicas that never come are given up too.
    assert_eq!(changes(BOUNDS, 4, [Signals { ready: 2, ..QUIET }; 99]), [down(20, 2)]);
}

#[test]
fn only_a_pool_that_is_seen_to_be_idle_goes_to_zero_and_a_request_wakes_it() {
    let (bounds, idle) = (Replicas { min: 0, max: 4 }, Signals { is_active: false, ..QUIET });
    let day = [idle; 99].into_iter().chain([QUIET; 99]);
    assert_eq!(changes(bounds, 1, day), [(60, 0, Reason::Idle), (100, 1, Reason::Wake)]);
    assert_eq!(changes(bounds, 3, [Signals { is_blind: true, ..idle }; 999]), []);
    assert_eq!(changes(Replicas { min: 1, ..bounds }, 1, [idle; 999]), []);
    let starting = Signals { ready: 0, ..idle };
    assert_eq!(changes(bounds, 1, [starting; 999]), []);
    assert_eq!(
        changes(bounds, 0, [Signals { waiting: 99.0, is_active: true, ..starting }; 9]),
        [(1, 1, Reason::Wake)]
    );
    assert_eq!(changes(Replicas::fixed(0), 0, [QUIET; 9]), []);
}

#[test]
fn a_step_down_that_is_undone_doubles_the_wait_for_the_next() {
    let signals = (1..200).map(|interval| Signals {
        ready: 2,
        preemptions: [22, 64].contains(&interval).into(),
        ..QUIET
    });
    let steps = Vec::from_iter(changes(BOUNDS, 3, signals).into_iter().map(|(at, to, _)| (at, to)));
    assert_eq!(steps, [(20, 2), (22, 3), (62, 2), (64, 3), (144, 2)]);
}
