//! One round after another: reads the registry, and brings each ModelPool a step nearer to what it should be.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt, api::DynamicObject};
use saltgate_admin::{Claim, Client, Error, FleetReport, Launch, Pool, ReplicaReport, Revision};
use saltgate_core::revision::Digest;
use serde::Deserialize;
use serde_json::json;

use super::{
    Config,
    admission::{self, Accepted, Rejection, reject},
    cluster::Cluster,
    nodes::Labels,
    objects::{self, COMPONENT_LABEL, DEPLOYMENT, POOL_LABEL, pool_name},
    placement::Class,
    replicas::{self, Drains},
    resource::{self, Spec},
    status::{Status, Subject},
};
use crate::{link::refusal, scaling::Autoscaler};

pub struct Controller<'a> {
    config: &'a Config,
    cluster: Cluster,
    autoscaler: Autoscaler,
    labels: Labels,
    http: reqwest::Client,
    revisions: HashMap<Digest, Revision>,
    /// By the resource's UID.
    wards: HashMap<String, Ward>,
    /// What last went wrong that is no one pool's.
    problem: Option<String>,
}

#[derive(Default)]
struct Ward {
    status: Option<Status>,
    drains: Drains,
    /// As it was last accepted.
    spares: Option<(Class, u32)>,
}

/// The registry as one round sees it.
struct View<'a> {
    admin: &'a Client,
    pools: Vec<Pool>,
    launches: Vec<Launch>,
}

impl<'a> Controller<'a> {
    pub fn new(config: &'a Config, cluster: Cluster) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let (labels, revisions, wards, problem) = Default::default();
        Ok(Self { config, cluster, autoscaler: Autoscaler::new(), labels, http, revisions, wards, problem })
    }

    /// An error is one of reaching control.
    pub fn round(&mut self, admin: &Client, may_act: impl Fn() -> bool) -> Result<(), Error> {
        let view = View { admin, launches: admin.launches()?, pools: admin.pools()? };
        let resources = self.cluster.pools.state();
        self.autoscaler.forget_all_but(&view.launches);
        self.revisions
            .retain(|digest, _| view.launches.iter().any(|launch| launch.revision.digest == *digest));
        self.wards
            .retain(|uid, _| resources.iter().any(|resource| resource.metadata.uid.as_ref() == Some(uid)));
        self.cluster.begin_round();
        for resource in &resources {
            if !may_act() {
                return Ok(());
            }
            self.with_subject(resource, |this, subject, ward| this.tend(&view, subject, ward))?;
        }
        // Its finalizer was taken off by hand.
        let is_orphan = |pool: &&Pool| resources.iter().all(|resource| resource.name_any() != pool.id);
        for orphan in view.pools.iter().filter(|pool| self.has_claimed(pool)).filter(is_orphan) {
            refusal(admin.give_up_pool(&orphan.id))?;
        }
        let problem = self
            .keep_spares()
            .and(self.labels.follow(&self.cluster, &view.launches))
            .err()
            .map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.problem) {
            tracing::warn!("{problem}");
        }
        self.problem = problem;
        Ok(())
    }

    pub fn report_outage(&mut self, problem: &str) {
        for resource in self.cluster.pools.state() {
            self.with_subject(&resource, |_, subject, _| {
                subject.set("Synced", false, "ControlUnreachable", problem)
            });
        }
    }

    fn with_subject<T>(
        &mut self,
        resource: &DynamicObject,
        work: impl FnOnce(&mut Self, &mut Subject, &mut Ward) -> T,
    ) -> T {
        let uid = resource.uid().unwrap_or_default();
        let mut ward = self.wards.remove(&uid).unwrap_or_default();
        let mut subject = Subject::new(resource.clone(), ward.status.take());
        let result = work(self, &mut subject, &mut ward);
        self.wards.insert(uid, Ward { status: Some(subject.publish(&self.cluster)), ..ward });
        result
    }

    fn has_claimed(&self, pool: &Pool) -> bool {
        pool.kubernetes.as_ref().is_some_and(|claim| claim.namespace == self.cluster.namespace())
    }

    fn tend(&mut self, view: &View, subject: &mut Subject, ward: &mut Ward) -> Result<(), Error> {
        let (admin, name) = (view.admin, subject.resource.name_any());
        let pool = view.pools.iter().find(|pool| pool.id == name);
        let own = pool.filter(|pool| self.has_claimed(pool));
        let pods = self
            .cluster
            .pods
            .state_filter(|pod| pod.labels().get(POOL_LABEL) == Some(&name) && !replicas::has_ended(pod));
        let mut report = FleetReport {
            replicas: pods.iter().filter_map(|pod| replicas::report(pod)).collect(),
            ..FleetReport::default()
        };
        report.replicas.sort_by(|a, b| a.pod.cmp(&b.pod));
        subject.status.observed_generation = subject.resource.metadata.generation;
        subject.status.ready_replicas =
            own.map_or(0, |pool| pool.engines.iter().filter(|engine| engine.is_ready()).count() as u32);

        // Routing comes first, and goes on whatever is wrong with the resource.
        let mut problem = own.map(|pool| self.route(admin, pool, &pods, ward)).transpose()?.flatten();
        let written = if subject.resource.metadata.deletion_timestamp.is_some() {
            (ward.spares, subject.status.desired_replicas) = (None, 0);
            subject.set("Ready", false, "Deleting", "its pods are draining");
            self.dismantle(admin, subject, own, pods.is_empty())?
        } else {
            let mut launch =
                own.and_then(|_| view.launches.iter().find(|launch| launch.pool == name).cloned());
            if let Some((pool, launch)) = own.zip(launch.as_mut()) {
                let steered = self.autoscaler.steer(admin, pool, launch, replicas::fallen(pool, &pods));
                problem = problem
                    .or(refusal(steered.map(|decision| decision.map(|decision| subject.record(decision))))?);
            }
            let (replicas, verdict) = (
                own.map(|_| launch.and_then(|launch| launch.replicas).unwrap_or(0)),
                self.judge(view, subject, pool)?,
            );
            subject.status.desired_replicas = replicas.unwrap_or(0);
            match &verdict {
                Ok(Accepted { launch, spec, class }) => {
                    subject.set(
                        "Accepted",
                        true,
                        "Accepted",
                        format!("it runs {} on {}", launch.model, launch.hardware),
                    );
                    ward.spares = Some((class.clone(), spec.gpu.warm_spares))
                        .filter(|_| launch.bounds.is_some_and(|bounds| bounds.max > 0));
                }
                Err(Rejection { reason, message }) => {
                    subject.set("Accepted", false, reason, message);
                    ward.spares.take_if(|_| replicas == Some(0));
                    report.problem = Some(format!("its ModelPool is rejected: {message}"));
                }
            }
            self.assess(subject, replicas, &report.replicas);
            replicas.map_or(Ok(()), |replicas| self.build(subject, verdict.ok(), replicas))
        };
        match problem.or(written.err().map(|error| format!("{error:#}"))) {
            None => subject.set("Synced", true, "Synced", "its objects and its routes are as they should be"),
            Some(problem) => subject.set("Synced", false, "Refused", &*report.problem.insert(problem)),
        }
        report.assessment = self.autoscaler.assessment(&name);
        refusal(own.map(|pool| admin.report_fleet(&pool.id, &report)).transpose()).map(drop)
    }

    /// Returns what control or the API server refused.
    fn route(
        &self,
        admin: &Client,
        pool: &Pool,
        pods: &[Arc<Pod>],
        ward: &mut Ward,
    ) -> Result<Option<String>, Error> {
        let routed = replicas::route(admin, pool, pods, &mut ward.drains);
        let refused =
            refusal(routed.map(|unrouted| replicas::release(&self.cluster, &self.http, &unrouted)))?;
        Ok(refused.or(replicas::set_gates(&self.cluster, pool, pods).err().map(|error| format!("{error:#}"))))
    }

    /// An accepted resource has also claimed its pool.
    fn judge(
        &mut self,
        view: &View,
        subject: &Subject,
        pool: Option<&Pool>,
    ) -> Result<Result<Accepted, Rejection>, Error> {
        let name = subject.resource.name_any();
        let spec =
            Spec::deserialize(&subject.resource.data["spec"]).map_err(|error| reject("InvalidSpec", error));
        let found =
            spec.and_then(|spec| Ok((admission::find_launch(&name, &spec, pool, &view.launches)?, spec)));
        let ((pool, launch), spec) = match found {
            Ok(found) => found,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let digest = &launch.revision.digest;
        if !self.revisions.contains_key(digest) {
            self.revisions.insert(digest.clone(), view.admin.revision(digest)?);
        }
        let claim = Claim { namespace: self.cluster.namespace().to_owned(), sizing: spec.sizing() };
        let verdict = admission::admit(self.config, spec, pool, launch, &self.revisions[digest]);
        if verdict.is_ok()
            && pool.kubernetes.as_ref() != Some(&claim)
            && let Some(refused) = refusal(view.admin.claim_pool(&name, &claim))?
        {
            return Ok(Err(reject("PoolUnavailable", refused)));
        }
        Ok(verdict)
    }

    /// A resource that is rejected keeps the pods that it had, in the number that the registry asks for.
    fn build(
        &mut self,
        subject: &mut Subject,
        accepted: Option<Accepted>,
        replicas: u32,
    ) -> anyhow::Result<()> {
        let Some(accepted) = accepted else {
            let deployment = self.cluster.find(DEPLOYMENT, &pool_name(&subject.resource.name_any()));
            return deployment.map_or(Ok(()), |deployment| self.cluster.scale(&deployment, replicas));
        };
        if !subject.set_finalizer(&self.cluster, true)? {
            return Ok(());
        }
        for mut object in objects::of_pool(self.config, self.cluster.namespace(), &accepted, replicas)? {
            object["metadata"]["ownerReferences"] =
                json!([subject.resource.controller_owner_ref(&resource::kind())]);
            let what = format!("the {} {}", object["kind"], object["metadata"]["name"]).replace('"', "");
            if self.cluster.keep(object)? {
                subject.announce(
                    false,
                    "DriftRepaired",
                    format!("{what} had been changed, and is as it was"),
                );
            }
        }
        Ok(())
    }

    fn assess(&self, subject: &mut Subject, wanted: Option<u32>, replicas: &[ReplicaReport]) {
        let (ready, deployment) = (
            subject.status.ready_replicas,
            self.cluster.find(DEPLOYMENT, &pool_name(&subject.resource.name_any())),
        );
        let is_rolling = deployment.is_some_and(|found| {
            let status = &found.data["status"];
            status["observedGeneration"].as_i64() < found.metadata.generation
                || status["updatedReplicas"] != status["replicas"]
        });
        let problem = replicas.iter().find_map(|replica| replica.problem.as_deref());
        let (holds, reason) = match wanted {
            None => return subject.set("Ready", false, "Starting", "it has no pool yet"),
            Some(0) => (true, "AtZero"),
            Some(wanted) if ready >= wanted && !is_rolling => (true, "Serving"),
            Some(_) if problem.is_some() => (false, "Stalled"),
            Some(wanted) => (false, if ready >= wanted { "Updating" } else { "Starting" }),
        };
        let counts = format!("{ready} of {} replicas are routed to", wanted.unwrap_or(0));
        subject.set(
            "Ready",
            holds,
            reason,
            problem.map_or(counts.clone(), |problem| format!("{counts}; {problem}")),
        );
    }

    /// The pods go first, under their network policies. The garbage collector then takes the rest.
    fn dismantle(
        &self,
        admin: &Client,
        subject: &Subject,
        pool: Option<&Pool>,
        is_empty: bool,
    ) -> Result<anyhow::Result<()>, Error> {
        let name = pool_name(&subject.resource.name_any());
        if let Some(deployment) = self.cluster.find(DEPLOYMENT, &name) {
            return Ok(self.cluster.delete(DEPLOYMENT, &deployment));
        } else if !is_empty {
            return Ok(Ok(()));
        }
        let refused = refusal(pool.map(|pool| admin.give_up_pool(&pool.id)).transpose())?;
        Ok(refused.map_or_else(
            || subject.set_finalizer(&self.cluster, false).map(drop),
            |refused| Err(anyhow::Error::msg(refused)),
        ))
    }

    /// A class gets the most spares that any of its pools asks for.
    fn keep_spares(&mut self) -> anyhow::Result<()> {
        let mut counts = BTreeMap::<_, u32>::new();
        for (class, count) in self
            .wards
            .values()
            .flat_map(|ward| &ward.spares)
            .filter(|(class, count)| class.gpus > 0 && *count > 0)
        {
            counts.entry(class).and_modify(|most| *most = *count.max(most)).or_insert(*count);
        }
        let wanted =
            Vec::from_iter(counts.into_iter().map(|(class, count)| class.spares(self.config, count)));
        let is_spare = |found: &&Arc<DynamicObject>| {
            found.labels().get(COMPONENT_LABEL).is_some_and(|component| component == "spare")
        };
        for found in self.cluster.all(DEPLOYMENT).iter().filter(is_spare) {
            if wanted.iter().all(|spares| spares["metadata"]["name"] != found.name_any()) {
                self.cluster.delete(DEPLOYMENT, found)?;
            }
        }
        wanted.into_iter().try_for_each(|spares| self.cluster.keep(spares).map(drop))
    }
}
