//! Removes an agent. What it delivered stays, and nothing on the hub is touched.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace, Secret, ServiceAccount},
};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    klusterlet::{DISOWN_ANNOTATION, Klusterlet},
    names::{self, ADDON_NAMESPACE, IDENTITY_SECRET},
};
use towline_connect::{Credentials, Link};
use towline_control::{
    Because, Cache, Failure, Key, Kind, Next, Objects, Outcome, Scope, Step, Unfinished, install,
    json,
};

use super::{
    applied_works,
    hosted::{self, ManagedCluster},
    layout::{
        CREATED_BY_LABEL, FINALIZER, HOSTED_FINALIZER, Layout, NAMESPACE_LABEL, agent_ids,
        has_finalizer, managed_cluster_kinds, owned_kinds,
    },
    migration,
    status::CLEANUP_FAILED,
};
use crate::{
    cluster::{OwnedObjects, RemoteClusters},
    context::Context,
    namespaces,
    owner::Owner,
};

/// The time at which the clean-up of the managed cluster first failed.
const FAILING_SINCE_ANNOTATION: &str =
    "operator.open-cluster-management.io/managed-resources-eviction-timestamp";
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// How long a pod is waited for after its deletion time. A pod on a dead node would never go.
const POD_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
const POD_RECHECK: Duration = Duration::from_secs(5);
const DISOWN_TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

/// The clean-up of one deleted Klusterlet.
pub(super) struct Cleanup<'a> {
    pub(super) context: &'a Context,
    pub(super) klusterlets: &'a Cache<Klusterlet>,
    pub(super) managed_clusters: &'a RemoteClusters,
    pub(super) owner: &'a Owner,
    pub(super) local: &'a OwnedObjects,
}

impl Cleanup<'_> {
    pub(super) async fn run(&self, klusterlet: &Arc<Klusterlet>) -> Outcome {
        let was_hosted = has_finalizer(klusterlet, HOSTED_FINALIZER);
        if !was_hosted && !has_finalizer(klusterlet, FINALIZER) {
            return Ok(Next::Idle);
        }
        let mut layout = Layout::of(klusterlet);
        // The spec's mode may have been edited since, so the finalizer decides.
        if was_hosted {
            layout.is_hosted = true;
            layout.agent_namespace.clone_from(&layout.name);
        }
        // The agent has to stop first, or it would put its finalizers back.
        let has_stopped = self.stop_agent(&layout).await.because(CLEANUP_FAILED)?;
        if !has_stopped {
            let waiting = Unfinished::waiting("AgentStopping", "Waiting for the agent to stop.");
            return Err(waiting.recheck_after(POD_RECHECK));
        }
        self.remove_objects(klusterlet, &layout).await.because(CLEANUP_FAILED)?;
        Ok(Next::Idle)
    }

    /// Returns whether its pods have stopped.
    async fn stop_agent(&self, layout: &Layout) -> Result<bool, Failure> {
        self.local.prune(&[Kind::of::<Deployment>()], &[]).await?;
        let pods = self.local.in_namespace(&layout.agent_namespace).pods().await?;
        let now = Timestamp::now();
        Ok(!pods.iter().any(|pod| may_still_run(pod, now)))
    }

    async fn remove_objects(
        &self,
        klusterlet: &Arc<Klusterlet>,
        layout: &Layout,
    ) -> Result<(), Failure> {
        let mut klusterlet = klusterlet.clone();
        if !layout.is_hosted {
            let route = self.context.access.route.clone();
            let managed = ManagedCluster { route, owned: self.local.clone() };
            clean_managed_cluster(&klusterlet, layout, &managed).await?;
        } else if has_finalizer(&klusterlet, HOSTED_FINALIZER) {
            if let Err(failure) = self.clean_remote_cluster(&klusterlet, layout).await {
                self.retry_or_give_up(&klusterlet, failure).await?;
            }
            klusterlet = self.remove_finalizer(&klusterlet, HOSTED_FINALIZER).await?;
        }
        self.local.prune(&owned_kinds(), &[]).await?;
        for namespace in migration::namespaces_of(&self.context.client, layout).await? {
            remove_namespace(&self.context.client, layout, &namespace).await?;
        }
        self.remove_finalizer(&klusterlet, FINALIZER).await?;
        Ok(())
    }

    async fn clean_remote_cluster(
        &self,
        klusterlet: &Klusterlet,
        layout: &Layout,
    ) -> Result<(), Failure> {
        let owner = self.owner;
        let managed = hosted::connect(self.context, self.managed_clusters, owner, layout).await?;
        let Some(managed) = managed else {
            tracing::warn!(
                "{owner}: its kubeconfig is gone, so its roles stay on the managed cluster"
            );
            return Ok(());
        };
        clean_managed_cluster(klusterlet, layout, &managed).await
    }

    /// Returns the failure until [`GIVE_UP_AFTER`] has passed, and `Ok` from then on.
    async fn retry_or_give_up(
        &self,
        klusterlet: &Klusterlet,
        failure: Failure,
    ) -> Result<(), Failure> {
        let now = Timestamp::now();
        let annotation = klusterlet.annotations().get(FAILING_SINCE_ANNOTATION);
        let failing_since = annotation.and_then(|time| time.parse::<Timestamp>().ok());
        if failing_since.is_none() {
            let annotations = json!({ FAILING_SINCE_ANNOTATION: format!("{now:.0}") });
            let patch = json!({ "metadata": { "annotations": annotations } });
            self.klusterlets.patch(klusterlet, patch).await.step("note the failure")?;
        }
        let deadline = failing_since.unwrap_or(now).checked_add(GIVE_UP_AFTER).unwrap_or(now);
        if now < deadline {
            let step = format!(
                "clean up the managed cluster (giving up at {deadline:.0}): cannot {}",
                failure.step
            );
            return Err(Failure { step, ..failure });
        }
        tracing::warn!("{}: its roles stay on the managed cluster: {failure}", self.owner);
        Ok(())
    }

    async fn remove_finalizer(
        &self,
        klusterlet: &Arc<Klusterlet>,
        finalizer: &str,
    ) -> Result<Arc<Klusterlet>, Failure> {
        self.klusterlets
            .set_finalizer(klusterlet, finalizer, false)
            .await
            .step("remove its finalizer")
    }
}

fn may_still_run(pod: &Value, now: Timestamp) -> bool {
    if matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) {
        return false;
    }
    match json::metadata(pod, "deletionTimestamp").parse::<Timestamp>() {
        Ok(deletion_time) => now.duration_since(deletion_time) < POD_TIMEOUT,
        Err(_) => true,
    }
}

async fn clean_managed_cluster(
    klusterlet: &Klusterlet,
    layout: &Layout,
    managed: &ManagedCluster,
) -> Result<(), Failure> {
    let client = managed.owned.client();
    let works = applied_works::of_agent(client, &agent_ids(klusterlet)).await?;
    let disown =
        klusterlet.annotations().get(DISOWN_ANNOTATION).is_some_and(|value| value == "true");
    let as_agent =
        if disown && !works.is_empty() { agent_client(layout, managed).await? } else { None };
    applied_works::release_all(client, &works, as_agent.as_ref()).await?;
    managed.owned.prune(&managed_cluster_kinds(), &[]).await?;

    if !has_other_agent(client, layout).await? {
        let was_made_by_an_operator = |live: &Value| {
            install::is_our_namespace(live) || json::label(live, CREATED_BY_LABEL).is_some()
        };
        namespaces::remove(client, ADDON_NAMESPACE, was_made_by_an_operator).await?;
    }
    if layout.is_hosted {
        remove_namespace(client, layout, &layout.managed_namespace).await?;
    }
    Ok(())
}

/// A client with the agent's rights, unless the agent's account is gone.
async fn agent_client(
    layout: &Layout,
    managed: &ManagedCluster,
) -> Result<Option<Client>, Failure> {
    let account = layout.managed_account();
    if managed.owned.get(&Kind::of::<ServiceAccount>(), &account).await?.is_none() {
        return Ok(None);
    }
    let (token, _) =
        hosted::request_token(managed.owned.client(), &account, DISOWN_TOKEN_LIFETIME).await?;
    Ok(Some(Link::new(managed.route.clone(), Credentials::token(&token)).client()))
}

async fn has_other_agent(client: &Client, layout: &Layout) -> Result<bool, Failure> {
    let selector = format!("{NAMESPACE_LABEL},{NAMESPACE_LABEL}!={}", layout.name);
    let scope = Scope::labels(selector).metadata_only();
    let mut found = false;
    Objects::of::<Namespace>(client)
        .list(&scope, |namespace| found |= !json::is_terminating(&namespace))
        .await
        .step("look for other agents")?;
    Ok(found)
}

/// A namespace with OCM's prefix is deleted, whoever made it. One that a user made under another
/// name stays, and loses only what the agent wrote.
pub(super) async fn remove_namespace(
    client: &Client,
    layout: &Layout,
    name: &str,
) -> Result<(), Failure> {
    let all_namespaces = Objects::of::<Namespace>(client);
    let key = Key::global(name);
    let step = format!("clear namespace {name}");
    let live = all_namespaces.get(&key).await.step(&step)?;
    if live.is_none_or(|live| json::label(&live, NAMESPACE_LABEL) != Some(&layout.name)) {
        return Ok(());
    }
    let may_delete = |live: &Value| {
        (name.starts_with("open-cluster-management-") || install::is_our_namespace(live))
            && !namespaces::is_cluster_namespace(live)
    };
    if namespaces::remove(client, name, may_delete).await? {
        return Ok(());
    }
    for (objects, written) in [
        (Objects::of::<Secret>(client), IDENTITY_SECRET.to_owned()),
        (Objects::of::<Secret>(client), names::notes_secret(IDENTITY_SECRET)),
        (Objects::of::<ConfigMap>(client), layout.connection_report().name),
        (Objects::of::<Lease>(client), names::agent_lease(IDENTITY_SECRET)),
    ] {
        objects.delete(&Key::new(name, &written), Value::Null).await.step(&step)?;
    }
    // The agent fills them in order, so a cleanup that is cut off leaves no gap.
    for saved in names::saved_works_secrets(IDENTITY_SECRET).iter().rev() {
        Objects::of::<Secret>(client)
            .delete(&Key::new(name, saved), Value::Null)
            .await
            .step(&step)?;
    }
    let remove_label = json!({ "metadata": { "labels": { NAMESPACE_LABEL: null } } });
    all_namespaces.merge(&key, &remove_label).await.step(step)?;
    Ok(())
}
