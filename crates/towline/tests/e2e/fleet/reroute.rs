//! A new proxy, ordered from the hub.

use super::*;

fn proxy_flag(way: &Way) -> String {
    format!("--proxy-url={}", way.route.proxy.as_ref().unwrap().expose())
}

fn ca_flag(cluster: &Cluster<'_>, flag: &str, pem: &[u8]) -> String {
    format!("--{flag}={}", write(cluster.folder.join(flag), pem).display())
}

#[tokio::test]
async fn a_new_route_outlives_kills_and_restarts_until_an_edit_on_the_cluster() {
    let (mut cluster, neighbour) =
        tokio::join!(Cluster::joined("rerouted", &[]), Cluster::joined("rerouted-next", &[]));
    let before = cluster.prove_delivery("old").await;
    let new = cluster.way.another(&hub().plane, "https", true).await;
    let ca = ca_flag(&cluster, "proxy-ca-file", new.route.ca.as_ref().unwrap());
    let order = ["reroute", "rerouted", &proxy_flag(&new), &ca, "--wait"];
    let said =
        cluster.killed_at_each_step(&[], hub().towline(&order)).await.exits(0, "1 succeeded");

    cluster.way.block();
    cluster.prove_delivery("new").await;
    cluster.start(&[]);
    assert_eq!(uid(&cluster.prove_delivery("restarted").await), uid(&before));

    let operations = json!(cluster.hub.list(OPERATION, Default::default()).await).to_string();
    let on_hub = cluster.hub.get(CLUSTER, "rerouted").await.to_string();
    for text in [said, operations, on_hub, cluster.log()] {
        assert!(!text.contains(ENCODED_PASSWORD) && !text.contains(PASSWORD), "{text}");
    }
    let stranger = Api::new(&neighbour.identity().await.access());
    let read = stranger.objects(SECRET).get(&key("rerouted/towline-route")).await;
    assert_eq!(read.unwrap_err().code(), Some(403));

    let edited = cluster.way.another(&hub().plane, "socks5", false).await;
    cluster.offer(&edited.route, &hub().token.expose());
    cluster.until_uses(&edited).await;
    new.block();
    cluster.prove_delivery("edited").await;
    assert_eq!(cluster.way.direct_connections(), 0);
}

#[tokio::test]
async fn a_route_that_fails_or_leads_elsewhere_stops_at_the_canary() {
    let (canary, other) =
        tokio::join!(Cluster::joined("misled", &[]), Cluster::joined("misled-next", &[]));
    hub().towline(&["label", "misled", "misled=first"]).await.ok();
    let reroute = async |flags: &[&str]| {
        let order = ["reroute", "misled", "misled-next", "--canary=misled=first"];
        hub().towline(&[&order, flags].concat()).await
    };
    let closed = canary.way.another(&hub().plane, "http", false).await;
    closed.block();
    reroute(&[&proxy_flag(&closed), "--dry-run"]).await.exits(0, "canary: misled\n");
    assert_eq!(closed.proxy.arrivals(), []);

    let said = reroute(&[&proxy_flag(&closed), "--wait"]).await.exits(1, "It stays on");
    assert_says(&said, &format!("proxy http://127.0.0.1:{}", closed.proxy.port()));
    assert!(said.matches("Waiting for the hub").count() <= 1, "{said}");
    hub().until_status_says("has stopped, since it failed on misled").await;
    let ui = Ui::start("misled-ui", &hub().plane.kubeconfig, &[]).await;
    let clusters =
        ["1 failed", "It stays on", "1 waiting misled-next", "run towline reroute again"];
    ui.until_says("?fleet", &clusters).await;

    let elsewhere = canary.way.another(member(), "http", false).await;
    let ca = ca_flag(&canary, "ca-file", elsewhere.route.ca.as_ref().unwrap());
    reroute(&[&proxy_flag(&elsewhere), &ca, "--wait"]).await.exits(1, "leads to another hub");

    assert_eq!(canary.route().await.proxy, canary.way.route.proxy);
    canary.prove_delivery("still here").await;
    let untouched = other.hub.get(CLUSTER, "misled-next").await;
    assert!(untouched["metadata"]["annotations"]["towline.dev/reroute"].is_null());
    reroute(&["--proxy-url=ftp://ada:hunter2@nowhere"]).await.exits(2, "proxy");
}

#[tokio::test]
async fn an_offline_cluster_follows_later_and_goes_back_alone_when_the_new_route_breaks() {
    let mut cluster = Cluster::joined("returning", &[]).await;
    let foreign = Team::new(hub(), "foreign-agent").await;
    foreign.add_plain(&["ocm"]).await;
    cluster.set_lease_seconds(1).await;
    cluster.agent = None;
    cluster.hub.until_condition(CLUSTER, "returning", AVAILABLE, "Unknown").await;
    let new = cluster.way.another(&hub().plane, "http", false).await;
    let order = ["reroute", "returning", "foreign-agent-ocm", &proxy_flag(&new), "--wait"];
    let said = hub().towline(&order).await.exits(1, "1 offline");
    assert_says(said, "foreign-agent-ocm is skipped: its agent is not Towline's");

    cluster.set_lease_seconds(5).await;
    cluster.start(&[]);
    cluster.until_uses(&new).await;
    cluster.until_claims("towline.dev/reroute", |answer| answer.contains("Done")).await;
    new.block();
    cluster.start(&[]);
    cluster.until_uses(&cluster.way).await;
    cluster.prove_delivery("back").await;
    hub().until_status_says("on returning: It went back to").await;
}

#[tokio::test]
async fn a_new_address_and_no_proxy_evict_nothing_and_the_hub_goes_on_after_a_timeout() {
    let evict_at_once = ["--appliedmanifestwork-eviction-grace-period=1s"];
    let mut cluster = Cluster::joined("readdressed", &evict_at_once).await;
    let before = cluster.prove_delivery("old").await;
    let server = format!("https://{}", hub().plane.address());
    let order = [
        "reroute",
        "readdressed",
        "--hub-apiserver",
        &server,
        "--tls-server-name=kubernetes",
        "--proxy-url=",
    ];
    let briefly = ["--soak=1h", "--wait", "--timeout=100ms"];
    hub().towline(&[&order[..], &briefly].concat()).await.exits(3, "The hub goes on with it");
    cluster.until_claims("towline.dev/reroute", |answer| answer.contains("Done")).await;
    let route = cluster.route().await;
    assert_eq!(route.server, server.parse().unwrap());
    assert_eq!((route.proxy, route.tls_server_name), (None, Some("kubernetes".into())));

    cluster.way.block();
    cluster.start(&evict_at_once);
    pause(3).await;
    assert_eq!(uid(&cluster.prove_delivery("new").await), uid(&before));
}
