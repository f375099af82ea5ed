use std::{fs, path::Path, process::Stdio};

use crate::support::*;

#[tokio::test]
async fn get_prints_a_table_or_a_kubernetes_list() {
    let cluster = Cluster::joined("listed", &[]).await;
    cluster.prove_delivery("yes").await;
    let table = hub().towline(&["get", "works", "--cluster=listed"]).await.ok();
    let words: Vec<Vec<&str>> =
        table.lines().map(|line| line.split_whitespace().take(5).collect()).collect();
    assert_eq!(
        words,
        [
            ["CLUSTER", "NAME", "MANIFESTS", "APPLIED", "AVAILABLE"],
            ["listed", "proof", "1", "True", "True"]
        ]
    );
    let list: Value = serde_json::from_str(
        &hub().towline(&["get", "works", "-n", "listed", "-o", "json"]).await.ok(),
    )
    .unwrap();
    assert_eq!(json!([list["kind"], list["items"][0]["kind"]]), json!(["List", "ManifestWork"]));
    let yaml = hub().towline(&["get", "works", "-n", "listed", "-o", "yaml"]).await.ok();
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), list);
    hub().towline(&["get", "clusters", "listed", "absent"]).await.fails_with("named \"absent\"");
}

#[tokio::test]
async fn a_mistake_at_start_is_an_error_that_names_it() {
    let broken = "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', proxy-url: 'ftp://a:hunter2@p'}}]";
    let broken = write(scratch("mistakes").join("broken"), broken);
    let field = "mistakes/broken: clusters[\"c\"].cluster.proxy-url: must start with";
    assert!(!towline(&broken, &["hub"]).await.fails_with(field).contains("hunter2"));
    let agent = async |args: &[&str]| {
        towline(&member().kubeconfig, &[&["agent", "--namespace=mistakes"], args].concat()).await
    };
    agent(&["--bootstrap-kubeconfig", broken.to_str().unwrap()]).await.fails_with(field);
    agent(&["--cluster-name=kube-system"]).await.fails_with("reserved");
    agent(&["--cluster-annotations=agent.open-cluster-management.io/a b=1"])
        .await
        .fails_with("not a valid key");
    hub()
        .towline(&["accept", "never-asked"])
        .await
        .fails_with("never-asked: the hub has no cluster of that name");
}

#[tokio::test]
async fn kubectl_takes_the_crds_and_a_closed_pipe_is_no_error() {
    let crds =
        write(world().folder.join("crds.yaml"), run(command(TOWLINE).arg("crds")).await.ok());
    let applied = kubectl(
        &hub().plane.kubeconfig,
        &["apply", "--server-side", "--dry-run=server", "-f", crds.to_str().unwrap()],
    )
    .await;
    assert_eq!(applied.ok().lines().count(), towline_api::all_crds().len());
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command(TOWLINE)
        .arg("crds")
        .stdout(writer)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
        .wait_with_output()
        .await
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn every_example_is_applied() {
    // The examples select every cluster, and would wait for one that another test has left behind.
    let hub = Hub::start("example-hub", YEAR).await;
    let mut cluster = Cluster::on(&hub, member(), "member1").await;
    cluster.join(&[]).await;
    cluster
        .hub
        .patch(CLUSTER, "member1", json!({"metadata": {"labels": {"ring": "canary"}}}))
        .await;
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let applied =
        kubectl(&hub.plane.kubeconfig, &["apply", "-o", "name", "-f", examples.to_str().unwrap()])
            .await
            .ok();
    assert!(applied.lines().count() >= fs::read_dir(examples).unwrap().count() - 2, "{applied}");
    for work in applied
        .lines()
        .filter_map(|line| line.strip_prefix("manifestwork.work.open-cluster-management.io/"))
    {
        cluster.until_work(work, "Applied", "True").await;
        let status = cluster.hub.get(WORK, &cluster.there(work)).await["status"].to_string();
        let status = status.replace("towline.dev/Healthy", "Healthy");
        assert!(
            ["Error", "Failed\"", "towline.dev/"].iter().all(|trouble| !status.contains(trouble)),
            "{work}: {status}"
        );
    }
    hub.towline(&["rollout", "status", "settings", "-n=shop"]).await.ok();
    cluster.local.until_present(CONFIG_MAP, "site/page").await;
}
