//! The real ledger and grants machines, joined on virtual time through a simulated network, disk and
//! database. `SALTGATE_SEEDS` sets how many seeds run, and `SALTGATE_SEED` replays one.

mod control;
mod database;
mod network;
mod proxy;
mod refusals;
mod saturation;
mod script;
mod truth;
mod world;

use std::{
    collections::BTreeSet,
    env,
    ops::Range,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use network::Plant;

/// The seeds must get to each of these, or they prove little.
const SITUATIONS: [&str; 20] = [
    "admitted on a grant",
    "admitted by control",
    "admitted alone",
    "clamped",
    "rpm",
    "tpm",
    "streams",
    "insufficient_balance",
    "monthly_budget",
    "key_spend_limit",
    "inflight_spend",
    "cached refusal",
    "unconfirmed",
    "unavailable",
    "lowered limit",
    "charged from a checkpoint",
    "checkpoint corrected",
    "record repeated",
    "journal stood in",
    "goodbye",
];

/// Returns the situations that were reached, or a seed that failed and why.
fn run(seeds: Range<u64>, plant: Option<Plant>) -> Result<BTreeSet<&'static str>, String> {
    let (next, result) = (AtomicU64::new(seeds.start), Mutex::new(Ok(BTreeSet::new())));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let outcome = catch_unwind(|| script::play(seed, plant));
            let mut result = result.lock().unwrap();
            match (outcome, &mut *result) {
                (Ok(reached), Ok(all)) => all.extend(reached),
                (Err(panic), Ok(_)) => {
                    let why = panic.downcast_ref::<String>().map_or("a panic", String::as_str);
                    *result = Err(format!("SALTGATE_SEED={seed} fails: {why}"));
                }
                (_, Err(_)) => return,
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    result.into_inner().unwrap()
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[test]
fn limits_and_charges_hold_under_every_seed() {
    let seeds = setting("SALTGATE_SEED").map_or(0..setting("SALTGATE_SEEDS").unwrap_or(1_000), |n| n..n + 1);
    let reached = run(seeds.clone(), None).unwrap_or_else(|failure| panic!("{failure}"));
    let missed: Vec<_> = SITUATIONS.iter().filter(|name| !reached.contains(*name)).collect();
    assert!(missed.is_empty() || seeds.count() < 1_000, "no seed got to {missed:?}");
}

/// In this seed a client leaves during prefill, and its proxy dies 139 ms later.
#[test]
fn a_bill_that_waited_for_a_count_is_spooled_in_time() {
    script::play(11_342, None);
}

/// One plant can break several rules, and which comes first depends on the seed.
fn is_caught(plant: Plant, complaint: &str) -> bool {
    (0..1_000).any(|seed| run(seed..seed + 1, Some(plant)).is_err_and(|failure| failure.contains(complaint)))
}

#[test]
fn a_planted_double_grant_is_caught() {
    assert!(is_caught(Plant::DoubleGrant, "over its limit"));
}

#[test]
fn a_planted_dropped_record_is_caught() {
    assert!(is_caught(Plant::DroppedRecord, "a charge is lost"));
}
