//! The connection under a client: many watches, middleboxes, silence and deadlines.

use futures::future::join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use towline_connect::{Credentials, Hop, Link, Route, Settings};
use towline_control::{Cache, Scope};
use towline_pki::Authority;
use towline_sandbox::Proxy;

use crate::support::*;

fn watch(api: &Api, path: &str) -> Cache<Value> {
    Cache::start(api.objects(CONFIG_MAP), Scope::named(&key(path)), |object| {
        Some(object["data"]["key"].clone())
    })
}

async fn sees(cache: &Cache<Value>, path: &str, value: &str) {
    until(value, async || cache.get(&key(path)), |seen| seen.as_deref() == Some(&json!(value)))
        .await;
}

#[tokio::test]
async fn hundreds_of_open_watches_block_nothing() {
    let way = Way::new(member(), "http", false).await;
    let api = Api(Link::new(way.route.clone(), member().access.credentials.clone()).client());
    let watches: Vec<_> = (0..250).map(|_| watch(&api, "default/crowd")).collect();
    assert!(
        join_all(watches.iter().map(Cache::is_current)).await.into_iter().all(|is_live| is_live)
    );
    api.create(CONFIG_MAP, "default/crowd", json!({"data": {"key": "seen"}})).await;
    join_all(watches.iter().map(|cache| sees(cache, "default/crowd", "seen"))).await;
    assert!((3..=6).contains(&way.proxy.tunnels()), "{} tunnels", way.proxy.tunnels());
}

/// Ends TLS and offers no HTTP/2, as inspecting gateways do.
async fn middlebox(plane: &Plane) -> (Route, AbortOnDropHandle<()>) {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let authority = Authority::generate("middlebox").unwrap();
    let acceptor =
        Proxy::acceptor(&authority.issue_server("middlebox", &["127.0.0.1"]).unwrap()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(plane.access.route.ca.as_ref().unwrap()).unwrap())
        .unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(towline_connect::crypto_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let (connector, upstream) =
        (tokio_rustls::TlsConnector::from(std::sync::Arc::new(config)), plane.address());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
    let task = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (acceptor, connector) = (acceptor.clone(), connector.clone());
            tokio::spawn(async move {
                let mut server = connector
                    .connect(upstream.ip().into(), TcpStream::connect(upstream).await?)
                    .await?;
                tokio::io::copy_bidirectional(&mut acceptor.accept(client).await?, &mut server)
                    .await
            });
        }
    });
    (
        Route::new("gateway", server, Some(authority.own().certificate.clone().into())),
        AbortOnDropHandle::new(task),
    )
}

#[tokio::test]
async fn everything_works_where_only_http_1_passes() {
    let (admin, (route, _middlebox)) = (member().api(), middlebox(member()).await);
    let token = admin.account("default/old-http").await;
    admin
        .grant(
            "old-http",
            account_subject("default/old-http"),
            json!([rule(&[""], &["configmaps"], &["*"])]),
        )
        .await;
    let api = Api(Link::new(route, Credentials::token(&token)).client());
    let watches = [(); 3].map(|()| watch(&api, "default/old-http"));
    join_all(watches.iter().map(Cache::synced)).await;
    // Large enough for the server to compress it.
    let large = "x".repeat(300_000);
    api.create(CONFIG_MAP, "default/old-http", json!({"data": {"key": large}})).await;
    assert_eq!(api.get(CONFIG_MAP, "default/old-http").await["data"]["key"], *large);
    api.patch(CONFIG_MAP, "default/old-http", json!({"data": {"key": "small"}})).await;
    join_all(watches.iter().map(|cache| sees(cache, "default/old-http", "small"))).await;
}

#[tokio::test]
async fn a_request_into_silence_ends_at_its_deadline() {
    let way = Way::new(member(), "http", false).await;
    let settings = Settings { deadline: Duration::from_secs(4), ..Settings::default() };
    let api =
        Api(Link::with_settings(way.route.clone(), member().access.credentials.clone(), settings)
            .client());
    api.whoami().await.unwrap();
    way.proxy.silence();
    let error = api.whoami().await.unwrap_err();
    assert_eq!(error.hop(), Hop::Server);
    assert_says(error.to_string(), "(through proxy http://127.0.0.1");
    assert_says(error.to_string(), "within 4 s");
}

#[tokio::test]
async fn a_silent_tunnel_is_replaced_by_one_other_and_cut_ones_lose_no_event() {
    let cluster = Cluster::joined("silent", &[]).await;
    cluster.prove_delivery("before").await;
    let tunnels = cluster.way.proxy.tunnels();
    cluster.way.proxy.silence();
    cluster.prove_delivery("after").await;
    assert_eq!(cluster.way.proxy.tunnels(), tunnels + 1);
    for round in 0..3 {
        cluster.way.proxy.cut();
        cluster.prove_delivery(&round.to_string()).await;
    }
}
