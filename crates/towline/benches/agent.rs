//! Measures the agent on real API servers, through a proxy. `docs/performance.md` has the results.

#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "it is run by hand")]

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::time::Instant;

use futures::{StreamExt, stream};
use support::*;
use towline_control::{Cache, Scope};

const WORKS: usize = 1000;
const UNRELATED_SECRETS: usize = 20_000;
const ROUNDS: usize = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut cluster = Cluster::joined("bench", &[]).await;
    pause(2).await;
    println!("agent resident, idle: {}", resident(&cluster));
    load(&cluster).await;
    let calls = cluster.calls_during(pause(60)).await;
    println!("calls in 60 s at rest, besides heartbeats and health checks: {calls:?}");
    reactions(&cluster).await;
    routes(&mut cluster).await;
    crowd(&mut cluster).await;
}

fn resident(cluster: &Cluster<'_>) -> String {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", cluster.agent.as_ref().unwrap().id()))
            .unwrap();
    let kib: f64 =
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    format!("{:.1} MiB", kib / 1024.0)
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

async fn load(cluster: &Cluster<'_>) {
    let works = watch(&cluster.hub, WORK, Scope::namespace("bench")).await;
    let (started, value) = (Instant::now(), "x".repeat(1024));
    let deliver = async {
        let send = async |n| {
            drop(
                cluster
                    .send(
                        &format!("w{n}"),
                        &[config_map(&format!("bench/w{n}"), &value)],
                        json!({}),
                    )
                    .await,
            )
        };
        stream::iter(0..WORKS).for_each_concurrent(16, send).await;
        for n in 0..WORKS {
            let is_available =
                |work: &Value| condition(&work["status"], "Available")["status"] == "True";
            works
                .until(&key(&format!("bench/w{n}")), |work| work.filter(|work| is_available(work)))
                .await;
        }
        println!("{WORKS} works until available: {:.1?}", started.elapsed());
    };
    println!(
        "calls for each work: {:.2}",
        cluster.calls_during(deliver).await.len() as f64 / WORKS as f64
    );
    println!("agent resident with them: {}", resident(cluster));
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
