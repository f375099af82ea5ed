//! The account as which the hub grants rights to add-ons. Kubernetes lets it grant only what it holds,
//! so add-ons' charts bind their roles, and access to their authority, to an account of this name.

use http::HeaderValue;
use kube::Client;
use towline_api::addon::GROUP;
use towline_control::{
    Key, Manifest,
    rbac::{self, READ, READ_WRITE, rule},
};

use crate::NAMESPACE;

pub(crate) const NAME: &str = "addon-manager-controller-sa";
const USER: &str = "system:serviceaccount:open-cluster-management-hub:addon-manager-controller-sa";

pub(super) fn client(hub: &Client) -> Client {
    towline_connect::impersonating(hub, HeaderValue::from_static(USER))
}

/// What to do when the account may not bind a role.
pub(super) fn how_to_grant(role: &str) -> String {
    format!(
        "The hub can bind only a role that exists and that its add-on manager holds: \
        kubectl create clusterrolebinding NAME --clusterrole={role} --serviceaccount={NAMESPACE}:{NAME}"
    )
}

/// The account itself need not exist.
pub(crate) fn rights() -> [Manifest; 2] {
    let certificates = "certificates.k8s.io";
    let rules = vec![
        rule(rbac::GROUP, "roles rolebindings", READ_WRITE),
        rule("", "serviceaccounts", READ_WRITE),
        rule("", "serviceaccounts/token", &["create"]),
        rule(certificates, "certificatesigningrequests", READ),
        rule(certificates, "certificatesigningrequests/approval", &["patch"]),
        rule(certificates, "certificatesigningrequests/status", &["patch"]),
        rule(certificates, "signers", &["approve", "sign"]),
        // OCM's manager holds these too, so charts bind them without granting them first.
        rule("", "configmaps events", &[READ_WRITE, &["deletecollection"]].concat()),
        rule("coordination.k8s.io", "leases", &[READ, &["create", "update", "patch"]].concat()),
        rule(
            "cluster.open-cluster-management.io",
            "managedclusters placements placementdecisions",
            READ,
        ),
        rule(GROUP, "clustermanagementaddons addontemplates addondeploymentconfigs", READ),
        rule(GROUP, "managedclusteraddons", &[READ, &["create", "update", "delete"]].concat()),
        rule(GROUP, "managedclusteraddons/status", &["update", "patch"]),
        rule(GROUP, "managedclusteraddons/finalizers", &["update"]),
        rule("work.open-cluster-management.io", "manifestworks", READ_WRITE),
    ];
    let account = rbac::account(&Key::new(NAMESPACE, NAME));
    rbac::grant(&Key::global("towline:addon-manager"), rules, account)
}
