//! The server's schema decides what is compared and replaced whole.

use super::*;

const NETWORK_POLICY: Kind = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");

#[tokio::test]
async fn an_extra_key_in_a_selector_is_drift_and_an_adopted_one_is_replaced() {
    let cluster = Cluster::joined("atomic", &[]).await;
    for (name, options) in
        [("merged", json!({})), ("applied", forced(NETWORK_POLICY, "atomic/applied"))]
    {
        let path = cluster.here(name);
        cluster
            .local
            .create(
                SERVICE,
                &path,
                json!({"spec": {"selector": {"old": "1"}, "ports": [{"port": 80}]}}),
            )
            .await;
        let service = SERVICE
            .object(&path, json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}));
        let policy = NETWORK_POLICY
            .object(&path, json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}));
        cluster.deliver(name, &[policy, service], options).await;
        let is_whole = |live: &Value| live["spec"]["selector"] == json!({"app": "web"});
        assert!(is_whole(&cluster.local.get(SERVICE, &path).await));

        cluster
            .local
            .patch(SERVICE, &path, json!({"spec": {"selector": {"track": "nothing"}}}))
            .await;
        cluster
            .local
            .patch(
                NETWORK_POLICY,
                &path,
                json!({"spec": {"podSelector": {"matchLabels": {"x": "none"}}}}),
            )
            .await;
        cluster.local.until(SERVICE, &path, is_whole).await;
        cluster
            .local
            .until(NETWORK_POLICY, &path, |live| live["spec"]["podSelector"] == json!({}))
            .await;
    }
}

#[tokio::test]
async fn a_change_or_removal_of_either_name_of_the_account_arrives() {
    let cluster = Cluster::joined("aliased", &[]).await;
    for (index, field) in
        ["serviceAccount", "serviceAccountName"].into_iter().cycle().take(4).enumerate()
    {
        let name = format!("app-{index}");
        let path = cluster.here(&name);
        let options = if index < 2 { json!({}) } else { forced(DEPLOYMENT, &path) };
        for account in [Some("admin"), Some("reader"), None] {
            let mut manifest = scaled(&path, "web:1", 0);
            if let Some(account) = account {
                manifest["spec"]["template"]["spec"][field] = account.into();
            }
            cluster.deliver(&name, &[manifest], options.clone()).await;
            let live = cluster.local.get(DEPLOYMENT, &path).await;
            assert_eq!(
                live["spec"]["template"]["spec"]["serviceAccountName"].as_str(),
                account,
                "{name}"
            );
        }
    }
}

#[tokio::test]
async fn the_manifests_field_wins_over_one_that_excludes_it_and_others_fields_stay() {
    let cluster = Cluster::joined("exclusive", &[]).await;
    for (name, options) in [("merged", json!({})), ("applied", forced(BUDGET, "exclusive/applied"))]
    {
        let path = cluster.here(name);
        cluster
            .deliver(name, &[BUDGET.object(&path, json!({"spec": {"minAvailable": 1}}))], options)
            .await;
        let swap = json!({"minAvailable": null, "maxUnavailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        cluster.local.patch(BUDGET, &path, json!({"spec": swap})).await;
        let repaired = json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        cluster.local.until(BUDGET, &path, |live| live["spec"] == repaired).await;
    }
}

#[tokio::test]
async fn a_change_of_a_crd_changes_what_is_drift() {
    const THING: Kind = Kind("changing.example.com/v1", "Thing", "things");
    let cluster = Cluster::joined("reschemed", &[]).await;
    let definition = |map_type| {
        crd_with(
            THING,
            json!({"map": {"type": "object", "additionalProperties": {"type": "string"}, "x-kubernetes-map-type": map_type}}),
        )
    };
    cluster.local.objects(CRD).apply(&definition("granular"), "test", true).await.unwrap();
    cluster
        .deliver(
            "w",
            &[THING.object("reschemed/it", json!({"spec": {"map": {"ours": "1"}}}))],
            json!({}),
        )
        .await;
    cluster
        .local
        .patch(THING, "reschemed/it", json!({"spec": {"map": {"ours": "2", "theirs": "1"}}}))
        .await;
    cluster
        .local
        .until(THING, "reschemed/it", |live| {
            live["spec"]["map"] == json!({"ours": "1", "theirs": "1"})
        })
        .await;

    cluster.local.objects(CRD).apply(&definition("atomic"), "test", true).await.unwrap();
    cluster
        .local
        .until(THING, "reschemed/it", |live| live["spec"]["map"] == json!({"ours": "1"}))
        .await;
}

/// The object and its stamp are as release 0.1.0 made them, which knew no schema.
#[tokio::test]
async fn an_object_of_the_first_release_is_taken_over_with_no_new_pods() {
    let mut cluster = Cluster::joined("inherited", &[]).await;
    let path = "inherited/web";
    let manifest = |ports: Value| {
        let mut manifest = scaled(path, "web:1", 1);
        let container = &mut manifest["spec"]["template"]["spec"]["containers"][0];
        container["env"] =
            json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
        container["resources"] = json!({"limits": {"cpu": "1000m"}});
        container["ports"] = ports;
        [manifest]
    };
    let http = json!({"name": "http", "containerPort": 80});
    cluster
        .deliver("w", &manifest(json!([http, {"name": "old", "containerPort": 81}])), json!({}))
        .await;
    cluster.agent = None;
    let before = cluster.local.get(DEPLOYMENT, path).await;
    let mut annotations = before["metadata"]["annotations"].as_object().unwrap().iter();
    let (key, stamp) =
        annotations.find(|(key, _)| key.starts_with("towline.dev/applied-")).unwrap();
    let old_stamp = text(stamp).replace("80:TCP", "http:80").replace("81:TCP", "old:81");
    assert_ne!(old_stamp, text(stamp));
    cluster
        .local
        .patch(DEPLOYMENT, path, json!({"metadata": {"annotations": {key: old_stamp}}}))
        .await;
    let old_notes = json!({"towline.dev/baselines": null, "towline.dev/kept-by": null});
    cluster
        .local
        .patch(RECORD, &cluster.record("w"), json!({"metadata": {"annotations": old_notes}}))
        .await;

    cluster.start(&[]);
    cluster
        .local
        .until(RECORD, &cluster.record("w"), |record| {
            record["metadata"]["annotations"]["towline.dev/baselines"].is_string()
        })
        .await;
    assert_eq!(cluster.local.get(DEPLOYMENT, path).await["spec"], before["spec"]);
    cluster.deliver("w", &manifest(json!([http])), json!({})).await;
    assert_eq!(items(&container(&cluster.local.get(DEPLOYMENT, path).await)["ports"]).len(), 1);
}
