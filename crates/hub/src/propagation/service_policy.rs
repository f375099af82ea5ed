//! A MultiClusterService takes its Service from any policy, and acts as that Service's policy.

use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;
use towline_api::{
    multi_cluster_service::MultiClusterService,
    propagation::{Affinity, DEFAULT_SCHEDULER, PropagationPolicy},
};
use towline_control::Key;

use super::id::{GroupKind, TemplateId};

/// A template with this label belongs to another controller, unless that is this one.
pub(super) const CLAIMED_BY: &str = "resourcetemplate.karmada.io/claimed-by";
pub(super) const CLAIMANT: &str = "MultiClusterService";

pub(super) fn service_id(key: &Key) -> TemplateId {
    TemplateId::new(&GroupKind::new("v1", "Service"), key)
}

/// `find` gives the MultiClusterService of a name. Returns `None` if none claims the template.
pub(super) fn for_template<S: std::ops::Deref<Target = MultiClusterService>>(
    id: &TemplateId,
    find: impl FnOnce(&Key) -> Option<S>,
) -> Option<PropagationPolicy> {
    let key = Some(id.key()).filter(|key| service_id(key) == *id)?;
    let service = find(&key).filter(|service| service.spec.is_cross_cluster())?;
    let lists = [&service.spec.provider_clusters, &service.spec.consumer_clusters];
    let mut policy = PropagationPolicy {
        metadata: ObjectMeta { uid: service.uid(), ..key.metadata() },
        spec: Default::default(),
    };
    policy.spec.scheduler_name = DEFAULT_SCHEDULER.into();
    // A cluster's pods may serve and its clients may call, long after a taint has begun to evict.
    let stays = json!({ "operator": "Exists", "effect": "NoExecute" });
    policy.spec.placement.cluster_tolerations.extend(serde_json::from_value(stays).ok());
    if lists.iter().all(|list| !list.is_empty()) {
        let cluster_names = lists.into_iter().flatten().map(|it| it.name.clone()).collect();
        policy.spec.placement.cluster_affinity =
            Some(Affinity { cluster_names, ..Affinity::default() });
    }
    Some(policy)
}

/// A stored policy always has a selector.
pub(super) fn is_of_service(policy: &PropagationPolicy) -> bool {
    policy.spec.resource_selectors.is_empty()
}
