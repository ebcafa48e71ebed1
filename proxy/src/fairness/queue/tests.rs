use saltgate_core::catalog::Limits;

use super::*;

const BOUNDS: Bounds = Bounds { places: 40, wait_ms: 2_000 };
const OVER: Position = Position { lead: 0.0, is_over: true, is_owed: false };

struct Bench {
    queue: Queue<&'static str>,
    open: Vec<Grant>,
}

/// The tenant `gold` has weight 2 and priority 1, and all others weight 1 and priority 2.
fn tenant(name: &str) -> Tenant {
    let (weight, priority) = if name == "gold" { (2, 1) } else { (1, 2) };
    Tenant { priority, weight, ..Tenant::new(name.parse().unwrap(), Limits::SMALLEST) }
}

fn size(prompt_tokens: i64) -> Size {
    Size { prompt_tokens, unseen_choices: 0 }
}

fn terms(passes: u64, positions: &[(&str, Position)]) -> Terms {
    let tenants = positions.iter().map(|(name, position)| (name.parse().unwrap(), *position)).collect();
    Terms { passes, tenants, ..Terms::default() }
}

impl Bench {
    fn new(terms: Terms) -> Self {
        let mut queue = Queue::new(BOUNDS);
        queue.follow(Some(terms), 0);
        Self { queue, open: Vec::new() }
    }

    fn join(&mut self, name: &'static str, cost: i64, requests: usize) -> u64 {
        (0..requests).fold(0, |_, _| self.queue.join(&tenant(name), size(cost), name))
    }

    /// Who was sent, and who was shed.
    fn decided(&mut self) -> (Vec<&'static str>, Vec<&'static str>) {
        let (sent, shed): (Vec<_>, Vec<_>) =
            self.queue.take_decided().into_iter().partition(|(_, grant)| grant.is_some());
        let names =
            (sent.iter().map(|(name, _)| *name).collect(), shed.iter().map(|(name, _)| *name).collect());
        self.open.extend(sent.into_iter().filter_map(|(_, grant)| grant));
        names
    }

    fn release(&mut self, places: usize) -> Vec<&'static str> {
        (0..places).for_each(|_| self.queue.release());
        self.decided().0
    }
}

#[test]
fn the_tenant_with_the_least_service_for_its_weight_goes_next() {
    let mut bench = Bench::new(terms(0, &[]));
    for (name, cost) in [("large", 300), ("small", 100), ("gold", 200)] {
        bench.join(name, cost, 10);
    }
    assert_eq!(bench.decided(), (vec![], vec![]));
    assert_eq!(bench.release(8), ["large", "small", "gold", "small", "gold", "small", "gold", "large"]);
    // Output counts as it comes.
    bench.open[1].charge(1_000);
    assert_eq!(bench.release(4), ["gold", "gold", "gold", "large"]);
}

#[test]
fn service_on_other_proxies_counts_and_their_waiters_are_waited_for() {
    let positions =
        [("ahead", Position { lead: 250.0, ..OVER }), ("far-ahead", Position { lead: 301.0, ..OVER })];
    let mut bench = Bench::new(Terms { horizon: Some(300.0), ..terms(0, &positions) });
    for (name, requests) in [("far-ahead", 2), ("ahead", 1), ("behind", 4)] {
        bench.join(name, 100, requests);
    }
    assert_eq!(bench.release(8), ["behind", "behind", "behind", "ahead", "behind"]);
    let (loads, spare) = bench.queue.follow(Some(terms(0, &[])), 100);
    let mut loads: Vec<_> =
        loads.iter().map(|load| (load.tenant.as_str(), load.service, load.open, load.waiting)).collect();
    loads.sort_unstable();
    assert_eq!(
        (loads, spare),
        (vec![("ahead", 100, 1, 0), ("behind", 400, 4, 0), ("far-ahead", 0, 0, 2)], 3.0)
    );
}

#[test]
fn a_tenant_that_is_owed_its_reservation_goes_first_whatever_its_lead() {
    let owed = Position { lead: 9e9, is_owed: true, ..OVER };
    let mut bench = Bench::new(Terms { horizon: Some(10.0), ..terms(0, &[("holder", owed)]) });
    bench.join("other", 1, 2);
    bench.join("holder", 1, 2);
    assert_eq!(bench.release(3), ["holder", "holder", "other"]);
}

#[test]
fn only_tenants_within_their_share_and_above_the_cut_pass_and_none_takes_every_pass() {
    let mut bench = Bench::new(terms(4, &[("flood", OVER)]));
    for (name, requests) in [("flood", 1), ("new-flood", 20), ("quiet", 1)] {
        bench.join(name, 1, requests);
    }
    assert_eq!(bench.decided().0, ["new-flood", "new-flood", "quiet"]);
    assert!(bench.release(3).is_empty(), "the passes are paid for first");

    let owed = Position { is_owed: true, ..OVER };
    let mut bench = Bench::new(Terms { cut_priority: Some(2), ..terms(9, &[("holder", owed)]) });
    ["quiet", "gold", "holder"].into_iter().for_each(|name| _ = bench.join(name, 1, 1));
    assert_eq!(bench.decided().0, ["gold", "holder"]);
}

#[test]
fn a_full_queue_sheds_whoever_has_most_of_it_and_then_the_lowest_tier() {
    let mut bench = Bench::new(terms(0, &[]));
    bench.join("flood", 1, 45);
    assert_eq!(bench.decided().1, ["flood"; 5]);
    bench.join("gold", 1, 40);
    assert_eq!(bench.queue.totals().waiting, 40);
    let shed = bench.decided().1;
    assert_eq!(shed.iter().filter(|name| **name == "flood").count(), 27, "the places divide 1 to 2");

    let mut queue = Queue::new(Bounds { places: 2, ..BOUNDS });
    queue.follow(Some(terms(0, &[("heavy", OVER)])), 0);
    ["heavy", "plain", "gold", "gold"]
        .into_iter()
        .for_each(|name| _ = queue.join(&tenant(name), size(1), name));
    assert_eq!(Vec::from_iter(queue.take_decided().into_iter().map(|(name, _)| name)), ["heavy", "plain"]);
}

#[test]
fn a_queue_that_drains_slowly_is_kept_short() {
    let mut queue = Queue::new(Bounds { places: 1_000, ..BOUNDS });
    (0..100).for_each(|round| drop(queue.follow(Some(terms(0, &[])), round * 100)));
    (0..100).for_each(|_| _ = queue.join(&tenant("flood"), size(1), ()));
    assert_eq!(queue.totals(), Totals { waiting: 32, shed: 68, ..Totals::default() });
}

#[test]
fn fractions_of_room_add_up_and_whole_places_are_not_saved() {
    let mut bench = Bench::new(Terms { room: 50.0, ..terms(0, &[]) });
    bench.queue.follow(Some(terms(0, &[])), 0);
    bench.join("flood", 1, 10);
    (1..=8).for_each(|round| drop(bench.queue.follow(Some(Terms { room: 0.25, ..terms(0, &[]) }), round)));
    assert_eq!(bench.decided().0.len(), 3);
}

#[test]
fn one_who_leaves_is_counted_once_and_the_end_of_saturation_lets_all_others_go() {
    let mut bench = Bench::new(terms(0, &[]));
    let (id, number) = (tenant("a").id, bench.join("a", 7, 1));
    bench.join("a", 7, 2);
    [Exit::Left, Exit::Shed].into_iter().for_each(|exit| bench.queue.leave(&id, number, exit));
    let (loads, _) = bench.queue.follow(None, 100);
    assert_eq!((loads[0].left, loads[0].shed, loads[0].service), (1, 0, 0));
    assert_eq!(bench.decided(), (vec!["a", "a"], vec![]));
    bench.open.clear();
    assert_eq!(bench.queue.follow(None, 200).0[0].service, 14);
    assert!(bench.queue.follow(None, 300).0.is_empty() && bench.queue.parties.is_empty());
}

#[test]
fn a_paced_pool_gets_few_prompts_at_a_time_and_a_pass_does_not_wait_for_them() {
    let mut bench =
        Bench::new(Terms { room: 50.0, pace_tokens: Some(1_000.0), ..terms(2, &[("flood", OVER)]) });
    bench.join("flood", 600, 5);
    bench.join("quiet", 100, 1);
    assert_eq!(bench.decided().0, ["flood", "flood", "quiet"]);
    bench.queue.begin(&mut bench.open[0]);
    assert_eq!(bench.decided().0, ["flood"]);
    assert_eq!(bench.queue.follow(Some(terms(0, &[])), 100).1, 0.0, "room that pacing left is not spare");
}

#[test]
fn pacing_holds_up_no_reservation_and_nobody_for_long() {
    let owed = Position { is_owed: true, ..OVER };
    let paced = || Terms { room: 50.0, pace_tokens: Some(1_000.0), ..terms(0, &[("holder", owed)]) };
    let mut bench = Bench::new(paced());
    ["slow", "other", "holder"].into_iter().for_each(|name| _ = bench.join(name, 5_000, 1));
    assert_eq!(bench.decided().0, ["slow", "holder"]);
    for (now_ms, sent) in [(499, vec![]), (500, vec!["other"])] {
        bench.queue.follow(Some(paced()), now_ms);
        assert_eq!(bench.decided().0, sent);
    }
    bench.join("other", 1, 1);
    bench.queue.begin(&mut bench.open[0]);
    assert!(bench.decided().0.is_empty(), "a prompt is taken off the count once");
}

#[test]
fn a_reply_that_is_not_streamed_counts_while_it_runs_and_is_corrected_only_if_it_ends() {
    let running = || Some(Terms { room: 9.0, tokens_per_second: 25.0, ..terms(0, &[]) });
    let mut bench = Bench::new(running().unwrap());
    (0..2)
        .for_each(|_| _ = bench.queue.join(&tenant("a"), Size { prompt_tokens: 10, unseen_choices: 3 }, "a"));
    bench.decided();
    let report =
        |bench: &mut Bench, now_ms| bench.queue.follow(running(), now_ms).0.pop().map(|load| load.service);
    assert_eq!(
        [1_000, 2_000].map(|now_ms| report(&mut bench, now_ms)),
        [Some(2 * (10 + 150)), Some(2 * 150)]
    );
    bench.open[0].charge(300);
    bench.open.clear();
    assert_eq!([3_000, 4_000].map(|now_ms| report(&mut bench, now_ms)), [Some(300 - 310), None]);
}

#[test]
fn a_tenant_that_is_owed_keeps_half_of_a_full_queue_against_any_crowd() {
    let mut bench = Bench::new(terms(0, &[("holder", Position { is_owed: true, ..OVER })]));
    bench.join("holder", 1, 20);
    ["a", "b", "c", "d"].into_iter().for_each(|name| _ = bench.join(name, 1, 20));
    assert!(!bench.decided().1.contains(&"holder"));
    bench.join("holder", 1, 20);
    assert_eq!(bench.decided().1.iter().filter(|name| **name == "holder").count(), 16);
}

#[test]
fn passes_come_back_at_half_the_rate_at_which_requests_end_and_slowly_by_themselves() {
    let full = || Terms { room: -100.0, ..terms(2, &[]) };
    let mut bench = Bench::new(full());
    ["a", "b", "c", "d", "e"].into_iter().for_each(|name| _ = bench.join(name, 1, 1));
    assert_eq!([bench.release(1), bench.release(1)], [vec!["a", "b"], vec!["c"]]);
    for (now_ms, sent) in [(2_000, vec![]), (2_600, vec!["d"])] {
        bench.queue.follow(Some(full()), now_ms);
        assert_eq!(bench.decided().0, sent);
    }
}
