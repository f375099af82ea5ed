//! How soon the agent answers drift and changes of its route, and what it costs at rest.

use std::time::Instant;

use futures::{StreamExt, stream};
use towline_control::{Cache, Scope};

use crate::{meter::*, support::*};

const UNRELATED_SECRETS: usize = 20_000;
const ROUNDS: usize = 20;
/// Long enough for every watch to be renewed.
const REST_SECONDS: u64 = 600;

pub(crate) async fn run(size: usize) {
    let mut cluster = Cluster::joined("bench", &[]).await;
    load(&cluster, size).await;
    reactions(&cluster).await;
    routes(&mut cluster).await;
    crowd(&mut cluster).await;
}

pub(crate) async fn rest() {
    let cluster = Cluster::joined("idle", &[]).await;
    cluster.prove_delivery("idle").await;
    pause(5).await;
    let before = cluster.way.proxy.bytes();
    let calls = cluster.calls_during(pause(REST_SECONDS)).await;
    let per_hour = (cluster.way.proxy.bytes() - before) * 3600 / REST_SECONDS;
    println!("bytes an hour through the proxy, both ways, from {REST_SECONDS} s: {per_hour}");
    println!(
        "calls besides heartbeats, health checks and watches: {:?}",
        calls.iter().filter(|call| !call.starts_with("watch")).collect::<Vec<_>>()
    );
}

fn resident(cluster: &Cluster<'_>) -> String {
    format!("{:.1} MiB", memory(cluster.agent.as_slice(), "VmRSS"))
}

async fn watch(api: &Api, kind: Kind, scope: Scope) -> Cache<Value> {
    let cache = Cache::start(api.objects(kind), scope, Some);
    cache.is_current().await;
    cache
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    format!(
        "median {:.0?}, worst {:.0?} of {}",
        times[times.len() / 2],
        times[times.len() - 1],
        times.len()
    )
}

async fn load(cluster: &Cluster<'_>, size: usize) {
    let works = Progress::of(&cluster.hub, WORK, |work| {
        is_true(&work, "Available")
            .map(|is_done| is_done && work["metadata"]["namespace"] == "bench")
    })
    .await;
    let send = async |n| {
        drop(
            cluster
                .send(
                    &format!("w{n}"),
                    &[config_map(&format!("bench/w{n}"), &"x".repeat(1024))],
                    json!({}),
                )
                .await,
        )
    };
    for_each(size, send).await;
    works.until(size).await;
}

async fn reactions(cluster: &Cluster<'_>) {
    let maps = watch(&cluster.local, CONFIG_MAP, Scope::namespace("bench")).await;
    let (mut edits, mut deletions, mut reports) = (Vec::new(), Vec::new(), Vec::new());
    for n in 0..ROUNDS {
        let path = format!("bench/w{n}");
        let old = maps.get(&key(&path)).unwrap();
        let started = Instant::now();
        cluster.local.patch(CONFIG_MAP, &path, json!({"data": {"key": "edited"}})).await;
        maps.until(&key(&path), |map| map.filter(|map| *map != old && map["data"] == old["data"]))
            .await;
        edits.push(started.elapsed());
        let started = Instant::now();
        cluster.local.delete(CONFIG_MAP, &path).await;
        maps.until(&key(&path), |map| map.filter(|map| uid(map) != uid(&old))).await;
        deletions.push(started.elapsed());
    }
    let rules = json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "n", "path": ".status.message"}]}]});
    let pod =
        POD.object("bench/pod", json!({"spec": {"containers": [{"name": "c", "image": "none"}]}}));
    cluster.deliver("pod", &[pod], configured(POD, "bench/pod", rules)).await;
    let works = watch(&cluster.hub, WORK, Scope::named(&key("bench/pod"))).await;
    for n in 0..ROUNDS {
        let (started, message) = (Instant::now(), json!(n.to_string()));
        cluster.local.patch_status(POD, "bench/pod", json!({"message": message})).await;
        let shows = |work: &Value| {
            manifest_status(work, 0)["statusFeedback"]["values"][0]["fieldValue"]["string"]
                == message
        };
        works.until(&key("bench/pod"), |work| work.filter(|work| shows(work))).await;
        reports.push(started.elapsed());
    }
    println!("an edit is undone: {}", summary(edits));
    println!("a deletion is undone: {}", summary(deletions));
    println!("a status change reaches the hub: {}", summary(reports));
}

async fn routes(cluster: &mut Cluster<'_>) {
    let (mut moves, mut silences) = (Vec::new(), Vec::new());
    for round in 0..3 {
        let (way, started) =
            (cluster.way.another(&hub().plane, "https", true).await, Instant::now());
        cluster.offer(&way.route, &hub().token.expose());
        until("the move", async || cluster.way.proxy.open_tunnels(), |open| *open == 0).await;
        cluster.way = way;
        cluster.prove_delivery(&format!("moved {round}")).await;
        moves.push(started.elapsed());
        let started = Instant::now();
        cluster.way.proxy.silence();
        cluster.prove_delivery(&format!("silenced {round}")).await;
        silences.push(started.elapsed());
        cluster.way.proxy.cut();
        cluster.prove_delivery(&format!("cut {round}")).await;
    }
    println!("from a new proxy in the bootstrap file to work through it: {}", summary(moves));
    println!("from a silent tunnel to work through a new one: {}", summary(silences));
}

async fn crowd(cluster: &mut Cluster<'_>) {
    cluster.deliver("secret", &[SECRET.object("bench/ours", json!({}))], json!({})).await;
    let before = resident(cluster);
    let contents = json!({"stringData": {"key": "x".repeat(1024)}});
    let create = async |n| {
        drop(cluster.local.create(SECRET, &format!("bench/other-{n}"), contents.clone()).await)
    };
    stream::iter(0..UNRELATED_SECRETS).for_each_concurrent(32, create).await;
    println!(
        "agent resident before and after {UNRELATED_SECRETS} unrelated Secrets: {before}, {}",
        resident(cluster)
    );
    cluster.start(&[]);
    cluster.prove_delivery("restarted").await;
    pause(5).await;
    println!("and after a restart among them: {}", resident(cluster));
}
