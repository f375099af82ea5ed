//! What applying some objects to the hub would do to the clusters. The hub's server checks them in
//! a dry run, and the controllers' own decisions do the rest.
//!
//! ```text
//! objects ─► edits ─► works, rollouts, propagation ─► shifts of works ─► changes of objects
//! ```

mod changes;
mod edit;
mod rollouts;
mod size;
mod text;
mod unknown_fields;

use std::{collections::BTreeSet, sync::Arc};

use kube::Client;
use serde::Serialize;
use serde_json::Value;
use towline_api::{cluster::ManagedCluster, work::ManifestWork};
use towline_control::{Failure, Key, Kind, Objects, Step, discovery};
use towline_hub::{Forecast, Proposal, Shift};

pub use self::{
    changes::{Action, Change},
    unknown_fields::UnknownField,
};

/// A difference, with what is wrong with the objects. Its notes hold those findings too, as sentences.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Review {
    #[serde(flatten)]
    pub difference: Difference,
    /// Sentences on what the hub or the clusters would refuse.
    pub problems: BTreeSet<String>,
    /// These are no problems, since a cluster that is newer than the hub may know them.
    pub unknown_fields: Vec<UnknownField>,
}

/// How kubectl will apply the objects, which decides how large they may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Apply {
    ClientSide,
    ServerSide,
}

#[derive(Serialize)]
pub struct Difference {
    /// The objects on the hub itself that would be made or changed.
    pub hub: Vec<HubChange>,
    pub placements: Vec<Reselection>,
    /// Removals first.
    pub clusters: Vec<Change>,
    pub notes: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HubChange {
    pub object: String,
    pub is_new: bool,
    /// Without manifests, which are shown by cluster.
    pub diff: String,
}

#[derive(Serialize)]
pub struct Reselection {
    pub placement: String,
    pub gains: Vec<String>,
    pub loses: Vec<String>,
}

impl Difference {
    pub fn is_empty(&self) -> bool {
        self.hub.is_empty() && self.clusters.is_empty() && self.placements.is_empty()
    }
}

/// `namespace` is for objects that need one and name none.
pub async fn of(
    client: &Client,
    objects: Vec<Value>,
    namespace: &str,
) -> Result<Difference, Failure> {
    Ok(review(client, objects, namespace, Apply::ClientSide).await?.difference)
}

/// The same as [`of`], with the findings set apart.
pub async fn review(
    client: &Client,
    objects: Vec<Value>,
    namespace: &str,
    apply: Apply,
) -> Result<Review, Failure> {
    let mut notes = BTreeSet::new();
    let mut edits = edit::rehearse(client, objects, namespace, &mut notes).await?;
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
    edits.retain(edit::Edit::changes_something);
    let mut difference = compare(client, &edits, &mut problems).await?;
    difference.notes.extend(notes);
    difference.notes.extend(problems.iter().cloned());
    difference.notes.extend(unknown_fields.iter().map(UnknownField::to_string));
    Ok(Review { difference, problems, unknown_fields })
}

async fn compare(
    client: &Client,
    edits: &[edit::Edit],
    problems: &mut BTreeSet<String>,
) -> Result<Difference, Failure> {
    let mut forecast = Forecast::default();
    let proposal = Proposal(edits.iter().map(|edit| edit.proposed.clone()).collect());
    for edit in edits.iter().filter(|edit| Kind::of::<ManifestWork>().is_that_of(&edit.proposed)) {
        let spec = |work: &Value| serde_json::from_value(work["spec"].clone()).ok().map(Arc::new);
        let (cluster, before) =
            (Key::of_json(&edit.proposed).namespace, edit.stored.as_ref().and_then(spec));
        let is_named = |other: &Value| Key::of_json(other).name == cluster;
        if !proposal.of_kind(&Kind::of::<ManagedCluster>()).any(is_named)
            && let Ok(None) =
                Objects::of::<ManagedCluster>(client).get(&Key::global(&cluster)).await
        {
            forecast.notes.insert(format!(
                "{} goes nowhere, since no cluster is named {cluster}.",
                text::title(&edit.proposed)
            ));
            continue;
        }
        forecast.shifts.push(Shift { cluster, before, after: spec(&edit.proposed) });
    }
    let placements = rollouts::foresee(client, &proposal, &mut forecast).await?;
    let propagated = towline_hub::preview_propagation(client, &proposal).await?;
    forecast.shifts.extend(propagated.shifts);
    forecast.notes.extend(propagated.notes);
    let groups = changes::groups(&forecast.shifts);
    let served = discovery::of_groups(client, &groups.iter().map(String::as_str).collect()).await;
    let kinds: Vec<_> =
        served.step("look up the hub's kinds")?.into_values().flatten().flatten().collect();
    let hub_change = |edit: &edit::Edit| HubChange {
        object: text::title(&edit.proposed),
        is_new: edit.stored.is_none(),
        diff: edit
            .stored
            .as_ref()
            .map(|stored| {
                text::diff(
                    &edit::without_manifests(stored),
                    &edit::without_manifests(&edit.proposed),
                )
            })
            .unwrap_or_default(),
    };
    Ok(Difference {
        hub: edits.iter().map(hub_change).collect(),
        placements,
        clusters: changes::of(&forecast.shifts, &kinds, &mut forecast.notes, problems),
        notes: forecast.notes,
    })
}
