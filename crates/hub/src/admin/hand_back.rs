//! What OCM would do to the add-ons of a hub that it gets back.

use std::collections::BTreeSet;

use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_api::{
    addon::ManagedClusterAddOn,
    addon_management::ClusterManagementAddOn,
    addon_template::{AddOnDeploymentConfig, DEPLOYMENT_CONFIGS},
    names::ADDON_NAMESPACE,
};
use towline_control::{Failure, Key, Scope, json};

use super::takeover::{list, stored_addons};
use crate::{
    PlacementFacts, Proposal,
    addon::{self, Definition},
    cluster_list,
};

/// A sentence for each add-on that would be removed, moved or changed somewhere.
pub async fn addon_losses(client: &Client) -> Result<Vec<String>, Failure> {
    let facts = PlacementFacts::read(client, "", &Proposal::default()).await?;
    let definitions =
        list(stored_addons::<ClusterManagementAddOn>(client), Scope::default()).await?;
    let addons = list(stored_addons::<ManagedClusterAddOn>(client), Scope::default()).await?;
    let configs = list(stored_addons::<AddOnDeploymentConfig>(client), Scope::default()).await?;
    let decided = |placement: &Key| facts.decided(placement);
    Ok(definitions.iter().flat_map(|it| losses(it, &addons, &configs, decided)).collect())
}

fn losses(
    stored: &Value,
    addons: &[Value],
    configs: &[Value],
    decided: impl Fn(&Key) -> BTreeSet<String>,
) -> Vec<String> {
    let Some(definition) = Definition::read(stored.clone()) else { return Vec::new() };
    let name = definition.name_any();
    let clusters_where = |is_meant: &dyn Fn(&Value) -> bool| {
        let own = addons.iter().filter(|addon| json::metadata(addon, "name") == name);
        let clusters: Vec<_> =
            own.filter(|it| is_meant(it)).map(|it| Key::of_json(it).namespace).collect();
        cluster_list::describe(&clusters)
    };
    let mut losses = Vec::new();
    if definition.is_managed() && !definition.placements().is_empty() {
        let placements = definition.placements().iter();
        let selected: BTreeSet<_> =
            placements.flat_map(|it| decided(&Key::new(&it.namespace, &it.name))).collect();
        let unselected =
            clusters_where(&|addon| !selected.contains(json::metadata(addon, "namespace")));
        losses.extend(unselected.map(|names| {
            format!("OCM removes add-on {name} from {names}, which no Placement selects.")
        }));
    }
    if definition.is_template() {
        let moved = clusters_where(&|addon| is_moved(addon, configs));
        losses.extend(moved.map(|names| {
            format!("OCM moves add-on {name} to namespace {ADDON_NAMESPACE} on {names}.")
        }));
    }
    if definition.is_paused() {
        losses.push(format!("OCM resumes the paused rollout of add-on {name}."));
    }
    if addon::in_v1alpha1(&stored["spec"]).len() < addon::default_configs(&stored["spec"]).len() {
        losses.push(format!("Add-on {name} keeps only its first default config of each kind."));
    }
    losses
}

/// OCM takes a deployment config's default namespace for a request to move.
fn is_moved(addon: &Value, configs: &[Value]) -> bool {
    let references = json::items(&addon["status"]["configReferences"]);
    let Some(reference) = references.iter().find(|it| it["resource"] == DEPLOYMENT_CONFIGS) else {
        return false;
    };
    let is_given = |config: &&Value| {
        ["namespace", "name"]
            .iter()
            .all(|field| config["metadata"][field] == reference["desiredConfig"][field])
    };
    addon["status"]["namespace"].as_str().is_some_and(|namespace| namespace != ADDON_NAMESPACE)
        && configs
            .iter()
            .find(is_given)
            .is_some_and(|it| it["spec"]["agentInstallNamespace"] == ADDON_NAMESPACE)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_api::{addon::GROUP, addon_template::TEMPLATES};

    use super::*;

    #[test]
    fn removals_moves_and_lost_defaults_are_named() {
        let template = |name: &str| json!({ "group": GROUP, "resource": TEMPLATES, "name": name });
        let strategy =
            json!({ "type": "Placements", "placements": [{ "namespace": "n", "name": "p" }] });
        let spec = json!({ "defaultConfigs": [template("a"), template("b")], "installStrategy": strategy });
        let definition = json!({ "metadata": { "name": "x" }, "spec": spec });
        let name = json!({ "namespace": "n", "name": "c" });
        let config =
            json!({ "metadata": name, "spec": { "agentInstallNamespace": ADDON_NAMESPACE } });
        let addon = |cluster: &str, namespace: &str| {
            let references = json!([{ "resource": DEPLOYMENT_CONFIGS, "desiredConfig": name }]);
            let status = json!({ "namespace": namespace, "configReferences": references });
            json!({ "metadata": { "namespace": cluster, "name": "x" }, "status": status })
        };
        let addons = [addon("placed", "own"), addon("kept", ADDON_NAMESPACE)];
        assert_eq!(
            losses(&definition, &addons, &[config], |_| ["placed".into()].into()),
            [
                "OCM removes add-on x from kept, which no Placement selects.",
                "OCM moves add-on x to namespace open-cluster-management-agent-addon on placed.",
                "Add-on x keeps only its first default config of each kind.",
            ]
        );
    }
}
