//! Who gets what of a pool that is asked for much more than it has.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use saltgate_admin::{NewReservation, PoolCondition, TenantChange};
use saltgate_core::load::OUTPUT_SERVICE;
use saltgate_core::timing::Timing;
use saltgate_loadgen::{Arrivals, Plan, Workload};
use serde_json::json;

use super::replay::{self, ROUND_ROBIN, Sample, Traffic};
use super::{Findings, Target, engines, gateway};
use crate::engine::Engine;
use crate::gateway::Gateway;

const REPLICAS: usize = 3;
/// A prompt and a reply, about as in Azure's conversation trace.
const USUAL: [&str; 2] = ["lognormal:1150,1100,16,6000", "lognormal:210,160,8,1000"];
const SMALL: [&str; 2] = ["100..300", "20..60"];
const LARGE: [&str; 2] = ["3000..6000", "300..600"];
/// Clients for each replica, of which the best gives the peak.
const PEAK_CLIENTS: [usize; REPLICAS] = [270, 300, 330];
/// Tokens count as goodput if their request's first came within this time.
const GOOD_TTFT: Duration = Duration::from_secs(3);
const FLOOD: f64 = 10.0;
/// Of the pool's capacity.
const QUIET: f64 = 0.08;
const RESERVED_PERCENT: u32 = 70;
/// It keeps a flood that is never refused within the limit on open files.
const MOST_OPEN: usize = 4_000;

struct Bench {
    gateway: Gateway,
    pool: String,
    /// Of each phase, the part that is measured once the pool has filled.
    window: Range<Duration>,
    phases: u64,
}

pub fn run(saltgate: &Path, quick: bool) -> anyhow::Result<Findings> {
    let engines = engines(saltgate, &Timing::h100(), REPLICAS)?;
    let [from, to] = if quick { [3, 8] } else { [20, 80] }.map(Duration::from_secs);
    let gateway = gateway(saltgate, &engines, &[])?;
    let mut bench = Bench { pool: gateway.pool()?, gateway, window: from..to, phases: 0 };
    let setting =
        format!("{REPLICAS} replicas. Each phase lasts {to:?}, and rates leave out its first {from:?}.");
    let mut findings = Findings::new(quick, setting);

    let (peak, capacity) = bench.peak(&engines)?;
    findings.add("Peak goodput, prompt tokens + 2 × output tokens a second", peak, None);
    findings.add("Capacity, requests a second", capacity, None);
    let (quiet, flood) = (bench.tenant("quiet", "shared")?, bench.tenant("flood", "shared")?);
    let reserved = bench.tenant("reserved", "shared")?;
    let reservation = NewReservation { percent: RESERVED_PERCENT, cache_tokens: 0 };
    bench.gateway.admin().reserve(&bench.pool, "reserved", &reservation)?;
    let (trickle, torrent) = ((&*quiet, USUAL, QUIET * capacity), (&*flood, USUAL, FLOOD * capacity));

    let [alone] = bench.phase([trickle], None)?;
    replay::ensure_served(&alone)?;
    let unloaded = ttft_ms(&alone, 0.99, Duration::ZERO..to);
    findings.add("Quiet tenant alone: median TTFT, ms", ttft_ms(&alone, 0.5, Duration::ZERO..to), None);
    findings.add("Quiet tenant alone: p99 TTFT, ms", unloaded, None);

    let [beside, flooding] = bench.phase([trickle, torrent], None)?;
    let errors = beside.iter().filter(|sample| sample.is_shed || sample.failure.is_some()).count();
    findings.add(
        format!("Flood: the quiet tenant's errors, in {} requests", beside.len()),
        errors as f64,
        Target::AtMost(0.0),
    );
    findings.add("Flood: its median TTFT, ms", ttft_ms(&beside, 0.5, Duration::ZERO..to), None);
    findings.add(
        "Flood: its p99 TTFT × unloaded",
        ttft_ms(&beside, 0.99, Duration::ZERO..to) / unloaded,
        Target::AtMost(2.0),
    );
    let settled = ttft_ms(&beside, 0.99, from..to) / ttft_ms(&alone, 0.99, from..to);
    findings.add("Flood: the same once the pool has filled", settled, None);
    findings.add("Flood: its longest TTFT, ms", ttft_ms(&beside, 1.0, Duration::ZERO..to), None);
    let goodput = (bench.goodput(&beside) + bench.goodput(&flooding)) / peak;
    findings.add("Flood: goodput × peak, with the reservation idle", goodput, Target::AtLeast(0.9));
    findings.add(
        "Flood: requests that it offered × capacity",
        flooding.len() as f64 / to.as_secs_f64() / capacity,
        None,
    );
    let failures = flooding.iter().filter(|sample| sample.failure.is_some()).count();
    findings.add("Flood: its errors other than a 503 with Retry-After", failures as f64, Target::AtMost(0.0));

    let [holder, flooding] = bench.phase([(&reserved, USUAL, capacity), torrent], None)?;
    let share = bench.service(&holder) / (bench.service(&holder) + bench.service(&flooding));
    let promised = f64::from(RESERVED_PERCENT) / 100.0;
    findings.add(
        format!("Flood: share of a busy tenant that has reserved {promised}"),
        share,
        Target::AtLeast(0.68),
    );

    let small = bench.tenant("small", "shared")?;
    for (tier, weight, apart) in [("shared", 1.0, None), ("reserved", 2.0, Some([0, 1]))] {
        let large = bench.tenant(&format!("large-{tier}"), tier)?;
        let [small, large] =
            bench.phase([(&small, SMALL, 8.0 * capacity), (&large, LARGE, capacity)], apart)?;
        let proxies = if apart.is_some() { "each on its own proxy" } else { "both on both proxies" };
        let name = format!("Weighted service, large requests at weight {weight} × small at 1, {proxies}");
        findings.add(name, bench.service(&large) / weight / bench.service(&small), Target::Between(0.9, 1.1));
    }

    let unwatched = serde_json::from_value(json!({"max_waiting": 100_000, "max_kv_percent": 100}))?;
    bench.gateway.admin().change_pool(&bench.pool, &unwatched)?;
    let [beside, flooding] = bench.phase([trickle, torrent], None)?;
    findings.add(
        "Flood with no watermarks: p99 TTFT × unloaded",
        ttft_ms(&beside, 0.99, Duration::ZERO..to) / unloaded,
        None,
    );
    findings.add(
        "Flood with no watermarks: goodput × peak",
        (bench.goodput(&beside) + bench.goodput(&flooding)) / peak,
        None,
    );
    Ok(findings)
}

/// Of the requests sent in `period` that got a token.
fn ttft_ms(samples: &[Sample], quantile: f64, period: Range<Duration>) -> f64 {
    let sent = samples.iter().filter(|sample| period.contains(&sample.sent));
    let mut times: Vec<_> = sent.filter_map(|sample| Some(sample.first_token? - sample.sent)).collect();
    times.sort_unstable();
    let rank = (times.len() as f64 * quantile).ceil() as usize;
    times.get(rank.max(1) - 1).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
}

impl Bench {
    fn tenant(&self, id: &str, tier: &str) -> anyhow::Result<String> {
        let limits = json!({"rpm": 10_000_000, "tpm": 1e11 as u64, "streams": 100_000});
        let key = self.gateway.add_tenant(id, limits)?;
        self.gateway
            .admin()
            .change_tenant(id, &TenantChange { tier: Some(tier.into()), ..TenantChange::default() })?;
        Ok(key)
    }

    /// The same `seed` gives the same lengths and times.
    fn plan(&self, keys: Vec<String>, lengths: [&str; 2], seed: u64) -> anyhow::Result<Plan> {
        let [prompt_tokens, output_tokens] =
            lengths.map(|lengths| lengths.parse().map_err(|error: String| anyhow!(error)));
        let workload =
            Workload { prompt_tokens: prompt_tokens?, output_tokens: output_tokens?, ..Workload::default() };
        Ok(Plan {
            workload,
            requests: None,
            duration: Some(self.window.end),
            seed,
            ..Plan::new(replay::server(keys))
        })
    }

    /// The pool's best goodput with no gateway, and its requests a second then.
    fn peak(&self, engines: &[Engine]) -> anyhow::Result<(f64, f64)> {
        let traffic = engines.iter().zip(PEAK_CLIENTS).map(|(engine, concurrency)| {
            let plan = Plan { concurrency, ..self.plan(Vec::new(), USUAL, 1)? };
            Ok(Traffic { plan, urls: vec![engine.url()], policy: ROUND_ROBIN, voice: 0 })
        });
        let runs = replay::run(&traffic.collect::<anyhow::Result<Vec<_>>>()?, self.window.clone())?;
        runs.iter().try_for_each(|samples| replay::ensure_served(samples))?;
        let rates = runs.iter().map(|samples| {
            let begun = samples.iter().filter(|sample| self.window.contains(&sample.sent)).count();
            (self.goodput(samples) * REPLICAS as f64, (begun * REPLICAS) as f64 / self.seconds())
        });
        Ok(rates.fold((0.0, 0.0), |best, rates| if rates > best { rates } else { best }))
    }

    /// Each tenant has a key, lengths and a rate. With `apart`, each keeps to that proxy.
    fn phase<const N: usize>(
        &mut self,
        tenants: [(&str, [&str; 2], f64); N],
        apart: Option<[usize; N]>,
    ) -> anyhow::Result<[Vec<Sample>; N]> {
        let (admin, pool) = (self.gateway.admin().clone(), &self.pool);
        self.gateway.wait_for("the pool to empty", || {
            let pool = admin.pool(pool)?;
            let is_idle = pool
                .engines
                .iter()
                .all(|engine| engine.gauges.is_some_and(|load| load.running + load.waiting == 0));
            Ok((is_idle && pool.condition == PoolCondition::Normal).then_some(()))
        })?;
        self.phases += 1;
        let traffic = tenants.into_iter().enumerate().map(|(index, (key, lengths, rate))| {
            let plan = self.plan(vec![key.to_owned()], lengths, 2 + index as u64)?;
            let plan = Plan { arrivals: Arrivals::Poisson { rate }, concurrency: MOST_OPEN, ..plan };
            let urls =
                apart.map_or(self.gateway.urls(), |apart| vec![self.gateway.urls().remove(apart[index])]);
            Ok(Traffic { plan, urls, policy: ROUND_ROBIN, voice: self.phases })
        });
        let runs = replay::run(&traffic.collect::<anyhow::Result<Vec<_>>>()?, self.window.clone())?;
        runs.try_into().map_err(|_| anyhow!("a tenant has no samples"))
    }

    fn seconds(&self) -> f64 {
        (self.window.end - self.window.start).as_secs_f64()
    }

    /// In service, which depends less on the lengths that a phase happens to draw than output alone does.
    fn goodput(&self, samples: &[Sample]) -> f64 {
        let is_timely = |sample: &Sample| sample.first_token.is_some_and(|at| at - sample.sent <= GOOD_TTFT);
        self.service(samples.iter().filter(|sample| sample.failure.is_none() && is_timely(sample)))
            / self.seconds()
    }

    /// As the clients saw it within the window.
    fn service<'a>(&self, samples: impl IntoIterator<Item = &'a Sample>) -> f64 {
        let service = |sample: &Sample| {
            let has_begun = sample.first_token.is_some_and(|at| self.window.contains(&at));
            (u64::from(has_begun) * sample.prompt_tokens + OUTPUT_SERVICE as u64 * sample.output_tokens)
                as f64
        };
        samples.into_iter().map(service).sum()
    }
}
