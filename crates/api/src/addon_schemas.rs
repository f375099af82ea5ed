//! Serves the add-on kinds as v1alpha1 and v1beta1 with no webhook. The server then changes only
//! `apiVersion`, so one schema holds the fields of both. `addon_versions` keeps them in step.
//!
//! These types only give the schemas of the fields that the v1beta1 types lack.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Conditions,
    addon::{ConfigKind, Driver},
    addon_management::DefaultConfigReference,
    addon_template::TemplateSubject,
};

/// OCM stores it too, so a hub can change hands with no migration.
const STORED_VERSION: &str = "v1alpha1";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "unserved", version = "v1", kind = "AddOnFields", status = "AddOnStatusFields")]
#[serde(rename_all = "camelCase")]
pub(crate) struct AddOnSpecFields {
    /// v1alpha1's form of the annotation `addon.open-cluster-management.io/v1alpha1-install-namespace`.
    #[schemars(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    install_namespace: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AddOnStatusFields {
    add_on_configuration: Option<Coordinates>,
    /// v1alpha1's form of `kubeClient.driver`.
    kube_client_driver: Option<Driver>,
    registrations: Option<Vec<RegistrationFields>>,
    config_references: Option<Vec<ReferenceFields>>,
}

/// Of v1alpha1, and not acted on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Coordinates {
    crd_name: Option<String>,
    cr_name: Option<String>,
    last_observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RegistrationFields {
    /// v1alpha1's form of `type` and `customSigner.signerName`.
    #[schemars(length(min = 5, max = 571))]
    signer_name: Option<String>,
    /// v1alpha1's form of the subject.
    subject: Option<TemplateSubject>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct ReferenceFields {
    /// v1alpha1 repeats that of `desiredConfig`.
    namespace: Option<String>,
    /// v1alpha1 repeats that of `desiredConfig`.
    name: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "unserved",
    version = "v1",
    kind = "ManagementFields",
    status = "ManagementStatusFields"
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ManagementSpecFields {
    add_on_configuration: Option<Coordinates>,
    /// v1alpha1's form of `defaultConfigs`, which wins for any kind that both list.
    supported_configs: Option<Vec<SupportedConfig>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SupportedConfig {
    #[serde(flatten)]
    kind: ConfigKind,
    default_config: Option<ConfigName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct ConfigName {
    namespace: Option<String>,
    #[schemars(length(min = 1))]
    name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ManagementStatusFields {
    /// v1alpha1's form of `defaultConfigReferences`.
    #[serde(rename = "defaultconfigReferences")]
    default_config_references: Option<Vec<DefaultConfigReference>>,
    /// How far the add-on's rollout has come.
    conditions: Option<Conditions>,
    /// A digest of the default references when both forms last agreed.
    #[serde(rename = "towline.dev/mirrored")]
    mirrored: Option<String>,
    /// A digest of the clusters and configs that the conditions are about.
    #[serde(rename = "towline.dev/observed")]
    observed: Option<String>,
}

/// Adds the fields of `Extra` to the CRD's schema.
pub(crate) fn with_fields_of<Extra: CustomResourceExt>(
    mut crd: CustomResourceDefinition,
) -> CustomResourceDefinition {
    for (version, extra) in crd.spec.versions.iter_mut().zip(Extra::crd().spec.versions) {
        let schema = version.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut());
        if let Some((schema, extra)) = schema.zip(extra.schema.and_then(|it| it.open_api_v3_schema))
        {
            extend(schema, extra);
        }
    }
    crd
}

fn extend(schema: &mut JSONSchemaProps, extra: JSONSchemaProps) {
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items
        && let Some(JSONSchemaPropsOrArray::Schema(extra_items)) = extra.items
    {
        // v1alpha1 has no `type` in a registration.
        if let Some(required) = &mut items.required {
            required.retain(|field| field != "type");
        }
        items.required.take_if(|required| required.is_empty());
        extend(items, *extra_items);
    }
    for (name, field) in extra.properties.into_iter().flatten() {
        let fields = schema.properties.get_or_insert_default();
        match fields.get_mut(&name) {
            Some(known) => extend(known, field),
            None => drop(fields.insert(name, field)),
        }
    }
}

pub(crate) fn in_both_versions(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let Some(only) = crd.spec.versions.pop() else { return crd };
    for name in [STORED_VERSION, "v1beta1"] {
        let mut version = only.clone();
        version.name = name.into();
        version.storage = name == STORED_VERSION;
        crd.spec.versions.push(version);
    }
    crd
}
