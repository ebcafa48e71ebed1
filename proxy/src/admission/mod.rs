//! What workers ask before they serve: who is calling, and may this request run.

mod counting;
mod meter;
mod order;

use std::{
    io,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use saltgate_core::{
    catalog::{Class, Model, Scope, Tenant},
    ids::{KeyId, TenantId},
    inquiry::{Inquiry, Reply},
    isolation::{Errand, Finding},
    key::KeyHash,
    load::{PoolLoad, PoolState},
    money::Prices,
    salt::Salt,
    sync::EngineReport,
    time::UnixMs,
};
use tokio::sync::{mpsc, oneshot, watch};

use self::counting::Counting;
pub use self::{
    meter::{Cutoff, Meter},
    order::Admitted,
};
use crate::{
    catalog::{Catalog, Credential, Served, Topology},
    engines::Sender,
    ledger::{Desk, Mode},
    refusal::Refusal,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub mode: Mode,
    pub spool_full: bool,
    /// What has yet to settle.
    pub spool_bytes: u64,
    pub spool_records: u64,
    /// When the first of those requests ended.
    pub oldest_unsettled: Option<UnixMs>,
    /// The time that this process has spent in degraded mode, in all.
    pub degraded_ms: u64,
    /// How many requests the grants did not cover, so that control decided them.
    pub asks: u64,
    pub degraded_admissions: u64,
}

/// Longer than control lets a question wait, and then takes to have a change confirmed.
const INQUIRY_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) type Question = (Inquiry, oneshot::Sender<Reply>);
type Follower = Box<dyn Fn(Vec<PoolState>) -> Vec<PoolLoad> + Send + Sync>;
type Runner = Box<dyn Fn(Errand) -> BoxFuture<'static, Finding> + Send + Sync>;

/// What workers share with the link's threads.
pub(crate) struct Shared {
    catalog: Arc<Catalog>,
    desk: Arc<Desk>,
    /// When the ledger's clock read zero.
    pub origin: Instant,
    pub status: ArcSwap<Status>,
    pub engines: watch::Sender<Vec<EngineReport>>,
    pub follower: OnceLock<Follower>,
    pub runner: OnceLock<Runner>,
    pub counting: Counting,
    questions: mpsc::Sender<Question>,
}

impl Shared {
    pub fn new(
        catalog: Arc<Catalog>,
        desk: Arc<Desk>,
        origin: Instant,
        questions: mpsc::Sender<Question>,
    ) -> io::Result<Self> {
        let (status, engines, follower, runner) = Default::default();
        Ok(Self {
            catalog,
            desk,
            origin,
            status,
            engines,
            follower,
            runner,
            counting: Counting::start()?,
            questions,
        })
    }

    pub fn now_ms(&self) -> u64 {
        ms_since(self.origin)
    }
}

fn ms_since(origin: Instant) -> u64 {
    origin.elapsed().as_millis() as u64
}

/// A valid key of an active tenant.
#[derive(Clone)]
pub struct Caller {
    credential: Arc<Credential>,
    tenant: Arc<Tenant>,
}

impl Caller {
    pub fn tenant(&self) -> &TenantId {
        &self.tenant.id
    }

    pub fn key(&self) -> &KeyId {
        &self.credential.key.id
    }

    pub fn may(&self, scope: Scope) -> bool {
        self.credential.key.allows(scope)
    }

    pub fn salt(&self) -> &Salt {
        &self.credential.salt
    }

    pub fn settings(&self) -> &Tenant {
        &self.tenant
    }

    pub(crate) fn sender(&self) -> Sender<'_> {
        let Credential { affinity, salt, tenant, .. } = &*self.credential;
        Sender { group: *affinity, salt, tenant: Arc::as_ptr(tenant).addr() }
    }

    fn check_model(&self, model: &Model, now: UnixMs) -> Result<Prices, Refusal> {
        match model.prices_at(now).filter(|_| model.is_offered_to(&self.tenant)) {
            None => Err(Refusal::UnknownModel),
            Some(_) if model.is_retired_at(now) => Err(Refusal::ModelRetired),
            Some(_) if model.killed => Err(Refusal::ModelDisabled),
            Some(prices) if model.class == Class::Embedding => {
                Ok(Prices { output: Prices::FREE.output, ..prices })
            }
            Some(prices) => Ok(prices),
        }
    }
}

/// For the `x-ratelimit` headers. What remains leaves out grants that other proxies hold unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimits {
    pub limit_requests: u64,
    pub remaining_requests: u64,
    pub limit_tokens: u64,
    pub remaining_tokens: u64,
    pub reset_ms: u32,
}

#[derive(Clone)]
pub struct Gate(Arc<Shared>);

impl Gate {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self(shared)
    }

    /// `token` is the key as the client sent it.
    pub fn authenticate(&self, token: Option<&[u8]>) -> Result<Caller, Refusal> {
        let token = token.filter(|token| !token.is_empty()).ok_or(Refusal::MissingKey)?;
        let status = self.status();
        // Without a catalog that it may trust, the proxy cannot even say that a key is wrong.
        if matches!(status.mode, Mode::Starting | Mode::Expired) {
            return Err(Refusal::ControlUnavailable);
        }
        let credential = self.0.catalog.credential(&KeyHash::of(token)).ok_or(Refusal::InvalidKey)?;
        if credential.key.expires_at.is_some_and(|expires_at| self.now() >= expires_at) {
            return Err(Refusal::ExpiredKey);
        }
        let tenant = credential.tenant.load_full();
        if tenant.suspended { Err(Refusal::Suspended) } else { Ok(Caller { credential, tenant }) }
    }

    pub fn models(&self, caller: &Caller) -> Vec<(Arc<Served>, Prices)> {
        let (topology, now) = (self.topology().borrow().clone(), self.now());
        let priced =
            |served: &Arc<Served>| Some((served.clone(), caller.check_model(&served.model, now).ok()?));
        topology.models.iter().filter_map(priced).collect()
    }

    /// By name or alias.
    pub fn model(&self, caller: &Caller, name: &str) -> Result<(Arc<Served>, Prices), Refusal> {
        self.priced_model(caller, name, self.now())
    }

    fn priced_model(
        &self,
        caller: &Caller,
        name: &str,
        now: UnixMs,
    ) -> Result<(Arc<Served>, Prices), Refusal> {
        let served = self.0.catalog.model(name).ok_or(Refusal::UnknownModel)?;
        caller.check_model(&served.model, now).map(|prices| (served, prices))
    }

    pub(crate) fn sample_credentials(&self, most: usize) -> Vec<Arc<Credential>> {
        self.0.catalog.sample_credentials(most)
    }

    pub fn rate_limits(&self, caller: &Caller) -> RateLimits {
        let (now, limits) = (self.now(), &caller.tenant.limits);
        let (remaining_requests, remaining_tokens) = caller.credential.wallet.remaining(now.minute(), limits);
        RateLimits {
            limit_requests: limits.rpm,
            remaining_requests,
            limit_tokens: limits.tpm,
            remaining_tokens,
            reset_ms: now.minute().ms_left(now),
        }
    }

    /// Has control answer a tenant's question about its account.
    pub async fn inquire(&self, inquiry: Inquiry) -> Reply {
        let (reply, answered) = oneshot::channel();
        drop(self.0.questions.try_send((inquiry, reply)));
        tokio::time::timeout(INQUIRY_TIMEOUT, answered)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or(Reply::Unavailable)
    }

    /// Control's time.
    pub fn now(&self) -> UnixMs {
        self.0.desk.control_time(self.0.now_ms())
    }

    pub fn topology(&self) -> watch::Receiver<Arc<Topology>> {
        self.0.catalog.topology()
    }

    /// Replaces what control has been told about engines.
    pub fn report_engines(&self, engines: Vec<EngineReport>) {
        self.0.engines.send_replace(engines);
    }

    /// Has `follower` take each of control's states of the pools, and give the answer. Only the first call counts.
    pub fn follow_pools(&self, follower: impl Fn(Vec<PoolState>) -> Vec<PoolLoad> + Send + Sync + 'static) {
        self.0.follower.get_or_init(|| Box::new(follower));
    }

    /// Has `runner` carry out control's errands. Only the first call counts.
    pub fn run_errands(
        &self,
        runner: impl Fn(Errand) -> BoxFuture<'static, Finding> + Send + Sync + 'static,
    ) {
        self.0.runner.get_or_init(|| Box::new(runner));
    }

    pub fn status(&self) -> Status {
        **self.0.status.load()
    }
}
