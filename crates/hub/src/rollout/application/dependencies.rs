//! The rollouts that must be healthy on a cluster before another starts there.

use std::collections::HashMap;

use towline_api::replica_set::ManifestWorkReplicaSet;
use towline_application::settings::Settings;
use towline_control::{Cache, Indexed, Key};
use towline_schedule::rollout::Report;

use crate::rollout::{parts::sum, template::template_digest, work::Work};

pub(in crate::rollout) struct Dependencies(Vec<Dependency>);

struct Dependency {
    name: String,
    /// What keeps it from being healthy on each cluster that has it. Nothing if it does not exist.
    clusters: Option<HashMap<String, Option<&'static str>>>,
}

impl Dependencies {
    pub(in crate::rollout) fn of(
        rollout: &ManifestWorkReplicaSet,
        all: &Cache<ManifestWorkReplicaSet>,
        works: &Indexed<Key, Work>,
    ) -> Self {
        let dependency = |name: String| {
            let key = Key::new(&Key::of(rollout).namespace, &name);
            let clusters = all.get(&key).map(|other| {
                let template = template_digest(&other);
                let works = sum::by_cluster(works.of(&key)).works.into_iter();
                works.map(|(key, work)| (key.namespace, problem(&work, &template))).collect()
            });
            Dependency { name, clusters }
        };
        Self(Settings::of(rollout).depends_on.into_iter().map(dependency).collect())
    }

    /// The words that follow "waits for".
    pub(in crate::rollout) fn awaited_on(&self, cluster: &str) -> Option<String> {
        self.0.iter().find_map(|Dependency { name, clusters }| {
            let problem = match clusters {
                Some(clusters) => {
                    clusters.get(cluster).copied().unwrap_or(Some("is not on this cluster"))?
                }
                None => "does not exist",
            };
            Some(format!("rollout {name}, which {problem}."))
        })
    }
}

fn problem(work: &Work, template: &str) -> Option<&'static str> {
    match work.report {
        _ if work.meta.is_terminating => Some("is being removed from this cluster"),
        _ if work.note.template != template => Some("has yet to update this cluster"),
        Report::Healthy { .. } => None,
        Report::NotApplied { .. } | Report::Degraded { .. } => Some("has failed on this cluster"),
        Report::Silent | Report::Progressing { .. } => Some("is not healthy on this cluster yet"),
    }
}

pub(in crate::rollout) fn dependents_of(
    all: &Cache<ManifestWorkReplicaSet>,
    rollout: &Key,
) -> Vec<Key> {
    let mut others = all.in_namespace(&rollout.namespace);
    others.retain(|(_, other)| Settings::of(other).depends_on.contains(&rollout.name));
    others.into_iter().map(|(key, _)| key).collect()
}
