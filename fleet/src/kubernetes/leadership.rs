//! One controller of several leads, by a Lease. Each write names the version that it replaces, and each controller
//! times the lease on its own clock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams};
use tokio::{
    runtime::Handle,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

const NAME: &str = "saltgate-controller";
/// Others wait for this long after they last saw it change.
const LEASE: Duration = Duration::from_secs(20);
/// Its holder stops this long after it last set out to renew it.
const TRUSTED: Duration = Duration::from_secs(12);
const TRY_EVERY: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_secs(4);

pub struct Leadership {
    renewed_at: Arc<Mutex<Option<Instant>>>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

struct Candidate {
    api: Api<Lease>,
    identity: String,
    /// The lease as it last was, and since when.
    seen: Option<(Option<LeaseSpec>, Instant)>,
}

impl Leadership {
    pub fn seek(runtime: &Handle, client: Client) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let identity = format!("{host}_{:08x}", rand::random::<u32>());
        let mut candidate = Candidate { api: Api::default_namespaced(client), identity, seen: None };
        let (renewed_at, stop) = (Arc::new(Mutex::new(None)), CancellationToken::new());
        let (own, stopped) = (renewed_at.clone(), stop.clone());
        let task = runtime.spawn(async move {
            loop {
                let (began, is_resigning) = (Instant::now(), stopped.is_cancelled());
                match timeout(ANSWER_LIMIT, candidate.write(is_resigning)).await {
                    _ if is_resigning => return,
                    Ok(Ok(leads)) => *own.lock().expect("nothing panics under it") = leads.then_some(began),
                    Ok(Err(kube::Error::Api(status)))
                        if status.is_conflict() || status.is_already_exists() => {}
                    Ok(Err(error)) => tracing::warn!("cannot read or write the lease: {error}"),
                    Err(_) => tracing::warn!("the Kubernetes API does not answer"),
                }
                stopped.run_until_cancelled(sleep(TRY_EVERY)).await;
            }
        });
        Self { renewed_at, stop, task }
    }

    pub fn is_held(&self) -> bool {
        self.renewed_at.lock().expect("nothing panics under it").is_some_and(|at| at.elapsed() < TRUSTED)
    }

    /// So that another need not wait for the lease to run out.
    pub async fn resign(self) {
        self.stop.cancel();
        drop(self.task.await);
    }
}

impl Candidate {
    /// Returns whether the lease was its own to write.
    async fn write(&mut self, is_resigning: bool) -> kube::Result<bool> {
        let found = self.api.get_opt(NAME).await?;
        let (is_new, mut lease) = (found.is_none(), found.unwrap_or_default());
        let unchanged = self.seen.take().filter(|(spec, _)| *spec == lease.spec);
        let since = self.seen.insert(unchanged.unwrap_or_else(|| (lease.spec.clone(), Instant::now()))).1;
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            if is_resigning || spec.holder_identity.is_some() && since.elapsed() < LEASE {
                return Ok(false);
            }
            (spec.acquire_time, spec.lease_transitions) =
                (Some(now.clone()), Some(spec.lease_transitions.map_or(0, |count| count + 1)));
        }
        spec.holder_identity = (!is_resigning).then(|| self.identity.clone());
        (spec.renew_time, spec.lease_duration_seconds) = (Some(now), Some(LEASE.as_secs() as i32));
        lease.metadata.name = Some(NAME.into());
        let params = PostParams::default();
        if is_new {
            self.api.create(&params, &lease).await
        } else {
            self.api.replace(NAME, &params, &lease).await
        }
        .map(|_| true)
    }
}
