//! `config.karmada.io`: Lua scripts that say how to treat a kind.

use std::{collections::BTreeMap, fmt, sync::Arc};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On a copy whose scripts read it: the generation of the template that it was made from.
pub const TEMPLATE_GENERATION_ANNOTATION: &str = "resourcetemplate.karmada.io/generation";
pub const MAX_SCRIPT_BYTES: usize = 128 << 10;

/// The kind, and its scripts.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "config.karmada.io",
    version = "v1alpha1",
    kind = "ResourceInterpreterCustomization",
    doc = "Lua scripts that say how to divide, judge and sum up the objects of one kind.",
    shortname = "ric",
    category = "karmada-io",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Target-API-Version","type":"string","jsonPath":".spec.target.apiVersion"}"#,
    printcolumn = r#"{"name":"Target-Kind","type":"string","jsonPath":".spec.target.kind"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".metadata.annotations.towline\\.dev/problem"}"#
)]
#[non_exhaustive]
pub struct CustomizationSpec {
    pub target: TypeName,
    pub customizations: Customizations,
}

/// A kind, in one version.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct TypeName {
    #[schemars(length(min = 1, max = 317))]
    pub api_version: String,
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
}

impl TypeName {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    pub fn of(object: &serde_json::Value) -> Self {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        Self::new(text("apiVersion"), text("kind"))
    }

    pub fn group_and_version(&self) -> (&str, &str) {
        crate::json::group_and_version(&self.api_version)
    }
}

impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.kind, self.api_version)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Customizations {
    /// Defines `GetReplicas(obj)`, which returns the replicas and what each needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    replica_resource: Option<Customization>,
    /// Defines `GetComponents(obj)`, for an object with several kinds of pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    component_resource: Option<Customization>,
    /// Defines `ReviseReplica(obj, replicas)`, which sets one cluster's share.
    #[serde(skip_serializing_if = "Option::is_none")]
    replica_revision: Option<Customization>,
    /// Defines `GetDependencies(obj)`, which lists the objects that go along.
    #[serde(skip_serializing_if = "Option::is_none")]
    dependency_interpretation: Option<Customization>,
    /// Defines `AggregateStatus(obj, items)`, which gives the template its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    status_aggregation: Option<Customization>,
    /// Defines `Retain(desired, observed)`, which keeps the cluster's own values in an update.
    #[serde(skip_serializing_if = "Option::is_none")]
    retention: Option<Customization>,
    /// Defines `ReflectStatus(observed)`, which chooses the status to report.
    #[serde(skip_serializing_if = "Option::is_none")]
    status_reflection: Option<Customization>,
    /// Defines `InterpretHealth(observed)`, which returns whether the object is healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    health_interpretation: Option<Customization>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Customization {
    /// Lua 5.1.
    #[schemars(length(max = MAX_SCRIPT_BYTES))]
    lua_script: Arc<str>,
}

impl Customizations {
    /// As in Karmada, an empty script counts as none.
    pub fn script(&self, operation: Operation) -> Option<&Arc<str>> {
        let given = match operation {
            Operation::InterpretReplica => &self.replica_resource,
            Operation::InterpretComponent => &self.component_resource,
            Operation::ReviseReplica => &self.replica_revision,
            Operation::InterpretDependency => &self.dependency_interpretation,
            Operation::AggregateStatus => &self.status_aggregation,
            Operation::Retain => &self.retention,
            Operation::InterpretStatus => &self.status_reflection,
            Operation::InterpretHealth => &self.health_interpretation,
        };
        Some(&given.as_ref()?.lua_script).filter(|script| !script.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operation {
    InterpretReplica,
    InterpretComponent,
    ReviseReplica,
    InterpretDependency,
    AggregateStatus,
    Retain,
    InterpretStatus,
    InterpretHealth,
}

impl Operation {
    pub const ALL: [Self; 8] = [
        Self::InterpretReplica,
        Self::InterpretComponent,
        Self::ReviseReplica,
        Self::InterpretDependency,
        Self::AggregateStatus,
        Self::Retain,
        Self::InterpretStatus,
        Self::InterpretHealth,
    ];
    /// These need the live object, so the agent runs them.
    pub const ON_CLUSTER: [Self; 3] = [Self::Retain, Self::InterpretStatus, Self::InterpretHealth];

    /// The global function that its script defines.
    pub fn function(self) -> &'static str {
        match self {
            Self::InterpretReplica => "GetReplicas",
            Self::InterpretComponent => "GetComponents",
            Self::ReviseReplica => "ReviseReplica",
            Self::InterpretDependency => "GetDependencies",
            Self::AggregateStatus => "AggregateStatus",
            Self::Retain => "Retain",
            Self::InterpretStatus => "ReflectStatus",
            Self::InterpretHealth => "InterpretHealth",
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A script, and the name of the customization that has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub customization: String,
    pub text: Arc<str>,
}

/// Only dependencies can have several scripts.
pub type Scripts = BTreeMap<Operation, Vec<Script>>;
