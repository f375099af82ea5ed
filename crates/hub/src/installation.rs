//! What a hub needs in its cluster. `towline hub` installs it, or the operator does.

use k8s_openapi::{
    api::{
        core::v1::ServiceAccount,
        rbac::v1::{ClusterRole, PolicyRule},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Client;
use towline_api::{
    credentials::{RECOVERY_NAME, TOKEN_SIGNER},
    names::{self, BOOTSTRAP_ACCOUNT, OPERATOR_NAMESPACE},
    operation::ROUTE_SECRET,
};
use towline_application::hub_objects::SECRETS_ROLE;
use towline_control::{
    Failure, Key, Manifest, install,
    rbac::{self, READ, READ_WRITE, named, rule},
};

use crate::{
    NAMESPACE, Options, addon, propagation,
    registration::{
        admission,
        roles::{self, AgentRole},
    },
    work,
};

/// The lease that hubs compete for, in [`NAMESPACE`].
pub const LEASE: &str = "towline-hub";

pub async fn run(client: &Client, options: &Options) -> Result<(), Failure> {
    for policy in policies(options) {
        install::object(client, &policy).await?;
    }
    install::crds(client, &crds(options)).await?;
    for namespace in [NAMESPACE, OPERATOR_NAMESPACE] {
        install::namespace(client, namespace).await?;
    }
    for object in joining() {
        install::object(client, &object).await?;
    }
    Ok(())
}

/// Fails until the API server enforces the policies. It loads them in the order of their creation, and
/// those for clusters come before that for works.
pub async fn check_policies(client: &Client) -> Result<(), Failure> {
    work::admission::check_in_force(client).await
}

pub fn crds(options: &Options) -> Vec<CustomResourceDefinition> {
    let mut crds = towline_api::hub_crds();
    if options.controllers.propagates() {
        crds.extend(towline_api::propagation_crds());
    } else {
        crds.extend([towline_api::override_policy_crd(), towline_api::interpreter_crd()]);
    }
    if options.controllers.publishes_profiles() {
        crds.push(towline_api::cluster_profile_crd());
    }
    crds
}

/// Install them before the CRDs, so that those kinds are never served unguarded.
pub fn policies(options: &Options) -> Vec<Manifest> {
    let mut policies = admission::policies(&options.agent_label_keys);
    policies.extend(work::admission::policies(options.guard_default_executor));
    policies.extend(work::application_admission::policies());
    policies.extend(work::team_admission::policies());
    policies.extend(addon::admission::policies());
    if options.controllers.propagates() {
        policies.extend(propagation::admission::policies());
    }
    let mut manifests = Vec::new();
    for (policy, binding) in policies {
        manifests.push(Manifest::of(&policy));
        manifests.push(Manifest::of(&binding));
    }
    manifests
}

/// The account that asks to join, the roles of applicants, agents and the add-on manager, and the one
/// through which a namespace lets the hub use its Secrets.
pub fn joining() -> Vec<Manifest> {
    let metadata = Key::new(OPERATOR_NAMESPACE, BOOTSTRAP_ACCOUNT).metadata();
    let account = ServiceAccount { metadata, ..ServiceAccount::default() };
    let roles = roles::shared().map(|role| Manifest::of(&role));
    let bindings = roles::bootstrap_bindings().map(|binding| Manifest::of(&binding));
    // The hub may not bind this role, so it has no right to Secrets until someone gives it one.
    let secrets = ClusterRole {
        metadata: Key::global(SECRETS_ROLE).metadata(),
        rules: Some(vec![rule("", "secrets", &[READ, &["delete"]].concat())]),
        aggregation_rule: None,
    };
    roles
        .into_iter()
        .chain(bindings)
        .chain([Manifest::of(&secrets), Manifest::of(&account)])
        .chain(addon::account::rights())
        .collect()
}

/// The cluster-wide rights of a hub that installs nothing.
pub fn cluster_rules(options: &Options) -> Vec<PolicyRule> {
    let mut rules = base_rules();
    if options.controllers.propagates() {
        // Any kind can be a template, which the hub annotates and gives a status.
        rules.push(rule("*", "*", &[READ, &["patch"]].concat()));
        rules.push(rule("work.karmada.io", "*", READ_WRITE));
        rules.push(rule("towline.dev", "clusterqueries", READ_WRITE));
        rules.push(rule("apps.karmada.io", "workloadrebalancers", &["delete"]));
    }
    if options.controllers.manages_addons() {
        rules.extend(addon_rules());
    }
    if options.controllers.publishes_profiles() {
        rules.push(rule("multicluster.x-k8s.io", "clusterprofiles", READ_WRITE));
        rules.push(rule("multicluster.x-k8s.io", "clusterprofiles/status", &["patch"]));
    }
    rules
}

/// These rules let the hub read no Secret but those that it makes for agents. It can grant any right in this list, and those of the
/// two roles that agents share.
fn base_rules() -> Vec<PolicyRule> {
    let cluster = "cluster.open-cluster-management.io";
    let register = "register.open-cluster-management.io";
    let addon = "addon.open-cluster-management.io";
    let work = "work.open-cluster-management.io";
    let certificates = "certificates.k8s.io";
    let read_create = &["get", "list", "watch", "create"];
    vec![
        rule("", "namespaces", &["get", "list", "watch", "create", "patch"]),
        rule("coordination.k8s.io", "leases", read_create),
        rule("events.k8s.io", "events", &["create"]),
        rule(rbac::GROUP, "clusterroles clusterrolebindings roles rolebindings", READ_WRITE),
        named(
            rule(rbac::GROUP, "clusterroles", &["bind"]),
            &[&AgentRole::Registration.name(), &AgentRole::Work.name()],
        ),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        rule(certificates, "certificatesigningrequests", read_create),
        rule(certificates, "certificatesigningrequests/approval", &["patch"]),
        named(rule(certificates, "signers", &["approve"]), &[names::CLIENT_SIGNER]),
        named(rule(certificates, "signers", &["approve", "sign"]), &[TOKEN_SIGNER]),
        rule(certificates, "certificatesigningrequests/status", &["patch"]),
        rule(certificates, "certificatesigningrequests", &["delete"]),
        rule("", "serviceaccounts", &["list", "watch", "create"]),
        named(rule("", "serviceaccounts", &["delete"]), &[RECOVERY_NAME]),
        named(rule("", "secrets", &["create", "patch", "delete"]), &[RECOVERY_NAME, ROUTE_SECRET]),
        rule("towline.dev", "fleetoperations", READ),
        rule("towline.dev", "fleetoperations/status", &["patch"]),
        rule(register, "managedclusters/accept", &["update"]),
        rule(register, "managedclusters/clientcertificates", &["renew"]),
        // It creates clusters, bindings and replica sets only in dry runs, to see that its policies are in force.
        rule(cluster, "managedclusters managedclustersets managedclustersetbindings", read_create),
        rule(cluster, "managedclusters managedclusters/status", &["patch", "update"]),
        rule(cluster, "managedclustersets managedclustersets/status", &["patch"]),
        rule(cluster, "managedclustersetbindings/status", &["patch"]),
        rule(cluster, "managedclustersets/join", &["create"]),
        rule(addon, "managedclusteraddons", &[READ, &["patch", "delete"]].concat()),
        rule(addon, "managedclusteraddons/status", &["patch"]),
        rule(work, "manifestworks", &[READ_WRITE, &["execute-as"]].concat()),
        rule(cluster, "placements addonplacementscores", READ),
        rule(cluster, "placements/status placementdecisions/status", &["patch"]),
        rule(cluster, "placements/finalizers", &["update"]),
        rule(cluster, "placementdecisions", READ_WRITE),
        rule(work, "manifestworkreplicasets", &["get", "list", "watch", "create", "patch"]),
        rule(work, "manifestworkreplicasets/status", &["patch"]),
        rule("towline.dev", "templaterevisions", READ_WRITE),
        rule("towline.dev", "bundles", &[READ, &["delete"]].concat()),
        rule(cluster, "placements", &["create", "patch"]),
        rule("policy.karmada.io", "overridepolicies", READ),
        rule(
            "config.karmada.io",
            "resourceinterpretercustomizations",
            &[READ, &["patch"]].concat(),
        ),
    ]
}

/// It grants rights to add-ons as another account, which has rules of its own.
fn addon_rules() -> [PolicyRule; 4] {
    let addon = towline_api::addon::GROUP;
    [
        rule(addon, "clustermanagementaddons addontemplates addondeploymentconfigs", READ),
        rule(addon, "clustermanagementaddons/status", &["patch"]),
        rule(addon, "managedclusteraddons", &["create"]),
        rule(
            addon,
            "clustermanagementaddons/finalizers managedclusteraddons/finalizers",
            &["update"],
        ),
    ]
}

/// The hub's rights in [`NAMESPACE`].
pub fn namespace_rules() -> Vec<PolicyRule> {
    let holders = rule("", "configmaps", &["get", "list", "watch", "create", "update"]);
    // These are the accounts of join tokens, and the Secrets that hold new routes.
    let accounts = rule("", "serviceaccounts secrets", &["get"]);
    let tokens = rule("", "serviceaccounts/token", &["create"]);
    let addon_configs =
        rule("apps", "controllerrevisions", &[READ, &["create", "delete"]].concat());
    let addon_manager =
        named(rule("", "serviceaccounts", &["impersonate"]), &[addon::account::NAME]);
    let own = [holders, accounts, tokens, addon_configs, addon_manager];
    rbac::election(LEASE).into_iter().chain(own).collect()
}
