//! Which clusters an add-on belongs on, and which configs each should have. The rollout acts on
//! this, and `explain` shows it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde_json::json;
use towline_api::{
    addon::{AddOnConfig, ConfigKind, ConfigReference, ConfigVersion},
    addon_management::PlacementStrategy,
    placement::Placement,
};
use towline_control::{Key, json};

use super::{
    config::{self, Config},
    definition::{Definition, is_version_of},
};
use crate::{
    Decision,
    rollout::{
        blocked::Blocked,
        targets::{self, Target},
    },
    stored_addon::AddOn,
};

/// One config that a cluster should have.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Choice {
    pub(super) kind: ConfigKind,
    /// Its hash is empty if the config is missing, or its manager has not stated one.
    pub(super) version: ConfigVersion,
    /// The config's `metadata.generation`, if the hub has read the config.
    pub(super) generation: Option<i64>,
    pub(super) source: Source,
}

/// Where a config is named. For each kind, the first of these that names any supplies all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Cluster,
    Placement,
    Default,
}

pub(super) type LiveConfig<'a> = &'a dyn Fn(&ConfigKind, &ConfigVersion) -> Option<Arc<Config>>;
pub(super) type FoundPlacement = Option<(Arc<Placement>, Vec<Arc<Decision>>)>;

pub(super) struct Wanted {
    pub(super) defaults: Arc<[Choice]>,
    /// In the order of the definition's placements.
    pub(super) placements: Vec<Arc<[Choice]>>,
    /// In that order too. A cluster is in only the last one that selects it.
    pub(super) targets: Result<Vec<Target>, Blocked>,
    /// Every cluster that is selected, or has the add-on.
    pub(super) clusters: BTreeMap<String, ForCluster>,
}

pub(super) struct ForCluster {
    /// The index of the Placement that it falls under.
    pub(super) placement: Option<usize>,
    pub(super) addon: Option<Arc<AddOn>>,
    pub(super) configs: Arc<[Choice]>,
}

impl Wanted {
    pub(super) fn new(
        definition: &Definition,
        addons: Vec<(Key, Arc<AddOn>)>,
        live: LiveConfig<'_>,
        find_placement: impl Fn(&Key) -> FoundPlacement,
    ) -> Self {
        let chooser = Chooser { definition, live, is_template: definition.is_template() };
        let defaults = chooser.replace(&[], definition.defaults(), Source::Default, &[]);
        let of_placement = |it: &PlacementStrategy| {
            chooser.replace(&defaults, &it.configs, Source::Placement, &[])
        };
        let placements: Vec<_> = definition.placements().iter().map(of_placement).collect();
        let targets = targets(definition, find_placement);

        let mut clusters = BTreeMap::new();
        for (index, (target, configs)) in targets.iter().flatten().zip(&placements).enumerate() {
            for cluster in target.groups.values().flatten() {
                let configs = configs.clone();
                clusters.insert(
                    cluster.clone(),
                    ForCluster { placement: Some(index), addon: None, configs },
                );
            }
        }
        for (key, addon) in addons {
            let unplaced =
                || ForCluster { placement: None, addon: None, configs: defaults.clone() };
            let entry = clusters.entry(key.namespace).or_insert_with(unplaced);
            if !addon.spec.configs.is_empty() {
                let stated = addon.config_references();
                entry.configs =
                    chooser.replace(&entry.configs, &addon.spec.configs, Source::Cluster, stated);
            }
            entry.addon = Some(addon);
        }
        Self { defaults, placements, targets, clusters }
    }

    /// The hashes of the configs that any cluster should have.
    pub(super) fn hashes(&self) -> HashSet<String> {
        let configs = self.clusters.values().flat_map(|entry| &*entry.configs);
        configs.map(|choice| choice.version.spec_hash.clone()).collect()
    }

    /// It changes with every edit that the rollout must act on, wherever that is made.
    pub(super) fn digest(&self) -> String {
        let hashes = |configs: &[Choice]| {
            configs
                .iter()
                .map(|it| format!("{:.8}{}", it.version.spec_hash, it.version.name))
                .collect()
        };
        let of_fleet =
            self.placements.iter().chain([&self.defaults]).map(|configs| hashes(configs));
        let of_clusters = self.clusters.iter().map(|(name, cluster)| {
            let has_own = cluster.configs.iter().any(|it| it.source == Source::Cluster);
            let own = if has_own { hashes(&cluster.configs) } else { String::new() };
            format!("{name}{:?}{}{own}", cluster.placement, cluster.addon.is_some())
        });
        let blocked = self.targets.as_ref().err().map(Blocked::to_string);
        json::digest(&json!(of_fleet.chain(of_clusters).chain(blocked).collect::<String>()))
    }
}

impl Choice {
    pub(super) fn is_in(&self, reference: &ConfigReference) -> bool {
        reference.kind == self.kind && reference.desired_config.as_ref() == Some(&self.version)
    }

    pub(super) fn title(&self) -> String {
        config::title(&self.kind, &self.version)
    }
}

/// Whether the references are exactly these configs.
pub(super) fn are_in(configs: &[Choice], references: &[ConfigReference]) -> bool {
    configs.len() == references.len() && configs.iter().zip(references).all(|(a, b)| a.is_in(b))
}

/// Any doubt about one Placement holds for all, since a later one decides a cluster's configs.
fn targets(
    definition: &Definition,
    find: impl Fn(&Key) -> FoundPlacement,
) -> Result<Vec<Target>, Blocked> {
    let mut targets = Vec::new();
    for reference in definition.placements() {
        let key = Key::new(&reference.namespace, &reference.name);
        let found = find(&key);
        if let Some((placement, _)) = &found {
            targets::check_is_current(placement, &placement.status.clone().unwrap_or_default())
                .map_err(|why| Blocked::PlacementUndecided(key.to_string(), why))?;
        }
        targets.push(Target::new(&key.to_string(), &reference.rollout_strategy, found)?);
    }
    let mut taken = HashSet::new();
    for target in targets.iter_mut().rev() {
        target.leave_out(&mut taken);
    }
    Ok(targets)
}

struct Chooser<'a> {
    definition: &'a Definition,
    live: LiveConfig<'a>,
    is_template: bool,
}

impl Chooser<'_> {
    /// Puts `configs` in place of all in `base` that have one of their kinds. An add-on's own manager
    /// states the hashes of a cluster's configs in that cluster's references, which are `stated`.
    fn replace<'a>(
        &self,
        base: &[Choice],
        configs: impl IntoIterator<Item = &'a AddOnConfig>,
        source: Source,
        stated: &[ConfigReference],
    ) -> Arc<[Choice]> {
        let mut chosen = Vec::new();
        for config in configs {
            let choice = self.choice(config, source, stated);
            if !chosen.contains(&choice) {
                chosen.push(choice);
            }
        }
        let is_kept = |old: &&Choice| chosen.iter().all(|new| new.kind != old.kind);
        let kept: Vec<_> = base.iter().filter(is_kept).cloned().collect();
        chosen.extend(kept);
        chosen.sort_by(|a, b| a.kind.cmp(&b.kind));
        chosen.into()
    }

    fn choice(&self, config: &AddOnConfig, source: Source, stated: &[ConfigReference]) -> Choice {
        let AddOnConfig { kind, namespace, name } = config.clone();
        let mut version = ConfigVersion { namespace, name, spec_hash: String::new() };
        let live = (self.live)(&kind, &version).filter(|_| self.is_template);
        version.spec_hash = if self.is_template && config::is_built_in(&kind) {
            live.as_ref().map(|live| live.hash.clone()).unwrap_or_default()
        } else if source == Source::Cluster {
            let of_kind = stated.iter().filter(|reference| reference.kind == kind);
            let mut versions = of_kind.filter_map(|reference| reference.desired_config.as_ref());
            let found = versions.find(|version| is_version_of(version, config));
            found.map(|version| version.spec_hash.clone()).unwrap_or_default()
        } else {
            self.definition.stated_hash(config).to_owned()
        };
        Choice { kind, version, generation: live.map(|live| live.generation), source }
    }
}
