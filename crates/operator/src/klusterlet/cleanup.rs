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
use towline_connect::{Credentials, Link, Route};
use towline_control::{Failure, Key, Kind, Next, Objects, Scope, Step, install, json};

use super::{
    CREATED_BY, FINALIZER, HOSTED_FINALIZER, Layout, NAMESPACE_LABEL, has_finalizer, hosted, kinds,
    leftovers, managed_kinds, records,
};
use crate::{Operator, namespaces, owner::Owner, site::Plot};

/// When the managed cluster first failed us during the clean-up.
const FAILING_SINCE: &str =
    "operator.open-cluster-management.io/managed-resources-eviction-timestamp";
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// A pod on a dead node never goes.
const POD_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

impl Operator<'_> {
    pub(super) async fn remove_agent(
        &self,
        owner: &Owner,
        klusterlet: &Arc<Klusterlet>,
        home: &Plot,
    ) -> Result<Next, Failure> {
        if !has_finalizer(klusterlet, FINALIZER) && !has_finalizer(klusterlet, HOSTED_FINALIZER) {
            return Ok(Next::Idle);
        }
        let mut layout = Layout::of(klusterlet);
        if has_finalizer(klusterlet, HOSTED_FINALIZER) {
            layout = Layout { is_hosted: true, agent_namespace: layout.name.clone(), ..layout };
        }
        // A running agent would put its finalizers back.
        home.prune(&[Kind::of::<Deployment>()], &[]).await?;
        if home
            .within(&layout.agent_namespace)
            .pods()
            .await?
            .iter()
            .any(|pod| may_still_run(pod, Timestamp::now()))
        {
            return Ok(Next::After(Duration::from_secs(5)));
        }
        let mut klusterlet = klusterlet.clone();
        if !layout.is_hosted {
            clear_managed(&klusterlet, &layout, &self.access.route, home).await?;
        } else if has_finalizer(&klusterlet, HOSTED_FINALIZER) {
            self.clear_remote(owner, &klusterlet, &layout).await?;
            klusterlet = self
                .klusterlets
                .set_finalizer(&klusterlet, HOSTED_FINALIZER, false)
                .await
                .step("remove its finalizer")?;
        }
        home.prune(&kinds(), &[]).await?;
        for namespace in leftovers::namespaces_of(&self.client, &layout).await? {
            remove_namespace(&self.client, &layout, &namespace).await?;
        }
        self.klusterlets
            .set_finalizer(&klusterlet, FINALIZER, false)
            .await
            .step("remove its finalizer")?;
        Ok(Next::Idle)
    }

    async fn clear_remote(
        &self,
        owner: &Owner,
        klusterlet: &Klusterlet,
        layout: &Layout,
    ) -> Result<(), Failure> {
        let cleared = async {
            match self.managed_cluster(owner, layout).await? {
                Some((route, managed)) => clear_managed(klusterlet, layout, &route, &managed).await,
                None => {
                    tracing::warn!(
                        "{owner}: its kubeconfig is gone, so its roles stay on the managed cluster"
                    );
                    Ok(())
                }
            }
        };
        let Err(failure): Result<(), Failure> = cleared.await else { return Ok(()) };
        let now = Timestamp::now();
        let noted = klusterlet
            .annotations()
            .get(FAILING_SINCE)
            .and_then(|time| time.parse::<Timestamp>().ok());
        if noted.is_none() {
            let patch =
                json!({ "metadata": { "annotations": { FAILING_SINCE: format!("{now:.0}") } } });
            self.klusterlets.patch(klusterlet, patch).await.step("note the failure")?;
        }
        let end = noted.unwrap_or(now).checked_add(GIVE_UP_AFTER).unwrap_or(now);
        if now < end {
            return Err(Failure {
                step: format!(
                    "clean up the managed cluster (giving up at {end:.0}): cannot {}",
                    failure.step
                ),
                ..failure
            });
        }
        tracing::warn!("{owner}: its roles stay on the managed cluster: {failure}");
        Ok(())
    }
}

fn may_still_run(pod: &Value, now: Timestamp) -> bool {
    let due = json::metadata(pod, "deletionTimestamp").parse::<Timestamp>().ok();
    !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
        && due.is_none_or(|due| now.duration_since(due) < POD_PATIENCE)
}

async fn clear_managed(
    klusterlet: &Klusterlet,
    layout: &Layout,
    route: &Route,
    managed: &Plot,
) -> Result<(), Failure> {
    let (client, account) = (managed.client(), layout.managed_account());
    let ids: Vec<_> = [layout.record_id()].into_iter().chain(klusterlet.uid()).collect();
    let records = records::of_agent(client, &ids).await?;
    let disowns =
        klusterlet.annotations().get(DISOWN_ANNOTATION).is_some_and(|value| value == "true")
            && !records.is_empty()
            && managed.get(&Kind::of::<ServiceAccount>(), &account).await?.is_some();
    let as_agent = match disowns {
        true => {
            let (token, _) =
                hosted::request_token(client, &account, Duration::from_secs(3600)).await?;
            Some(Link::new(route.clone(), Credentials::token(&token)).client())
        }
        false => None,
    };
    records::release(client, &records, as_agent.as_ref()).await?;
    managed.prune(&managed_kinds(), &[]).await?;

    let scope = Scope::labels(format!("{NAMESPACE_LABEL},{NAMESPACE_LABEL}!={}", layout.name))
        .metadata_only();
    let mut has_other_agent = false;
    let listed = Objects::of::<Namespace>(client)
        .list(&scope, |namespace| has_other_agent |= !json::is_terminating(&namespace))
        .await;
    listed.step("look for other agents")?;
    if !has_other_agent {
        let is_an_operators = |live: &Value| {
            install::is_our_namespace(live) || json::label(live, CREATED_BY).is_some()
        };
        namespaces::remove(client, ADDON_NAMESPACE, is_an_operators).await?;
    }
    if layout.is_hosted {
        remove_namespace(client, layout, &layout.managed_namespace).await?;
    }
    Ok(())
}

/// A namespace under OCM's prefix is the Klusterlet's, whoever made it. From one that a user made
/// under another name, only what the agent wrote goes.
pub(super) async fn remove_namespace(
    client: &Client,
    layout: &Layout,
    name: &str,
) -> Result<(), Failure> {
    let (objects, key, step) =
        (Objects::of::<Namespace>(client), Key::global(name), format!("clear namespace {name}"));
    let live = objects.get(&key).await.step(&step)?;
    if live.is_none_or(|live| json::label(&live, NAMESPACE_LABEL) != Some(&layout.name)) {
        return Ok(());
    }
    let may_go = |live: &Value| {
        (name.starts_with("open-cluster-management-") || install::is_our_namespace(live))
            && !namespaces::is_a_clusters(live)
    };
    if namespaces::remove(client, name, may_go).await? {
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
    objects
        .merge(&key, &json!({ "metadata": { "labels": { NAMESPACE_LABEL: null } } }))
        .await
        .map(drop)
        .step(step)
}
