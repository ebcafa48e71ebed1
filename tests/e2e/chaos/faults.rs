//! The schedule of kills and pauses. Faults overlap, and some outlast a lease.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use saltgate_core::sync::LEASE_MS;

use super::{CONTROLS, PROXIES, now_ms};
use crate::harness::{Part, Stack};

/// The death of a proxy: the only fault that may lose usage or cut a stream.
#[derive(Clone, Copy, Debug)]
pub struct Kill {
    pub proxy: usize,
    /// The proxy died between these two instants.
    pub from_ms: i64,
    pub to_ms: i64,
    /// When it last started or woke. It can have saved nothing in the pause before that.
    pub awake_since_ms: i64,
    /// When that pause began.
    pub asleep_since_ms: i64,
}

struct Outage {
    killed: bool,
    began_ms: i64,
    ends: Instant,
}

struct Schedule<'a> {
    stack: &'a Stack,
    down: BTreeMap<Part, Outage>,
    last_pause_ms: BTreeMap<Part, (i64, i64)>,
    began: Instant,
}

/// Returns once every part is back.
pub fn inflict(stack: &Stack, count: u64, mut rng: StdRng) -> Vec<Kill> {
    let roles: [Vec<_>; 3] = [
        (0..PROXIES).map(Part::Proxy).collect(),
        (0..CONTROLS).map(Part::Control).collect(),
        vec![Part::Postgres],
    ];
    let mut schedule =
        Schedule { stack, down: BTreeMap::new(), last_pause_ms: BTreeMap::new(), began: Instant::now() };
    let (mut deck, mut kills) = (Vec::new(), Vec::new());
    for _ in 0..count {
        if deck.is_empty() {
            deck = roles.iter().flat_map(|role| [(role, true), (role, false)]).collect();
            deck.shuffle(&mut rng);
        }
        let (role, killed) = deck.pop().unwrap();
        let mut part = *role.choose(&mut rng).unwrap();
        let (gap_ms, outlasts_lease) = (rng.random_range(200..3000), rng.random_ratio(1, 12));
        let length_ms = rng.random_range(0..2500) + if outlasts_lease { LEASE_MS + 500 } else { 0 };

        schedule.run_until(Instant::now() + Duration::from_millis(gap_ms));
        if matches!(part, Part::Control(_)) {
            part = schedule.leader().unwrap_or(part);
        }
        if let Some(outage) = schedule.down.get(&part) {
            schedule.run_until(outage.ends + Duration::from_millis(gap_ms / 4));
        }
        let (verb, from_ms) = (if killed { "kill" } else { "pause" }, now_ms());
        println!("{:7.1?} {verb} {part:?} for {length_ms} ms", schedule.began.elapsed());
        if killed {
            stack.kill(part)
        } else {
            stack.pause(part)
        }
        if let (Part::Proxy(proxy), true) = (part, killed) {
            let (asleep_since_ms, awake_since_ms) = schedule.last_pause_ms.remove(&part).unwrap_or_default();
            kills.push(Kill { proxy, from_ms, to_ms: now_ms(), awake_since_ms, asleep_since_ms });
        }
        let ends = Instant::now() + Duration::from_millis(length_ms);
        schedule.down.insert(part, Outage { killed, began_ms: from_ms, ends });
    }
    schedule.run_until(schedule.down.values().map(|outage| outage.ends).max().unwrap_or_else(Instant::now));
    kills
}

impl Schedule<'_> {
    /// Lets time pass, and brings back each part as it falls due.
    fn run_until(&mut self, end: Instant) {
        let sleep_until = |at: Instant| std::thread::sleep(at.saturating_duration_since(Instant::now()));
        while let Some((ends, part)) =
            self.down.iter().map(|(&part, outage)| (outage.ends, part)).filter(|&(ends, _)| ends <= end).min()
        {
            sleep_until(ends);
            let outage = self.down.remove(&part).unwrap();
            if outage.killed {
                self.stack.restart(part);
            } else {
                self.stack.resume(part);
                self.last_pause_ms.insert(part, (outage.began_ms, now_ms()));
            }
        }
        sleep_until(end);
    }

    /// A fault of a standby would test little.
    fn leader(&self) -> Option<Part> {
        let leads = |&index: &usize| {
            !self.down.contains_key(&Part::Control(index))
                && self.stack.admin_http(index).get("/ready").status == 200
        };
        (0..CONTROLS).find(leads).map(Part::Control)
    }
}

impl Kill {
    /// For how long the proxy had been running between `at_ms` and its death.
    pub fn ms_awake_after(&self, at_ms: i64) -> i64 {
        let asleep_ms = (self.awake_since_ms - self.asleep_since_ms.max(at_ms)).max(0);
        self.from_ms - at_ms - asleep_ms
    }
}
