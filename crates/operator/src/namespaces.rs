//! Deleting a namespace deletes all that is in it, so namespaces are never pruned with the rest.

use k8s_openapi::api::core::v1::Namespace;
use kube::Client;
use serde_json::{Value, json};
use towline_api::names::CLUSTER_NAME_LABEL;
use towline_control::{
    Failure, Key, Objects, Step, install, json,
    occupancy::{namespaced_kinds, occupant},
};

/// Creates the namespace or labels it. One whose label has another value is someone else's.
pub(crate) async fn claim(
    client: &Client,
    name: &str,
    (label, value): (&str, &str),
) -> Result<(), Failure> {
    let (objects, key, step) =
        (Objects::of::<Namespace>(client), Key::global(name), format!("use namespace {name}"));
    let Some(live) = objects.get(&key).await.step(&step)? else {
        let mut wanted = install::new_namespace(name).body;
        json::map_at(&mut wanted, &["metadata", "labels"]).insert(label.into(), value.into());
        return objects.create(&wanted).await.map(drop).step(step);
    };
    match json::label(&live, label) {
        _ if json::is_terminating(&live) => Err(Failure::new(&step, "it is being deleted")),
        _ if is_a_clusters(&live) => {
            Err(Failure::new(&step, "it holds the works of one of this hub's clusters"))
        }
        Some(held) if held == value => Ok(()),
        Some(other) => Err(Failure::new(&step, format!("its label {label} gives it to {other}"))),
        None => {
            let version = &live["metadata"]["resourceVersion"];
            let patch =
                json!({ "metadata": { "resourceVersion": version, "labels": { label: value } } });
            objects.merge(&key, &patch).await.map(drop).step(step)
        }
    }
}

/// Deletes the namespace if `may_go` allows it. Says whether it is gone or going.
pub(crate) async fn remove(
    client: &Client,
    name: &str,
    may_go: impl Fn(&Value) -> bool,
) -> Result<bool, Failure> {
    let (objects, key, step) =
        (Objects::of::<Namespace>(client), Key::global(name), format!("delete namespace {name}"));
    match objects.get(&key).await.step(&step)? {
        Some(live) if json::is_terminating(&live) => Ok(true),
        Some(live) if may_go(&live) => objects
            .delete(&key, json!({ "uid": live["metadata"]["uid"] }))
            .await
            .map(|_| true)
            .step(step),
        live => Ok(live.is_none()),
    }
}

pub(crate) fn is_a_clusters(namespace: &Value) -> bool {
    json::label(namespace, CLUSTER_NAME_LABEL).is_some()
}

/// Deletes those that Towline made and that hold nothing. Returns the ones that stay.
pub async fn remove_empty(client: &Client, names: &[String]) -> Result<Vec<String>, Failure> {
    // A kind that cannot be listed may hide anything.
    let kinds =
        namespaced_kinds(client).await.inspect_err(|failure| tracing::warn!("{failure}")).ok();
    let counts = |object: &Value| {
        let is_of_a_deployment =
            |owner: &Value| owner["kind"] == "Deployment" || owner["kind"] == "ReplicaSet";
        !json::is_terminating(object)
            && !json::items(&object["metadata"]["ownerReferences"]).iter().any(is_of_a_deployment)
    };
    let mut staying = Vec::new();
    for name in names {
        let is_empty = match &kinds {
            Some(kinds) => matches!(occupant(kinds, name, counts).await, Ok(None)),
            None => false,
        };
        if !remove(client, name, |live| is_empty && install::is_our_namespace(live)).await? {
            staying.push(name.clone());
        }
    }
    Ok(staying)
}
