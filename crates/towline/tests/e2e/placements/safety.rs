use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use towline_api::placement::HELD;
use towline_control::{Cache, Scope, lock};

use super::*;

#[tokio::test]
async fn a_mistake_keeps_the_decisions_and_harms_no_other_placement() {
    let team = Team::new(paper_hub(), "typos").await;
    team.add_plain(&["a", "b"]).await;
    team.place("p", json!({}), "a b").await;
    let nested = (0..8).fold("true".to_owned(), |inner, depth| {
        format!("[0,1,2,3,4,5,6,7,8,9].all(x{depth}, {inner})")
    });
    let mistyped = json!({"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]});
    let unknown = json!({"configurations": [{"scoreCoordinate": {"builtIn": "Stedy"}}]});
    for (spec, problem) in [
        (requiring(json!({"labelSelector": mistyped})), "predicates[0]: labelSelector"),
        (cel("managedCluster.metadata.name =="), "celExpressions[0]"),
        (cel("managedcluster.metadata.name == 'a'"), "managedcluster"),
        (cel(&nested), "over the cost limit"),
        (json!({"tolerations": [{"value": "a"}]}), "tolerations[0]"),
        (json!({"prioritizerPolicy": unknown}), "Stedy"),
        (json!({"numberOfClusters": -1}), "negative"),
        (json!({"clusterSets": ["typo"]}), "no cluster set \"typo\""),
        (
            cel("managedCluster.status.conditions.exists(c, c.tpye == 'x')"),
            "fail for every cluster",
        ),
    ] {
        team.apply(PLACEMENT, "p", spec).await;
        let says_it = |placement: &Value| {
            text(&condition(&placement["status"], MISCONFIGURED)["message"]).contains(problem)
        };
        team.api.until(PLACEMENT, "typos/p", says_it).await;
        assert_eq!(team.decided("p").await, "a b");
    }
    team.place("p", json!({"numberOfClusters": 1}), "a").await;
    team.until_reason(PLACEMENT, "p", MISCONFIGURED, "Succeedconfigured").await;

    team.place("other", json!({"clusterSets": ["typos"]}), "a b").await;
    let selector = json!({"selectorType": "LabelSelector", "labelSelector": mistyped});
    team.api.create(SET, "typos-broken", json!({"spec": {"clusterSelector": selector}})).await;
    team.bind("typos-broken").await;
    assert_says(
        team.until_reason(PLACEMENT, "p", MISCONFIGURED, "Misconfigured").await,
        "cluster set typos-broken",
    );
    team.add_plain(&["c"]).await;
    team.until_decided("other", "a b c").await;
    assert_eq!(team.decided("p").await, "a");
}

#[tokio::test]
async fn a_long_name_gets_its_decisions() {
    let (team, name) = (Team::new(paper_hub(), "long").await, "n".repeat(253));
    team.add_plain(&["a"]).await;
    team.apply(PLACEMENT, &name, json!({})).await;
    team.until_reason(PLACEMENT, &name, SATISFIED, "AllDecisionsScheduled").await;
    let pages = team.api.list(PAGE, Scope::namespace("long")).await;
    assert_eq!(pages[0]["status"]["decisions"][0]["clusterName"], "long-a");
}

#[tokio::test]
async fn no_cluster_is_missing_for_a_moment_while_the_pages_shift() {
    let team = Team::new(paper_hub(), "paged").await;
    let add = async |short: &str| {
        team.api
            .create(
                CLUSTER,
                &team.cluster(short),
                json!({"metadata": {"labels": {SET_LABEL: "paged"}}}),
            )
            .await
    };
    let steady: BTreeSet<_> = (0..203).map(|number| format!("m{number:03}")).collect();
    for short in &steady {
        add(short).await;
    }
    let until_count = async |count: usize| {
        team.api
            .until(PLACEMENT, "paged/p", |p| p["status"]["numberOfSelectedClusters"] == count)
            .await
    };
    team.apply(PLACEMENT, "p", json!({"tolerations": [{"operator": "Exists"}]})).await;
    until_count(203).await;
    let sizes: Vec<_> =
        team.decided("p").await.split('|').map(|page| page.split(' ').count()).collect();
    assert_eq!(sizes, [100, 100, 3]);

    let names = |page: Value| {
        Some(
            items(&page["status"]["decisions"])
                .iter()
                .map(|entry| text(&entry["clusterName"]).to_owned())
                .collect::<Vec<_>>(),
        )
    };
    let watched = Cache::start(team.api.objects(PAGE), Scope::namespace("paged"), names);
    watched.synced().await;
    let counts = Arc::new(Mutex::new(Vec::new()));
    let (seen, pages) = (counts.clone(), Mutex::new(HashMap::new()));
    watched.on_change(move |key, _, new| {
        let mut pages = lock(&pages);
        pages.insert(key.clone(), new.cloned().unwrap_or_default());
        let listed: BTreeSet<_> =
            pages.values().flatten().filter(|name| name.starts_with("paged-m")).collect();
        lock(&seen).push(listed.len());
    });
    lock(&counts).clear();
    for (count, short) in (204..).zip(["a", "b", "c"]) {
        add(short).await;
        until_count(count).await;
    }
    for (count, short) in (203..206).rev().zip(["a", "b", "c"]) {
        team.api.delete(CLUSTER, &team.cluster(short)).await;
        until_count(count).await;
    }
    let all =
        until("every write", async || lock(&counts).clone(), |counts| counts.len() >= 18).await;
    assert!(all.iter().all(|count| *count == steady.len()), "{all:?}");
}

#[tokio::test]
async fn decisions_are_held_when_most_of_the_fleet_goes_at_once() {
    let hub = Hub::start("outage-hub", YEAR).await;
    let team = Team::new(&hub, "outage").await;
    team.add_plain(&["a", "b", "c", "d", "e"]).await;
    for never_seen in ["x", "y", "z"] {
        team.api.create(CLUSTER, never_seen, json!({})).await;
    }
    team.place("old", json!({}), "a b c d e").await;
    team.set_available("a", "Unknown").await;
    team.until_decided("old", "b c d e").await;
    team.set_available("a", "True").await;
    team.until_decided("old", "a b c d e").await;

    futures::future::join_all(
        ["a", "b", "c", "d"].map(|short| team.set_available(short, "Unknown")),
    )
    .await;
    let says_so = |placement: &Value| {
        text(&condition(&placement["status"], HELD)["message"]).contains("keeps 4 unreachable")
    };
    team.api.until(PLACEMENT, "outage/old", says_so).await;
    team.place("new", json!({}), "e").await;
    hub.run_controller(&[]);
    hub.until_logged("most of the fleet is unreachable").await;
    assert_eq!(team.decided("old").await, "a b c d e");

    hub.run_controller(&["--hold-decisions-above=90"]);
    team.until_decided("old", "e").await;
    team.api
        .until(PLACEMENT, "outage/old", |placement| condition(&placement["status"], HELD).is_null())
        .await;
}

#[tokio::test]
async fn a_denied_cluster_keeps_its_place_while_one_that_falls_silent_leaves() {
    let team = Team::new(paper_hub(), "denials").await;
    team.add_plain(&["a", "b", "c", "d", "e", "f"]).await;
    team.place("p", json!({}), "a b c d e f").await;
    team.change("a", json!({"spec": {"hubAcceptsClient": false}})).await;
    // A thief may have erased the sign that it had joined.
    let conditions = [stated(AVAILABLE, "Unknown")];
    team.api.patch_status(CLUSTER, &team.cluster("a"), json!({"conditions": conditions})).await;
    team.until_reason(PLACEMENT, "p", HELD, "AwaitingClusters").await;
    team.set_available("b", "Unknown").await;
    team.until_decided("p", "a c d e f").await;

    // Its agent has yet to come back.
    team.change("a", json!({"spec": {"hubAcceptsClient": true}})).await;
    team.set_available("c", "False").await;
    team.until_decided("p", "a d e f").await;
    let said = paper_hub().towline(&["explain", "placement/p", "-n", "denials"]).await.ok();
    assert_says(said, "is held");
}

#[tokio::test]
async fn a_held_cluster_keeps_its_place_until_its_addon_has_reported() {
    const LABEL: &str = "feature.open-cluster-management.io/addon-logs";
    let hub = Hub::start("silent-addons-hub", YEAR).await;
    let team = Team::new(&hub, "silent-addons").await;
    team.add_plain(&["a", "b", "c"]).await;
    let until_labelled = async |short: &str, value: &str| {
        let has_it = |cluster: &Value| cluster["metadata"]["labels"][LABEL] == value;
        team.api.until(CLUSTER, &team.cluster(short), has_it).await;
    };
    let report = async |short: &str, status: &str| {
        let conditions = json!({"conditions": [stated("Available", status)]});
        team.api.patch_status(ADDON, &format!("{}/logs", team.cluster(short)), conditions).await;
    };
    for short in ["a", "b", "c"] {
        team.api.create(ADDON, &format!("{}/logs", team.cluster(short)), json!({"spec": {}})).await;
        report(short, "True").await;
    }
    let selector = json!({"labelSelector": {"matchLabels": {LABEL: "available"}}});
    team.place("p", requiring(selector), "a b c").await;

    futures::future::join_all(["a", "b"].map(|short| team.set_available(short, "Unknown"))).await;
    for short in ["a", "b"] {
        until_labelled(short, "unreachable").await;
    }
    team.until_reason(PLACEMENT, "p", HELD, "FleetUnreachable").await;
    assert_eq!(team.decided("p").await, "a b c");

    futures::future::join_all(["a", "b"].map(|short| team.set_available(short, "True"))).await;
    team.until_reason(PLACEMENT, "p", HELD, "AwaitingClusters").await;
    assert_eq!(team.decided("p").await, "a b c");
    report("b", "False").await;
    team.until_decided("p", "a c").await;
}

#[tokio::test]
async fn a_retired_cluster_keeps_its_place_through_a_restart_of_the_hub() {
    let hub = Hub::start("retiring-hub", YEAR).await;
    let team = Team::new(&hub, "retiring").await;
    let mut cluster = Cluster::on(&hub, member(), &team.cluster("a")).await;
    cluster.join(&[]).await;
    team.change("a", json!({"metadata": {"labels": {SET_LABEL: team.name}}})).await;
    team.add_plain(&["b", "c", "d", "e"]).await;
    team.place("p", json!({}), "a b c d e").await;

    cluster.set_lease_seconds(2).await;
    hub.towline(&["deny", &cluster.name, "--retire"]).await.ok();
    team.api.until_condition(CLUSTER, &cluster.name, "ManagedClusterJoined", "False").await;
    let is_tainted = |cluster: &Value| !items(&cluster["spec"]["taints"]).is_empty();
    team.api.until(CLUSTER, &cluster.name, is_tainted).await;
    hub.run_controller(&[]);
    // The loss of another cluster shows that the new hub has decided again.
    team.set_available("b", "Unknown").await;
    team.until_decided("p", "a c d e").await;

    cluster.accept().await;
    team.add_plain(&["f"]).await;
    team.until_decided("p", "a c d e f").await;
}
