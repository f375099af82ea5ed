//! The clusters that an upgrade leaves alone. `node::upgrade` has those that it changes.

use super::*;

const OPERATOR_NAMESPACE: &str = "open-cluster-management";

#[tokio::test]
async fn a_plain_process_and_an_operator_of_helms_are_named_and_skipped() {
    let plane = Plane::podless("plane-for-skipping").await;
    let mut cluster = Cluster::on(hub(), &plane, "unupgradable").await;
    cluster.join(&[]).await;
    let order = ["upgrade", "unupgradable", "--image=example.com/towline:2", "--wait"];
    hub().towline(&order).await.exits(1, "skipped: unupgradable: no operator runs on it");

    cluster.local.create(NAMESPACE, OPERATOR_NAMESPACE, json!({})).await;
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/towline-operator");
    let mut helm = command(template_programs().join("helm"));
    helm.args([
        "install",
        "towline",
        chart,
        "-n",
        OPERATOR_NAMESPACE,
        "--set=image=example.com/towline:1",
    ]);
    run(helm.env("KUBECONFIG", &plane.kubeconfig).env("HOME", &cluster.folder)).await.ok();
    hub().towline(&order).await.exits(1, "skipped: unupgradable: Helm manages its operator");
    let operator =
        cluster.local.get(DEPLOYMENT, &format!("{OPERATOR_NAMESPACE}/towline-operator")).await;
    assert_eq!(operator["metadata"]["generation"], 1);
}
