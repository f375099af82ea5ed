use std::convert::Infallible;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    cluster::ManagedCluster,
    cluster_profile::{ClusterProfile, MANAGER, MANAGER_LABEL},
};
use towline_control::{
    Cache, Controller, Key, Manager, Next, ObjectRef, Outcome, Queue, Scope, Step, Unfinished,
    Watches,
};

use super::plan;
use crate::fleet::Fleet;

/// We don't watch other managers' profiles.
const RECHECK_TAKEN_NAME: std::time::Duration = std::time::Duration::from_secs(60);

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let profiles = Cache::of(&fleet.client, Scope::labels(format!("{MANAGER_LABEL}={MANAGER}")));
    Manager::new().with(&ProfileController { fleet, profiles }).run().await
}

struct ProfileController<'a> {
    fleet: &'a Fleet,
    profiles: Cache<ClusterProfile>,
}

impl Controller for ProfileController<'_> {
    /// A profile, which is named after its cluster.
    type Key = Key;
    const NAME: &'static str = "cluster profiles";

    fn watches(&self) -> Watches<Key> {
        let fleet = self.fleet;
        let clusters = fleet.clusters().clone();
        let in_namespace = move |queue: &Queue<Key>, namespace: &str| {
            clusters.each(|cluster, _| queue.add(Key::new(namespace, &cluster.name)));
        };
        let for_set = in_namespace.clone();
        let [bindings, all_bindings] = [fleet.bindings().clone(), fleet.bindings().clone()];
        Watches::new()
            .map(&self.profiles, |key, _| [key.clone()])
            .on_each_and_change(fleet.bindings(), move |queue, key, _, _| {
                in_namespace(queue, &key.namespace)
            })
            .on_change(fleet.sets(), move |queue, set, _, _| {
                for (binding, _) in
                    bindings.all().iter().filter(|(binding, _)| binding.name == set.name)
                {
                    for_set(queue, &binding.namespace);
                }
            })
            .on_change(fleet.clusters(), move |queue, cluster, _, _| {
                all_bindings
                    .each(|binding, _| queue.add(Key::new(&binding.namespace, &cluster.name)));
            })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let clusters = self.fleet.clusters();
        let cluster = clusters
            .get(&Key::global(&key.name))
            .filter(|it| it.metadata.deletion_timestamp.is_none());
        let sets = self.fleet.sets_of(&key.namespace);
        let members: Vec<_> = sets.iter().map(|set| set.to_members()).collect();
        let is_bound = |cluster: &&ManagedCluster| {
            members.iter().flatten().any(|set| set.include(cluster.labels()))
        };
        let stored = self.profiles.get(key);
        if let Some(cluster) = cluster.as_deref().filter(is_bound) {
            return self.write(key, stored, cluster).await;
        }
        // A set that has a mistyped selector, or cannot be read, may be meant to have the cluster.
        let bindings = self.fleet.bindings().in_namespace(&key.namespace);
        let has_unreadable_set =
            bindings.iter().any(|(binding, _)| is_unreadable(self.fleet.sets(), &binding.name));
        let is_in_doubt = is_unreadable(clusters, &key.name)
            || cluster.is_some() && (has_unreadable_set || members.iter().any(Result::is_err));
        if let Some(stored) =
            stored.filter(|it| it.metadata.deletion_timestamp.is_none() && !is_in_doubt)
        {
            self.profiles.delete(&stored).await.step("delete it")?;
        }
        Ok(Next::Idle)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.profiles.object_ref(key))
    }
}

fn is_unreadable<T: PartialEq + Send + Sync + 'static>(cache: &Cache<T>, name: &str) -> bool {
    let key = Key::global(name);
    cache.get(&key).is_none() && !cache.is_absent(&key)
}

impl ProfileController<'_> {
    async fn write(
        &self,
        key: &Key,
        stored: Option<std::sync::Arc<ClusterProfile>>,
        cluster: &ManagedCluster,
    ) -> Outcome {
        let labels = plan::labels(cluster);
        let profile = match stored {
            Some(stored)
                if labels.iter().all(|(key, value)| stored.labels().get(key) == Some(value)) =>
            {
                stored
            }
            Some(stored) => self
                .profiles
                .patch(&stored, json!({ "metadata": { "labels": labels } }))
                .await
                .step("update its labels")?,
            None => match self.profiles.create(&plan::new_profile(key, cluster)).await {
                Err(error) if error.is_conflict() => {
                    let taken = Unfinished::stalled(
                        "NameTaken",
                        "another manager's profile has this cluster's name",
                    );
                    return Err(taken.recheck_after(RECHECK_TAKEN_NAME));
                }
                created => created.step("create it")?,
            },
        };
        let old = profile.status.clone().unwrap_or_default();
        let new = plan::status(&old, cluster, Timestamp::now());
        self.profiles.patch_status(&profile, Some(&old), &new).await.step("update its status")?;
        Ok(Next::Idle)
    }
}
