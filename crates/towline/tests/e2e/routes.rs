//! The bootstrap kubeconfig changes under a running agent.

use towline_connect::{Route, StoredUser};
use towline_control::Scope;
use towline_pki::Authority;

use crate::support::*;

const EVENT: Kind = Kind("events.k8s.io/v1", "Event", "events");

async fn until_stored(cluster: &Cluster<'_>, route: &Route) {
    until(
        "the stored route",
        async || cluster.identity().await.access().route,
        |stored| stored == route,
    )
    .await;
}

#[tokio::test]
async fn a_new_proxy_login_ca_name_or_url_needs_no_restart_and_no_approval() {
    let (mut cluster, token) = (Cluster::joined("moved", &[]).await, hub().token.expose());
    let (identity, proof, record) =
        (cluster.identity().await, cluster.prove_delivery("0").await, cluster.record("proof"));
    let (mut secure, socks) = (
        cluster.way.another(&hub().plane, "https", true).await,
        cluster.way.another(&hub().plane, "socks5", true).await,
    );
    secure.route.tls_server_name = Some("kubernetes".into());
    secure.route.name = "renamed".into();
    for way in [secure, socks, Way::new(&hub().plane, "http", true).await] {
        cluster.offer(&way.route, &token);
        until_stored(&cluster, &way.route).await;
        until("the old tunnel's end", async || cluster.way.proxy.open_tunnels(), |open| *open == 0)
            .await;
        cluster.way = way;
        assert_eq!(
            uid(&cluster.prove_delivery(&cluster.way.proxy.port().to_string()).await),
            uid(&proof)
        );
    }
    // The old password stops working before the new one is offered.
    cluster.way.proxy.reconfigure(|config| config.login = Some(("ada".into(), "new".into())));
    cluster.way.proxy.cut();
    cluster.way.route.proxy =
        format!("http://ada:new@127.0.0.1:{}", cluster.way.proxy.port()).parse().ok();
    cluster.offer(&cluster.way.route, &token);
    cluster.prove_delivery("password").await;
    assert_eq!(cluster.log().matches("starting the agent").count(), 1);

    cluster.start(&[]);
    let owners = cluster.prove_delivery("restarted").await["metadata"]["ownerReferences"].clone();
    assert_eq!(
        (items(&owners).len(), &owners[0]["name"]),
        (1, &json!(record)),
        "the hub's hash stays"
    );
    assert_eq!(
        (cluster.identity().await.text("tls.crt"), cluster.requests().await.len()),
        (identity.text("tls.crt"), 1)
    );
}

#[tokio::test]
async fn the_event_for_a_new_ca_says_so() {
    let cluster = Cluster::joined("new-ca", &[]).await;
    let mut ca = cluster.way.route.ca.clone().unwrap();
    ca.extend(Authority::generate("next").unwrap().own().certificate.bytes());
    let route = Route { ca: Some(ca), ..cluster.way.route.clone() };
    cluster.offer(&route, &hub().token.expose());
    let note = format!("The agent has a new CA bundle for {route}.");
    let events = async || cluster.hub.list(EVENT, Scope::namespace("new-ca")).await;
    let is_it = |event: &Value| event["reason"] == "RouteChanged" && event["note"] == *note;
    until("the Event", events, |events| events.iter().any(is_it)).await;
}

#[tokio::test]
async fn a_route_that_fails_or_a_broken_file_changes_nothing() {
    let mut cluster = Cluster::joined("staying", &[]).await;
    let (identity, broken) =
        (cluster.identity().await, cluster.way.another(&hub().plane, "http", false).await);
    broken.block();
    let file = cluster.offer(&broken.route, &hub().token.expose());
    let failed = cluster
        .hub
        .until_condition(CLUSTER, "staying", "towline.dev/RouteChangeFailed", "True")
        .await;
    assert_says(text(&failed["message"]), "denied CONNECT");
    assert_says(hub().towline(&["get", "clusters", "staying"]).await.ok(), "staying on");
    cluster.offer(&cluster.way.route, &hub().token.expose());
    cluster
        .hub
        .until(CLUSTER, "staying", |c| {
            condition(&c["status"], "towline.dev/RouteChangeFailed").is_null()
        })
        .await;
    write(file, "clusters: {");
    cluster.until_logged("is not valid YAML").await;
    cluster.start(&[]);
    cluster.prove_delivery("still").await;
    assert_eq!(cluster.identity().await, identity);
}

#[tokio::test]
async fn a_secret_can_be_the_bootstrap_and_its_correction_unblocks_a_join() {
    let mut cluster = Cluster::new("corrected").await;
    let (path, dead) = (
        cluster.here("bootstrap-hub-kubeconfig"),
        cluster.way.another(&hub().plane, "http", false).await,
    );
    let contents = |route: &Route| json!({"stringData": {"kubeconfig": route.kubeconfig(&StoredUser::Token(&hub().token.expose()))}});
    cluster
        .local
        .create(
            SECRET,
            &cluster.here("hub-kubeconfig-secret"),
            json!({"stringData": {"kubeconfig": "junk", "other": "kept"}}),
        )
        .await;
    cluster.launch(cluster.program());
    cluster.until_logged("the Secret is missing").await;
    dead.block();
    cluster.local.create(SECRET, &path, contents(&dead.route)).await;
    cluster.until_logged("denied CONNECT").await;
    cluster.local.patch(SECRET, &path, contents(&cluster.way.route)).await;
    cluster.accept().await;
    assert_eq!(cluster.identity().await.text("other"), "kept");

    dead.unblock();
    cluster.local.patch(SECRET, &path, contents(&dead.route)).await;
    until_stored(&cluster, &dead.route).await;
}

#[tokio::test]
async fn another_hub_takes_over_only_when_it_is_ready_and_keeps_what_it_wants() {
    let mut cluster =
        Cluster::joined("rehomed", &["--appliedmanifestwork-eviction-grace-period=4s"]).await;
    let paths = ["shared", "orphan-there", "unwanted"].map(|name| cluster.here(name));
    let manifests = paths.each_ref().map(|path| config_map(path, "1"));
    cluster.deliver("old", &manifests, json!({})).await;
    let (before, old_record) = (
        futures::future::join_all(paths.iter().map(|p| cluster.local.get(CONFIG_MAP, p))).await,
        cluster.record("old"),
    );

    let way = Way::new(&brief_hub().plane, "socks5", true).await;
    cluster.offer(&way.route, &brief_hub().token.expose());
    brief_hub().api().until_present(CLUSTER, "rehomed").await;
    cluster.prove_delivery("the old hub still serves").await;
    let _old_way = std::mem::replace(&mut cluster.way, way);
    (cluster.hub_side, cluster.hub) = (brief_hub(), brief_hub().api());
    cluster.hub.create(NAMESPACE, "rehomed", json!({})).await;
    cluster.send("new", &manifests[..1], json!({})).await;
    cluster
        .send("orphans", &manifests[1..2], json!({"deleteOption": {"propagationPolicy": "Orphan"}}))
        .await;
    cluster.accept().await;

    cluster.local.until_gone(RECORD, &old_record).await;
    assert!(cluster.local.get(CONFIG_MAP, &paths[2]).await.is_null());
    for (path, old) in paths.iter().zip(&before).take(2) {
        assert_eq!(uid(&cluster.local.get(CONFIG_MAP, path).await), uid(old));
    }
}

async fn fails_over(name: &str, lose_hub: impl AsyncFn(&Cluster<'_>)) {
    let mut cluster = Cluster::new(name).await;
    let second = Way::new(&brief_hub().plane, "https", true).await;
    let file = write(
        cluster.folder.join("second"),
        second.route.kubeconfig(&StoredUser::Token(&brief_hub().trusted_token.expose())),
    );
    let program = cluster
        .program()
        .flag("bootstrap-kubeconfigs", cluster.folder.join("bootstrap.kubeconfig"));
    cluster.launch(
        program.flag("bootstrap-kubeconfigs", file).flag("hub-connection-timeout-seconds", "8"),
    );
    cluster.accept().await;
    cluster.set_lease_seconds(1).await;
    let proof = cluster.prove_delivery("first").await;
    assert!(brief_hub().api().get(CLUSTER, name).await.is_null());

    lose_hub(&cluster).await;
    cluster.hub = brief_hub().api();
    cluster.hub.until_condition(CLUSTER, name, AVAILABLE, "True").await;
    assert_eq!(uid(&cluster.prove_delivery("second").await), uid(&proof));
    assert_eq!(cluster.identity().await.access().route, second.route);
}

#[tokio::test]
async fn with_two_hubs_a_denial_moves_the_agent() {
    fails_over("denied-first", async |cluster| {
        drop(hub().towline(&["deny", &cluster.name]).await.ok())
    })
    .await;
}

#[tokio::test]
async fn with_two_hubs_a_timeout_moves_the_agent() {
    fails_over("lost-first", async |cluster| cluster.way.block()).await;
}
