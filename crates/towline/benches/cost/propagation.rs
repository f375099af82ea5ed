//! Deployments propagated to two clusters, which run no pods.

use std::time::Instant;

use towline_control::{Cache, Scope, lock};

use crate::{meter::*, support::*};

pub(crate) async fn run(size: usize) {
    let (hub, one, two) = tokio::join!(
        Hub::start("propagating", YEAR),
        Plane::podless("plane-one"),
        Plane::podless("plane-two")
    );
    let (mut first, mut second) =
        (Cluster::on(&hub, &one, "one").await, Cluster::on(&hub, &two, "two").await);
    tokio::join!(first.join(&[]), second.join(&[]));
    let (api, mut figures, process) = (hub.api(), Figures::default(), lock(&hub.controller).take());
    let placement = json!({"replicaScheduling": {"replicaSchedulingType": "Divided"}});
    api.create(POLICY, "default/all", json!({"spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "placement": placement}})).await;
    pause(2).await;
    let bindings = Progress::of(&api, BINDING, |binding| is_true(&binding, "FullyApplied")).await;
    let create = async |number| {
        let mut web = deployment(&format!("default/web{number}"), "web:1");
        web["spec"]["replicas"] = 2.into();
        api.objects(DEPLOYMENT).create(&web).await.unwrap();
    };
    let what = format!("{size} Deployments, until all are FullyApplied");
    figures
        .time(&what, process.as_slice(), async {
            tokio::join!(for_each(size, create), bindings.until(size))
        })
        .await;
    figures.note_memory("hub", process.as_slice());

    let watch = |plane: &Plane| {
        Cache::start(plane.api().objects(DEPLOYMENT), Scope::named(&key("default/web0")), |web| {
            web["spec"]["replicas"].as_u64()
        })
    };
    let (copies, mut times) = ([watch(&one), watch(&two)], Vec::new());
    for share in 2..22 {
        pause(1).await;
        let started = Instant::now();
        api.patch(DEPLOYMENT, "default/web0", json!({"spec": {"replicas": 2 * share}})).await;
        for copy in &copies {
            copy.until(&key("default/web0"), |replicas| {
                replicas.filter(|replicas| **replicas == share)
            })
            .await;
        }
        times.push(started.elapsed());
    }
    figures.note("a change of scale reaches both, ms", median(times));
    figures.print(&[]);
}
