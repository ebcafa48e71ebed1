//! Carries out control's errands: a canary's trials on one engine, and a comparison of salts.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use saltgate_core::{
    catalog::Endpoint,
    ids::PoolId,
    isolation::{Errand, Finding, SaltSample, Trial, Verdict},
    salt::{MasterSecret, Salt},
};
use saltgate_net::tls::Trust;
use tokio::runtime::Handle;

use super::{
    Engines,
    probe::Probe,
    problem::Problem,
    proof::{PROMPT_TOKENS, Subject},
};
use crate::{admission::Gate, catalog::Credential, request::Request};

const SAMPLED_KEYS: usize = 1024;
/// Real trust groups start at 1, so none can ever have a canary's salt.
const GENERATION: u32 = 0;

pub struct Canary {
    pub engines: Arc<Engines>,
    pub gate: Gate,
    pub master: Arc<MasterSecret>,
    pub trust: Trust,
    /// For each request.
    pub timeout: Duration,
}

impl Canary {
    /// Errands run on the caller's runtime, for as long as the caller keeps this.
    pub fn take_errands(self: &Arc<Self>) {
        let (runtime, canary) = (Handle::current(), Arc::downgrade(self));
        self.gate.run_errands(move |errand| {
            let running = canary.upgrade().map(|canary| runtime.spawn(canary.run(errand)));
            let finding = async { running?.await.ok() };
            Box::pin(async { finding.await.unwrap_or(Finding::Failed("the proxy is stopping".into())) })
        });
    }

    async fn run(self: Arc<Self>, errand: Errand) -> Finding {
        match errand {
            Errand::Salts => {
                Finding::Salts(compare_salts(&self.master, &self.gate.sample_credentials(SAMPLED_KEYS)))
            }
            Errand::Canary { pool, url } => self
                .try_engine(&pool, &url)
                .await
                .unwrap_or_else(|problem| Finding::Failed(problem.to_string())),
        }
    }

    async fn try_engine(&self, pool: &PoolId, url: &str) -> Result<Finding, Problem> {
        let table = Arc::clone(&self.engines.table());
        let replica = table.in_service(pool).find(|replica| replica.url == url).ok_or(Problem::Unproven)?;
        let origin = &replica.contact.as_ref().ok_or(Problem::BadUrl)?.origin;
        let (probe, models) =
            (Probe::new(&self.trust, origin, replica.verdict()?.address, self.timeout), table.models(pool));
        let (subject, mut trials) = (Subject::choose(&probe, &models).await?, Vec::new());
        for endpoint in subject.endpoints() {
            let trial = self.try_endpoint(&subject, endpoint).await;
            let leaks = trial.as_ref().is_ok_and(|trial| trial.verdict() == Verdict::Leak);
            trials.push((endpoint, trial.map_err(|problem| problem.to_string())));
            if leaks {
                break;
            }
        }
        Ok(Finding::Canary(trials))
    }

    async fn try_endpoint(&self, subject: &Subject<'_>, endpoint: Endpoint) -> Result<Trial, Problem> {
        for tokens in PROMPT_TOKENS {
            let (prompt, other) =
                (subject.fresh_request(endpoint, tokens)?, subject.fresh_request(endpoint, tokens)?);
            let trial = self.trial(subject, &prompt, &other).await?;
            if trial.verdict() != Verdict::Blind {
                return Ok(trial);
            }
        }
        Err(Problem::NoHit(endpoint))
    }

    /// Every group is new, since a chat template gives all of one group's prompts the same start. The last one is
    /// there for the reason that a proof's is.
    async fn trial(
        &self,
        subject: &Subject<'_>,
        prompt: &Request,
        other: &Request,
    ) -> Result<Trial, Problem> {
        let [owner, stranger, bystander, latecomer] = std::array::from_fn(|_| self.new_group());
        let mut steps = [
            (prompt, &owner),
            (prompt, &stranger),
            (other, &bystander),
            (prompt, &owner),
            (prompt, &latecomer),
        ];
        let swapped = rand::random();
        if swapped {
            steps.swap(1, 2);
        }
        let mut seen = [(0, 0); 5];
        for (index, (request, salt)) in steps.into_iter().enumerate() {
            let (began, cached) = (Instant::now(), subject.send(request, salt).await?);
            seen[index] = (cached.unwrap_or(0), began.elapsed().as_micros() as u64);
            if let (Some(cached_across @ 1..), false) = (cached, index == 3) {
                return Ok(Trial { cached_across, ..Trial::default() });
            }
        }
        if swapped {
            seen.swap(1, 2);
        }
        let [_, (_, across_us), (_, fresh_us), (cached_within, within_us), _] = seen;
        Ok(Trial { cached_within, cached_across: 0, across_us, fresh_us, within_us })
    }

    fn new_group(&self) -> Salt {
        let id = format!("canary-{:032x}", rand::random::<u128>());
        self.master
            .salt(&id.parse().expect("it is short, and has only letters, digits and a dash"), GENERATION)
    }
}

/// Looks at the very salts that requests are stamped with.
fn compare_salts(master: &MasterSecret, keys: &[Arc<Credential>]) -> SaltSample {
    let (mut holders, mut is_faulty) = (HashMap::new(), HashMap::new());
    for Credential { key, salt, .. } in keys.iter().map(|credential| &**credential) {
        let holder = *holders.entry(salt.expose()).or_insert((&key.tenant, &key.trust_group));
        *is_faulty.entry(&key.trust_group).or_insert(false) |= holder != (&key.tenant, &key.trust_group)
            || *salt != master.salt(&key.trust_group, key.generation);
    }
    SaltSample {
        trust_groups: is_faulty.len() as u32,
        faults: is_faulty.values().filter(|&&is_faulty| is_faulty).count() as u32,
    }
}

#[cfg(test)]
mod tests {
    use saltgate_core::catalog::Item;

    use super::*;
    use crate::catalog::{
        Keeper,
        tests::{key, master, tenant},
    };

    #[test]
    fn a_salt_that_two_tenants_share_or_that_is_not_the_masters_is_a_fault() {
        let (master, other_master) = (master(), master());
        let mut keeper = Keeper::new(master.clone());
        keeper.apply(&[tenant("acme", false), tenant("rival", false), key("a", 1), key("b", 1)]);
        let sample =
            |keeper: &Keeper, master| compare_salts(master, &keeper.catalog().sample_credentials(10));
        assert_eq!(sample(&keeper, &master), SaltSample { trust_groups: 2, faults: 0 });
        assert_eq!(sample(&keeper, &other_master), SaltSample { trust_groups: 2, faults: 2 });

        let Item::Key(mut intruder) = key("c", 1) else { unreachable!() };
        (intruder.tenant, intruder.trust_group) = ("rival".parse().unwrap(), "a".parse().unwrap());
        keeper.apply(&[Item::Key(intruder)]);
        assert_eq!(sample(&keeper, &master), SaltSample { trust_groups: 2, faults: 1 });
    }
}
