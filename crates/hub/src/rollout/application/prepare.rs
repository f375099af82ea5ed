//! Gathers what an application's works are made of, and queues its rollout when any of that changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use towline_api::{
    interpreter::TypeName,
    overrides::{ALL_IMAGES_ANNOTATION, OverridePolicy},
    replica_set::ManifestWorkReplicaSet,
    work::Manifest,
};
use towline_application::{
    needs::Needs,
    settings::{self, Settings},
};
use towline_control::{Cache, Key, Objects, Queue, Scope, Step, json, lock};

use super::{
    bundles::{self, Bundles},
    contents::Contents,
    inputs::{self, Agent, InputsByCluster, Recipe, Unmet},
    namespace_watches::NamespaceWatches,
    template,
};
use crate::{fleet::Fleet, rollout::blocked::Blocked, work::application_admission};

pub(in crate::rollout) struct Applications<'a> {
    fleet: &'a Fleet,
    rollouts: Cache<ManifestWorkReplicaSet>,
    contents: Contents,
    policies: NamespaceWatches<OverridePolicy>,
    /// Only each Secret's version. The hub reads data only to put it into a work.
    secrets: NamespaceWatches<String>,
    /// Those of each rollout's last reconcile.
    recipes: Arc<Mutex<HashMap<Key, Arc<Recipe>>>>,
    is_admission_in_force: OnceCell<()>,
}

/// An application, ready to be written to its clusters.
pub(in crate::rollout) struct Rendering {
    pub(in crate::rollout) inputs: InputsByCluster,
    /// Nothing without overrides.
    pub(in crate::rollout) overrides_digest: Option<String>,
    /// It changes with the overrides and the settings, and not with a cluster's values or Secrets.
    pub(in crate::rollout) recipe_digest: String,
    /// The Bundles' manifests, if some cluster's agent cannot expand them.
    pub(super) content: Option<Arc<Vec<Manifest>>>,
    pub(super) secrets: Objects,
}

impl<'a> Applications<'a> {
    pub(in crate::rollout) fn new(
        fleet: &'a Fleet,
        rollouts: &Cache<ManifestWorkReplicaSet>,
        bundles: &Bundles,
        queue: &Queue<Key>,
    ) -> Self {
        let client = &fleet.client;
        let read_policy = |policy| serde_json::from_value(policy).ok();
        let read_version =
            |secret: Value| Some(json::metadata(&secret, "resourceVersion").to_owned());
        let applications = Self {
            fleet,
            rollouts: rollouts.clone(),
            contents: Contents::new(client, bundles),
            policies: NamespaceWatches::new(
                Objects::of::<OverridePolicy>(client),
                Scope::default(),
                read_policy,
                queue,
            ),
            secrets: NamespaceWatches::new(
                Objects::of::<Secret>(client),
                Scope::default().metadata_only(),
                read_version,
                queue,
            ),
            recipes: Arc::default(),
            is_admission_in_force: OnceCell::new(),
        };
        applications.queue_on_changes(bundles, queue);
        applications
    }

    fn queue_on_changes(&self, bundles: &Bundles, queue: &Queue<Key>) {
        let rollouts = self.rollouts.clone();
        let on_bundle = queue.clone();
        bundles.cache.on_later_change(move |bundle, _, _| {
            let application = bundles::application_of(bundle);
            for (key, rollout) in rollouts.in_namespace(&bundle.namespace) {
                let index = template::reference(&rollout)
                    .ok()
                    .flatten()
                    .map(|it| Key::new(&key.namespace, &it.bundle));
                if index.is_some_and(|index| bundles::application_of(&index) == application) {
                    on_bundle.add(key);
                }
            }
        });
        let recipes = self.recipes.clone();
        let on_cluster = queue.clone();
        self.fleet.clusters().on_later_change(move |_, old, new| {
            let (Some(old), Some(new)) = (old, new) else { return };
            let recipes = lock(&recipes);
            let affected = recipes.iter().filter(|(_, recipe)| recipe.is_affected(old, new));
            on_cluster.add_all(affected.map(|(key, _)| key.clone()));
        });
    }

    /// Nothing for a rollout that uses none of an application's features. One that `has_parts` stays
    /// an application, since a plain work could not take over their objects safely.
    pub(in crate::rollout) async fn prepare(
        &self,
        rollout: &ManifestWorkReplicaSet,
        clusters: impl Iterator<Item = &String>,
        has_parts: bool,
    ) -> Result<Option<Rendering>, Blocked> {
        let key = Key::of(rollout);
        let settings = Settings::of(rollout);
        settings.check()?;
        self.check_for_cycle(&key)?;
        let reference = template::reference(rollout)?;
        let index = reference.as_ref().map(|reference| Key::new(&key.namespace, &reference.bundle));
        let needs = match &index {
            Some(index) => self.contents.needs(&key, index).await?,
            None => {
                let manifests = &rollout.spec.manifest_work_template.workload.manifests;
                Arc::new(Needs::of(manifests).map_err(Blocked::InvalidContent)?)
            }
        };
        if index.is_none() && template::is_plain(&settings, &needs) && !has_parts {
            self.forget(&key);
            return Ok(None);
        }
        template::check_secrets_are_declared(rollout, reference.as_ref(), &needs)?;

        let version =
            format!("{:?} {:?} {}", rollout.uid(), rollout.metadata.generation, settings.digest());
        let policies = self.read_policies(&key, &settings, &version).await?;
        let secrets = self.watch_secrets(&key, &needs, &version).await?;
        let bundle = index.as_ref().map_or("", |index| &index.name);
        let recipe =
            Arc::new(Recipe::new(&key.namespace, bundle, settings.substitutes, needs, &policies)?);
        lock(&self.recipes).insert(key.clone(), recipe.clone());

        let secret_version =
            |name: &str| Some(secrets.as_ref()?.get(&Key::new(&key.namespace, name))?.to_string());
        let inputs_of = |name: &String| {
            let cluster = self.fleet.clusters().get(&Key::global(name)).ok_or(Unmet::NotJoined);
            (name.clone(), cluster.and_then(|cluster| recipe.inputs(&cluster, &secret_version)))
        };
        let inputs: InputsByCluster = clusters.map(inputs_of).collect();
        let hub_expands = inputs.values().flatten().any(|inputs| inputs.agent != Agent::Current);
        let content = match index.filter(|_| hub_expands) {
            Some(index) => Some(self.contents.manifests(&key, &index).await?),
            None => {
                self.contents.drop_manifests(&key);
                None
            }
        };
        let secrets = Objects::of::<Secret>(&self.fleet.client);
        let overrides_digest = digest(&policies);
        let recipe_digest = inputs::short_digest(&json!([settings.substitutes, overrides_digest]));
        Ok(Some(Rendering { inputs, overrides_digest, recipe_digest, content, secrets }))
    }

    /// The kinds in a prepared rollout's Bundles. Nothing if its template holds the manifests.
    pub(in crate::rollout) fn bundled_kinds(
        &self,
        rollout: &ManifestWorkReplicaSet,
    ) -> Option<BTreeSet<TypeName>> {
        template::reference(rollout).ok()??;
        Some(self.contents.kinds(&Key::of(rollout)))
    }

    pub(in crate::rollout) fn forget(&self, rollout: &Key) {
        self.contents.forget(rollout);
        self.policies.release(rollout);
        self.secrets.release(rollout);
        lock(&self.recipes).remove(rollout);
    }

    fn check_for_cycle(&self, rollout: &Key) -> Result<(), Blocked> {
        let dependencies_of = |name: &str| {
            let other = self.rollouts.get(&Key::new(&rollout.namespace, name));
            other.map(|other| Settings::of(&other).depends_on).unwrap_or_default()
        };
        settings::find_cycle(&rollout.name, dependencies_of)
            .map_or(Ok(()), |names| Err(Blocked::Cycle(names)))
    }

    async fn read_policies(
        &self,
        rollout: &Key,
        settings: &Settings,
        version: &str,
    ) -> Result<Vec<Arc<OverridePolicy>>, Blocked> {
        if settings.overrides.is_empty() {
            self.policies.release(rollout);
            return Ok(Vec::new());
        }
        let cache = self.policies.get(rollout, version.to_owned()).await;
        let cache = cache.step("read OverridePolicies").map_err(Blocked::Request)?;
        let find = |name: &String| {
            cache
                .get(&Key::new(&rollout.namespace, name))
                .ok_or_else(|| Blocked::OverrideMissing(name.clone()))
        };
        settings.overrides.iter().map(find).collect()
    }

    async fn watch_secrets(
        &self,
        rollout: &Key,
        needs: &Needs,
        version: &str,
    ) -> Result<Option<Cache<String>>, Blocked> {
        if needs.secrets.is_empty() {
            self.secrets.release(rollout);
            return Ok(None);
        }
        let check = || application_admission::check_in_force(&self.fleet.client);
        self.is_admission_in_force.get_or_try_init(check).await.map_err(Blocked::Request)?;
        match self.secrets.get(rollout, version.to_owned()).await {
            Err(cause) if cause.code() == Some(403) => Err(Blocked::SecretsForbidden {
                namespace: rollout.namespace.clone(),
                cause: Box::new(cause),
            }),
            cache => cache.map(Some).step("watch Secrets").map_err(Blocked::Request),
        }
    }
}

fn digest(policies: &[Arc<OverridePolicy>]) -> Option<String> {
    let effect = |policy: &Arc<OverridePolicy>| {
        json!([policy.spec, policy.annotations().get(ALL_IMAGES_ANNOTATION)])
    };
    (!policies.is_empty()).then(|| json::digest(&policies.iter().map(effect).collect()))
}
