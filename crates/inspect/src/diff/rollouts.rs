//! Predicts what a proposal does to Placements' decisions, and so to the works of rollouts.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kube::{Client, Resource};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    overrides::OverridePolicy,
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
    work::ManifestWorkSpec,
};
use towline_application::settings::Settings;
use towline_control::{Failure, Key, Kind, json};
use towline_hub::{
    ApplicationPreview, ExplainError, Forecast, PlacementFacts, Proposal, WorkChange,
};
use towline_schedule::rollout::Pace;

use super::{applications, report::Reselection, works};

type Clusters = BTreeSet<String>;
type Choices = BTreeMap<Key, Choice>;

/// A Placement, with its clusters as they are and as they would be.
struct Choice {
    placement: Placement,
    is_affected: bool,
    before: Clusters,
    after: Clusters,
}

/// The parts of a proposal that can change a Placement's decision.
struct Triggers {
    /// It changes a cluster or a cluster set, which a Placement in any namespace may use.
    changes_fleet: bool,
    placements: BTreeSet<Key>,
    binding_namespaces: BTreeSet<String>,
}

impl Triggers {
    fn affects(&self, placement: &Key) -> bool {
        self.changes_fleet
            || self.placements.contains(placement)
            || self.binding_namespaces.contains(&placement.namespace)
    }
}

/// Adds the rollouts' works to `forecast`, and returns the Placements whose decisions change.
pub(super) async fn forecast(
    client: &Client,
    proposal: &Proposal,
    forecast: &mut Forecast,
) -> Result<Vec<Reselection>, Failure> {
    let namespaces_of = |kind: Kind| -> BTreeSet<_> {
        proposal.of_kind(&kind).map(|object| Key::of_json(object).namespace).collect()
    };
    let triggers = Triggers {
        changes_fleet: proposal.touches::<ManagedCluster>()
            || proposal.touches::<ManagedClusterSet>(),
        placements: proposal.of_kind(&Kind::of::<Placement>()).map(Key::of_json).collect(),
        binding_namespaces: namespaces_of(Kind::of::<ManagedClusterSetBinding>()),
    };
    let mut namespaces = BTreeSet::new();
    if triggers.changes_fleet {
        // The empty name stands for all namespaces.
        namespaces.insert(String::new());
    } else {
        namespaces.extend(namespaces_of(Kind::of::<Placement>()));
        namespaces.extend(namespaces_of(Kind::of::<ManifestWorkReplicaSet>()));
        namespaces.extend(namespaces_of(Kind::of::<OverridePolicy>()));
        namespaces.extend(triggers.binding_namespaces.iter().cloned());
    }
    let mut reselections = Vec::new();
    for namespace in &namespaces {
        let choices = forecast_placements(client, proposal, &triggers, namespace, forecast).await?;
        forecast_rollouts(client, proposal, &choices, namespace, forecast).await?;
        for (key, Choice { before, after, .. }) in choices {
            if before != after {
                reselections.push(Reselection {
                    placement: key.to_string(),
                    gains: after.difference(&before).cloned().collect(),
                    loses: before.difference(&after).cloned().collect(),
                });
            }
        }
    }
    Ok(reselections)
}

async fn forecast_placements(
    client: &Client,
    proposal: &Proposal,
    triggers: &Triggers,
    namespace: &str,
    forecast: &mut Forecast,
) -> Result<Choices, Failure> {
    let mut facts = PlacementFacts::read(client, namespace, proposal).await?;
    let mut choices = Choices::new();
    for (key, placement) in list::<Placement>(client, proposal, namespace).await? {
        let is_affected = triggers.affects(&key);
        let before = facts.decided(&key);
        let mut after = before.clone();
        if is_affected && !placement.is_scheduled_by_others() {
            match facts.explain(&placement).await {
                Ok(explanation) => {
                    let selected = explanation.clusters.into_iter().filter(|it| it.selected);
                    after = selected.map(|cluster| cluster.name).collect();
                }
                Err(ExplainError::Request(failure)) => return Err(failure),
                // The hub leaves the decision of a misconfigured Placement as it is.
                Err(mistake) => {
                    forecast.notes.insert(format!("Placement {key}: {mistake}"));
                }
            }
        }
        facts.assume(&key, &after);
        choices.insert(key, Choice { placement, is_affected, before, after });
    }
    Ok(choices)
}

async fn forecast_rollouts(
    client: &Client,
    proposal: &Proposal,
    choices: &Choices,
    namespace: &str,
    forecast: &mut Forecast,
) -> Result<(), Failure> {
    let stored = list::<ManifestWorkReplicaSet>(client, &Proposal::default(), namespace).await?;
    for (key, proposed) in list::<ManifestWorkReplicaSet>(client, proposal, namespace).await? {
        let stored = stored.get(&key);
        let is_edited = stored.is_none_or(|stored| stored.spec != proposed.spec);
        let is_application = ApplicationPreview::is_needed(&proposed)
            || stored.is_some_and(ApplicationPreview::is_needed);
        let is_edited =
            is_edited || (is_application && has_new_settings(proposal, stored, &proposed));
        if !is_edited && !choices_of(&proposed, choices).any(|choice| choice.is_affected) {
            continue;
        }
        if let Err(why) = check_references(&proposed, choices) {
            forecast.notes.insert(format!("Rollout {key} changes no cluster, since {why}."));
            continue;
        }
        let targets: Clusters =
            choices_of(&proposed, choices).flat_map(|choice| &choice.after).cloned().collect();
        if targets.is_empty() {
            forecast.notes.insert(format!("The Placements of rollout {key} select no cluster."));
        }
        let old_targets: BTreeSet<_> =
            choices_of(&proposed, choices).flat_map(|choice| &choice.before).collect();
        if is_application {
            let changed_clusters = Kind::of::<ManagedCluster>();
            let changed_clusters: Clusters =
                proposal.of_kind(&changed_clusters).map(|it| Key::of_json(it).name).collect();
            let is_concerned = |cluster: &String| {
                is_edited
                    || !targets.contains(cluster)
                    || !old_targets.contains(cluster)
                    || changed_clusters.contains(cluster)
            };
            applications::forecast(client, proposal, &proposed, &targets, is_concerned, forecast)
                .await?;
            continue;
        }
        let template = Arc::new(proposed.spec.manifest_work_template.clone());
        let works = stored_works(client, &key).await?;
        for cluster in works.keys().chain(&targets).collect::<BTreeSet<_>>() {
            let is_target = targets.contains(cluster);
            // Steps that an unchanged rollout has yet to take are not an effect of this proposal.
            if !is_edited && is_target && old_targets.contains(cluster) {
                continue;
            }
            forecast.shifts.push(WorkChange {
                cluster: cluster.clone(),
                before: works.get(cluster).cloned(),
                after: is_target.then(|| template.clone()),
            });
        }
    }
    Ok(())
}

/// An application's annotations and OverridePolicies change its works as its template does.
fn has_new_settings(
    proposal: &Proposal,
    stored: Option<&ManifestWorkReplicaSet>,
    proposed: &ManifestWorkReplicaSet,
) -> bool {
    let settings = Settings::of(proposed);
    let is_used = |policy: Key| {
        policy.namespace == Key::of(proposed).namespace && settings.overrides.contains(&policy.name)
    };
    stored.map(Settings::of).as_ref() != Some(&settings)
        || proposal.of_kind(&Kind::of::<OverridePolicy>()).map(Key::of_json).any(is_used)
}

fn choices_of<'a>(
    replica_set: &ManifestWorkReplicaSet,
    choices: &'a Choices,
) -> impl Iterator<Item = &'a Choice> {
    let namespace = Key::of(replica_set).namespace;
    let references = replica_set.spec.placement_refs.iter();
    references.filter_map(move |reference| choices.get(&Key::new(&namespace, &reference.name)))
}

/// Why the hub would neither write nor delete any of a rollout's works.
#[derive(Debug, thiserror::Error)]
enum Blocked {
    #[error("Placement {0} does not exist")]
    NoPlacement(String),
    #[error("its rolloutStrategy has a mistake: {0}")]
    InvalidStrategy(towline_schedule::rollout::InvalidStrategy),
    #[error("Placement {placement} has no decision group {group:?}")]
    NoGroup { placement: String, group: String },
}

fn check_references(
    replica_set: &ManifestWorkReplicaSet,
    choices: &Choices,
) -> Result<(), Blocked> {
    let namespace = Key::of(replica_set).namespace;
    for reference in &replica_set.spec.placement_refs {
        let name = &reference.name;
        let Some(Choice { placement, .. }) = choices.get(&Key::new(&namespace, name)) else {
            return Err(Blocked::NoPlacement(name.clone()));
        };
        let pace = Pace::read(&reference.rollout_strategy).map_err(Blocked::InvalidStrategy)?;
        // Another scheduler may name its groups as it likes.
        if placement.is_scheduled_by_others() {
            continue;
        }
        let groups = &placement.spec.decision_strategy.group_strategy.decision_groups;
        for mandatory in pace.mandatory_names() {
            if !groups.iter().any(|group| group.group_name == mandatory) {
                return Err(Blocked::NoGroup { placement: name.clone(), group: mandatory.into() });
            }
        }
    }
    Ok(())
}

/// The spec of each cluster's work. In a halted rollout, that is not always the stored template.
async fn stored_works(
    client: &Client,
    replica_set: &Key,
) -> Result<BTreeMap<String, Arc<ManifestWorkSpec>>, Failure> {
    // Equal specs are shared, so that they are later parsed and compared only once.
    let mut by_digest = HashMap::new();
    let mut by_cluster = BTreeMap::new();
    let keep = |work: Value| {
        let decode = || ManifestWorkSpec::deserialize(&work["spec"]).ok().map(Arc::new);
        if let Some(spec) = by_digest.entry(json::digest(&work["spec"])).or_insert_with(decode) {
            by_cluster.insert(Key::of_json(&work).namespace, spec.clone());
        }
    };
    works::list(client, replica_set, keep).await?;
    Ok(by_cluster)
}

/// Lists objects as they would be with the proposal applied.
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
