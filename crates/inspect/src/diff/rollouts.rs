//! What a proposal does to Placements' choices, and so to the works of replica sets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
};
use towline_control::{Failure, Key, Kind};
use towline_hub::{ExplainError, Forecast, PlacementFacts, Proposal, Shift};

use super::Reselection;

type Clusters = BTreeSet<String>;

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
        let (facts, all) = (
            PlacementFacts::read(client, namespace, proposal).await?,
            list::<Placement>(client, proposal, namespace).await?,
        );
        let mut chosen = BTreeMap::new();
        for (key, placement) in &all {
            let is_affected = is_fleet_changed
                || placements.contains(key)
                || bindings.iter().any(|binding| binding.namespace == key.namespace);
            let before = facts.decided(key);
            let after = match is_affected && !placement.is_scheduled_by_others() {
                true => choose(&facts, placement, forecast).await?.unwrap_or(before.clone()),
                false => before.clone(),
            };
            let (gains, loses) = (
                after.difference(&before).cloned().collect(),
                before.difference(&after).cloned().collect(),
            );
            reselections.extend((before != after).then(|| Reselection {
                placement: key.to_string(),
                gains,
                loses,
            }));
            chosen.insert(key.clone(), after);
        }
        let stored =
            list::<ManifestWorkReplicaSet>(client, &Proposal::default(), namespace).await?;
        for (key, replica_set) in
            list::<ManifestWorkReplicaSet>(client, proposal, namespace).await?
        {
            shift(
                &key,
                stored.get(&key),
                &replica_set,
                |key| facts.decided(key),
                &chosen,
                forecast,
            );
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

fn shift(
    key: &Key,
    stored: Option<&ManifestWorkReplicaSet>,
    proposed: &ManifestWorkReplicaSet,
    decided: impl Fn(&Key) -> Clusters,
    chosen: &BTreeMap<Key, Clusters>,
    forecast: &mut Forecast,
) {
    let placements = |replica_set: &ManifestWorkReplicaSet| -> Vec<_> {
        replica_set
            .spec
            .placement_refs
            .iter()
            .map(|reference| Key::new(&key.namespace, &reference.name))
            .collect()
    };
    let template = |replica_set: &ManifestWorkReplicaSet| {
        Arc::new(replica_set.spec.manifest_work_template.clone())
    };
    if let Some(missing) =
        placements(proposed).iter().find(|placement| !chosen.contains_key(placement))
    {
        let is_news = stored.is_none_or(|stored| stored.spec != proposed.spec);
        forecast.notes.extend(is_news.then(|| {
            format!(
                "Rollout {key} changes no cluster while Placement {} does not exist.",
                missing.name
            )
        }));
        return;
    }
    let before: Clusters =
        stored.into_iter().flat_map(placements).flat_map(|key| decided(&key)).collect();
    let after: Clusters =
        placements(proposed).iter().filter_map(|key| chosen.get(key)).flatten().cloned().collect();
    let (old, new) = (stored.map(template), template(proposed));
    if after.is_empty() && old.as_ref() != Some(&new) {
        forecast.notes.insert(format!("The Placements of rollout {key} select no cluster."));
    }
    forecast.shifts.extend(before.union(&after).map(|cluster| Shift {
        cluster: cluster.clone(),
        before: old.clone().filter(|_| before.contains(cluster)),
        after: after.contains(cluster).then(|| new.clone()),
    }));
}
