//! Lists that outlast the server's patience, or its memory of their version.

use kube::{Client, client::Body};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use towline_connect::Link;
use towline_control::{Cache, Health, Scope};
use towline_sandbox::Role;

use super::noise;
use crate::{support::*, swarm::faults::compact};

const LARGE_BYTES: usize = 250_000;

#[tokio::test]
async fn a_list_ends_although_the_server_cuts_it_short_or_forgets_its_version() {
    // Without a watch cache, a compaction of etcd expires versions at once.
    let flags = ["--watch-cache=false", "--request-timeout=12s"];
    let plane = Plane::with_flags("without-watch-cache", Role::Hub, YEAR, &flags).await;
    an_expired_page_is_followed_by_one_whole_list(&plane).await;
    pages_shrink_and_an_expired_watch_costs_only_the_changes(&plane).await;
}

/// A client whose pages hold two objects. Each request tells its query, and waits to be let through.
fn stepping(client: Client) -> (Client, mpsc::UnboundedReceiver<(String, oneshot::Sender<()>)>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let service = tower::service_fn(move |mut request: http::Request<Body>| {
        let client = client.clone();
        let (release, released) = oneshot::channel();
        let uri = request.uri().to_string().replace("limit=500", "limit=2");
        *request.uri_mut() = uri.parse().unwrap();
        sender.send((request.uri().query().unwrap().to_owned(), release)).unwrap();
        async move {
            released.await.unwrap();
            client.send(request).await
        }
    });
    #[expect(clippy::disallowed_methods, reason = "it wraps a client that connect has made")]
    let client = Client::new(service, "default");
    (client, receiver)
}

async fn an_expired_page_is_followed_by_one_whole_list(plane: &Plane) {
    let api = plane.api();
    api.create(NAMESPACE, "paged", json!({})).await;
    for name in ["a", "b", "c", "d", "e"] {
        let labelled = json!({"metadata": {"labels": {"test": "yes"}}});
        api.create(CONFIG_MAP, &format!("paged/{name}"), labelled).await;
    }
    let (client, mut requests) = stepping(api.0.clone());
    let list = async move { Api(client).list(CONFIG_MAP, Scope::labels("test")).await };
    let interfere = async {
        let mut queries = Vec::new();
        while let Some((query, release)) = requests.recv().await {
            if query.contains("continue=") {
                api.delete(CONFIG_MAP, "paged/a").await;
                compact(plane).await;
            }
            queries.push(query);
            release.send(()).unwrap();
        }
        queries
    };
    let (listed, queries) = tokio::join!(list, interfere);
    let names: Vec<_> = listed.iter().map(|map| text(&map["metadata"]["name"])).collect();
    assert_eq!(names, ["b", "c", "d", "e"]);
    assert_eq!(queries[2..], ["labelSelector=test"]);
}

async fn pages_shrink_and_an_expired_watch_costs_only_the_changes(plane: &Plane) {
    let api = plane.api();
    api.create(NAMESPACE, "large", json!({})).await;
    for number in 0..12 {
        let map =
            json!({"metadata": {"labels": {"large": "yes"}}, "data": {"key": noise(LARGE_BYTES)}});
        api.create(CONFIG_MAP, &format!("large/m{number}"), map).await;
    }
    // All of them take 20 s.
    let way = Way::new(plane, "http", false).await;
    way.proxy.throttle(1_000_000);
    way.proxy.delay(Duration::from_millis(100));
    let far = Api(Link::new(way.route.clone(), plane.access.credentials.clone()).client());
    let length = |map: Value| Some(text(&map["data"]["key"]).len());
    let cache = Cache::start(far.objects(CONFIG_MAP), Scope::labels("large"), length);
    let lengths = || cache.values().iter().map(|length| **length).collect::<Vec<_>>();
    assert!(timeout(LIMIT, cache.is_current()).await.unwrap(), "{:?}", cache.health());
    assert_eq!(lengths(), [LARGE_BYTES; 12]);

    way.proxy.silence();
    api.delete(CONFIG_MAP, "large/m0").await;
    api.patch(CONFIG_MAP, "large/m1", json!({"data": {"key": "new"}})).await;
    compact(plane).await;
    let before = way.proxy.bytes();
    way.proxy.cut();
    let mut health = cache.health();
    let is_listing = |health: &Health| matches!(health, Health::Starting);
    drop(timeout(LIMIT, health.wait_for(is_listing)).await.unwrap());
    assert!(timeout(LIMIT, cache.is_current()).await.unwrap());
    assert_eq!(lengths(), [&[3][..], &[LARGE_BYTES; 10]].concat());
    let bytes = way.proxy.bytes() - before;
    assert!(bytes < LARGE_BYTES as u64, "{bytes} bytes");
}
