//! What several of the hub's controllers follow. Each kind has one watch, from its first use.

use std::{
    cell::{Cell, OnceCell},
    sync::Arc,
};

use kube::Client;
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    interpreter::ResourceInterpreterCustomization,
    placement::Placement,
};
use towline_control::{Cache, Indexed, Key, Objects, Scope, SharedList, metrics};

use crate::{
    placement::{
        decision::{self, Decision},
        outage::holds::Holds,
    },
    registration::holder::{self, Holder},
    stored_addon::AddOn,
};

pub(crate) struct Fleet {
    pub(crate) client: Client,
    /// How many controllers have yet to start.
    starting: Cell<usize>,
    /// Clusters are held in an outage of over this share of the fleet.
    hold_percent: u8,
    /// Controllers watch their works separately, and share only the list that first fills their caches.
    pub(crate) first_list_of_works: SharedList,
    holds: OnceCell<Holds>,
    clusters: OnceCell<Cache<ManagedCluster>>,
    sets: OnceCell<Cache<ManagedClusterSet>>,
    bindings: OnceCell<Cache<ManagedClusterSetBinding>>,
    placements: OnceCell<Cache<Placement>>,
    decisions: OnceCell<Indexed<Key, Decision>>,
    addons: OnceCell<Cache<AddOn>>,
    holders: OnceCell<Cache<Holder>>,
    customizations: OnceCell<Cache<ResourceInterpreterCustomization>>,
}

impl Fleet {
    pub(crate) fn new(client: Client, controllers: usize, hold_percent: u8) -> Self {
        Self {
            client,
            starting: Cell::new(controllers),
            hold_percent,
            first_list_of_works: SharedList::default(),
            holds: OnceCell::new(),
            clusters: OnceCell::new(),
            sets: OnceCell::new(),
            bindings: OnceCell::new(),
            placements: OnceCell::new(),
            decisions: OnceCell::new(),
            addons: OnceCell::new(),
            holders: OnceCell::new(),
            customizations: OnceCell::new(),
        }
    }

    /// Each controller calls it once, when its caches are full.
    pub(crate) fn note_started(&self) {
        self.starting.update(|count| count.saturating_sub(1));
        if self.starting.get() == 0 {
            tracing::info!("the hub is running");
            metrics::set_ready(true);
        }
    }

    /// A cluster writes parts of its own object, and must not be able to hide it from a denial.
    pub(crate) fn clusters(&self) -> &Cache<ManagedCluster> {
        let objects = || Objects::of::<ManagedCluster>(&self.client);
        self.clusters.get_or_init(|| Cache::typed_partial(objects(), Scope::default()))
    }

    pub(crate) fn holds(&self) -> &Holds {
        self.holds.get_or_init(|| Holds::watch(self.clusters(), self.hold_percent))
    }

    pub(crate) fn sets(&self) -> &Cache<ManagedClusterSet> {
        self.sets.get_or_init(|| Cache::of(&self.client, Scope::default()))
    }

    pub(crate) fn bindings(&self) -> &Cache<ManagedClusterSetBinding> {
        self.bindings.get_or_init(|| Cache::of(&self.client, Scope::default()))
    }

    pub(crate) fn placements(&self) -> &Cache<Placement> {
        self.placements.get_or_init(|| Cache::of(&self.client, Scope::default()))
    }

    /// By their Placement.
    pub(crate) fn decisions(&self) -> &Indexed<Key, Decision> {
        self.decisions.get_or_init(|| decision::watch(&self.client))
    }

    /// A Placement, with its decisions.
    pub(crate) fn decided(&self, key: &Key) -> Option<(Arc<Placement>, Vec<Arc<Decision>>)> {
        let decisions = self.decisions().of(key).into_iter().map(|(_, decision)| decision);
        Some((self.placements().get(key)?, decisions.collect()))
    }

    pub(crate) fn addons(&self) -> &Cache<AddOn> {
        let objects = || Objects::of::<AddOn>(&self.client);
        self.addons.get_or_init(|| Cache::start(objects(), Scope::default(), AddOn::read))
    }

    pub(crate) fn holders(&self) -> &Cache<Holder> {
        self.holders.get_or_init(|| holder::watch(&self.client))
    }

    pub(crate) fn customizations(&self) -> &Cache<ResourceInterpreterCustomization> {
        let watch = || Cache::of(&self.client, Scope::default()).empty_if_unserved();
        self.customizations.get_or_init(watch)
    }

    /// The sets that are bound to a namespace.
    pub(crate) fn sets_of(&self, namespace: &str) -> Vec<Arc<ManagedClusterSet>> {
        let bindings = self.bindings().in_namespace(namespace).into_iter();
        bindings.filter_map(|(key, _)| self.sets().get(&Key::global(&key.name))).collect()
    }
}
