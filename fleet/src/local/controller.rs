//! One round after another: reads the registry, carries out each pool's plan, and keeps routing in step with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    sync::mpsc::SyncSender,
    thread::sleep,
    time::{Duration, Instant},
};

use saltgate_admin::{Client, Engine, FleetReport, Launch, Phase, Pool, ReplicaReport, found};
use saltgate_core::revision::Pin;

use super::{
    Config,
    plan::{Seen, Wanted, plan},
    replica::{Order, Replica},
};
use crate::{
    Cache, adapters, inventory,
    link::refusal,
    routing::{self, Drain},
    scaling::Autoscaler,
};

pub struct Controller {
    pools: BTreeMap<String, Vec<Member>>,
    /// Unless they are given, they are looked for when a pool first needs one.
    gpus: Option<Vec<u32>>,
    autoscaler: Autoscaler,
    cache: Cache,
    adapters: SyncSender<Vec<Pin>>,
    vllm: Vec<String>,
    logs: PathBuf,
}

struct Member {
    replica: Replica,
    course: Course,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Course {
    Staying,
    /// Since when.
    Draining(Instant, Drain),
    Stopping,
}

impl Controller {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let (cache, logs) =
            (Cache::open(&config.cache_dir(), config.cache_limit_bytes)?, config.state_dir.join("logs"));
        fs::create_dir_all(&logs)?;
        let (adapters, vllm) = (adapters::stock(cache.clone()), config.vllm_command.clone());
        Ok(Self {
            pools: BTreeMap::new(),
            gpus: config.gpus.clone(),
            autoscaler: Autoscaler::new(),
            cache,
            adapters,
            vllm,
            logs,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// A pool at zero has no replica, and must still be watched closely.
    pub fn has_pools(&self) -> bool {
        !self.is_empty() || !self.autoscaler.is_empty()
    }

    /// Without a word to control.
    pub fn stop_all(self, deadline: Instant) {
        let members = || self.pools.values().flatten();
        members().for_each(|member| member.replica.stop(deadline));
        while !members().all(|member| member.replica.has_ended()) {
            sleep(Duration::from_millis(20));
        }
    }

    /// An error is one of reaching control.
    pub fn round(&mut self, admin: &Client, is_stopping: bool) -> anyhow::Result<()> {
        let (mut launches, pools) = (admin.launches()?, admin.pools()?);
        launches.retain(|launch| pools.iter().any(|pool| pool.id == launch.pool && pool.local.is_some()));
        self.autoscaler.forget_all_but(&launches);
        drop(self.adapters.try_send(launches.iter().flat_map(|launch| launch.adapters.clone()).collect()));
        let local = pools.iter().filter(|pool| pool.local.is_some()).map(|pool| pool.id.clone());
        for id in BTreeSet::from_iter(local.chain(self.pools.keys().cloned())) {
            let mut launch = launches.iter_mut().find(|launch| launch.pool == id && !is_stopping);
            let pool = pools.iter().find(|pool| pool.id == id);
            let steered =
                pool.zip(launch.as_mut()).map(|(pool, launch)| self.autoscaler.steer(admin, pool, launch, 0));
            let unscaled = refusal(steered.transpose())?;
            let mut members = self.pools.remove(&id).unwrap_or_default();
            members.retain(|member| !member.replica.has_ended());
            let stalled = self.resize(&mut members, launch.as_deref(), pool);
            let routed = route(admin, &mut members, pool);
            let replicas = members.iter().map(Member::report).collect();
            self.pools.extend((!members.is_empty()).then(|| (id.clone(), members)));
            let problem = refusal(routed)?.or(unscaled).or(stalled.err().map(|error| format!("{error:#}")));
            if let Some(problem) = problem
                .as_ref()
                .filter(|_| pool.and_then(|pool| pool.fleet.as_ref()?.problem.clone()) != problem)
            {
                tracing::warn!(pool = id, "{problem}");
            }
            found(admin.report_fleet(
                &id,
                &FleetReport { replicas, problem, assessment: self.autoscaler.assessment(&id) },
            ))?;
        }
        Ok(())
    }

    /// `members` are this pool's, which are not in `self.pools` meanwhile.
    fn resize(
        &mut self,
        members: &mut Vec<Member>,
        launch: Option<&Launch>,
        pool: Option<&Pool>,
    ) -> anyhow::Result<()> {
        let gpus_each = launch.map_or(0, |launch| launch.profile.gpus(&launch.hardware) as usize);
        if gpus_each > 0 && self.gpus.is_none() {
            self.gpus = Some(inventory::gpus()?.iter().map(|card| card.index).collect());
        }
        let gpus = self.gpus.as_deref().unwrap_or_default();
        let all = self.pools.values().flatten().chain(&*members);
        let taken = Vec::from_iter(all.flat_map(|member| &member.replica.order().gpus));
        let free = Vec::from_iter(gpus.iter().copied().filter(|gpu| !taken.contains(&gpu)));
        let (mut staying, leaving): (Vec<_>, Vec<_>) =
            members.iter_mut().partition(|member| member.course == Course::Staying);
        let Some(launch) = launch else {
            staying.iter_mut().for_each(|member| member.leave());
            return Ok(());
        };
        let wanted = Wanted {
            replicas: launch.replicas.unwrap_or(0) as usize,
            gpus_each,
            is_public: launch.is_public,
        };
        let seen = Vec::from_iter(staying.iter().map(|member| member.seen(launch, pool)));
        let plan = plan(wanted, &seen, leaving.len(), free.len());
        plan.leave.iter().for_each(|&index| staying[index].leave());
        for index in 0..plan.start {
            let logs = (0..).map(|slot| self.logs.join(format!("{}.{slot}.log", launch.pool)));
            let log = logs
                .take(members.len() + 1)
                .find(|log| members.iter().all(|member| member.replica.order().log != *log));
            let order = Order {
                launch: launch.clone(),
                gpus: free[index * gpus_each..][..gpus_each].to_vec(),
                cache: self.cache.clone(),
                vllm: self.vllm.clone(),
                log: log.unwrap_or_default(),
            };
            members.push(Member { replica: Replica::start(order)?, course: Course::Staying });
        }
        anyhow::ensure!(
            !plan.is_stalled,
            "no room for another replica: it takes {gpus_each} of this machine's {1} GPUs, and {0} are free",
            free.len(),
            gpus.len()
        );
        Ok(())
    }
}

/// Lists each replica once it answers, and takes each that leaves out of routing before it is stopped.
fn route(admin: &Client, members: &mut [Member], pool: Option<&Pool>) -> Result<(), saltgate_admin::Error> {
    let id = pool.map_or("", |pool| &pool.id);
    let own = Vec::from_iter(members.iter().map(|member| member.replica.report().url));
    for member in members {
        let ReplicaReport { url, phase, .. } = member.replica.report();
        let limit = Duration::from_millis(member.replica.order().launch.profile.drain_limit_ms());
        match (&mut member.course, listed(pool, &url)) {
            (Course::Staying, None) if phase == Phase::Serving => drop(admin.add_engine(id, &url)?),
            (Course::Staying | Course::Stopping, _) => {}
            (Course::Draining(since, drain), engine) => {
                let deadline = *since + limit;
                if let Some(engine) = engine {
                    if !drain.advance(admin, id, engine)? && Instant::now() < deadline {
                        continue;
                    }
                    admin.remove_engine(id, &url)?;
                }
                member.replica.stop(deadline);
                member.course = Course::Stopping;
            }
        }
    }
    // An earlier controller's, whose engines ended with it.
    let engines = pool.filter(|pool| pool.local.is_some()).into_iter().flat_map(|pool| &pool.engines);
    engines
        .filter(|engine| !own.contains(&engine.url))
        .try_for_each(|stray| admin.remove_engine(id, &stray.url).map(drop))
}

fn listed<'a>(pool: Option<&'a Pool>, url: &str) -> Option<&'a Engine> {
    routing::listed(pool?, url)
}

impl Member {
    fn seen(&self, launch: &Launch, pool: Option<&Pool>) -> Seen {
        let report = self.replica.report();
        let is_up = report.phase == Phase::Serving && self.replica.order().launch.model == launch.model;
        Seen {
            is_current: report.launch == launch.digest(),
            is_up,
            is_ready: is_up && listed(pool, &report.url).is_some_and(Engine::is_ready),
        }
    }

    fn leave(&mut self) {
        self.course = Course::Draining(Instant::now(), Drain::default());
    }

    fn report(&self) -> ReplicaReport {
        let report = self.replica.report();
        match self.course {
            Course::Staying => report,
            Course::Draining(..) => ReplicaReport { phase: Phase::Draining, ..report },
            Course::Stopping => ReplicaReport { phase: Phase::Stopping, ..report },
        }
    }
}
