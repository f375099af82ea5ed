//! Long streams, slow readers, slow links, limits, and two replicas.

use futures::future::join_all;
use http_body_util::BodyExt;
use tokio::{io::AsyncWriteExt, time::Instant};
use towline_access::server::ServingCertificate;
use towline_api::access::proxy_path;
use towline_control::{Cache, Key, Scope};

use super::{identity::check_forgeries, site::*};
use crate::{support::*, swarm::report};

#[tokio::test]
async fn a_watch_and_a_silent_session_outlive_timeouts_renewals_and_a_new_route() {
    let site = Site::start("access-brief-hub", 1, "40s", &["--request-timeout=15s"]).await;
    let cluster = site.join("access-lasting").await;
    let user = site.user("access-lasting", &["get", "create"], &[&cluster.name]).await;
    let config_maps =
        format!("{}/api/v1/namespaces/{}/configmaps", proxy_path(&cluster.name), cluster.namespace);
    let mut watch = user.open(&format!("{config_maps}?watch=true&resourceVersion=0")).await;
    let mut session = user.session(&web(&cluster.name, "hold/lasting")).await;
    let tunnels = || site.hub.plane.requests_of("system:open-cluster-management:access-lasting:");
    let tunnels = async || tunnels().iter().filter(|call| *call == "create tunnels").count();
    let silent_since = Instant::now();

    let before = tunnels().await;
    cluster.until_logged("The certificate was renewed").await;
    until("a tunnel with the new certificate", tunnels, |count| *count > before).await;
    let next = cluster.way.another(&site.hub.plane, "socks5", false).await;
    cluster.offer(&next.route, &site.hub.token.expose());
    until("a tunnel on the new route", async || next.proxy.open_tunnels(), |count| *count >= 2)
        .await;

    // The listener's own certificate is replaced too, under an authority that is added to the old.
    let folder = site.hub.plane.folder.join("access");
    let mut renewed = ServingCertificate::generate().unwrap();
    let new_authority = renewed.authority.clone();
    renewed.authority += &std::fs::read_to_string(folder.join("ca.crt")).unwrap();
    renewed
        .files()
        .into_iter()
        .for_each(|(name, contents)| drop(write(folder.join(name), contents)));
    let mut route = towline_connect::Route::new(
        "listener",
        format!("https://127.0.0.1:{}", site.replicas[0].access_port).parse().unwrap(),
        Some(new_authority.into()),
    );
    route.tls_server_name = Some(towline_access::installation::SERVER_NAME.into());
    let as_peer = towline_connect::StreamingLink::new(
        route,
        towline_connect::Credentials::certificate(renewed.certificate, renewed.key),
    );
    let discover = async || {
        as_peer
            .send(request("GET", "/apis/cluster.karmada.io/v1alpha1", &[]))
            .await
            .map(|it| it.status())
    };
    until("the new certificate", discover, Result::is_ok).await.unwrap();

    tokio::time::sleep_until(silent_since + Duration::from_secs(30)).await;
    cluster.local.create(CONFIG_MAP, &cluster.here("late"), json!({})).await;
    until_sent(&mut watch, r#""name":"late""#).await;
    assert!(session.echoes("still there").await);

    // The old route's last tunnel closes with its last stream.
    drop((watch, session));
    until(
        "the old route to be idle",
        async || cluster.way.proxy.open_tunnels(),
        |count| *count == 0,
    )
    .await;
    assert_eq!(cluster.way.direct_connections(), 0);
}

#[tokio::test]
async fn either_replica_serves_a_request_and_access_returns_when_the_holder_dies() {
    let [for_users, for_agents] = ACCESS_SERVICES;
    let mut site = Site::start("access-twin-hub", 2, YEAR, &[]).await;
    site.direct(for_agents, 0).await;
    site.direct(for_users, 1).await;
    let mut cluster = site.cluster("access-relayed").await;
    cluster.join(&["--access"]).await;
    site.replicas[0].until_says("/metrics", "towline_access_tunnels 1").await;
    check_forgeries(&site, &cluster.name).await;
    let user = site.user("access-relayed", &["get", "create"], &[&cluster.name, "*"]).await;
    user.get(&format!("{}/api/v1/namespaces/default", proxy_path("*")))
        .await
        .is(200, r#"cached-from-cluster":"access-relayed""#);
    let audited = |replica: usize| {
        site.replicas[replica].process.log().contains(r#"user="access-relayed-ada""#)
    };
    assert_eq!([audited(0), audited(1)], [true, false]);

    // A user who leaves ends the request on the cluster, through both replicas.
    let held = user.open(&web(&cluster.name, "hold/relayed")).await;
    let mut session = user.session(&web(&cluster.name, "hold/relayed")).await;
    assert!(session.echoes("relayed").await);
    web_member().until_open("relayed", 2).await;
    drop((held, session));
    web_member().until_open("relayed", 0).await;

    let held = user.open(&web(&cluster.name, "hold/relayed")).await;
    let Cluster { agent: _agent, way: _way, name, .. } = cluster;
    site.replicas[0].process.kill();
    let killed = Instant::now();
    site.direct(for_agents, 1).await;
    until_cut_off(held).await;
    user.until_reaches(&name).await;
    report(format_args!(
        "from the kill of a tunnel's holder to the next answer: {:.1?}",
        killed.elapsed()
    ));
}

#[tokio::test]
async fn a_stalled_reader_holds_up_only_its_own_stream() {
    let cluster = site().join("access-stalled").await;
    let user = site().user("access-stalled", &["get", "create"], &[&cluster.name]).await;
    let flood = web(&cluster.name, "flood/stalled");
    let unread = (user.open(&flood).await, user.session(&flood).await);

    // Only the buffers on the way fill up, and then the cluster can send no more.
    let rests = async || {
        let before = web_member().traffic("stalled").sent;
        pause(2).await;
        [before, web_member().traffic("stalled").sent]
    };
    let [sent, _] = until("the flood to stop", rests, |[before, after]| before == after).await;
    assert!(sent < 128 << 20, "{sent}");
    assert_eq!(user.get(&web(&cluster.name, "bytes/4194304")).await.text.len(), 4 << 20);
    assert!(user.session(&web(&cluster.name, "hold/beside")).await.echoes("beside").await);
    assert_eq!(web_member().traffic("stalled").open, 2);

    drop(unread);
    web_member().until_open("stalled", 0).await;
}

#[tokio::test]
async fn a_busy_tunnel_on_a_slow_link_costs_neither_the_heartbeat_nor_itself() {
    let cluster = site().join("access-slow").await;
    let user = site().user("access-slow", &["get", "create"], &[&cluster.name]).await;
    let is_available =
        |cluster: Value| Some(condition(&cluster["status"], AVAILABLE)["status"] == "True");
    let available = Cache::start(
        cluster.hub.objects(CLUSTER),
        Scope::named(&Key::global(&cluster.name)),
        is_available,
    );
    cluster.set_lease_seconds(5).await;
    let mut session = user.session(&web(&cluster.name, "hold/slow")).await;
    let flood = web(&cluster.name, "flood/slow");
    cluster.way.proxy.throttle(256_000);
    cluster.way.proxy.delay(Duration::from_millis(300));
    let downloads = join_all((0..6).map(|_| async {
        let mut body = user.open(&flood).await;
        while let Some(Ok(_)) = body.frame().await {}
    }));
    let key = Key::global(&cluster.name);
    let outcome = tokio::select! {
        _ = downloads => "the tunnel broke",
        () = available.until(&key, |it| (it.as_deref() != Some(&true)).then_some(())) => "the heartbeat stopped",
        () = pause(35) => "both lasted",
    };
    assert_eq!(outcome, "both lasted");

    // Now the link is full in the other direction, as during `kubectl cp` to a pod.
    let mut upload = user.session(&web(&cluster.name, "sink/slow")).await;
    let send = async { while upload.0.write_all(&[0; 1 << 16]).await.is_ok() {} };
    assert!(tokio::time::timeout(Duration::from_secs(20), send).await.is_err());
    cluster.way.proxy.throttle(0);
    assert!(session.echoes("the same tunnel").await);
    assert_eq!(available.get(&key).as_deref(), Some(&true));
}

#[tokio::test]
async fn limits_are_stated_and_a_failure_names_its_hop() {
    let mut cluster = site().cluster("access-limits").await;
    let to_member = Way::new(&web_member().plane, "http", false).await;
    let token = cluster.local.token(&cluster.here("agent")).await;
    let spoke = write(
        cluster.folder.join("spoke"),
        to_member.route.kubeconfig(&towline_connect::StoredUser::Token(&token)),
    );
    cluster.join(&["--access", &format!("--spoke-kubeconfig={}", spoke.display())]).await;
    let user = site().user("access-limits", &["get"], &[&cluster.name]).await;
    let neighbour = site().user("access-limits-2", &["get"], &[&cluster.name]).await;
    user.until_reaches(&cluster.name).await;
    let version = format!("{}/version", proxy_path(&cluster.name));
    let large = "x".repeat(70_000);
    user.send(request("GET", &version, &[("kubectl-session", &large)]))
        .await
        .is(431, "over 65536 bytes");

    let watch = format!(
        "{}/api/v1/namespaces/{}/services?watch=true&resourceVersion=0",
        proxy_path(&cluster.name),
        cluster.namespace
    );
    let watches = join_all((0..500).map(|_| user.open(&watch))).await;
    let refused = user.get(&version).await;
    refused.is(429, "500 requests open to cluster access-limits");
    assert_eq!(refused.headers["retry-after"], "1");
    neighbour.get(&version).await.is(200, "gitVersion");
    drop(watches);
    user.until_reaches(&cluster.name).await;

    let until_says = async |part: &str| {
        until(part, async || user.get(&version).await, |it| it.text.contains(part)).await
    };
    to_member.block();
    until_says("denied CONNECT")
        .await
        .is(502, "cannot reach cluster access-limits: its agent cannot use its API server: proxy");
    to_member.unblock();
    cluster.local.delete(ACCOUNT, &cluster.here("agent")).await;
    until_says("401").await.is(502, "rejected the agent's credentials");
    cluster.agent = None;
    until_says("no tunnel").await.is(503, "cluster access-limits has no tunnel");
}
