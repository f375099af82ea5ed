//! The two kinds of config that the hub itself reads, each with its hash.

use std::sync::Arc;

use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{
    addon::{ConfigKind, ConfigVersion, GROUP},
    addon_template::{
        AddOnDeploymentConfig, AddOnDeploymentConfigSpec, AddOnTemplate, AddOnTemplateSpec,
        DEPLOYMENT_CONFIGS, MOVE_ANNOTATION, TEMPLATES,
    },
    names::ADDON_NAMESPACE,
};
use towline_control::{Cache, Key, Objects, Scope, json};

use super::hash;

#[derive(Debug, PartialEq)]
pub(super) struct Config {
    pub(super) hash: String,
    pub(super) generation: i64,
    pub(super) contents: Contents,
}

/// A revision stores it in this form.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Contents {
    Template(AddOnTemplateSpec),
    Deployment(DeploymentConfig),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeploymentConfig {
    pub(super) spec: AddOnDeploymentConfigSpec,
    pub(super) moves_to_default: bool,
}

impl DeploymentConfig {
    /// The namespace that replaces a template's. The server fills in the default on every config,
    /// so that value alone is no request to move.
    pub(super) fn stated_namespace(&self) -> Option<&str> {
        match self.spec.agent_install_namespace.as_str() {
            "" => None,
            ADDON_NAMESPACE if !self.moves_to_default => None,
            stated => Some(stated),
        }
    }
}

impl Config {
    pub(super) fn read(config: Value) -> Option<Self> {
        let contents = if config["kind"] == "AddOnTemplate" {
            Contents::Template(Deserialize::deserialize(&config["spec"]).ok()?)
        } else {
            Contents::Deployment(DeploymentConfig {
                spec: Deserialize::deserialize(&config["spec"]).ok()?,
                moves_to_default: json::annotation(&config, MOVE_ANNOTATION) == Some("true"),
            })
        };
        let generation = config["metadata"]["generation"].as_i64().unwrap_or_default();
        Some(Self { hash: hash::of(&config), generation, contents })
    }

    pub(super) fn moves_to_default(&self) -> bool {
        self.deployment().is_some_and(|config| config.moves_to_default)
    }

    pub(super) fn template(&self) -> Option<&AddOnTemplateSpec> {
        match &self.contents {
            Contents::Template(template) => Some(template),
            Contents::Deployment(_) => None,
        }
    }

    pub(super) fn deployment(&self) -> Option<&DeploymentConfig> {
        match &self.contents {
            Contents::Deployment(config) => Some(config),
            Contents::Template(_) => None,
        }
    }
}

pub(crate) fn is_template(kind: &ConfigKind) -> bool {
    kind.group == GROUP && kind.resource == TEMPLATES
}

pub(super) fn is_deployment(kind: &ConfigKind) -> bool {
    kind.group == GROUP && kind.resource == DEPLOYMENT_CONFIGS
}

pub(super) fn is_built_in(kind: &ConfigKind) -> bool {
    is_template(kind) || is_deployment(kind)
}

/// Such as `AddOnTemplate hello`.
pub(super) fn title(kind: &ConfigKind, version: &ConfigVersion) -> String {
    let key = Key::new(&version.namespace, &version.name);
    match kind {
        _ if is_template(kind) => format!("AddOnTemplate {}", version.name),
        _ if is_deployment(kind) => format!("AddOnDeploymentConfig {key}"),
        _ => format!("{kind} {key}"),
    }
}

/// The configs as they are now.
#[derive(Clone)]
pub(super) struct LiveConfigs {
    pub(super) templates: Cache<Config>,
    pub(super) deployments: Cache<Config>,
}

impl LiveConfigs {
    pub(super) fn watch(client: &Client) -> Self {
        let watch = |objects| Cache::start(objects, Scope::default(), Config::read);
        Self {
            templates: watch(Objects::of::<AddOnTemplate>(client)),
            deployments: watch(Objects::of::<AddOnDeploymentConfig>(client)),
        }
    }

    /// The one of that name, whatever its hash.
    pub(super) fn get(&self, kind: &ConfigKind, version: &ConfigVersion) -> Option<Arc<Config>> {
        match kind {
            _ if is_template(kind) => self.templates.get(&Key::global(&version.name)),
            _ if is_deployment(kind) => {
                self.deployments.get(&Key::new(&version.namespace, &version.name))
            }
            _ => None,
        }
    }
}
