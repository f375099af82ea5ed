//! The CRDs, generated from the wire types and grouped by who installs them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::{
    addon::ManagedClusterAddOn,
    addon_management::ClusterManagementAddOn,
    addon_schemas::{AddOnFields, ManagementFields, in_both_versions, with_fields_of},
    addon_template::{AddOnDeploymentConfig, AddOnTemplate},
    application::Bundle,
    autoscaling::FederatedHPA,
    binding::ResourceBinding,
    cluster::{ClusterClaim, ManagedCluster},
    cluster_manager::ClusterManager,
    cluster_profile::ClusterProfile,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    cron_autoscaling::CronFederatedHPA,
    interpreter::ResourceInterpreterCustomization,
    karmada::Karmada,
    klusterlet::Klusterlet,
    multi_cluster_service::MultiClusterService,
    operation::FleetOperation,
    overrides::OverridePolicy,
    placement::{AddOnPlacementScore, Placement, PlacementDecision},
    propagation::PropagationPolicy,
    query::ClusterQuery,
    quota::FederatedResourceQuota,
    rebalancer::WorkloadRebalancer,
    replica_set::{ManifestWorkReplicaSet, TemplateRevision},
    taint_policy::ClusterTaintPolicy,
    work::ManifestWork,
    work_status::AppliedManifestWork,
};

/// The kinds that a hub serves.
pub fn hub_crds() -> Vec<CustomResourceDefinition> {
    vec![
        crd::<ManagedCluster>(),
        crd::<ManagedClusterSet>(),
        crd::<ManagedClusterSetBinding>(),
        crd::<Placement>(),
        without_spec(crd::<PlacementDecision>()),
        without_spec(crd::<AddOnPlacementScore>()),
        crd::<ManifestWork>(),
        crd::<ManifestWorkReplicaSet>(),
        crd::<TemplateRevision>(),
        crd::<Bundle>(),
        crd::<FleetOperation>(),
        in_both_versions(tidied(with_fields_of::<AddOnFields>(ManagedClusterAddOn::crd()))),
        in_both_versions(tidied(with_fields_of::<ManagementFields>(ClusterManagementAddOn::crd()))),
        in_both_versions(crd::<AddOnTemplate>()),
        in_both_versions(crd::<AddOnDeploymentConfig>()),
    ]
}

/// A hub serves it only behind its feature gate.
pub fn cluster_profile_crd() -> CustomResourceDefinition {
    crd::<ClusterProfile>()
}

/// Karmada's kinds, for a hub that propagates.
pub fn propagation_crds() -> Vec<CustomResourceDefinition> {
    let namespaced =
        [crd::<PropagationPolicy>(), crd::<OverridePolicy>(), crd::<ResourceBinding>()];
    let others = [
        interpreter_crd(),
        crd::<ClusterTaintPolicy>(),
        crd::<WorkloadRebalancer>(),
        crd::<FederatedHPA>(),
        crd::<CronFederatedHPA>(),
        crd::<FederatedResourceQuota>(),
        crd::<MultiClusterService>(),
        crd::<ClusterQuery>(),
    ];
    let twins = namespaced.into_iter().flat_map(|crd| [cluster_scoped(crd.clone()), crd]);
    twins.chain(others.map(with_required_spec)).collect()
}

/// Its health scripts serve applications too, so every hub serves this one of those kinds.
pub fn interpreter_crd() -> CustomResourceDefinition {
    with_required_spec(crd::<ResourceInterpreterCustomization>())
}

/// An object whose spec has required fields could not be read without one.
fn with_required_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for root in root_schemas(&mut crd) {
        let spec = root.properties.as_ref().and_then(|fields| fields.get("spec"));
        if spec.is_some_and(|spec| spec.required.is_some()) {
            root.required = Some(vec!["spec".into()]);
        }
    }
    crd
}

/// Applications use this kind too, so every hub serves it.
pub fn override_policy_crd() -> CustomResourceDefinition {
    crd::<OverridePolicy>()
}

/// The cluster-scoped variant of a kind, such as ClusterOverridePolicy for OverridePolicy.
fn cluster_scoped(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let names = &mut crd.spec.names;
    names.kind.insert_str(0, "Cluster");
    names.plural.insert_str(0, "cluster");
    if let Some(singular) = &mut names.singular {
        singular.insert_str(0, "cluster");
    }
    for short_name in names.short_names.iter_mut().flatten() {
        short_name.insert(0, 'c');
    }
    if let Some(name) = &mut crd.metadata.name {
        name.insert_str(0, "cluster");
    }
    crd.spec.scope = "Cluster".into();
    crd
}

/// The kinds that an agent needs on its own cluster.
pub fn agent_crds() -> Vec<CustomResourceDefinition> {
    vec![crd::<AppliedManifestWork>(), crd::<ClusterClaim>()]
}

/// The operator installs this one only once the admission policy for the kind is in force.
pub fn karmada_crd() -> CustomResourceDefinition {
    crd::<Karmada>()
}

/// The operator's other kinds.
pub fn operator_crds() -> Vec<CustomResourceDefinition> {
    vec![crd::<ClusterManager>(), crd::<Klusterlet>()]
}

pub fn all_crds() -> Vec<CustomResourceDefinition> {
    let others = vec![karmada_crd(), cluster_profile_crd()];
    [hub_crds(), propagation_crds(), agent_crds(), operator_crds(), others].concat()
}

fn crd<K: CustomResourceExt>() -> CustomResourceDefinition {
    tidied(K::crd())
}

fn tidied(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for root in root_schemas(&mut crd) {
        // The derive requires a spec. OCM's users leave it out where no field of it is required.
        if let Some(spec) = root.properties.as_mut().and_then(|fields| fields.get_mut("spec"))
            && spec.required.is_none()
        {
            spec.default = Some(JSON(json!({})));
        }
        root.required = None;
        drop_nullable(root);
    }
    crd
}

/// The derive needs a spec, which these kinds don't have.
fn without_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for root in root_schemas(&mut crd) {
        if let Some(fields) = &mut root.properties {
            fields.remove("spec");
        }
    }
    crd
}

/// The schema of each version.
fn root_schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    let versions = crd.spec.versions.iter_mut();
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// Makes the server prune a null, as it does under OCM's schemas, rather than store it.
fn drop_nullable(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    if let Some(fields) = &mut schema.properties {
        for field in fields.values_mut() {
            drop_nullable(field);
        }
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        drop_nullable(items);
    }
}
