use crate::support::*;

#[tokio::test]
async fn clusters_that_lose_their_proxy_are_one_trouble_and_their_works_are_stale() {
    let (mut first, mut second) = tokio::join!(Cluster::new("hushed-1"), Cluster::new("hushed-2"));
    first.way = Way::new(&hub().plane, "http", true).await;
    let (route, proxy) =
        (first.way.route.clone(), format!("http://127.0.0.1:{}", first.way.proxy.port()));
    for cluster in [&mut first, &mut second] {
        cluster.offer(&route, &hub().token.expose());
        cluster.join(&[]).await;
        cluster.set_lease_seconds(2).await;
    }
    // Only one: they share a member and a hub address, so they would share the work's record.
    first.prove_delivery("yes").await;
    let entry = async || {
        let all: Value =
            serde_json::from_str(&hub().towline(&["status", "-o", "json"]).await.ok()).unwrap();
        items(&all["clusters"])
            .iter()
            .find(|cluster| cluster["name"] == "hushed-1")
            .unwrap()
            .clone()
    };
    let well =
        until("a healthy work", entry, |cluster| cluster["works"] == json!({"Healthy": 1})).await;
    assert_eq!(
        [&well["state"], &well["agent"]["proxy"], &well["agent"]["version"]],
        ["Available", &*proxy, env!("CARGO_PKG_VERSION")]
    );
    let certificate =
        towline_pki::Certificate::from_pem(first.identity().await.text("tls.crt").as_bytes())
            .unwrap();
    assert_eq!(well["agent"]["certificateExpiry"], certificate.not_after.to_string());
    assert!(!first.hub.get(CLUSTER, "hushed-1").await.to_string().contains("ada:"));

    let watching = towline_sandbox::Program::new("get", TOWLINE, &first.folder)
        .args(["get", "works", "-w", "-n", "hushed-1"]);
    let watching =
        world().group.start(watching.flag("kubeconfig", &hub().plane.kubeconfig)).unwrap();
    until("a first row", async || watching.log(), |rows| rows.contains("True")).await;
    first.way.block();
    let words =
        format!("2 clusters went silent together and share proxy {proxy}: hushed-1, hushed-2.");
    let said = until(
        &words,
        async || hub().towline(&["status", "--all"]).await.ok(),
        |said| said.contains(&words),
    )
    .await;
    assert!(said.find(&words) < said.find("CLUSTER ") && !said.contains('\x1b'), "{said}");
    assert_eq!(entry().await["works"], json!({"Stale": 1}));
    first.hub.until_condition(CLUSTER, "hushed-1", AVAILABLE, "Unknown").await;
    until("a stale row", async || watching.log(), |rows| rows.contains(" Stale ")).await;
    assert_says(
        hub().towline(&["get", "works", "-n", "hushed-1"]).await.ok(),
        "Stale: the cluster is unreachable.",
    );
    assert!(hub().towline(&["status"]).await.ok().lines().count() <= 45);
}

#[tokio::test]
async fn what_cannot_be_read_is_named() {
    member().towline(&["status"]).await.fails_with("this cluster is not a hub");
    let token = hub().api().account("default/onlooker").await;
    hub()
        .api()
        .grant(
            "onlooker",
            account_subject("default/onlooker"),
            json!([rule(&[CLUSTER.group()], &[CLUSTER.2], &["list", "watch"])]),
        )
        .await;
    let kubeconfig =
        hub().plane.access.route.kubeconfig(&towline_connect::StoredUser::Token(&token));
    let said = towline(
        &write(world().folder.join("onlooker.kubeconfig"), kubeconfig),
        &["status", "--all"],
    )
    .await
    .ok();
    assert_says(&said, "This is only a part of the fleet. Its manifestworks are left out");
    assert_says(&said, "Its propagationpolicies, overridepolicies, federatedhpas,");
}
