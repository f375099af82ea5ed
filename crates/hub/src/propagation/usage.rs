//! What a namespace's bindings have scheduled, for its quotas.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use towline_api::{binding::ResourceBinding, requirements::Requirements};
use towline_control::{Cache, lock};
use towline_schedule::{propagation::Shares, quota::Usage};

use super::memory::Memory;

#[derive(Clone, Default)]
pub(super) struct NamespaceUsage {
    pub(super) total: Usage,
    by_cluster: HashMap<String, Usage>,
}

/// One binding's part.
#[derive(Default, PartialEq)]
pub(super) struct Scheduled {
    pub(super) replica: Usage,
    pub(super) shares: Shares,
}

impl Scheduled {
    pub(super) fn of(binding: &ResourceBinding) -> Self {
        let spec = &binding.spec;
        if spec.clusters.iter().all(|it| it.replicas <= 0) || Memory::of(binding).has_ended {
            return Self::default();
        }
        let shares =
            spec.clusters.iter().map(|it| (it.name.clone(), it.replicas.max(0).unsigned_abs()));
        Self {
            replica: Usage::of_replica(&Requirements::stored(spec.replica_requirements.as_ref())),
            shares: shares.collect(),
        }
    }

    pub(super) fn total(&self) -> Usage {
        self.replica.times(self.shares.values().fold(0, |sum, share| share.saturating_add(sum)))
    }

    pub(super) fn on(&self, cluster: &str) -> Usage {
        self.replica.times(self.shares.get(cluster).copied().unwrap_or(0))
    }
}

impl NamespaceUsage {
    pub(super) fn of<'a>(bindings: impl Iterator<Item = &'a ResourceBinding>) -> Self {
        let mut usage = Self::default();
        for binding in bindings {
            usage.change(&Scheduled::of(binding), Usage::add);
        }
        usage
    }

    pub(super) fn on(&self, cluster: &str) -> Usage {
        self.by_cluster.get(cluster).cloned().unwrap_or_default()
    }

    fn change(&mut self, scheduled: &Scheduled, operation: fn(&mut Usage, &Usage)) {
        operation(&mut self.total, &scheduled.total());
        for cluster in scheduled.shares.keys() {
            operation(self.by_cluster.entry(cluster.clone()).or_default(), &scheduled.on(cluster));
        }
    }
}

/// Running totals, for the namespaces that have been asked about.
pub(super) struct UsageLedger {
    bindings: Cache<ResourceBinding>,
    totals: Arc<Mutex<HashMap<String, Arc<NamespaceUsage>>>>,
}

impl UsageLedger {
    pub(super) fn watch(bindings: &Cache<ResourceBinding>) -> Self {
        let ledger = Self { bindings: bindings.clone(), totals: Arc::default() };
        let totals = ledger.totals.clone();
        bindings.on_later_change(move |key, old, new| {
            let mut totals = lock(&totals);
            let Some(usage) = totals.get_mut(&key.namespace).map(Arc::make_mut) else { return };
            usage.change(&old.map(Scheduled::of).unwrap_or_default(), Usage::take);
            usage.change(&new.map(Scheduled::of).unwrap_or_default(), Usage::add);
        });
        ledger
    }

    pub(super) fn of(&self, namespace: &str) -> Arc<NamespaceUsage> {
        let count = || {
            let bindings = self.bindings.in_namespace(namespace);
            NamespaceUsage::of(bindings.iter().map(|(_, binding)| &**binding)).into()
        };
        lock(&self.totals).entry(namespace.to_owned()).or_insert_with(count).clone()
    }

    pub(super) fn forget(&self, namespace: &str) {
        lock(&self.totals).remove(namespace);
    }
}
