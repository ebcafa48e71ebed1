//! The load on every pool, as a state machine that lasts one leadership term.
//!
//! The caller hands in the catalog, engines' gauges and proxies' reports, calls [`Loads::step`] after each round
//! of scrapes, and sends each proxy its states.

mod placement;
pub(crate) mod scrape;
mod shares;
mod speed;
#[cfg(test)]
mod tests;
mod watermarks;

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use saltgate_admin::{EngineGauges, PoolCondition};
use saltgate_core::{
    catalog::{Item, Pool},
    gauges::Gauges,
    ids::{PoolId, TenantId},
    load::{EngineId, EngineState, PoolLoad, PoolState, STALE_MS, STATE_EVERY_MS, Terms},
    sync::Session,
};

use self::{
    placement::Placement,
    shares::Shares,
    speed::Speed,
    watermarks::{Demand, Measured, Watch},
};

/// An engine whose last good scrape is older counts as unmeasured.
pub const GAUGES_LAST_MS: u64 = 5_000;

/// One engine to scrape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub pool: PoolId,
    pub url: String,
    pub metrics_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scrape {
    pub gauges: Gauges,
    pub kv_tokens: Option<u64>,
    /// Since the engine started.
    pub output_tokens: Option<u64>,
}

/// What one tenant has lost to saturation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub shed: u64,
    pub left: u64,
}

/// One pool, for operators.
pub struct Summary {
    pub condition: PoolCondition,
    pub queued: u64,
    pub cut_priority: Option<i32>,
    pub demand: saltgate_admin::Demand,
    /// By URL: the gauges, or why there are none.
    pub engines: HashMap<String, Result<EngineGauges, String>>,
}

#[derive(Default)]
struct Reading {
    /// The last good one, and when it came.
    scrape: Option<(Scrape, u64)>,
    is_new: bool,
    problem: Option<String>,
}

struct Ward {
    pool: Pool,
    readings: HashMap<EngineId, Reading>,
    /// Each proxy's last, and when it came.
    reports: BTreeMap<Session, (PoolLoad, u64)>,
    watch: Watch,
    shares: Shares,
    placement: Placement,
    speed: Speed,
    /// As last sent, with no terms.
    sent: Option<PoolState>,
    is_unsettled: bool,
    /// Only its totals are kept up.
    totals: saltgate_admin::Demand,
}

#[derive(Default)]
pub struct Loads {
    wards: BTreeMap<PoolId, Ward>,
    losses: HashMap<TenantId, Losses>,
    send_at_ms: u64,
}

impl Loads {
    pub fn learn(&mut self, item: &Item) {
        match item {
            Item::Pool(pool) => {
                let ward = self.wards.entry(pool.id.clone()).or_insert_with(|| Ward::new(pool.clone()));
                if mem::replace(&mut ward.pool, pool.clone()).watermarks != pool.watermarks {
                    // Held under its new marks, a pool with demand would never be calm.
                    ward.watch = Watch::default();
                }
            }
            Item::RemovePool(id) => drop(self.wards.remove(id)),
            _ => {}
        }
    }

    /// Only engines that some proxy routes to, since the idle gauges of any other would hide a full pool.
    pub fn targets(&self) -> Vec<Target> {
        let targets = self.wards.values().flat_map(|ward| {
            let Pool { id, metrics_port, .. } = &ward.pool;
            let target = |(url, ..): (&str, _, _)| Target {
                pool: id.clone(),
                url: url.into(),
                metrics_port: *metrics_port,
            };
            ward.in_service().into_iter().map(target)
        });
        targets.collect()
    }

    pub fn scraped(&mut self, target: &Target, result: Result<Scrape, String>, now_ms: u64) {
        let Some(ward) = self.wards.get_mut(&target.pool) else { return };
        let reading = ward.readings.entry(EngineId::of(&target.url)).or_default();
        match result {
            Ok(scrape) => {
                if let Some((earlier, at_ms)) = &reading.scrape {
                    ward.speed.observe(earlier, &scrape, now_ms - at_ms);
                    ward.totals.preemptions_total +=
                        scrape.gauges.preemptions.saturating_sub(earlier.gauges.preemptions);
                }
                *reading = Reading { scrape: Some((scrape, now_ms)), is_new: true, problem: None };
            }
            Err(problem) => {
                if reading.problem.is_none() {
                    tracing::warn!(pool = %target.pool, engine = target.url, "no metrics: {problem}");
                }
                reading.problem = Some(problem);
            }
        }
    }

    pub fn report(&mut self, session: Session, loads: Vec<PoolLoad>, now_ms: u64) {
        for mut load in loads {
            for tenant in load.tenants.iter().filter(|tenant| tenant.shed + tenant.left > 0) {
                let losses = self.losses.entry(tenant.tenant.clone()).or_default();
                (losses.shed, losses.left) = (losses.shed + tenant.shed, losses.left + tenant.left);
            }
            let Some(ward) = self.wards.get_mut(&load.pool) else { continue };
            let lost: u64 = load.tenants.iter().map(|tenant| tenant.shed + tenant.left).sum();
            ward.totals.sent_total += load.traffic.sent;
            ward.totals.turned_away_total += lost + load.traffic.missed;
            ward.placement.count(&mem::take(&mut load.groups));
            ward.shares.count(&load.tenants);
            ward.reports.insert(session, (load, now_ms));
        }
    }

    /// The states for each of `sessions`, or nothing if they would be no news.
    pub fn step(&mut self, sessions: &[Session], now_ms: u64) -> Vec<(Session, Vec<PoolState>)> {
        let mut states: Vec<_> = sessions.iter().map(|&session| (session, Vec::new())).collect();
        let mut is_due = now_ms >= self.send_at_ms;
        for ward in self.wards.values_mut() {
            ward.reports
                .retain(|session, (_, at_ms)| sessions.contains(session) && now_ms < *at_ms + STALE_MS);
            let (state, mut terms) = ward.step(sessions, now_ms);
            is_due |= mem::replace(&mut ward.is_unsettled, !terms.is_empty()) || ward.is_unsettled;
            is_due |= ward.sent.as_ref() != Some(&state);
            for (session, states) in &mut states {
                states.push(PoolState { terms: terms.remove(session), ..state.clone() });
            }
            ward.sent = Some(state);
        }
        if !is_due {
            return Vec::new();
        }
        self.send_at_ms = now_ms + STATE_EVERY_MS;
        states
    }

    /// Since the last call.
    pub fn take_losses(&mut self) -> HashMap<TenantId, Losses> {
        mem::take(&mut self.losses)
    }

    pub fn summaries(&self, now_ms: u64) -> HashMap<PoolId, Summary> {
        self.wards.iter().map(|(id, ward)| (id.clone(), ward.summary(now_ms))).collect()
    }
}

impl Reading {
    fn current(&self, now_ms: u64) -> Option<Scrape> {
        self.scrape.filter(|&(_, at_ms)| now_ms < at_ms + GAUGES_LAST_MS).map(|(scrape, _)| scrape)
    }
}

impl Ward {
    fn new(pool: Pool) -> Self {
        let (readings, reports, watch, shares, placement, speed, totals) = Default::default();
        Self {
            pool,
            readings,
            reports,
            watch,
            shares,
            placement,
            speed,
            totals,
            sent: None,
            is_unsettled: false,
        }
    }

    /// Each engine's URL, its id, and the requests that proxies have open there.
    fn in_service(&self) -> Vec<(&str, EngineId, u64)> {
        let mut open = HashMap::<_, u64>::new();
        for &(engine, count) in self.reports.values().flat_map(|(load, _)| &load.engines) {
            *open.entry(engine).or_default() += count;
        }
        let listed = self.pool.engines.iter().filter(|engine| !engine.draining);
        let known = listed.map(|engine| (engine.url.as_str(), EngineId::of(&engine.url)));
        known.filter_map(|(url, id)| Some((url, id, *open.get(&id)?))).collect()
    }

    fn step(&mut self, sessions: &[Session], now_ms: u64) -> (PoolState, BTreeMap<Session, Terms>) {
        let serving: Vec<_> = self.in_service().into_iter().map(|(_, id, open)| (id, open)).collect();
        let marks = self.pool.watermarks;
        let (mut earlier, mut engines, mut measured) =
            (mem::take(&mut self.readings), Vec::new(), Vec::new());
        for &(engine, open) in &serving {
            let mut reading = earlier.remove(&engine).unwrap_or_default();
            let (gauges, is_new) =
                (reading.current(now_ms).map(|scrape| scrape.gauges), mem::take(&mut reading.is_new));
            let is_full = gauges.is_some_and(|gauges| watermarks::is_full(&gauges, &marks));
            let counted = gauges.map_or(0, |gauges| gauges.running + gauges.waiting);
            engines.push(EngineState { engine, open, counted, is_full });
            measured.extend(gauges.map(|gauges| Measured { gauges, is_new }));
            self.readings.insert(engine, reading);
        }
        let ids: Vec<_> = serving.iter().map(|&(engine, _)| engine).collect();
        let places = self.placement.step(&ids, now_ms);
        if engines.len() < 2 {
            engines.clear();
        }
        let state = PoolState { pool: self.pool.id.clone(), engines, places, terms: None };

        let open = serving.iter().map(|&(_, open)| open).sum();
        let loads = self.reports.values().map(|(load, _)| load);
        let use_of_pool = self.shares.step(loads, &self.pool.reservations, open, now_ms);
        let listed = self.pool.engines.iter().filter(|engine| !engine.draining).count();
        let demand = Demand { serving: serving.len(), listed, shares: use_of_pool };
        let before = self.watch.condition();
        let verdict = self.watch.step(&measured, &marks, &demand, now_ms);
        if self.watch.condition() != before {
            tracing::info!(pool = %self.pool.id, condition = ?self.watch.condition(), "a pool's load has changed");
        }
        let Some(verdict) = verdict else {
            self.shares = Shares::default();
            return (state, BTreeMap::new());
        };
        let reports: Vec<_> =
            sessions.iter().map(|session| self.reports.get(session).map(|(load, _)| load)).collect();
        let terms = sessions
            .iter()
            .copied()
            .zip(self.shares.divide(verdict, self.speed.tokens_per_second(), &reports))
            .collect();
        self.reports.values_mut().for_each(|(load, _)| load.spare = 0.0);
        (state, terms)
    }

    fn summary(&self, now_ms: u64) -> Summary {
        let engines = self.in_service().into_iter().filter_map(|(url, id, _)| {
            let reading = self.readings.get(&id)?;
            let gauges = reading.current(now_ms).map(|Scrape { gauges, kv_tokens, .. }| EngineGauges {
                running: gauges.running,
                waiting: gauges.waiting,
                kv_usage: gauges.kv_usage,
                kv_tokens,
            });
            Some((url.to_owned(), gauges.map(Ok).or_else(|| reading.problem.clone().map(Err))?))
        });
        let tenants = self.reports.values().flat_map(|(load, _)| &load.tenants);
        Summary {
            condition: self.watch.condition(),
            cut_priority: self.watch.cut_priority(),
            queued: tenants.map(|tenant| tenant.waiting).sum(),
            engines: engines.collect(),
            demand: saltgate_admin::Demand {
                proxies: self.reports.len() as u32,
                open: self.in_service().iter().map(|&(.., open)| open).sum(),
                waking: self.reports.values().map(|(load, _)| load.traffic.waking).sum(),
                ..self.totals
            },
        }
    }
}
