//! Writing and deleting the objects of an installation. What a command makes gets a label, so that
//! the command that undoes it removes nothing else.

use anyhow::Result;
use kube::{Client, Resource};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_control::{Key, Kind, Manifest, Objects, Scope, Step, json};
use towline_operator::setup::MANAGED_BY;

use crate::output::note;

/// A resource without what the server has added to it.
pub(super) fn without_server_fields<K: Resource<DynamicType = ()> + Serialize>(
    resource: &K,
) -> Value {
    json::without_server_fields(with_our_label(Manifest::of(resource)).body)
}

/// Enough of an object to name it.
pub(super) fn identity_only(kind: &Kind, key: &Key) -> Value {
    let version = [&*kind.group, &kind.version].join("/");
    json!({ "apiVersion": version.trim_start_matches('/'), "kind": kind.name, "metadata": key.metadata() })
}

pub(super) fn with_our_label(mut manifest: Manifest) -> Manifest {
    json::map_at(&mut manifest.body, &["metadata", "labels"])
        .insert(MANAGED_BY.into(), "towline".into());
    manifest
}

pub(super) fn has_our_label(object: &Value) -> bool {
    json::label(object, MANAGED_BY) == Some("towline")
}

/// The list is empty if the cluster does not serve the kind.
pub(super) async fn list<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
    client: &Client,
) -> Result<Vec<T>> {
    match Objects::of::<K>(client).list_as(&Scope::default()).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => Ok(listed.step(format_args!("list {}", K::plural(&())))?),
    }
}

pub(super) async fn apply(client: &Client, manifest: &Manifest) -> Result<()> {
    let was_written = towline_control::install::object(client, manifest).await?;
    note(&format!("{manifest} {}", if was_written { "is written" } else { "is unchanged" }));
    Ok(())
}

/// Creates the resource, or changes only what differs from `old`: others may have edited it.
pub(super) async fn create_or_patch<K: Resource<DynamicType = ()> + Serialize>(
    client: &Client,
    old: Option<&K>,
    new: &K,
) -> Result<()> {
    let objects = Objects::of::<K>(client);
    let manifest = Manifest::of(new);
    let step = format!("write {manifest}");
    let patch = old.map(|old| json::merge_patch(&json!(old), &manifest.body));
    match &patch {
        Some(patch) if *patch == json!({}) => {
            note(&format!("{manifest} is unchanged"));
            return Ok(());
        }
        Some(patch) => objects.merge(&manifest.key(), patch).await.step(step)?,
        None => objects.create(&with_our_label(manifest.clone()).body).await.step(step)?,
    };
    note(&format!("{manifest} is written"));
    Ok(())
}

/// Deletes the namespaces that Towline made and nobody uses, and names the others.
pub(super) async fn delete_unused_namespaces(client: &Client, names: &[String]) -> Result<()> {
    for name in towline_operator::namespaces::remove_empty(client, names).await? {
        note(&format!("Namespace {name} stays: Towline did not make it, or it holds something."));
    }
    Ok(())
}

/// Deletes the object if one of these commands made it.
pub(super) async fn delete_if_ours(client: &Client, kind: &Kind, key: &Key) -> Result<()> {
    let objects = kind.objects(client);
    let step = format!("delete {} {key}", kind.name);
    if let Some(live) = objects.get(key).await.step(&step)?.filter(has_our_label) {
        objects.delete(key, json!({ "uid": live["metadata"]["uid"] })).await.step(step)?;
        note(&format!("{} {key} is deleted", kind.name));
    }
    Ok(())
}
