//! Cache hits and balance on a trace of conversations, by each routing policy.

use std::num::NonZero;
use std::ops::Range;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use saltgate_core::load::EngineId;
use saltgate_core::timing::{Timing, Work};
use saltgate_loadgen::{Arrivals, Plan, Server, Trace, Workload};
use serde_json::{Value, json};

use super::replay::{self, Policy, ROUND_ROBIN, Sample, Traffic};
use super::{Findings, Target, engines, gateway};
use crate::client::http;
use crate::engine::{Engine, TIMED_MODEL};
use crate::gateway::Gateway;
use crate::relay::peers::Peers;

const REPLICAS: usize = 8;
/// The trace and the engines both run this much faster, which leaves the engines as busy as they would be.
const SPEEDUP: f64 = 40.0;
const BLOCK_TOKENS: u32 = 512;
/// The trace's longest prompts need it.
const CONTEXT_TOKENS: u32 = 131_072;
const EASE_IN_MS: f64 = 30_000.0;
/// In the trace's own time.
const UPDATE_BEGINS_S: f64 = 1_200.0;
const REPLACE_EVERY_S: f64 = 180.0;
const QUICK_REQUESTS: u64 = 600;
const GROUPS: usize = 1_000;

/// A trust group goes to its first engine by rendezvous hashing, or to its second if the first has more than
/// 1.25 times the mean of open requests.
const PLAIN_RULE: Policy = |tenant, _, open| {
    let mut ranking: Vec<_> = (0..open.len()).collect();
    ranking.sort_by_key(|engine| EngineId::of(&engine.to_string()).rank(tenant as u64));
    let mean = open.iter().sum::<u64>() as f64 / open.len() as f64;
    ranking[usize::from(open[ranking[0]] as f64 > 1.25 * mean)]
};

struct Bench<'a> {
    saltgate: &'a Path,
    trace: Trace,
    quick: bool,
}

struct Outcome {
    samples: Vec<Sample>,
    /// The busiest engine's tokens, over the mean.
    skew: f64,
}

pub fn run(
    saltgate: &Path,
    peers: &Path,
    trace: &Path,
    tenants: &[NonZero<usize>],
    quick: bool,
) -> anyhow::Result<Findings> {
    let (bench, peers) =
        (Bench { saltgate, trace: Trace::open(trace, BLOCK_TOKENS)?, quick }, Peers::new(peers)?);
    let setting = format!(
        "{} over {REPLICAS} replicas, with time running {SPEEDUP} times as fast.",
        bench.trace.name()
    );
    let mut findings = Findings::new(quick, setting);
    let always = Duration::ZERO..Duration::MAX;
    for tenants in tenants.iter().map(|tenants| tenants.get()) {
        let name =
            |what: &str| format!("{tenants} {}: {what}", if tenants == 1 { "tenant" } else { "tenants" });
        let keys = vec!["unused".to_owned(); tenants];
        let direct = |engines: Vec<Engine>, policy| {
            bench.replay(&engines, engines.iter().map(Engine::url).collect(), keys.clone(), policy)
        };
        let ideal = direct(engines(saltgate, &timing(REPLICAS), 1)?, ROUND_ROBIN)?.hit_rate(&always);
        findings.add(name("hit rate of one cache of the same size"), ideal, None);
        let mut compare = |policy: &str, outcome: &Outcome, is_judged: bool| {
            let hits = outcome.hit_rate(&always) / ideal;
            findings.add(
                name(&format!("{policy}, hit rate × that")),
                hits,
                is_judged.then_some(Target::AtLeast(0.9)),
            );
            findings.add(
                name(&format!("{policy}, busiest replica × mean")),
                outcome.skew,
                is_judged.then_some(Target::AtMost(1.3)),
            );
        };
        let steady = bench.through_saltgate(tenants, false)?;
        compare("saltgate", &steady, true);
        compare("round robin", &direct(bench.pool()?, ROUND_ROBIN)?, false);
        compare("plain affinity", &direct(bench.pool()?, PLAIN_RULE)?, false);
        {
            let engines = bench.pool()?;
            let mut router = peers.start_router(&engines)?;
            let url = router.url.clone();
            router.process.wait_for("the router to serve", || Ok(cached_tokens(&url, "unused").ok()))?;
            compare(
                "vllm-router cache_aware",
                &bench.replay(&engines, vec![url], keys.clone(), ROUND_ROBIN)?,
                false,
            );
        }
        let window = bench.replacement(0)..bench.replacement(REPLICAS);
        let updated = bench.through_saltgate(tenants, true)?.hit_rate(&window);
        findings.add(name("hit rate during a rolling update"), updated, None);
        findings.add(name("the same × without the update"), updated / steady.hit_rate(&window), None);
    }
    let share = 1.0 / REPLICAS as f64;
    let name = format!("Share of trust groups that move when 1 of {REPLICAS} replicas is removed");
    findings.add(name, bench.moved_groups()?, Target::Between(0.75 * share, 1.25 * share));
    Ok(findings)
}

/// One engine with the cache and the speed of so many.
fn timing(replicas: usize) -> Timing {
    let h100 = Timing::h100();
    let cost_ms = Work::from_parts(h100.cost_ms.parts().map(|cost| cost / SPEEDUP / replicas as f64));
    let cost_ms = Work { step: h100.cost_ms.step / SPEEDUP, ..cost_ms };
    Timing { kv_tokens: h100.kv_tokens * replicas as u64, max_model_len: CONTEXT_TOKENS, cost_ms, ..h100 }
}

impl Outcome {
    fn hit_rate(&self, window: &Range<Duration>) -> f64 {
        let within = self.samples.iter().filter(|sample| window.contains(&sample.sent));
        let (cached, all) = within.fold((0, 0), |(cached, all), sample| {
            (cached + sample.cached_tokens, all + sample.prompt_tokens)
        });
        cached as f64 / all as f64
    }
}

impl Bench<'_> {
    fn pool(&self) -> anyhow::Result<Vec<Engine>> {
        engines(self.saltgate, &timing(1), REPLICAS)
    }

    /// When a rolling update turns to this replica.
    fn replacement(&self, replica: usize) -> Duration {
        let shortened = if self.quick { QUICK_REQUESTS as f64 / self.trace.len() as f64 } else { 1.0 };
        Duration::from_secs_f64((UPDATE_BEGINS_S + REPLACE_EVERY_S * replica as f64) / SPEEDUP * shortened)
    }

    fn replay(
        &self,
        engines: &[Engine],
        urls: Vec<String>,
        keys: Vec<String>,
        policy: Policy,
    ) -> anyhow::Result<Outcome> {
        let plan = Plan {
            workload: Workload { trace: Some(self.trace.clone()), ..Workload::default() },
            arrivals: Arrivals::Trace { speedup: SPEEDUP },
            concurrency: 2_000,
            requests: self.quick.then_some(QUICK_REQUESTS),
            seed: 1,
            ..Plan::new(Server {
                stream: false,
                context_tokens: Some(CONTEXT_TOKENS),
                ..replay::server(keys)
            })
        };
        let window = Duration::ZERO..self.trace.span();
        let samples = replay::run(&[Traffic { plan, urls, policy, voice: 0 }], window)?.remove(0);
        replay::ensure_served(&samples)?;
        let loads = engines.iter().map(tokens_served).collect::<anyhow::Result<Vec<_>>>()?;
        let skew = loads.iter().copied().fold(0.0, f64::max) * loads.len() as f64 / loads.iter().sum::<f64>();
        Ok(Outcome { samples, skew })
    }

    fn stack(&self, tenants: usize) -> anyhow::Result<(Vec<Engine>, Gateway, Vec<String>)> {
        let engines = self.pool()?;
        // As near as they come to keeping up with the faster time.
        let settings = [
            format!("proxy.ease_in_ms={}", (EASE_IN_MS / SPEEDUP) as u64),
            "control.scrape_interval_ms=10".into(),
        ];
        let gateway = gateway(self.saltgate, &engines, &settings)?;
        let keys = (0..tenants)
            .map(|tenant| gateway.add_tenant(&format!("tenant-{tenant}"), json!({"tpm": 1e11 as u64})));
        let keys = keys.collect::<anyhow::Result<_>>()?;
        Ok((engines, gateway, keys))
    }

    fn through_saltgate(&self, tenants: usize, is_updated: bool) -> anyhow::Result<Outcome> {
        let (engines, mut gateway, keys) = self.stack(tenants)?;
        let (urls, pool) = (gateway.urls(), gateway.pool()?);
        let successors = if is_updated { self.pool()? } else { Vec::new() };
        thread::scope(|scope| {
            let (began, replay) =
                (Instant::now(), scope.spawn(|| self.replay(&engines, urls, keys, ROUND_ROBIN)));
            for (replica, (old, new)) in engines.iter().zip(&successors).enumerate() {
                thread::sleep(self.replacement(replica).saturating_sub(began.elapsed()));
                gateway.admin().add_engine(&pool, &new.url())?;
                gateway.wait_for_proofs()?;
                thread::sleep(Duration::from_secs_f64(EASE_IN_MS / SPEEDUP / 1e3));
                gateway.admin().remove_engine(&pool, &old.url())?;
            }
            replay.join().map_err(|_| anyhow!("the replay panicked"))?
        })
    }

    /// A group has moved if its one prompt misses the cache.
    fn moved_groups(&self) -> anyhow::Result<f64> {
        let (engines, gateway, keys) = self.stack(if self.quick { GROUPS / 10 } else { GROUPS })?;
        let misses = |proxy: usize| -> anyhow::Result<usize> {
            let url = &gateway.urls()[proxy];
            keys.iter().map(|key| Ok(usize::from(cached_tokens(url, key)? == 0))).sum()
        };
        misses(0)?;
        anyhow::ensure!(misses(1)? == 0, "the proxies disagree on where a group belongs");
        gateway.admin().remove_engine(&gateway.pool()?, &engines[0].url())?;
        Ok(misses(0)? as f64 / keys.len() as f64)
    }
}

fn cached_tokens(url: &str, key: &str) -> anyhow::Result<u64> {
    let body = json!({"model": TIMED_MODEL, "prompt": "word ".repeat(80), "max_tokens": 1});
    let reply = http()?
        .post(format!("{url}/v1/completions"))
        .bearer_auth(key)
        .json(&body)
        .send()?
        .error_for_status()?;
    reply.json::<Value>()?["usage"]["prompt_tokens_details"]["cached_tokens"]
        .as_u64()
        .context("no cached tokens")
}

/// Prompt and output.
fn tokens_served(engine: &Engine) -> anyhow::Result<f64> {
    let metrics = http()?.get(format!("{}/metrics", engine.url())).send()?.text()?;
    let total =
        |name| saltgate_core::gauges::sum(&metrics, name).with_context(|| format!("an engine lacks {name}"));
    Ok(total("vllm:prompt_tokens_total")? + total("vllm:generation_tokens_total")?)
}
