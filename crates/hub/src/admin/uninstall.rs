//! Deletes what a hub has made for itself, once it has no clusters and has stopped.

use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    certificates::v1::CertificateSigningRequest,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace, ServiceAccount},
    rbac::v1::ClusterRoleBinding,
};
use kube::Client;
use serde_json::Value;
use towline_api::{
    cluster_set::{DEFAULT_SET, GLOBAL_SET, ManagedClusterSet},
    credentials::JOIN_TOKEN_LABEL,
    names::{ADDON_NAME_LABEL, CLUSTER_NAME_LABEL},
};
use towline_control::{Failure, Key, Objects, Scope, Step};

use crate::{NAMESPACE, installation::LEASE, registration::holder::Holder};

/// Deletes the built-in sets, and the certificate requests, leases and records of names. Returns
/// the hub's and its clusters' namespaces, which are the caller's to judge.
pub async fn clear_records(client: &Client) -> Result<Vec<String>, Failure> {
    let sets = Objects::of::<ManagedClusterSet>(client);
    for name in [DEFAULT_SET, GLOBAL_SET] {
        // A 404 here means that the CRD has gone already.
        if let Err(error) = sets.delete(&Key::global(name), Value::Null).await
            && !error.is_not_found()
        {
            return Err(error).step(format_args!("delete cluster set {name}"));
        }
    }
    delete_labelled(&Objects::of::<CertificateSigningRequest>(client), CLUSTER_NAME_LABEL).await?;
    let leases = Objects::of::<Lease>(client);
    delete_labelled(&leases, CLUSTER_NAME_LABEL).await?;
    delete_holders(client).await?;
    delete_labelled(&Objects::of::<ServiceAccount>(client), JOIN_TOKEN_LABEL).await?;
    delete_labelled(&Objects::of::<ClusterRoleBinding>(client), JOIN_TOKEN_LABEL).await?;
    delete_agent_accounts(client).await?;
    delete_addon_revisions(client).await?;
    leases.delete(&Key::new(NAMESPACE, LEASE), Value::Null).await.step("delete the hub's lease")?;

    let of_clusters = list_labelled(&Objects::of::<Namespace>(client), CLUSTER_NAME_LABEL).await?;
    let mut namespaces: Vec<String> = of_clusters.into_iter().map(|key| key.name).collect();
    namespaces.push(NAMESPACE.into());
    Ok(namespaces)
}

async fn list_labelled(objects: &Objects, label: &str) -> Result<Vec<Key>, Failure> {
    let scope = Scope::labels(label).metadata_only();
    let mut keys = Vec::new();
    let listed = objects.list(&scope, |object| keys.push(Key::of_json(&object))).await;
    listed.step(format_args!("list {}", objects.plural()))?;
    Ok(keys)
}

async fn delete_labelled(objects: &Objects, label: &str) -> Result<(), Failure> {
    for key in list_labelled(objects, label).await? {
        let deleted = objects.delete(&key, Value::Null).await;
        deleted.step(format_args!("delete {} {key}", objects.plural()))?;
    }
    Ok(())
}

async fn delete_holders(client: &Client) -> Result<(), Failure> {
    let config_maps = Objects::of::<ConfigMap>(client);
    let scope = Scope::namespace(NAMESPACE).metadata_only();
    let mut keys = Vec::new();
    let listed = config_maps.list(&scope, |object| keys.push(Key::of_json(&object))).await;
    listed.step("list the records of who holds each name")?;
    let prefix = Holder::key("").name;
    for key in keys.iter().filter(|key| key.name.starts_with(&prefix)) {
        config_maps.delete(key, Value::Null).await.step(format_args!("delete ConfigMap {key}"))?;
    }
    Ok(())
}

async fn delete_addon_revisions(client: &Client) -> Result<(), Failure> {
    let revisions = Objects::of::<ControllerRevision>(client);
    let labelled = list_labelled(&revisions, ADDON_NAME_LABEL).await?;
    for key in labelled.iter().filter(|key| key.namespace == NAMESPACE) {
        revisions
            .delete(key, Value::Null)
            .await
            .step(format_args!("delete ControllerRevision {key}"))?;
    }
    Ok(())
}

async fn delete_agent_accounts(client: &Client) -> Result<(), Failure> {
    let accounts = Objects::of::<ServiceAccount>(client);
    let labelled = list_labelled(&accounts, CLUSTER_NAME_LABEL).await?;
    for key in labelled.iter().filter(|key| key.namespace == NAMESPACE) {
        accounts
            .delete(key, Value::Null)
            .await
            .step(format_args!("delete ServiceAccount {key}"))?;
    }
    Ok(())
}
