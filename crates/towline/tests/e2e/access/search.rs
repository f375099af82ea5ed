//! Lists across the fleet.

use towline_api::access::{FROM_CLUSTER_ANNOTATION, proxy_path};
use towline_connect::StoredUser;

use super::site::*;
use crate::support::*;

async fn labelled<'a>(cluster: Cluster<'a>, fleet: &str) -> Cluster<'a> {
    cluster
        .hub
        .patch(CLUSTER, &cluster.name, json!({"metadata": {"labels": {"fleet": fleet}}}))
        .await;
    cluster
}

/// Each object as `cluster/name`, and the size of each page.
async fn pages(user: &User, path: &str, limit: usize) -> (Vec<String>, Vec<usize>) {
    let mut found = Vec::new();
    let mut sizes = Vec::new();
    let mut token = String::new();
    loop {
        let answer =
            user.get(&format!("{}{path}&limit={limit}&continue={token}", proxy_path("*"))).await;
        assert!(!answer.headers.contains_key("warning"), "{answer:?}");
        let page = answer.is(200, "");
        assert!(page["metadata"]["resourceVersion"].is_null());
        let name = |object: &Value| {
            let metadata = &object["metadata"];
            format!(
                "{}/{}",
                text(&metadata["annotations"][FROM_CLUSTER_ANNOTATION]),
                text(&metadata["name"])
            )
        };
        found.extend(items(&page["items"]).iter().map(name));
        sizes.push(items(&page["items"]).len());
        token = text(&page["metadata"]["continue"]).to_owned();
        if token.is_empty() {
            return (found, sizes);
        }
    }
}

#[tokio::test]
async fn pages_have_each_object_once_and_only_from_clusters_that_the_caller_may_reach() {
    let names = ["search-a", "search-b", "search-c", "search-hidden"];
    let join = async |name| labelled(site().join(name).await, "paged").await;
    let clusters = futures::future::join_all(names.map(join)).await;
    for number in 0..7 {
        let metadata =
            json!({"labels": {"paged": "yes"}, "annotations": {FROM_CLUSTER_ANNOTATION: "forged"}});
        clusters[0]
            .local
            .create(CONFIG_MAP, &format!("search-a/m{number}"), json!({"metadata": metadata}))
            .await;
    }
    let user = site()
        .user("searcher", &["get", "create"], &["*", "search-a", "search-b", "search-c"])
        .await;
    let expected: Vec<_> = names[..3]
        .iter()
        .flat_map(|name| (0..7).map(move |number| format!("{name}/m{number}")))
        .collect();
    let path = "/api/v1/configmaps?labelSelector=paged&clusterSelector=fleet%3Dpaged";
    until("the labels", async || pages(&user, path, 500).await.0, |found| *found == expected).await;
    for limit in [1, 5, 7, 10, 21] {
        let (found, sizes) = pages(&user, path, limit).await;
        assert_eq!(found, expected, "{limit}");
        assert!(sizes.iter().all(|size| *size <= limit), "{sizes:?}");
        assert_eq!(sizes.iter().filter(|size| **size == limit).count(), 21 / limit);
    }
    let (by_name, _) = pages(&user, "/api/v1/namespaces/search-a/configmaps/m3?", 500).await;
    assert_eq!(by_name, ["search-a/m3", "search-b/m3", "search-c/m3"]);
    assert_eq!(pages(&user, "/apis/example.com/v1/unknowns?", 500).await.0, [""; 0]);
    let all = |path: &str| format!("{}{path}", proxy_path("*"));
    user.get(&all("/api/v1/pods?watch=true")).await.is(405, "name one cluster");
    user.get(&all(WEB)).await.is(405, "name one cluster");
    user.send(request("POST", &all("/api/v1/namespaces"), &[])).await.is(405, "name one cluster");

    let table = user.towline(&["search", "cm", "m3", "-A", "--clusters", "fleet=paged"]).await.ok();
    let first_words = |line: &str| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = table.lines().map(first_words).collect();
    assert_eq!(
        rows,
        [
            "CLUSTER NAMESPACE NAME",
            "search-a search-a m3",
            "search-b search-a m3",
            "search-c search-a m3"
        ]
    );
    let named = user.towline(&["search", "cm", "m3", "-A", "--cluster=search-b"]).await.ok();
    assert_eq!(Vec::from_iter(named.lines().skip(1).map(first_words)), ["search-b search-a m3"]);
    user.towline(&["search", "cm", "--clusters=search-z"])
        .await
        .fails_with("no cluster that you may");
    let narrowed = [
        "search",
        "configmaps",
        "-n=search-a",
        "-l=paged",
        "--field-selector=metadata.name!=m0",
        "-o",
    ];
    let named = user.towline(&[&narrowed[..], &["name"]].concat()).await.ok();
    assert_eq!((named.lines().count(), named.lines().next()), (18, Some("search-a configmap/m1")));
    let list: Value =
        serde_json::from_str(&user.towline(&[&narrowed[..], &["json"]].concat()).await.ok())
            .unwrap();
    assert_eq!(
        json!([items(&list["items"]).len(), list["items"][0]["kind"]]),
        json!([18, "ConfigMap"])
    );
    user.towline(&["search", "pods,cm"]).await.fails_with("one kind at a time");
    user.towline(&["search", "deploy.v1.apps", "absent", "--clusters=fleet=paged"])
        .await
        .exits(0, "No deployments named absent were found in namespace default.");
    user.towline(&["search", "unknowns"]).await.fails_with("give its group too");
    user.towline(&["search", "unknowns.example.com"]).await.fails_with("no cluster has the kind");
    user.towline(&["search", "pods", "--clusters=fleet=none"])
        .await
        .fails_with("no cluster that you may reach");

    // A cluster that has the kind in another version does not count as empty.
    let gadget = Kind("search.example.com/v1", "Gadget", "gadgets");
    let gadgets = [serde_json::from_value(crd(gadget, "Namespaced")).unwrap()];
    towline_control::install::crds(&clusters[0].local.0, &gadgets).await.unwrap();
    let in_v2 = all("/apis/search.example.com/v2/gadgets?clusterSelector=fleet%3Dpaged");
    let warning = async || format!("{:?}", user.get(&in_v2).await.headers.get("warning"));
    let warned =
        until("the warning", warning, |it| it.contains("3 clusters (other version)")).await;
    assert_says(warned, "search-a: it serves this kind as v1");

    // kubectl can search too.
    let server = format!("--server={}{}", site().hub.plane.access.route.server, proxy_path("*"));
    assert_says(
        kubectl(&user.kubeconfig, &[&server, "get", "cm", "-n=search-a", "-l=paged"]).await.ok(),
        "search-c   m6",
    );
}

#[tokio::test]
async fn clusters_that_give_no_answer_are_named_and_the_others_still_count() {
    let to_member = Way::new(&web_member().plane, "http", false).await;
    let hanging = async {
        let mut cluster = site().cluster("gaps-hanging").await;
        let token = cluster.local.token(&cluster.here("agent")).await;
        let spoke = write(
            cluster.folder.join("spoke"),
            to_member.route.kubeconfig(&StoredUser::Token(&token)),
        );
        cluster.join(&["--access", &format!("--spoke-kubeconfig={}", spoke.display())]).await;
        cluster.hub.until_condition(CLUSTER, &cluster.name, TUNNEL, "True").await;
        cluster
    };
    let closed = async {
        let mut cluster = site().cluster("gaps-closed").await;
        cluster.join(&[]).await;
        cluster
    };
    let mut clusters = <[_; 4]>::from(tokio::join!(
        site().join("gaps-answering"),
        site().join("gaps-away"),
        hanging,
        closed
    ));
    for cluster in &clusters {
        cluster
            .hub
            .patch(CLUSTER, &cluster.name, json!({"metadata": {"labels": {"fleet": "gaps"}}}))
            .await;
    }
    let user = site().user("gaps-searcher", &["get"], &[]).await;
    clusters[1].agent = None;
    to_member.proxy.delay(Duration::from_secs(600));

    let ran = user.towline(&["search", "pods", "web", "--clusters", "fleet=gaps"]).await;
    assert_says(&ran.out, "gaps-answering   web");
    let said = ran.fails_with("Skipped 1 cluster (no consent): gaps-closed.");
    assert_says(&said, "Skipped 1 cluster (no tunnel): gaps-away.");
    assert_says(&said, "): gaps-hanging.");

    // A denied cluster still runs its workloads.
    to_member.proxy.delay(Duration::ZERO);
    let hub = &site().hub;
    hub.towline(&["deny", "gaps-answering"]).await.ok();
    let search = async || user.towline(&["search", "pods", "web", "--clusters=fleet=gaps"]).await;
    until("the denial", search, |ran| ran.err.contains("(denied): gaps-answering.")).await;
    hub.towline(&["kubeconfig", "gaps-answering"])
        .await
        .fails_with("towline accept gaps-answering");
    hub.towline(&["kubeconfig", "--clusters=fleet=gaps"]).await.exits(0, "denied: gaps-answering");
}
