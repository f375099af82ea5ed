//! The watches of Karmada's kinds. They keep only what is wrong with each object.

use std::sync::Arc;

use futures::future::join_all;
use kube::Client;
use serde_json::Value;
use towline_api::{
    autoscaling::FederatedHPA, binding::ResourceBinding, cron_autoscaling::CronFederatedHPA,
    interpreter::ResourceInterpreterCustomization, multi_cluster_service::MultiClusterService,
    overrides::OverridePolicy, propagation::PropagationPolicy, quota::FederatedResourceQuota,
    taint_policy::ClusterTaintPolicy,
};
use towline_control::{Cache, Kind, Scope};
use towline_hub::global_kind;

use super::{propagation_troubles::Problem, watch_status::WatchStatus};

type Problems = Cache<Option<Arc<Problem>>>;

pub(super) struct PropagationWatches {
    bindings: [Problems; 2],
    /// Policies, interpreters, autoscalers, quotas and shared Services.
    resources: Vec<Problems>,
}

impl PropagationWatches {
    /// An empty `namespace` stands for the whole hub.
    pub(super) fn start(client: &Client, namespace: &str) -> Self {
        let of_resource = |object| Some(Problem::of_resource(&object).map(Arc::new));
        let of_binding = |binding| Some(Problem::of_binding(&binding).map(Arc::new));
        let watch = |kind: Kind, namespace: &str, read: fn(Value) -> _| {
            Cache::start(kind.objects(client), Scope::namespace(namespace), read)
        };
        let mut kinds = vec![
            Kind::of::<PropagationPolicy>(),
            Kind::of::<OverridePolicy>(),
            Kind::of::<FederatedHPA>(),
            Kind::of::<CronFederatedHPA>(),
            Kind::of::<FederatedResourceQuota>(),
            Kind::of::<MultiClusterService>(),
        ];
        if namespace.is_empty() {
            kinds.extend([
                global_kind::<PropagationPolicy>(),
                global_kind::<OverridePolicy>(),
                Kind::of::<ClusterTaintPolicy>(),
                Kind::of::<ResourceInterpreterCustomization>(),
            ]);
        }
        let resources = kinds.into_iter().map(|kind| watch(kind, namespace, of_resource));
        Self {
            resources: resources.collect(),
            bindings: [
                watch(Kind::of::<ResourceBinding>(), namespace, of_binding),
                watch(global_kind::<ResourceBinding>(), "", of_binding),
            ],
        }
    }

    /// Returns the watches of the bindings, since only their failure is reported.
    pub(super) async fn after_first_lists(&self) -> Vec<WatchStatus> {
        let all = self.bindings.iter().chain(&self.resources);
        let mut watches = join_all(all.map(WatchStatus::after_first_list)).await;
        watches.truncate(self.bindings.len());
        watches
    }

    /// A policy comes before the bindings that its problem may hold up.
    pub(super) fn problems(&self) -> Vec<Arc<Problem>> {
        let mut problems = Vec::new();
        for cache in self.resources.iter().chain(&self.bindings) {
            cache.each(|_, problem| problems.extend(problem.clone()));
        }
        problems
    }
}
