//! One add-on as the hub sees it, for `explain` and `rollout status`. It runs the rollout's own plan.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use towline_api::{
    addon::{AddOnConfig, ConfigKind, ConfigVersion, HOOK_FAILED, ManagedClusterAddOn},
    names::ADDON_NAME_LABEL,
};
use towline_control::{Cache, Failure, Health, Key, Objects, Scope, Step};

use super::{
    config::{self, LiveConfigs},
    definition::{Definition, OBSERVED, is_version_of},
    rollout::{
        install,
        plan::{self, Snapshot},
        problems::Problems,
    },
    template::Configs,
    wanted::{Choice, ForCluster, Source, Wanted},
    work::Work,
};
use crate::{fleet::Fleet, stored_addon::AddOn};

pub struct AddOnView {
    key: Key,
    fleet: Fleet,
    definitions: Cache<Definition>,
    addons: Cache<AddOn>,
    live: LiveConfigs,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterExplanation {
    pub name: String,
    /// The last Placement that selects it.
    pub placement: Option<String>,
    pub state: &'static str,
    pub reason: String,
    /// Where the add-on runs on the cluster.
    pub namespace: String,
    pub configs: Vec<ChosenConfig>,
    /// What its configs hold that has no effect.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChosenConfig {
    #[serde(flatten)]
    pub kind: ConfigKind,
    #[serde(flatten)]
    pub version: ConfigVersion,
    #[serde(skip)]
    pub title: String,
    /// Where it is named.
    pub source: String,
    /// The cluster has had its turn for this version.
    pub is_given: bool,
    pub is_applied: bool,
    /// The version of this kind that the cluster last ran healthily, if that is another.
    pub last_applied: Option<ConfigVersion>,
}

async fn filled<T: PartialEq + Send + Sync + 'static>(cache: &Cache<T>) -> Result<(), Failure> {
    cache.is_current().await;
    match &*cache.health().borrow() {
        Health::Failing(error) => {
            Err(error.clone()).step(format_args!("list {}", cache.objects().plural()))
        }
        _ => Ok(()),
    }
}

impl AddOnView {
    pub async fn watch(client: &Client, name: &str) -> Result<Self, Failure> {
        let key = Key::global(name);
        let view = Self {
            fleet: Fleet::new(client.clone(), 0, 100),
            definitions: Cache::start(
                Objects::of::<Definition>(client),
                Scope::named(&key),
                Definition::read,
            ),
            addons: Cache::start(Objects::of::<AddOn>(client), Scope::named(&key), AddOn::read),
            live: LiveConfigs::watch(client),
            key,
        };
        tokio::try_join!(
            filled(&view.definitions),
            filled(&view.addons),
            filled(&view.live.templates),
            filled(&view.live.deployments),
            filled(view.fleet.placements()),
            filled(&view.fleet.decisions().cache),
        )?;
        Ok(view)
    }

    pub fn definition(&self) -> Option<Arc<Definition>> {
        self.definitions.get(&self.key)
    }

    /// The definition, if its status is about the spec, the configs and the clusters as they now are.
    pub fn observed(&self) -> Option<Arc<Definition>> {
        let definition = self.definition().filter(|definition| definition.rollout().is_some())?;
        let wanted = self.wanted(&definition);
        let mut configs =
            wanted.placements.iter().chain([&wanted.defaults]).flat_map(|configs| &**configs);
        // An add-on's own manager may not have seen an edit yet.
        let is_behind = configs.any(|Choice { kind, version, .. }| {
            let live = self.live.get(kind, version).filter(|_| !version.spec_hash.is_empty());
            live.is_some_and(|live| live.hash != version.spec_hash)
        });
        (!is_behind && definition.stored_status[OBSERVED] == wanted.digest()).then_some(definition)
    }

    /// The Placement that would install the add-on again on each cluster that it selects.
    pub fn placed_clusters(&self) -> BTreeMap<String, Key> {
        let Some(definition) = self.definition().filter(|it| it.is_managed()) else {
            return BTreeMap::new();
        };
        let placed = |(cluster, entry): (String, ForCluster)| {
            let placement = definition.placements().get(entry.placement?)?;
            Some((cluster, Key::new(&placement.namespace, &placement.name)))
        };
        self.wanted(&definition).clusters.into_iter().filter_map(placed).collect()
    }

    /// Whether the add-on can take a config of this kind. Its own manager may not have said yet.
    pub fn may_read(&self, kind: &ConfigKind) -> bool {
        if self.definition().is_some_and(|definition| definition.is_template()) {
            return config::is_built_in(kind);
        }
        let addons = self.addons.all();
        let stated: Vec<_> = addons
            .iter()
            .filter_map(|(_, addon)| addon.status.as_ref())
            .flat_map(|status| &status.supported_configs)
            .collect();
        stated.is_empty() || stated.contains(&kind)
    }

    /// The clusters that have this config, or are to get it.
    pub fn clusters_with(&self, config: &AddOnConfig) -> Vec<String> {
        let Some(definition) = self.definition() else { return Vec::new() };
        let is_it =
            |choice: &Choice| choice.kind == config.kind && is_version_of(&choice.version, config);
        let clusters = self.wanted(&definition).clusters.into_iter();
        clusters
            .filter(|(_, entry)| entry.configs.iter().any(is_it))
            .map(|(name, _)| name)
            .collect()
    }

    /// Whether any cluster has the add-on, or is to get it.
    pub fn has_clusters(&self) -> bool {
        self.definition().is_some_and(|definition| !self.wanted(&definition).clusters.is_empty())
    }

    pub async fn explain(&self) -> Result<Vec<ClusterExplanation>, Failure> {
        let name = &self.key.name;
        let objects = Objects::of::<towline_api::work::ManifestWork>(&self.fleet.client);
        let works = Cache::start_partial(
            objects,
            Scope::labels(format!("{ADDON_NAME_LABEL}={name}")),
            Work::read,
        );
        tokio::try_join!(filled(&works), filled(self.fleet.clusters()))?;
        let works = towline_control::Indexed::new(works, |_, work| work.addon.clone());

        let Some(definition) = self.definition() else { return Ok(Vec::new()) };
        let wanted = self.wanted(&definition);
        let problems = Problems::default();
        let live = |kind: &_, version: &_| self.live.get(kind, version);
        let snapshot = Snapshot {
            definition: &definition,
            wanted: &wanted,
            cluster: &|name| self.fleet.clusters().get(&Key::global(name)),
            works: &|addon| {
                super::work::deployed(&works, addon).into_iter().map(|(_, work)| work).collect()
            },
            problem: &|configs| {
                definition.is_template().then(|| problems.of(name, configs, &live))?
            },
            refusal: &|_| None,
            now: Timestamp::now(),
        };
        let targets = wanted.targets.as_ref().ok().filter(|_| definition.is_managed());
        let plan = targets.map(|targets| plan::plan(&snapshot, targets)).unwrap_or_default();
        let why_kept = install::why_none_is_removed(&definition, &wanted).unwrap_or(
            "No Placement selects it. The add-on is removed once the cluster is reachable.".into(),
        );
        let explain = |(cluster, entry): (&String, &ForCluster)| {
            let placement = entry.placement.and_then(|index| definition.placements().get(index));
            let placement = placement.map(|it| Key::new(&it.namespace, &it.name).to_string());
            let (state, cause) = match plan.clusters.get(cluster.as_str()) {
                Some(judged) => (judged.word, judged.cause.as_str()),
                None if targets.is_none() => ("unchanged", ""),
                None => ("unselected", why_kept.as_str()),
            };
            let addon = entry.addon.as_deref().map(|addon| &**addon);
            let failure = addon
                .and_then(ManagedClusterAddOn::failure)
                .filter(|it| cause.is_empty() || state == "progressing" || it.type_ == HOOK_FAILED);
            ClusterExplanation {
                name: cluster.clone(),
                state,
                reason: failure.map_or(cause, |failure| &failure.message).to_owned(),
                namespace: addon
                    .map(|addon| addon.status_or_default().namespace)
                    .unwrap_or_default(),
                configs: entry
                    .configs
                    .iter()
                    .map(|choice| chosen(choice, addon, placement.as_deref()))
                    .collect(),
                warnings: if definition.is_template() {
                    self.warnings(cluster, &entry.configs)
                } else {
                    Vec::new()
                },
                placement,
            }
        };
        Ok(wanted.clusters.iter().map(explain).collect())
    }

    fn wanted(&self, definition: &Definition) -> Wanted {
        let live = |kind: &_, version: &_| self.live.get(kind, version);
        Wanted::new(definition, self.addons.all(), &live, |key| self.fleet.decided(key))
    }

    fn warnings(&self, cluster: &str, configs: &[Choice]) -> Vec<String> {
        let first =
            |is_of_kind: fn(&ConfigKind) -> bool| configs.iter().find(|it| is_of_kind(&it.kind));
        let [template, deployment] = [first(config::is_template), first(config::is_deployment)];
        let unread =
            configs.iter().filter(|choice| ![template, deployment].contains(&Some(choice)));
        let mut warnings: Vec<_> = unread
            .map(|it| format!("{} is not read: a template add-on uses one template and one deployment config.", it.title()))
            .collect();
        let contents = |choice: Option<&Choice>| self.live.get(&choice?.kind, &choice?.version);
        let Some(template) = contents(template) else { return warnings };
        let configs = Configs { template, deployment: contents(deployment), is_exact: true };
        let key = Key::new(cluster, &self.key.name);
        let rendered = configs.for_cluster(&key).and_then(|template| template.render("").ok());
        for name in rendered.into_iter().flat_map(|rendered| rendered.unknown_variables) {
            warnings
                .push(format!("No deployment config sets the variable {name}, so it is empty."));
        }
        warnings
    }
}

fn chosen(
    choice: &Choice,
    addon: Option<&ManagedClusterAddOn>,
    placement: Option<&str>,
) -> ChosenConfig {
    let references = addon.map_or(&[][..], ManagedClusterAddOn::config_references);
    let given = references.iter().find(|reference| choice.is_in(reference));
    let source = match choice.source {
        Source::Cluster => {
            format!("ManagedClusterAddOn {}", addon.map(Key::of).unwrap_or_default())
        }
        Source::Placement => format!("Placement {}", placement.unwrap_or_default()),
        Source::Default => "the add-on's defaults".into(),
    };
    ChosenConfig {
        kind: choice.kind.clone(),
        version: choice.version.clone(),
        title: choice.title(),
        source,
        is_given: given.is_some(),
        last_applied: references
            .iter()
            .find(|it| it.kind == choice.kind && given.is_none_or(|given| given == *it))
            .and_then(|it| it.last_applied_config.clone())
            .filter(|it| *it != choice.version),
        is_applied: given.is_some_and(|it| it.last_applied_config == it.desired_config),
    }
}
