use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::Client;
use serde_json::json;
use towline_api::{
    Condition,
    cluster::{ACCEPTED, JOINED, ManagedCluster},
    names::{self, CLUSTER_NAME_LABEL},
};
use towline_control::{
    Because, Cache, Controller, Failure, Key, Next, ObjectRef, Outcome, Step, Unfinished, Watches,
    events::Event, lock,
};

use super::{
    namespaces::{ClusterNamespaces, NamespaceState},
    plan::{self, Action},
    rights::Rights,
    status::{self, DELETING},
};
use crate::registration::{
    addon_access::{self, AddOnBindings},
    cluster_conditions::set_conditions,
    finalizers::{ACCESS_FINALIZER, CONTENTS_FINALIZER},
    holder::{Holder, HolderCache, store},
    removal::{self, Remaining, Removal},
};

/// We don't watch what a foreign namespace holds.
const RECHECK_FOREIGN_NAMESPACE: Duration = Duration::from_secs(10);
/// Nor do we watch the works and add-ons that a deletion waits for.
const RECHECK_DELETION: Duration = Duration::from_secs(1);

pub(crate) struct AccessController<'a> {
    client: &'a Client,
    clusters: &'a Cache<ManagedCluster>,
    holders: &'a HolderCache,
    namespaces: ClusterNamespaces<'a>,
    rights: Rights<'a>,
    addon_bindings: AddOnBindings,
    /// Accepted clusters whose deletion we saw, and whose works may remain. A name that is merely
    /// absent, as during a restore from backup, loses its rights but keeps its works.
    seen_deleted: Arc<Mutex<HashSet<String>>>,
}

impl Controller for AccessController<'_> {
    /// A cluster's name. Its ManagedCluster may be gone.
    type Key = String;

    const NAME: &'static str = "cluster access";
    /// A denial or a removal needs only the watch of ManagedClusters, and must not wait for any of
    /// the other watches to recover. A missing cluster is confirmed with the server before anything
    /// is deleted.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<String> {
        let watches = Watches::new()
            .map(self.clusters, |key, _| [key.name.clone()])
            .map(&self.namespaces.cache, |key, _| [key.name.clone()])
            .map(&self.holders.stored, |_, holder| holder.cluster())
            .reads(&self.holders.requests.cache);
        let watches = self.rights.add_watches(watches);
        self.addon_bindings.add_watches(watches)
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        self.namespaces.label_if_terminating(name).await?;
        let Some(cluster) = self.clusters.get(&Key::global(name)) else {
            return self.clean_up_if_gone(name).await;
        };
        match plan::action(&cluster, &self.holders.get(name)) {
            Action::Grant => self.grant(name, &cluster).await,
            Action::Deny => {
                self.deny(name, &cluster).await.because("DenialFailed")?;
                Ok(Next::Idle)
            }
            Action::Remove => self.remove(name, &cluster).await,
            Action::AwaitFinalizer => {
                Err(Unfinished::waiting("FinalizerMissing", "the cluster has no finalizer yet"))
            }
            Action::RefuseName(_) if !cluster.spec.hub_accepts_client => Ok(Next::Idle),
            Action::RefuseName(error) => {
                self.report_cannot_grant(&cluster, &error.to_string()).await?;
                Err(Unfinished::stalled("InvalidName", error))
            }
        }
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.clusters.object_ref(&Key::global(name)))
    }
}

impl<'a> AccessController<'a> {
    /// `labels` go on every cluster's namespace, roles and bindings.
    pub(crate) fn new(
        client: &'a Client,
        clusters: &'a Cache<ManagedCluster>,
        holders: &'a HolderCache,
        labels: &'a BTreeMap<String, String>,
        offers_access: bool,
    ) -> Self {
        // This listens from now on, since a cluster can go while the other caches still fill.
        let seen_deleted = Arc::<Mutex<HashSet<String>>>::default();
        let names = seen_deleted.clone();
        clusters.on_later_change(move |key, old, new| {
            if new.is_none() && old.is_some_and(|old| old.spec.hub_accepts_client) {
                lock(&names).insert(key.name.clone());
            } else {
                lock(&names).remove(&key.name);
            }
        });
        Self {
            client,
            clusters,
            holders,
            namespaces: ClusterNamespaces::new(client, labels),
            rights: Rights::new(client, labels, offers_access),
            addon_bindings: AddOnBindings::new(client),
            seen_deleted,
        }
    }

    async fn grant(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Outcome {
        self.ensure_namespace(name, cluster).await?;
        let is_first_grant = !self.rights.has_work_rights(name);
        let holder = if is_first_grant {
            self.holders.sync_with_server(name).await?
        } else {
            self.holders.sync(name).await?
        };
        if let Err(failure) = self.rights.grant(name, &holder).await {
            self.report_cannot_grant(cluster, &failure.to_string()).await?;
            return Err(failure).because("GrantFailed");
        }
        if is_first_grant && !holder.withdrawn_bindings.is_empty() {
            // The hub may lack the rights that these bindings give, and so the right to make them.
            if let Err(failure) = addon_access::restore(self.client, name).await {
                tracing::info!(cluster = name, "`towline accept` is left to {}", failure.step);
            }
        }
        if plan::has_rejoined(cluster, &holder) {
            let end_rejoin = |newest: &mut Holder| {
                if newest.user == holder.user {
                    newest.may_rejoin = false;
                }
            };
            store::update(self.client, name, end_rejoin).await?;
        }
        if !cluster.conditions().is_true(ACCEPTED) {
            set_conditions(self.clusters, cluster, [status::accepted()]).await?;
            tracing::info!(cluster = name, "accepted");
            self.record_event(name, "Accepted", &status::accepted().message);
        }
        Ok(Next::Idle)
    }

    /// Ends the reconcile unless the cluster has a namespace of its own.
    async fn ensure_namespace(
        &self,
        name: &str,
        cluster: &Arc<ManagedCluster>,
    ) -> Result<(), Unfinished> {
        let unfinished = match self.namespaces.ensure(name).await? {
            NamespaceState::Ready => return Ok(()),
            NamespaceState::Terminating => {
                // The agent keeps its rights until it has released the works that hold the namespace.
                if removal::list_remaining(self.client, name).await?.works.is_empty() {
                    self.rights.withdraw_work_rights(name).await?;
                }
                let message =
                    format!("Namespace {name} is being deleted. It is made again once it is gone.");
                Unfinished::waiting("NamespaceTerminating", message).recheck_after(RECHECK_DELETION)
            }
            NamespaceState::Foreign { evidence } => {
                let message = format!(
                    "Namespace {name} seems to belong to something else: {evidence}. Rename the cluster, \
                     or hand the namespace over with the label {CLUSTER_NAME_LABEL}={name}."
                );
                Unfinished::stalled("NamespaceInUse", message)
                    .recheck_after(RECHECK_FOREIGN_NAMESPACE)
            }
        };
        self.report_cannot_grant(cluster, &unfinished.to_string()).await?;
        Err(unfinished)
    }

    async fn report_cannot_grant(
        &self,
        cluster: &Arc<ManagedCluster>,
        message: &str,
    ) -> Result<(), Failure> {
        set_conditions(self.clusters, cluster, [status::cannot_grant(message)]).await?;
        Ok(())
    }

    /// The rights go first and the status last, so nothing that the cluster writes can delay it.
    async fn deny(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Result<(), Failure> {
        self.rights.restrict_to_reading(name).await?;
        let holder = self.holders.get(name);
        self.rights.restrict_to_holder(name, &holder).await?;
        if plan::is_undecided(cluster) {
            return Ok(());
        }
        self.withdraw_addon_bindings(name).await?;
        if holder.denial_pending && !cluster.spec.hub_accepts_client {
            store::update(self.client, name, |holder| holder.denial_pending = false).await?;
        }

        let before = cluster.conditions();
        let denied = status::denied();
        let is_newly_denied = before.get(ACCEPTED).is_none_or(|old| old.reason != denied.reason);
        let is_newly_retired = holder.is_retired() && before.is_true(JOINED);
        let mut conditions: Vec<Condition> = vec![denied.clone()];
        if is_newly_retired {
            conditions.push(status::agent_retired());
        }
        set_conditions(self.clusters, cluster, conditions).await?;
        if is_newly_denied {
            self.record_event(name, "Denied", &denied.message);
        }
        if is_newly_retired {
            self.record_event(name, "AgentRetired", &status::agent_retired().message);
        }
        Ok(())
    }

    async fn withdraw_addon_bindings(&self, name: &str) -> Result<(), Failure> {
        // In a namespace that is not the cluster's, an account can only look like an add-on's.
        if !self.namespaces.belongs_to_cluster(name) {
            return Ok(());
        }
        self.addon_bindings.withdraw(name).await
    }

    async fn remove(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Outcome {
        let requested = Removal::of(cluster);
        let removal = requested.unwrap_or_default().for_cluster(cluster);
        let remaining = self.take_removal_step(name, removal).await;
        let progress = match &remaining {
            Ok(remaining) => status::removal_progress(remaining),
            Err(failure) => status::removal_failed(failure),
        };
        let cluster = self.report_removal(name, cluster, progress.clone()).await;
        if !remaining.because("RemovalFailed")?.is_empty() {
            return Err(wait_for_removal(&progress));
        }

        // A cluster that was merely deleted may come back with the certificate that it has.
        if requested.is_some() {
            self.withdraw_addon_bindings(name).await?;
            self.holders.release_name(name).await?;
        }
        let step = format!("release cluster {name}");
        if requested.is_some_and(|removal| removal.force) {
            let no_finalizers = json!({ "metadata": { "finalizers": null } });
            self.clusters.patch(&cluster, no_finalizers).await.step(step)?;
            return Ok(Next::Idle);
        }
        let cluster =
            self.clusters.set_finalizer(&cluster, CONTENTS_FINALIZER, false).await.step(&step)?;
        self.clusters.set_finalizer(&cluster, ACCESS_FINALIZER, false).await.step(&step)?;
        Ok(Next::Idle)
    }

    /// Returns the cluster as it now is. A failure is ignored: the cluster may have filled its
    /// object so that no condition fits, and that must not stop its removal.
    async fn report_removal(
        &self,
        name: &str,
        cluster: &Arc<ManagedCluster>,
        progress: Condition,
    ) -> Arc<ManagedCluster> {
        let message = format!("The hub is removing the cluster. {}", progress.message);
        let Ok(reported) = set_conditions(self.clusters, cluster, [progress]).await else {
            return cluster.clone();
        };
        if cluster.conditions().get(DELETING).is_none() {
            self.record_event(name, "RemovalStarted", &message);
        }
        reported
    }

    /// Withdraws the rights of a name that has no ManagedCluster.
    async fn clean_up_if_gone(&self, name: &str) -> Outcome {
        if self.has_orphaned_rights(name).await? {
            let was_seen_deleted = lock(&self.seen_deleted).contains(name);
            if was_seen_deleted {
                let remaining = self.take_removal_step(name, Removal::default()).await?;
                if !remaining.is_empty() {
                    return Err(wait_for_removal(&status::removal_progress(&remaining)));
                }
            } else {
                self.rights.withdraw_all(name).await?;
            }
        }
        lock(&self.seen_deleted).remove(name);
        Ok(Next::Idle)
    }

    /// The cache may be behind, so only the server can say that the cluster is gone.
    async fn has_orphaned_rights(&self, name: &str) -> Result<bool, Failure> {
        if !self.rights.has_any(name) || names::check_cluster_name(name).is_err() {
            return Ok(false);
        }
        let live = self.clusters.objects().get(&Key::global(name)).await;
        Ok(live.step(format_args!("read cluster {name}"))?.is_none())
    }

    /// Takes the next step of emptying the cluster's namespace and withdrawing its rights.
    async fn take_removal_step(&self, name: &str, removal: Removal) -> Result<Remaining, Failure> {
        if removal.force {
            self.rights.withdraw_all(name).await?;
        } else {
            self.rights.withdraw_all_but_work_rights(name).await?;
        }
        let remaining = if self.namespaces.belongs_to_cluster(name) {
            removal::take_next_step(self.client, name, removal).await?
        } else {
            Remaining::default()
        };
        if remaining.is_empty() {
            self.rights.withdraw_all(name).await?;
        }
        Ok(remaining)
    }

    fn record_event(&self, name: &str, reason: &'static str, note: &str) {
        Event::normal(reason, note).record_on(&self.clusters.object_ref(&Key::global(name)));
    }
}

fn wait_for_removal(progress: &Condition) -> Unfinished {
    Unfinished::waiting("ResourceRemaining", &progress.message).recheck_after(RECHECK_DELETION)
}
