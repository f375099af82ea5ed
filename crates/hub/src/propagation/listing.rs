//! What `explain` and `diff` read in place of the controller's caches: one list of each kind.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_api::{
    binding::ResourceBinding,
    cluster::ManagedCluster,
    interpreter::{ResourceInterpreterCustomization, TypeName},
    multi_cluster_service::MultiClusterService,
    overrides::OverridePolicy,
    propagation::PropagationPolicy,
    query::{ClusterQuery, SCHEDULING_QUERY},
    quota::FederatedResourceQuota,
};
use towline_control::{Failure, Key, Kind, Objects, Partial, Scope, Step, Unreadable};
use towline_kinds::interpreter::{Interpreter, scripts_for};
use towline_schedule::propagation::Member;

use super::{
    contents,
    groups::Group,
    id::TemplateId,
    scoped::global_kind,
    service_policy,
    snapshot::Snapshot,
    surroundings::{Asked, Surroundings},
    teams::Confinement,
    usage::NamespaceUsage,
    work::Work,
};
use crate::Proposal;

pub(super) struct Listing {
    pub(super) policies: Listed<PropagationPolicy>,
    pub(super) overrides: Listed<OverridePolicy>,
    pub(super) bindings: BTreeMap<TemplateId, ResourceBinding>,
    customizations: Vec<ResourceInterpreterCustomization>,
    services: Vec<MultiClusterService>,
    quotas: Vec<Arc<FederatedResourceQuota>>,
    priority_classes: Vec<PriorityClass>,
    /// The scheduler's, by cluster.
    queries: BTreeMap<String, Arc<ClusterQuery>>,
    pub(super) members: Vec<Member>,
    /// By namespace.
    teams: BTreeMap<String, Confinement>,
}

/// The objects of one of Karmada's kinds, and of its hub-wide twin.
pub(super) struct Listed<K> {
    pub(super) readable: Vec<K>,
    pub(super) unreadable: BTreeMap<Key, Unreadable>,
    /// What could be read of the unreadable ones.
    partial: Vec<K>,
}

impl Listing {
    /// Reads the hub-wide objects, and those of `namespace` if there is one. An empty name stands
    /// for every namespace.
    pub(super) async fn read(
        client: &Client,
        proposal: &Proposal,
        namespace: Option<&str>,
    ) -> Result<Self, Failure> {
        let cluster_kind = Kind::of::<ManagedCluster>();
        let (policies, overrides, bindings, clusters) = tokio::try_join!(
            Listed::read(client, proposal, namespace),
            Listed::read(client, proposal, namespace),
            Listed::<ResourceBinding>::read(client, proposal, namespace),
            proposal.list(client, &cluster_kind, ""),
        )?;
        let clusters = clusters.values().filter_map(|cluster| Partial::decode(cluster).ok());
        let clusters: Vec<_> = clusters.map(|cluster| Arc::new(cluster.object)).collect();
        let by_template = |binding| (TemplateId::of_binding(&Key::of(&binding), &binding), binding);
        let quotas = read_optional(client, proposal, namespace.unwrap_or_default()).await?;
        Ok(Self {
            policies,
            overrides,
            bindings: bindings.readable.into_iter().map(by_template).collect(),
            members: clusters.iter().map(|cluster| Member::of(cluster)).collect(),
            customizations: read_optional(client, proposal, "").await?,
            services: read_optional(client, proposal, namespace.unwrap_or_default()).await?,
            quotas: quotas.into_iter().map(Arc::new).collect(),
            priority_classes: read_optional(client, proposal, "").await?,
            queries: read_queries(client, SCHEDULING_QUERY).await?,
            teams: Confinement::read_all(client, &clusters).await?,
        })
    }

    /// Calls `visit` with what the controller would know of the template.
    pub(super) fn with_snapshot<R>(
        &self,
        id: &TemplateId,
        template: &Value,
        has_status_subresource: bool,
        works: &BTreeMap<String, Arc<Work>>,
        parents: Vec<&ResourceBinding>,
        visit: impl FnOnce(&Snapshot<'_>) -> R,
    ) -> R {
        let overrides = self.overrides.readable.iter().chain(&self.overrides.partial);
        let mut overrides: Vec<_> = overrides.filter(|policy| reaches(*policy, id)).collect();
        // The controller has those of the namespace first, and a work's digest follows that order.
        overrides
            .sort_by_key(|policy| (policy.metadata.namespace.is_none(), &policy.metadata.name));
        let confinement = self.teams.get(&id.namespace);
        visit(&Snapshot {
            contents: contents::of(template),
            interpreter: &Interpreter::patient(scripts_for(
                &self.customizations,
                &TypeName::of(template),
            )),
            has_status_subresource,
            binding: self.bindings.get(id),
            policies: self.policies.readable.iter().filter(|policy| reaches(*policy, id)).collect(),
            unreadable_overrides: self.overrides.unreadable.clone(),
            members: confinement.map_or(&self.members, |own| &own.members),
            team: confinement.map(|own| &*own.team),
            service_policy: service_policy::for_template(id, |key| {
                self.services.iter().find(|it| Key::of(*it) == *key)
            }),
            surroundings: self,
            reports_due: None,
            is_policy_unreadable: &|key| self.policies.unreadable.contains_key(key),
            is_binding_name_free: &|_| true,
            is_parent_lingering: &|_, _| false,
            now: Timestamp::now(),
            id,
            template,
            overrides,
            parents,
            works,
        })
    }

    /// A sentence for each override policy that cannot be read.
    pub(super) fn override_notes(&self) -> impl Iterator<Item = String> {
        let sentences = self.overrides.unreadable.keys().map(|key| self.overrides.describe(key));
        sentences.map(|it| format!("{it}. The hub changes no copy of an object that it selects."))
    }
}

impl Surroundings for Listing {
    fn scheduling_query(&self, cluster: &str) -> Asked {
        Asked { query: self.queries.get(cluster).cloned(), ..Asked::default() }
    }

    fn group_members(&self, group: &Group) -> Vec<Arc<ResourceBinding>> {
        let all = self
            .bindings
            .iter()
            .filter(|(id, it)| Group::all_of(&id.namespace, &it.spec).contains(group));
        all.map(|(_, binding)| Arc::new(binding.clone())).collect()
    }

    fn priority_of_class(&self, name: &str) -> Option<i32> {
        self.priority_classes.iter().find(|class| Key::of(*class).name == name).map(|it| it.value)
    }

    fn quotas(&self, namespace: &str) -> Vec<Arc<FederatedResourceQuota>> {
        self.quotas
            .iter()
            .filter(|quota| Key::of(&***quota).namespace == namespace)
            .cloned()
            .collect()
    }

    fn usage(&self, namespace: &str) -> Arc<NamespaceUsage> {
        let own = self.bindings.iter().filter(|(id, _)| id.namespace == namespace);
        NamespaceUsage::of(own.map(|(_, binding)| binding)).into()
    }
}

/// The queries of one name, by cluster. There are none for someone who may not read them.
pub(super) async fn read_queries(
    client: &Client,
    name: &str,
) -> Result<BTreeMap<String, Arc<ClusterQuery>>, Failure> {
    let scope = Scope::named(&Key::global(name));
    let listed: Vec<ClusterQuery> =
        match Objects::of::<ClusterQuery>(client).list_partial_as(&scope).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Vec::new(),
            listed => listed.step("list the clusters' queries")?,
        };
    Ok(listed.into_iter().map(|query| (Key::of(&query).namespace, Arc::new(query))).collect())
}

/// For a kind that an earlier hub lacks, and that a team's member may not read.
pub(super) async fn read_optional<K: Resource<DynamicType = ()> + DeserializeOwned>(
    client: &Client,
    proposal: &Proposal,
    namespace: &str,
) -> Result<Vec<K>, Failure> {
    let listed = match proposal.list(client, &Kind::of::<K>(), namespace).await {
        Err(failure) if matches!(failure.cause.code(), Some(403 | 404)) => BTreeMap::new(),
        listed => listed?,
    };
    Ok(listed.into_values().filter_map(|object| towline_control::typed(object).ok()).collect())
}

fn reaches(policy: &impl Resource, template: &TemplateId) -> bool {
    policy.meta().namespace.as_ref().is_none_or(|namespace| *namespace == template.namespace)
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Listed<K> {
    async fn read(
        client: &Client,
        proposal: &Proposal,
        namespace: Option<&str>,
    ) -> Result<Self, Failure> {
        let mut objects = proposal.list(client, &global_kind::<K>(), "").await?;
        if let Some(namespace) = namespace {
            objects.extend(proposal.list(client, &Kind::of::<K>(), namespace).await?);
        }
        let mut listed =
            Self { readable: Vec::new(), unreadable: BTreeMap::new(), partial: Vec::new() };
        for (key, object) in objects {
            match towline_control::typed(object.clone()) {
                Ok(object) => listed.readable.push(object),
                Err(why) => {
                    listed.unreadable.insert(key, why);
                    listed.partial.extend(Partial::decode(&object).map(|partial| partial.object));
                }
            }
        }
        Ok(listed)
    }

    /// Names an unreadable object and says why, without a full stop.
    pub(super) fn describe(&self, key: &Key) -> String {
        let kind = if key.namespace.is_empty() { global_kind::<K>() } else { Kind::of::<K>() };
        let why = self.unreadable.get(key).unwrap_or(&Unreadable::Malformed);
        format!("{} {key} cannot be read: {why}", kind.name)
    }
}
