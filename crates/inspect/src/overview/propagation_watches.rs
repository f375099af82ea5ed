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

use super::{propagation_problem::Problem, watch_status::WatchStatus};

type Problems = Cache<Option<Arc<Problem>>>;

pub(super) struct PropagationWatches {
    is_for_whole_hub: bool,
    bindings: Vec<Problems>,
    /// Policies, interpreters, autoscalers, quotas and shared Services.
    resources: Vec<Problems>,
}

impl PropagationWatches {
    /// An empty `namespace` stands for the whole hub.
    pub(super) fn start(client: &Client, namespace: &str) -> Self {
        let of_resource = |object| Some(Problem::of_resource(&object).map(Arc::new));
        let of_binding = |binding| Some(Problem::of_binding(&binding).map(Arc::new));
        let watch = |kind: Kind, read: fn(Value) -> _| {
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
        let mut bindings = vec![watch(Kind::of::<ResourceBinding>(), of_binding)];
        let is_for_whole_hub = namespace.is_empty();
        if is_for_whole_hub {
            bindings.push(watch(global_kind::<ResourceBinding>(), of_binding));
            kinds.extend([
                global_kind::<PropagationPolicy>(),
                global_kind::<OverridePolicy>(),
                Kind::of::<ClusterTaintPolicy>(),
                Kind::of::<ResourceInterpreterCustomization>(),
            ]);
        }
        let resources = kinds.into_iter().map(|kind| watch(kind, of_resource)).collect();
        Self { is_for_whole_hub, bindings, resources }
    }

    /// The resources that the user may not read count as one watch, so that they take one line. A
    /// team is not meant to read all of them.
    pub(super) async fn after_first_lists(&self) -> Vec<WatchStatus> {
        let (mut watches, resources) = tokio::join!(
            join_all(self.bindings.iter().map(WatchStatus::after_first_list)),
            join_all(self.resources.iter().map(WatchStatus::after_first_list)),
        );
        let (forbidden, others): (Vec<_>, Vec<_>) =
            resources.into_iter().partition(WatchStatus::is_forbidden);
        watches.extend(others);
        watches.extend(WatchStatus::joined(forbidden).filter(|_| self.is_for_whole_hub));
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
