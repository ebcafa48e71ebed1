//! The canary: has proxies try every engine's isolation, round after round, and takes out an engine that leaks.

mod findings;

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use saltgate_admin::{Isolation, ProxySalts, ProxyState};
use saltgate_core::isolation::{Errand, Finding, Verdict};
use serde_json::json;
use tokio::{
    sync::{Notify, Semaphore},
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval_at, timeout},
};

use self::findings::Target;
use crate::{
    admin::Leader,
    registry::{self, engines},
    sync::ProxyStatus,
};

const ACTOR: &str = "canary";
const ERRAND_LIMIT: Duration = Duration::from_secs(120);
const SALTS_LIMIT: Duration = Duration::from_secs(5);
/// Each takes a connection from the pool that settlement uses too.
static WRITES: Semaphore = Semaphore::const_new(1);

/// One term's.
#[derive(Default)]
pub struct Canary {
    salts: Mutex<Vec<ProxySalts>>,
    /// The engines whose scheduled trials have not ended. A slow one holds up no other.
    busy: Mutex<HashSet<Target>>,
    news: Notify,
}

/// Runs until the term ends.
pub async fn run(leader: Leader) {
    let (leader, period) = (Arc::new(leader.acting_as(ACTOR)), leader.policy.canary_interval);
    let (mut rounds, mut tasks) = (interval_at(Instant::now() + period, period), JoinSet::new());
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        if let Err(error) = publish_findings(&leader).await {
            tracing::warn!(%error, "the canary's findings cannot be read");
        }
        tokio::select! {
            () = leader.term.ended() => return,
            () = leader.canary.news.notified() => {}
            _ = rounds.tick() => {
                while tasks.try_join_next().is_some() {}
                if let Err(error) = begin_round(&leader, &mut tasks).await {
                    tracing::warn!(%error, "the canary cannot run");
                }
            }
        }
    }
}

async fn begin_round(leader: &Arc<Leader>, tasks: &mut JoinSet<()>) -> registry::Result<()> {
    let (targets, proxies) = survey(leader).await?;
    for target in targets.into_iter().filter(|target| leader.canary.busy.lock().insert(target.clone())) {
        let (leader, proxies) = (leader.clone(), proxies.clone());
        tasks.spawn(async move {
            try_engine(&leader, &target, &proxies).await;
            leader.canary.busy.lock().remove(&target);
        });
    }
    let leader = leader.clone();
    tasks.spawn(async move { sample_salts(&leader, &proxies).await });
    Ok(())
}

/// A round beside the schedule, to its end.
pub async fn round(leader: &Leader) -> registry::Result<Isolation> {
    let leader = &leader.acting_as(ACTOR);
    let (targets, proxies) = survey(leader).await?;
    tokio::join!(
        join_all(targets.iter().map(|target| try_engine(leader, target, &proxies))),
        sample_salts(leader, &proxies)
    );
    publish_findings(leader).await
}

pub async fn report(leader: &Leader) -> registry::Result<Isolation> {
    let (at, interval) = (leader.term.now().timestamp(), leader.policy.canary_interval);
    let canaries = findings::read(&*leader.term.read().await?, at - 2 * interval - ERRAND_LIMIT).await?;
    let salts = leader.canary.salts.lock().clone();
    Ok(Isolation { format: 1, at, canary_interval_ms: interval.as_millis() as u64, canaries, salts })
}

async fn survey(leader: &Leader) -> registry::Result<(Vec<Target>, Arc<[ProxyStatus]>)> {
    let targets = findings::targets(&*leader.term.read().await?).await?;
    leader.term.metrics().canary_round_s.set(leader.term.now().timestamp().as_second());
    let proxies = leader.hub.proxies().await.into_iter().filter(|proxy| proxy.state == ProxyState::Connected);
    Ok((targets, proxies.collect()))
}

async fn try_engine(leader: &Leader, target: &Target, proxies: &[ProxyStatus]) {
    let (proxy, finding) = ask_a_proxy(leader, target, proxies).await;
    if let Err(error) = record(leader, target, proxy, finding).await {
        tracing::error!(%error, engine = target.url, "the canary's finding cannot be stored");
    }
    leader.canary.news.notify_one();
}

/// Any that routes to the engine, so that over time every proxy's path is tried.
async fn ask_a_proxy<'a>(
    leader: &Leader,
    target: &Target,
    proxies: &'a [ProxyStatus],
) -> (Option<&'a str>, Finding) {
    let mut problem = "no proxy that can run a canary is connected".to_owned();
    let first = rand::random_range(0..proxies.len().max(1));
    for proxy in proxies[first..].iter().chain(&proxies[..first]) {
        let Some(view) = proxy.engines.iter().find(|view| view.pool == target.pool && view.url == target.url)
        else {
            continue;
        };
        if let Some(cause) = &view.problem {
            problem = format!("it is kept out: {cause}");
            continue;
        }
        let errand = Errand::Canary { pool: target.pool.clone(), url: target.url.clone() };
        match timeout(ERRAND_LIMIT, leader.hub.errand(proxy.id, errand)).await {
            Ok(Some(finding)) => return (Some(&proxy.name), finding),
            Ok(None) => {}
            Err(_) => {
                return (
                    Some(&proxy.name),
                    Finding::Failed(format!("its trials took more than {ERRAND_LIMIT:?}")),
                );
            }
        }
    }
    (None, Finding::Failed(problem))
}

async fn record(
    leader: &Leader,
    target: &Target,
    proxy: Option<&str>,
    finding: Finding,
) -> registry::Result<()> {
    let _turn = WRITES.acquire().await;
    let (tx, (pool, engine)) = (leader.term.write().await?, (target.pool.as_str(), target.url.as_str()));
    let trials = match finding {
        Finding::Canary(trials) => trials,
        Finding::Failed(problem) => Vec::from_iter(
            findings::endpoints(&tx, target)
                .await?
                .into_iter()
                .map(|endpoint| (endpoint, Err(problem.clone()))),
        ),
        Finding::Salts(_) => Vec::new(),
    };
    let mut leak = None;
    for (endpoint, trial) in &trials {
        let verdict = findings::store(&tx, target, *endpoint, proxy, trial).await?;
        leader.term.metrics().canary_trials.get_or_create(&[("verdict", verdict.as_str())]).inc();
        match trial {
            Ok(trial) if verdict == Verdict::Leak => {
                leak = Some(json!({"url": engine, "endpoint": endpoint, "trial": trial}))
            }
            Ok(_) => {}
            Err(problem) => {
                tracing::warn!(pool, engine, endpoint = endpoint.as_str(), "the canary is blind: {problem}")
            }
        }
    }
    tx.commit().await?;
    if let Some(evidence) = leak {
        tracing::error!(pool, engine, "the engine shares its cache across trust groups, and is taken out");
        let mut edit = leader.begin().await?;
        engines::mark_leaking(&mut edit, engine, &evidence).await?;
        edit.publish().await?;
    }
    Ok(())
}

async fn sample_salts(leader: &Leader, proxies: &[ProxyStatus]) {
    let sample = async |proxy: &ProxyStatus| {
        let sample = match timeout(SALTS_LIMIT, leader.hub.errand(proxy.id, Errand::Salts)).await {
            Ok(Some(Finding::Salts(sample))) => Some(sample),
            _ => None,
        };
        if sample.is_some_and(|sample| sample.faults > 0) {
            tracing::error!(proxy = proxy.name, "trust groups share a salt, or have a wrong one");
        }
        ProxySalts { proxy: proxy.name.clone(), at: leader.term.now().timestamp(), sample }
    };
    let samples = join_all(proxies.iter().map(sample)).await;
    *leader.canary.salts.lock() = samples;
    leader.canary.news.notify_one();
}

/// An engine that the canary has yet to reach is no finding.
async fn publish_findings(leader: &Leader) -> registry::Result<Isolation> {
    let report = report(leader).await?;
    let engines = |is: fn(&saltgate_admin::Canary) -> bool| {
        HashSet::<_>::from_iter(
            report.canaries.iter().filter(|canary| is(canary)).map(|canary| &canary.engine),
        )
        .len()
    };
    for (kind, count) in [
        ("leak", engines(|canary| canary.verdict == Verdict::Leak)),
        ("blind", engines(|canary| canary.verdict == Verdict::Blind && canary.at.is_some())),
        ("timing", engines(|canary| canary.timing.suspect)),
        (
            "salts",
            report.salts.iter().filter(|salts| salts.sample.is_none_or(|sample| sample.faults > 0)).count(),
        ),
    ] {
        leader.term.metrics().canary_findings.get_or_create(&[("kind", kind)]).set(count as i64);
    }
    Ok(report)
}
