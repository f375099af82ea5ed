//! Signs that Open Cluster Management runs in a cluster. Two hubs, or two operators of one
//! resource, would undo each other's work.

use jiff::Timestamp;
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration,
    apps::v1::Deployment,
    coordination::v1::{Lease, LeaseSpec},
    rbac::v1::ClusterRoleBinding,
};
use kube::Client;
use serde_json::Value;
use towline_api::names::OPERATOR_NAMESPACE;
use towline_control::{Failure, Key, Objects, Scope, Step};

/// On a ClusterManager that has been handed back to OCM. Towline then runs no hub for it.
pub const RETURNED_ANNOTATION: &str = "towline.dev/returned-to-ocm";

pub(crate) const HUB_WEBHOOK: &str =
    "managedclustervalidators.admission.cluster.open-cluster-management.io";

const LOOK_FOR_HUB: &str = "look for Open Cluster Management's hub";

/// What shows that OCM's hub is installed, if anything does.
pub async fn hub(client: &Client) -> Result<Option<String>, Failure> {
    let webhooks = Objects::of::<ValidatingWebhookConfiguration>(client);
    if webhooks.get(&Key::global(HUB_WEBHOOK)).await.step(LOOK_FOR_HUB)?.is_some() {
        return Ok(Some(format!("its webhook {HUB_WEBHOOK} is installed")));
    }
    running_hub(client).await
}

/// What shows that OCM's controllers, or the operator that starts them, are scaled up.
pub(crate) async fn running_hub(client: &Client) -> Result<Option<String>, Failure> {
    let deployments = Objects::of::<Deployment>(client);
    let all: Vec<Value> =
        deployments.list_as(&Scope::namespace(towline_hub::NAMESPACE)).await.step(LOOK_FOR_HUB)?;
    // A takeover leaves OCM's Deployments in place, with no pods.
    let running = all.iter().filter(|deployment| deployment["spec"]["replicas"] != 0);
    match running.map(Key::of_json).find(|key| key.name.ends_with("-registration-controller")) {
        Some(key) => Ok(Some(format!("its Deployment {key} exists"))),
        None => operator(client, "cluster-manager").await,
    }
}

/// The Lease of a running operator of ClusterManagers, whatever its Deployment is called.
pub(crate) async fn held_operator_lease(client: &Client) -> Result<Option<Key>, Failure> {
    let scope = Scope::named(&Key::global("clustermanager-lock"));
    let leases: Vec<Lease> = Objects::of::<Lease>(client)
        .list_as(&scope)
        .await
        .step("look for Open Cluster Management's operator")?;
    let is_held = |spec: &LeaseSpec| {
        let age =
            spec.renew_time.as_ref().map(|time| Timestamp::now().duration_since(time.0).as_secs());
        age.is_some_and(|age| age < spec.lease_duration_seconds.unwrap_or(0).into())
    };
    Ok(leases.iter().find(|lease| lease.spec.as_ref().is_some_and(is_held)).map(Key::of))
}

/// What shows that OCM's operator of Klusterlets runs, if anything does.
pub async fn agent_operator(client: &Client) -> Result<Option<String>, Failure> {
    operator(client, "klusterlet").await
}

async fn operator(client: &Client, name: &str) -> Result<Option<String>, Failure> {
    let all = operator_deployments(client, name).await?;
    let running = all.iter().find(|deployment| deployment["spec"]["replicas"] != 0);
    Ok(running
        .map(|deployment| format!("its operator, Deployment {}, runs", Key::of_json(deployment))))
}

/// Anyone can give a Deployment that name, so outside the usual namespace it must have OCM's role too.
pub(crate) async fn operator_deployments(
    client: &Client,
    name: &str,
) -> Result<Vec<Value>, Failure> {
    let step = "look for Open Cluster Management's operator";
    let key = Key::global(name);
    let mut named: Vec<Value> =
        Objects::of::<Deployment>(client).list_as(&Scope::named(&key)).await.step(step)?;
    if !named.is_empty() {
        let binding = Objects::of::<ClusterRoleBinding>(client)
            .get(&key)
            .await
            .step(step)?
            .unwrap_or_default();
        named.retain(|deployment| {
            let namespace = Key::of_json(deployment).namespace;
            namespace == OPERATOR_NAMESPACE || binding["subjects"][0]["namespace"] == *namespace
        });
    }
    Ok(named)
}
