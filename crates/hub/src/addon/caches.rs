//! What the add-on controllers watch, besides what all of the hub's share.

use std::sync::Arc;

use towline_api::{addon::ConfigReference, names::ADDON_NAME_LABEL};
use towline_control::{Cache, Indexed, Key, Objects, Scope};

use super::{
    config::{self, Config, LiveConfigs},
    definition::Definition,
    revisions::Revisions,
    template::Configs,
    work::{self, Work},
};
use crate::{fleet::Fleet, stored_addon::AddOn, work::writer::WorkWriter};

pub(super) struct Caches<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) definitions: Cache<Definition>,
    /// By their name.
    pub(super) addons: Arc<Indexed<String, AddOn>>,
    pub(super) live: LiveConfigs,
    pub(super) revisions: Revisions,
    pub(super) writer: WorkWriter<Work>,
    /// By their ManagedClusterAddOn.
    pub(super) works: Indexed<Key, Work>,
}

impl<'a> Caches<'a> {
    pub(super) fn start(fleet: &'a Fleet) -> Self {
        let client = &fleet.client;
        let writer = WorkWriter::watch(fleet, Scope::labels(ADDON_NAME_LABEL), Work::read);
        Self {
            fleet,
            definitions: Cache::start(
                Objects::of::<Definition>(client),
                Scope::default(),
                Definition::read,
            ),
            addons: Indexed::new(fleet.addons().clone(), |key, _| key.name.clone()).into(),
            live: LiveConfigs::watch(client),
            revisions: Revisions::watch(client),
            works: Indexed::new(writer.cache.clone(), |_, work| work.addon.clone()),
            writer,
        }
    }

    pub(super) fn deployed_works(&self, addon: &AddOn) -> Vec<(Key, Arc<Work>)> {
        work::deployed(&self.works, addon)
    }

    pub(super) fn works_of(&self, addon: &AddOn) -> Vec<Arc<Work>> {
        self.deployed_works(addon).into_iter().map(|(_, work)| work).collect()
    }

    /// Whether the hub is this add-on's own manager. That holds on while a deleted definition's
    /// add-ons run their hooks.
    pub(super) fn runs_template(&self, addon: &AddOn) -> bool {
        let key = Key::global(&Key::of(addon).name);
        match self.definitions.get(&key) {
            Some(definition) => definition.is_managed() && definition.is_template(),
            None => {
                let mut references = addon.config_references().iter();
                self.definitions.is_absent(&key)
                    && references.any(|it| config::is_template(&it.kind))
            }
        }
    }

    /// The contents of the configs that a cluster has been given. Where another manager gave it an
    /// earlier version, of which no revision exists, the present one stands in.
    pub(super) fn configs_of(&self, addon: &AddOn) -> Option<Configs> {
        let name = Key::of(addon).name;
        let mut is_exact = true;
        let mut contents = |reference: &ConfigReference| -> Option<Arc<Config>> {
            let version = reference.desired_config.as_ref()?;
            let live = self.live.get(&reference.kind, version);
            let same = live.clone().filter(|live| live.hash == version.spec_hash);
            // No hash shows that the annotation has been lost, so no rollout would pace the move back.
            let stored = self.revisions.get(&name, &version.spec_hash);
            let exact = stored.into_iter().chain(same).max_by_key(|it| it.moves_to_default());
            is_exact &= exact.is_some();
            exact.or(live)
        };
        let first = |is_of_kind: fn(&_) -> bool| {
            addon.config_references().iter().find(|it| is_of_kind(&it.kind))
        };
        let template = contents(first(config::is_template)?)?;
        let deployment = match first(config::is_deployment) {
            Some(reference) => Some(contents(reference)?),
            None => None,
        };
        Some(Configs { template, deployment, is_exact })
    }
}
