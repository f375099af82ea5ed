//! Commands for many clusters, and tokens that fix their labels.

use super::*;

const NAMES: [&str; 2] = ["in-bulk-a", "in-bulk-b"];
const CHOSEN: &str = "--clusters=batch=in-bulk";

async fn each(field: &str) -> [Value; 2] {
    let read = async |name| {
        hub().api().get(CLUSTER, name).await.pointer(field).cloned().unwrap_or_default()
    };
    [read(NAMES[0]).await, read(NAMES[1]).await]
}

#[tokio::test]
async fn clusters_join_with_their_tokens_labels_and_are_managed_by_a_selector() {
    let towline = async |args: &[&str]| hub().towline(args).await;
    hub().api().create(SET, "in-bulk", json!({})).await;
    let printed =
        towline(&["token", "--clusterset=in-bulk", "--labels=batch=in-bulk", "-o=json"]).await.ok();
    let printed: Value = serde_json::from_str(&printed).unwrap();
    let mut clusters = [Cluster::new(NAMES[0]).await, Cluster::new(NAMES[1]).await];
    for (cluster, args) in clusters.iter_mut().zip([&[][..], &["--cluster-labels=batch=other"]]) {
        cluster.offer(&cluster.way.route, text(&printed["hub-token"]));
        cluster.start(args);
    }
    clusters[1].until_logged("this token fixes the cluster's set and labels").await;
    clusters[1].start(&[]);
    for cluster in &clusters {
        cluster.until_requests(1).await;
        let is_labelled = |it: &Value| {
            let labels = &it["metadata"]["labels"];
            labels["batch"] == "in-bulk" && labels[SET_LABEL] == "in-bulk"
        };
        cluster.hub.until(CLUSTER, &cluster.name, is_labelled).await;
    }
    towline(&["accept", CHOSEN, "--wait"]).await.ok();
    assert_eq!(each("/spec/hubAcceptsClient").await, [true, true]);

    towline(&["label", NAMES[0], "tier=gold"]).await.ok();
    towline(&["label", CHOSEN, "tier=tin"]).await.fails_with("pass --overwrite");
    towline(&["label", NAMES[1], "in-bulk-typo", "tier=tin"]).await.fails_with("in-bulk-typo");
    towline(&["label", "--clusters=", "tier=tin"]).await.exits(2, "is not a term");
    for command in
        [&["label", "tier=tin", "--overwrite"][..], &["deny"], &["remove"], &["pause"], &["cordon"]]
    {
        towline(&[command, &[CHOSEN, "--dry-run"]].concat()).await.exits(0, "in-bulk-b would be");
    }
    assert_eq!(each("/metadata/labels/tier").await, [json!("gold"), Value::Null]);
    assert_eq!(each("/spec/hubAcceptsClient").await, [true, true]);
    towline(&["label", CHOSEN, "tier=tin", "--overwrite"]).await.ok();
    assert_eq!(each("/metadata/labels/tier").await, ["tin", "tin"]);

    towline(&["deny", CHOSEN]).await.ok();
    for name in NAMES {
        hub().api().until_condition(CLUSTER, name, "HubAcceptedManagedCluster", "False").await;
    }
    towline(&["accept", CHOSEN]).await.exits(0, "Left out without --denied");
    assert!(!each("/spec/hubAcceptsClient").await.contains(&json!(true)));
    towline(&["accept", CHOSEN, "--denied", "--wait"]).await.ok();
    towline(&["remove", CHOSEN, "--yes"]).await.ok();
    assert_eq!(each("").await, [Value::Null, Value::Null]);
}
