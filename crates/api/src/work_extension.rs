//! What the hub asks of Towline's agent beyond OCM's schema, and what that agent answers.
//!
//! A request travels in a work's `manifestConfigs`, as an entry that selects no object. So it is
//! part of the work's generation and of the agent's saved copy, and other agents pass over it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    interpreter::{Scripts, TypeName},
    is_default,
    work::{ConditionRule, ConditionRuleType, ManifestConfig, ResourceIdentifier},
};

const GROUP: &str = "towline.dev";
const RESOURCE: &str = "interpreters";
/// The name of the feedback value that holds a [`Reflection`].
pub const REFLECTION_FEEDBACK: &str = "towline.dev/reflection";
/// The name of the feedback value that counts a workload's unschedulable pods.
pub const UNSCHEDULABLE_FEEDBACK: &str = "towline.dev/unschedulable";
pub const MAX_REFLECTED_BYTES: usize = 30 << 10;

/// How to treat the work's objects of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Interpretation {
    #[serde(skip_serializing_if = "is_default")]
    pub scripts: Scripts,
    /// Report the object's status, or what its script makes of it.
    #[serde(skip_serializing_if = "is_default")]
    pub reports_status: bool,
}

impl Interpretation {
    /// Returns `None` if it asks for nothing.
    pub fn new(scripts: Scripts, reports_status: bool) -> Option<Self> {
        Some(Self { scripts, reports_status }).filter(|it| !is_default(it))
    }

    pub fn to_config(&self, kind: &TypeName) -> ManifestConfig {
        let rule = ConditionRule {
            condition: "Interpretation".into(),
            type_: ConditionRuleType::Cel,
            cel_expressions: Vec::new(),
            message: json!(self).to_string(),
            message_expression: String::new(),
        };
        ManifestConfig {
            resource_identifier: ResourceIdentifier {
                group: GROUP.into(),
                resource: RESOURCE.into(),
                namespace: String::new(),
                name: format!("{}/{}", kind.api_version, kind.kind),
            },
            update_strategy: None,
            feedback_rules: Vec::new(),
            feedback_scrape_type: Default::default(),
            condition_rules: vec![rule],
        }
    }

    /// The JSON of the one for this kind.
    pub fn find<'a>(
        configs: &'a [ManifestConfig],
        api_version: &str,
        kind: &str,
    ) -> Option<&'a str> {
        let is_for_kind = |config: &&ManifestConfig| {
            let id = &config.resource_identifier;
            Self::is_in(config) && id.name.rsplit_once('/') == Some((api_version, kind))
        };
        Some(&configs.iter().find(is_for_kind)?.condition_rules.first()?.message)
    }

    pub fn is_in(config: &ManifestConfig) -> bool {
        let id = &config.resource_identifier;
        id.group == GROUP && id.resource == RESOURCE
    }
}

/// The answer to an [`Interpretation`], for an object that has feedback rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reflection {
    #[serde(skip_serializing_if = "Value::is_null")]
    pub status: Value,
    /// Why there is no status, though one was asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub error: String,
}

impl Reflection {
    pub fn of(status: Value) -> Self {
        Self { status, error: String::new() }
    }

    pub fn failed(error: impl ToString) -> Self {
        Self { status: Value::Null, error: error.to_string() }
    }
}
