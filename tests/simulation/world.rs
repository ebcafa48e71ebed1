//! Virtual time, and everything that lives in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use rand::{Rng, rngs::SmallRng};
use saltgate_core::{money::Money, time::UnixMs};
use uuid::Uuid;

use super::{
    control::{ControlEvent, Leader},
    database::Database,
    network::Network,
    proxy::{Host, ProxyEvent},
    truth::Truth,
};

pub enum Event {
    /// For one life of one host's proxy.
    Proxy(usize, u64, ProxyEvent),
    /// For the leader of one epoch.
    Control(u64, ControlEvent),
    Start(usize),
    Elect,
    Arrive,
    Administer,
    Fault,
}

pub struct World {
    pub rng: SmallRng,
    pub now: u64,
    /// The database's clock when `now` was zero.
    pub origin: UnixMs,
    pub grace: Money,
    pub degraded_limit_ms: u64,
    pub hosts: Vec<Host>,
    pub leader: Option<Leader>,
    pub network: Network,
    pub database: Database,
    pub truth: Truth,
    pub reached: BTreeSet<&'static str>,
    pub events: BTreeMap<(u64, u64), Event>,
    pub serial: u64,
    /// Admitted requests stay open, and generate nothing.
    pub engines_stalled: bool,
}

impl World {
    pub fn pick(&mut self, range: Range<u64>) -> u64 {
        self.rng.random_range(range)
    }

    pub fn one_in(&mut self, n: u64) -> bool {
        self.pick(0..n) == 0
    }

    pub fn uuid(&mut self) -> Uuid {
        Uuid::from_u128(self.rng.random())
    }

    pub fn time(&self) -> UnixMs {
        self.origin.plus(self.now)
    }

    pub fn at(&mut self, when: u64, event: Event) {
        self.serial += 1;
        self.events.insert((when, self.serial), event);
    }

    pub fn within(&mut self, delay: Range<u64>, event: Event) {
        let when = self.now + self.pick(delay);
        self.at(when, event);
    }

    pub fn run_for(&mut self, ms: u64) {
        let end = self.now + ms;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= end) {
            self.now = entry.key().0;
            match entry.remove() {
                Event::Proxy(host, life, event) => self.at_proxy(host, life, event),
                Event::Control(epoch, event) => self.at_control(epoch, event),
                Event::Start(host) => self.start_proxy(host),
                Event::Elect => self.elect(),
                Event::Arrive => self.arrive(),
                Event::Administer => self.administer(),
                Event::Fault => self.fault(),
            }
        }
        self.now = end;
    }
}

/// A process's monotonic clock, which runs a little fast or slow.
#[derive(Clone, Copy)]
pub struct Monotonic {
    started: u64,
    per_million: u64,
}

impl Monotonic {
    pub fn start(world: &mut World) -> Self {
        Self { started: world.now, per_million: world.pick(999_000..1_001_000) }
    }

    pub fn read(self, now: u64) -> u64 {
        (now - self.started) * self.per_million / 1_000_000
    }
}
