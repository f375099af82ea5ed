//! Signs that Open Cluster Management runs in a cluster. Two hubs, or two operators of one
//! resource, would undo each other's work.

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration, apps::v1::Deployment,
};
use kube::Client;
use serde_json::Value;
use towline_api::names::OPERATOR_NAMESPACE;
use towline_control::{Failure, Key, Objects, Scope, Step};

const HUB_WEBHOOK: &str = "managedclustervalidators.admission.cluster.open-cluster-management.io";

/// What shows that OCM's hub is installed, if anything does.
pub async fn hub(client: &Client) -> Result<Option<String>, Failure> {
    let step = "look for Open Cluster Management's hub";
    let webhooks = Objects::of::<ValidatingWebhookConfiguration>(client);
    if webhooks.get(&Key::global(HUB_WEBHOOK)).await.step(step)?.is_some() {
        return Ok(Some(format!("its webhook {HUB_WEBHOOK} is installed")));
    }
    let deployments = Objects::of::<Deployment>(client);
    let all: Vec<Value> = deployments
        .list_as(&Scope::namespace(towline_hub::NAMESPACE).metadata_only())
        .await
        .step(step)?;
    match all.iter().map(Key::of_json).find(|key| key.name.ends_with("-registration-controller")) {
        Some(key) => Ok(Some(format!("its Deployment {key} exists"))),
        None => operator(client, "cluster-manager").await,
    }
}

/// What shows that OCM's operator of Klusterlets runs, if anything does.
pub async fn agent_operator(client: &Client) -> Result<Option<String>, Failure> {
    operator(client, "klusterlet").await
}

async fn operator(client: &Client, name: &str) -> Result<Option<String>, Failure> {
    let key = Key::new(OPERATOR_NAMESPACE, name);
    let found = Objects::of::<Deployment>(client).get(&key).await;
    let found = found.step("look for Open Cluster Management's operator")?;
    let runs = found.is_some_and(|deployment| deployment["spec"]["replicas"] != 0);
    Ok(runs.then(|| format!("its operator, Deployment {key}, runs")))
}
