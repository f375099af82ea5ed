//! `work.open-cluster-management.io`: what the hub wants on a cluster.

use std::{borrow::Cow, sync::Arc};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::{is_default, json_limits, work_status::ManifestWorkStatus};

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
                optional.iter().for_each(|&name| _ = fields.entry(name).or_insert(Value::Null));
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

/// Names an object on the cluster, whatever its API version.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct ResourceIdentifier {
    /// The API group; empty for the core group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// The plural, lower-case name of the kind, such as `deployments`.
    pub resource: String,
    /// Empty for kinds that have no namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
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

const GUARD: &str = "work-agent-towline-guarded";

impl UpdateStrategy {
    /// To Towline's agent, `Update` unless the cluster has that object as someone else's. An agent
    /// that cannot promise this sees `ReadOnly`, and writes nothing.
    pub fn guarded() -> Self {
        Self {
            type_: UpdateStrategyType::ReadOnly,
            server_side_apply: Some(ServerSideApply {
                field_manager: GUARD.into(),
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

impl ResourceIdentifier {
    /// Whether this, taken as a pattern, stands for the object `id`.
    pub fn selects(&self, id: &Self) -> bool {
        (&self.group, &self.resource) == (&id.group, &id.resource)
            && matches(&self.namespace, &id.namespace)
            && matches(&self.name, &id.name)
    }

    /// Whether a manifest with a mistyped kind or a missing field may have meant that object.
    pub fn may_mean(&self, id: &Self) -> bool {
        (self.name == id.name || self.name.is_empty())
            && (self.namespace == id.namespace
                || self.namespace.is_empty()
                || id.namespace.is_empty())
    }
}

/// `*` stands for any run of characters.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(prefix).and_then(|text| text.strip_suffix(suffix));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))
        })
        .is_some()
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

    #[test]
    fn a_star_stands_for_any_run() {
        for (pattern, text, expected) in [
            ("*", "", true),
            ("web", "web-1", false),
            ("web-*", "web-1", true),
            ("*-db-*-a", "x-db-y-a", true),
            ("a*a", "a", false),
            ("a*b*c", "acb", false),
            ("a.c", "abc", false),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} {text}");
        }
    }
}
