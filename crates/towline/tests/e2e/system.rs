//! What needs root or system packages. `.ci/run` installs them, and runs these with `--ignored`.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::{Arc, Mutex},
};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use towline_connect::Route;
use towline_control::lock;
use towline_pki::Authority;
use towline_sandbox::{Process, Program, free_port};

use crate::{
    inspecting::doctor::{diagnosis, doctor},
    support::*,
};

/// Real proxies dial from here, which tells their connections from direct ones.
const PROXY_SOURCE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// Stands in front of the hub, and notes where each connection comes from.
struct Door {
    address: SocketAddr,
    callers: Arc<Mutex<Vec<SocketAddr>>>,
    _task: AbortOnDropHandle<()>,
}

async fn door() -> Door {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, callers) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let (noted, hub) = (callers.clone(), hub().plane.address());
    let task = tokio::spawn(async move {
        while let Ok((mut caller, from)) = listener.accept().await {
            lock(&noted).push(from);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut caller, &mut TcpStream::connect(hub).await?)
                    .await
            });
        }
    });
    Door { address, callers, _task: AbortOnDropHandle::new(task) }
}

async fn listening(program: Program, port: u16) -> Process {
    let process = world().group.start(program).unwrap();
    until(
        "the proxy",
        async || (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_ok(), process.log()),
        |state| state.0,
    )
    .await;
    process
}

async fn joins_through(name: &str, proxy_url: String, proxy_ca: &str) {
    let (mut cluster, door) = (Cluster::new(name).await, door().await);
    let ca = [hub().plane.access.route.ca.clone().unwrap(), proxy_ca.into()].concat();
    let route = Route {
        proxy: proxy_url.parse().ok(),
        ..Route::new("hub", format!("https://{}", door.address).parse().unwrap(), Some(ca))
    };
    cluster.offer(&route, &hub().token.expose());
    cluster.join(&[]).await;
    cluster.prove_delivery("through").await;
    let callers = lock(&door.callers).clone();
    assert!(
        !callers.is_empty() && callers.iter().all(|from| from.ip() == PROXY_SOURCE),
        "{callers:?}"
    );
}

struct Squid {
    http: u16,
    https: u16,
    authority: Authority,
    _process: Process,
    _folder: tempfile::TempDir,
}

/// `rules` is given the path of its CA's certificate and key, and returns what follows `http_port ADDRESS`.
async fn squid(name: &str, rules: impl FnOnce(&str) -> String) -> Squid {
    // Squid drops root, and must still read its files.
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap();
    let file = |name: &str, contents: &str| {
        write(folder.path().join(name), contents).display().to_string()
    };
    let authority = Authority::generate("squid").unwrap();
    let issued = authority.issue_server("squid", &["127.0.0.1"]).unwrap();
    let hash = run(command("openssl").args(["passwd", "-apr1", "p@ss:word"])).await.ok();
    let [http, https] = [(); 2].map(|()| free_port(None).unwrap());
    let (pem, users) = (
        file("tls.pem", &(issued.certificate + &issued.key)),
        file("users", &format!("ada:{hash}")),
    );
    let rules =
        rules(&file("ca.pem", &format!("{}{}", authority.own().certificate, authority.own().key)));
    let config = format!(
        "auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}\nacl known proxy_auth REQUIRED\n\
         http_port 127.0.0.1:{http} {rules}\nhttps_port 127.0.0.1:{https} tls-cert={pem}\ntcp_outgoing_address {PROXY_SOURCE}\n\
         visible_hostname localhost\ndns_nameservers 127.0.0.1\npid_filename none\naccess_log none\ncache_log /dev/null\n\
         cache deny all\nnetdb_filename none\npinger_enable off\nmax_filedescriptors 1024\n"
    );
    let squid = Program::new(name, "squid", &world().folder).args([
        "-N",
        "-d1",
        "-n",
        &format!("towline{http}"),
        "-f",
        &file("squid.conf", &config),
    ]);
    Squid { _process: listening(squid, https).await, http, https, authority, _folder: folder }
}

fn inspecting_tls(ca: &str) -> String {
    format!(
        "ssl-bump tls-cert={ca}\nsslcrtd_program /usr/lib/squid/security_file_certgen\nssl_bump bump all\nsslproxy_cert_error allow all\nhttp_access allow all"
    )
}

async fn through_squid(has_login: bool) {
    let rules =
        |_: &str| format!("\nhttp_access allow {}", if has_login { "known" } else { "all" });
    let Squid { http, https, authority, .. } = &squid(&format!("squid-{has_login}"), rules).await;
    let login = if has_login { "ada:p%40ss:word@" } else { "" };
    for (scheme, port) in [("http", http), ("https", https)] {
        joins_through(
            &format!("squid-{scheme}-{has_login}"),
            format!("{scheme}://{login}127.0.0.1:{port}"),
            &authority.own().certificate,
        )
        .await;
    }
}

#[tokio::test]
#[ignore = "needs the packages squid-openssl and openssl"]
async fn squid_over_http_and_https() {
    tokio::join!(through_squid(false), through_squid(true));
}

#[tokio::test]
#[ignore = "needs the packages squid-openssl and openssl"]
async fn doctor_tells_squids_refusals_and_its_interception_apart() {
    let (strict, prying) = tokio::join!(
        squid("squid-strict", |_| {
            "\nhttp_access deny !known\nacl SSL_ports port 443\nhttp_access deny CONNECT !SSL_ports"
                .into()
        }),
        squid("squid-prying", inspecting_tls),
    );
    let access = &member().access;
    let with_its_ca = Some(
        [access.route.ca.clone().unwrap(), prying.authority.own().certificate.clone().into()]
            .concat(),
    );
    for (proxy, ca, words) in [
        (
            format!("http://ada:hunter2@127.0.0.1:{}", strict.http),
            &access.route.ca,
            "rejected the user and password",
        ),
        (
            format!("http://ada:p%40ss:word@127.0.0.1:{}", strict.http),
            &access.route.ca,
            "Squid allows only 443",
        ),
        (format!("https://127.0.0.1:{}", strict.https), &access.route.ca, "Append the proxy's CA"),
        (
            format!("http://127.0.0.1:{}", prying.http),
            &access.route.ca,
            "seems to intercept TLS: the certificate is issued by CN=squid",
        ),
        (
            format!("http://127.0.0.1:{}", prying.http),
            &with_its_ca,
            "our certificate never reaches the API server",
        ),
    ] {
        let route = Route {
            proxy: proxy.parse().ok(),
            server: format!("https://localhost:{}", member().address().port()).parse().unwrap(),
            ca: ca.clone(),
            proxy_ca: ca.clone(),
            ..access.route.clone()
        };
        assert_says(diagnosis(&doctor("by-squid", &route, &access.credentials).await), words);
    }
}

#[tokio::test]
#[ignore = "needs the packages squid-openssl and openssl"]
async fn an_agent_with_a_token_lives_behind_a_squid_that_inspects_tls() {
    let rules =
        |ca: &str| format!("{}\ntls_outgoing_options flags=DONT_VERIFY_PEER", inspecting_tls(ca));
    let squid = squid("squid-inspecting", rules).await;
    let mut cluster = Cluster::new("inspected").await;
    let server = format!("https://localhost:{}", hub().plane.address().port());
    // Only Squid's authority is trusted, so no connection can pass it by.
    let mut route = Route::new(
        "hub",
        server.parse().unwrap(),
        Some(squid.authority.own().certificate.clone().into()),
    );
    route.proxy = format!("http://127.0.0.1:{}", squid.http).parse().ok();
    cluster.offer(&route, &hub().token.expose());
    cluster.join(&["--identity=token"]).await;
    cluster.prove_delivery("inspected").await;
    hub().towline(&["renew", "inspected", "--wait"]).await.ok();
    cluster.prove_delivery("renewed").await;
}

#[tokio::test]
#[ignore = "needs the package microsocks"]
async fn microsocks() {
    for (name, args, login) in [
        ("socks-open", &[][..], ""),
        ("socks-login", &["-u", "ada", "-P", "p@ss:word"], "ada:p@ss:word@"),
    ] {
        let port = free_port(None).unwrap();
        let server = Program::new(name, "microsocks", &world().folder).args([
            "-i",
            "127.0.0.1",
            "-p",
            &port.to_string(),
        ]);
        let _server =
            listening(server.args(["-b", &PROXY_SOURCE.to_string()]).args(args), port).await;
        joins_through(name, format!("socks5://{login}127.0.0.1:{port}"), "").await;
    }
}

#[tokio::test]
#[ignore = "needs root, for a mount namespace"]
async fn a_pod_uses_its_service_account_but_never_in_place_of_a_broken_kubeconfig() {
    let home = scratch("pod");
    let account = home.join("secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(&account).unwrap();
    fs::copy(hub().plane.pki("ca.crt"), account.join("ca.crt")).unwrap();
    write(account.join("token"), hub().token.expose());
    let in_pod = async |home: &Path| {
        let mut pod = command("unshare");
        pod.args([
            "--mount",
            "sh",
            "-c",
            "mount --bind \"$HOME\" /var/run && exec \"$0\" get clusters",
            TOWLINE,
        ])
        .env("HOME", home);
        run(pod
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", hub().plane.address().port().to_string()))
        .await
    };
    in_pod(&home).await.ok();
    fs::create_dir(home.join(".kube")).unwrap();
    write(home.join(".kube/config"), "clusters: {");
    in_pod(&home).await.fails_with(".kube/config: is not valid YAML");
}
