//! Push mode: a hosted agent that one command on the hub installs and accepts.

use std::{net::SocketAddr, path::Path};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;
use towline_api::access::proxy_path;
use towline_connect::Route;

use super::site::*;
use crate::support::*;

const HEADER_VALUE: &str = "s3cret-ticket";
const KARMADA_CLUSTER: Kind = Kind("cluster.karmada.io/v1alpha1", "Cluster", "clusters");

/// A way to the member, whose proxy lets only a CONNECT with the right header through.
struct GuardedWay {
    route: Route,
    way: Way,
    _guard: AbortOnDropHandle<()>,
}

async fn guarded_way() -> GuardedWay {
    let way = Way::new(&web_member().plane, "http", false).await;
    let proxy = SocketAddr::from(([127, 0, 0, 1], way.proxy.port()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let route = Route {
        proxy: format!("http://{}", listener.local_addr().unwrap()).parse().ok(),
        ..way.route.clone()
    };
    let guard = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(pass_if_ticketed(BufReader::new(client), proxy));
        }
    });
    GuardedWay { route, way, _guard: AbortOnDropHandle::new(guard) }
}

async fn pass_if_ticketed(
    mut client: BufReader<TcpStream>,
    proxy: SocketAddr,
) -> std::io::Result<()> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 0 && !head.ends_with("\r\n\r\n") {}
    if !head.contains(&format!("x-ticket: {HEADER_VALUE}\r\nx-ticket: second\r\n")) {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
    }
    let mut proxy = TcpStream::connect(proxy).await?;
    proxy.write_all(head.as_bytes()).await?;
    tokio::io::copy_bidirectional(&mut client, &mut proxy).await.map(drop)
}

/// Has the hub as its current context, and also the contexts `host` and `old`.
fn with_contexts(folder: &Path, host: &Plane) -> std::path::PathBuf {
    let hub = &site().hub.plane.access;
    let named = |access: &towline_connect::Access, name: &str| {
        access.credentials.kubeconfig(name, &[Route { name: name.into(), ..access.route.clone() }])
    };
    let documents = [named(hub, "hub"), named(&host.access, "host"), named(&host.access, "old")];
    write(folder.join("contexts"), documents.join("---\n"))
}

/// Runs `join` beside the pod that it waits for.
async fn join(host: &Plane, cluster: &str, flags: &[&str]) -> (Ran, Pod) {
    let kubeconfig = with_contexts(&host.folder, host);
    let own =
        ["join", "--mode=push", "--cluster-name", cluster, "--hosting-context=host", "--access"];
    let args = [&own[..], flags].concat();
    let pods = format!("klusterlet-{cluster}/klusterlet-{cluster}-agent");
    tokio::join!(towline(&kubeconfig, &args), host.run_pod(&pods))
}

#[tokio::test]
async fn a_push_cluster_behind_a_proxy_that_demands_a_header_gets_works_watches_and_upgrades() {
    let host = Plane::podless("push-host").await;
    let operator = host.run_operator().await;
    let guarded = guarded_way().await;
    let managed = write(host.folder.join("managed"), web_member().plane.admin_by(&guarded.route));
    let kubeconfig = format!("--managed-cluster-kubeconfig={}", managed.display());
    let header = |value: &str| format!("--managed-cluster-proxy-header=X-Ticket={value}");
    let broken =
        ["join", "--mode=push", "--cluster-name=pushed", &kubeconfig, &header("a\r\nHost: s3cret")];
    assert!(!site().hub.towline(&broken).await.fails_with("line break").contains("s3cret"));

    let (ran, agent) =
        join(&host, "pushed", &[&kubeconfig, &header(HEADER_VALUE), &header("second")]).await;
    let said = ran.exits(0, "pushed has joined and is available.");
    let hub = site().hub.api();
    hub.create(
        WORK,
        "pushed/app",
        json!({"spec": {"workload": {"manifests": [config_map("default/pushed", "yes")]}}}),
    )
    .await;
    let user = site().user("pusher", &["get", "create"], &["pushed"]).await;
    user.until_reaches("pushed").await;
    let watch = format!(
        "{}/api/v1/namespaces/default/configmaps?watch=true&resourceVersion=0",
        proxy_path("pushed")
    );
    until_sent(&mut user.open(&watch).await, r#""name":"pushed""#).await;
    let arrived = user.upgrade(&web("pushed", "echo/pushed"), &[]).await;
    arrived.is(101, "GET /echo/pushed");
    assert_eq!(hub.get(KARMADA_CLUSTER, "pushed").await["spec"]["syncMode"], "Push");

    // The member does not answer, although its agent lives.
    guarded.way.block();
    let unavailable = hub.until_condition(CLUSTER, "pushed", AVAILABLE, "False").await;
    let klusterlet = host.api().get(KLUSTERLET, "klusterlet-pushed").await;
    for text in [
        said,
        arrived.text,
        agent.process.log(),
        operator.process.log(),
        unavailable.to_string(),
        klusterlet.to_string(),
    ] {
        assert!(!text.contains(HEADER_VALUE), "{text}");
    }
    assert_eq!(guarded.way.direct_connections(), 0);

    // Running it again does not undo a denial.
    guarded.way.unblock();
    site().hub.towline(&["deny", "pushed"]).await.ok();
    let again = ["join", "--mode=push", "--cluster-name=pushed", "--hosting-context=host"];
    towline(&with_contexts(&host.folder, &host), &again).await.fails_with("towline accept pushed");
    assert_eq!(hub.get(CLUSTER, "pushed").await["spec"]["hubAcceptsClient"], false);
}

#[tokio::test]
async fn a_cluster_moves_from_karmada_with_its_route_labels_and_taints() {
    let host = Plane::podless("push-from-host").await;
    let _operator = host.run_operator().await;
    let guarded = guarded_way().await;
    let member = web_member().plane.api();
    let token = member.account("default/karmada").await;
    member
        .grant("karmada", account_subject("default/karmada"), json!([rule(&["*"], &["*"], &["*"])]))
        .await;

    // Of the old Karmada, the command needs only these two objects.
    let old = host.api();
    towline_control::install::crds(
        &old.0,
        &[serde_json::from_value(crd(KARMADA_CLUSTER, "Cluster")).unwrap()],
    )
    .await
    .unwrap();
    let ca = String::from_utf8(guarded.route.ca.clone().unwrap()).unwrap();
    old.put_secret("default/moved", json!({"token": token, "caBundle": ca})).await;
    let taint = |key, effect| json!({"key": key, "effect": effect});
    let spec = json!({
        "syncMode": "Push",
        "apiEndpoint": guarded.route.server.as_str(),
        "proxyURL": guarded.route.proxy.as_ref().unwrap().expose(),
        "proxyHeader": {"X-Ticket": format!("{HEADER_VALUE},second")},
        "secretRef": {"namespace": "default", "name": "moved"},
        "provider": "aws", "region": "eu", "zones": ["a", "b"],
        "taints": [taint("repair", "NoExecute"), taint("cluster.karmada.io/not-ready", "NoSchedule")],
    });
    old.create(
        KARMADA_CLUSTER,
        "moved",
        json!({"metadata": {"labels": {"ring": "one"}}, "spec": spec}),
    )
    .await;
    old.create(KARMADA_CLUSTER, "pulling", json!({"spec": {"syncMode": "Pull"}})).await;
    let pulling = ["join", "--mode=push", "--cluster-name=pulling", "--from-karmada=old"];
    towline(&with_contexts(&host.folder, &host), &pulling)
        .await
        .fails_with("as is usual in pull mode");

    let (ran, _agent) = join(&host, "moved", &["--from-karmada=old"]).await;
    ran.ok();
    let is_whole = |view: &Value| {
        view["spec"]["zones"] == json!(["a", "b"]) && items(&view["spec"]["taints"]).len() == 1
    };
    let view = site().hub.api().until(KARMADA_CLUSTER, "moved", is_whole).await;
    let spec = &view["spec"];
    assert_eq!(
        json!([
            view["metadata"]["labels"]["ring"],
            spec["provider"],
            spec["region"],
            spec["taints"][0]["key"],
            spec["taints"][0]["effect"]
        ]),
        json!(["one", "aws", "eu", "repair", "NoExecute"])
    );

    // Running it again, as for a new token, keeps what has been changed since.
    let hub = site().hub.api();
    hub.patch(CLUSTER, "moved", json!({"metadata": {"labels": {"ring": "two"}}})).await;
    let again = [
        "join",
        "--mode=push",
        "--cluster-name=moved",
        "--hosting-context=host",
        "--from-karmada=old",
    ];
    towline(&with_contexts(&host.folder, &host), &again).await.exits(0, "had joined already");
    assert_eq!(hub.get(CLUSTER, "moved").await["metadata"]["labels"]["ring"], "two");
}
