//! One revision of an application, with all that it needs on the hub.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::Client;
use serde_json::{Value, json};
use towline_api::{
    application::APPLICATION_LABEL,
    cluster_set::{GLOBAL_SET, ManagedClusterSetBinding},
    names::CLUSTER_NAME_LABEL,
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
    team::{self, TEAM_LABEL},
};
use towline_application::{
    hub_objects::{self, InvalidRequest, Request},
    import::{Content, MovedSecret, Packed},
    settings::Settings,
};
use towline_control::{Key, Objects, Scope, Step, json};

use super::error::ApplyError;
use crate::namespace::hub_account;

/// `delete` returns before the clusters have finished, and an `apply` often follows it at once.
const WAIT_FOR_DELETION: Duration = Duration::from_secs(30);
const DELETION_POLL: Duration = Duration::from_millis(250);

pub struct Release {
    pub(super) key: Key,
    /// The rollout that this one was made from.
    pub(super) stored: Option<ManifestWorkReplicaSet>,
    pub rollout: ManifestWorkReplicaSet,
    pub(super) placement: Option<Placement>,
    pub packed: Packed,
    pub(super) creates_namespace: bool,
    /// The namespace is a team's, where `grant` has let the hub read the Secrets.
    is_of_a_team: bool,
    /// The cluster sets that are not bound to the namespace yet.
    pub sets_to_bind: Vec<String>,
}

/// Waits a little for a rollout that is being deleted.
pub async fn read_rollout(
    client: &Client,
    key: &Key,
) -> Result<Option<ManifestWorkReplicaSet>, ApplyError> {
    let started = tokio::time::Instant::now();
    loop {
        let found = match Objects::of::<ManifestWorkReplicaSet>(client)
            .get_as::<ManifestWorkReplicaSet>(key)
            .await
        {
            Err(error) if error.is_not_found() => return Err(ApplyError::NoHub),
            found => found.step(format_args!("read rollout {key}"))?,
        };
        if found.as_ref().is_none_or(|rollout| rollout.metadata.deletion_timestamp.is_none()) {
            return Ok(found);
        }
        if started.elapsed() > WAIT_FOR_DELETION {
            return Err(ApplyError::BeingDeleted(key.clone()));
        }
        tokio::time::sleep(DELETION_POLL).await;
    }
}

impl Release {
    /// As for a hub that has nothing yet. It reads no cluster.
    pub fn from_scratch(
        key: &Key,
        request: &Request,
        content: Content,
    ) -> Result<Self, ApplyError> {
        let mut release = Self::new(key, None, request, content, &BTreeMap::new())?;
        release.creates_namespace = key.namespace != "default";
        release.sets_to_bind = release.unbound_sets(&[]);
        Ok(release)
    }

    /// For a namespace that something else creates and binds.
    pub fn leave_out_namespace(&mut self) {
        self.creates_namespace = false;
        self.sets_to_bind.clear();
    }

    /// It reads the hub, and writes nothing.
    pub async fn following(
        client: &Client,
        key: &Key,
        stored: Option<ManifestWorkReplicaSet>,
        request: &Request,
        mut content: Content,
    ) -> Result<Self, ApplyError> {
        let namespace = Objects::of::<Namespace>(client).get(&Key::global(&key.namespace)).await;
        let team = namespace
            .iter()
            .flatten()
            .find_map(|it| json::label(it, TEAM_LABEL))
            .map(str::to_owned);
        if team.is_some() {
            content.leave_out_namespaces();
        }
        let mut secrets = BTreeMap::new();
        if content.moved_secrets().next().is_some() {
            secrets = stored_secrets(client, key).await?;
        }
        let mut release = Self::new(key, stored, request, content, &secrets)?;
        if let Some(team) = team {
            release.rollout.spec.manifest_work_template.executor = Some(team::executor(&team));
            release.is_of_a_team = true;
        }

        // Someone who works in one namespace may read neither of these, and then needs neither made.
        if release.stored.is_none() {
            release.creates_namespace = matches!(namespace, Ok(None));
            // Removing that cluster deletes its namespace, and would take the application off all others.
            if namespace
                .is_ok_and(|it| json::label(&it.unwrap_or_default(), CLUSTER_NAME_LABEL).is_some())
            {
                return Err(ApplyError::ClustersNamespace(key.namespace.clone()));
            }
        }
        if request.selection.is_some() || request.cluster_sets.is_some() {
            let mut bound = Vec::new();
            let scope = Scope::namespace(&key.namespace).metadata_only();
            match Objects::of::<ManagedClusterSetBinding>(client)
                .list(&scope, |it| bound.push(Key::of_json(&it).name))
                .await
            {
                Err(error) if error.code() == Some(403) => {}
                listed => {
                    listed.step("list the namespace's cluster sets")?;
                    release.sets_to_bind = release.unbound_sets(&bound);
                }
            }
        }
        Ok(release)
    }

    fn new(
        key: &Key,
        stored: Option<ManifestWorkReplicaSet>,
        request: &Request,
        content: Content,
        secrets: &BTreeMap<String, Value>,
    ) -> Result<Self, ApplyError> {
        let packed = content.pack(&key.name, |secret| name_on_hub(&key.name, secret, secrets))?;
        let rollout = hub_objects::rollout(key, stored.as_ref(), request, &packed.reference)?;
        Settings::of(&rollout).check()?;
        let placement =
            hub_objects::placement(&rollout).transpose().map_err(InvalidRequest::from)?;
        Ok(Self {
            key: key.clone(),
            stored,
            rollout,
            placement,
            packed,
            creates_namespace: false,
            is_of_a_team: false,
            sets_to_bind: Vec::new(),
        })
    }

    /// A namespace that has sets keeps to them. Binding one more would widen the rights of all who
    /// may write rollouts there, so that happens only for a set that is named.
    fn unbound_sets(&self, bound: &[String]) -> Vec<String> {
        let Some(placement) = &self.placement else { return Vec::new() };
        if placement.spec.cluster_sets.is_empty() && bound.is_empty() {
            return vec![GLOBAL_SET.into()];
        }
        placement.spec.cluster_sets.iter().filter(|set| !bound.contains(set)).cloned().collect()
    }

    /// In an order in which kubectl can create them.
    pub fn objects(&self) -> Vec<Value> {
        let key = &self.key;
        let mut objects =
            Vec::from_iter(self.creates_namespace.then(|| hub_objects::namespace(&key.namespace)));
        objects.extend(
            self.sets_to_bind.iter().map(|set| hub_objects::set_binding(&key.namespace, set)),
        );
        objects.extend(self.packed.bundles.iter().map(|bundle| hub_objects::bundle(key, bundle)));
        objects.extend(self.secrets_binding());
        objects.extend(
            self.packed
                .secrets
                .iter()
                .map(|(name, secret)| hub_objects::secret(key, name, &secret.data)),
        );
        objects.extend(self.placement.iter().map(|placement| json!(placement)));
        objects.push(user_fields(&self.rollout));
        objects
    }

    /// The same objects for a comparison with the hub. In them, null removes an annotation.
    pub fn objects_to_compare(&self) -> Vec<Value> {
        let mut objects = self.objects();
        if let (Some(stored), Some(rollout)) = (&self.stored, objects.last_mut()) {
            let annotations = json::map_at(rollout, &["metadata", "annotations"]);
            for key in stored.metadata.annotations.iter().flat_map(BTreeMap::keys) {
                annotations.entry(key).or_insert(Value::Null);
            }
        }
        // The hub leaves the Placement alone then, with any edit that it has had.
        if !self.changes_placement() {
            objects.retain(|object| object["kind"] != "Placement");
        }
        objects
    }

    pub(super) fn changes_placement(&self) -> bool {
        let stored = self.stored.as_ref().and_then(hub_objects::placement).and_then(Result::ok);
        stored.map(|placement| placement.spec)
            != self.placement.as_ref().map(|placement| placement.spec.clone())
    }

    pub(super) fn secrets_binding(&self) -> Option<Value> {
        (!self.packed.reference.secrets.is_empty() && !self.is_of_a_team)
            .then(|| hub_objects::secrets_binding(&self.key, &hub_account()))
    }
}

/// A rollout without its status and the server's metadata.
pub(super) fn user_fields(rollout: &ManifestWorkReplicaSet) -> Value {
    let mut object = json!(rollout);
    json::map_at(&mut object, &[]).remove("status");
    json::map_at(&mut object, &["metadata"])
        .retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&&**field));
    object
}

/// The data of the Secrets that `apply` has made for the application, by name.
pub(super) async fn stored_secrets(
    client: &Client,
    application: &Key,
) -> Result<BTreeMap<String, Value>, ApplyError> {
    let mut secrets = BTreeMap::new();
    let keep =
        |mut secret: Value| drop(secrets.insert(Key::of_json(&secret).name, secret["data"].take()));
    let listed = Objects::of::<Secret>(client).list(&scope_of(application), keep).await;
    listed.step("list the application's Secrets on the hub")?;
    Ok(secrets)
}

pub(super) fn scope_of(application: &Key) -> Scope {
    Scope {
        labels: format!("{APPLICATION_LABEL}={}", application.name),
        ..Scope::namespace(&application.namespace)
    }
}

/// A Secret that has this data already, or else the first free name.
fn name_on_hub(
    application: &str,
    secret: &MovedSecret,
    stored: &BTreeMap<String, Value>,
) -> String {
    let mut names = secret.names_on_hub(application);
    let stem = secret.stem_on_hub(application);
    let mut versions = stored.range(stem.clone()..).take_while(|(name, _)| name.starts_with(&stem));
    let same = versions.find(|(_, data)| data.as_object() == Some(&secret.data));
    same.map(|(name, _)| name.clone())
        .or_else(|| names.find(|name| !stored.contains_key(name)))
        .unwrap_or_default()
}
