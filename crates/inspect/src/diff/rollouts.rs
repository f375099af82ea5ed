//! What a proposal does to Placements' choices, and so to the works of replica sets.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    placement::Placement,
    replica_set::{ManifestWorkReplicaSet, REPLICA_SET_LABEL},
    work::{ManifestWork, ManifestWorkSpec},
};
use towline_control::{Failure, Key, Kind, Objects, Scope, Step, json};
use towline_hub::{ExplainError, Forecast, PlacementFacts, Proposal, Shift};
use towline_schedule::rollout::Pace;

use super::Reselection;

type Clusters = BTreeSet<String>;

/// A Placement, with its clusters as they are and as they would be.
struct Choice {
    placement: Placement,
    is_affected: bool,
    before: Clusters,
    after: Clusters,
}

async fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(
    client: &Client,
    proposal: &Proposal,
    namespace: &str,
) -> Result<BTreeMap<Key, K>, Failure> {
    let all = proposal.list(client, &Kind::of::<K>(), namespace).await?;
    let read = |(key, object)| match serde_json::from_value(object) {
        Ok(typed) => Ok((key, typed)),
        Err(error) => Err(Failure::new(&format!("read {} {key}", K::kind(&())), error)),
    };
    all.into_iter().map(read).collect()
}

pub(super) async fn foresee(
    client: &Client,
    proposal: &Proposal,
    forecast: &mut Forecast,
) -> Result<Vec<Reselection>, Failure> {
    let keys = |kind: Kind| proposal.of_kind(&kind).map(Key::of_json).collect::<BTreeSet<_>>();
    let (placements, replica_sets, bindings) = (
        keys(Kind::of::<Placement>()),
        keys(Kind::of::<ManifestWorkReplicaSet>()),
        keys(Kind::of::<ManagedClusterSetBinding>()),
    );
    let is_fleet_changed =
        proposal.touches::<ManagedCluster>() || proposal.touches::<ManagedClusterSet>();
    let mut namespaces: BTreeSet<_> = placements
        .iter()
        .chain(&replica_sets)
        .chain(&bindings)
        .map(|key| &*key.namespace)
        .collect();
    if is_fleet_changed {
        namespaces = BTreeSet::from([""]);
    }
    let mut reselections = Vec::new();
    for namespace in namespaces {
        let mut facts = PlacementFacts::read(client, namespace, proposal).await?;
        let mut choices = BTreeMap::new();
        for (key, placement) in list::<Placement>(client, proposal, namespace).await? {
            let is_affected = is_fleet_changed
                || placements.contains(&key)
                || bindings.iter().any(|binding| binding.namespace == key.namespace);
            let before = facts.decided(&key);
            let after = match is_affected && !placement.is_scheduled_by_others() {
                true => choose(&facts, &placement, forecast).await?.unwrap_or(before.clone()),
                false => before.clone(),
            };
            facts.assume(&key, &after);
            reselections.extend((before != after).then(|| Reselection {
                placement: key.to_string(),
                gains: after.difference(&before).cloned().collect(),
                loses: before.difference(&after).cloned().collect(),
            }));
            choices.insert(key, Choice { placement, is_affected, before, after });
        }
        let stored =
            list::<ManifestWorkReplicaSet>(client, &Proposal::default(), namespace).await?;
        for (key, proposed) in list::<ManifestWorkReplicaSet>(client, proposal, namespace).await? {
            let mut own = placements_of(&proposed).filter_map(|key| choices.get(&key));
            let stored = stored.get(&key);
            if stored.is_some_and(|stored| stored.spec == proposed.spec)
                && !own.any(|choice| choice.is_affected)
            {
                continue;
            }
            match standstill(&proposed, &choices) {
                Some(why) => {
                    _ = forecast
                        .notes
                        .insert(format!("Rollout {key} changes no cluster, since {why}."))
                }
                None => shift(stored, &proposed, works(client, &key).await?, &choices, forecast),
            }
        }
    }
    Ok(reselections)
}

async fn choose(
    facts: &PlacementFacts,
    placement: &Placement,
    forecast: &mut Forecast,
) -> Result<Option<Clusters>, Failure> {
    match facts.explain(placement).await {
        Ok(explanation) => Ok(Some(
            explanation
                .clusters
                .into_iter()
                .filter(|cluster| cluster.selected)
                .map(|cluster| cluster.name)
                .collect(),
        )),
        Err(ExplainError::Request(failure)) => Err(failure),
        Err(misconfigured) => {
            forecast.notes.insert(format!("Placement {}: {misconfigured}", Key::of(placement)));
            Ok(None)
        }
    }
}

fn placements_of(replica_set: &ManifestWorkReplicaSet) -> impl Iterator<Item = Key> {
    let namespace = Key::of(replica_set).namespace;
    let references = replica_set.spec.placement_refs.iter();
    references.map(move |reference| Key::new(&namespace, &reference.name))
}

/// Why the hub would write and delete none of its works.
fn standstill(
    replica_set: &ManifestWorkReplicaSet,
    choices: &BTreeMap<Key, Choice>,
) -> Option<String> {
    placements_of(replica_set).zip(&replica_set.spec.placement_refs).find_map(|(key, reference)| {
        let Some(Choice { placement, .. }) = choices.get(&key) else {
            return Some(format!("Placement {} does not exist", key.name));
        };
        let pace = match Pace::new(&reference.rollout_strategy) {
            Ok(pace) => pace,
            Err(problem) => return Some(format!("its rolloutStrategy has a mistake: {problem}")),
        };
        let groups = &placement.spec.decision_strategy.group_strategy.decision_groups;
        let unknown = pace.mandatory_names().find(|name| {
            !placement.is_scheduled_by_others()
                && groups.iter().all(|group| group.group_name != *name)
        });
        unknown.map(|name| format!("Placement {} has no decision group {name:?}", key.name))
    })
}

/// What each cluster really has, which in a halted rollout is not the stored template.
async fn works(
    client: &Client,
    replica_set: &Key,
) -> Result<BTreeMap<String, Arc<ManifestWorkSpec>>, Failure> {
    let (mut specs, mut all) = (HashMap::new(), BTreeMap::new());
    let keep = |work: Value| {
        let spec: &Option<Arc<_>> = specs
            .entry(json::digest(&work["spec"]))
            .or_insert_with(|| serde_json::from_value(work["spec"].clone()).ok());
        let spec = spec.clone().filter(|_| !json::is_terminating(&work));
        all.extend(spec.map(|spec| (Key::of_json(&work).namespace, spec)));
    };
    let label = format!("{REPLICA_SET_LABEL}={}.{}", replica_set.namespace, replica_set.name);
    match Objects::of::<ManifestWork>(client).list(&Scope::labels(label), keep).await {
        // A name that is too long for a label has no works.
        Err(error) if error.code() == Some(400) => {}
        listed => _ = listed.step("list works")?,
    }
    Ok(all)
}

fn shift(
    stored: Option<&ManifestWorkReplicaSet>,
    proposed: &ManifestWorkReplicaSet,
    works: BTreeMap<String, Arc<ManifestWorkSpec>>,
    choices: &BTreeMap<Key, Choice>,
    forecast: &mut Forecast,
) {
    let clusters = |replica_set, side: fn(&Choice) -> &Clusters| -> Clusters {
        placements_of(replica_set)
            .filter_map(|key| choices.get(&key))
            .flat_map(side)
            .cloned()
            .collect()
    };
    let before = stored.map(|stored| clusters(stored, |choice| &choice.before)).unwrap_or_default();
    let after = clusters(proposed, |choice| &choice.after);
    let template = Arc::new(proposed.spec.manifest_work_template.clone());
    if after.is_empty() {
        forecast
            .notes
            .insert(format!("The Placements of rollout {} select no cluster.", Key::of(proposed)));
    }
    // Steps that a rollout has yet to take are not this edit's doing.
    let is_same = stored.is_some_and(|stored| stored.spec == proposed.spec);
    let is_untouched =
        |cluster: &&String| is_same && before.contains(*cluster) && after.contains(*cluster);
    let all: BTreeSet<_> =
        works.keys().chain(&after).filter(|cluster| !is_untouched(cluster)).collect();
    forecast.shifts.extend(all.into_iter().map(|cluster| Shift {
        cluster: cluster.clone(),
        before: works.get(cluster).cloned(),
        after: after.contains(cluster).then(|| template.clone()),
    }));
}
