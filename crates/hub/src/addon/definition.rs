//! A ClusterManagementAddOn, the same whichever version wrote it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use towline_api::{
    Condition, Conditions,
    addon::{AddOnConfig, ConfigKind, ConfigVersion},
    addon_management::{
        ClusterManagementAddOn, ClusterManagementAddOnStatus, InstallStrategy, InstallType,
        LIFECYCLE_ANNOTATION, NO_DEFAULT, PlacementStrategy,
    },
    replica_set::{CAUSES, PAUSED_ANNOTATION, Phase, ROLLOUT},
};
use towline_control::json;

use super::config;

const ALPHA_DEFAULTS: &str = "defaultconfigReferences";
const BETA_DEFAULTS: &str = "defaultConfigReferences";
const MIRRORED: &str = "towline.dev/mirrored";
pub(super) const OBSERVED: &str = "towline.dev/observed";

/// An add-on's definition for the whole fleet.
#[derive(Debug, PartialEq, Resource)]
#[resource(inherit = ClusterManagementAddOn)]
pub struct Definition {
    pub(super) metadata: ObjectMeta,
    /// They include the entries that only name a kind.
    listed_configs: Vec<AddOnConfig>,
    pub(super) strategy: InstallStrategy,
    pub(super) status: ClusterManagementAddOnStatus,
    pub(super) conditions: Conditions,
    pub(super) stored_status: Value,
}

impl Definition {
    pub fn read(mut stored: Value) -> Option<Self> {
        let stored_status = Value::from(json::map_at(&mut stored, &["status"]).clone());
        let listed_configs = default_configs(&stored["spec"]);
        let defaults = newest_defaults(&stored_status).clone();
        json::map_at(&mut stored, &["status"]).insert(BETA_DEFAULTS.into(), defaults);
        let object: ClusterManagementAddOn =
            towline_control::typed(json::without_nulls(stored)).ok()?;
        Some(Self {
            metadata: object.metadata,
            listed_configs,
            strategy: object.spec.install_strategy,
            status: object.status.unwrap_or_default(),
            conditions: Conditions::deserialize(&stored_status["conditions"]).unwrap_or_default(),
            stored_status,
        })
    }

    /// Otherwise the add-on's own manager does everything.
    pub fn is_managed(&self) -> bool {
        self.annotations().get(LIFECYCLE_ANNOTATION).is_none_or(|it| it == "addon-manager")
    }

    /// Whether the hub also renders the add-on, and registers it.
    pub fn is_template(&self) -> bool {
        let of_placements = self.placements().iter().flat_map(|placement| &placement.configs);
        self.listed_configs.iter().chain(of_placements).any(|it| config::is_template(&it.kind))
    }

    pub fn is_paused(&self) -> bool {
        self.annotations().get(PAUSED_ANNOTATION).is_some_and(|value| value == "true")
    }

    /// It is empty for an add-on that is installed by hand.
    pub fn placements(&self) -> &[PlacementStrategy] {
        match self.strategy.type_ {
            InstallType::Placements => &self.strategy.placements,
            InstallType::Manual => &[],
        }
    }

    /// What the hub says of the rollout, unless that is about an earlier spec.
    pub fn rollout(&self) -> Option<&Condition> {
        self.conditions.get(ROLLOUT).filter(|it| it.observed_generation == self.metadata.generation)
    }

    pub fn phase(&self) -> Option<Phase> {
        Phase::deserialize(json!(self.rollout()?.reason)).ok()
    }

    pub fn phase_since(&self) -> Option<Timestamp> {
        self.conditions.phase_since()
    }

    /// Why the rollout does not simply go on. It is empty if it does.
    pub fn causes(&self) -> &str {
        self.conditions.get(CAUSES).map_or("", |causes| &causes.message)
    }

    pub(super) fn defaults(&self) -> impl Iterator<Item = &AddOnConfig> {
        self.listed_configs.iter().filter(|config| config.name != NO_DEFAULT)
    }

    /// The hash that the add-on's own manager has stated for a config. It is empty if there is none.
    pub(super) fn stated_hash(&self, config: &AddOnConfig) -> &str {
        let progressions = self.status.install_progressions.iter();
        let of_placements = progressions.flat_map(|it| &it.config_references).map(|it| &it.desired);
        let references = self.status.default_config_references.iter().chain(of_placements);
        let mut versions = references
            .filter(|reference| reference.kind == config.kind)
            .filter_map(|reference| reference.desired_config.as_ref());
        let found = versions.find(|it| is_version_of(it, config) && !it.spec_hash.is_empty());
        found.map_or("", |version| &version.spec_hash)
    }

    pub(super) fn as_owner(&self) -> Option<OwnerReference> {
        let owner = self.controller_owner_ref(&())?;
        Some(OwnerReference { block_owner_deletion: Some(true), ..owner })
    }
}

pub(super) fn is_version_of(version: &ConfigVersion, config: &AddOnConfig) -> bool {
    version.name == config.name && version.namespace == config.namespace
}

/// Both versions' lists as one. For a kind that both have, v1beta1's counts.
pub(crate) fn default_configs(spec: &Value) -> Vec<AddOnConfig> {
    let mut configs = Vec::<AddOnConfig>::deserialize(&spec["defaultConfigs"]).unwrap_or_default();
    let listed: Vec<_> = configs.iter().map(|config| config.kind.clone()).collect();
    for entry in json::items(&spec["supportedConfigs"]) {
        let Ok(kind) = ConfigKind::deserialize(entry) else { continue };
        let field = |name: &str| entry["defaultConfig"][name].as_str();
        if !listed.contains(&kind) {
            let namespace = field("namespace").unwrap_or_default().into();
            let name = field("name").unwrap_or(NO_DEFAULT).into();
            configs.push(AddOnConfig { kind, namespace, name });
        }
    }
    configs
}

/// The add-on's own manager writes hashes into only one of the two lists. That one then differs
/// from what both held when they last agreed.
fn newest_defaults(status: &Value) -> &Value {
    let [alpha, beta] = [&status[ALPHA_DEFAULTS], &status[BETA_DEFAULTS]];
    let is_beta_stale = beta.is_null() || status[MIRRORED] == json::digest(beta);
    if is_beta_stale && !alpha.is_null() { alpha } else { beta }
}

/// The stored status of a ClusterManagementAddOn, with its default references in both spellings.
pub fn with_both_defaults(stored: &Value) -> Value {
    let mut status = stored.clone();
    set_defaults(&mut status, newest_defaults(stored));
    status
}

/// `defaults` are null if there are none.
pub(super) fn set_defaults(status: &mut Value, defaults: &Value) {
    let digest = json!(json::digest(defaults));
    let fields = json::map_at(status, &[]);
    for (field, value) in
        [(ALPHA_DEFAULTS, defaults), (BETA_DEFAULTS, defaults), (MIRRORED, &digest)]
    {
        match defaults {
            Value::Null => fields.remove(field),
            _ => fields.insert(field.into(), value.clone()),
        };
    }
}

/// The `supportedConfigs` that say what a ClusterManagementAddOn's two lists say. v1alpha1 has one
/// default for each kind, so any further ones are lost.
pub fn in_v1alpha1(spec: &Value) -> Vec<Value> {
    let mut configs = default_configs(spec);
    let mut seen = std::collections::BTreeSet::new();
    configs.retain(|config| seen.insert(config.kind.clone()));
    let entry = |config: AddOnConfig| {
        let mut entry = json!(config.kind);
        if config.name != NO_DEFAULT {
            let namespace = Some(config.namespace).filter(|it| !it.is_empty());
            entry["defaultConfig"] = json!({ "namespace": namespace, "name": config.name });
        }
        json::without_nulls(entry)
    };
    configs.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1beta1s_defaults_win_kind_by_kind() {
        let spec = json!({
            "defaultConfigs": [{ "resource": "a", "name": "new" }],
            "supportedConfigs": [
                { "resource": "a", "defaultConfig": { "name": "old" } },
                { "resource": "b", "defaultConfig": { "namespace": "n", "name": "kept" } },
                { "resource": "c" },
            ],
        });
        let expected = json!([
            { "group": "", "resource": "a", "defaultConfig": { "name": "new" } },
            { "group": "", "resource": "b", "defaultConfig": { "namespace": "n", "name": "kept" } },
            { "group": "", "resource": "c" },
        ]);
        assert_eq!(json!(in_v1alpha1(&spec)), expected);
    }

    #[test]
    fn the_list_of_references_that_was_written_last_wins() {
        let agreed = with_both_defaults(&json!({ ALPHA_DEFAULTS: ["old"] }));
        assert_eq!(agreed[BETA_DEFAULTS], json!(["old"]));
        for written in [ALPHA_DEFAULTS, BETA_DEFAULTS] {
            let mut status = agreed.clone();
            status[written] = json!(["new"]);
            let status = with_both_defaults(&status);
            assert_eq!([&status[ALPHA_DEFAULTS], &status[BETA_DEFAULTS]], [&json!(["new"]); 2]);
            assert_eq!(with_both_defaults(&status), status);
        }
    }
}
