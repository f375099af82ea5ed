//! What a plan may look up beyond its own template. The controller answers from its caches, and
//! `explain` and `diff` from lists. Each default is that of a hub that uses none of this.

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::{
    binding::ResourceBinding, capacity::Capacity, query::ClusterQuery,
    quota::FederatedResourceQuota,
};

use super::{groups::Group, usage::NamespaceUsage};

pub(super) trait Surroundings {
    fn scheduling_query(&self, _cluster: &str) -> Asked {
        Asked::default()
    }

    /// The most that is free on a cluster, if replicas were placed there since its last report.
    fn free_after_reservations(&self, _cluster: &str) -> Option<Capacity> {
        None
    }

    fn group_members(&self, _group: &Group) -> Vec<Arc<ResourceBinding>> {
        Vec::new()
    }

    fn priority_of_class(&self, _name: &str) -> Option<i32> {
        None
    }

    fn quotas(&self, _namespace: &str) -> Vec<Arc<FederatedResourceQuota>> {
        Vec::new()
    }

    /// It is asked only of a namespace that has a quota.
    fn usage(&self, _namespace: &str) -> Arc<NamespaceUsage> {
        Arc::default()
    }

    /// Whether the cluster fell silent together with many others, or may have.
    fn is_in_outage(&self, _cluster: &str) -> bool {
        false
    }
}

/// How the scheduler's questions to one cluster stand.
#[derive(Default)]
pub(super) struct Asked {
    pub(super) query: Option<Arc<ClusterQuery>>,
    /// Until when an answer to the query's latest questions may still come.
    pub(super) answer_due: Option<Timestamp>,
    /// The hub will add a question that the query lacks.
    pub(super) can_ask: bool,
}
