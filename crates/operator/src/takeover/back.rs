//! The steps from our hub back to OCM's.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, ServiceAccount},
};
use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    application::APPLICATION_LABEL,
    cluster_manager::{ClusterManager, PROPAGATION_ANNOTATION},
    credentials::AGENT_ACCOUNT_PREFIX,
    names::{CLUSTER_NAME_LABEL, HUB_NAMESPACE},
    replica_set::ManifestWorkReplicaSet,
};
use towline_control::{Failure, Key, Kind, Objects, Scope, Step};
use towline_hub::{admin::hand_back, installation};

use super::{
    Error, Pending, addon_objects,
    record::{self, Record},
};
use crate::{
    cluster_manager::{HUB_POD_LABEL, deployment_key},
    ocm::{self, RETURNED_ANNOTATION},
};

pub struct HandBack<'a> {
    client: &'a Client,
    manager: &'a ClusterManager,
    record: Record,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum BackStep {
    StartWebhooks,
    StopHub,
    SpellInV1alpha1,
    RestoreWebhookConfigurations,
    RestoreCrds,
    RemovePolicies,
    StartControllers,
    Finish,
}

impl BackStep {
    /// OCM's webhooks are in force before our policies go, so the hub is never unguarded.
    pub const ALL: [Self; 8] = [
        Self::StartWebhooks,
        Self::StopHub,
        Self::SpellInV1alpha1,
        Self::RestoreWebhookConfigurations,
        Self::RestoreCrds,
        Self::RemovePolicies,
        Self::StartControllers,
        Self::Finish,
    ];

    pub fn describe(self) -> &'static str {
        match self {
            Self::StartWebhooks => "Start OCM's webhooks",
            Self::StopHub => "Stop Towline's hub",
            Self::SpellInV1alpha1 => "Write every add-on as v1alpha1",
            Self::RestoreWebhookConfigurations => "Restore OCM's webhook configurations",
            Self::RestoreCrds => "Restore OCM's add-on CRDs",
            Self::RemovePolicies => "Remove Towline's admission policies and roles",
            Self::StartControllers => "Start OCM's operator and controllers",
            Self::Finish => "Delete the record of the takeover",
        }
    }
}

impl<'a> HandBack<'a> {
    /// Whether an earlier run took every step. Someone may also have deleted the record halfway,
    /// so OCM must be running too.
    pub async fn is_done(client: &Client, manager: &ClusterManager) -> Result<bool, Failure> {
        let is_returned = manager.annotations().contains_key(RETURNED_ANNOTATION);
        if !is_returned || Record::load(client).await?.is_some() {
            return Ok(false);
        }
        Ok(ocm::running_hub(client).await?.is_some())
    }

    pub async fn prepare(client: &'a Client, manager: &'a ClusterManager) -> Result<Self, Error> {
        let record = Record::load(client).await?.ok_or(Error::NotTakenOver)?;
        for operator in &record.operators {
            operator.read(client).await?.ok_or_else(|| Error::DeploymentGone(operator.key()))?;
        }
        Ok(Self { client, manager, record })
    }

    /// What is in use on this hub, and would stop working under OCM.
    pub async fn losses(&self) -> Result<Vec<String>, Failure> {
        let applications =
            self.keys::<ManifestWorkReplicaSet>(Scope::labels(APPLICATION_LABEL)).await?;
        let of_clusters =
            Scope { namespace: HUB_NAMESPACE.into(), ..Scope::labels(CLUSTER_NAME_LABEL) };
        let mut agents = self.keys::<ServiceAccount>(of_clusters).await?;
        agents.retain(|account| account.name.starts_with(AGENT_ACCOUNT_PREFIX));
        let mut losses = Vec::new();
        if let Some(first) = applications.first() {
            let count = applications.len();
            losses.push(format!("OCM cannot deliver applications from `towline apply`. The hub has {count}, such as {first}."));
        }
        if let Some(first) = agents.first() {
            let count = agents.len();
            losses.push(format!("Agents with a token lose their rights. The hub has made {count} such account(s), such as {first}."));
        }
        if self.manager.annotations().get(PROPAGATION_ANNOTATION).is_some_and(|it| it == "true") {
            losses.push("OCM follows no propagation policy. The copies stay as they are.".into());
        }
        losses.extend(hand_back::addon_losses(self.client).await?);
        Ok(losses)
    }

    pub async fn take(&self, step: BackStep) -> Result<Pending, Failure> {
        let Self { client, record, .. } = self;
        match step {
            BackStep::StartWebhooks => return record::start(client, &record.webhooks).await,
            BackStep::StopHub => return self.stop_hub().await,
            // OCM's own schema, once it is back, could never hold both versions.
            BackStep::SpellInV1alpha1 if !addon_objects::are_crds_ours(client).await? => {}
            BackStep::SpellInV1alpha1 => {
                let pending = addon_objects::fill_both_versions(client).await?;
                return Ok(pending.or(addon_objects::spell_definitions_in_v1alpha1(client).await?));
            }
            BackStep::RestoreWebhookConfigurations => {
                for (objects, key) in record::webhook_configurations(client) {
                    for saved in
                        record.webhook_configurations.iter().filter(|it| Key::of_json(it) == key)
                    {
                        objects
                            .create_if_absent(saved)
                            .await
                            .step(format_args!("create {} {key}", objects.plural()))?;
                    }
                }
            }
            BackStep::RestoreCrds => addon_objects::restore_crds(client, &record.crds).await?,
            BackStep::RemovePolicies => self.remove_policies().await?,
            BackStep::StartControllers => {
                let pending = record::start(client, &record.operators).await?;
                return Ok(pending.or(record::start(client, &record.controllers).await?));
            }
            BackStep::Finish => self.delete(&Kind::of::<ConfigMap>(), &record::key()).await?,
        }
        Ok(None)
    }

    /// The annotation keeps our operator from making the hub again. It need not be running.
    async fn stop_hub(&self) -> Result<Pending, Failure> {
        let patch = json!({ "metadata": { "annotations": { RETURNED_ANNOTATION: "true" } } });
        let managers = Objects::of::<ClusterManager>(self.client);
        managers.merge(&Key::of(self.manager), &patch).await.step("update the ClusterManager")?;
        towline_hub::access::unregister(self.client).await?;
        self.delete(&Kind::of::<Deployment>(), &deployment_key(&self.manager.name_any())).await?;
        record::running_pod(self.client, HUB_NAMESPACE, HUB_POD_LABEL.join("=")).await
    }

    /// The roles that OCM also has stay, and it gives them its own rules again.
    async fn remove_policies(&self) -> Result<(), Failure> {
        let mut roles = installation::joining();
        roles.retain(|manifest| manifest.key().name.starts_with("towline:"));
        for manifest in
            roles.iter().chain(&installation::policies(&towline_hub::Options::default()))
        {
            self.delete(&manifest.kind, &manifest.key()).await?;
        }
        Ok(())
    }

    async fn delete(&self, kind: &Kind, key: &Key) -> Result<(), Failure> {
        let deleted = kind.objects(self.client).delete(key, Value::Null).await;
        deleted.map(drop).step(format_args!("delete {} {key}", kind.name))
    }

    async fn keys<K: Resource<DynamicType = ()>>(&self, scope: Scope) -> Result<Vec<Key>, Failure> {
        let mut keys = Vec::new();
        let objects = Objects::of::<K>(self.client);
        let listed =
            objects.list(&scope.metadata_only(), |object| keys.push(Key::of_json(&object))).await;
        listed.step(format_args!("list {}", objects.plural()))?;
        Ok(keys)
    }
}
