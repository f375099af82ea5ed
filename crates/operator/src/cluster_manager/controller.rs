//! Installs, updates and removes a hub.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Secret, Service, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_access::installation::POD_PORT;
use towline_api::{
    access::ACCESS_CONDITION, cluster::ManagedCluster, cluster_manager::ClusterManager,
    names::OPERATOR_NAMESPACE,
};
use towline_control::{
    Because, Cache, Controller, Failure, Kind, Manifest, Next, ObjectRef, Objects, Outcome, Scope,
    Step, Unfinished, Watches, install,
};
use towline_hub::{NAMESPACE, installation};

use super::{
    certificate::{AccessCertificate, authority_key, serving_key},
    plan::Plan,
    replicas::{self, NodeSummary},
    status::{self, CRDS_FAILED, RESOURCES_FAILED, RUNTIME_FAILED},
};
use crate::{
    api_services::{self, Backend},
    cluster::{ObjectId, OwnedObjects, ids_of},
    context::{self, Context, RESYNC},
    health::Health,
    ocm,
    ocm::RETURNED_ANNOTATION,
    owner::{Owner, OwnerKind, SHARED_HUB_LABEL},
    pod::{self, Setting},
    status::{StatusBuilder, invalid, yield_to_ocm},
};

const FINALIZER: &str = "operator.open-cluster-management.io/cluster-manager-cleanup";

pub(crate) struct ClusterManagerController<'a> {
    context: &'a Context,
    managers: Cache<ClusterManager>,
}

impl Controller for ClusterManagerController<'_> {
    type Key = Owner;
    const NAME: &'static str = context::CONTROLLER_NAME;
    const WORKERS: usize = context::WORKERS;
    /// The hub is still repaired while the watch of ClusterManagers is down. Pruning reads only the
    /// caches of owned objects, and each of those fails the reconcile while its own watch is down.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<Owner> {
        self.context.queues.watch_owners(OwnerKind::ClusterManager, &self.managers)
    }

    async fn reconcile(&self, owner: &Owner) -> Outcome {
        let Some(manager) = self.managers.get(&owner.key) else {
            self.context.local.inputs().forget(owner);
            return Ok(Next::Idle);
        };
        let mut status = StatusBuilder::new(&*manager, Timestamp::now());
        let outcome = self.install_or_remove(owner, &manager, &mut status).await;
        if !outcome.as_ref().is_err_and(Unfinished::is_conflict) {
            let status = status.finish(&outcome);
            crate::status::write(&self.managers, &manager, &status, status::EVENT_REASONS).await?;
        }
        outcome
    }

    fn object(&self, owner: &Owner) -> Option<ObjectRef> {
        Some(self.managers.object_ref(&owner.key))
    }
}

impl<'a> ClusterManagerController<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        Self { context, managers: Cache::of(&context.client, Scope::default()) }
    }

    async fn install_or_remove(
        &self,
        owner: &Owner,
        manager: &Arc<ClusterManager>,
        status: &mut StatusBuilder,
    ) -> Outcome {
        let owned = OwnedObjects::new(&self.context.local, owner.label());
        if manager.annotations().contains_key(RETURNED_ANNOTATION) {
            api_services::remove(&owned).await.because(RESOURCES_FAILED)?;
            owned.prune(&owned_kinds(), &[]).await.because(RESOURCES_FAILED)?;
            return Err(yield_to_ocm(&format!("it has the annotation {RETURNED_ANNOTATION}")));
        }
        if let Some(evidence) = self.find_ocm(&owned).await.because(RUNTIME_FAILED)? {
            return Err(yield_to_ocm(&evidence));
        }
        if manager.metadata.deletion_timestamp.is_some() {
            self.remove(manager, &owned).await.because(RESOURCES_FAILED)?;
            return Ok(Next::Idle);
        }
        self.install(owner, manager, &owned, status).await
    }

    /// A hub that Towline already runs is never given up, so OCM is looked for only before that.
    async fn find_ocm(&self, owned: &OwnedObjects) -> Result<Option<String>, Failure> {
        let deployments = owned.in_namespace(NAMESPACE).list::<Deployment>().await?;
        if deployments.is_empty() { ocm::hub(&self.context.client).await } else { Ok(None) }
    }

    async fn install(
        &self,
        owner: &Owner,
        manager: &Arc<ClusterManager>,
        owned: &OwnedObjects,
        status: &mut StatusBuilder,
    ) -> Outcome {
        let all = self.managers.values();
        let plan = Plan::new(manager, all.iter().map(Arc::as_ref))
            .map_err(|error| invalid(RUNTIME_FAILED, error))?;
        status.set_feature_gates(&plan.gates);
        status.set_ignored(&plan.ignored);
        let image =
            self.context.image_for(&**manager).map_err(|error| invalid(RUNTIME_FAILED, error))?;
        let added = self.managers.set_finalizer(manager, FINALIZER, true).await;
        added.step("add its finalizer").because(RESOURCES_FAILED)?;

        let mut related = self.install_shared_objects(&plan).await?;
        let mut certificate = None;
        if plan.offers_access {
            certificate = Some(access_certificate(owned).await.because(RESOURCES_FAILED)?);
        } else {
            api_services::remove(owned).await.because(RESOURCES_FAILED)?;
            status.remove(ACCESS_CONDITION);
        }
        let objects = self.objects(owner, manager, &plan, image, certificate.as_ref());
        let objects = objects.await.because(RESOURCES_FAILED)?;
        let deployment = owned.ensure_all(&objects).await.because(RUNTIME_FAILED)?;
        owned.prune(&owned_kinds(), &ids_of(&objects)).await.because(RESOURCES_FAILED)?;

        related.extend(ids_of(&objects));
        status.set_related_resources(related, &deployment);
        status.set(status::applied());
        let pods = owned.pods().await.because(RUNTIME_FAILED)?;
        let health = Health::of(&deployment, &pods);
        for condition in status::of_deployment(&health) {
            status.set(condition);
        }
        if let Some(certificate) = &certificate {
            let authority = &certificate.serving.authority;
            let backend = Backend { port: POD_PORT, authority, is_listening: health.is_rolled_out };
            status
                .set(api_services::ensure(owned, owner, backend).await.because(RESOURCES_FAILED)?);
        }
        Ok(Next::After(RESYNC))
    }

    /// Installs what can outlive a ClusterManager. Returns the policies, the CRDs and the roles.
    async fn install_shared_objects(&self, plan: &Plan<'_>) -> Result<Vec<ObjectId>, Unfinished> {
        let client = &self.context.client;
        let shared = OwnedObjects::new(&self.context.local, SHARED_HUB_LABEL.into());
        let policies = installation::policies(&plan.hub);
        shared.ensure_all(&policies).await.because(RESOURCES_FAILED)?;
        let crds = installation::crds(&plan.hub);
        install::crds(client, &crds).await.because(CRDS_FAILED)?;
        for namespace in [NAMESPACE, OPERATOR_NAMESPACE] {
            install::namespace(client, namespace).await.because(RESOURCES_FAILED)?;
        }
        let roles = installation::joining();
        shared.ensure_all(&roles).await.because(RESOURCES_FAILED)?;

        let mut installed = ids_of(policies.iter().chain(&roles));
        installed.extend(crds.iter().map(ObjectId::of));
        Ok(installed)
    }

    /// Reads what the plan needs to know about the cluster, and builds the hub's objects.
    async fn objects(
        &self,
        owner: &Owner,
        manager: &ClusterManager,
        plan: &Plan<'_>,
        image: String,
        certificate: Option<&AccessCertificate>,
    ) -> Result<Vec<Manifest>, Failure> {
        let inputs = self.context.local.inputs();
        let nodes = inputs.watch::<Node, _>(owner, Scope::default(), NodeSummary::of).await?;
        let nodes = nodes.values();
        let replicas = replicas::count(nodes.iter().map(Arc::as_ref), &manager.spec.node_placement);
        let pull_secret = self.context.pull_secret(owner).await?;
        let setting = Setting {
            image,
            has_pull_secret: pull_secret.is_some(),
            assigns_users: pod::assigns_users(&self.context.client).await?,
        };
        Ok(plan.objects(&setting, pull_secret.as_ref(), replicas, certificate))
    }

    async fn remove(
        &self,
        manager: &Arc<ClusterManager>,
        owned: &OwnedObjects,
    ) -> Result<(), Failure> {
        if !manager.finalizers().iter().any(|finalizer| finalizer == FINALIZER) {
            return Ok(());
        }
        api_services::remove(owned).await?;
        owned.prune(&owned_kinds(), &[]).await?;
        let is_the_last = self.managers.values().len() == 1;
        if is_the_last {
            remove_if_unused(&self.context.client).await?;
        }
        self.managers
            .set_finalizer(manager, FINALIZER, false)
            .await
            .step("remove its finalizer")?;
        Ok(())
    }
}

async fn access_certificate(owned: &OwnedObjects) -> Result<AccessCertificate, Failure> {
    let authority = owned.secret(&authority_key()).await?.unwrap_or_default();
    let serving = owned.secret(&serving_key()).await?.unwrap_or_default();
    AccessCertificate::renewed(&authority, &serving, Timestamp::now())
        .map_err(|error| Failure::new("issue the certificate of the access API", error))
}

/// The kinds that a ClusterManager owns, in the order of deletion.
fn owned_kinds() -> [Kind; 8] {
    [
        Kind::of::<Deployment>(),
        Kind::of::<Service>(),
        Kind::of::<ClusterRoleBinding>(),
        Kind::of::<ClusterRole>(),
        Kind::of::<RoleBinding>(),
        Kind::of::<Role>(),
        Kind::of::<Secret>(),
        Kind::of::<ServiceAccount>(),
    ]
}

/// Removes the policies and the shared roles, unless clusters remain: their agents still use the
/// roles, and must still be restricted by the policies.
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
    let roles = installation::joining();
    let policies = installation::policies(&towline_hub::Options::default());
    for manifest in roles.iter().chain(&policies) {
        let deleted = manifest.kind.objects(client).delete(&manifest.key(), Value::Null).await;
        deleted.step(format_args!("delete {manifest}"))?;
    }
    Ok(())
}
