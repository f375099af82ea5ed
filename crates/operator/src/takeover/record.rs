//! What a takeover changes of OCM's installation, as it was before. The way back restores it.

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::names::{HUB_NAMESPACE, OPERATOR_NAMESPACE};
use towline_control::{Failure, Key, Objects, Scope, Step, json};

use super::{Pending, addon_objects};
use crate::ocm::{self, HUB_WEBHOOK};

const DATA_KEY: &str = "record.json";
/// An operator takes the last for the sign that OCM runs, so it goes last.
const VALIDATING_WEBHOOKS: [&str; 3] = [
    "managedclustersetbindingvalidators.admission.cluster.open-cluster-management.io",
    "manifestworkvalidators.admission.work.open-cluster-management.io",
    HUB_WEBHOOK,
];
const MUTATING_WEBHOOK: &str =
    "managedclustermutators.admission.cluster.open-cluster-management.io";
const CONTROLLERS: [&str; 4] = [
    "registration-controller",
    "placement-controller",
    "work-controller",
    "addon-manager-controller",
];
const WEBHOOKS: [&str; 3] = ["registration-webhook", "work-webhook", "addon-webhook"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) operators: Vec<Workload>,
    pub(super) controllers: Vec<Workload>,
    pub(super) webhooks: Vec<Workload>,
    pub(super) webhook_configurations: Vec<Value>,
    pub(super) crds: Vec<Value>,
    pub(super) are_configs_marked: bool,
}

/// A Deployment of OCM's.
#[derive(Serialize, Deserialize)]
pub(super) struct Workload {
    namespace: String,
    name: String,
    replicas: i64,
}

pub(super) fn key() -> Key {
    Key::new(OPERATOR_NAMESPACE, "towline-takeover")
}

/// In the order in which they are deleted.
pub(super) fn webhook_configurations(client: &Client) -> Vec<(Objects, Key)> {
    let validating = VALIDATING_WEBHOOKS
        .map(|name| (Objects::of::<ValidatingWebhookConfiguration>(client), name));
    let all = [(Objects::of::<MutatingWebhookConfiguration>(client), MUTATING_WEBHOOK)]
        .into_iter()
        .chain(validating);
    all.map(|(objects, name)| (objects, Key::global(name))).collect()
}

impl Record {
    /// The installation as it is now. `manager` is the name of its ClusterManager.
    pub(super) async fn survey(client: &Client, manager: &str) -> Result<Self, Failure> {
        let step = "read Open Cluster Management's installation";
        let deployments = Objects::of::<Deployment>(client);
        let deployments: Vec<Value> =
            deployments.list_as(&Scope::namespace(HUB_NAMESPACE)).await.step(step)?;
        let with_suffix = |suffixes: &[&str]| {
            let is_meant = |it: &&Value| {
                suffixes.iter().any(|end| json::metadata(it, "name") == format!("{manager}-{end}"))
            };
            deployments.iter().filter(is_meant).map(Workload::of).collect()
        };
        let mut record = Self {
            operators: ocm::operator_deployments(client, "cluster-manager")
                .await?
                .iter()
                .map(Workload::of)
                .collect(),
            controllers: with_suffix(&CONTROLLERS),
            webhooks: with_suffix(&WEBHOOKS),
            ..Self::default()
        };
        for (objects, key) in webhook_configurations(client) {
            record
                .webhook_configurations
                .extend(objects.get(&key).await.step(step)?.map(json::without_server_fields));
        }
        for crd in addon_objects::crds() {
            record.crds.extend(
                addon_objects::read_crd(client, &Key::of(&crd))
                    .await?
                    .map(json::without_server_fields),
            );
        }
        Ok(record)
    }

    pub(super) async fn load(client: &Client) -> Result<Option<Self>, Failure> {
        let step = format!("read ConfigMap {}", key());
        let Some(stored) = Objects::of::<ConfigMap>(client).get(&key()).await.step(&step)? else {
            return Ok(None);
        };
        serde_json::from_str(stored["data"][DATA_KEY].as_str().unwrap_or_default()).step(&step)
    }

    pub(super) async fn note_configs_marked(client: &Client) -> Result<(), Failure> {
        let Some(record) = Self::load(client).await? else { return Ok(()) };
        let record = Self { are_configs_marked: true, ..record };
        let patch = json!({ "data": { DATA_KEY: json!(record).to_string() } });
        let written = Objects::of::<ConfigMap>(client).merge(&key(), &patch).await;
        written.map(drop).step(format_args!("update ConfigMap {}", key()))
    }

    /// An earlier record stays, since it is from before any change.
    pub(super) async fn save(&self, client: &Client) -> Result<(), Failure> {
        let config_map =
            json!({ "metadata": key().metadata(), "data": { DATA_KEY: json!(self).to_string() } });
        let created = Objects::of::<ConfigMap>(client).create_if_absent(&config_map).await;
        created.map(drop).step(format_args!("create ConfigMap {}", key()))
    }
}

impl Workload {
    /// One that someone has stopped already comes back with one replica.
    fn of(deployment: &Value) -> Self {
        let Key { namespace, name } = Key::of_json(deployment);
        Self {
            namespace,
            name,
            replicas: deployment["spec"]["replicas"].as_i64().unwrap_or(1).max(1),
        }
    }

    pub(super) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(super) async fn read(&self, client: &Client) -> Result<Option<Value>, Failure> {
        Objects::of::<Deployment>(client)
            .get(&self.key())
            .await
            .step(format_args!("read Deployment {}", self.key()))
    }

    /// Returns the Deployment, unless it has been deleted.
    async fn scale(&self, client: &Client, replicas: i64) -> Result<Option<Value>, Failure> {
        match self.read(client).await? {
            Some(live) if live["spec"]["replicas"] != replicas => {
                let patch = json!({ "spec": { "replicas": replicas } });
                let patched = Objects::of::<Deployment>(client).merge(&self.key(), &patch).await;
                patched.map(Some).step(format_args!("scale Deployment {}", self.key()))
            }
            live => Ok(live),
        }
    }
}

/// No lease keeps OCM's controllers and ours apart, so their pods must really have ended.
pub(super) async fn stop(client: &Client, workloads: &[Workload]) -> Result<Pending, Failure> {
    let mut pending = None;
    for workload in workloads {
        if let Some(deployment) = workload.scale(client, 0).await? {
            let labels =
                deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
            let labels: Vec<_> = labels
                .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
                .collect();
            pending = pending.or(running_pod(client, &workload.namespace, labels.join(",")).await?);
        }
    }
    Ok(pending)
}

pub(super) async fn running_pod(
    client: &Client,
    namespace: &str,
    labels: String,
) -> Result<Pending, Failure> {
    let scope = Scope { labels, ..Scope::namespace(namespace) };
    let pods: Vec<Value> = Objects::of::<Pod>(client).list_as(&scope).await.step("list pods")?;
    let has_ended =
        |pod: &&Value| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    let running = pods.iter().find(|pod| !has_ended(pod));
    Ok(running.map(|pod| format!("Waiting for pod {} to end", Key::of_json(pod))))
}

/// Says which of them has no available pod yet.
pub(super) async fn start(client: &Client, workloads: &[Workload]) -> Result<Pending, Failure> {
    let mut pending = None;
    for workload in workloads {
        let deployment = workload.scale(client, workload.replicas).await?;
        if deployment.is_some_and(|it| it["status"]["availableReplicas"].as_i64().unwrap_or(0) == 0)
        {
            pending =
                pending.or(Some(format!("Waiting for a pod of Deployment {}", workload.key())));
        }
    }
    Ok(pending)
}
