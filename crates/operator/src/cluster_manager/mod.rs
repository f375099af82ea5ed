//! A ClusterManager becomes one hub Deployment, and what that hub needs.

mod plan;
mod replicas;

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_api::{
    Condition,
    cluster::ManagedCluster,
    cluster_manager::{ClusterManager, PROGRESSING},
    names::OPERATOR_NAMESPACE,
    operator::APPLIED,
};
use towline_control::{Failure, Key, Kind, Manifest, Next, Objects, Scope, Step, install, json};
use towline_hub::{NAMESPACE, installation};

use self::{plan::Plan, replicas::NodeOutline};
use crate::{
    Operator,
    health::Health,
    ocm,
    owner::{FLEET_LABEL, Owner},
    pod::{self, Setting},
    report::{Because, RESYNC, Report, Setback},
    site::{Plot, places},
};

const FINALIZER: &str = "operator.open-cluster-management.io/cluster-manager-cleanup";
const CREATED_BY: &str = "open-cluster-management.io/created-by-clustermanager";
const RESOURCES_FAILED: &str = "HubResourceApplyFailed";
const RUNTIME_FAILED: &str = "RuntimeResourceApplyFailed";

pub fn deployment_key(manager: &str) -> Key {
    Key::new(NAMESPACE, &format!("{manager}-hub"))
}

fn pod_kinds() -> [Kind; 7] {
    [
        Kind::of::<Deployment>(),
        Kind::of::<ClusterRoleBinding>(),
        Kind::of::<ClusterRole>(),
        Kind::of::<RoleBinding>(),
        Kind::of::<Role>(),
        Kind::of::<Secret>(),
        Kind::of::<ServiceAccount>(),
    ]
}

impl Operator<'_> {
    pub(crate) async fn cluster_manager(
        &self,
        owner: &Owner,
        manager: &Arc<ClusterManager>,
    ) -> Result<Next, Failure> {
        let mut report = Report::on(&**manager);
        let outcome = self.keep_hub(owner, manager, &mut report).await;
        report.conclude(&self.managers, manager, outcome).await
    }

    async fn keep_hub(
        &self,
        owner: &Owner,
        manager: &Arc<ClusterManager>,
        report: &mut Report,
    ) -> Result<Next, Setback> {
        let plot = self.local.plot(owner.label());
        let has_our_pods =
            !plot.within(NAMESPACE).all::<Deployment>().await.because(RUNTIME_FAILED)?.is_empty();
        if !has_our_pods
            && let Some(evidence) = ocm::hub(&self.client).await.because(RUNTIME_FAILED)?
        {
            return Err(Setback::Yielded(evidence));
        }
        if manager.metadata.deletion_timestamp.is_some() {
            return self.remove_hub(manager, &plot).await.because(RESOURCES_FAILED);
        }
        let all = self.managers.all();
        let first = all.iter().min_by_key(|(key, other)| (other.creation_timestamp(), key));
        if let Some((first, _)) = first.filter(|(key, _)| *key != owner.key) {
            return Err(format!("a cluster has one hub, and ClusterManager {first} is this one's"))
                .because(RUNTIME_FAILED);
        }
        let plan = Plan::of(manager).because(RUNTIME_FAILED)?;
        report.set(plan.gates.condition());
        report.ignore(&plan.ignored);
        let image = self.image_for(&**manager).because(RUNTIME_FAILED)?;
        let held = self.managers.set_finalizer(manager, FINALIZER, true).await;
        held.step("add its finalizer").because(RESOURCES_FAILED)?;

        let fleet = self.local.plot(FLEET_LABEL.into());
        let (policies, joining, crds) = (
            installation::policies(&plan.hub),
            installation::joining(),
            installation::crds(&plan.hub),
        );
        fleet.ensure_all(&policies).await.because(RESOURCES_FAILED)?;
        install::crds(&self.client, &crds).await.because("CRDApplyFailed")?;
        for namespace in [NAMESPACE, OPERATOR_NAMESPACE] {
            install::namespace(&self.client, namespace).await.because(RESOURCES_FAILED)?;
        }
        fleet.ensure_all(&joining).await.because(RESOURCES_FAILED)?;

        let mut own =
            self.hub_objects(owner, manager, &plan, image).await.because(RESOURCES_FAILED)?;
        for manifest in &mut own {
            json::map_at(&mut manifest.body, &["metadata", "labels"])
                .insert(CREATED_BY.into(), owner.key.name.clone().into());
        }
        let deployment = plot.ensure_all(&own).await.because(RUNTIME_FAILED)?;
        plot.prune(&pod_kinds(), &places(&own)).await.because(RESOURCES_FAILED)?;

        let crds = crds.iter().map(|crd| (Kind::of_object(crd), Key::of(crd)));
        report.record(
            places(own.iter().chain(&policies).chain(&joining)).into_iter().chain(crds),
            &deployment,
        );
        report.set(Condition::new(
            APPLIED,
            true,
            "ClusterManagerApplied",
            "The hub's objects are in place.",
        ));
        let health = Health::of(&deployment, &plot.pods().await.because(RUNTIME_FAILED)?);
        conditions(&health).into_iter().for_each(|condition| report.set(condition));
        Ok(Next::After(RESYNC))
    }

    /// The Deployment is last.
    async fn hub_objects(
        &self,
        owner: &Owner,
        manager: &ClusterManager,
        plan: &Plan<'_>,
        image: String,
    ) -> Result<Vec<Manifest>, Failure> {
        let nodes = self
            .local
            .inputs
            .watch::<Node, _>(owner, Scope::default(), NodeOutline::of)
            .await?
            .all();
        let replicas =
            replicas::count(nodes.iter().map(|(_, node)| &**node), &manager.spec.node_placement);
        let pull_secret = self.pull_secret(owner).await?;
        let setting = Setting {
            image,
            has_pull_secret: pull_secret.is_some(),
            assigns_users: pod::assigns_users(&self.client).await?,
        };
        let mut objects = plan.rights();
        objects.extend(pull_secret.map(|source| pod::pull_secret_copy(&source, NAMESPACE)));
        objects.push(plan.deployment(&setting, replicas));
        Ok(objects)
    }

    async fn remove_hub(
        &self,
        manager: &Arc<ClusterManager>,
        plot: &Plot,
    ) -> Result<Next, Failure> {
        if manager.finalizers().iter().any(|finalizer| finalizer == FINALIZER) {
            plot.prune(&pod_kinds(), &[]).await?;
            if self.managers.all().len() == 1 {
                remove_if_unused(&self.client).await?;
            }
            self.managers
                .set_finalizer(manager, FINALIZER, false)
                .await
                .step("remove its finalizer")?;
        }
        Ok(Next::Idle)
    }
}

fn conditions(health: &Health) -> [Condition; 3] {
    let message = format!("Deployment {}.", health.summary);
    let degraded = |part: &str| {
        let reason = if health.is_whole() {
            format!("{part}Functional")
        } else {
            format!("Unavailable{part}Pod")
        };
        Condition::new(&format!("Hub{part}Degraded"), !health.is_whole(), &reason, &message)
    };
    let progress = if health.is_rolled_out {
        "ClusterManagerUpToDate"
    } else {
        "ClusterManagerDeploymentRolling"
    };
    [
        degraded("Registration"),
        degraded("Placement"),
        Condition::new(PROGRESSING, !health.is_rolled_out, progress, &message),
    ]
}

/// Removes the policies and the shared roles, unless clusters remain: their agents still use the
/// roles, and must still be held by the policies.
pub async fn remove_if_unused(client: &Client) -> Result<(), Failure> {
    let mut has_clusters = false;
    let scope = Scope::default().metadata_only();
    match Objects::of::<ManagedCluster>(client).list(&scope, |_| has_clusters = true).await {
        Err(error) if error.is_not_found() => {}
        listed => drop(listed.step("list the hub's clusters")?),
    }
    if has_clusters {
        tracing::info!("keeping the hub's policies and roles for the clusters that remain");
        return Ok(());
    }
    for manifest in installation::joining()
        .into_iter()
        .chain(installation::policies(&towline_hub::Options::default()))
    {
        let deleted = manifest.kind.objects(client).delete(&manifest.key(), Value::Null).await;
        deleted.step(format_args!("delete {manifest}"))?;
    }
    Ok(())
}
