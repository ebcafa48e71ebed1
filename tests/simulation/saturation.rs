//! Saturated pools on virtual time: control's load machine, two proxies' queues, and engines on the simulated H100.

mod pool;

use saltgate_core::catalog::Reservation;

use self::pool::{Client, Outcome, Run};

/// What the two engines can take of usual requests, in a second.
const CAPACITY: f64 = 46.0;

fn flood() -> Client {
    Client::new("flood", 10.0 * CAPACITY)
}

fn share(outcomes: &[Outcome], index: usize) -> f64 {
    outcomes[index].service / outcomes.iter().map(|outcome| outcome.service).sum::<f64>()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, within: f64) {
    assert!((value / expected - 1.0).abs() <= within, "{value} is not within {within} of {expected}");
}

#[test]
fn below_saturation_nothing_waits() {
    let outcomes = Run::of([Client::new("busy", 0.7 * CAPACITY)]).play();
    assert!(outcomes[0].served > 1_000);
    assert_eq!((outcomes[0].shed, outcomes[0].waited), (0, 0));
}

#[test]
fn a_flood_costs_a_quiet_tenant_no_request_and_the_pool_no_throughput() {
    let peak = Run { is_watched: false, ..Run::of([Client::new("steady", 1.1 * CAPACITY)]) }.play();
    let quiet = Client::new("quiet", 0.1 * CAPACITY);
    let alone = Run::of([quiet.clone()]).play();
    let outcomes = Run::of([quiet, flood()]).play();
    assert_eq!(outcomes[0].shed, 0);
    assert!(outcomes[1].shed > 8 * outcomes[1].served);
    assert!(outcomes[0].service + outcomes[1].service > 0.9 * peak[0].service);
    assert!(outcomes[0].ttft_ms(0.99) < 2.5 * alone[0].ttft_ms(0.99));
}

#[test]
fn pacing_for_a_quiet_tenant_gives_way_where_it_would_idle_the_engines() {
    for (prompt, output, rate) in
        [(4_000.0, 10.0, 200.0), (4_000.0, 60.0, 200.0), (300.0, 20.0, 900.0), (300.0, 400.0, 400.0)]
    {
        let flood = Client { prompt, output, ..Client::new("flood", rate) };
        let peak = Run { is_watched: false, ..Run::of([flood.clone()]) }.play();
        let outcomes = Run::of([Client::new("quiet", 1.0), flood]).play();
        assert_eq!(outcomes[0].shed, 0);
        assert!(outcomes[0].service + outcomes[1].service > 0.85 * peak[0].service, "{prompt} and {output}");
    }
}

#[test]
fn backlogged_tenants_are_served_by_weight_whatever_their_sizes_and_proxies() {
    for ([light, heavy], [first, second], is_stream) in [
        ([1, 1], [0..2, 0..2], true),
        ([1, 1], [0..2, 0..2], false),
        ([1, 2], [0..1, 1..2], true),
        ([1, 4], [0..2, 1..2], true),
        ([100, 400], [0..1, 1..2], false),
    ] {
        let small = Client {
            prompt: 200.0,
            output: 40.0,
            proxies: first,
            weight: light,
            ..Client::new("small", 400.0)
        };
        let large = Client {
            prompt: 4_000.0,
            output: 400.0,
            proxies: second,
            weight: heavy,
            is_stream,
            ..Client::new("large", 40.0)
        };
        let outcomes = Run::of([small, large]).play();
        assert!(outcomes.iter().all(|outcome| outcome.shed > 0));
        assert_near(outcomes[1].service / outcomes[0].service, (heavy / light).into(), 0.1);
    }
}

#[test]
fn a_reservation_holds_against_many_and_is_lent_while_idle() {
    let reservations =
        vec![Reservation { tenant: "holder".parse().unwrap(), percent: 60, cache_permille: 0 }];
    let others = ["a", "b", "c"].map(|name| Client::new(name, 3.0 * CAPACITY));
    let run = |holder: Client| {
        Run { reservations: reservations.clone(), ..Run::of([&[holder], &others[..]].concat()) }.play()
    };
    let total = |outcomes: &[Outcome]| outcomes.iter().map(|outcome| outcome.service).sum::<f64>();

    let (busy, idle) = (
        run(Client { proxies: 0..1, ..Client::new("holder", 2.0 * CAPACITY) }),
        run(Client::new("holder", 0.5)),
    );
    assert_near(share(&busy, 0), 0.6, 0.05);
    assert_near(total(&idle), total(&busy), 0.1);
    let within = run(Client::new("holder", 0.45 * CAPACITY));
    assert_eq!(within[0].shed, 0, "a tenant within its reservation loses nothing");
}

#[test]
fn a_reservation_holds_against_a_crowd_of_tenants_that_are_each_within_their_share() {
    let reservations =
        vec![Reservation { tenant: "holder".parse().unwrap(), percent: 50, cache_permille: 0 }];
    let crowd = (0..300).map(|number| Client::new(format!("small-{number}").leak(), 0.01 * CAPACITY));
    let clients = Vec::from_iter([Client::new("holder", CAPACITY)].into_iter().chain(crowd));
    assert_near(share(&Run { reservations, ..Run::of(clients) }.play(), 0), 0.5, 0.1);
}

#[test]
fn an_active_reservation_keeps_room_in_the_cache() {
    let kv_usage = |cache_permille| {
        let reservations =
            vec![Reservation { tenant: "holder".parse().unwrap(), percent: 10, cache_permille }];
        Run { reservations, ..Run::of([Client::new("holder", 2.0 * CAPACITY), flood()]) }.play()[0].kv_usage
    };
    assert_near(kv_usage(0), 0.87, 0.06);
    assert_near(kv_usage(300), 0.87 * 0.7, 0.06);
}

#[test]
fn an_engine_that_runs_few_at_once_is_kept_busy_with_a_short_queue() {
    let run =
        |clients: &[Client], is_watched| Run { max_num_seqs: 16, is_watched, ..Run::of(clients) }.play();
    let peak = run(&[Client::new("steady", CAPACITY)], false);
    let outcomes = run(&[Client::new("quiet", 1.0), flood()], true);
    assert!(outcomes[0].service + outcomes[1].service > 0.9 * peak[0].service);
    assert_eq!(outcomes[0].shed, 0);
    assert!(outcomes[0].ttft_ms(0.9) < 1_000.0);
}
