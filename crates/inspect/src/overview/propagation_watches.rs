//! The watches of Karmada's kinds.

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

use super::{propagated::Propagated, watch_status::WatchStatus};

pub(super) struct PropagationWatches {
    bindings: Vec<Cache<Propagated>>,
    /// Policies, interpreters, autoscalers, quotas and shared Services.
    resources: Vec<Cache<Propagated>>,
}

impl PropagationWatches {
    /// An empty `namespace` stands for the whole hub.
    pub(super) fn start(client: &Client, namespace: &str) -> Self {
        let of_binding = Propagated::of_binding;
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
        if namespace.is_empty() {
            bindings.push(watch(global_kind::<ResourceBinding>(), of_binding));
            kinds.extend([
                global_kind::<PropagationPolicy>(),
                global_kind::<OverridePolicy>(),
                Kind::of::<ClusterTaintPolicy>(),
                Kind::of::<ResourceInterpreterCustomization>(),
            ]);
        }
        let resources =
            kinds.into_iter().map(|kind| watch(kind, Propagated::of_resource)).collect();
        Self { bindings, resources }
    }

    /// Returns the watches of bindings, and those of the other kinds.
    pub(super) async fn after_first_lists(&self) -> (Vec<WatchStatus>, Vec<WatchStatus>) {
        tokio::join!(
            join_all(self.bindings.iter().map(WatchStatus::after_first_list)),
            join_all(self.resources.iter().map(WatchStatus::after_first_list)),
        )
    }

    /// A policy comes before the bindings that its problem may hold up.
    pub(super) fn caches(&self) -> impl Iterator<Item = &Cache<Propagated>> {
        self.resources.iter().chain(&self.bindings)
    }
}
