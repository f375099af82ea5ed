//! `explain KIND/NAME`, for an object that policies propagate or that steers propagation.

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use serde_json::json;
use towline_control::{
    Key, Step,
    discovery::{self, Served},
};
use towline_hub::{Destination, Propagation};

use super::{
    account,
    format::{Format, json_list},
};
use crate::output::{one_line, say, table};

pub(super) async fn run(client: &Client, kind: &str, key: &Key, format: Format) -> Result<()> {
    let served = discovery::named(client, kind)
        .await
        .step("list the hub's kinds")?
        .with_context(|| format!("the hub has no kind {kind:?}"))?;
    ensure!(!key.name.is_empty(), "name the {}", served.kind);
    let key = key_for(&served, key);
    let title = format!("{} {key}", served.kind);
    let object = served.objects(client).get(&key).await.step(format_args!("read {title}"))?;
    let object = object.with_context(|| format!("there is no {title}"))?;
    if let Some(account) = towline_hub::explain_resource(client, &object).await? {
        return account::print(&served.kind, &key, &account, format);
    }
    let propagation = match towline_hub::explain_template(client, &object).await {
        Err(failure) if failure.cause.is_not_found() => bail!(
            "this cluster is not a hub that propagates; `towline init --propagation` makes it one"
        ),
        explained => explained?,
    };
    match format {
        Format::Json => say!("{:#}", json_list(&served.kind, &key, json!(propagation))),
        Format::Table => say!("{}", describe(&title, &propagation)),
    }
}

/// Whether the hub has such an object, of a kind that is not the fleet's own.
pub(super) async fn exists(client: &Client, kind: &str, key: &Key) -> bool {
    let Ok(Some(served)) = discovery::named(client, kind).await else { return false };
    if served.group.ends_with(".open-cluster-management.io") {
        return false;
    }
    matches!(served.objects(client).get(&key_for(&served, key)).await, Ok(Some(_)))
}

/// Drops the namespace for a cluster-scoped kind.
fn key_for(served: &Served, key: &Key) -> Key {
    if served.is_namespaced { key.clone() } else { Key::global(&key.name) }
}

fn describe(title: &str, Propagation { binding, notes, clusters, .. }: &Propagation) -> String {
    let headline = match binding {
        Some(binding) => format!(
            "{title} goes to {} of {} cluster(s), by the binding {binding}.",
            clusters.iter().filter(|cluster| cluster.has_it).count(),
            clusters.len()
        ),
        None => format!("{title} is not propagated."),
    };
    let mut lines = vec![one_line(&headline)];
    lines.extend(notes.iter().map(|note| one_line(note)));
    if !clusters.is_empty() {
        let header = ["CLUSTER", "REPLICAS", "APPLIED", "HEALTH", "OVERRIDES", "REASON"];
        lines.push(format!("\n{}", table(&header, clusters.iter().map(row))));
    }
    lines.join("\n")
}

fn row(cluster: &Destination) -> Vec<String> {
    let if_present =
        |text: String| if cluster.has_it && !text.is_empty() { text } else { "-".into() };
    vec![
        cluster.name.clone(),
        if_present(cluster.replicas.map_or("all".into(), |count| count.to_string())),
        if_present(cluster.applied.to_string()),
        if_present(format!("{:?}", cluster.health)),
        if_present(cluster.overrides.join(", ")),
        cluster.whole_reason(),
    ]
}
