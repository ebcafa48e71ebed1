//! One seed's story: traffic, changes of terms and faults; then the faults end, and the books are checked.

use std::{collections::BTreeSet, ops::Range};

use rand::{SeedableRng, rngs::SmallRng};
use saltgate_core::{
    admit::{Denial, Needs},
    money::{Money, Price, Prices},
    sync::{LEASE_MS, MAX_DEGRADED_MS},
    time::UnixMs,
};

use super::{
    database::{Database, TENANTS, Terms},
    network::{LATEST_MS, Link, Network, Plant},
    proxy::{Host, ProxyEvent},
    truth::{Fate, Request, Truth},
    world::{Event, World},
};

const TRAFFIC: Range<u64> = 200..22_000;
/// 2027-01-01, 00:00 UTC.
const NEW_MONTH: UnixMs = UnixMs(1_798_761_600_000);

pub fn play(seed: u64, plant: Option<Plant>) -> BTreeSet<&'static str> {
    let mut world = World::new(seed, plant);
    let calm = seed.is_multiple_of(4);
    for _ in 0..if calm { 0 } else { world.pick(1..9) } {
        world.within(TRAFFIC, Event::Fault);
    }
    for _ in 0..world.pick(0..5) {
        world.within(TRAFFIC, Event::Administer);
    }
    for _ in 0..world.pick(15..50) {
        world.within(TRAFFIC, Event::Arrive);
    }
    world.run_for(TRAFFIC.end);
    world.heal(calm);
    world.truth.check_journal(&world.database);
    if calm {
        world.truth.check_refusals(world.origin);
    }
    world.check_nothing_leaked();
    world.reached
}

fn needs(prompt_tokens: u64, fanout: u32, output_tokens: u32, explicit: bool) -> Needs {
    let price = |thousandths: i128| Price::from_picos_per_token(thousandths * 1_000_000_000).unwrap();
    let prices = Prices { input: price(1), output: price(2), cached: price(0) };
    Needs { prompt_tokens, fanout, output_tokens, explicit, prices, flaw: None }
}

impl World {
    fn new(seed: u64, plant: Option<Plant>) -> Self {
        let mut world = Self {
            rng: SmallRng::seed_from_u64(seed),
            now: 0,
            origin: NEW_MONTH,
            grace: Money::ZERO,
            degraded_limit_ms: 0,
            hosts: Vec::new(),
            leader: None,
            network: Network { links: Vec::new(), storm_until: 0, plant },
            database: Database::default(),
            truth: Truth::default(),
            reached: BTreeSet::new(),
            events: Default::default(),
            serial: 0,
            engines_stalled: false,
        };
        // A minute ends in most runs, and a month with it in half of those.
        world.origin.0 -= (world.pick(0..30_000) + 60_000 * world.pick(0..2)) as i64;
        world.grace = Money::from_units(world.pick(1..6) as i64);
        world.degraded_limit_ms = if world.one_in(3) { 4_000 } else { MAX_DEGRADED_MS };
        for _ in TENANTS {
            let terms = world.random_terms();
            world.database.terms.push(terms);
            world.truth.terms.push(vec![(0, terms)]);
            world.truth.confirmed.push(0);
        }
        world.elect();
        for host in 0..world.pick(1..5) as usize {
            let skew_ms = world.pick(0..600_000) as i64 - 300_000;
            world.hosts.push(Host::new(skew_ms));
            world.network.links.push(Link::default());
            world.start_proxy(host);
        }
        world
    }

    /// Most limits are far off, so that grants are large enough to spend and one limit at a time binds.
    fn random_terms(&mut self) -> Terms {
        let mut limit = |tight: Range<u64>| self.pick(tight) * if self.one_in(4) { 1 } else { 50 };
        let (rpm, tpm, streams) = (limit(5..60), limit(2_000..25_000), limit(1..20));
        let [budget, key_limit, credits] =
            [2..20, 1..10, 2..25].map(|units| Money::from_units(limit(units) as i64));
        Terms { rpm, tpm, streams, budget, key_limit, credits }
    }

    fn submit(&mut self, host: usize, tenant: usize, limited_key: bool, needs: Needs, at: u64) {
        let event = ProxyEvent::Request(self.truth.requests.len());
        self.truth.requests.push(Request {
            tenant,
            limited_key,
            needs,
            arrived_at: at,
            decided_at: 0,
            fate: Fate::Undecided,
        });
        self.at(at, Event::Proxy(host, self.hosts[host].life, event));
    }

    pub fn arrive(&mut self) {
        let tenant = self.pick(0..TENANTS.len() as u64) as usize;
        let burst = if self.one_in(60) { 90 } else { self.pick(1..10) };
        for _ in 0..burst {
            let needs =
                needs(self.pick(5..200), self.pick(1..3) as u32, self.pick(5..400) as u32, !self.one_in(3));
            let (host, limited_key) = (self.pick(0..self.hosts.len() as u64) as usize, self.one_in(3));
            let at = self.now + self.pick(0..burst * 4);
            self.submit(host, tenant, limited_key, needs, at);
        }
    }

    pub fn administer(&mut self) {
        let tenant = self.pick(0..TENANTS.len() as u64) as usize;
        let (mut terms, new) = (self.database.terms[tenant], self.random_terms());
        match self.pick(0..7) {
            0 => terms.rpm = new.rpm,
            1 => terms.tpm = new.tpm,
            2 => terms.streams = new.streams,
            3 => terms.budget = new.budget,
            4 => terms.key_limit = new.key_limit,
            5 => terms.credits = new.credits,
            _ => terms = new,
        }
        self.change_terms(tenant, terms);
    }

    pub fn fault(&mut self) {
        let host = self.pick(0..self.hosts.len() as u64) as usize;
        // Brief, or longer than a lease.
        let lasts_ms = if self.one_in(2) { self.pick(10..3_000) } else { self.pick(9_000..14_000) };
        let until = (self.now + lasts_ms).min(TRAFFIC.end);
        match self.pick(0..9) {
            0 | 1 => {
                let lose_disk = self.one_in(4);
                self.kill_proxy(host, lose_disk);
                self.at(until, Event::Start(host));
            }
            2 => self.hosts[host].paused_until = until.max(self.hosts[host].paused_until),
            3 => self.at(self.now, Event::Proxy(host, self.hosts[host].life, ProxyEvent::Stop)),
            4 | 5 => self.network.links[host].cut_until = until,
            6 => self.network.storm_until = until,
            _ => {
                let closing = self.one_in(2);
                self.depose(closing);
                self.at(until, Event::Elect);
            }
        }
    }

    fn heal(&mut self, calm: bool) {
        self.run_for(if calm { 500 } else { LATEST_MS });
        let deadline = self.now + 4 * LEASE_MS;
        let is_quiet =
            |world: &Self| world.is_settled() && world.hosts.iter().all(|host| host.is_up_to_date(world.now));
        let mut quiet_for = 0;
        while quiet_for < 2 {
            assert!(self.now < deadline, "the system has not recovered by {} ms", self.now);
            self.run_for(200);
            quiet_for = if is_quiet(self) { quiet_for + 1 } else { 0 };
        }
    }

    /// Every slot and all the money has come back: with room for three requests, exactly three run.
    fn check_nothing_leaked(&mut self) {
        let (needs, plenty) = (needs(100, 1, 5_000, true), Money::from_units(1_000_000));
        for tenant in 0..TENANTS.len() {
            let spent = self.database.terms[tenant].credits - self.database.funds(tenant).balance;
            let credits = spent + Money::from_picos(3 * needs.money(needs.output_tokens).picos());
            let terms = Terms {
                rpm: 10_000,
                tpm: 10_000_000,
                streams: 3,
                budget: plenty,
                key_limit: plenty,
                credits,
            };
            self.change_terms(tenant, terms);
        }
        self.run_for(100);
        let first = self.truth.requests.len();
        for n in 0..4 * TENANTS.len() {
            self.submit(n % self.hosts.len(), n / 4, n % 2 == 0, needs, self.now);
        }
        self.engines_stalled = true;
        self.run_for(100);
        for probes in self.truth.requests[first..].chunks(4) {
            let whole =
                probes.iter().filter(|probe| probe.admission().is_some_and(|a| a.max_tokens == 5_000));
            let refused = probes.iter().filter(|probe| matches!(probe.fate, Fate::Denied(Denial::Streams)));
            assert_eq!((whole.count(), refused.count()), (3, 1), "something has leaked: {probes:?}");
        }
    }
}
