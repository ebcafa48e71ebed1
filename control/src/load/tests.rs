use PoolCondition::*;
use saltgate_core::{
    catalog::{Engine, Watermarks},
    load::TenantLoad,
};

use super::*;

const PROXY: Session = Session { epoch: 1, number: 1 };
const URLS: [&str; 2] = ["http://a:1", "http://b:1"];

struct Bench {
    loads: Loads,
    now_ms: u64,
    /// None for an engine whose scrapes fail.
    gauges: [Option<Gauges>; 2],
    /// Each one's name, priority, service in a round, and open requests.
    tenants: Vec<(&'static str, i32, i64, u64)>,
    state: Option<PoolState>,
    states: u64,
}

fn gauges(waiting: u64, kv_usage: f64) -> Option<Gauges> {
    Some(Gauges { running: 100, waiting, kv_usage, preemptions: 0 })
}

impl Bench {
    fn new(max_replicas: Option<u32>) -> Self {
        let engines = URLS.map(|url| Engine { url: url.into(), draining: false }).into();
        let (watermarks, mut loads) =
            (Watermarks { max_replicas, ..Watermarks::default() }, Loads::default());
        loads.learn(&Item::Pool(Pool { watermarks, ..Pool::new("main".parse().unwrap(), engines) }));
        let mut bench = Self {
            loads,
            now_ms: 0,
            gauges: [gauges(0, 0.1); 2],
            tenants: Vec::new(),
            state: None,
            states: 0,
        };
        assert_eq!(bench.pass(1_000), Normal);
        bench
    }

    fn pass(&mut self, ms: u64) -> PoolCondition {
        for _ in 0..ms / 100 {
            self.now_ms += 100;
            for (target, gauges) in self.loads.targets().iter().zip(self.gauges) {
                let scrape = gauges.map(|gauges| Scrape { gauges, kv_tokens: None, output_tokens: None });
                self.loads.scraped(target, scrape.ok_or("it failed".into()), self.now_ms);
            }
            let Some((_, mut states)) = self.loads.step(&[PROXY], self.now_ms).pop() else { continue };
            (self.state, self.states) = (states.pop(), self.states + 1);
            let tenants = self.tenants.iter().map(|&(name, priority, service, open)| TenantLoad {
                tenant: name.parse().unwrap(),
                weight: 1,
                priority,
                service,
                open,
                waiting: 0,
                shed: 0,
                left: 0,
            });
            let open: u64 = self.tenants.iter().map(|tenant| tenant.3).sum();
            let engines = URLS.map(|url| (EngineId::of(url), open / 2)).into();
            let load = PoolLoad {
                pool: "main".parse().unwrap(),
                engines,
                groups: vec![],
                tenants: tenants.collect(),
                spare: 0.0,
                traffic: Default::default(),
            };
            self.loads.report(PROXY, vec![load], self.now_ms);
        }
        let condition = self.loads.summaries(self.now_ms)["main"].condition;
        assert_eq!(self.state.as_ref().unwrap().terms.is_some(), condition == Saturated);
        condition
    }

    fn show(&mut self, gauges: Option<Gauges>, ms: u64) -> PoolCondition {
        self.gauges = [gauges; 2];
        self.pass(ms)
    }

    fn terms(&self) -> &Terms {
        self.state.as_ref().unwrap().terms.as_ref().unwrap()
    }
}

#[test]
fn a_queue_saturates_only_a_pool_at_its_maximum_and_a_full_cache_any() {
    for (max_replicas, shown, expected) in [
        (None, gauges(8, 0.9), Normal),
        (None, gauges(9, 0.1), Saturated),
        (Some(2), gauges(9, 0.1), Saturated),
        (Some(3), gauges(500, 0.9), Growing),
        (Some(3), gauges(0, 0.91), Saturated),
    ] {
        assert_eq!(Bench::new(max_replicas).show(shown, 100), expected, "{max_replicas:?} {shown:?}");
    }
}

#[test]
fn a_pool_is_let_go_only_after_two_calm_seconds_well_under_both_marks() {
    let mut bench = Bench::new(None);
    bench.show(gauges(0, 0.95), 100);
    assert!(bench.terms().room < 0.0);
    for nearly in [gauges(5, 0.1), gauges(0, 0.81)] {
        assert_eq!(bench.show(gauges(0, 0.1), 1_900), Saturated);
        assert!(bench.terms().room > 0.0);
        assert_eq!(bench.show(nearly, 10_000), Saturated);
    }
    assert_eq!(bench.show(gauges(4, 0.79), 2_000), Normal);
    assert_eq!(bench.show(gauges(8, 0.9), 10_000), Normal);
}

#[test]
fn one_full_engine_is_marked_and_does_not_saturate_its_pool() {
    let mut bench = Bench::new(None);
    bench.gauges[0] = gauges(12, 0.99);
    assert_eq!(bench.pass(100), Normal);
    let engines = bench.state.unwrap().engines;
    assert_eq!(
        Vec::from_iter(engines.iter().map(|engine| (engine.counted, engine.is_full))),
        [(112, true), (100, false)]
    );
}

#[test]
fn old_gauges_hold_a_pool_where_it_is_and_after_five_seconds_let_it_go() {
    let mut bench = Bench::new(None);
    bench.show(gauges(50, 0.5), 100);
    assert_eq!(bench.show(None, 4_900), Saturated);
    assert_eq!(bench.terms().room, 0.0);
    assert_eq!(bench.pass(100), Unmeasured);
    assert_eq!(bench.loads.summaries(bench.now_ms)["main"].engines[URLS[0]], Err("it failed".into()));

    bench.gauges[1] = gauges(9, 0.5);
    assert_eq!(bench.pass(100), Saturated, "the engines that are measured speak for the pool");
}

#[test]
fn tiers_lose_their_passes_from_the_lowest_up_but_not_while_a_heavy_tenant_holds_the_pool() {
    let mut bench = Bench::new(None);
    bench.tenants = vec![("flood", 0, 1_000, 180), ("low", 2, 10, 10), ("middle", 1, 10, 10)];
    bench.show(gauges(0, 0.95), 20_000);
    let over = bench.terms().tenants.iter().filter(|(_, position)| position.is_over);
    assert_eq!(
        (Vec::from_iter(over.map(|(id, _)| id.as_str())), bench.terms().cut_priority),
        (vec!["flood"], None)
    );

    bench.tenants = vec![("flood", 0, 1_000, 20), ("low", 2, 10, 90), ("middle", 1, 10, 90)];
    bench.pass(300);
    for (kv_usage, cut) in [(0.95, Some(2)), (0.95, Some(1)), (0.85, Some(1)), (0.85, Some(2)), (0.85, None)]
    {
        bench.show(gauges(0, kv_usage), 2_000);
        assert_eq!(bench.terms().cut_priority, cut);
    }
}

#[test]
fn an_idle_pool_is_mentioned_twice_a_second() {
    let mut bench = Bench::new(None);
    let before = bench.states;
    bench.pass(10_000);
    assert_eq!(bench.states - before, 20);
}

#[test]
fn a_pool_that_can_grow_is_held_by_its_cache_alone() {
    for (max_replicas, has_room) in [(Some(3), true), (None, false)] {
        let mut bench = Bench::new(max_replicas);
        bench.show(gauges(40, 0.95), 100);
        assert_eq!(bench.show(gauges(40, 0.82), 5_000), Saturated);
        assert_eq!(bench.terms().room > 0.0, has_room);
    }
}

#[test]
fn new_watermarks_count_at_once() {
    let mut bench = Bench::new(None);
    assert_eq!(bench.show(gauges(50, 0.99), 100), Saturated);
    let mut pool = bench.loads.wards["main"].pool.clone();
    pool.watermarks = Watermarks { waiting: 1_000_000, kv_percent: 100, max_replicas: None };
    bench.loads.learn(&Item::Pool(pool));
    assert_eq!(bench.pass(100), Normal);
}
