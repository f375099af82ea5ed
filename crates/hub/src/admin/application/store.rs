//! Writes a release to the hub.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Namespace, Secret},
    rbac::v1::RoleBinding,
};
use kube::Client;
use serde_json::{Value, json};
use towline_api::{
    application::{Bundle, BundleReference, StandIn},
    cluster_set::ManagedClusterSetBinding,
    replica_set::ManifestWorkReplicaSet,
};
use towline_application::{
    bundle::Compressed,
    download::{self, DownloadError, Downloads},
    hub_objects::{self, SECRETS_ROLE},
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Step, json};

use super::{
    error::ApplyError,
    release::{Release, scope_of, stored_secrets, user_fields},
};
use crate::namespace::hub_account;

const CONCURRENT_WRITES: usize = 4;
/// The hub's writes of the status can come in between.
const ATTEMPTS: usize = 20;
/// Any change of a Bundle keeps the hub from deleting it for a while.
const REUSED_ANNOTATION: &str = "towline.dev/reused-at";

#[non_exhaustive]
pub struct Written {
    pub rollout: ManifestWorkReplicaSet,
    pub is_new: bool,
    pub is_changed: bool,
    pub warnings: Vec<String>,
}

impl Release {
    pub async fn write(&self, client: &Client) -> Result<Written, ApplyError> {
        let stored_bundles = self.stored_bundles(client).await?;
        let is_changed = self
            .stored
            .as_ref()
            .is_none_or(|stored| user_fields(stored) != user_fields(&self.rollout));
        self.prepare_namespace(client).await?;
        // Someone who may not write the rollout leaves nothing behind.
        if is_changed {
            self.send_rollout(client, None, true)
                .await
                .or_else(ignore_conflict)
                .step(self.writing_rollout())?;
        }
        self.refresh_bundles(client, &stored_bundles).await?;
        let warnings = Vec::from_iter(self.store_what_is_missing(client).await?);
        let mut rollout = self.rollout.clone();
        if is_changed {
            rollout = self.write_rollout(client).await?;
            // The hub may have cleaned up during a slow upload. From now on it keeps all of this.
            self.store_what_is_missing(client).await?;
        }
        Ok(Written { rollout, is_new: self.stored.is_none(), is_changed, warnings })
    }

    async fn prepare_namespace(&self, client: &Client) -> Result<(), ApplyError> {
        let namespace = &self.key.namespace;
        if self.creates_namespace {
            let created = Objects::of::<Namespace>(client)
                .create_if_absent(&hub_objects::namespace(namespace))
                .await;
            created.step(format_args!("create namespace {namespace}"))?;
        }
        for set in &self.sets_to_bind {
            let binding = hub_objects::set_binding(namespace, set);
            match Objects::of::<ManagedClusterSetBinding>(client).create_if_absent(&binding).await {
                Err(error) if error.code() == Some(403) => {
                    return Err(ApplyError::MayNotBind {
                        set: set.clone(),
                        namespace: namespace.clone(),
                    });
                }
                created => _ = created.step(format_args!("bind cluster set {set}"))?,
            }
        }
        Ok(())
    }

    async fn stored_bundles(&self, client: &Client) -> Result<BTreeSet<String>, ApplyError> {
        let mut names = BTreeSet::new();
        let keep = |bundle: Value| _ = names.insert(Key::of_json(&bundle).name);
        match Objects::of::<Bundle>(client).list(&scope_of(&self.key).metadata_only(), keep).await {
            Err(error) if error.is_not_found() => Err(ApplyError::OldHub),
            listed => Ok(listed.step("list the application's Bundles").map(|_| names)?),
        }
    }

    /// Repairs the stored Bundles that are damaged, and touches those that the hub might delete.
    async fn refresh_bundles(
        &self,
        client: &Client,
        stored: &BTreeSet<String>,
    ) -> Result<(), Failure> {
        let in_use = self.bundles_of_stored_rollout(client).await;
        let refresh = async |bundle: &Compressed| {
            let key = Key::new(&self.key.namespace, &bundle.name);
            let patch = match download::read(client, &key).await {
                Ok(found) if found.is_intact() && in_use.contains(&bundle.name) => return Ok(()),
                Ok(found) if found.is_intact() => {
                    json!({ "metadata": { "annotations": { REUSED_ANNOTATION: Timestamp::now().to_string() } } })
                }
                Err(DownloadError::Request(_, error)) => return Err(error),
                _ => json!({ "spec": { "data": bundle.to_base64() } }),
            };
            match Objects::of::<Bundle>(client).merge(&key, &patch).await {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            }
        };
        let reused = self.packed.bundles.iter().filter(|bundle| stored.contains(&bundle.name));
        stream::iter(reused)
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_WRITES, refresh)
            .await
            .step("write the application's Bundles")
    }

    async fn bundles_of_stored_rollout(&self, client: &Client) -> BTreeSet<String> {
        let reference = self
            .stored
            .as_ref()
            .and_then(|stored| BundleReference::of(&stored.spec.manifest_work_template));
        let Some(Ok(BundleReference { bundle, .. })) = reference else { return BTreeSet::new() };
        let index =
            Downloads::default().index(client, &Key::new(&self.key.namespace, &bundle)).await;
        index.unwrap_or_default().chunks(&bundle).chain([bundle.clone()]).collect()
    }

    /// The Bundles go first, since they are what makes the hub clean up after an `apply` that is cut
    /// off. Returns a warning if someone else has to let the hub use the Secrets.
    async fn store_what_is_missing(&self, client: &Client) -> Result<Option<String>, ApplyError> {
        let stored = self.stored_bundles(client).await?;
        let bundles = Objects::of::<Bundle>(client);
        let create = async |bundle: &Compressed| {
            bundles.create_if_absent(&hub_objects::bundle(&self.key, bundle)).await.map(drop)
        };
        let missing = self.packed.bundles.iter().filter(|bundle| !stored.contains(&bundle.name));
        let created =
            stream::iter(missing).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, create).await;
        created.step("write the application's Bundles")?;
        let warning = self.bind_hub_to_secrets(client).await?;
        self.store_secrets(client).await?;
        Ok(warning)
    }

    async fn bind_hub_to_secrets(&self, client: &Client) -> Result<Option<String>, Failure> {
        let Some(binding) = self.secrets_binding() else { return Ok(None) };
        let bindings = Objects::of::<RoleBinding>(client);
        if matches!(bindings.get(&Key::of_json(&binding)).await, Ok(Some(_))) {
            return Ok(None);
        }
        match bindings.create_if_absent(&binding).await {
            Err(error) if error.code() == Some(403) => {
                let Key { namespace, name } = hub_account();
                Ok(Some(format!(
                    "You may not let the hub read this namespace's Secrets. Unless it already may, the rollout waits until an administrator runs: \
                     kubectl create rolebinding towline-hub-secrets -n {} --clusterrole={SECRETS_ROLE} --serviceaccount={namespace}:{name}",
                    self.key.namespace
                )))
            }
            created => created.map(|_| None).step("let the hub read the application's Secrets"),
        }
    }

    async fn store_secrets(&self, client: &Client) -> Result<(), ApplyError> {
        if self.packed.secrets.is_empty() {
            return Ok(());
        }
        let stored = stored_secrets(client, &self.key).await?;
        let secrets = Objects::of::<Secret>(client);
        for (name, secret) in &self.packed.secrets {
            let key = Key::new(&self.key.namespace, name);
            let step = format!("write Secret {key}");
            let data = match stored.get(name) {
                Some(data) => data.clone(),
                None if secrets
                    .create_if_absent(&hub_objects::secret(&self.key, name, &secret.data))
                    .await
                    .step(&step)? =>
                {
                    continue;
                }
                None => secrets.get(&key).await.step(&step)?.unwrap_or_default()["data"].take(),
            };
            // Another `apply` has taken the name for other data.
            if data.as_object() != Some(&secret.data) {
                return Err(ApplyError::Conflict(self.key.clone()));
            }
        }
        Ok(())
    }

    /// It succeeds only if nobody has changed the rollout since it was read.
    async fn write_rollout(&self, client: &Client) -> Result<ManifestWorkReplicaSet, ApplyError> {
        let rollouts = Objects::of::<ManifestWorkReplicaSet>(client);
        let mut version = self.rollout.metadata.resource_version.clone();
        for _ in 0..ATTEMPTS {
            match self.send_rollout(client, version.as_deref(), false).await {
                Err(error)
                    if error.is_conflict() || (error.is_not_found() && self.stored.is_some()) => {}
                written => {
                    let written = serde_json::from_value(written.step(self.writing_rollout())?);
                    return Ok(written.step(self.writing_rollout())?);
                }
            }
            let latest = rollouts
                .get_as::<ManifestWorkReplicaSet>(&self.key)
                .await
                .step(self.writing_rollout())?;
            let Some(latest) = latest.filter(|latest| latest.metadata.deletion_timestamp.is_none())
            else {
                break;
            };
            if user_fields(&latest) == user_fields(&self.rollout) {
                return Ok(latest);
            }
            if self.stored.as_ref().map(user_fields) != Some(user_fields(&latest)) {
                break;
            }
            version = latest.metadata.resource_version;
        }
        Err(ApplyError::Conflict(self.key.clone()))
    }

    async fn send_rollout(
        &self,
        client: &Client,
        version: Option<&str>,
        is_dry_run: bool,
    ) -> Result<Value, RequestError> {
        let rollouts = Objects::of::<ManifestWorkReplicaSet>(client);
        let wanted = user_fields(&self.rollout);
        let Some(stored) = &self.stored else {
            return if is_dry_run {
                rollouts.dry_run_create(&wanted).await
            } else {
                rollouts.create(&wanted).await
            };
        };
        let mut patch = json::merge_patch(&user_fields(stored), &wanted);
        if is_dry_run {
            return rollouts.dry_run_strictly(Some(&self.key), &patch).await;
        }
        patch["metadata"]["resourceVersion"] = json!(version);
        rollouts.merge(&self.key, &patch).await
    }

    fn writing_rollout(&self) -> String {
        format!("write rollout {}", self.key)
    }
}

fn ignore_conflict(error: RequestError) -> Result<Value, RequestError> {
    if error.is_conflict() { Ok(Value::Null) } else { Err(error) }
}
