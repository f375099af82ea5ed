//! Links with little bandwidth and a long round trip.

mod lists;
mod restart;
mod resuming;

use towline_connect::{Credentials, Link, Route, Settings};
use towline_sandbox::{Proxy, ProxyConfig};

use self::restart::slow_down;
use crate::{support::*, swarm::report, transport::middlebox};

/// Text that packs as little as JSON's can: random, and with nothing to escape.
fn noise(bytes: usize) -> String {
    let characters = std::iter::repeat_with(|| fastrand::char('!'..='~'));
    characters.filter(|character| !"\"\\<>&".contains(*character)).take(bytes).collect()
}

async fn restarts(cluster: &mut Cluster<'_>, contents: &[String]) -> restart::Outcome {
    let outcome = restart::run(cluster, contents).await;
    let restart::Outcome { stored_bytes, bytes, time, was_unreachable } = outcome;
    report(format_args!("a restart with {stored_bytes} bytes of works: {bytes} bytes, {time:.1?}"));
    assert!(!was_unreachable);
    // The control planes are shared, and other tests would have to list all this.
    cluster.agent = None;
    for name in (0..contents.len()).map(|number| format!("w{number}")) {
        let work = cluster.there(&name);
        cluster.hub.patch(WORK, &work, json!({"metadata": {"finalizers": null}})).await;
        cluster.hub.delete(WORK, &work).await;
        cluster.local.delete(CONFIG_MAP, &cluster.here(&name)).await;
    }
    outcome
}

#[tokio::test]
async fn an_agent_with_5_mb_of_works_restarts_and_stays_available() {
    let mut cluster = Cluster::joined("slow-restart", &[]).await;
    let contents = restart::schemas(&cluster.hub, 5_000_000).await;
    let outcome = restarts(&mut cluster, &contents).await;
    assert_eq!(outcome.stored_bytes, 5_000_000);
    assert!(outcome.bytes < 2_000_000, "the list was not compressed, or was read twice");
}

#[tokio::test]
#[ignore = "it waits on the link for one to three minutes"]
async fn an_agent_with_works_that_do_not_compress_restarts_and_stays_available() {
    let mut cluster = Cluster::joined("slow-noise", &[]).await;
    restarts(&mut cluster, &[300_000; 8].map(noise)).await;
}

/// With a deadline that is far shorter than the transfers.
fn client(route: Route, credentials: Credentials) -> Api {
    let settings = Settings { deadline: Duration::from_secs(15), ..Settings::default() };
    Api(Link::with_settings(route, credentials, settings).client())
}

async fn slow_way() -> (Way, Api) {
    let way = Way::new(member(), "http", false).await;
    slow_down(&way.proxy);
    let api = client(way.route.clone(), member().access.credentials.clone());
    (way, api)
}

async fn upload(api: &Api, name: &str, value: String) {
    let path = format!("slow-uploads/{name}");
    let created = api.create(CONFIG_MAP, &path, json!({"data": {"key": value}})).await;
    assert!(created["data"]["key"] == value);
}

#[tokio::test]
async fn large_uploads_complete_and_a_dead_tunnel_is_still_noticed() {
    member().api().create(NAMESPACE, "slow-uploads", json!({})).await;
    tokio::join!(uploads_over_http_2(), an_upload_over_http_1(), an_upload_into_silence());
}

/// Side by side, they would take longer than the 34 s that the server allows each.
async fn uploads_over_http_2() {
    let (way, api) = slow_way().await;
    let small_request = async {
        until("the upload", async || way.proxy.bytes(), |bytes| *bytes > 50_000).await;
        api.whoami().await.unwrap();
        assert!(way.proxy.bytes() < 1_200_000, "it has waited for both uploads");
    };
    tokio::join!(
        upload(&api, "first", "x".repeat(700_000)),
        upload(&api, "second", "x".repeat(600_000)),
        small_request
    );
    assert_eq!(way.proxy.tunnels(), 1);
}

/// The answer is as large as the request, so each direction takes longer than the deadline.
async fn an_upload_over_http_1() {
    let admin = member().api();
    let token = admin.account("slow-uploads/old-http").await;
    let rules = json!([rule(&[""], &["configmaps"], &["create"])]);
    admin.grant("slow-old-http", account_subject("slow-uploads/old-http"), rules).await;
    let (mut route, _middlebox) = middlebox(member()).await;
    let address = route.server.endpoint().to_string();
    let destinations = [(address.clone(), address.parse().unwrap())].into();
    let proxy = Proxy::start(ProxyConfig { destinations, ..ProxyConfig::default() }).await.unwrap();
    slow_down(&proxy);
    route.proxy = format!("http://127.0.0.1:{}", proxy.port()).parse().ok();
    upload(&client(route, Credentials::token(&token)), "old-http", noise(700_000)).await;
}

async fn an_upload_into_silence() {
    let (way, api) = slow_way().await;
    let body = json!({"data": {"key": "x".repeat(700_000)}});
    let silence = async {
        until("the upload", async || way.proxy.bytes(), |bytes| *bytes > 100_000).await;
        way.proxy.silence();
    };
    let (created, ()) =
        tokio::join!(api.try_create(CONFIG_MAP, "slow-uploads/lost", body), silence);
    assert_says(created.unwrap_err().to_string(), "it was silent for 14 s");
    api.whoami().await.unwrap();
    assert_eq!(way.proxy.tunnels(), 2);
}
