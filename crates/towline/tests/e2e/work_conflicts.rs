//! Works that the hub must not write, cannot write, or cannot report on in full.

use towline_api::{json_limits::DEFAULT_MAX_OBJECT_BYTES, replica_set::ROLLOUT};
use towline_control::{Key, Scope};

use crate::support::*;

const NOT_SENT: &str = "towline.dev/NotSent";
const SHORTENED: &str = "towline.dev/StatusShortened";

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!({"a": inner}))
}

/// A team of the paper hub, whose Placement `p` has all of its clusters.
async fn team(name: &str, clusters: &[&str]) -> Team {
    let team = Team::new(paper_hub(), name).await;
    team.add_plain(clusters).await;
    team.place("p", json!({"tolerations": [{"operator": "Exists"}]}), &clusters.join(" ")).await;
    team
}

async fn propagate(team: &Team, kind: Kind) {
    let affinity = json!({"labelSelector": {"matchLabels": {SET_LABEL: team.name}}});
    let placement =
        json!({"clusterAffinity": affinity, "clusterTolerations": [{"operator": "Exists"}]});
    let selectors = json!([{"apiVersion": kind.0, "kind": kind.1}]);
    team.apply(POLICY, "p", json!({"resourceSelectors": selectors, "placement": placement})).await;
}

async fn roll(team: &Team, manifest: Value, strategy: Value) {
    let template = json!({"workload": {"manifests": [manifest]}});
    let placements = json!([{"name": "p", "rolloutStrategy": strategy}]);
    let spec = json!({"placementRefs": placements, "manifestWorkTemplate": template});
    team.apply(REPLICA_SET, "r", spec).await;
}

async fn put(api: &Api, kind: Kind, object: &Value) {
    api.objects(kind).apply(object, "test", true).await.unwrap();
}

async fn define(api: &Api, kind: Kind) {
    let definition = crd(kind, "Namespaced");
    put(api, CRD, &definition).await;
    api.until_condition(CRD, text(&definition["metadata"]["name"]), "Established", "True").await;
}

fn manifest(work: &Value) -> &Value {
    &work["spec"]["workload"]["manifests"][0]
}

/// All but those that make namespaces.
async fn works(team: &Team, cluster: &str) -> Vec<Value> {
    let labels = "!towline.dev/namespace".into();
    team.api.list(WORK, Scope { labels, ..Scope::namespace(&team.cluster(cluster)) }).await
}

/// Waits until the cluster's works hold ConfigMaps with these values.
async fn until_values(team: &Team, cluster: &str, expected: &[&str]) -> Vec<Value> {
    let holds = |all: &Vec<Value>| {
        all.iter().map(|work| text(&manifest(work)["data"]["key"])).eq(expected.iter().copied())
    };
    until("the works", async || works(team, cluster).await, holds).await
}

/// As `kubectl replace` does with a file that has none of the hub's labels and annotations.
async fn take_over(team: &Team, work: &Value, value: &str) -> String {
    let path = Key::of_json(work).to_string();
    let spec = json!({"workload": {"manifests": [config_map("default/own", value)]}});
    let patch = json!({"metadata": {"labels": null, "annotations": null}, "spec": spec});
    team.api.patch(WORK, &path, patch).await;
    path
}

async fn until_unsent(team: &Team, binding: &str, words: &str) {
    let says =
        |binding: &Value| text(&condition(&binding["status"], NOT_SENT)["message"]).contains(words);
    team.api.until(BINDING, &team.path(binding), says).await;
}

/// What `towline status` says of the team's rollout or binding.
async fn troubles(team: &Team) -> String {
    let printed = paper_hub().towline(&["status", "-o=json"]).await.out;
    let status: Value = serde_json::from_str(&printed).unwrap();
    let is_ours = |trouble: &&Value| trouble["subject"].to_string().contains(&team.path(""));
    items(&status["troubles"]).iter().filter(is_ours).map(|one| text(&one["text"])).collect()
}

#[tokio::test]
async fn an_override_that_could_not_be_read_back_fails_on_its_binding() {
    let team = team("deep-override", &["a"]).await;
    put(&team.api, CONFIG_MAP, &config_map("deep-override/c", "1")).await;
    propagate(&team, CONFIG_MAP).await;
    let before = until_values(&team, "a", &["1"]).await;
    let add = |path: &str, value| json!({"operator": "add", "path": path, "value": value});
    let replace = json!({"operator": "replace", "path": "/a".repeat(40), "value": nested(100)});
    for (plaintext, words) in [
        (json!([add("/$serde_json::private::RawValue", json!(1))]), "reserved key"),
        (json!([add("/a", nested(50)), replace]), "nested over the limit of 120 levels"),
    ] {
        let rules = json!([{"overriders": {"plaintext": plaintext}}]);
        team.apply(OVERRIDE, "deep", json!({"overrideRules": rules})).await;
        until_unsent(&team, "c-configmap", words).await;
    }
    assert_eq!(works(&team, "a").await, before);
    assert_says(troubles(&team).await, "deep-override-a: OverridePolicy deep, rule 0");
    let told = paper_hub().towline(&["explain", "configmap/c", "-n=deep-override"]).await.ok();
    assert_says(told, "nested over the limit of 120 levels");

    // serde_json cannot even skip over this, which must not fail the watch or a list.
    let reserved = r#"{"$serde_json::private::RawValue": "1"}"#;
    let pointer = "/spec/overrideRules/0/overriders/plaintext/0/value";
    team.api.put_text(OVERRIDE, "deep-override/deep", pointer, reserved).await.unwrap();
    until_unsent(&team, "c-configmap", "OverridePolicy deep cannot be used").await;
    assert_eq!(team.api.list(OVERRIDE, Scope::namespace("deep-override")).await, [Value::Null; 0]);
    assert_eq!(works(&team, "a").await, before);

    team.api.delete(OVERRIDE, "deep-override/deep").await;
    put(&team.api, CONFIG_MAP, &config_map("deep-override/c", "2")).await;
    until_values(&team, "a", &["2"]).await;
    until("its recovery", async || troubles(&team).await, String::is_empty).await;
}

#[tokio::test]
async fn a_deep_object_is_sent_up_to_the_limit_and_leaves_no_work_behind() {
    const WELL: Kind = Kind("depth.example.com/v1", "Well", "wells");
    let team = team("deep-object", &["a"]).await;
    define(&team.api, WELL).await;
    propagate(&team, WELL).await;
    let well = |levels| WELL.object("deep-object/w", json!({"spec": nested(levels)}));
    let has_works = async |count| {
        until("the works", async || works(&team, "a").await.len(), |found| *found == count).await;
    };
    put(&team.api, WELL, &well(124)).await;
    until_unsent(&team, "w-well", "Well deep-object/w is nested over the limit of 120").await;
    roll(&team, well(120), json!({})).await;
    assert_says(team.until_reason(REPLICA_SET, "r", ROLLOUT, "Invalid").await, "limit of 120");
    let all = Scope::namespace("deep-object-a").metadata_only();
    assert_eq!(team.api.list(WORK, all.clone()).await, [Value::Null; 0]);

    put(&team.api, WELL, &well(119)).await;
    roll(&team, well(119), json!({})).await;
    has_works(2).await;
    for kind in ["manifestworks", "templaterevisions"] {
        let listed = kubectl(&paper_hub().plane.kubeconfig, &["get", kind, "-A", "-o=json"]).await;
        serde_json::from_str::<Value>(&listed.ok()).unwrap();
    }
    // A cluster can edit its works, and an earlier hub may have written one like this.
    let too_deep = format!("{}{}", "[".repeat(300), "]".repeat(300));
    for work in works(&team, "a").await {
        let path = Key::of_json(&work).to_string();
        team.api.put_text(WORK, &path, "/spec/workload/manifests/0/spec", &too_deep).await.unwrap();
    }
    has_works(2).await;
    team.api.delete(WELL, "deep-object/w").await;
    team.api.delete(REPLICA_SET, "deep-object/r").await;
    until("no work", async || team.api.list(WORK, all.clone()).await, Vec::is_empty).await;
}

#[tokio::test]
async fn a_rollout_fails_on_a_work_that_is_no_longer_its_own() {
    let team = team("taken-rollout", &["a", "b"]).await;
    let config = |value| config_map("default/c", value);
    roll(&team, config("1"), json!({})).await;
    until_values(&team, "b", &["1"]).await;
    let work = until_values(&team, "a", &["1"]).await.remove(0);
    let path = take_over(&team, &work, "own").await;
    let one_by_one = |failures| json!({"type": "Progressive", "progressive": {"maxConcurrency": 1, "maxFailures": failures}});
    roll(&team, config("2"), one_by_one(0)).await;
    let words = team.until_reason(REPLICA_SET, "r", ROLLOUT, "Stopped").await;
    assert_says(
        words,
        &format!("taken-rollout-a failed: The hub cannot write ManifestWork {path}"),
    );
    assert_says(troubles(&team).await, "a work of that name exists and lacks the label");
    paper_hub()
        .towline(&["rollout", "status", "r", "-n=taken-rollout"])
        .await
        .fails_with("stopped");
    until_values(&team, "b", &["1"]).await;

    roll(&team, config("2"), one_by_one(1)).await;
    until_values(&team, "b", &["2"]).await;
    until_values(&team, "a", &["own"]).await;
    team.api.patch(WORK, &path, json!({"metadata": {"labels": work["metadata"]["labels"]}})).await;
    until_values(&team, "a", &["2"]).await;

    // One that has lost only its label is still known by its annotation.
    roll(&team, config("2"), json!({})).await;
    team.api.patch(WORK, &path, json!({"metadata": {"labels": null}})).await;
    team.api.until(WORK, &path, |work| work["metadata"]["labels"].is_object()).await;
    team.api.delete(REPLICA_SET, "taken-rollout/r").await;
    team.api.until_gone(WORK, &path).await;
}

#[tokio::test]
async fn propagation_neither_overwrites_nor_deletes_a_work_that_has_its_name() {
    let team = team("taken-name", &["a", "b"]).await;
    put(&team.api, CONFIG_MAP, &config_map("taken-name/c", "1")).await;
    propagate(&team, CONFIG_MAP).await;
    let work = until_values(&team, "a", &["1"]).await.remove(0);
    let path = take_over(&team, &work, "own").await;
    let own = team.api.get(WORK, &path).await;
    put(&team.api, CONFIG_MAP, &config_map("taken-name/c", "2")).await;
    until_values(&team, "b", &["2"]).await;
    until_unsent(&team, "c-configmap", "a work of that name exists").await;
    team.api.delete(CONFIG_MAP, "taken-name/c").await;
    team.api.until_gone(BINDING, "taken-name/c-configmap").await;
    assert_eq!(team.api.get(WORK, &path).await, own);

    put(&team.api, CONFIG_MAP, &config_map("taken-name/c", "3")).await;
    until_unsent(&team, "c-configmap", "a work of that name exists").await;
    team.api.delete(WORK, &path).await;
    until_values(&team, "a", &["3"]).await;
}

#[tokio::test]
async fn only_accepted_clusters_get_works() {
    let team = team("unaccepted", &["a", "denied", "removed"]).await;
    let send = async |value| {
        put(&team.api, CONFIG_MAP, &config_map("unaccepted/c", value)).await;
        roll(&team, config_map("default/c", value), json!({})).await;
    };
    propagate(&team, CONFIG_MAP).await;
    send("1").await;
    for cluster in ["a", "denied", "removed"] {
        until_values(&team, cluster, &["1", "1"]).await;
    }
    team.change("denied", json!({"spec": {"hubAcceptsClient": false}})).await;
    // A removal leaves the namespace, and the agent makes its ManagedCluster again.
    paper_hub().towline(&["remove", "unaccepted-removed", "--force", "--yes"]).await.ok();
    team.api.until_gone(CLUSTER, "unaccepted-removed").await;
    let asking = json!({"metadata": {"labels": {SET_LABEL: "unaccepted"}}});
    team.api.create(CLUSTER, "unaccepted-removed", asking).await;
    team.until_decided("p", "a denied removed").await;

    send("2").await;
    until_values(&team, "a", &["2", "2"]).await;
    let names_it = |object: &Value| {
        object["status"].to_string().contains("unaccepted-removed is not accepted")
    };
    team.api.until(REPLICA_SET, "unaccepted/r", names_it).await;
    let told = paper_hub().towline(&["explain", "configmap/c", "-n=unaccepted"]).await.ok();
    let rows = told.lines().filter(|row| row.starts_with("unaccepted-"));
    assert_eq!(rows.filter(|row| row.contains("not accepted")).count(), 2, "{told}");
    until_values(&team, "denied", &["1", "1"]).await;
    assert_eq!(works(&team, "removed").await, [Value::Null; 0]);

    for cluster in ["denied", "removed"] {
        team.change(cluster, json!({"spec": {"hubAcceptsClient": true}})).await;
        until_values(&team, cluster, &["2", "2"]).await;
    }
}

#[tokio::test]
async fn a_status_that_does_not_fit_says_so_and_a_long_record_goes_on_in_another() {
    const UNSERVED: Kind = Kind("absent.example.com/v1", "Ghost", "ghosts");
    const WORDY: Kind = Kind(
        "size.example.com/v1",
        "W",
        "wordywordywordywordywordywordywordywordywordywordywordywordy",
    );
    let cluster = Cluster::joined("large-status", &[]).await;
    let path = cluster.there("w");

    // The spec leaves 8 KiB, and the entries would take about 20.
    let small = (0..30).map(|index| config_map(&cluster.here(&format!("small-{index}")), ""));
    let filling = "x".repeat((DEFAULT_MAX_OBJECT_BYTES - 12 * 1024) / 2);
    let large = ["one", "two"].map(|name| config_map(&cluster.here(name), &filling));
    let manifests: Vec<_> = small.chain(large).collect();
    let work = cluster.deliver("w", &manifests, json!({})).await;
    assert_says(text(&condition(&work["status"], SHORTENED)["message"]), "lists 0 of 32");
    cluster.until_work("w", "Available", "True").await;
    let work = cluster.deliver("w", &manifests[..30], json!({})).await;
    assert_eq!(*condition(&work["status"], SHORTENED), Value::Null);
    assert_eq!(items(&work["status"]["resourceStatus"]["manifests"]).len(), 30);

    let many = |kind: Kind, count: usize, digits: usize| -> Vec<Value> {
        let name = |index| cluster.here(&format!("{index:0digits$}"));
        (0..count).map(|index| kind.object(&name(index), json!({}))).collect()
    };
    cluster.send("w", &many(UNSERVED, 3000, 4), json!({})).await;
    let failed = cluster.until_work("w", "Applied", "False").await;
    assert_says(text(&failed["message"]), "and 2997 more");
    let work = cluster.hub.get(WORK, &path).await;
    assert_says(text(&condition(&work["status"], SHORTENED)["message"]), "of 3000 manifests");
    assert_eq!(condition(manifest_status(&work, 0), "Applied")["status"], "False");
    cluster.withdraw("w").await;

    // The record names each object's resource, so it can outgrow the work.
    define(&cluster.local, WORDY).await;
    cluster.send("w", &many(WORDY, 4200, 250), json!({})).await;
    cluster.until_work("w", "Applied", "True").await;
    let records = async || {
        let mut all = cluster.local.list(RECORD, Default::default()).await;
        all.retain(|record| record["status"]["appliedResources"][0]["resource"] == WORDY.2);
        all.iter().map(|it| items(&it["status"]["appliedResources"]).len()).collect::<Vec<_>>()
    };
    let counts = records().await;
    assert!(counts.len() > 1 && counts.iter().sum::<usize>() == 4200, "{counts:?}");
    cluster.withdraw("w").await;
    assert!(cluster.local.list(WORDY, Default::default()).await.is_empty());
    until("the records to go", records, Vec::is_empty).await;
}

#[tokio::test]
async fn admission_refuses_no_valid_object_for_its_cost() {
    let api = paper_hub().api();
    let named = |count: usize, digits: usize| -> Vec<Value> {
        let manifest = |index| Kind("v", "K", "").object(&format!("{index:0digits$}"), json!({}));
        (0..count).map(manifest).collect()
    };
    let rehearse = async |kind: Kind, spec: Value| {
        let object = kind.object("default/costly", json!({"spec": spec}));
        api.objects(kind).dry_run_create(&object).await.map(drop).map_err(|e| e.to_string())
    };
    let executor = json!({"subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": "n".repeat(253), "name": "n".repeat(253)}}});
    let spec = |manifests| json!({"workload": {"manifests": manifests}, "executor": executor});
    // All but the first are about as much as etcd stores.
    for (count, digits) in [(200, 203), (200, 7800), (2000, 730), (27_500, 5)] {
        let work = spec(named(count, digits));
        let set = json!({"placementRefs": [{"name": "p"}], "manifestWorkTemplate": work});
        assert_eq!(rehearse(WORK, work).await, Ok(()), "{count} manifests");
        assert_eq!(rehearse(REPLICA_SET, set).await, Ok(()), "{count} manifests");
    }
    let twins = [named(199, 7800), named(1, 7800)].concat();
    assert_says(rehearse(WORK, spec(twins)).await.unwrap_err(), "two manifests");

    let selectors = vec![json!({"apiVersion": "v", "kind": "K"}); 52_000];
    assert_eq!(rehearse(OVERRIDE, json!({"resourceSelectors": selectors})).await, Ok(()));
}
