//! What `addon create`, `addon enable` and `addon disable` write.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    addon::{
        AddOnConfig, ConfigKind, GROUP, MANUAL_ANNOTATION, ManagedClusterAddOn,
        SKIP_HOOKS_ANNOTATION,
    },
    addon_management::LIFECYCLE_ANNOTATION,
    addon_template::{AddOnTemplate, TEMPLATES},
    addon_versions::NAMESPACE_ANNOTATION,
};
use towline_control::{Failure, Key, Objects, Scope, Step, json};

use super::takeover::list;
use crate::{
    PlacementFacts, Proposal,
    addon::{self, Definition},
    cluster_list,
};

/// A template add-on, as `addon create` is told it.
#[derive(Default)]
pub struct NewAddOn {
    pub name: String,
    pub version: String,
    pub manifests: Vec<Value>,
    pub labels: BTreeMap<String, String>,
    /// Nothing keeps what the last version had.
    pub registers: Option<bool>,
    /// The role that it gets in its cluster's namespace on the hub.
    pub cluster_role: Option<String>,
    pub placement: Option<Key>,
}

impl NewAddOn {
    pub fn template_name(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }

    /// `last` is the template that the add-on has had so far, or null. Its credentials and rights
    /// stay unless they are stated anew.
    pub fn template(&self, last: &Value) -> serde_json::Result<AddOnTemplate> {
        let mut registration = json::items(&last["spec"]["registration"]).to_vec();
        let is_client = |entry: &Value| entry["type"] == "KubeClient";
        if self.registers == Some(false) || self.cluster_role.is_some() {
            registration.retain(|entry| !is_client(entry));
        }
        if (self.registers == Some(true) || self.cluster_role.is_some())
            && !registration.iter().any(is_client)
        {
            let permission = |role| json!({ "type": "CurrentCluster", "currentCluster": { "clusterRoleName": role } });
            let permissions: Vec<_> = self.cluster_role.iter().map(permission).collect();
            registration.insert(
                0,
                json!({ "type": "KubeClient", "kubeClient": { "hubPermissions": permissions } }),
            );
        }
        let agent = json!({ "workload": { "manifests": self.manifests } });
        let spec =
            json!({ "addonName": self.name, "agentSpec": agent, "registration": registration });
        let mut template = AddOnTemplate::new(&self.template_name(), serde_json::from_value(spec)?);
        template.metadata.labels = Some(self.labels.clone()).filter(|labels| !labels.is_empty());
        Ok(template)
    }

    /// The ClusterManagementAddOn. One that is `stored` keeps its other configs and its Placements.
    pub fn definition(&self, stored: Option<&Value>) -> Value {
        let annotations = json!({ LIFECYCLE_ANNOTATION: "addon-manager" });
        let metadata = json!({ "name": self.name, "annotations": annotations });
        let blank = json!({ "apiVersion": format!("{GROUP}/v1beta1"), "kind": "ClusterManagementAddOn", "metadata": metadata });
        let mut definition = stored.cloned().unwrap_or(blank);
        for (key, value) in &self.labels {
            definition["metadata"]["labels"][key] = value.as_str().into();
        }
        let mut configs = addon::default_configs(&definition["spec"]);
        configs.retain(|config| !addon::is_template(&config.kind));
        let kind = ConfigKind { group: GROUP.into(), resource: TEMPLATES.into() };
        configs.push(AddOnConfig { kind, namespace: String::new(), name: self.template_name() });
        let spec = json::map_at(&mut definition, &["spec"]);
        spec.remove("supportedConfigs");
        spec.insert("defaultConfigs".into(), json!(configs));
        if let Some(Key { namespace, name }) = &self.placement {
            let strategy = &mut definition["spec"]["installStrategy"];
            let is_in_force = strategy["type"] == "Placements";
            let mut listed = json::items(&strategy["placements"]).to_vec();
            let is_named = |it: &Value| it["namespace"] == *namespace && it["name"] == *name;
            listed.retain(|it| is_in_force || is_named(it));
            if !listed.iter().any(is_named) {
                listed.push(json!({ "namespace": namespace, "name": name }));
            }
            *strategy = json!({ "type": "Placements", "placements": listed });
        }
        definition
    }
}

/// The name of the template that a stored ClusterManagementAddOn has by default.
pub fn default_template(definition: &Value) -> Option<String> {
    let mut configs = addon::default_configs(&definition["spec"]).into_iter();
    configs.find(|config| addon::is_template(&config.kind)).map(|config| config.name)
}

/// What `addon enable` sets on each cluster's add-on. All else on a stored one stays.
#[derive(Default)]
pub struct Settings {
    pub namespace: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub configs: Vec<AddOnConfig>,
}

impl Settings {
    /// `is_placed` says whether one of the add-on's Placements selects the cluster.
    pub fn addon(
        &self,
        definition: &Definition,
        cluster: &str,
        is_placed: bool,
    ) -> ManagedClusterAddOn {
        let mut addon = ManagedClusterAddOn::new(&definition.name_any(), Default::default());
        addon.metadata.namespace = Some(cluster.into());
        addon.spec.configs = self.configs.clone();
        let mut annotations = self.annotations.clone();
        annotations.extend(
            self.namespace
                .clone()
                .filter(|_| !definition.is_template())
                .map(|namespace| (NAMESPACE_ANNOTATION.into(), namespace)),
        );
        if !is_placed {
            annotations.insert(MANUAL_ANNOTATION.into(), "true".into());
        }
        addon.metadata.annotations = Some(annotations).filter(|all| !all.is_empty());
        addon.metadata.labels = Some(self.labels.clone()).filter(|all| !all.is_empty());
        addon
    }
}

/// The clusters that would lose the add-on if only this Placement installed it, in words.
pub async fn clusters_outside(
    client: &Client,
    name: &str,
    placement: &Key,
) -> Result<Option<String>, Failure> {
    let facts = PlacementFacts::read(client, &placement.namespace, &Proposal::default()).await?;
    let selected = facts.decided(placement);
    let scope = Scope::named(&Key::global(name)).metadata_only();
    let mut addons = list(Objects::of::<ManagedClusterAddOn>(client), scope).await?;
    addons.retain(|addon| json::annotation(addon, MANUAL_ANNOTATION) != Some("true"));
    let clusters: BTreeSet<_> = addons.iter().map(|addon| Key::of_json(addon).namespace).collect();
    Ok(cluster_list::describe(clusters.difference(&selected)))
}

/// Says whether it has created the add-on.
pub async fn enable(client: &Client, addon: &ManagedClusterAddOn) -> Result<bool, Failure> {
    let objects = Objects::of::<ManagedClusterAddOn>(client);
    let step = format!("enable add-on {}", addon.name_any());
    if objects.create_if_absent(addon).await.step(&step)? {
        return Ok(true);
    }
    let stored = objects.get(&Key::of(addon)).await.step(&step)?;
    if stored.is_none_or(|stored| json::is_terminating(&stored)) {
        return Err(Failure::new(&step, "it is still being removed; try again once it has gone"));
    }
    objects.merge(&Key::of(addon), &json!(addon)).await.step(&step)?;
    Ok(false)
}

pub async fn disable(client: &Client, addon: &Key, skips_hooks: bool) -> Result<(), Failure> {
    let objects = Objects::of::<ManagedClusterAddOn>(client);
    let step = format!("disable add-on {}", addon.name);
    if skips_hooks {
        let patch = json!({ "metadata": { "annotations": { SKIP_HOOKS_ANNOTATION: "true" } } });
        objects.merge(addon, &patch).await.step(&step)?;
    }
    objects.delete(addon, Value::Null).await.map(drop).step(&step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_version_keeps_its_credentials_unless_told_otherwise() {
        let with_role = NewAddOn { cluster_role: Some("r".into()), ..Default::default() };
        let last = json!(with_role.template(&Value::Null).unwrap());
        let next = |registers| {
            let new = NewAddOn { registers, ..Default::default() };
            json!(new.template(&last).unwrap().spec.registration)
        };
        assert_eq!(last["spec"]["registration"][0]["type"], "KubeClient");
        assert_eq!(next(None), last["spec"]["registration"]);
        assert_eq!(next(Some(true)), last["spec"]["registration"]);
        assert_eq!(next(Some(false)), json!([]));
    }

    #[test]
    fn a_new_version_keeps_the_other_configs_and_the_pace() {
        let placement =
            json!({ "namespace": "n", "name": "p", "rolloutStrategy": { "type": "Progressive" } });
        let strategy = json!({ "type": "Placements", "placements": [placement, { "namespace": "n", "name": "other" }] });
        let supported = json!([
            { "group": GROUP, "resource": TEMPLATES, "defaultConfig": { "name": "a-1" } },
            { "resource": "configmaps", "defaultConfig": { "name": "kept" } },
        ]);
        let stored =
            json!({ "spec": { "supportedConfigs": supported, "installStrategy": strategy } });
        let configs = json!([
            { "group": "", "resource": "configmaps", "name": "kept" },
            { "group": GROUP, "resource": TEMPLATES, "name": "a-2" },
        ]);
        for placement in [None, Some(Key::new("n", "p"))] {
            let new =
                NewAddOn { name: "a".into(), version: "2".into(), placement, ..Default::default() };
            assert_eq!(
                new.definition(Some(&stored))["spec"],
                json!({ "defaultConfigs": configs, "installStrategy": strategy })
            );
        }
    }
}
