//! Turning access on and off, with the operator and without.

use towline_control::Scope;
use towline_sandbox::{ControlPlane, Program, Role};

use super::site::*;
use crate::support::*;

const ACCESS: &str = "towline.dev/Access";
const MANAGER_NAME: &str = "cluster-manager";

async fn until_reason(api: &Api, reason: &str) -> String {
    let has_reason = |manager: &Value| condition(&manager["status"], ACCESS)["reason"] == reason;
    text(&condition(&api.until(MANAGER, MANAGER_NAME, has_reason).await["status"], ACCESS)["message"]).into()
}

async fn our_api_services(api: &Api) -> Vec<String> {
    let all = api.list(API_SERVICE, Scope::default()).await;
    let ours = all.iter().filter(|it| it["spec"]["service"]["name"] == "towline-access");
    ours.map(|it| text(&it["metadata"]["name"]).to_owned()).collect()
}

async fn delete_a_namespace(api: &Api, name: &str) {
    api.create(NAMESPACE, name, json!({})).await;
    api.delete(NAMESPACE, name).await;
    api.until_gone(NAMESPACE, name).await;
}

#[tokio::test]
async fn the_operator_registers_access_last_and_takes_it_away_first() {
    let plane = Plane::podless("access-operated").await;
    let api = plane.api();
    let _operator = plane.run_operator().await;
    plane.towline(&["init", "--access"]).await.ok();
    until_reason(&api, "WaitingForHub").await;
    assert_eq!(our_api_services(&api).await, [""; 0]);

    // Karmada's own APIService is left alone. Without a Service of its own, it is always available.
    let [of_clusters, of_tunnels] = ACCESS_SERVICES;
    let karmadas = json!({"group": "cluster.karmada.io", "version": "v1alpha1", "groupPriorityMinimum": 1, "versionPriority": 1});
    api.create(API_SERVICE, of_clusters, json!({"spec": karmadas})).await;
    let hub = plane.run_pod(HUB_PODS).await;
    assert_says(until_reason(&api, "APIServiceTaken").await, of_clusters);
    api.until_present(API_SERVICE, of_tunnels).await;
    assert_eq!(our_api_services(&api).await, [of_tunnels]);
    api.delete(API_SERVICE, of_clusters).await;
    api.patch(MANAGER, MANAGER_NAME, json!({"metadata": {"labels": {"look": "again"}}})).await;

    // With only the rights that the operator gave it, the hub serves and grants.
    until("the listener", async || hub.process.log(), |log| log.contains("serving access")).await;
    api.create(CLUSTER, "edge", json!({"spec": {"hubAcceptsClient": true}})).await;
    let role = api.until_present(CLUSTER_ROLE, "open-cluster-management:managedcluster:edge").await;
    assert_says(
        role["rules"].to_string(),
        r#""resourceNames":["edge"],"resources":["tunnels/proxy"]"#,
    );

    // No pod is behind the Service here.
    until_reason(&api, "APIServiceUnavailable").await;
    plane
        .towline(&["status"])
        .await
        .exits(0, "no namespace of the hub deleted. APIService v1alpha1.");
    plane.towline(&["doctor"]).await.exits(1, "towline init --access=false");
    plane.towline(&["search", "pods"]).await.fails_with("access API does not answer");

    plane.towline(&["init", "--access=false"]).await.ok();
    api.until(MANAGER, MANAGER_NAME, |manager| condition(&manager["status"], ACCESS).is_null())
        .await;
    assert_eq!(our_api_services(&api).await, [""; 0]);
    assert!(api.list(SERVICE, Scope::namespace("open-cluster-management-hub")).await.is_empty());
    delete_a_namespace(&api, "after-off").await;

    plane.towline(&["init", "--access"]).await.ok();
    until_reason(&api, "WaitingForHub").await;
    plane.count_pods(HUB_PODS, 1).await;
    until_reason(&api, "APIServiceUnavailable").await;
    plane.towline(&["uninstall", "--force", "--wait"]).await.ok();
    assert_eq!(our_api_services(&api).await, [""; 0]);
}

#[tokio::test]
async fn a_plain_hub_takes_back_what_it_registered_and_agents_say_that_access_is_not_offered() {
    let Site { hub, replicas } = Site::start("access-plain-hub", 1, YEAR, &[]).await;
    let api = hub.api();
    let mut cluster = Cluster::on(&hub, &web_member().plane, "access-turned-off").await;
    cluster.join(&["--access"]).await;
    api.until_condition(CLUSTER, &cluster.name, TUNNEL, "True").await;

    drop(replicas);
    let failed = api.until_condition(CLUSTER, &cluster.name, TUNNEL, "False").await;
    assert_says(text(&failed["message"]), "the hub's access API does not answer");
    hub.run_controller(&[]);
    let is_not_offered =
        |cluster: &Value| condition(&cluster["status"], TUNNEL)["reason"] == "NotOffered";
    api.until(CLUSTER, &cluster.name, is_not_offered).await;
    assert_eq!(our_api_services(&api).await, [""; 0]);
    cluster.prove_delivery("without a tunnel").await;
    delete_a_namespace(&api, "after-off").await;
}

#[tokio::test]
async fn access_is_not_served_where_any_client_could_pose_as_the_api_server() {
    let adjust = async |plane: &ControlPlane, mut api_server: Program| {
        api_server
            .args
            .retain(|arg| !arg.to_string_lossy().starts_with("--requestheader-allowed-names"));
        plane
            .block_pod_network(api_server)
            .unwrap()
            .flag("requestheader-client-ca-file", plane.pki("ca.crt"))
    };
    let plane = Plane::adjusted("access-unsafe", Role::Hub, YEAR, adjust).await;
    let _operator = plane.run_operator().await;
    plane.towline(&["init", "--access"]).await.ok();
    let hub = plane.run_pod(HUB_PODS).await;
    assert_says(until_reason(&plane.api(), "NoFrontProxy").await, "--requestheader-allowed-names");
    until(
        "the refusal",
        async || hub.process.log(),
        |log| log.contains("refusing to serve access"),
    )
    .await;
    assert_eq!(our_api_services(&plane.api()).await, [""; 0]);
}
