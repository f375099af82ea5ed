//! What a rollout needs beside itself.

use serde_json::{Map, Value, json};
use towline_api::application::{API_VERSION, APPLICATION_LABEL};
use towline_control::{Key, rbac};

use crate::bundle::Compressed;

/// The ClusterRole through which a namespace lets the hub use its Secrets.
pub const SECRETS_ROLE: &str = "towline:application-secrets";

/// A GitOps tool would otherwise delete the object as soon as Git has a newer revision. Clusters that
/// are behind, `undo` and other applications still need it then.
fn never_pruned() -> Value {
    json!({
        "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    })
}

fn metadata(application: &Key, name: &str) -> Value {
    json!({
        "namespace": application.namespace,
        "name": name,
        "labels": { APPLICATION_LABEL: application.name },
        "annotations": never_pruned(),
    })
}

pub fn bundle(application: &Key, bundle: &Compressed) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "Bundle",
        "metadata": metadata(application, &bundle.name),
        "spec": { "data": bundle.to_base64() },
    })
}

pub fn secret(application: &Key, name: &str, data: &Map<String, Value>) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata(application, name), "data": data })
}

pub fn secrets_binding_key(application: &Key) -> Key {
    Key::new(&application.namespace, &format!("towline:{}:hub-secrets", application.name))
}

/// Lets the hub, which runs as `account`, pass the namespace's Secrets on to agents.
pub fn secrets_binding(application: &Key, account: &Key) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": metadata(application, &secrets_binding_key(application).name),
        "roleRef": rbac::cluster_role_ref(SECRETS_ROLE),
        "subjects": [rbac::account(account)],
    })
}

pub fn set_binding(namespace: &str, set: &str) -> Value {
    json!({
        "apiVersion": "cluster.open-cluster-management.io/v1beta2",
        "kind": "ManagedClusterSetBinding",
        "metadata": { "namespace": namespace, "name": set, "annotations": never_pruned() },
        "spec": { "clusterSet": set },
    })
}

pub fn namespace(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name, "annotations": never_pruned() } })
}
