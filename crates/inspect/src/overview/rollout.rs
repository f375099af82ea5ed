//! Rollouts by group, and Placements.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;
use towline_api::{
    placement::{HELD, MISCONFIGURED, SATISFIED},
    replica_set::{ManifestWorkReplicaSet, Phase, ROLLOUT},
};
use towline_control::Key;

use super::{Cluster, Facts, Tally, Tone, WorkState, tally};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub namespace: String,
    pub name: String,
    /// Nothing until the hub has seen the present spec.
    pub phase: Option<Phase>,
    pub since: Option<Timestamp>,
    /// The hub's reasons for a halt or a failure.
    pub causes: Vec<String>,
    pub clusters: Tally<WorkState>,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub placement: String,
    pub index: i32,
    pub name: String,
    pub clusters: BTreeMap<String, WorkState>,
}

impl Rollout {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// It is complete, by the word of some clusters that no longer report.
    pub fn is_stale(&self) -> bool {
        self.phase == Some(Phase::Complete) && self.clusters.contains_key(&WorkState::Stale)
    }

    pub fn word(&self) -> String {
        match self.phase {
            None => "Unseen".into(),
            _ if self.is_stale() => "Stale".into(),
            Some(phase) => format!("{phase:?}"),
        }
    }

    pub fn tone(&self) -> Tone {
        match self.phase {
            Some(Phase::Stopped | Phase::Invalid) => Tone::Bad,
            Some(Phase::Incomplete | Phase::Waiting) => Tone::Warning,
            Some(Phase::Paused) => Tone::Quiet,
            Some(Phase::Progressing) | None => Tone::Busy,
            _ if self.is_stale() => Tone::Warning,
            Some(Phase::Complete) => Tone::Good,
        }
    }
}

pub(super) fn rollouts(facts: &Facts, clusters: &[Cluster]) -> Vec<Rollout> {
    let mut states = HashMap::new();
    for cluster in clusters {
        for work in cluster.works.iter().filter(|work| work.reported.state != WorkState::Deleting) {
            states.extend(
                work.reported
                    .rollout
                    .iter()
                    .map(|(owner, template)| ((owner, &**template, &*cluster.name), work.state)),
            );
        }
    }
    let one = |replica_set: &ManifestWorkReplicaSet| {
        let (key, template) = (Key::of(replica_set), towline_hub::template_digest(replica_set));
        let groups = groups(facts, replica_set, |cluster| {
            states.get(&(&key, &*template, cluster)).copied().unwrap_or(WorkState::Waiting)
        });
        let said = replica_set.status.as_ref().and_then(|status| status.conditions.get(ROLLOUT));
        let said = said.filter(|said| said.observed_generation == replica_set.metadata.generation);
        // The others are counts, which are shown by group.
        let lines = said.into_iter().flat_map(|said| said.message.lines());
        let causes = lines.filter(|line| !line.starts_with("Clusters: ") && !line.starts_with(' '));
        Rollout {
            phase: said.and_then(|said| serde_json::from_value(json!(said.reason)).ok()),
            since: said.and_then(|said| said.last_transition_time.timestamp()),
            causes: causes.map(str::to_owned).collect(),
            clusters: tally(groups.iter().flat_map(|group| group.clusters.values().copied())),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            groups,
        }
    };
    let mut all: Vec<_> = facts.rollouts.iter().map(|replica_set| one(replica_set)).collect();
    all.sort_by_key(Rollout::tone);
    all
}

/// A cluster that several Placements select goes by the first.
fn groups(
    facts: &Facts,
    replica_set: &ManifestWorkReplicaSet,
    state_of: impl Fn(&str) -> WorkState,
) -> Vec<Group> {
    let (mut all, mut taken) = (Vec::new(), HashSet::new());
    for reference in &replica_set.spec.placement_refs {
        let placement = Key::new(&Key::of(replica_set).namespace, &reference.name);
        let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
        for page in facts.pages.get(&placement).into_iter().flatten() {
            for cluster in page.clusters().filter(|cluster| taken.insert(*cluster)) {
                groups
                    .entry(page.group())
                    .or_default()
                    .insert(cluster.to_owned(), state_of(cluster));
            }
        }
        all.extend(groups.into_iter().map(|((index, name), clusters)| Group {
            placement: reference.name.clone(),
            name: name.to_owned(),
            index,
            clusters,
        }));
    }
    all
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub namespace: String,
    pub name: String,
    pub selected: i32,
    pub state: &'static str,
    #[serde(skip)]
    pub tone: Tone,
    pub since: Option<Timestamp>,
    pub note: String,
}

impl Placement {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

pub(super) fn placements(facts: &Facts) -> Vec<Placement> {
    let one = |placement: &towline_api::placement::Placement| {
        let status = placement.status.clone().unwrap_or_default();
        let cases = [
            (MISCONFIGURED, true, "Misconfigured", Tone::Bad),
            (HELD, true, "Held", Tone::Warning),
            (SATISFIED, false, "Unsatisfied", Tone::Warning),
            (SATISFIED, true, "Satisfied", Tone::Good),
        ];
        let found =
            cases.into_iter().find(|case| status.conditions.status(case.0) == Some(case.1.into()));
        let (type_, _, state, tone) = found.unwrap_or(("", false, "Undecided", Tone::Busy));
        let condition = status.conditions.get(type_);
        Placement {
            namespace: placement.namespace().unwrap_or_default(),
            name: placement.name_any(),
            selected: status.number_of_selected_clusters,
            since: condition.and_then(|condition| condition.last_transition_time.timestamp()),
            note: condition
                .filter(|_| tone != Tone::Good)
                .map(|condition| condition.message.clone())
                .unwrap_or_default(),
            state,
            tone,
        }
    };
    let mut all: Vec<_> = facts.placements.iter().map(|placement| one(placement)).collect();
    all.sort_by_key(|placement| placement.tone);
    all
}
