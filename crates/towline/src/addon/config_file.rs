//! The objects of `addon enable --config-file`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::Client;
use serde_json::Value;
use towline_api::addon::{AddOnConfig, ConfigKind};
use towline_control::{Key, Objects, Step, discovery, install::FIELD_MANAGER, json};
use towline_hub::addon::AddOnView;
use towline_inspect::words::some_of;

use crate::{documents, output::say};

pub(super) struct Config {
    pub(super) object: Value,
    pub(super) reference: AddOnConfig,
    objects: Objects,
    title: String,
    stored: Option<Value>,
}

/// Refuses an object that the add-ons would not read, and an edit that would reach other clusters.
/// `clusters` are sorted.
pub(super) async fn read(
    client: &Client,
    path: &Path,
    addons: &[(&str, AddOnView)],
    clusters: &[String],
) -> Result<Vec<Config>> {
    let objects = documents::read_complete(path)?;
    ensure!(!objects.is_empty(), "{} holds no object", path.display());
    let mut configs = Vec::new();
    for object in objects {
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let served = discovery::named(client, &format!("{kind}.{group}"))
            .await
            .step("list the hub's kinds")?;
        let served =
            served.with_context(|| format!("the hub serves no {kind} in {api_version}"))?;
        let objects = Objects::new(client, group, version, &served.plural);
        let mut key = Key::of_json(&object);
        if !served.is_namespaced {
            key.namespace.clear();
        }
        let title = format!("{kind} {key}");
        let reference = AddOnConfig {
            kind: ConfigKind { group: group.into(), resource: served.plural },
            namespace: key.namespace.clone(),
            name: key.name.clone(),
        };
        for (name, view) in addons {
            ensure!(
                view.may_read(&reference.kind),
                "add-on {name} takes no {kind} as a config, so nothing has been changed"
            );
        }
        ensure!(
            !served.is_namespaced || !key.namespace.is_empty(),
            "{title} in {} needs a namespace",
            path.display()
        );
        let stored = objects.get(&key).await.step(format_args!("read {title}"))?;
        let mut others: Vec<_> =
            addons.iter().flat_map(|(_, view)| view.clusters_with(&reference)).collect();
        others.retain(|cluster| clusters.binary_search(cluster).is_err());
        ensure!(
            others.is_empty()
                || stored.as_ref().is_none_or(|stored| has_same_contents(stored, &object)),
            "{title} is also the config of {}. Give this one another name, or change it for all with kubectl apply",
            some_of(&others, 5)
        );
        configs.push(Config { object, reference, objects, title, stored });
    }
    Ok(configs)
}

fn has_same_contents(stored: &Value, new: &Value) -> bool {
    let mut fields = new.as_object().into_iter().flatten();
    fields.all(|(field, value)| field == "metadata" || json::covers(&stored[field], value))
}

impl Config {
    pub(super) async fn apply(&self) -> Result<()> {
        let Self { object, objects, title, stored, .. } = self;
        let written =
            objects.apply(object, FIELD_MANAGER, true).await.step(format_args!("apply {title}"))?;
        let outcome = match stored {
            None => "created",
            Some(stored)
                if has_same_contents(stored, &written) && has_same_contents(&written, stored) =>
            {
                "unchanged"
            }
            Some(_) => "updated",
        };
        say!("{title} is {outcome}.")
    }
}
