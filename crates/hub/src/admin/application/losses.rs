//! What a change would do that no later `apply` takes back. A person must agree to it first.

use std::{collections::BTreeSet, fmt};

use kube::Client;
use serde_json::Value;
use towline_api::{
    application::{BundleReference, StandIn},
    placement::Placement,
    replica_set::{ManifestWorkReplicaSet, Phase, ROLLOUT},
    words::some_of,
    work::ManifestWorkSpec,
};
use towline_application::{
    download::{DownloadError, Downloads},
    hub_objects,
    object::{Lifecycle, ObjectId, RunOn},
};
use towline_control::{Failure, Key, Objects, Scope, json};

use super::release::Release;
use crate::{ExplainError, PlacementFacts, Proposal};

const MAX_NAMED: usize = 10;

#[derive(Debug)]
#[non_exhaustive]
pub enum Loss {
    Object(ObjectId),
    /// It is marked to stay, but a cluster that is behind may not have seen the mark.
    KeptTooLate(ObjectId),
    /// The application is taken off these.
    Clusters(Vec<String>),
    /// Binding the set gives its clusters to these other Placements of the namespace too.
    Widens {
        set: String,
        placements: Vec<String>,
    },
    /// Why it cannot be told what is lost.
    Unknown(String),
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) if id.is_namespace() => {
                write!(f, "It deletes {id}, with all that is in it.")
            }
            Self::Object(id) if id.is_crd() => {
                write!(f, "It deletes {id}, with all objects of that kind.")
            }
            Self::Object(id) => write!(f, "It deletes {id}, with its data."),
            Self::KeptTooLate(id) => write!(
                f,
                "It deletes {id} on any cluster that has not yet got a revision that keeps it."
            ),
            Self::Clusters(names) => {
                write!(
                    f,
                    "It takes the application off {} cluster(s): {}.",
                    names.len(),
                    list(names)
                )
            }
            Self::Widens { set, placements } => write!(
                f,
                "It binds cluster set {set} to the namespace, so these may spread to its clusters too: {}. Give them a --clusterset first, or use another namespace.",
                list(placements)
            ),
            Self::Unknown(why) => write!(f, "It may delete more than you expect, since {why}."),
        }
    }
}

fn list(names: &[String]) -> String {
    some_of(names, MAX_NAMED)
}

impl Release {
    pub async fn losses(&self, client: &Client) -> Vec<Loss> {
        let mut losses = self.widened_placements(client).await;
        let Some(stored) = &self.stored else { return losses };
        let template = &stored.spec.manifest_work_template;
        if *template != self.rollout.spec.manifest_work_template {
            losses.extend(objects_not_in(client, stored, &self.packed.ids).await);
        }
        let names = |rollout: &ManifestWorkReplicaSet| -> Vec<_> {
            rollout.spec.placement_refs.iter().map(|it| it.name.clone()).collect()
        };
        if self.changes_placement() || names(stored) != names(&self.rollout) {
            match self.lost_clusters(client, stored).await {
                Ok(clusters) if clusters.is_empty() => {}
                Ok(clusters) => losses.push(Loss::Clusters(clusters)),
                Err(why) => losses
                    .push(Loss::Unknown(format!("its clusters change, and this command {why}"))),
            }
        }
        losses
    }

    async fn widened_placements(&self, client: &Client) -> Vec<Loss> {
        if self.sets_to_bind.is_empty() {
            return Vec::new();
        }
        let mut others = Vec::new();
        let keep = |placement: Value| {
            let name = Key::of_json(&placement).name;
            let sets = json::items(&placement["spec"]["clusterSets"]).to_vec();
            others.extend((name != self.key.name).then_some((name, sets)));
        };
        let scope = Scope::namespace(&self.key.namespace);
        // Someone who may bind a set and not list Placements is not stopped for that.
        let _ = Objects::of::<Placement>(client).list(&scope, keep).await;
        let widened = |set: &String| {
            let users = others
                .iter()
                .filter(|(_, sets)| sets.is_empty() || sets.iter().any(|it| it == set));
            let placements: Vec<_> = users.map(|(name, _)| name.clone()).collect();
            (!placements.is_empty()).then(|| Loss::Widens { set: set.clone(), placements })
        };
        self.sets_to_bind.iter().filter_map(widened).collect()
    }

    async fn lost_clusters(
        &self,
        client: &Client,
        stored: &ManifestWorkReplicaSet,
    ) -> Result<Vec<String>, Failure> {
        let namespace = &self.key.namespace;
        let bindings = self.sets_to_bind.iter().map(|set| hub_objects::set_binding(namespace, set));
        let facts = PlacementFacts::read(client, namespace, &Proposal(bindings.collect())).await?;
        let decided = |rollout: &ManifestWorkReplicaSet| -> BTreeSet<_> {
            rollout
                .spec
                .placement_refs
                .iter()
                .flat_map(|it| facts.decided(&Key::new(namespace, &it.name)))
                .collect()
        };
        let mut lost = decided(stored);
        let kept = match &self.placement {
            Some(placement) => selected_by(&facts, placement).await?,
            None => decided(&self.rollout),
        };
        lost.retain(|cluster| !kept.contains(cluster));
        Ok(lost.into_iter().collect())
    }
}

async fn selected_by(
    facts: &PlacementFacts,
    placement: &Placement,
) -> Result<BTreeSet<String>, Failure> {
    match facts.explain(placement).await {
        Ok(explanation) => Ok(explanation
            .clusters
            .into_iter()
            .filter(|it| it.selected)
            .map(|it| it.name)
            .collect()),
        Err(ExplainError::Request(failure)) => Err(failure),
        Err(mistake) => Err(Failure::new("work out the new ones", mistake)),
    }
}

/// What giving the rollout another of its templates would delete, as `undo` does.
pub async fn lost_objects(
    client: &Client,
    rollout: &ManifestWorkReplicaSet,
    to: &ManifestWorkSpec,
) -> Result<Vec<Loss>, Failure> {
    let kept = objects_of(client, &Key::of(rollout).namespace, to)
        .await
        .map_err(|why| Failure::new("read that revision", why))?;
    Ok(objects_not_in(client, rollout, &kept.into_iter().map(|(id, _)| id).collect()).await)
}

async fn objects_not_in(
    client: &Client,
    rollout: &ManifestWorkReplicaSet,
    wanted: &BTreeSet<ObjectId>,
) -> Vec<Loss> {
    let template = &rollout.spec.manifest_work_template;
    let mut objects = match objects_of(client, &Key::of(rollout).namespace, template).await {
        Ok(objects) => objects,
        Err(why) => {
            return vec![Loss::Unknown(format!("the present revision cannot be read: {why}"))];
        }
    };
    objects.retain(|(id, _)| !wanted.contains(id));
    let is_everywhere = is_rolled_out(rollout);
    objects.into_iter().filter_map(|(id, lifecycle)| loss(id, &lifecycle, is_everywhere)).collect()
}

fn is_rolled_out(rollout: &ManifestWorkReplicaSet) -> bool {
    let phase = rollout.status.as_ref().and_then(|status| status.phase());
    rollout.current_condition(ROLLOUT).is_some() && phase == Some(Phase::Complete)
}

/// For an object that the next revision leaves out. `is_everywhere` says that every cluster has this one.
fn loss(id: ObjectId, lifecycle: &Lifecycle, is_everywhere: bool) -> Option<Loss> {
    // The target namespace is marked from its creation.
    let has_mark_everywhere = is_everywhere || lifecycle.run_on == Some(RunOn::Install);
    match lifecycle.is_kept {
        _ if !id.holds_data() => None,
        false => Some(Loss::Object(id)),
        true if has_mark_everywhere => None,
        true => Some(Loss::KeptTooLate(id)),
    }
}

async fn objects_of(
    client: &Client,
    namespace: &str,
    template: &ManifestWorkSpec,
) -> Result<Vec<(ObjectId, Lifecycle)>, DownloadError> {
    let manifests = match BundleReference::of(template) {
        Some(reference) => {
            let index = Key::new(namespace, &reference.unwrap_or_default().bundle);
            Downloads::default().manifests(client, &index).await?
        }
        None => template.workload.manifests.clone(),
    };
    let objects = manifests.iter().filter_map(|manifest| manifest.parse().ok());
    Ok(objects
        .map(|object| (ObjectId::of(&object), Lifecycle::of(&object).unwrap_or_default()))
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn data_is_lost_unless_every_cluster_knows_to_keep_it() {
        for (kind, is_kept, is_everywhere, expected) in [
            ("ConfigMap", false, true, ""),
            ("PersistentVolumeClaim", false, true, "with its data."),
            ("PersistentVolumeClaim", true, true, ""),
            ("PersistentVolumeClaim", true, false, "a revision that keeps it."),
        ] {
            let id = ObjectId::of(&json!({ "apiVersion": "v1", "kind": kind }));
            let found = loss(id, &Lifecycle { is_kept, ..Lifecycle::default() }, is_everywhere);
            let text = found.map(|loss| loss.to_string()).unwrap_or_default();
            assert!(text.ends_with(expected) && text.is_empty() == expected.is_empty(), "{text}");
        }
    }
}
