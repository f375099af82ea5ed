use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::{core::v1::Secret, rbac::v1::RoleBinding};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::{
    application::{APPLICATION_LABEL, BundleReference, StandIn},
    replica_set::ManifestWorkReplicaSet,
};
use towline_application::{download::DownloadError, hub_objects};
use towline_control::{
    Cache, Controller, Failure, Indexed, Key, Next, ObjectRef, Objects, Outcome, Scope, Step,
    Watches, json, lock,
};

use super::plan::{self, Needed, Reference};
use crate::rollout::{
    application::bundles::{self, Bundles},
    history,
    work::Work,
};

/// `apply` writes its Bundles before the rollout that refers to them. So nothing of an application
/// is deleted until none of its Bundles has been written for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

pub(in crate::rollout) struct CleanupController<'a> {
    client: Client,
    rollouts: Cache<ManifestWorkReplicaSet>,
    works: &'a Indexed<Key, Work>,
    revisions: Cache<history::Entry>,
    bundles: Bundles,
    /// By application.
    last_writes: Arc<Mutex<HashMap<Key, Instant>>>,
}

impl<'a> CleanupController<'a> {
    pub(in crate::rollout) fn new(
        client: &Client,
        rollouts: &Cache<ManifestWorkReplicaSet>,
        works: &'a Indexed<Key, Work>,
        revisions: &Cache<history::Entry>,
        bundles: &Bundles,
    ) -> Self {
        Self {
            client: client.clone(),
            rollouts: rollouts.clone(),
            works,
            revisions: revisions.clone(),
            bundles: bundles.clone(),
            last_writes: Arc::default(),
        }
    }
}

impl Controller for CleanupController<'_> {
    /// An application's namespace and name.
    type Key = Key;
    const NAME: &'static str = "application cleanup";

    fn watches(&self) -> Watches<Key> {
        let application =
            |namespace: &str, index: &str| bundles::application_of(&Key::new(namespace, index));
        let on_bundle = self.last_writes.clone();
        let on_rollout = self.last_writes.clone();
        Watches::new()
            .on_each_and_change(&self.bundles.cache, move |queue, key, _, new| {
                if new.is_some() {
                    lock(&on_bundle).insert(bundles::application_of(key), Instant::now());
                    queue.add(bundles::application_of(key));
                }
            })
            .on_change(&self.rollouts, move |queue, key, old, new| {
                // No `apply` can finish on a rollout that is being deleted.
                if new.is_none() && old.and_then(index_of).is_some() {
                    lock(&on_rollout).remove(key);
                }
                if old.map(|it| it.metadata.generation) != new.map(|it| it.metadata.generation) {
                    queue.add_all(
                        old.and_then(index_of).map(|index| application(&key.namespace, &index)),
                    );
                }
            })
            .on_change(&self.revisions, move |queue, key, old, new| {
                let index = old.filter(|_| new.is_none()).and_then(|old| old.bundle.as_deref());
                queue.add_all(index.map(|index| application(&key.namespace, index)));
            })
            .on_change(&self.works.cache, move |queue, _, old, new| {
                if let Some(index) = old
                    .and_then(index_in_work)
                    .filter(|old| Some(old) != new.and_then(index_in_work).as_ref())
                {
                    queue.add(bundles::application_of(&index));
                }
            })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let mut stored = self.bundles.cache.in_namespace(&key.namespace);
        stored
            .retain(|(bundle, meta)| meta.is_collected && bundles::application_of(bundle) == *key);
        let Some(needed) = plan::needed(&self.references(key).await?) else {
            return Ok(Next::Idle);
        };
        stored.retain(|(bundle, _)| !needed.bundles.contains(&bundle.name));
        if let Some(wait) = self.quiet_period_left(key) {
            return Ok(Next::After(wait));
        }
        let has_unreadable_rollout =
            self.rollouts.unreadable().iter().any(|(it, _)| it.namespace == key.namespace);
        if stored.is_empty() || has_unreadable_rollout {
            return Ok(Next::Idle);
        }
        // The Bundles go last, since they are what brings the hub back here after a crash.
        self.delete_secrets(key, &needed).await?;
        for (bundle, meta) in stored {
            if let Some(wait) = self.quiet_period_left(key) {
                return Ok(Next::After(wait));
            }
            // `apply` touches a Bundle that it is about to use again.
            let unchanged = json!({ "resourceVersion": meta.resource_version });
            self.bundles
                .cache
                .objects()
                .delete(&bundle, unchanged)
                .await
                .step(format_args!("delete Bundle {bundle}"))?;
        }
        Ok(Next::Idle)
    }

    fn object(&self, _: &Key) -> Option<ObjectRef> {
        None
    }

    fn pause_after(&self, key: &Key) -> Duration {
        Duration::from_millis(1) * self.works.count(key).try_into().unwrap_or(0)
    }
}

fn index_of(rollout: &ManifestWorkReplicaSet) -> Option<String> {
    Some(BundleReference::of(&rollout.spec.manifest_work_template)?.ok()?.bundle)
}

fn index_in_work(work: &Work) -> Option<Key> {
    let sources =
        work.sources.as_ref().filter(|it| !it.bundle.is_empty() && !work.meta.is_terminating)?;
    Some(Key::new(&sources.namespace, &sources.bundle))
}

impl CleanupController<'_> {
    fn quiet_period_left(&self, application: &Key) -> Option<Duration> {
        let mut last_writes = lock(&self.last_writes);
        let left = QUIET_PERIOD.checked_sub(last_writes.get(application)?.elapsed());
        if left.is_none() {
            last_writes.remove(application);
        }
        left
    }

    /// Any rollout of the namespace may refer to the application's Bundles.
    async fn references(&self, application: &Key) -> Result<Vec<Reference>, Failure> {
        let namespace = &application.namespace;
        let revisions = self.revisions.in_namespace(namespace).into_iter();
        let mut is_only_history: BTreeMap<_, _> =
            revisions.filter_map(|(_, it)| Some((it.bundle.clone()?, true))).collect();
        let rollouts = self.rollouts.in_namespace(namespace);
        is_only_history
            .extend(rollouts.iter().filter_map(|(_, rollout)| Some((index_of(rollout)?, false))));
        for rollout in rollouts.iter().map(|(key, _)| key).chain([application]) {
            let indexes =
                self.works.of(rollout).into_iter().filter_map(|(_, work)| index_in_work(&work));
            is_only_history.extend(indexes.map(|index| (index.name, false)));
        }

        let mut references = Vec::new();
        for (name, is_only_history) in is_only_history {
            let key = Key::new(namespace, &name);
            if bundles::application_of(&key) != *application {
                continue;
            }
            let index = match self.bundles.index(&key).await {
                Err(DownloadError::Request(_, cause)) => {
                    return Err(cause).step(format_args!("read Bundle {key}"));
                }
                index => index.ok(),
            };
            references.push(Reference { name, index, is_only_history });
        }
        Ok(references)
    }

    /// Deletes the Secrets that `apply` made, and with the last of them the hub's right to Secrets.
    async fn delete_secrets(&self, application: &Key, needed: &Needed) -> Result<(), Failure> {
        let secrets = Objects::of::<Secret>(&self.client);
        let labels = format!("{APPLICATION_LABEL}={}", application.name);
        let scope = Scope { labels, ..Scope::namespace(&application.namespace).metadata_only() };
        let mut unneeded = Vec::new();
        let note = |secret: Value| {
            if !needed.secrets.contains(json::metadata(&secret, "name"))
                && !self.is_source_elsewhere(application, &secret)
            {
                unneeded.push((Key::of_json(&secret), json!({ "uid": secret["metadata"]["uid"] })));
            }
        };
        match secrets.list(&scope, note).await {
            // The application has never had Secrets.
            Err(error) if error.code() == Some(403) => {}
            listed => drop(listed.step(format_args!("list the Secrets of {application}"))?),
        }
        // An `apply` that has begun meanwhile may have found these, and counts on them.
        let is_quiet = || self.quiet_period_left(application).is_none();
        for (key, same_object) in unneeded.into_iter().take_while(|_| is_quiet()) {
            secrets.delete(&key, same_object).await.step(format_args!("delete Secret {key}"))?;
        }
        if needed.secrets.is_empty() && is_quiet() {
            let key = hub_objects::secrets_binding_key(application);
            let deleted = Objects::of::<RoleBinding>(&self.client).delete(&key, Value::Null).await;
            deleted.step(format_args!("delete RoleBinding {key}"))?;
        }
        Ok(())
    }

    /// Another rollout's template may name the Secret too.
    fn is_source_elsewhere(&self, application: &Key, secret: &Value) -> bool {
        let quoted = json!(json::metadata(secret, "name")).to_string();
        let mut templates = self.rollouts.in_namespace(&application.namespace).into_iter();
        templates.any(|(_, rollout)| {
            rollout
                .spec
                .manifest_work_template
                .workload
                .manifests
                .iter()
                .any(|it| it.as_str().contains(&quoted))
        })
    }
}
