//! The controller's namespace: what watches have shown of it, and blocking calls that change it.

use std::{
    collections::HashMap,
    fmt::Debug,
    future::ready,
    hash::Hash,
    sync::{Arc, mpsc::SyncSender},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher,
    },
};
use saltgate_core::revision::Digest;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{runtime::Handle, time::timeout};

use super::{
    objects::{DEPLOYMENT, KINDS, Kind, MANAGER_LABEL},
    resource,
};

const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const LIST_LIMIT: Duration = Duration::from_secs(60);
/// Where `kubectl rollout restart` leaves its mark, which is no drift.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct Cluster {
    pub client: Client,
    pub pools: Store<DynamicObject>,
    pub pods: Store<Pod>,
    runtime: Handle,
    owned: HashMap<&'static str, (Api<DynamicObject>, Store<DynamicObject>)>,
    /// By kind and name, in this round and in the one before.
    written: [HashMap<(String, String), Written>; 2],
}

/// The two differ by the API server's defaults.
struct Written {
    asked: Digest,
    stored: Digest,
}

impl Cluster {
    /// Returns once every kind has been listed. `news` hears of each change.
    pub fn watch(runtime: &Handle, client: Client, news: &SyncSender<()>) -> anyhow::Result<Self> {
        let own = watcher::Config::default().labels(&format!("{}={}", MANAGER_LABEL.0, MANAGER_LABEL.1));
        let dynamic = |kind: ApiResource, config: &watcher::Config| {
            let api = Api::default_namespaced_with(client.clone(), &kind);
            follow(runtime, api.clone(), kind, config.clone(), news.clone()).map(|store| (api, store))
        };
        let owned = KINDS.into_iter().map(|(version, kind)| {
            let (group, version) = version.split_once('/').unwrap_or(("", version));
            Ok((kind, dynamic(ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)), &own)?))
        });
        Ok(Self {
            pools: dynamic(resource::kind(), &watcher::Config::default())?.1,
            owned: owned.collect::<anyhow::Result<_>>()?,
            pods: follow(runtime, Api::default_namespaced(client.clone()), (), own, news.clone())?,
            runtime: runtime.clone(),
            written: Default::default(),
            client,
        })
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Makes one call. None if it met an object that has changed or gone, which the next round will have seen.
    pub fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<Option<T>> {
        match self
            .wait(async { timeout(ANSWER_LIMIT, call).await })
            .context("the Kubernetes API does not answer")?
        {
            Err(kube::Error::Api(status))
                if status.is_conflict() || status.is_already_exists() || status.is_not_found() =>
            {
                Ok(None)
            }
            Err(kube::Error::Api(status)) => Err(anyhow::Error::msg(status.message)),
            other => Ok(Some(other?)),
        }
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn all(&self, (_, kind): Kind) -> Vec<Arc<DynamicObject>> {
        self.owned[kind].1.state()
    }

    pub fn find(&self, (_, kind): Kind, name: &str) -> Option<Arc<DynamicObject>> {
        self.owned[kind].1.find(|object| object.metadata.name.as_deref() == Some(name))
    }

    pub fn scale(&self, deployment: &DynamicObject, replicas: u32) -> anyhow::Result<()> {
        if deployment.data["spec"]["replicas"] != replicas {
            let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
            self.call(self.owned[DEPLOYMENT.1].0.patch(
                &deployment.name_any(),
                &PatchParams::default(),
                &patch,
            ))?;
        }
        Ok(())
    }

    /// Its dependants go first.
    pub fn delete(&self, (_, kind): Kind, object: &DynamicObject) -> anyhow::Result<()> {
        if object.metadata.deletion_timestamp.is_none() {
            self.call(self.owned[kind].0.delete(&object.name_any(), &DeleteParams::foreground()))?;
        }
        Ok(())
    }

    /// Creates the object, or replaces its whole spec: a patch would keep what someone has added. Returns whether
    /// that undid another's change.
    pub fn keep(&mut self, wanted: Value) -> anyhow::Result<bool> {
        let (asked, wanted) = (Digest::of_json(&wanted), serde_json::from_value::<DynamicObject>(wanted)?);
        let key =
            (wanted.types.as_ref().map(|types| types.kind.clone()).unwrap_or_default(), wanted.name_any());
        let ((kind, name), [now, before]) = (&key, &mut self.written);
        now.extend(before.remove_entry(&key));
        let ((api, store), last) = (&self.owned[kind.as_str()], self.written[0].get(&key));
        let is_as_written = |found: &DynamicObject| {
            last.is_some_and(|last| last.asked == asked && last.stored == essence(found))
        };
        if store.find(|found| found.name_any() == *name).is_some_and(|found| is_as_written(&found)) {
            return Ok(false);
        }
        // The watch may lag, and does not show an object that has lost its labels.
        let found = self.call(api.get(name))?;
        let is_drift =
            last.is_some_and(|last| found.as_ref().is_none_or(|found| last.stored != essence(found)));
        let params = PostParams { field_manager: Some(MANAGER_LABEL.1.into()), ..PostParams::default() };
        let stored = match found {
            None => self.call(api.create(&params, &wanted)),
            Some(found) if is_as_written(&found) || found.metadata.deletion_timestamp.is_some() => Ok(None),
            Some(found) => {
                in_place_of(found, wanted).and_then(|wanted| self.call(api.replace(name, &params, &wanted)))
            }
        };
        let Some(stored) = stored.with_context(|| format!("cannot write the {kind} {name}"))? else {
            return Ok(false);
        };
        self.written[0].insert(key, Written { asked, stored: essence(&stored) });
        Ok(is_drift)
    }

    /// Forgets the objects that the last round did not keep.
    pub fn begin_round(&mut self) {
        self.written[1] = std::mem::take(&mut self.written[0]);
    }
}

fn in_place_of(found: DynamicObject, mut wanted: DynamicObject) -> anyhow::Result<DynamicObject> {
    let is_labelled = found.labels().get(MANAGER_LABEL.0).is_some_and(|manager| manager == MANAGER_LABEL.1);
    let is_owned = found.owner_references().iter().any(|owner| wanted.owner_references().contains(owner));
    ensure!(is_labelled || is_owned, "one of that name is someone else's");
    if let Some(at) = found.data["spec"]["template"]["metadata"]["annotations"].get(RESTARTED_AT) {
        wanted.data["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = at.clone();
    }
    let own = std::mem::replace(&mut wanted.metadata, found.metadata);
    wanted.labels_mut().extend(own.labels.unwrap_or_default());
    wanted.metadata.owner_references = own.owner_references;
    Ok(wanted)
}

/// All that the controller sets.
fn essence(object: &DynamicObject) -> Digest {
    Digest::of_json(&json!([
        object.data["spec"],
        object.data["data"],
        object.labels(),
        object.owner_references()
    ]))
}

fn follow<K>(
    runtime: &Handle,
    api: Api<K>,
    kind: K::DynamicType,
    config: watcher::Config,
    news: SyncSender<()>,
) -> anyhow::Result<Store<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    let (plural, writer) = (K::plural(&kind).into_owned(), Writer::new(kind));
    let (store, name) = (writer.as_reader(), plural.clone());
    let _within = runtime.enter();
    runtime.spawn(watcher(api, config).default_backoff().reflect(writer).for_each(move |event| {
        match event {
            Ok(_) => _ = news.try_send(()),
            Err(error) => tracing::warn!("the watch of {name} starts again: {error}"),
        }
        ready(())
    }));
    runtime
        .block_on(timeout(LIST_LIMIT, store.wait_until_ready()))
        .with_context(|| format!("cannot list {plural}"))??;
    Ok(store)
}
