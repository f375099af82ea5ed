//! What a change would delete that no later `apply` brings back. A person must agree to it first.

use std::{collections::BTreeSet, fmt};

use kube::Client;
use towline_api::{
    application::{BundleReference, StandIn},
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
    work::ManifestWorkSpec,
};
use towline_application::{
    download::{DownloadError, Downloads},
    hub_objects,
    object::{Lifecycle, ObjectId},
};
use towline_control::{Failure, Key};

use super::release::Release;
use crate::{ExplainError, PlacementFacts, Proposal};

const MAX_NAMED: usize = 10;

#[derive(Debug)]
#[non_exhaustive]
pub enum Loss {
    Object(ObjectId),
    /// The application is taken off these.
    Clusters(Vec<String>),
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
            Self::Clusters(names) => {
                let named = names.iter().take(MAX_NAMED).cloned().collect::<Vec<_>>().join(", ");
                let more = if names.len() > MAX_NAMED { " and others" } else { "" };
                write!(f, "It takes the application off {} cluster(s): {named}{more}.", names.len())
            }
            Self::Unknown(why) => write!(f, "It may delete more than you expect, since {why}."),
        }
    }
}

impl Release {
    pub async fn losses(&self, client: &Client) -> Vec<Loss> {
        let Some(stored) = &self.stored else { return Vec::new() };
        let mut losses = Vec::new();
        let template = &stored.spec.manifest_work_template;
        if *template != self.rollout.spec.manifest_work_template {
            losses = objects_not_in(client, &self.key.namespace, template, &self.packed.ids).await;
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

/// What going from one of a rollout's templates to another would delete, as `undo` does.
pub async fn lost_objects(
    client: &Client,
    namespace: &str,
    from: &ManifestWorkSpec,
    to: &ManifestWorkSpec,
) -> Result<Vec<Loss>, Failure> {
    let kept = objects_of(client, namespace, to)
        .await
        .map_err(|why| Failure::new("read that revision", why))?;
    Ok(objects_not_in(client, namespace, from, &kept.into_iter().map(|(id, _)| id).collect()).await)
}

async fn objects_not_in(
    client: &Client,
    namespace: &str,
    template: &ManifestWorkSpec,
    kept: &BTreeSet<ObjectId>,
) -> Vec<Loss> {
    let objects = match objects_of(client, namespace, template).await {
        Ok(objects) => objects,
        Err(why) => {
            return vec![Loss::Unknown(format!("the present revision cannot be read: {why}"))];
        }
    };
    let lost = objects
        .into_iter()
        .filter(|(id, lifecycle)| id.holds_data() && !lifecycle.is_kept && !kept.contains(id));
    lost.map(|(id, _)| Loss::Object(id)).collect()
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
