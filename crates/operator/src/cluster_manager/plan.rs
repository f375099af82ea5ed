//! From a ClusterManager to its objects.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use kube::ResourceExt;
use towline_api::{
    cluster_manager::{
        AGENT_LABEL_KEYS_ANNOTATION, ClusterManager, ClusterManagerSpec, HOLD_ANNOTATION, HubMode,
        PROPAGATION_ANNOTATION, WorkDriver,
    },
    names,
    operator::AuthType,
};
use towline_control::{Key, Manifest, rbac};
use towline_hub::{NAMESPACE, installation};

use super::deployment_key;
use crate::{
    gates::{Gates, Known},
    pod::{self, Program, Setting},
};

const WITHOUT_PROPAGATION: &str = "*,-propagation";

pub(super) struct Plan<'a> {
    name: String,
    spec: &'a ClusterManagerSpec,
    hold: Option<u8>,
    pub(super) gates: Gates,
    pub(super) hub: towline_hub::Options,
    pub(super) ignored: Vec<String>,
}

impl<'a> Plan<'a> {
    pub(super) fn of(manager: &'a ClusterManager) -> Result<Self, String> {
        let (name, spec) = (manager.name_any(), &manager.spec);
        if spec.deploy_option.mode == HubMode::Hosted {
            return Err("deployOption.mode Hosted is not supported".into());
        }
        if !names::is_dns_label(&name) {
            return Err(
                "its name must be at most 63 lower-case letters, digits and inner hyphens".into()
            );
        }
        let keys = manager
            .annotations()
            .get(AGENT_LABEL_KEYS_ANNOTATION)
            .into_iter()
            .flat_map(|list| list.split(','));
        let agent_label_keys: Vec<_> =
            keys.map(str::trim).filter(|key| !key.is_empty()).map(str::to_owned).collect();
        if let Some(key) = agent_label_keys.iter().find(|key| !names::is_qualified_name(key)) {
            return Err(format!(
                "{key:?} in the annotation {AGENT_LABEL_KEYS_ANNOTATION} is not a label key"
            ));
        }
        let gates = gates(spec);
        let mut ignored = [ignored_fields(spec), gates.ignored.clone()].concat();
        let registration = &spec.registration_configuration;
        let drivers = registration
            .registration_drivers
            .iter()
            .filter(|driver| driver.auth_type == AuthType::Csr);
        let mut users = drivers
            .map(|driver| &driver.csr.auto_approved_identities)
            .chain([&registration.auto_approve_users]);
        let mut auto_approved_users =
            users.find(|users| !users.is_empty()).cloned().unwrap_or_default();
        if !auto_approved_users.is_empty() && gates.get("ManagedClusterAutoApproval") != Some(true)
        {
            ignored.push(
                "the users to approve (they need the feature gate ManagedClusterAutoApproval)"
                    .into(),
            );
            auto_approved_users.clear();
        }
        // The flag would split it into two users, and approve both.
        if let Some(user) = auto_approved_users.iter().find(|user| user.contains([',', '\0'])) {
            return Err(format!(
                "the user to approve {user:?} holds a comma; list each user on its own"
            ));
        }
        let guard_default_executor = gates.get("NilExecutorValidating") == Some(true);
        let controllers =
            match manager.annotations().get(PROPAGATION_ANNOTATION).map(String::as_str) {
                Some("true") => "*",
                Some("false") | None => WITHOUT_PROPAGATION,
                Some(_) => {
                    return Err(format!(
                        "the annotation {PROPAGATION_ANNOTATION} must be true or false"
                    ));
                }
            };
        let hub = towline_hub::Options {
            controllers: controllers.parse()?,
            auto_approved_users,
            agent_label_keys,
            guard_default_executor,
            ..Default::default()
        };
        let hold = manager
            .annotations()
            .get(HOLD_ANNOTATION)
            .map(|text| towline_hub::percent(text))
            .transpose();
        let hold =
            hold.map_err(|problem| format!("the annotation {HOLD_ANNOTATION}: {problem}"))?;
        Ok(Self { name, spec, hold, gates, hub, ignored })
    }

    /// The account of the hub's pods, and its rights.
    pub(super) fn rights(&self) -> Vec<Manifest> {
        let (account, role) =
            (deployment_key(&self.name), format!("open-cluster-management:{}:hub", self.name));
        let grants = [
            (Key::global(&role), installation::cluster_rules(&self.hub)),
            (Key::new(NAMESPACE, &role), installation::namespace_rules()),
        ];
        let grants = grants
            .into_iter()
            .flat_map(|(key, rules)| rbac::grant(&key, rules, rbac::account(&account)));
        [pod::account(&account)].into_iter().chain(grants).collect()
    }

    pub(super) fn deployment(&self, setting: &Setting, replicas: i32) -> Manifest {
        let key = deployment_key(&self.name);
        let users = self
            .hub
            .auto_approved_users
            .iter()
            .map(|user| format!("--auto-approved-csr-users={user}"));
        let program = Program {
            selector: BTreeMap::from([("app".into(), "clustermanager-hub".into())]),
            args: ["hub".into(), "--no-install".into()]
                .into_iter()
                .chain(
                    (!self.hub.controllers.propagates())
                        .then(|| format!("--controllers={WITHOUT_PROPAGATION}")),
                )
                .chain(users)
                .chain(self.hold.map(|percent| format!("--hold-decisions-above={percent}")))
                .collect(),
            account: &key.name,
            key: key.clone(),
            setting,
        };
        let pod = program.pod(&self.spec.node_placement, &self.spec.resource_requirement);
        let pod = PodSpec { affinity: Some(pod::spread(&program.selector)), ..pod };
        Manifest::of(&program.deployment(replicas, pod))
    }
}

fn gates(spec: &ClusterManagerSpec) -> Gates {
    let registration = Known {
        field: "registrationConfiguration",
        switchable: "ManagedClusterAutoApproval",
        always_on: "DefaultClusterSet ResourceCleanup",
        never_on: "V1beta1CSRAPICompatibility ClusterProfile ClusterImporter NetworkPolicies",
    };
    let work = Known {
        field: "workConfiguration",
        switchable: "NilExecutorValidating",
        always_on: "CleanUpCompletedManifestWork ManifestWorkReplicaSet",
        never_on: "CloudEventsDrivers",
    };
    let absent = |field, never_on| Known { field, switchable: "", always_on: "", never_on };
    Gates::sort([
        (registration, &spec.registration_configuration.feature_gates),
        (work, &spec.work_configuration.feature_gates),
        (
            absent("placementConfiguration", "SIGPlacementDecision PlacementDebugServer"),
            &spec.placement_configuration.feature_gates,
        ),
        (
            absent("addOnManagerConfiguration", "AddonManagement"),
            &spec.add_on_manager_configuration.feature_gates,
        ),
    ])
}

fn ignored_fields(spec: &ClusterManagerSpec) -> Vec<String> {
    let (unset, registration) = (ClusterManagerSpec::default(), &spec.registration_configuration);
    let is_named = |image: &String, default: &String| !image.is_empty() && image != default;
    let fields = [
        (
            "registrationImagePullSpec",
            is_named(&spec.registration_image_pull_spec, &unset.registration_image_pull_spec),
        ),
        ("workImagePullSpec", is_named(&spec.work_image_pull_spec, &unset.work_image_pull_spec)),
        (
            "placementImagePullSpec",
            is_named(&spec.placement_image_pull_spec, &unset.placement_image_pull_spec),
        ),
        (
            "addOnManagerImagePullSpec",
            is_named(&spec.add_on_manager_image_pull_spec, &unset.add_on_manager_image_pull_spec),
        ),
        ("deployOption.default", !spec.deploy_option.default.0.is_empty()),
        ("deployOption.hosted", !spec.deploy_option.hosted.0.is_empty()),
        ("serverConfiguration", !spec.server_configuration.0.is_empty()),
        (
            "registrationConfiguration.importerConfiguration",
            !registration.importer_configuration.0.is_empty(),
        ),
        (
            "registrationConfiguration.registrationDrivers other than csr",
            registration
                .registration_drivers
                .iter()
                .any(|driver| driver.auth_type != AuthType::Csr),
        ),
        ("workConfiguration.workDriver", spec.work_configuration.work_driver != WorkDriver::Kube),
    ];
    let set = fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned());
    set.chain(pod::unused(&spec.resource_requirement)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plan(registration: Value) -> Result<(Vec<String>, Vec<String>), String> {
        let spec =
            serde_json::from_value(json!({"registrationConfiguration": registration})).unwrap();
        Plan::of(&ClusterManager::new("m", spec))
            .map(|plan| (plan.hub.auto_approved_users, plan.ignored))
    }

    #[test]
    fn users_are_approved_only_behind_the_gate_and_a_drivers_list_wins() {
        let gate = json!([{"feature": "ManagedClusterAutoApproval", "mode": "Enable"}]);
        let drivers = json!([{"authType": "csr", "csr": {"autoApprovedIdentities": ["b"]}}]);
        assert_eq!(plan(json!({})), Ok((vec![], vec![])));
        assert_eq!(
            plan(json!({"autoApproveUsers": ["a"], "featureGates": gate})),
            Ok((vec!["a".into()], vec![]))
        );
        let both = json!({"autoApproveUsers": ["a"], "registrationDrivers": drivers, "featureGates": gate});
        assert_eq!(plan(both).unwrap().0, ["b"]);
        let (users, ignored) = plan(json!({"autoApproveUsers": ["a"]})).unwrap();
        assert!(users.is_empty() && ignored[0].contains("ManagedClusterAutoApproval"));
        assert!(
            plan(json!({"autoApproveUsers": ["a,b"], "featureGates": gate}))
                .unwrap_err()
                .contains("comma")
        );
    }
}
