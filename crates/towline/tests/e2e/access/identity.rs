//! The three gates, and what a user can and cannot forge.

use std::sync::Arc;

use http_body_util::Full;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_access::installation::SERVER_NAME;
use towline_api::access::proxy_path;
use towline_connect::{Credentials, Route, StreamingLink, streamed};

use super::site::*;
use crate::support::*;

const WHOAMI: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const FORGED: [(&str, &str); 10] = [
    ("x-remote-user", "forged"),
    ("x-remote-group", "forged"),
    ("x-remote-extra-scope", "forged"),
    ("authorization", "Bearer forged"),
    ("towline-user", "forged"),
    ("towline-group", "forged"),
    ("towline-relayed", "1"),
    ("towline-keepalive", "forged"),
    ("cookie", "forged"),
    ("impersonate-anything", "forged"),
];

async fn whoami(user: &User, cluster: &str, headers: &[(&str, &str)]) -> Value {
    let headers = [headers, &[("content-type", "application/json")]].concat();
    let request = request("POST", &format!("{}{WHOAMI}", proxy_path(cluster)), &headers);
    let answer = user.send(request.map(|_| streamed(Full::from("{}")))).await;
    answer.is(201, "")["status"]["userInfo"].take()
}

/// Tries each row of the table of inputs, with plain and upgraded requests.
pub(super) async fn check_forgeries(site: &Site, cluster: &str) {
    let name = format!("{cluster}-ada");
    let ada = site.user(&name, &["get", "create"], &[cluster]).await;
    let groups = ["towline:hub:staff", "towline:hub:system:authenticated", "system:authenticated"];
    let expected = json!({"username": format!("towline:hub:{name}"), "groups": groups});
    assert_eq!(whoami(&ada, cluster, &FORGED).await, expected);

    let token = (
        "sec-websocket-protocol",
        "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.forged",
    );
    let headers = [&FORGED[..], &[token, ("kubectl-command", "kept")]].concat();
    let echo = web(cluster, "echo/forged");
    let names_a_header =
        [&headers[..], &[("connection", "Upgrade, X-Remote-Group, Impersonate-User")]].concat();
    for (answer, code) in [
        (ada.send(request("GET", &echo, &headers)).await, 200),
        (ada.upgrade(&echo, &headers).await, 101),
        (
            ada.upgrade(&echo, &[&names_a_header[..], &[("upgrade", "SPDY/3.1")]].concat()).await,
            101,
        ),
    ] {
        answer.is(code, "Kubectl-Command: kept");
        let (_, arrived) = answer.text.split_once("\r\n").unwrap();
        let arrived: Vec<_> =
            arrived.lines().filter(|line| !line.starts_with("X-Forwarded-Uri")).collect();
        assert!(!arrived.concat().to_lowercase().contains("forged"), "{arrived:?}");
        assert!(!answer.headers.contains_key("set-cookie"));
        assert_eq!(answer.headers["content-security-policy"], "sandbox");
        assert_eq!(answer.headers["x-content-type-options"], "nosniff");
    }

    // Whoever the hub's RBAC lets a user act as is the user, also for an upgrade.
    let admin = User::new(&format!("{cluster}-admin"), &site.hub.plane.access, &site.hub.plane);
    let as_ada = [("impersonate-user", &*name)];
    assert_eq!(whoami(&admin, cluster, &as_ada).await["username"], expected["username"]);
    admin.upgrade(&echo, &as_ada).await.is(101, "");
    let as_master = [("impersonate-user", "root"), ("impersonate-group", "system:masters")];
    let refusal = r#"User "towline:hub:root" cannot"#;
    admin.send(request("GET", &echo, &as_master)).await.is(403, refusal);
    admin.upgrade(&echo, &[&as_master[..], &names_a_header].concat()).await.is(403, refusal);

    for rest in [
        "/../../other/proxy/version",
        "/%2e%2e/%2e%2e/other/proxy/version",
        "/api//v1",
        "/./version",
    ] {
        let path = format!("{}{rest}", proxy_path(cluster));
        ada.get(&path).await.is(400, "segment");
        ada.upgrade(&path, &[]).await.is(400, "segment");
    }
    ada.get(&web(cluster, "echo/%252e%252e")).await.is(200, "GET /echo/%252e%252e ");
    ada.upgrade(&echo, &[("upgrade", "h2c")]).await.is(400, "only WebSocket and SPDY");
}

#[tokio::test]
async fn nothing_that_a_user_forges_reaches_the_cluster() {
    let cluster = site().join("access-forged").await;
    check_forgeries(site(), &cluster.name).await;
    let log = site().replicas[0].process.log();
    assert_says(&log, r#"user="access-forged-ada" cluster="access-forged" method="POST""#);

    let user = site().user("access-audited", &["get"], &[&cluster.name]).await;
    user.get(&web(&cluster.name, "echo/audited?command=s3cret")).await.is(200, "s3cret");
    let log = async || site().replicas[0].process.log();
    let log =
        until("the audit line", log, |log| log.contains(r#"/echo/audited" status=200 bytes="#))
            .await;
    assert!(!log.contains("s3cret"));
}

#[tokio::test]
async fn a_cluster_needs_consent_and_then_a_binding_even_for_the_hubs_administrator() {
    let plane = &site().hub.plane;
    let admin = User::new("access-admin", &plane.access, plane);
    let mut cluster = site().cluster("access-consent").await;
    let pods = format!("{}/api/v1/pods", proxy_path(&cluster.name));
    admin.get(&pods).await.is(404, r#"no accepted cluster "access-consent""#);
    cluster.join(&[]).await;
    until("the refusal", async || admin.get(&pods).await, |it| it.code == 403)
        .await
        .is(403, "towline join --access");
    assert!(!cluster.calls()[0].contains(&"create tunnels".to_owned()));

    cluster.start(&["--access"]);
    admin.until_reaches(&cluster.name).await;
    admin.get(&pods).await.is(403, r#"User "towline:hub:admin" cannot list"#);
    cluster.hub.until_condition(CLUSTER, &cluster.name, TUNNEL, "True").await;
    let listed = site().hub.towline(&["get", "clusters", &cluster.name]).await.ok();
    assert!(!listed.contains("tunnel"), "{listed}");

    // An early refusal must reach a user who is still sending.
    let upload = request(
        "POST",
        &format!("{}/api/v1/namespaces/default/configmaps", proxy_path(&cluster.name)),
        &[],
    );
    admin
        .send(upload.map(|_| streamed(Full::from(vec![b' '; 2 << 20]))))
        .await
        .is(403, "cannot create");

    cluster.start(&[]);
    cluster
        .hub
        .until(CLUSTER, &cluster.name, |it| condition(&it["status"], TUNNEL).is_null())
        .await;
    until("the refusal", async || admin.get(&pods).await, |it| it.text.contains("not consented"))
        .await;
}

#[tokio::test]
async fn get_alone_allows_no_upgrade() {
    let cluster = site().join("access-reader").await;
    let reader = site().user("access-reader", &["get"], &[&cluster.name]).await;
    let echo = web(&cluster.name, "echo/reader");
    reader.get(&echo).await.is(200, "GET /echo/reader");
    reader
        .upgrade(&web(&cluster.name, "flood/reader"), &[])
        .await
        .is(403, r#"cannot create resource "clusters/proxy""#);
    assert_eq!(web_member().traffic("reader").sent, 0);

    // Bytes after a refused upgrade would count as a request of the API server, with any identity.
    let head = |path: &str, more: &str| format!("GET {path} HTTP/1.1\r\nHost: hub\r\n{more}\r\n");
    let refused = head(
        &echo,
        "X-Remote-User: access-reader\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n",
    );
    let smuggled = head("/apis/cluster.karmada.io/v1alpha1", "");
    let answers = as_api_server(&format!("{refused}{smuggled}")).await;
    assert!(
        answers.starts_with("HTTP/1.1 403") && answers.matches("HTTP/1.1").count() == 1,
        "{answers}"
    );
}

fn site_file(path: &str) -> Vec<u8> {
    std::fs::read(site().hub.plane.folder.join(path)).unwrap()
}

/// Sends raw bytes to the listener, and returns all that comes back before it closes the connection.
async fn as_api_server(requests: &str) -> String {
    let pem = |file| CertificateDer::from_pem_slice(&site_file(file)).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(pem("access/ca.crt")).unwrap();
    let key =
        PrivateKeyDer::from_pem_slice(&site_file("access-hub/front-proxy/client.key")).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(towline_connect::crypto_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![pem("access-hub/front-proxy/client.crt")], key);
    let socket =
        tokio::net::TcpStream::connect(("127.0.0.1", site().replicas[0].access_port)).await;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config.unwrap()));
    let mut stream =
        connector.connect(SERVER_NAME.try_into().unwrap(), socket.unwrap()).await.unwrap();
    stream.write_all(requests.as_bytes()).await.unwrap();
    let mut answers = String::new();
    let _ = tokio::time::timeout(LIMIT, stream.read_to_string(&mut answers)).await.unwrap();
    answers
}

#[tokio::test]
async fn the_listener_believes_only_the_api_servers_certificate() {
    let cluster = site().join("access-listener").await;
    let server = format!("https://127.0.0.1:{}", site().replicas[0].access_port);
    let mut route =
        Route::new("listener", server.parse().unwrap(), Some(site_file("access/ca.crt")));
    route.tls_server_name = Some(SERVER_NAME.into());
    let file = |name: &str| site_file(&format!("access-hub/front-proxy/{name}"));
    let of_api_server = Credentials::certificate(file("client.crt"), file("client.key"));
    let authority = towline_pki::Authority::load(&file("ca.crt"), &file("ca.key")).unwrap();
    let misnamed = authority.issue_client("someone", "staff").unwrap();
    for (credentials, is_believed) in [
        (of_api_server, true),
        (Credentials::default(), false),
        (cluster.identity().await.access().credentials, false),
        (site().hub.plane.access.credentials.clone(), false),
        (Credentials::certificate(misnamed.certificate, misnamed.key), false),
    ] {
        let request = request(
            "GET",
            &format!("{}/version", proxy_path(&cluster.name)),
            &[("x-remote-user", "ada")],
        );
        let answer = StreamingLink::new(route.clone(), credentials).send(request).await;
        assert_eq!(
            answer.ok().map(|response| response.status().as_u16()),
            is_believed.then_some(200)
        );
    }
}

#[tokio::test]
async fn only_a_clusters_own_agent_opens_its_tunnel() {
    let [own, other] = [site().join("access-own").await, site().join("access-other").await];
    let plane = &site().hub.plane;
    let open = async |user: &User, cluster: &str| {
        let path = format!("/apis/access.towline.dev/v1alpha1/tunnels/{cluster}/proxy");
        let headers = [("connection", "Upgrade"), ("upgrade", "towline-tunnel.v1")];
        match user.link.upgrade(request("POST", &path, &headers).map(drop)).await.unwrap() {
            towline_connect::Upgrade::Switched { .. } => 101,
            towline_connect::Upgrade::Refused(response) => response.status().as_u16(),
        }
    };
    let agent = User::new("access-own-agent", &own.identity().await.access(), plane);
    assert_eq!(open(&agent, &other.name).await, 403);
    assert_eq!(open(&User::new("access-own-admin", &plane.access, plane), &other.name).await, 403);
    assert_eq!(open(&agent, &own.name).await, 101);
    agent.get(&format!("{}/version", proxy_path(&other.name))).await.is(403, "clusters/proxy");
}
