//! The steps from OCM's hub to ours.

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    cluster_manager::{ClusterManager, WorkDriver},
    operator::AuthType,
};
use towline_control::{Failure, Key, Objects, Step, install};
use towline_hub::{
    admin::takeover::{self, Difference},
    installation,
};

use super::{
    Error, Pending, addon_objects,
    record::{self, Record},
};
use crate::{
    cluster_manager::{Plan, deployment_key},
    ocm::{self, RETURNED_ANNOTATION},
};

pub struct Takeover<'a> {
    client: &'a Client,
    manager: &'a ClusterManager,
    plan: Plan<'a>,
    /// OCM's installation as it is now, which is only saved if no earlier run has done that.
    present: Record,
    has_our_hub: bool,
    are_configs_marked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ForwardStep {
    Save,
    StopOperator,
    StopControllers,
    InstallPolicies,
    WidenSchemas,
    DropConversion,
    MarkConfigs,
    DeleteWebhookConfigurations,
    StopWebhooks,
}

impl ForwardStep {
    /// Our operator starts the hub as soon as the last of these is done.
    pub const BEFORE_THE_HUB: [Self; 8] = [
        Self::Save,
        Self::StopOperator,
        Self::StopControllers,
        Self::InstallPolicies,
        Self::WidenSchemas,
        Self::DropConversion,
        Self::MarkConfigs,
        Self::DeleteWebhookConfigurations,
    ];

    pub fn describe(self) -> &'static str {
        match self {
            Self::Save => "Save OCM's add-on CRDs, webhook configurations and replica counts",
            Self::StopOperator => "Stop OCM's operator",
            Self::StopControllers => "Stop OCM's controllers",
            Self::InstallPolicies => "Install Towline's admission policies",
            Self::WidenSchemas => "Give the add-ons the fields of both API versions",
            Self::DropConversion => "Serve the add-ons without OCM's conversion webhook",
            Self::MarkConfigs => "Keep each add-on in the namespace that it has",
            Self::DeleteWebhookConfigurations => "Delete OCM's webhook configurations",
            Self::StopWebhooks => "Stop OCM's webhooks",
        }
    }
}

impl<'a> Takeover<'a> {
    /// `manager` is the cluster's ClusterManager, with any changes that are about to be made to it.
    pub async fn prepare(client: &'a Client, manager: &'a ClusterManager) -> Result<Self, Error> {
        if let Some(problem) = unsupported(manager) {
            return Err(Error::Unsupported(problem.into()));
        }
        let plan =
            Plan::new(manager, [manager]).map_err(|error| Error::Unsupported(error.to_string()))?;
        let name = manager.name_any();
        let present = Record::survey(client, &name).await?;
        let saved = Record::load(client).await?;
        if present.controllers.is_empty() && saved.is_none() {
            return Err(Error::NoOcm("it has none of OCM's controllers"));
        }
        if present.operators.is_empty()
            && let Some(lease) = ocm::held_operator_lease(client).await?
        {
            return Err(Error::UnknownOperator(lease));
        }
        let hub = Objects::of::<Deployment>(client).get(&deployment_key(&name)).await;
        Ok(Self {
            client,
            manager,
            plan,
            present,
            has_our_hub: hub.step("look for the hub")?.is_some(),
            are_configs_marked: saved.is_some_and(|saved| saved.are_configs_marked),
        })
    }

    /// Nothing once our hub runs.
    pub async fn differences(&self) -> Result<Vec<Difference>, Failure> {
        if self.has_our_hub {
            return Ok(Vec::new());
        }
        let mut found = takeover::differences(self.client).await?;
        if !self.plan.ignored.is_empty() {
            let fields = self.plan.ignored.join(", ");
            found.push(Difference::new(format!(
                "These settings of the ClusterManager have no effect: {fields}."
            )));
        }
        Ok(found)
    }

    pub async fn take(&self, step: ForwardStep) -> Result<Pending, Failure> {
        let client = self.client;
        match step {
            ForwardStep::Save => self.present.save(client).await?,
            ForwardStep::StopOperator => {
                return record::stop(client, &self.present.operators).await;
            }
            ForwardStep::StopControllers => {
                return record::stop(client, &self.present.controllers).await;
            }
            ForwardStep::InstallPolicies => {
                for policy in installation::policies(&self.plan.hub) {
                    install::object(client, &policy).await?;
                }
                installation::check_policies(client).await?;
            }
            // The fields are written twice, since the webhook drops them from each v1beta1 write.
            ForwardStep::WidenSchemas | ForwardStep::DropConversion => {
                addon_objects::convert_crds(client, step == ForwardStep::DropConversion).await?;
                return addon_objects::fill_both_versions(client).await;
            }
            // A config that is made after this step means what it says to our hub.
            ForwardStep::MarkConfigs if self.are_configs_marked => {}
            ForwardStep::MarkConfigs => {
                let pending = addon_objects::mark_deployment_configs(client).await?;
                if pending.is_none() {
                    Record::note_configs_marked(client).await?;
                }
                return Ok(pending);
            }
            ForwardStep::DeleteWebhookConfigurations => {
                self.claim_manager().await?;
                for (objects, key) in record::webhook_configurations(client) {
                    objects
                        .delete(&key, Value::Null)
                        .await
                        .step(format_args!("delete {} {key}", objects.plural()))?;
                }
            }
            ForwardStep::StopWebhooks => return record::stop(client, &self.present.webhooks).await,
        }
        Ok(None)
    }

    /// For a hub that has been handed back before.
    async fn claim_manager(&self) -> Result<(), Failure> {
        if self.manager.annotations().contains_key(RETURNED_ANNOTATION) {
            let patch = json!({ "metadata": { "annotations": { RETURNED_ANNOTATION: null } } });
            let objects = Objects::of::<ClusterManager>(self.client);
            objects
                .merge(&Key::of(self.manager), &patch)
                .await
                .step("update the ClusterManager")?;
        }
        Ok(())
    }
}

/// Clusters that use these would lose their hub.
fn unsupported(manager: &ClusterManager) -> Option<&'static str> {
    let spec = &manager.spec;
    let mut drivers = spec.registration_configuration.registration_drivers.iter();
    if manager.metadata.deletion_timestamp.is_some() {
        Some("its ClusterManager is being deleted")
    } else if drivers.any(|driver| driver.auth_type != AuthType::Csr) {
        Some("clusters may register through gRPC or AWS IRSA, which Towline does not support")
    } else if spec.work_configuration.work_driver != WorkDriver::Kube {
        Some("its works are delivered through a broker, which Towline does not support")
    } else {
        None
    }
}
