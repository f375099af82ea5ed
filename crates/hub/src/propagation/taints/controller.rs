use std::{convert::Infallible, fmt};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use towline_api::taint_policy::{AddedTaint, ClusterTaintPolicy, POLICY_TAINTS_ANNOTATION};
use towline_control::{
    Cache, Controller, Key, Next, ObjectRef, Outcome, Queue, Scope, Step, Watches, events::Event,
    json,
};

use super::plan;
use crate::{problem, propagation::caches::Caches};

pub(in crate::propagation) struct TaintController<'a> {
    caches: &'a Caches,
    policies: Cache<ClusterTaintPolicy>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::propagation) enum Subject {
    Cluster(Key),
    Policy(Key),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Cluster(key) | Self::Policy(key)) = self;
        key.fmt(f)
    }
}

impl Controller for TaintController<'_> {
    type Key = Subject;
    const NAME: &'static str = "taint policies";

    fn watches(&self) -> Watches<Subject> {
        let policies = self.policies.clone();
        let clusters = self.caches.clusters.clone();
        Watches::new()
            .map(&self.caches.clusters, move |key, cluster| {
                let is_concerned = cluster.annotations().contains_key(POLICY_TAINTS_ANNOTATION)
                    || !policies.values().is_empty();
                is_concerned.then(|| Subject::Cluster(key.clone()))
            })
            .map(&self.policies, |key, _| [Subject::Policy(key.clone())])
            .on_change(&self.policies, move |queue, _, old, new| {
                if old.map(|it| &it.spec) != new.map(|it| &it.spec) {
                    clusters.each(|key, _| queue.add(Subject::Cluster(key.clone())));
                }
            })
    }

    async fn other_triggers(&self, queue: &Queue<Subject>) -> Infallible {
        let requeue = |cluster: &str| queue.add(Subject::Cluster(Key::global(cluster)));
        self.caches.holds.on_each_new_verdict(requeue).await
    }

    async fn reconcile(&self, subject: &Subject) -> Outcome {
        match subject {
            Subject::Cluster(key) => self.taint(key).await,
            Subject::Policy(key) => {
                let Some(policy) = self.policies.get(key) else { return Ok(Next::Idle) };
                problem::annotate(&self.policies, &policy, &plan::problems(&policy)).await?;
                Ok(Next::Idle)
            }
        }
    }

    fn object(&self, subject: &Subject) -> Option<ObjectRef> {
        Some(match subject {
            Subject::Cluster(key) => self.caches.clusters.object_ref(key),
            Subject::Policy(key) => self.policies.object_ref(key),
        })
    }
}

impl<'a> TaintController<'a> {
    pub(in crate::propagation) fn new(caches: &'a Caches) -> Self {
        Self { caches, policies: Cache::of(&caches.client, Scope::default()).empty_if_unserved() }
    }

    async fn taint(&self, key: &Key) -> Outcome {
        let clusters = &self.caches.clusters;
        let Some(cluster) = clusters.get(key) else { return Ok(Next::Idle) };
        let is_in_outage = self.caches.holds.is_failover_held(&key.name);
        let desired =
            plan::desired(&cluster, &self.policies.values(), is_in_outage, Timestamp::now());
        if desired != *cluster {
            let patch = json::merge_patch(&json!(cluster), &json!(desired));
            clusters.patch(&cluster, patch).await.step("update its policies' taints")?;
            let before = AddedTaint::all_on(&cluster);
            for added in AddedTaint::all_on(&desired).iter().filter(|it| !before.contains(it)) {
                let AddedTaint { policy, key: taint, effect, .. } = added;
                let note =
                    format!("ClusterTaintPolicy {policy} adds the taint {taint}:{effect:?}.");
                Event::warning("Tainted", note).record_on(&clusters.object_ref(key));
            }
        }
        // A hold after a denial ends with no event.
        Ok(if is_in_outage { Next::After(std::time::Duration::from_secs(60)) } else { Next::Idle })
    }
}
