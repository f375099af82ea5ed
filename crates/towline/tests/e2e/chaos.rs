//! Edits, deletions, drift, kills and cuts in a seeded order. `TOWLINE_CHAOS_STEPS` makes the run
//! longer, and `TOWLINE_CHAOS_SEED` picks another.

use std::collections::BTreeMap;

use towline_control::Scope;

use crate::support::*;

const WORKS: usize = 5;
const OBJECTS: usize = 10;
/// A work whose deletion crosses our finalizer, unseen by an agent that is then killed, is evicted.
const ARGS: &[&str] = &["--appliedmanifestwork-eviction-grace-period=20s"];

/// What the hub wants: for each work, its objects.
type Wanted = BTreeMap<String, Vec<usize>>;

fn path(object: usize) -> String {
    format!("chaos/object-{object}")
}

async fn live(cluster: &Cluster<'_>) -> BTreeMap<usize, Value> {
    let all = cluster.local.list(CONFIG_MAP, Scope::namespace("chaos")).await;
    all.into_iter()
        .filter_map(|map| {
            Some((text(&map["metadata"]["name"]).strip_prefix("object-")?.parse().ok()?, map))
        })
        .collect()
}

/// Waits until the cluster holds exactly what is wanted, and returns each object's UID.
async fn converge(cluster: &Cluster<'_>, wanted: &Wanted) -> BTreeMap<usize, String> {
    let works = async || cluster.hub.list(WORK, Scope::namespace("chaos")).await;
    let is_applied = |work: &Value| {
        condition(&work["status"], "Applied")["observedGeneration"]
            == work["metadata"]["generation"]
    };
    until("the works", works, |all| all.len() == wanted.len() && all.iter().all(is_applied)).await;
    for work in works().await {
        let own = items(&work["spec"]["workload"]["manifests"]).last().unwrap();
        cluster
            .local
            .until(CONFIG_MAP, &format!("chaos/{}", text(&own["metadata"]["name"])), |live| {
                live["data"] == own["data"]
            })
            .await;
    }
    let mut expected = BTreeMap::new();
    for object in wanted.values().flatten() {
        expected.entry(*object).or_insert(("wanted".to_owned(), 0)).1 += 1;
    }
    let summary = |map: &Value| {
        (text(&map["data"]["key"]).to_owned(), items(&map["metadata"]["ownerReferences"]).len())
    };
    let held = async || {
        live(cluster)
            .await
            .iter()
            .map(|(object, map)| (*object, summary(map)))
            .collect::<BTreeMap<_, _>>()
    };
    until(&format!("{expected:?}"), held, |held| *held == expected).await;
    live(cluster).await.iter().map(|(object, map)| (*object, uid(map).to_owned())).collect()
}

#[tokio::test]
async fn the_cluster_ends_with_exactly_what_the_hub_wants() {
    let seed = setting("TOWLINE_CHAOS_SEED", 1);
    let (mut random, mut cluster) =
        (fastrand::Rng::with_seed(seed), Cluster::joined("chaos", ARGS).await);
    let (mut wanted, mut serial) = (Wanted::new(), 0);
    // The UIDs of the objects that have been wanted, and not deleted by us, since they were noted.
    let mut steady = BTreeMap::new();
    for step in 1..=setting("TOWLINE_CHAOS_STEPS", 120) {
        let existing = wanted.keys().nth(random.usize(..WORKS)).cloned();
        let object = random.usize(..OBJECTS);
        match (random.u8(..20), existing) {
            (0..=10, existing) => {
                serial += 1;
                let work = existing.unwrap_or(format!("work-{serial}"));
                let objects: Vec<_> =
                    (0..OBJECTS).filter(|other| *other == object || random.u8(..4) == 0).collect();
                let manifests: Vec<_> =
                    objects.iter().map(|object| config_map(&path(*object), "wanted")).collect();
                let strategy = json!({"type": random.choice(["Update", "ServerSideApply"]), "serverSideApply": {"force": true}});
                let own = config_map(&format!("chaos/of-{work}"), &serial.to_string());
                let options = configured(CONFIG_MAP, "*/*", json!({"updateStrategy": strategy}));
                cluster.send(&work, &[manifests, vec![own]].concat(), options).await;
                wanted.insert(work, objects);
            }
            (11..=13, Some(work)) => {
                cluster.hub.delete(WORK, &cluster.there(&work)).await;
                wanted.remove(&work);
            }
            (11..=15, _) => {
                let drift = json!({"data": {"key": "drifted"}, "metadata": {"labels": random.bool().then(|| json!({}))}});
                let edited =
                    cluster.local.objects(CONFIG_MAP).merge(&key(&path(object)), &drift).await;
                assert!(edited.err().is_none_or(|error| error.is_not_found()));
            }
            (16, _) => {
                cluster.local.delete(CONFIG_MAP, &path(object)).await;
                steady.remove(&object);
            }
            (17, _) => cluster.way.proxy.cut(),
            _ => cluster.start(ARGS),
        }
        steady.retain(|object, _| wanted.values().flatten().any(|other| other == object));
        tokio::time::sleep(Duration::from_millis(random.u64(..120))).await;
        if step % 20 == 0 {
            let uids = converge(&cluster, &wanted).await;
            assert!(
                steady.iter().all(|(object, uid)| uids[object] == *uid),
                "seed {seed}, step {step}: {steady:?} became {uids:?}"
            );
            steady = uids;
        }
    }
    for work in wanted.keys() {
        cluster.hub.delete(WORK, &cluster.there(work)).await;
    }
    assert!(converge(&cluster, &Wanted::new()).await.is_empty());
    let left = cluster.local.list(CONFIG_MAP, Scope::namespace("chaos")).await;
    let no_works = ["kube-root-ca.crt", "hub-kubeconfig-secret-status"];
    assert!(left.iter().all(|map| no_works.contains(&text(&map["metadata"]["name"]))), "{left:?}");
    let records = cluster.local.list(RECORD, Scope::default()).await;
    assert!(
        !records
            .iter()
            .any(|record| text(&record["metadata"]["name"]).starts_with(&cluster.record("")))
    );
}
