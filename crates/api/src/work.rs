//! `work.open-cluster-management.io`: what the hub wants on a cluster.

use std::{borrow::Cow, sync::Arc};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

pub use crate::resource_identifier::ResourceIdentifier;
use crate::{Conditions, is_default, json_limits, work_status::ManifestWorkStatus};

/// On an add-on's work and its objects: the hashes of the configs that they were made from.
pub const CONFIG_SPEC_HASH_ANNOTATION: &str = "open-cluster-management.io/config-spec-hash";
/// Held by the agent until the work's objects are gone.
pub const WORK_FINALIZER: &str = "cluster.open-cluster-management.io/manifest-work-cleanup";

/// The objects, and how to treat them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "work.open-cluster-management.io",
    version = "v1",
    kind = "ManifestWork",
    doc = "Objects to keep on the cluster that this work's namespace is named after.",
    namespaced,
    status = "ManifestWorkStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].status"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Applied\")].message"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct ManifestWorkSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Workload,
    /// What happens to objects when they, or the work, are removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_option: Option<DeleteOption>,
    /// Options for single objects.
    #[serde(skip_serializing_if = "is_default")]
    pub manifest_configs: Vec<ManifestConfig>,
    /// The account on the cluster whose rights limit this work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
}

impl ManifestWork {
    pub fn conditions(&self) -> Conditions {
        self.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default()
    }
}

impl ManifestWorkSpec {
    /// Whether the object stays on the cluster when this work lets go of it.
    pub fn orphans(&self, id: &ResourceIdentifier) -> bool {
        self.delete_option.as_ref().is_some_and(|option| match option.propagation_policy {
            DeletePolicy::Foreground => false,
            DeletePolicy::Orphan => true,
            DeletePolicy::SelectivelyOrphan => {
                option.selectively_orphans.iter().any(|s| s.orphaning_rules.contains(id))
            }
        })
    }

    /// Like [`Self::try_as_patch`], but where that fails, a patch that changes nothing.
    pub fn as_patch(&self) -> Value {
        self.try_as_patch().unwrap_or_else(|_| serde_json::json!({}))
    }

    /// The JSON merge patch that turns any spec into this one. It fails on a manifest that cannot be parsed.
    pub fn try_as_patch(&self) -> serde_json::Result<Value> {
        let mut patch = serde_json::to_value(self)?;
        for (parent, optional) in [
            ("", &["workload", "deleteOption", "manifestConfigs", "executor"][..]),
            ("/deleteOption", &["selectivelyOrphans", "ttlSecondsAfterFinished"]),
            ("/deleteOption/selectivelyOrphans", &["orphaningRules"]),
            ("/executor", &["subject"]),
            ("/executor/subject", &["serviceAccount"]),
        ] {
            if let Some(fields) = patch.pointer_mut(parent).and_then(Value::as_object_mut) {
                // A merge patch removes a field only if it sets the field to null.
                for name in optional {
                    fields.entry(*name).or_insert(Value::Null);
                }
            }
        }
        Ok(patch)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    /// Whole Kubernetes objects, of any kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manifests: Vec<Manifest>,
}

/// One object, kept as JSON text: a parsed tree takes several times the memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest(Arc<RawValue>);

impl Manifest {
    pub fn new(object: &Value) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(object).map(|raw| Self(raw.into()))
    }

    /// Checks that the text is JSON, and builds no tree.
    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// A quick test before parsing. False means that no key or string has this printable ASCII text,
    /// however the JSON spells it. The text must have no quote or backslash.
    pub fn may_contain(&self, text: &str) -> bool {
        [text, "\\u", "\\/"].iter().any(|part| self.as_str().contains(part))
    }

    pub fn parse(&self) -> serde_json::Result<Value> {
        json_limits::parse(self.0.get())
    }
}

impl PartialEq for Manifest {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl JsonSchema for Manifest {
    fn schema_name() -> Cow<'static, str> {
        "Manifest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "x-kubernetes-embedded-resource": true,
            "x-kubernetes-preserve-unknown-fields": true,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeleteOption {
    pub propagation_policy: DeletePolicy,
    /// The objects that `SelectivelyOrphan` leaves on the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selectively_orphans: Option<SelectiveOrphans>,
    /// Delete the work this long after its `Complete` condition turns true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<i64>,
}

/// `Foreground` deletes the objects, `Orphan` leaves them all, `SelectivelyOrphan` leaves some.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletePolicy {
    #[default]
    Foreground,
    Orphan,
    SelectivelyOrphan,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectiveOrphans {
    #[serde(default, skip_serializing_if = "is_default")]
    pub orphaning_rules: Vec<ResourceIdentifier>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestConfig {
    pub resource_identifier: ResourceIdentifier,
    /// How the object is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_strategy: Option<UpdateStrategy>,
    /// Fields of the live object to report to the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feedback_rules: Vec<FeedbackRule>,
    #[serde(default)]
    pub feedback_scrape_type: FeedbackScrapeType,
    /// Conditions to work out from the live object.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["condition"]))]
    pub condition_rules: Vec<ConditionRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    #[serde(rename = "type")]
    pub type_: UpdateStrategyType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_side_apply: Option<ServerSideApply>,
}

/// The field manager that marks a strategy as guarded.
const GUARDED_FIELD_MANAGER: &str = "work-agent-towline-guarded";

impl UpdateStrategy {
    /// Towline's agent treats this as `Update`, unless the cluster already has the object and it is
    /// someone else's. An agent that cannot make that check sees `ReadOnly`, and writes nothing.
    pub fn guarded() -> Self {
        Self {
            type_: UpdateStrategyType::ReadOnly,
            server_side_apply: Some(ServerSideApply {
                field_manager: GUARDED_FIELD_MANAGER.into(),
                ..ServerSideApply::default()
            }),
        }
    }

    pub fn is_guarded(&self) -> bool {
        *self == Self::guarded()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UpdateStrategyType {
    #[default]
    Update,
    CreateOnly,
    ServerSideApply,
    ReadOnly,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerSideApply {
    /// Take fields over from other managers rather than fail.
    #[serde(skip_serializing_if = "is_default")]
    pub force: bool,
    /// The manager to apply as. It must start with `work-agent`.
    #[schemars(pattern("^work-agent"))]
    pub field_manager: String,
    /// Fields to leave to the cluster.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["condition"]))]
    pub ignore_fields: Vec<IgnoreFields>,
}

impl Default for ServerSideApply {
    fn default() -> Self {
        Self { force: false, field_manager: "work-agent".into(), ignore_fields: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct IgnoreFields {
    pub condition: IgnoreCondition,
    /// Fields by Kubernetes JSONPath.
    #[serde(skip_serializing_if = "is_default")]
    pub json_paths: Vec<String>,
    /// Fields by JSON Pointer.
    #[serde(skip_serializing_if = "is_default")]
    pub json_pointers: Vec<String>,
    /// Fields by jq path.
    #[serde(skip_serializing_if = "is_default")]
    pub jq_path_expressions: Vec<String>,
}

/// `OnSpokePresent` sends the fields only at creation; `OnSpokeChange` also when the manifest changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IgnoreCondition {
    #[default]
    OnSpokePresent,
    OnSpokeChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackRule {
    #[serde(rename = "type")]
    pub type_: FeedbackType,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub json_paths: Vec<FeedbackPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FeedbackType {
    WellKnownStatus,
    #[serde(rename = "JSONPaths")]
    JsonPaths,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FeedbackPath {
    /// The name to report the value under.
    pub name: String,
    /// A Kubernetes JSONPath from the object's root, without braces.
    pub path: String,
    /// The API version that the path was written for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FeedbackScrapeType {
    #[default]
    Poll,
    Watch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionRule {
    /// The type of the condition to set.
    pub condition: String,
    #[serde(rename = "type")]
    pub type_: ConditionRuleType,
    /// The condition is true when all of these are, given the live `object`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cel_expressions: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// CEL that gives the message, from `object` and `result`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message_expression: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionRuleType {
    WellKnownConditions,
    #[serde(rename = "CEL")]
    Cel,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Executor {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<ExecutorSubject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutorSubject {
    #[serde(rename = "type")]
    pub type_: ExecutorType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ExecutorAccount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ExecutorType {
    ServiceAccount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExecutorAccount {
    #[schemars(length(min = 1, max = 253), pattern("^[a-z0-9][-.a-z0-9]*$"))]
    pub namespace: String,
    #[schemars(length(min = 1, max = 253), pattern("^[a-z0-9][-.a-z0-9]*$"))]
    pub name: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_that_is_too_deep_makes_no_patch() {
        let deep = (0..200).fold(Value::Null, |inner, _| Value::from(vec![inner]));
        let workload = Workload { manifests: vec![Manifest::new(&deep).unwrap()] };
        let spec = ManifestWorkSpec { workload, ..ManifestWorkSpec::default() };
        assert!(spec.try_as_patch().is_err());
        assert_eq!(spec.as_patch(), serde_json::json!({}));
    }
}
