use std::{collections::BTreeSet, sync::Arc};

use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    application::Bundle,
    cluster::ManagedCluster,
    work::{ManifestWork, ManifestWorkSpec},
};
use towline_control::{
    Failure, Key, Kind, Objects, Step,
    discovery::{self, Served},
    json,
};
use towline_hub::{Forecast, Proposal, WorkChange};

use super::{
    changes,
    edit::{self, Edit},
    manifests,
    report::{Difference, HubChange, Review},
    rollouts, size, text,
    unknown_fields::{self, UnknownField},
};

/// How kubectl will apply the objects, which decides how large they may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Apply {
    ClientSide,
    ServerSide,
}

/// `namespace` is used for objects that need one and name none.
pub async fn of(
    client: &Client,
    objects: Vec<Value>,
    namespace: &str,
) -> Result<Difference, Failure> {
    Ok(review(client, objects, namespace, Apply::ClientSide).await?.difference)
}

/// The same as [`of`], but it also returns the findings as separate values.
pub async fn review(
    client: &Client,
    objects: Vec<Value>,
    namespace: &str,
    apply: Apply,
) -> Result<Review, Failure> {
    let mut notes = BTreeSet::new();
    // A Bundle does nothing by itself. Its manifests are shown for the clusters that would get them.
    let (mut bundles, objects): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|it| Kind::of::<Bundle>().is_that_of(it));
    for bundle in &mut bundles {
        json::map_at(bundle, &["metadata"]).entry("namespace").or_insert(namespace.into());
    }
    let mut edits = edit::dry_run_all(client, objects, namespace, &mut notes).await?;
    let mut problems = BTreeSet::new();
    if apply == Apply::ClientSide {
        problems.extend(edits.iter().filter_map(|edit| size::refusal(&edit.given, &edit.proposed)));
    }
    notes.extend(edits.iter().filter_map(|edit| size::etcd_note(&edit.given)));
    let given: Vec<_> = edits.iter().map(|edit| &edit.given).collect();
    let unknown_fields = unknown_fields::find(client, &given).await.unwrap_or_else(|failure| {
        notes.insert(format!("The manifests' fields are not checked: {failure}"));
        Vec::new()
    });
    edits.retain(Edit::changes_something);
    let mut difference = compare(client, &edits, bundles, &mut problems).await?;
    difference.notes.extend(notes);
    difference.notes.extend(problems.iter().cloned());
    difference.notes.extend(unknown_fields.iter().map(UnknownField::to_string));
    Ok(Review { difference, problems, unknown_fields })
}

async fn compare(
    client: &Client,
    edits: &[Edit],
    bundles: Vec<Value>,
    problems: &mut BTreeSet<String>,
) -> Result<Difference, Failure> {
    let proposal =
        Proposal(edits.iter().map(|edit| edit.proposed.clone()).chain(bundles).collect());
    let mut forecast = forecast_works(client, edits, &proposal).await;
    let placements = rollouts::forecast(client, &proposal, &mut forecast).await?;
    let propagated = towline_hub::preview_propagation(client, &proposal).await?;
    forecast.shifts.extend(propagated.shifts);
    forecast.notes.extend(propagated.notes);
    let kinds = served_kinds(client, &forecast.shifts).await?;
    Ok(Difference {
        hub: edits.iter().map(hub_change).collect(),
        placements,
        clusters: changes::of(&forecast.shifts, &kinds, &mut forecast.notes, problems),
        notes: forecast.notes,
    })
}

/// Covers the ManifestWorks that are themselves among the edits.
async fn forecast_works(client: &Client, edits: &[Edit], proposal: &Proposal) -> Forecast {
    let proposed_clusters: BTreeSet<_> =
        proposal.of_kind(&Kind::of::<ManagedCluster>()).map(|it| Key::of_json(it).name).collect();
    let spec = |work: &Value| ManifestWorkSpec::deserialize(&work["spec"]).ok().map(Arc::new);
    let mut forecast = Forecast::default();
    for edit in edits.iter().filter(|edit| Kind::of::<ManifestWork>().is_that_of(&edit.proposed)) {
        let cluster = Key::of_json(&edit.proposed).namespace;
        if !proposed_clusters.contains(&cluster) && is_cluster_absent(client, &cluster).await {
            let work = text::title(&edit.proposed);
            forecast
                .notes
                .insert(format!("{work} goes nowhere, since no cluster is named {cluster}."));
            continue;
        }
        let before = edit.stored.as_ref().and_then(spec);
        forecast.shifts.push(WorkChange { cluster, before, after: spec(&edit.proposed) });
    }
    forecast
}

/// A work's author may have no right to read clusters, so an error does not count as absence.
async fn is_cluster_absent(client: &Client, name: &str) -> bool {
    matches!(Objects::of::<ManagedCluster>(client).get(&Key::global(name)).await, Ok(None))
}

/// The kinds that the hub serves in the API groups of the works' manifests.
async fn served_kinds(client: &Client, works: &[WorkChange]) -> Result<Vec<Served>, Failure> {
    let groups = manifests::api_groups(works);
    let groups = groups.iter().map(String::as_str).collect();
    let served = discovery::of_groups(client, &groups).await.step("look up the hub's kinds")?;
    Ok(served.into_values().flatten().flatten().collect())
}

fn hub_change(edit: &Edit) -> HubChange {
    let diff = match &edit.stored {
        Some(stored) => {
            text::diff(&edit::without_manifests(stored), &edit::without_manifests(&edit.proposed))
        }
        None => String::new(),
    };
    HubChange { object: text::title(&edit.proposed), is_new: edit.stored.is_none(), diff }
}
