//! Grants and withdraws a cluster's rights on the hub.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use kube::{Client, ResourceExt};
use serde_json::json;
use towline_api::{
    Condition,
    cluster::{ACCEPTED, ManagedCluster},
    names::{self, CLUSTER_NAME_LABEL},
};
use towline_control::{Backoff, Cache, Failure, Key, Next, Queue, Step, lock};

use super::{
    WORKERS,
    approval::Approval,
    by_name,
    holder::Holder,
    kept::{Kept, Outline},
    marks::{ACCESS_FINALIZER, CONTENTS_FINALIZER},
    namespace::{Claim, Namespaces},
    removal::{self, Remaining, Removal},
    roles::{self, Duty},
    set_conditions, wake,
};

/// For what we don't watch: a foreign namespace's contents, and those of a cluster that leaves.
const LOOK_AGAIN: Duration = Duration::from_secs(10);
const LOOK_AGAIN_SOON: Duration = Duration::from_secs(1);

pub(crate) fn denied() -> Condition {
    let message = "The hub denies the cluster. Its workloads stay as they are.";
    Condition::new(ACCEPTED, false, "HubClusterAdminDenied", message)
}

pub(super) struct Access<'a> {
    client: &'a Client,
    clusters: &'a Cache<ManagedCluster>,
    approval: &'a Approval<'a>,
    labels: &'a BTreeMap<String, String>,
    namespaces: Namespaces,
    cluster_roles: Kept<ClusterRole>,
    cluster_bindings: Kept<ClusterRoleBinding>,
    duty_bindings: Kept<RoleBinding>,
    /// Clusters that we saw go before their works had. A name that is merely absent, as during a
    /// restore from backup, loses its rights but keeps its works.
    vanished: Arc<Mutex<HashSet<String>>>,
}

impl<'a> Access<'a> {
    pub(super) fn new(
        client: &'a Client,
        clusters: &'a Cache<ManagedCluster>,
        approval: &'a Approval<'a>,
        labels: &'a BTreeMap<String, String>,
    ) -> Self {
        Self {
            client,
            clusters,
            approval,
            labels,
            namespaces: Namespaces::new(client),
            cluster_roles: Kept::new(client),
            cluster_bindings: Kept::new(client),
            duty_bindings: Kept::new(client),
            vanished: Arc::default(),
        }
    }

    pub(super) async fn run(&self) -> Infallible {
        let queue = Queue::of_names(self.clusters.objects(), "");
        let vanished = self.vanished.clone();
        self.clusters.on_change(move |key, old, new| {
            match (old, new) {
                (Some(old), None) if old.spec.hub_accepts_client => {
                    lock(&vanished).insert(key.name.clone())
                }
                _ => lock(&vanished).remove(&key.name),
            };
        });
        wake(&queue, self.clusters, by_name);
        wake(&queue, &self.namespaces.cache, by_name);
        wake(&queue, &self.approval.holders, Holder::cluster);
        self.namespaces.cache.synced().await;
        for cache in
            [&self.cluster_roles.cache, &self.cluster_bindings.cache, &self.duty_bindings.cache]
        {
            wake(&queue, cache, Outline::cluster);
            cache.synced().await;
        }
        queue.run("cluster access", WORKERS, async |name: String| self.reconcile(&name).await).await
    }

    async fn reconcile(&self, name: &str) -> Result<Next, Failure> {
        self.namespaces.label_if_terminating(name).await?;
        let Some(cluster) = self.clusters.get(&Key::global(name)) else {
            return self.absent(name).await;
        };
        if let Err(reason) = names::check_cluster_name(name) {
            return self.refuse(&cluster, reason.to_string()).await.map(|()| Next::Idle);
        }
        if cluster.metadata.deletion_timestamp.is_some() {
            self.leave(name, &cluster).await
        } else if !cluster.spec.hub_accepts_client {
            self.deny(name, &cluster).await.map(|()| Next::Idle)
        } else if cluster.finalizers().iter().any(|finalizer| finalizer == ACCESS_FINALIZER) {
            self.grant(name, &cluster).await
        } else {
            // Nothing is granted before something guarantees its removal.
            Ok(Next::Idle)
        }
    }

    async fn grant(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Result<Next, Failure> {
        let refusal = match self.namespaces.claim(name, self.labels).await? {
            Claim::Ours => None,
            Claim::Terminating => {
                // The agent still has to release the works that hold the namespace.
                if removal::remaining(self.client, name).await?.works.is_empty() {
                    self.duty_bindings.remove(&Duty::Work.binding_key(name)).await?;
                }
                let message =
                    format!("Namespace {name} is being deleted. It is made again once it is gone.");
                return self.refuse(cluster, message).await.map(|()| Next::After(LOOK_AGAIN_SOON));
            }
            Claim::Foreign(evidence) => Some(format!(
                "Namespace {name} seems to belong to something else: {evidence}. Rename the cluster, \
                 or hand the namespace over with the label {CLUSTER_NAME_LABEL}={name}."
            )),
        };
        if let Some(message) = refusal {
            return self.refuse(cluster, message).await.map(|()| Next::After(LOOK_AGAIN));
        }
        let is_new = self.duty_bindings.cache.is_absent(&Duty::Work.binding_key(name));
        let holder = self.approval.holder(name, is_new).await?;
        let duty =
            |duty| self.duty_bindings.ensure(roles::duty_binding(name, duty, &holder), self.labels);
        let granted = tokio::try_join!(
            self.grant_cluster_role(name, &holder),
            duty(Duty::Registration),
            duty(Duty::Work),
        );
        if let Err(failure) = granted {
            self.refuse(cluster, failure.to_string()).await?;
            return Err(failure);
        }
        if !cluster.conditions().is_true(ACCEPTED) {
            let accepted = Condition::new(
                ACCEPTED,
                true,
                "HubClusterAdminAccepted",
                "The hub accepts the cluster.",
            );
            set_conditions(self.clusters, cluster, [accepted]).await?;
            tracing::info!(cluster = name, "accepted");
        }
        Ok(Next::Idle)
    }

    /// A hub that is no administrator may bind a role only once the server's own cache has it.
    async fn grant_cluster_role(&self, name: &str, holder: &Holder) -> Result<(), Failure> {
        self.cluster_roles.ensure(roles::cluster_role(name, true), self.labels).await?;
        let bind =
            || self.cluster_bindings.ensure(roles::cluster_binding(name, holder), self.labels);
        let mut backoff = Backoff::default();
        for _ in 0..3 {
            match bind().await {
                Err(failure) if failure.cause.is_not_found() => {
                    tokio::time::sleep(backoff.next_wait()).await
                }
                outcome => return outcome,
            }
        }
        bind().await
    }

    async fn refuse(&self, cluster: &Arc<ManagedCluster>, message: String) -> Result<(), Failure> {
        if cluster.spec.hub_accepts_client {
            set_conditions(
                self.clusters,
                cluster,
                [Condition::new(ACCEPTED, false, "Error", message)],
            )
            .await?;
        }
        Ok(())
    }

    async fn deny(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Result<(), Failure> {
        if !self.cluster_roles.cache.is_absent(&Key::global(&roles::role_name(name))) {
            self.cluster_roles.ensure(roles::cluster_role(name, false), self.labels).await?;
        }
        for duty in [Duty::Registration, Duty::Work] {
            self.duty_bindings.remove(&duty.binding_key(name)).await?;
        }
        if cluster.conditions().get(ACCEPTED).is_some() {
            set_conditions(self.clusters, cluster, [denied()]).await?;
        }
        Ok(())
    }

    async fn leave(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Result<Next, Failure> {
        let removal = Removal::of(cluster);
        let remaining = self.clear(name, removal.unwrap_or_default().for_cluster(cluster)).await;
        let cluster =
            set_conditions(self.clusters, cluster, [removal::condition(&remaining)]).await?;
        if !remaining?.is_empty() {
            return Ok(Next::After(LOOK_AGAIN_SOON));
        }
        if removal.is_some() {
            self.approval.retire(name).await?;
        }
        let step = format!("release cluster {name}");
        if removal.is_some_and(|removal| removal.force) {
            let released =
                self.clusters.patch(&cluster, json!({ "metadata": { "finalizers": null } })).await;
            return released.step(step).map(|_| Next::Idle);
        }
        let cluster =
            self.clusters.set_finalizer(&cluster, CONTENTS_FINALIZER, false).await.step(&step)?;
        self.clusters.set_finalizer(&cluster, ACCESS_FINALIZER, false).await.step(&step)?;
        Ok(Next::Idle)
    }

    async fn absent(&self, name: &str) -> Result<Next, Failure> {
        let key = Key::global(name);
        let has_rights = !self.cluster_roles.cache.is_absent(&Key::global(&roles::role_name(name)))
            || !self.cluster_bindings.cache.is_absent(&Key::global(&roles::role_name(name)))
            || !self.duty_bindings.cache.in_namespace(name).is_empty();
        let is_gone = has_rights
            && names::check_cluster_name(name).is_ok()
            && self
                .clusters
                .objects()
                .get(&key)
                .await
                .step(format_args!("read cluster {name}"))?
                .is_none();
        if is_gone {
            let saw_it_go = lock(&self.vanished).contains(name);
            if !saw_it_go {
                self.withdraw(name, false).await?;
            } else if !self.clear(name, Removal::default()).await?.is_empty() {
                return Ok(Next::After(LOOK_AGAIN_SOON));
            }
        }
        lock(&self.vanished).remove(name);
        Ok(Next::Idle)
    }

    /// Takes the next step of emptying the cluster's namespace and withdrawing its rights.
    async fn clear(&self, name: &str, removal: Removal) -> Result<Remaining, Failure> {
        self.withdraw(name, !removal.force).await?;
        let remaining = match self.namespaces.is_ours(name) {
            true => removal::advance(self.client, name, removal).await?,
            false => Remaining::default(),
        };
        if remaining.is_empty() {
            self.withdraw(name, false).await?;
        }
        Ok(remaining)
    }

    async fn withdraw(&self, name: &str, keep_work_rights: bool) -> Result<(), Failure> {
        let role = Key::global(&roles::role_name(name));
        self.cluster_bindings.remove(&role).await?;
        self.cluster_roles.remove(&role).await?;
        self.duty_bindings.remove(&Duty::Registration.binding_key(name)).await?;
        if !keep_work_rights {
            self.duty_bindings.remove(&Duty::Work.binding_key(name)).await?;
        }
        Ok(())
    }
}
