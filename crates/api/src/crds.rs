use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::{
    addon::ManagedClusterAddOn,
    addon_management::ClusterManagementAddOn,
    binding::ResourceBinding,
    cluster::{ClusterClaim, ManagedCluster},
    cluster_manager::ClusterManager,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    karmada::Karmada,
    klusterlet::Klusterlet,
    overrides::OverridePolicy,
    placement::{AddOnPlacementScore, Placement, PlacementDecision},
    propagation::PropagationPolicy,
    replica_set::{ManifestWorkReplicaSet, TemplateRevision},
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
        crd::<ManagedClusterAddOn>(),
        crd::<ClusterManagementAddOn>(),
    ]
}

/// Karmada's kinds, for a hub that propagates.
pub fn propagation_crds() -> Vec<CustomResourceDefinition> {
    let namespaced =
        [crd::<PropagationPolicy>(), crd::<OverridePolicy>(), crd::<ResourceBinding>()];
    namespaced.into_iter().flat_map(|crd| [hub_wide(crd.clone()), crd]).collect()
}

/// The twin of a kind, without namespaces.
fn hub_wide(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let names = &mut crd.spec.names;
    names.kind.insert_str(0, "Cluster");
    names.short_names.iter_mut().flatten().for_each(|name| name.insert(0, 'c'));
    crd.metadata
        .name
        .iter_mut()
        .chain(&mut names.singular)
        .chain([&mut names.plural])
        .for_each(|name| name.insert_str(0, "cluster"));
    crd.spec.scope = "Cluster".into();
    crd
}

/// The kinds that an agent needs on its own cluster.
pub fn agent_crds() -> Vec<CustomResourceDefinition> {
    vec![crd::<AppliedManifestWork>(), crd::<ClusterClaim>()]
}

/// The operator installs it once it is guarded.
pub fn karmada_crd() -> CustomResourceDefinition {
    crd::<Karmada>()
}

/// The operator's other kinds.
pub fn operator_crds() -> Vec<CustomResourceDefinition> {
    vec![crd::<ClusterManager>(), crd::<Klusterlet>()]
}

pub fn all_crds() -> Vec<CustomResourceDefinition> {
    [hub_crds(), propagation_crds(), agent_crds(), operator_crds(), vec![karmada_crd()]].concat()
}

fn crd<K: CustomResourceExt>() -> CustomResourceDefinition {
    let mut crd = K::crd();
    let schemas = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut());
    for root in schemas.filter_map(|schema| schema.open_api_v3_schema.as_mut()) {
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
    let roots = crd
        .spec
        .versions
        .iter_mut()
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    roots
        .filter_map(|root| root.properties.as_mut())
        .for_each(|fields| drop(fields.remove("spec")));
    crd
}

/// Makes the server prune a null, as it does under OCM's schemas, rather than store it.
fn drop_nullable(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(drop_nullable);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        drop_nullable(items);
    }
}
