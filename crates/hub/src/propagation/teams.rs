//! Confines what is propagated from a team's namespace to the team's clusters and executor.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    selector::SelectorError,
    team::TEAM_LABEL,
};
use towline_control::{Cache, Failure, Key, Objects, Scope, Step, json};
use towline_schedule::propagation::Member;

use crate::{bound_sets::bound_sets, fleet::Fleet};

/// The team that a namespace belongs to.
pub(super) struct Confinement {
    pub(super) team: String,
    /// The clusters of its sets, in the order of their names.
    pub(super) members: Vec<Member>,
}

impl Confinement {
    /// A set with a mistake in its selector is an error, or the team would lose its clusters.
    fn new(
        team: &str,
        sets: &[Arc<ManagedClusterSet>],
        clusters: &[Arc<ManagedCluster>],
    ) -> Result<Self, SelectorError> {
        let sets = sets.iter().map(|set| set.to_members()).collect::<Result<Vec<_>, _>>()?;
        let own = clusters.iter().filter(|it| sets.iter().any(|set| set.include(it.labels())));
        Ok(Self {
            team: team.to_owned(),
            members: own.map(|cluster| Member::of(cluster)).collect(),
        })
    }

    /// That of each team's namespace, without a cache.
    pub(super) async fn read_all(
        client: &Client,
        clusters: &[Arc<ManagedCluster>],
    ) -> Result<BTreeMap<String, Self>, Failure> {
        let mut namespaces = Vec::new();
        let keep =
            |namespace: Value| namespaces.push((Key::of_json(&namespace).name, team_of(namespace)));
        match Objects::of::<Namespace>(client).list(&scope(), keep).await {
            Err(error) if error.code() == Some(403) => {}
            listed => drop(listed.step("list the teams' namespaces")?),
        }
        let mut all = BTreeMap::new();
        for (namespace, team) in namespaces {
            let sets: Vec<_> =
                bound_sets(client, &namespace).await?.into_iter().map(Arc::new).collect();
            if let Ok(confinement) = Self::new(&team.unwrap_or_default(), &sets, clusters) {
                all.insert(namespace, confinement);
            }
        }
        Ok(all)
    }
}

pub(super) struct Teams {
    /// The team of each namespace that has one.
    pub(super) namespaces: Cache<String>,
    pub(super) sets: Cache<ManagedClusterSet>,
    pub(super) bindings: Cache<ManagedClusterSetBinding>,
    clusters: Cache<ManagedCluster>,
}

impl Teams {
    pub(super) fn watch(fleet: &Fleet) -> Self {
        Self {
            namespaces: Cache::start(Objects::of::<Namespace>(&fleet.client), scope(), team_of),
            sets: fleet.sets().clone(),
            bindings: fleet.bindings().clone(),
            clusters: fleet.clusters().clone(),
        }
    }

    pub(super) fn confinement_of(
        &self,
        namespace: &str,
    ) -> Result<Option<Confinement>, SelectorError> {
        let Some(team) = self.namespaces.get(&Key::global(namespace)) else { return Ok(None) };
        let bound = self.bindings.in_namespace(namespace).into_iter();
        let sets: Vec<_> =
            bound.filter_map(|(key, _)| self.sets.get(&Key::global(&key.name))).collect();
        Confinement::new(&team, &sets, &self.clusters.values()).map(Some)
    }
}

fn scope() -> Scope {
    Scope::labels(TEAM_LABEL).metadata_only()
}

fn team_of(namespace: Value) -> Option<String> {
    json::label(&namespace, TEAM_LABEL).map(str::to_owned)
}
