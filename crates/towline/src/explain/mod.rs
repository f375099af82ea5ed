mod fleet;
mod template;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use kube::{Client, Resource};
use serde_json::{Value, json};
use towline_api::{cluster_set::ManagedClusterSetBinding, placement::Placement};
use towline_connect::Access;
use towline_control::{Key, Objects, Step, json};
use towline_hub::{Explanation, Proposal, Reasons};

use crate::{
    documents, flags,
    get::Kind,
    output::{note, one_line, say, table},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A cluster, a rollout, a Placement or a propagated object, as `KIND NAME` or `KIND/NAME`
    #[arg(value_name = "KIND NAME", num_args = 0..=2, required_unless_present = "filename")]
    what: Vec<String>,
    /// Preview the Placements in a file, and change nothing. `-` is standard input
    #[arg(long, short, value_name = "FILE")]
    filename: Option<PathBuf>,
    #[command(flatten)]
    namespace: flags::Namespace,
    /// A table, or a JSON list with an entry for each object
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<()> {
        let (client, namespace, what) =
            (&access.link().client(), self.namespace.or_that_of(access), self.what.join("/"));
        let (kind, name) = what.split_once('/').unwrap_or((&what, ""));
        if !what.is_empty() && kind.to_lowercase().trim_end_matches('s') != "placement" {
            ensure!(self.filename.is_none(), "-f previews only Placements");
            let own = Kind::named(kind).ok();
            let key = Key::new(namespace, name);
            return match own.as_ref().map(|own| &*own.word) {
                // Argo's Rollouts and Cluster API's Clusters can be propagated.
                Some(_) if template::exists(client, kind, &key).await => {
                    template::run(client, (kind, name), namespace, self.output).await
                }
                Some("clusters") => fleet::cluster(client, name, self.output).await,
                Some("rollouts") => fleet::rollout(client, &key, self.output).await,
                Some("works") => {
                    bail!("a cluster's works are explained with it: towline explain cluster NAME")
                }
                _ => template::run(client, (kind, name), namespace, self.output).await,
            };
        }
        let objects =
            self.filename.as_deref().map(documents::read).transpose()?.unwrap_or_default();
        let mut bindings = Proposal(
            objects
                .iter()
                .filter(|object| object["kind"] == "ManagedClusterSetBinding")
                .cloned()
                .collect(),
        );
        for binding in &mut bindings.0 {
            json::map_at(binding, &[])
                .insert("apiVersion".into(), ManagedClusterSetBinding::api_version(&()).into());
            json::map_at(binding, &["metadata"]).entry("namespace").or_insert(namespace.into());
        }
        let placements = match &self.filename {
            Some(path) => previewed(client, objects, namespace, name)
                .await
                .with_context(|| path.display().to_string())?,
            None if name.is_empty() => bail!("name the placement, or pass -f"),
            None => vec![stored(client, &Key::new(namespace, name)).await?.with_context(|| {
                format!("there is no Placement {name} in namespace {namespace}")
            })?],
        };
        let mut printed = Vec::new();
        for placement in &placements {
            let key = Key::of(placement);
            let explanation = towline_hub::explain(client, placement, &bindings)
                .await
                .with_context(|| format!("Placement {key}"))?;
            if placement.is_scheduled_by_others() {
                note(&format!(
                    "Placement {key} is annotated for another scheduler. This is what Towline's would choose."
                ));
            }
            printed.push((key, explanation));
        }
        match self.output {
            Format::Table => say!(
                "{}",
                printed
                    .iter()
                    .map(|(key, explanation)| describe(key, explanation))
                    .collect::<Vec<_>>()
                    .join("\n\n")
            ),
            Format::Json => {
                let entry = |(key, explanation): &(Key, Explanation)| json!({ "namespace": key.namespace, "name": key.name, "explanation": explanation });
                say!("{:#}", printed.iter().map(entry).collect::<Value>())
            }
        }
    }
}

async fn stored(client: &Client, key: &Key) -> Result<Option<Placement>> {
    match Objects::of::<Placement>(client).get_as(key).await {
        Err(error) if error.is_not_found() => {
            bail!("this cluster is not a hub: it serves no placements")
        }
        found => Ok(found.step(format_args!("read Placement {key}"))?),
    }
}

/// The file's Placements, or the one with this name, each with the status of its stored namesake.
async fn previewed(
    client: &Client,
    objects: Vec<Value>,
    namespace: &str,
    name: &str,
) -> Result<Vec<Placement>> {
    let mut placements = Vec::new();
    for mut object in objects.into_iter().filter(|object| {
        object["kind"] == "Placement" && ["", json::metadata(object, "name")].contains(&name)
    }) {
        json::map_at(&mut object, &["metadata"]).entry("namespace").or_insert(namespace.into());
        let (key, spec) =
            (Key::of_json(&object), Value::Object(json::map_at(&mut object, &["spec"]).clone()));
        ensure!(!key.name.is_empty(), "a Placement has no metadata.name");
        let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(field) = fields.find(|field| {
            !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str())
        }) {
            bail!("Placement {key} has no field {field}");
        }
        let mut unknown = Vec::new();
        let mut track = serde_path_to_error::Track::new();
        let read = serde_ignored::deserialize(
            serde_path_to_error::Deserializer::new(json::without_nulls(spec), &mut track),
            |path| unknown.push(path.to_string()),
        );
        let spec = read.with_context(|| format!("Placement {key}: spec.{}", track.path()))?;
        ensure!(
            unknown.is_empty(),
            "Placement {key} has no field spec.{}",
            unknown.join(", spec.")
        );
        placements.push(Placement {
            metadata: key.metadata(),
            spec,
            status: stored(client, &key).await?.and_then(|stored| stored.status),
        });
    }
    ensure!(!placements.is_empty(), "it holds no such Placement");
    Ok(placements)
}

fn describe(key: &Key, explanation: &Explanation) -> String {
    let Explanation { bound_sets, prioritizers, clusters } = explanation;
    let sets = match bound_sets.join(", ").as_str() {
        "" => format!("No cluster set is bound to namespace {}.", key.namespace),
        sets => format!("Bound sets: {sets}."),
    };
    let selected = clusters.iter().filter(|cluster| cluster.selected).count();
    let headline = one_line(&format!(
        "Placement {key} selects {selected} of {} cluster(s). {sets}",
        clusters.len()
    ));
    let weighted: Vec<_> =
        prioritizers.iter().map(|(name, weight)| one_line(&format!("{name}×{weight}"))).collect();
    let header: Vec<_> = ["CLUSTER", "SELECTED", "GROUP", "TOTAL"]
        .into_iter()
        .chain(weighted.iter().map(String::as_str))
        .chain(["REASON"])
        .collect();
    let row = |cluster: &Reasons| {
        let selected = match (cluster.selected, cluster.was_selected) {
            (true, true) => "yes",
            (true, false) => "yes (new)",
            (false, true) => "no (leaves)",
            (false, false) => "no",
        };
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        let group = cluster
            .group_index
            .map(|index| format!("{index} {}", cluster.group_name).trim().to_owned());
        let scores = (0..weighted.len())
            .map(|column| or_dash(cluster.scores.get(column).map(i64::to_string)));
        let first = [
            cluster.name.clone(),
            selected.into(),
            or_dash(group),
            or_dash(cluster.total.map(|total| total.to_string())),
        ];
        first.into_iter().chain(scores).chain([cluster.reason.clone()]).collect()
    };
    if clusters.is_empty() {
        headline
    } else {
        format!("{headline}\n{}", table(&header, clusters.iter().map(row)))
    }
}
