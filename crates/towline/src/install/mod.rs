//! The commands that put Towline into a cluster and take it out. Each can be run again.

mod gateway;
pub(crate) mod init;
pub(crate) mod join;
mod operator;
mod route;
pub(crate) mod token;
pub(crate) mod uninstall;
pub(crate) mod unjoin;
mod waiting;

use std::time::Duration;

use anyhow::Result;
use kube::{Client, Resource};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_control::{Key, Kind, Manifest, Objects, Scope, Step, json};
use towline_operator::setup::MANAGED_BY;

use crate::{
    flags,
    output::{note, say},
};

#[derive(clap::Args)]
#[group(id = "pace")]
struct Pace {
    /// Wait until it is done
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::period)]
    timeout: Duration,
    /// Print the objects as YAML, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn print(objects: impl IntoIterator<Item = Value>) -> Result<()> {
    objects
        .into_iter()
        .try_for_each(|object| say!("---\n{}", towline_connect::to_yaml(&object)?.trim_end()))
}

/// A resource without what the server has added to it.
fn as_written<K: Resource<DynamicType = ()> + Serialize>(resource: &K) -> Value {
    let (mut body, kept) = (marked(Manifest::of(resource)).body, ["name", "labels", "annotations"]);
    json::map_at(&mut body, &["metadata"]).retain(|field, _| kept.contains(&&**field));
    json::map_at(&mut body, &[]).remove("status");
    body
}

/// Enough of an object to name it.
fn outline(kind: &Kind, key: &Key) -> Value {
    let version = [&*kind.group, &kind.version].join("/");
    json!({ "apiVersion": version.trim_start_matches('/'), "kind": kind.name, "metadata": key.metadata() })
}

/// Labels what a command makes, so that the command that undoes it removes nothing else.
fn marked(mut manifest: Manifest) -> Manifest {
    json::map_at(&mut manifest.body, &["metadata", "labels"])
        .insert(MANAGED_BY.into(), "towline".into());
    manifest
}

fn is_marked(object: &Value) -> bool {
    json::label(object, MANAGED_BY) == Some("towline")
}

/// None, if the cluster does not serve the kind.
async fn list<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
    client: &Client,
) -> Result<Vec<T>> {
    match Objects::of::<K>(client).list_as(&Scope::default()).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => Ok(listed.step(format_args!("list {}", K::plural(&())))?),
    }
}

async fn put(client: &Client, manifest: &Manifest) -> Result<()> {
    let was_written = towline_control::install::object(client, manifest).await?;
    note(&format!("{manifest} {}", if was_written { "is written" } else { "is unchanged" }));
    Ok(())
}

/// Creates the resource, or changes only what differs from `old`: others may have edited it.
async fn put_resource<K: Resource<DynamicType = ()> + Serialize>(
    client: &Client,
    old: Option<&K>,
    new: &K,
) -> Result<()> {
    let (objects, manifest) = (Objects::of::<K>(client), Manifest::of(new));
    let step = format!("write {manifest}");
    let patch = old.map(|old| json::merge_patch(&json!(old), &manifest.body));
    match &patch {
        Some(patch) if *patch == json!({}) => {
            note(&format!("{manifest} is unchanged"));
            return Ok(());
        }
        Some(patch) => objects.merge(&manifest.key(), patch).await.step(step)?,
        None => objects.create(&marked(manifest.clone()).body).await.step(step)?,
    };
    note(&format!("{manifest} is written"));
    Ok(())
}

/// Deletes the namespaces that Towline made and nobody uses, and names the others.
async fn take_namespaces(client: &Client, names: &[String]) -> Result<()> {
    for name in towline_operator::namespaces::remove_empty(client, names).await? {
        note(&format!("Namespace {name} stays: Towline did not make it, or it holds something."));
    }
    Ok(())
}

/// Deletes the object if one of these commands made it.
async fn take(client: &Client, kind: &Kind, key: &Key) -> Result<()> {
    let (objects, step) = (kind.objects(client), format!("delete {} {key}", kind.name));
    if let Some(live) = objects.get(key).await.step(&step)?.filter(is_marked) {
        objects.delete(key, json!({ "uid": live["metadata"]["uid"] })).await.step(step)?;
        note(&format!("{} {key} is deleted", kind.name));
    }
    Ok(())
}
