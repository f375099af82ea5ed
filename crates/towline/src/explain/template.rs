//! `explain KIND/NAME`, for an object that policies propagate.

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use serde_json::json;
use towline_control::{Key, Step, discovery};
use towline_hub::{Destination, Propagation};

use super::Format;
use crate::output::{one_line, say, table};

pub(super) async fn run(
    client: &Client,
    (kind, name): (&str, &str),
    namespace: &str,
    format: Format,
) -> Result<()> {
    let served = discovery::named(client, kind)
        .await
        .step("list the hub's kinds")?
        .with_context(|| format!("the hub has no kind {kind:?}"))?;
    ensure!(!name.is_empty(), "name the {}", served.kind);
    let key = Key::new(if served.is_namespaced { namespace } else { "" }, name);
    let object =
        served.objects(client).get(&key).await.step(format_args!("read {} {key}", served.kind))?;
    let propagation = match towline_hub::explain_template(
        client,
        &object.with_context(|| format!("there is no {} {key}", served.kind))?,
    )
    .await
    {
        Err(failure) if failure.cause.is_not_found() => bail!(
            "this cluster is not a hub that propagates; `towline init --propagation` makes it one"
        ),
        explained => explained?,
    };
    match format {
        Format::Json => say!(
            "{:#}",
            json!([{ "kind": served.kind, "namespace": key.namespace, "name": key.name, "explanation": propagation }])
        ),
        Format::Table => say!("{}", describe(&format!("{} {key}", served.kind), &propagation)),
    }
}

/// Whether the hub has such an object, of a kind that is not the fleet's own.
pub(super) async fn exists(client: &Client, kind: &str, key: &Key) -> bool {
    let Ok(Some(served)) = discovery::named(client, kind).await else { return false };
    if served.group.ends_with(".open-cluster-management.io") {
        return false;
    }
    let key = Key::new(if served.is_namespaced { &key.namespace } else { "" }, &key.name);
    matches!(served.objects(client).get(&key).await, Ok(Some(_)))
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
    let row = |cluster: &Destination| {
        let if_there =
            |text: String| if cluster.has_it && !text.is_empty() { text } else { "-".into() };
        vec![
            cluster.name.clone(),
            if_there(cluster.replicas.map_or("all".into(), |count| count.to_string())),
            if_there(cluster.applied.to_string()),
            if_there(format!("{:?}", cluster.health)),
            if_there(cluster.overrides.join(", ")),
            if cluster.trouble.is_empty() {
                cluster.reason.clone()
            } else {
                format!("{}. {}", cluster.reason.trim_end_matches('.'), cluster.trouble)
            },
        ]
    };
    let rows = (!clusters.is_empty()).then(|| {
        format!(
            "\n{}",
            table(
                &["CLUSTER", "REPLICAS", "APPLIED", "HEALTH", "OVERRIDES", "REASON"],
                clusters.iter().map(row)
            )
        )
    });
    [&headline]
        .into_iter()
        .chain(notes)
        .map(|line| one_line(line))
        .chain(rows)
        .collect::<Vec<_>>()
        .join("\n")
}
