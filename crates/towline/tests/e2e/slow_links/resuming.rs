//! Watches that resume with more events than a distant link's HTTP/2 window holds.

use towline_connect::{Link, Settings};
use towline_control::{Cache, Scope};

use super::noise;
use crate::support::*;

#[tokio::test]
async fn watches_that_resume_with_a_backlog_do_not_block_each_other() {
    let direct = member().api();
    direct.create(NAMESPACE, "backlog", json!({})).await;
    let way = Way::new(member(), "http", false).await;
    way.proxy.delay(Duration::from_millis(600));
    // A missed deadline would end the blockage, and hide it.
    let settings = Settings { deadline: Duration::from_secs(3600), ..Settings::default() };
    let credentials = member().access.credentials.clone();
    let api = Api(Link::with_settings(way.route.clone(), credentials, settings).client());
    let start =
        |_| Cache::start(api.objects(CONFIG_MAP), Scope::namespace("backlog"), |_| Some(()));
    let caches = [(); 4].map(start);
    let are_live = async || caches.iter().all(|cache| cache.live_since().is_some());
    until("the watches", are_live, |are_live| *are_live).await;

    way.proxy.silence();
    direct.create(CONFIG_MAP, "backlog/large", json!({"data": {"key": noise(200_000)}})).await;
    way.proxy.cut();
    let have_it =
        async || caches.iter().filter(|it| it.get(&key("backlog/large")).is_some()).count();
    until("the object", have_it, |count| *count == caches.len()).await;
    direct.delete(CONFIG_MAP, "backlog/large").await;
}
