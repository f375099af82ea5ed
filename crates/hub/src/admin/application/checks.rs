//! The mistakes that `apply` can find before it writes. A check that needs a right which the user
//! lacks is left to the hub, which reports the same mistake in the rollout's status.

use std::collections::BTreeMap;

use kube::{Client, Resource, ResourceExt};
use serde_json::Value;
use towline_api::{
    application::{APPLICATION_LABEL, PLACEMENT_ANNOTATION},
    cluster::ManagedCluster,
    cluster_set::ManagedClusterSet,
    maintenance::CORDON_TAINT,
    overrides::OverridePolicy,
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
    selector::LabelSelector,
};
use towline_application::{
    hub_objects::named_clusters,
    settings::{self, Settings},
};
use towline_control::{Key, Objects, Scope, Step, json};

use super::{error::ApplyError, release::Release};

impl Release {
    /// Returns warnings about what is allowed, and is probably a mistake.
    pub async fn check(&self, client: &Client) -> Result<Vec<String>, ApplyError> {
        let settings = Settings::of(&self.rollout);
        for name in &settings.overrides {
            self.check_exists::<OverridePolicy>(client, "OverridePolicy", name).await?;
        }
        for set in &self.sets_to_bind {
            if matches!(
                Objects::of::<ManagedClusterSet>(client).get(&Key::global(set)).await,
                Ok(None)
            ) {
                return Err(ApplyError::NoSet(set.clone()));
            }
        }
        let mut warnings = self.check_dependencies(client, &settings).await?;
        match &self.placement {
            Some(placement) if self.changes_placement() => {
                let stored = Objects::of::<Placement>(client).get(&self.key).await.ok().flatten();
                if stored
                    .is_some_and(|stored| json::annotation(&stored, PLACEMENT_ANNOTATION).is_none())
                {
                    return Err(ApplyError::PlacementTaken(self.key.clone()));
                }
                warnings.extend(unmatched_selectors(client, placement).await);
            }
            Some(_) => {}
            None => {
                for reference in &self.rollout.spec.placement_refs {
                    self.check_exists::<Placement>(client, "Placement", &reference.name).await?;
                }
            }
        }
        Ok(warnings)
    }

    async fn check_exists<K: Resource<DynamicType = ()>>(
        &self,
        client: &Client,
        kind: &'static str,
        name: &str,
    ) -> Result<(), ApplyError> {
        let key = Key::new(&self.key.namespace, name);
        match Objects::of::<K>(client).get(&key).await {
            Ok(None) => Err(ApplyError::Missing { kind, key }),
            _ => Ok(()),
        }
    }

    async fn check_dependencies(
        &self,
        client: &Client,
        settings: &Settings,
    ) -> Result<Vec<String>, ApplyError> {
        if settings.depends_on.is_empty() {
            return Ok(Vec::new());
        }
        let scope = Scope::namespace(&self.key.namespace).metadata_only();
        let mut dependencies = BTreeMap::new();
        let keep = |mut object: Value| {
            let metadata = serde_json::from_value(object["metadata"].take()).unwrap_or_default();
            let rollout = ManifestWorkReplicaSet { metadata, ..Default::default() };
            dependencies.insert(rollout.name_any(), Settings::of(&rollout).depends_on);
        };
        Objects::of::<ManifestWorkReplicaSet>(client)
            .list(&scope, keep)
            .await
            .step("list the namespace's rollouts")?;
        dependencies.insert(self.key.name.clone(), settings.depends_on.clone());
        if let Some(names) = settings::find_cycle(&self.key.name, |name| {
            dependencies.get(name).cloned().unwrap_or_default()
        }) {
            return Err(ApplyError::Cycle(names));
        }
        let absent = settings.depends_on.iter().filter(|name| !dependencies.contains_key(*name));
        Ok(absent.map(|name| format!("It depends on {name}, which does not exist yet. No cluster gets it until that is healthy there.")).collect())
    }
}

/// The applications of this name in other namespaces, as far as the user may see them.
pub async fn namesakes(client: &Client, key: &Key) -> Vec<Key> {
    let scope = Scope::labels(format!("{APPLICATION_LABEL}={}", key.name)).metadata_only();
    let mut found = Vec::new();
    let keep = |rollout: Value| found.push(Key::of_json(&rollout));
    let _ = Objects::of::<ManifestWorkReplicaSet>(client).list(&scope, keep).await;
    found.retain(|other| other.namespace != key.namespace);
    found
}

async fn unmatched_selectors(client: &Client, placement: &Placement) -> Vec<String> {
    let mut labels: Vec<BTreeMap<String, String>> = Vec::new();
    let mut cordoned = Vec::new();
    let names = named_clusters(placement);
    let keep = |mut cluster: Value| {
        if names.as_ref().is_some_and(|names| !names.contains(&Key::of_json(&cluster).name)) {
            return;
        }
        let own: BTreeMap<_, _> =
            serde_json::from_value(cluster["metadata"]["labels"].take()).unwrap_or_default();
        if json::items(&cluster["spec"]["taints"]).iter().any(|taint| taint["key"] == CORDON_TAINT)
        {
            cordoned.push(own.clone());
        }
        labels.push(own);
    };
    if Objects::of::<ManagedCluster>(client).list(&Scope::default(), keep).await.is_err() {
        return Vec::new();
    }
    let everything = LabelSelector::default();
    let predicate = placement.spec.predicates.first();
    let selector =
        predicate.map_or(&everything, |it| &it.required_cluster_selector.facts.label_selector);
    labels.retain(|labels| selector.matches_unchecked(labels));
    if labels.is_empty() {
        return vec![
            "No cluster has the labels that it asks for, so it goes nowhere for now. To see their labels, run: towline get clusters -o wide".into(),
        ];
    }
    let mut warnings = Vec::new();
    cordoned.retain(|labels| selector.matches_unchecked(labels));
    if !cordoned.is_empty() {
        warnings.push(format!(
            "A cordoned cluster gets no new application until `towline uncordon`, and this one selects {}.",
            cordoned.len()
        ));
    }
    for group in &placement.spec.decision_strategy.group_strategy.decision_groups {
        let before = labels.len();
        labels.retain(|labels| {
            !group.group_cluster_selector.label_selector.matches_unchecked(labels)
        });
        if labels.len() == before {
            warnings.push(format!(
                "None of its clusters has the labels that --canary gives for the group {}. Check them for a typo, since the rollout waits until one has.",
                group.group_name
            ));
        }
    }
    warnings
}
