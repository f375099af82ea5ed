//! Joining and delivering through each kind of proxy, and what a user reads when a hop fails.

use towline_connect::{Route, StoredUser};
use towline_pki::Authority;
use towline_sandbox::{HUB_HOST, Protocol, Proxy, ProxyConfig, free_port};

use crate::support::*;

async fn joins_through(scheme: &str, has_login: bool) {
    let mut cluster = Cluster::new(&format!("via-{scheme}-{has_login}")).await;
    cluster.way = Way::new(&hub().plane, scheme, has_login).await;
    let bootstrap = cluster.offer(&cluster.way.route, &hub().token.expose());
    let written =
        std::fs::read_to_string(&bootstrap).unwrap().replace("socks5://", &format!("{scheme}://"));
    let program = cluster
        .program()
        .flag("bootstrap-kubeconfig", write(bootstrap, written))
        .flag("log-level", "debug");
    // Neither may take the place of the kubeconfig's proxy, and there are no system roots.
    let program = program.env("NO_PROXY", "*").env("HTTPS_PROXY", "127.0.0.1:1");
    cluster.launch(program.env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", &cluster.folder));
    cluster.accept().await;
    cluster.prove_delivery("through").await;

    until("one tunnel", async || cluster.way.proxy.open_tunnels(), |open| *open == 1).await;
    let identity = cluster.identity().await;
    assert_eq!(identity.access().route, cluster.way.route);
    let works = kubectl(
        &identity.mount(cluster.folder.join("mounted")),
        &["get", "manifestworks", "-n", &cluster.name],
    )
    .await;
    assert_says(works.ok(), "proof");
    assert_eq!(cluster.way.direct_connections(), 0);
    for secret in [PASSWORD, ENCODED_PASSWORD, &hub().token.expose(), "PRIVATE KEY"] {
        assert!(!cluster.log().contains(secret));
    }
}

#[tokio::test]
async fn http() {
    tokio::join!(joins_through("http", false), joins_through("http", true));
}

#[tokio::test]
async fn https() {
    tokio::join!(joins_through("https", false), joins_through("https", true));
}

#[tokio::test]
async fn socks() {
    tokio::join!(
        joins_through("socks5", false),
        joins_through("socks5", true),
        joins_through("socks5h", true)
    );
}

fn with_proxy(way: &Way, url: String) -> Route {
    Route {
        proxy: Some(url.replace("PORT", &way.proxy.port().to_string()).parse().unwrap()),
        ..way.route.clone()
    }
}

fn list_clusters(name: &str, route: &Route, token: &str) -> tokio::process::Command {
    let kubeconfig = write(
        world().folder.join(format!("{name}.kubeconfig")),
        route.kubeconfig(&StoredUser::Token(token)),
    );
    let mut list = command(TOWLINE);
    list.args(["get", "clusters", "--kubeconfig"]).arg(kubeconfig);
    list
}

#[tokio::test]
async fn each_failure_names_its_hop_and_shows_no_password() {
    let (plane, token) = (&hub().plane, hub().token.expose());
    let (http, https, socks) = tokio::join!(
        Way::new(plane, "http", true),
        Way::new(plane, "https", true),
        Way::new(plane, "socks5", true)
    );
    let closed = free_port(None).unwrap();
    let elsewhere = |way: &Way| Route {
        server: format!("https://127.0.0.1:{closed}").parse().unwrap(),
        ..way.route.clone()
    };
    let trusting =
        |way: &Way, ca: Option<Vec<u8>>| Route { proxy_ca: ca.clone(), ca, ..way.route.clone() };
    let authority = Authority::generate("other").unwrap();
    let other_ca = Some(authority.own().certificate.clone().into_bytes());
    let self_signed = Proxy::start(ProxyConfig {
        protocol: Protocol::Https(authority.own().clone()),
        ..ProxyConfig::default()
    })
    .await
    .unwrap();
    let via_self_signed = Route {
        proxy: format!("https://127.0.0.1:{}", self_signed.port()).parse().ok(),
        ..trusting(&http, other_ca.clone())
    };
    for (route, expected) in [
        // A label of over 63 characters fails in the resolver itself, so no query leaves the machine.
        (
            with_proxy(&http, format!("http://ada:hunter2@{}.invalid", "x".repeat(64))),
            ".invalid:80 not found",
        ),
        (
            with_proxy(&http, format!("http://ada:hunter2@127.0.0.1:{closed}")),
            "refused the connection",
        ),
        (
            with_proxy(&http, "http://127.0.0.1:PORT".into()),
            "wants a user and password, and its URL has none (407",
        ),
        (
            with_proxy(&http, "http://ada:hunter2@127.0.0.1:PORT".into()),
            "rejected the user and password (407",
        ),
        (
            with_proxy(&socks, "socks5://127.0.0.1:PORT".into()),
            "wants a user and password, and its URL has none (SOCKS5)",
        ),
        (
            with_proxy(&socks, "socks5://ada:hunter2@127.0.0.1:PORT".into()),
            "rejected the user and password (SOCKS5)",
        ),
        (
            with_proxy(&https, "http://ada:hunter2@127.0.0.1:PORT".into()),
            "is the scheme in its URL right?",
        ),
        (elsewhere(&http), &format!("denied CONNECT to 127.0.0.1:{closed}: 403 Forbidden")),
        (elsewhere(&socks), "SOCKS5 reply 2, not allowed by its rules"),
        (
            trusting(&https, plane.access.route.ca.clone()),
            "the certificate of proxy https://127.0.0.1",
        ),
        // It may be pinned as it is, but it still needs the proxy's name.
        (via_self_signed, "not valid for name \"127.0.0.1\""),
        (trusting(&http, other_ca), "the certificate of server 127.0.0.1"),
        (
            Route { tls_server_name: Some("wrong.example".into()), ..http.route.clone() },
            "not valid for name \"wrong.example\"",
        ),
        (Route { proxy: None, ..elsewhere(&http) }, "cannot connect to server 127.0.0.1"),
    ] {
        let error = run(&mut list_clusters("hops", &route, &token)).await.fails_with(expected);
        assert!(
            !["hunter2", "p@ss", "p%40ss"].iter().any(|password| error.contains(password)),
            "{error}"
        );
    }
    run(&mut list_clusters("hops", &http.route, "abcdef.0123456789abcdef"))
        .await
        .fails_with("rejected our credentials (401");
    let nobody = hub().api().account("default/nobody").await;
    run(&mut list_clusters("hops", &http.route, &nobody)).await.fails_with("denied access (403");
    assert_eq!(
        http.direct_connections() + https.direct_connections() + socks.direct_connections(),
        0
    );
}

#[tokio::test]
async fn a_login_works_unescaped_and_where_none_is_wanted() {
    for (scheme, wants_login) in
        [("http", true), ("socks5", true), ("http", false), ("socks5", false)]
    {
        let way = Way::new(&hub().plane, scheme, wants_login).await;
        let route = with_proxy(&way, format!("{scheme}://ada:{PASSWORD}@127.0.0.1:PORT"));
        run(&mut list_clusters("raw-login", &route, &hub().token.expose())).await.ok();
    }
}

#[tokio::test]
async fn the_server_name_is_for_the_server_and_system_roots_vouch_only_for_the_proxy() {
    let (way, token) = (Way::new(&hub().plane, "https", false).await, hub().token.expose());
    way.proxy.reconfigure(|config| {
        config.destinations.insert("unlisted.invalid:443".into(), hub().plane.address());
    });
    let named = Route {
        server: "https://unlisted.invalid".parse().unwrap(),
        tls_server_name: Some("kubernetes".into()),
        ..way.route.clone()
    };
    run(&mut list_clusters("names", &named, &token)).await.ok();

    let roots = write(world().folder.join("roots.pem"), way.route.ca.clone().unwrap());
    let with_ca = |ca: Option<Vec<u8>>| Route { proxy_ca: ca.clone(), ca, ..named.clone() };
    run(list_clusters("names", &with_ca(hub().plane.access.route.ca.clone()), &token)
        .env("SSL_CERT_FILE", &roots))
    .await
    .ok();
    let unrelated = Some(Authority::generate("other").unwrap().own().certificate.clone().into());
    run(list_clusters("names", &with_ca(unrelated), &token).env("SSL_CERT_FILE", &roots))
        .await
        .fails_with("certificate of server");
    run(&mut list_clusters(
        "names",
        &Route { insecure_skip_tls_verify: true, ..with_ca(None) },
        &token,
    ))
    .await
    .ok();
}

#[tokio::test]
async fn without_a_proxy_url_the_environment_decides() {
    let (way, token) = (Way::new(&hub().plane, "http", false).await, hub().token.expose());
    let variable = format!("127.0.0.1:{}", way.proxy.port());
    way.proxy.reconfigure(|config| {
        config.destinations.insert(format!("{HUB_HOST}:443"), hub().plane.address());
    });
    let remote = Route {
        server: format!("https://{HUB_HOST}").parse().unwrap(),
        proxy: None,
        ..way.route.clone()
    };
    run(list_clusters("environment", &remote, &token)
        .env("https_proxy", &variable)
        .env("NO_PROXY", "other,"))
    .await
    .ok();
    assert_eq!(way.proxy.tunnels(), 1);
    run(list_clusters("environment", &hub().plane.access.route, &token)
        .env("HTTPS_PROXY", &variable))
    .await
    .ok();
    assert_eq!(way.proxy.tunnels(), 1, "loopback is dialled directly");
}
