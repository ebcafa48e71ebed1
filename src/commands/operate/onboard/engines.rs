//! Waits for a pool's engines.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use saltgate_admin::{Client, Engine, Launch, Phase, Pool, word};

const POLL: Duration = Duration::from_millis(200);
/// For a controller to report, and for proxies to prove an engine.
const FLEET_LIMIT: Duration = Duration::from_secs(15);
const PROOF_LIMIT: Duration = Duration::from_secs(180);

pub fn wait_for_one(client: &Client, launch: &Launch) -> anyhow::Result<String> {
    let pool = wait_until_launched(client, launch)?;
    let launched = pool.fleet.into_iter().flat_map(|fleet| fleet.replicas).map(|replica| replica.url);
    let listed = pool.engines.into_iter().filter(|engine| !engine.draining).map(|engine| engine.url);
    launched.chain(listed).next().with_context(|| format!("the pool {} has no engine", pool.id))
}

/// For the launch as it is now, with what the gate has measured in it.
pub fn wait_until_routed(client: &Client, pool: &str, model: &str) -> anyhow::Result<()> {
    let launch = client.launches()?.into_iter().find(|launch| launch.pool == pool && launch.model == model);
    wait_until_launched(client, &launch.context("the model has left its pool")?)?;
    let began = Instant::now();
    loop {
        let engines =
            Vec::from_iter(client.pool(pool)?.engines.into_iter().filter(|engine| !engine.draining));
        if !engines.is_empty() && engines.iter().all(Engine::is_ready) {
            return Ok(());
        }
        let problem =
            engines.iter().flat_map(|engine| &engine.proxies).find_map(|view| view.problem.as_deref());
        let problem = problem.unwrap_or("no proxy reports on one; see `saltgate pool show`");
        ensure!(began.elapsed() < PROOF_LIMIT, "not every engine of {pool} is routed to: {problem}");
        sleep(POLL);
    }
}

/// Returns once a pool that saltgate launches has just the replicas that it should, all of this launch and all answering.
fn wait_until_launched(client: &Client, launch: &Launch) -> anyhow::Result<Pool> {
    let (mut heard_at, mut said, mut first_failures) = (Instant::now(), String::new(), None);
    loop {
        let pool = client.pool(&launch.pool)?;
        let Some(wanted) = launch.replicas else { return Ok(pool) };
        ensure!(wanted > 0, "the pool {} is to have no replicas", pool.id);
        ensure!(
            heard_at.elapsed() < FLEET_LIMIT,
            "no `saltgate fleet` or `saltgate controller` reports on the pool {}",
            pool.id
        );
        if let Some(fleet) = &pool.fleet {
            heard_at = Instant::now();
            let own =
                Vec::from_iter(fleet.replicas.iter().filter(|replica| replica.launch == launch.digest()));
            // A failure from before the wait may have been mended since.
            let failures: u32 = own.iter().map(|replica| replica.failures).sum();
            let has_failed = failures > *first_failures.get_or_insert(failures);
            if let Some(problem) = own
                .iter()
                .find_map(|replica| replica.problem.as_ref())
                .filter(|_| has_failed)
                .or(fleet.problem.as_ref())
            {
                bail!("the pool {} does not launch: {problem}", pool.id);
            }
            let serving = own.iter().filter(|replica| replica.phase == Phase::Serving).count();
            if serving == wanted as usize && fleet.replicas.len() == serving {
                return Ok(pool);
            }
            let phases = Vec::from_iter(fleet.replicas.iter().map(|replica| word(&replica.phase))).join(", ");
            if phases != std::mem::replace(&mut said, phases.clone()) {
                eprintln!("    waiting for the replicas of {}: {phases}", pool.id);
            }
        }
        sleep(POLL);
    }
}
