use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding, Subject};
use kube::{Client, Resource, ResourceExt};
use serde_json::Value;
use towline_api::{
    application::ACCESS_LABEL, names::CLUSTER_NAME_LABEL, replica_set::ManifestWorkReplicaSet,
};
use towline_application::download::DownloadError;
use towline_control::{
    Cache, Controller, Failure, Indexed, Key, Next, ObjectRef, Objects, Outcome, Queue, Scope,
    Watches,
};

use super::plan::{self, Reader};
use crate::{
    rbac_applier::{RbacApplier, RbacSummary},
    registration::roles::AgentRole,
    rollout::{
        application::bundles::{self, Bundles},
        work::{self, Sources, Work},
    },
};

const CONCURRENT_WRITES: usize = 8;
const PAUSE_PER_WORK: Duration = Duration::from_micros(100);
static NO_LABELS: BTreeMap<String, String> = BTreeMap::new();

pub(in crate::rollout) struct AccessController<'a> {
    client: Client,
    queue: Queue<Key>,
    rollouts: Cache<ManifestWorkReplicaSet>,
    works: &'a Indexed<Key, Work>,
    bundles: Bundles,
    roles: RbacApplier<'static, Role>,
    bindings: RbacApplier<'static, RoleBinding>,
    /// The subjects of each cluster's right to its works. A hub with no application needs none.
    agents: OnceCell<Cache<Vec<Subject>>>,
}

impl<'a> AccessController<'a> {
    pub(in crate::rollout) fn new(
        client: &Client,
        rollouts: &Cache<ManifestWorkReplicaSet>,
        works: &'a Indexed<Key, Work>,
        bundles: &Bundles,
    ) -> Self {
        Self {
            client: client.clone(),
            queue: Queue::default(),
            rollouts: rollouts.clone(),
            works,
            bundles: bundles.clone(),
            roles: RbacApplier::new(client, ACCESS_LABEL, &NO_LABELS),
            bindings: RbacApplier::new(client, ACCESS_LABEL, &NO_LABELS),
            agents: OnceCell::new(),
        }
    }
}

impl Controller for AccessController<'_> {
    type Key = Key;
    const NAME: &'static str = "application access";

    fn watches(&self) -> Watches<Key> {
        let rollout_of = |key: &Key, object: &RbacSummary| {
            Some(Key::new(&key.namespace, object.label(ACCESS_LABEL)?))
        };
        Watches::with_queue(&self.queue)
            .map(&self.roles.cache, rollout_of)
            .map(&self.bindings.cache, rollout_of)
            .map(&self.bundles.cache, |key, _| [bundles::application_of(key)])
            .reads(&self.rollouts)
            .on_each_and_change(&self.works.cache, |queue, key, old, new| {
                if old.and_then(live_sources) != new.and_then(live_sources) {
                    queue.add_all(
                        old.into_iter().chain(new).map(|work| work::replica_set_of(key, work)),
                    );
                }
            })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let works = self.works.of(key);
        let readers = self.readers(key, &works).await?;
        let (bundles, unread) = self.bundle_names(key, &readers).await;
        let owner = self.rollouts.get(key).and_then(|rollout| rollout.owner_ref(&()));
        let mut grants = plan::grants(key, owner, &bundles, &readers);

        // Rights are taken away first, and whatever else fails.
        let mut failures = Vec::new();
        let wanted: BTreeSet<_> = grants.bindings.iter().map(Key::of).collect();
        for surplus in surplus(&self.bindings.cache, key, &wanted) {
            failures.extend(self.bindings.delete(&surplus).await.err());
        }
        let wanted: BTreeSet<_> = grants.roles.iter().map(Key::of).collect();
        for surplus in surplus(&self.roles.cache, key, &wanted) {
            failures.extend(self.roles.delete(&surplus).await.err());
        }
        if unread.is_some() {
            grants.roles.retain(|role| role.name_any() != plan::bundles_role_name(key));
        }
        let roles = stream::iter(grants.roles).map(|role| self.roles.apply(role));
        let results: Vec<_> = roles.buffer_unordered(CONCURRENT_WRITES).collect().await;
        failures.extend(results.into_iter().filter_map(Result::err));
        let bindings = stream::iter(grants.bindings).map(|binding| self.apply_binding(binding));
        let results: Vec<_> = bindings.buffer_unordered(CONCURRENT_WRITES).collect().await;
        failures.extend(results.into_iter().filter_map(Result::err));
        match unread.into_iter().chain(failures).next() {
            Some(failure) => Err(failure.into()),
            None => Ok(Next::Idle),
        }
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.rollouts.object_ref(key))
    }

    fn pause_after(&self, key: &Key) -> Duration {
        PAUSE_PER_WORK * self.works.count(key).try_into().unwrap_or(0)
    }
}

/// An agent needs no content to delete a work's objects.
fn live_sources(work: &Work) -> Option<&Sources> {
    work.sources.as_deref().filter(|_| !work.meta.is_terminating)
}

fn surplus(cache: &Cache<RbacSummary>, rollout: &Key, wanted: &BTreeSet<Key>) -> Vec<Key> {
    let mut stored = cache.in_namespace(&rollout.namespace);
    stored.retain(|(key, object)| {
        object.label(ACCESS_LABEL) == Some(&rollout.name) && !wanted.contains(key)
    });
    stored.into_iter().map(|(key, _)| key).collect()
}

impl AccessController<'_> {
    async fn readers<'w>(
        &self,
        rollout: &Key,
        works: &'w [(Key, Arc<Work>)],
    ) -> Result<Vec<Reader<'w>>, Failure> {
        let mut readers = Vec::new();
        for (key, work) in works {
            // Admission has checked the work's author only for the namespace that it names.
            let Some(sources) = live_sources(work).filter(|it| it.namespace == rollout.namespace)
            else {
                continue;
            };
            let agents = self.agents.get_or_init(|| self.watch_agents());
            if readers.is_empty() && !agents.is_current().await {
                return Err(Failure::new("watch the agents' rights", "the watch is down"));
            }
            let subjects = agents.get(&AgentRole::Work.binding_key(&key.namespace));
            readers.push(Reader {
                cluster: &key.namespace,
                subjects: subjects.map(|it| (*it).clone()).unwrap_or_default(),
                sources,
            });
        }
        Ok(readers)
    }

    fn watch_agents(&self) -> Cache<Vec<Subject>> {
        let read = |mut binding: Value| {
            let is_for_works = binding["roleRef"]["name"] == *AgentRole::Work.name();
            let subjects = serde_json::from_value(binding["subjects"].take()).ok();
            Some(subjects.filter(|_| is_for_works).unwrap_or_default())
        };
        let cache = Cache::start(
            Objects::of::<RoleBinding>(&self.client),
            Scope::labels(CLUSTER_NAME_LABEL),
            read,
        );
        let works = self.works.cache.clone();
        let queue = self.queue.clone();
        cache.on_later_change(move |binding, _, _| {
            let works = works.in_namespace(&binding.namespace).into_iter();
            let applications = works.filter(|(_, work)| work.sources.is_some());
            queue.add_all(applications.map(|(key, work)| work::replica_set_of(&key, &work)));
        });
        cache
    }

    /// The indexes that the works name, and their chunks. The failure says that some are unknown.
    async fn bundle_names(
        &self,
        rollout: &Key,
        readers: &[Reader<'_>],
    ) -> (BTreeSet<String>, Option<Failure>) {
        let indexes: BTreeSet<_> = readers
            .iter()
            .map(|it| it.sources.bundle.clone())
            .filter(|it| !it.is_empty())
            .collect();
        let mut names = indexes.clone();
        let mut failure = None;
        for name in &indexes {
            match self.bundles.index(&Key::new(&rollout.namespace, name)).await {
                Ok(index) => names.extend(index.chunks(name)),
                Err(DownloadError::Request(key, cause)) => {
                    failure = Some(Failure { step: format!("read Bundle {key}"), cause })
                }
                // The agent finds the same fault in the index, and reports it.
                Err(_) => {}
            }
        }
        (names, failure)
    }

    /// A hub that has lost its own right to Secrets cannot edit their bindings. It can still delete
    /// them, so that no denied cluster stays in one.
    async fn apply_binding(&self, binding: RoleBinding) -> Result<(), Failure> {
        let key = Key::of(&binding);
        let applied = self.bindings.apply(binding).await;
        if applied.as_ref().is_err_and(|failure| failure.cause.code() == Some(403)) {
            self.bindings.delete(&key).await?;
        }
        applied
    }
}
