//! A cluster's namespace on the hub. Its agent gets rights there, so it must be nobody else's.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount},
};
use kube::Client;
use serde_json::{Value, json};
use towline_api::{
    names::{CLUSTER_LEASE, CLUSTER_NAME_LABEL},
    team::TEAM_LABEL,
};
use towline_control::{
    Cache, Failure, Key, Objects, Scope, Step, install, json, occupancy::occupant,
};

use crate::{labels::Labels, registration::admission::TERMINATING_LABEL};

pub(super) struct ClusterNamespaces<'a> {
    client: &'a Client,
    extra_labels: &'a BTreeMap<String, String>,
    /// Holds only the namespaces that are labelled for a cluster.
    pub(super) cache: Cache<NamespaceSummary>,
}

#[derive(PartialEq)]
pub(super) struct NamespaceSummary {
    labels: Labels,
    is_terminating: bool,
}

impl NamespaceSummary {
    fn of(namespace: &Value) -> Self {
        Self { labels: Labels::of(namespace), is_terminating: json::is_terminating(namespace) }
    }

    fn is_labelled_for(&self, cluster: &str) -> bool {
        self.labels.get(CLUSTER_NAME_LABEL) == Some(cluster)
    }
}

pub(super) enum NamespaceState {
    Ready,
    Terminating,
    /// Something other than the cluster uses it.
    Foreign {
        evidence: String,
    },
}

impl<'a> ClusterNamespaces<'a> {
    pub(super) fn new(client: &'a Client, extra_labels: &'a BTreeMap<String, String>) -> Self {
        let scope = Scope::labels(CLUSTER_NAME_LABEL).metadata_only();
        let summarize = |namespace| Some(NamespaceSummary::of(&namespace));
        let cache = Cache::start(Objects::of::<Namespace>(client), scope, summarize);
        Self { client, extra_labels, cache }
    }

    /// Whether the namespace of this name belongs to the cluster of this name.
    pub(super) fn belongs_to_cluster(&self, cluster: &str) -> bool {
        let namespace = self.cache.get(&Key::global(cluster));
        namespace.is_some_and(|namespace| namespace.is_labelled_for(cluster))
    }

    /// Creates the namespace, or adopts it if nothing else uses it.
    pub(super) async fn ensure(&self, cluster: &str) -> Result<NamespaceState, Failure> {
        let mut labels = self.extra_labels.clone();
        labels.insert(CLUSTER_NAME_LABEL.into(), cluster.into());
        let cached = self.cache.get(&Key::global(cluster));
        let Some(namespace) = cached.filter(|namespace| namespace.is_labelled_for(cluster)) else {
            return self.create_or_adopt(cluster, &labels).await;
        };
        if namespace.is_terminating {
            return Ok(NamespaceState::Terminating);
        }
        if !namespace.labels.include(&labels) {
            self.patch_metadata(cluster, json!({ "name": cluster, "labels": labels })).await?;
        }
        Ok(NamespaceState::Ready)
    }

    async fn create_or_adopt(
        &self,
        cluster: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<NamespaceState, Failure> {
        let objects = self.cache.objects();
        let step = set_up_step(cluster);
        let mut new = install::new_namespace(cluster).body;
        new["metadata"]["labels"] = json!(labels);
        let conflict = match objects.create(&new).await {
            Err(error) if error.is_conflict() => error,
            created => {
                self.cache.absorb(created.step(step)?);
                return Ok(NamespaceState::Ready);
            }
        };
        let Some(live) = objects.get(&Key::global(cluster)).await.step(&step)? else {
            return Err(conflict).step(step);
        };
        if json::is_terminating(&live) {
            return Ok(NamespaceState::Terminating);
        }
        if let Some(evidence) = self.evidence_of_other_use(cluster, &live).await? {
            return Ok(NamespaceState::Foreign { evidence });
        }
        // The UID makes sure that we adopt the namespace that we checked.
        let uid = &live["metadata"]["uid"];
        self.patch_metadata(cluster, json!({ "name": cluster, "labels": labels, "uid": uid }))
            .await?;
        Ok(NamespaceState::Ready)
    }

    async fn patch_metadata(&self, cluster: &str, metadata: Value) -> Result<(), Failure> {
        let patch = json!({ "metadata": metadata });
        let patched = self.cache.objects().merge(&Key::global(cluster), &patch).await;
        self.cache.absorb(patched.step(set_up_step(cluster))?);
        Ok(())
    }

    async fn evidence_of_other_use(
        &self,
        cluster: &str,
        namespace: &Value,
    ) -> Result<Option<String>, Failure> {
        match json::label(namespace, CLUSTER_NAME_LABEL) {
            Some(name) if name == cluster => return Ok(None),
            Some(name) => return Ok(Some(format!("it is labelled for cluster {name:?}"))),
            None => {}
        }
        if let Some(team) = json::label(namespace, TEAM_LABEL) {
            return Ok(Some(format!("it belongs to team {team:?}")));
        }
        if !json::items(&namespace["metadata"]["ownerReferences"]).is_empty() {
            return Ok(Some("it has an owner".into()));
        }
        let kinds = [
            Objects::of::<Lease>(self.client),
            Objects::of::<Pod>(self.client),
            Objects::of::<Deployment>(self.client),
            Objects::of::<StatefulSet>(self.client),
            Objects::of::<DaemonSet>(self.client),
            Objects::of::<Service>(self.client),
            Objects::of::<Secret>(self.client),
            Objects::of::<ConfigMap>(self.client),
            Objects::of::<ServiceAccount>(self.client),
        ];
        let is_foreign = |object: &Value| json::metadata(object, "name") != CLUSTER_LEASE;
        match occupant(&kinds, cluster, is_foreign).await {
            Err(failure) if failure.cause.code() == Some(403) => {
                Ok(Some("the hub may not check what it holds".into()))
            }
            found => Ok(found?.map(|kind| format!("it holds {kind}"))),
        }
    }

    /// An admission policy refuses to accept a cluster whose namespace is being deleted. It cannot
    /// look a namespace up, but it can select labelled ones.
    pub(super) async fn label_if_terminating(&self, cluster: &str) -> Result<(), Failure> {
        let key = Key::global(cluster);
        let Some(namespace) = self.cache.get(&key) else { return Ok(()) };
        if namespace.is_terminating && namespace.labels.get(TERMINATING_LABEL).is_none() {
            let patch = json!({ "metadata": { "labels": { TERMINATING_LABEL: "true" } } });
            let labelled = self.cache.objects().merge(&key, &patch).await;
            self.cache.absorb(labelled.step(format_args!("label namespace {cluster}"))?);
        }
        Ok(())
    }
}

fn set_up_step(cluster: &str) -> String {
    format!("set up namespace {cluster}")
}
