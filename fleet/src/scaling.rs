//! The autoscaler, which both controllers run. `docs/autoscaling.md` is its manual.

mod law;
mod meter;
pub mod replay;
mod scaler;

use std::{collections::HashMap, time::Instant};

use saltgate_admin::{Client, Decision, Error, Launch, Pool, Replicas, Sizing};

use self::{meter::Sample, scaler::Scaler};

pub(crate) struct Autoscaler {
    scalers: HashMap<String, Scaler>,
    origin: Instant,
}

impl Autoscaler {
    pub fn new() -> Self {
        Self { scalers: HashMap::new(), origin: Instant::now() }
    }

    /// Takes one look at a pool. A decision is recorded before it goes into the launch, so a successor starts from it.
    /// `fallen` engines are out of routing for a fault, so their load is unknown.
    pub fn steer(
        &mut self,
        admin: &Client,
        pool: &Pool,
        launch: &mut Launch,
        fallen: usize,
    ) -> Result<Option<Decision>, Error> {
        let Some((sizing, bounds)) = pool.sizing().zip(launch.bounds) else { return Ok(None) };
        if !self.scalers.contains_key(&pool.id) {
            let throughput = admin.decisions(&pool.id)?.pop().and_then(|last| last.throughput);
            self.scalers.insert(pool.id.clone(), Scaler::new(throughput));
        }
        let sizing = Sizing { replicas: Replicas { min: bounds.clamp(reserved(pool)), ..bounds }, ..sizing };
        let mut sample = Sample::of(pool, self.origin.elapsed().as_millis() as u64);
        sample.engines.extend(vec![None; fallen]);
        let scaler = self.scalers.get_mut(&pool.id);
        let Some(new) = scaler.and_then(|scaler| scaler.step(&sizing, pool.target_replicas, sample)) else {
            return Ok(None);
        };
        let decision = admin.add_decision(&pool.id, &new)?.value;
        tracing::info!(pool = pool.id, from = new.from, to = new.to, reason = ?new.reason, "{}", new.detail);
        launch.replicas = Some(new.to);
        Ok(Some(decision))
    }

    pub fn is_empty(&self) -> bool {
        self.scalers.is_empty()
    }

    pub fn assessment(&self, pool: &str) -> Option<String> {
        self.scalers.get(pool)?.assessment.clone()
    }

    pub fn forget_all_but(&mut self, launches: &[Launch]) {
        self.scalers
            .retain(|pool, _| launches.iter().any(|launch| launch.pool == *pool && launch.bounds.is_some()));
    }
}

/// The fewest replicas whose caches hold what has been sold.
fn reserved(pool: &Pool) -> u32 {
    let (percent, tokens) = pool
        .reservations
        .iter()
        .fold((0, 0), |(percent, tokens), held| (percent + held.percent, tokens + held.cache_tokens));
    let each = pool.kv_tokens.unwrap_or(0) * u64::from(100_u32.saturating_sub(percent)) / 100;
    u32::try_from(tokens.div_ceil(each.max(1))).unwrap_or(u32::MAX).max((percent > 0).into())
}
