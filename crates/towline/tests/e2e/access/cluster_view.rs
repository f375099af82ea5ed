//! Karmada's `Cluster`, as a view of ManagedClusters.

use super::site::*;
use crate::support::*;

const VIEW: Kind = Kind("cluster.karmada.io/v1alpha1", "Cluster", "clusters");
const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";

/// The type of each event, and whether its Cluster is cordoned.
fn events(lines: &str) -> Vec<String> {
    let event = |line: &str| {
        let event: Value = serde_json::from_str(line).unwrap();
        format!("{} {}", text(&event["type"]), line.contains("unschedulable"))
    };
    let mut events: Vec<_> = lines.lines().map(event).collect();
    events.dedup();
    events
}

#[tokio::test]
async fn a_cordon_taints_the_managed_cluster_moves_nothing_and_shows_in_a_watch() {
    let plane = &site().hub.plane;
    let admin = User::new("view-admin", &plane.access, plane);
    let team = Team::new(&site().hub, "view").await;
    team.add(
        "a",
        json!({"topology.kubernetes.io/region": "eu"}),
        json!({"version": {"kubernetes": "v1.34.0"}}),
    )
    .await;
    team.api
        .create(CLUSTER, "view-pending", json!({"metadata": {"labels": {SET_LABEL: "view"}}}))
        .await;
    team.place("all", json!({}), "a").await;
    let selector = format!("labelSelector={SET_LABEL}%3Dview");
    let list = admin.get(&format!("{CLUSTERS}?{selector}")).await.is(200, "");
    assert_eq!(
        json!([items(&list["items"]).len(), list["items"][0]["spec"]]),
        json!([1, {"syncMode": "Pull", "region": "eu"}])
    );
    let table = kubectl(&plane.kubeconfig, &["get", "clusters", "view-a"]).await.ok();
    let words: Vec<_> = table.split_whitespace().take(9).collect();
    assert_eq!(
        words,
        ["NAME", "VERSION", "MODE", "READY", "AGE", "view-a", "v1.34.0", "Pull", "True"]
    );
    kubectl(&plane.kubeconfig, &["get", "clusters", "view-pending"]).await.fails_with("NotFound");

    let mut fresh = admin.open(&format!("{CLUSTERS}?watch=true&{selector}")).await;
    let cordon = json!({"spec": {"taints": [{"key": "cluster.karmada.io/unschedulable", "effect": "NoSchedule"}]}}).to_string();
    let patch = ["patch", "cluster", "view-a", "--type=merge", "-p", &cordon];
    kubectl(&plane.kubeconfig, &[&patch[..], &["--dry-run=server"]].concat()).await.ok();
    assert!(team.api.get(CLUSTER, "view-a").await["spec"]["taints"][0].is_null());
    kubectl(&plane.kubeconfig, &patch).await.ok();
    assert_eq!(
        team.api.get(CLUSTER, "view-a").await["spec"]["taints"][0]["effect"],
        "NoSelectIfNew"
    );
    team.place("new", json!({}), "").await;
    assert_eq!(team.decided("all").await, "a");

    team.change("a", json!({"spec": {"hubAcceptsClient": false}})).await;
    let expected = ["ADDED false", "MODIFIED true", "DELETED true"];
    assert_eq!(events(&until_sent(&mut fresh, "DELETED").await), expected);
    let version = text(&list["metadata"]["resourceVersion"]);
    let resume = format!("{CLUSTERS}?watch=true&{selector}&resourceVersion={version}");
    assert_eq!(events(&until_sent(&mut admin.open(&resume).await, "DELETED").await), expected[1..]);
}

#[tokio::test]
async fn a_watch_that_cannot_be_resumed_is_gone() {
    let site = Site::start("view-compacted-hub", 1, YEAR, &["--watch-cache=false"]).await;
    let admin = User::new("admin", &site.hub.plane.access, &site.hub.plane);
    let list = admin.get(CLUSTERS).await.is(200, "");
    crate::swarm::faults::compact(&site.hub.plane).await;
    let version = text(&list["metadata"]["resourceVersion"]);
    admin.get(&format!("{CLUSTERS}?watch=true&resourceVersion={version}")).await.is(410, "too old");
}

#[tokio::test]
async fn a_cluster_gives_no_more_rights_than_its_managed_cluster() {
    let team = Team::new(&site().hub, "view-rights").await;
    team.add_plain(&["a"]).await;
    let user = site().stranger("view-editor");
    let subject = json!({"kind": "User", "name": "view-editor"});
    team.api
        .grant(
            "view-editor",
            subject.clone(),
            json!([rule(&["cluster.karmada.io"], &["clusters"], &["*"])]),
        )
        .await;
    let views = user.api.objects(VIEW);
    let name = key("view-rights-a");
    let label = |key: &str| json!({"metadata": {"labels": {key: "b"}}});
    let relabel = async || views.merge(&name, &label("a")).await.map_err(|error| error.to_string());
    until("the refusal", relabel, |it| {
        it.as_ref().is_err_and(|error| error.contains(r#"patch resource "managedclusters""#))
    })
    .await
    .unwrap_err();

    let patch = rule(&[CLUSTER.group()], &["managedclusters"], &["patch"]);
    team.api.grant("view-editor-2", subject, json!([patch])).await;
    let stale = until("the right", relabel, Result::is_ok).await.unwrap();
    assert_eq!(team.api.get(CLUSTER, &name.name).await["metadata"]["labels"]["a"], "b");
    // The API server authorises only the second selector, so the first must not count.
    let both = "fieldSelector=metadata.name!%3Dx;&fieldSelector=metadata.name%3Dx";
    user.get(&format!("{CLUSTERS}?{both}")).await.is(200, r#""items":[]"#);
    let annotate = |view: &mut Value| view["metadata"]["annotations"]["note"] = "replaced".into();
    user.api.try_update(VIEW, &name.name, annotate).await.unwrap();
    for (refused, code, part) in [
        (views.replace(&stale).await, 409, "has changed"),
        (views.merge(&name, &label(SET_LABEL)).await, 422, SET_LABEL),
        (views.merge(&name, &label("not a key")).await, 422, "not a key"),
        (views.merge(&name, &json!({"spec": {"syncMode": "Push"}})).await, 422, "spec.syncMode"),
        (views.create(&VIEW.object("other", json!({}))).await, 405, "towline join"),
        (
            views.delete(&name, Value::Null).await.map(Option::unwrap_or_default),
            405,
            "towline remove",
        ),
    ] {
        let error = refused.unwrap_err();
        assert_eq!(error.code(), Some(code), "{error}");
        assert_says(error.to_string(), part);
    }
}
