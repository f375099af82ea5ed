use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    Time,
    rebalancer::{BINDING_NOT_FOUND, ObservedWorkload, RebalanceResult, WorkloadRebalancer},
};
use towline_control::{
    Cache, Controller, Failure, Key, Next, ObjectRef, Outcome, Scope, Step, Watches,
};

use super::plan;
use crate::propagation::{
    caches::Caches,
    id::{GroupKind, TemplateId},
};

pub(in crate::propagation) struct RebalancerController<'a> {
    caches: &'a Caches,
    rebalancers: Cache<WorkloadRebalancer>,
}

impl Controller for RebalancerController<'_> {
    type Key = Key;
    const NAME: &'static str = "rebalancers";

    fn watches(&self) -> Watches<Key> {
        let bindings = &self.caches.bindings;
        Watches::new()
            .reads(&bindings.namespaced)
            .reads(&bindings.global)
            .map_ignoring_status(&self.rebalancers, Key::clone)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(rebalancer) = self.rebalancers.get(key) else { return Ok(Next::Idle) };
        // The same time on every try, so that a binding is scheduled afresh only once.
        let created =
            Time::from(rebalancer.creation_timestamp().map(|time| time.0).unwrap_or_default());
        let mut workloads = plan::workloads(&rebalancer);
        let mut marked = Ok(());
        for entry in workloads.iter_mut().filter(|entry| entry.result.is_none()) {
            marked = self.mark(entry, &created).await.and(marked);
        }
        let status = plan::status(&rebalancer, workloads, Timestamp::now());
        let written =
            self.rebalancers.patch_status(&rebalancer, rebalancer.status.as_ref(), &status).await;
        let rebalancer = written.step("update its status")?;
        marked?;

        let expiry = plan::expiry(&rebalancer);
        if expiry.is_some_and(|expiry| expiry <= Timestamp::now()) {
            // Someone may just have added a workload.
            let unchanged = json!({ "uid": rebalancer.uid(), "resourceVersion": rebalancer.resource_version() });
            self.rebalancers
                .objects()
                .delete(key, unchanged)
                .await
                .step("delete it after its TTL")?;
            return Ok(Next::Idle);
        }
        Ok(Next::at(expiry))
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.rebalancers.object_ref(key))
    }
}

impl<'a> RebalancerController<'a> {
    pub(in crate::propagation) fn new(caches: &'a Caches) -> Self {
        Self {
            caches,
            rebalancers: Cache::of(&caches.client, Scope::default()).empty_if_unserved(),
        }
    }

    async fn mark(&self, entry: &mut ObservedWorkload, time: &Time) -> Result<(), Failure> {
        let workload = &entry.workload;
        let kind = GroupKind::new(&workload.api_version, &workload.kind);
        let id = TemplateId::new(&kind, &Key::new(&workload.namespace, &workload.name));
        let Some(binding) = self.caches.binding_of(&id) else {
            entry.result = Some(RebalanceResult::Failed);
            entry.reason = BINDING_NOT_FOUND.into();
            return Ok(());
        };
        let patch = json!({ "spec": { "rescheduleTriggeredAt": time } });
        let marked = self.caches.bindings.of(&id.key()).patch(&binding, patch).await;
        marked.step(format_args!("mark the binding of {id}"))?;
        entry.result = Some(RebalanceResult::Successful);
        Ok(())
    }
}
