//! What propagation's controllers share.

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::Client;
use serde_json::Value;
use towline_api::{
    binding::ResourceBinding,
    capacity::Capacity,
    cluster::ManagedCluster,
    interpreter::{ResourceInterpreterCustomization, TypeName},
    multi_cluster_service::MultiClusterService,
    overrides::OverridePolicy,
    propagation::PropagationPolicy,
    quota::FederatedResourceQuota,
};
use towline_control::{Cache, Indexed, Key, Objects, Queue, Scope, Unreadable, Watches};
use towline_kinds::interpreter::{Interpreter, scripts_for};

use super::{
    dependencies,
    groups::Group,
    id::TemplateId,
    members::Members,
    queries::store::Queries,
    queue::TemplateQueue,
    reservations::Reservations,
    scoped::Scoped,
    surroundings::{Asked, Surroundings},
    teams::Teams,
    templates::Templates,
    usage::{NamespaceUsage, UsageLedger},
    work::Work,
};
use crate::{
    fleet::Fleet,
    placement::outage::holds::Holds,
    work::{names::PROPAGATED_LABEL, writer::WorkWriter},
};

/// The only key of the policy controller, which looks at all policies together.
pub(super) const ALL_POLICIES: &str = "policies";

pub(super) struct Caches {
    pub(super) client: Client,
    pub(super) template_queue: TemplateQueue,
    pub(super) policy_queue: Queue<&'static str>,
    pub(super) clusters: Cache<ManagedCluster>,
    pub(super) members: Members,
    pub(super) teams: Teams,
    pub(super) templates: Templates,
    pub(super) policies: Scoped<PropagationPolicy>,
    pub(super) overrides: Scoped<OverridePolicy>,
    pub(super) bindings: Scoped<ResourceBinding>,
    pub(super) customizations: Cache<ResourceInterpreterCustomization>,
    pub(super) works: WorkWriter<Work>,
    pub(super) queries: Queries,
    pub(super) quotas: Cache<FederatedResourceQuota>,
    pub(super) services: Cache<MultiClusterService>,
    /// Each one's value.
    pub(super) priority_classes: Cache<i32>,
    pub(super) holds: Holds,
    pub(super) usage: UsageLedger,
    pub(super) reservations: Reservations,
    bindings_by_group: Indexed<Group, ResourceBinding>,
    bindings_by_template: [Indexed<TemplateId, ResourceBinding>; 2],
    bindings_by_dependency: Indexed<TemplateId, ResourceBinding>,
    works_by_name: Indexed<String, Work>,
}

impl Caches {
    pub(super) fn watch(fleet: &Fleet) -> Self {
        let client = &fleet.client;
        let template_queue = TemplateQueue::default();
        let bindings = Scoped::watch(client);
        let works = WorkWriter::watch(fleet, Scope::labels(PROPAGATED_LABEL), Work::read);
        let by_template = |cache: &Cache<_>| Indexed::new(cache.clone(), TemplateId::of_binding);
        Self {
            client: client.clone(),
            policy_queue: Queue::default(),
            clusters: fleet.clusters().clone(),
            members: Members::watch(fleet.clusters()),
            teams: Teams::watch(fleet),
            templates: Templates::new(&template_queue),
            policies: Scoped::watch(client),
            overrides: Scoped::watch_partial(client),
            customizations: fleet.customizations().clone(),
            queries: Queries::watch(client),
            quotas: Cache::of(client, Scope::default()).empty_if_unserved(),
            services: Cache::of(client, Scope::default()).empty_if_unserved(),
            priority_classes: Cache::start(
                Objects::of::<PriorityClass>(client),
                Scope::default(),
                |class| class["value"].as_i64().unwrap_or(0).try_into().ok(),
            ),
            holds: fleet.holds().clone(),
            usage: UsageLedger::watch(&bindings.namespaced),
            reservations: Reservations::default(),
            bindings_by_group: Indexed::under_each(bindings.namespaced.clone(), Group::of_binding),
            bindings_by_template: bindings.both().map(by_template),
            bindings_by_dependency: Indexed::under_each(
                bindings.namespaced.clone(),
                dependencies::of_binding,
            ),
            works_by_name: Indexed::new(works.cache.clone(), |key, _| key.name.clone()),
            template_queue,
            bindings,
            works,
        }
    }

    /// Declares that a controller reads all of these. The templates' watches come and go, so each
    /// reconcile checks its own.
    pub(super) fn read_by<K: Clone + Ord + Hash + Send + Sync + 'static>(
        &self,
        watches: Watches<K>,
    ) -> Watches<K> {
        watches
            .reads(&self.clusters)
            .reads(&self.teams.namespaces)
            .reads(&self.teams.sets)
            .reads(&self.teams.bindings)
            .reads(&self.policies.namespaced)
            .reads(&self.policies.global)
            .reads(&self.overrides.namespaced)
            .reads(&self.overrides.global)
            .reads(&self.bindings.namespaced)
            .reads(&self.bindings.global)
            .reads(&self.customizations)
            .reads(self.queries.cache())
            .reads(&self.quotas)
            .reads(&self.services)
            .reads(&self.priority_classes)
            .reads(&self.works.cache)
    }

    pub(super) fn binding_of(&self, id: &TemplateId) -> Option<Arc<ResourceBinding>> {
        let mut found = self.bindings_by_template.iter().flat_map(|index| index.of(id));
        found.next().map(|(_, binding)| binding)
    }

    /// The bindings whose templates take this one along.
    pub(super) fn parents_of(
        &self,
        id: &TemplateId,
        template: &Value,
    ) -> Vec<Arc<ResourceBinding>> {
        let mut parents = BTreeMap::from_iter(self.bindings_by_dependency.of(&id.of_any_name()));
        parents.retain(|_, parent| dependencies::takes_along(parent, id, template));
        parents.extend(self.bindings_by_dependency.of(id));
        parents.into_values().collect()
    }

    pub(super) fn interpreter_for(&self, template: &Value) -> Interpreter {
        let all = self.customizations.values();
        Interpreter::new(scripts_for(all.iter().map(Arc::as_ref), &TypeName::of(template)))
    }

    /// By cluster.
    pub(super) fn works_named(&self, name: &str) -> BTreeMap<String, Arc<Work>> {
        self.works_by_name
            .of(&name.to_owned())
            .into_iter()
            .map(|(key, work)| (key.namespace, work))
            .collect()
    }

    pub(super) fn count_works(&self, id: &TemplateId) -> usize {
        self.works_by_name.count(&id.work_name())
    }

    /// Those of `policies` that could be read only in part.
    pub(super) fn unreadable_overrides(
        &self,
        policies: &[Arc<OverridePolicy>],
    ) -> BTreeMap<Key, Unreadable> {
        let keys = policies.iter().map(|policy| Key::of(&**policy));
        keys.filter_map(|key| self.overrides.why_unreadable(&key).map(|why| (key, why))).collect()
    }
}

impl Surroundings for Caches {
    fn scheduling_query(&self, cluster: &str) -> Asked {
        self.queries.for_scheduling(cluster)
    }

    fn free_after_reservations(&self, cluster: &str) -> Option<Capacity> {
        self.reservations.ceiling(cluster)
    }

    fn group_members(&self, group: &Group) -> Vec<Arc<ResourceBinding>> {
        self.bindings_by_group.of(group).into_iter().map(|(_, binding)| binding).collect()
    }

    fn priority_of_class(&self, name: &str) -> Option<i32> {
        self.priority_classes.get(&Key::global(name)).map(|value| *value)
    }

    fn quotas(&self, namespace: &str) -> Vec<Arc<FederatedResourceQuota>> {
        self.quotas.in_namespace(namespace).into_iter().map(|(_, quota)| quota).collect()
    }

    fn usage(&self, namespace: &str) -> Arc<NamespaceUsage> {
        self.usage.of(namespace)
    }

    fn is_in_outage(&self, cluster: &str) -> bool {
        self.holds.is_failover_held(cluster)
    }
}
