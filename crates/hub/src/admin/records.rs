//! What a hub has made for itself, once it has no clusters and has stopped.

use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace},
};
use kube::Client;
use serde_json::Value;
use towline_api::{
    cluster_set::{DEFAULT_SET, GLOBAL_SET, ManagedClusterSet},
    names::CLUSTER_NAME_LABEL,
};
use towline_control::{Failure, Key, Objects, Scope, Step};

use crate::{NAMESPACE, installation::LEASE, registration::holder::Holder};

/// Deletes the built-in sets, and the certificate requests, leases and records of names. Returns
/// the hub's and its clusters' namespaces, which are the caller's to judge.
pub async fn clear_records(client: &Client) -> Result<Vec<String>, Failure> {
    for name in [DEFAULT_SET, GLOBAL_SET] {
        match Objects::of::<ManagedClusterSet>(client).delete(&Key::global(name), Value::Null).await
        {
            Err(error) if error.is_not_found() => {}
            deleted => drop(deleted.step(format_args!("delete cluster set {name}"))?),
        }
    }
    let labelled = async |objects: &Objects| {
        let (scope, mut keys) = (Scope::labels(CLUSTER_NAME_LABEL).metadata_only(), Vec::new());
        let listed = objects.list(&scope, |object| keys.push(Key::of_json(&object))).await;
        listed.map(|_| keys).step(format_args!("list {}", objects.plural()))
    };
    for objects in [Objects::of::<CertificateSigningRequest>(client), Objects::of::<Lease>(client)]
    {
        for key in labelled(&objects).await? {
            objects
                .delete(&key, Value::Null)
                .await
                .step(format_args!("delete {} {key}", objects.plural()))?;
        }
    }
    let (records, mut holders) = (Objects::of::<ConfigMap>(client), Vec::new());
    let listed = records
        .list(&Scope::namespace(NAMESPACE).metadata_only(), |record| {
            holders.push(Key::of_json(&record))
        })
        .await;
    listed.step("list the records of who holds each name")?;
    for key in holders.iter().filter(|key| key.name.starts_with(&Holder::key("").name)) {
        records.delete(key, Value::Null).await.step(format_args!("delete ConfigMap {key}"))?;
    }
    Objects::of::<Lease>(client)
        .delete(&Key::new(NAMESPACE, LEASE), Value::Null)
        .await
        .step("delete the hub's lease")?;
    let of_clusters =
        labelled(&Objects::of::<Namespace>(client)).await?.into_iter().map(|key| key.name);
    Ok(of_clusters.chain([NAMESPACE.into()]).collect())
}
