//! A cluster's namespace on the hub. Its agent gets rights there, so it must be nobody else's.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount},
};
use kube::Client;
use serde_json::{Value, json};
use towline_api::names::{CLUSTER_LEASE, CLUSTER_NAME_LABEL};
use towline_control::{
    Cache, Failure, Key, Objects, Scope, Step, install, json, occupancy::occupant,
};

use super::admission::TERMINATING_LABEL;

pub(super) struct Namespaces {
    client: Client,
    pub(super) cache: Cache<Outline>,
}

#[derive(PartialEq)]
pub(super) struct Outline {
    labels: BTreeMap<String, String>,
    terminating: bool,
}

impl Outline {
    fn of(namespace: &Value) -> Self {
        let labels = serde_json::from_value(namespace["metadata"]["labels"].clone());
        Self { labels: labels.unwrap_or_default(), terminating: json::is_terminating(namespace) }
    }

    fn cluster(&self) -> Option<&str> {
        self.labels.get(CLUSTER_NAME_LABEL).map(String::as_str)
    }
}

pub(super) enum Claim {
    Ours,
    Terminating,
    /// With the evidence.
    Foreign(String),
}

impl Namespaces {
    pub(super) fn new(client: &Client) -> Self {
        let scope = Scope::labels(CLUSTER_NAME_LABEL).metadata_only();
        let cache =
            Cache::start(Objects::of::<Namespace>(client), scope, |n| Some(Outline::of(&n)));
        Self { client: client.clone(), cache }
    }

    pub(super) fn is_ours(&self, cluster: &str) -> bool {
        self.cache.get(&Key::global(cluster)).is_some_and(|held| held.cluster() == Some(cluster))
    }

    /// Creates the namespace, or adopts it if nothing else uses it.
    pub(super) async fn claim(
        &self,
        cluster: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<Claim, Failure> {
        let (objects, key) = (self.cache.objects(), Key::global(cluster));
        let step = format!("set up namespace {cluster}");
        let mut labels = labels.clone();
        labels.insert(CLUSTER_NAME_LABEL.into(), cluster.into());
        let mut wanted = json!({ "metadata": { "name": cluster, "labels": labels } });
        let mut first = install::new_namespace(cluster).body;
        first["metadata"]["labels"] = json!(labels);
        match self.cache.get(&key).filter(|held| held.cluster() == Some(cluster)) {
            Some(held) if held.terminating => return Ok(Claim::Terminating),
            Some(held) if labels.iter().all(|(k, v)| held.labels.get(k) == Some(v)) => {
                return Ok(Claim::Ours);
            }
            Some(_) => {}
            None => match objects.create(&first).await {
                Err(error) if error.is_conflict() => {
                    let Some(live) = objects.get(&key).await.step(&step)? else {
                        return Err(error).step(step);
                    };
                    if json::is_terminating(&live) {
                        return Ok(Claim::Terminating);
                    }
                    if let Some(evidence) = self.other_use(cluster, &live).await? {
                        return Ok(Claim::Foreign(evidence));
                    }
                    wanted["metadata"]["uid"] = live["metadata"]["uid"].clone();
                }
                created => {
                    self.cache.absorb(created.step(step)?);
                    return Ok(Claim::Ours);
                }
            },
        }
        self.cache.absorb(objects.merge(&key, &wanted).await.step(step)?);
        Ok(Claim::Ours)
    }

    async fn other_use(&self, cluster: &str, namespace: &Value) -> Result<Option<String>, Failure> {
        match json::label(namespace, CLUSTER_NAME_LABEL) {
            Some(name) if name == cluster => return Ok(None),
            Some(name) => return Ok(Some(format!("it is labelled for cluster {name:?}"))),
            None => {}
        }
        if !json::items(&namespace["metadata"]["ownerReferences"]).is_empty() {
            return Ok(Some("it has an owner".into()));
        }
        let kinds = [
            Objects::of::<Lease>,
            Objects::of::<Pod>,
            Objects::of::<Deployment>,
            Objects::of::<StatefulSet>,
            Objects::of::<DaemonSet>,
            Objects::of::<Service>,
            Objects::of::<Secret>,
            Objects::of::<ConfigMap>,
            Objects::of::<ServiceAccount>,
        ];
        let kinds = kinds.map(|objects| objects(&self.client));
        match occupant(&kinds, cluster, |item| json::metadata(item, "name") != CLUSTER_LEASE).await
        {
            Err(failure) if failure.cause.code() == Some(403) => {
                Ok(Some("the hub may not check what it holds".into()))
            }
            found => Ok(found?.map(|kind| format!("it holds {kind}"))),
        }
    }

    /// An admission policy cannot look a namespace up, but it can select labelled ones.
    pub(super) async fn label_if_terminating(&self, cluster: &str) -> Result<(), Failure> {
        let key = Key::global(cluster);
        if self
            .cache
            .get(&key)
            .is_some_and(|n| n.terminating && !n.labels.contains_key(TERMINATING_LABEL))
        {
            let patch = json!({ "metadata": { "labels": { TERMINATING_LABEL: "true" } } });
            let labelled = self.cache.objects().merge(&key, &patch).await;
            self.cache.absorb(labelled.step(format_args!("label namespace {cluster}"))?);
        }
        Ok(())
    }
}
