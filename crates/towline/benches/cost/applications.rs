//! What `towline apply` costs. `TOWLINE_SAMPLE_APPS` names a folder with other people's install
//! manifests: `argo-cd.yaml`, `prometheus-operator.yaml` and `ingress-nginx.yaml`.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use towline_control::{Cache, Scope};
use towline_sandbox::{Role, simulate_pods};

use crate::{meter::*, support::*};

const ROUNDS: usize = 3;

fn sample(name: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("TOWLINE_SAMPLE_APPS");
    if folder.is_none() {
        println!("not measured: this part needs TOWLINE_SAMPLE_APPS");
    }
    Some(Path::new(&folder?).join(format!("{name}.yaml")))
}

async fn apply(hub: &Hub, name: &str, file: &Path, flags: &[&str]) {
    let mut apply = command(TOWLINE);
    apply.args(["apply", name, "--target-namespace", name, "-f"]).arg(file).args(flags);
    let output = apply.env("KUBECONFIG", &hub.plane.kubeconfig).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// From the start of `apply` until the agent says that every object is applied.
async fn time_until_applied(hub: &Hub, name: &str, file: &Path) -> Duration {
    let scope = Scope::labels(format!("towline.dev/application={name}"));
    let works = Cache::start(hub.api().objects(WORK), scope, |work| is_true(&work, "Applied"));
    works.synced().await;
    let (sender, mut applied) = tokio::sync::watch::channel(false);
    works.on_change(move |_, _, new| _ = sender.send_replace(new == Some(&true)));
    let started = Instant::now();
    apply(hub, name, file, &["--all-clusters"]).await;
    applied.wait_for(|is_applied| *is_applied).await.unwrap();
    started.elapsed()
}

pub(crate) async fn on_one_cluster() {
    let Some(argo) = sample("argo-cd") else { return };
    let (hub, plane) = tokio::join!(
        Hub::start("hub-app-agent", YEAR),
        Plane::start("member-app-agent", Role::Member, YEAR)
    );
    let _pods = simulate_pods(&plane.api().0, None);
    let mut cluster = Cluster::on(&hub, &plane, "shop").await;
    cluster.join(&["--leader-elect"]).await;
    pause(5).await;
    let mut figures = Figures::default();
    figures.note_memory("idle", cluster.agent.as_slice());
    for name in ["prometheus-operator", "argo-cd", "ingress-nginx"] {
        apply(&hub, name, &sample(name).unwrap(), &["--all-clusters", "--wait"]).await;
    }
    pause(10).await;
    figures.note_memory("with all three", cluster.agent.as_slice());
    figures.note("  its peak, MiB", memory(cluster.agent.as_slice(), "VmHWM"));
    let calls = || {
        let all = [
            hub.plane.requests_of("system:open-cluster-management:shop:"),
            plane.requests_of("system:serviceaccount:shop:"),
        ];
        all.concat().iter().filter(|call| *call != "get " && !call.ends_with(" leases")).count()
    };
    let before = calls();
    pause(30).await;
    figures
        .note("calls in 30 s at rest, besides leases and health checks", (calls() - before) as f64);

    let changed =
        std::fs::read_to_string(&argo).unwrap().replace("dexidp/dex:v", "dexidp/dex:next-v");
    let changed = write(cluster.folder.join("changed.yaml"), changed);
    let before = cluster.way.proxy.bytes();
    apply(&hub, "argo-cd", &changed, &["--wait"]).await;
    pause(2).await;
    figures.note(
        "one image tag in Argo CD, KB through the proxy",
        (cluster.way.proxy.bytes() - before) as f64 / 1e3,
    );

    hub.towline(&["delete", "argo-cd", "--purge", "--wait"]).await.ok();
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for _ in 0..ROUNDS {
        let with_kubectl = async |args: &[&str]| {
            kubectl(
                &plane.kubeconfig,
                &[args, &["-n=argo-cd", "-f", argo.to_str().unwrap()]].concat(),
            )
            .await
            .ok()
        };
        pause(5).await;
        let started = Instant::now();
        with_kubectl(&["apply", "--server-side"]).await;
        theirs.push(started.elapsed());
        with_kubectl(&["delete"]).await;
        pause(5).await;
        ours.push(time_until_applied(&hub, "argo-cd", &argo).await);
        hub.towline(&["delete", "argo-cd", "--purge", "--wait"]).await.ok();
    }
    figures.note("Argo CD until all is applied, ms", median(ours));
    figures.note("  kubectl apply --server-side, ms", median(theirs));
    figures.print(&[]);
}

/// One cluster has an agent. The others are only objects, and their works get a copy of its status.
pub(crate) async fn on_the_hub(size: usize) {
    let Some(argo) = sample("argo-cd") else { return };
    let (hub, plane) = tokio::join!(
        Hub::start("hub-app-hub", YEAR),
        Plane::start("member-app-hub", Role::Member, YEAR)
    );
    let _pods = simulate_pods(&plane.api().0, None);
    let api = hub.api();
    let mut real = Cluster::on(&hub, &plane, "real").await;
    real.join(&[]).await;
    apply(&hub, "argo-cd", &argo, &["--all-clusters", "--max-concurrency=100%", "--wait"]).await;
    let model = api.list(WORK, Scope::namespace("real")).await.remove(0);
    let status = api.get(CLUSTER, "real").await["status"].take();
    let add = async |number: usize| {
        let name = format!("c{number}");
        api.create(
            CLUSTER,
            &name,
            json!({"spec": {"hubAcceptsClient": true, "leaseDurationSeconds": 3600}}),
        )
        .await;
        api.patch_status(CLUSTER, &name, status.clone()).await;
    };

    let mut figures = Figures::default();
    let mut count = 1;
    let works = Progress::of(&api, WORK, |work| {
        Some(work["metadata"]["labels"]["towline.dev/application"] == "argo-cd")
    })
    .await;
    for wanted in [10, size] {
        for_each(wanted - count, async |number| add(count + number).await).await;
        count = wanted;
        works.until(count).await;
        pause(10).await;
        let mut times = Vec::new();
        for round in 0..ROUNDS {
            // It waits for an application that never comes, so that one round does not slow the next.
            let started = Instant::now();
            apply(
                &hub,
                &format!("timed-{count}-{round}"),
                &argo,
                &["--all-clusters", "--depends-on=absent"],
            )
            .await;
            times.push(started.elapsed());
            pause(2).await;
        }
        figures.note(&format!("apply for {count} clusters, until it returns, ms"), median(times));
    }

    let name = text(&model["metadata"]["name"]);
    for_each(size - 1, async |number| {
        let path = format!("c{}/{name}", number + 1);
        api.patch(
            WORK,
            &path,
            json!({"metadata": {"finalizers": model["metadata"]["finalizers"]}}),
        )
        .await;
        api.patch_status(WORK, &path, model["status"].clone()).await;
    })
    .await;
    hub.towline(&["rollout", "status", "argo-cd"]).await.ok();
    let kinds = "bundles,manifestworkreplicasets,templaterevisions,placements,placementdecisions,roles,rolebindings,manifestworks";
    let all = ["get", kinds, "-A", "-o=json", "--show-managed-fields"];
    let all: Value =
        serde_json::from_str(&kubectl(&hub.plane.kubeconfig, &all).await.ok()).unwrap();
    let is_its_own = |object: &&Value| text(&object["metadata"]["name"]).contains("argo-cd");
    let bytes: usize =
        items(&all["items"]).iter().filter(is_its_own).map(|it| it.to_string().len()).sum();
    figures
        .note(&format!("Argo CD on {size} clusters, MB of objects on the hub"), bytes as f64 / 1e6);
    figures.print(&[]);
}

/// Applications of ConfigMaps of 1 KiB, each on a new hub and cluster.
pub(crate) async fn by_objects(size: usize) {
    let small = with_objects(size).await;
    with_objects(size * 10).await.print(&[("a tenth", small)]);
}

async fn with_objects(count: usize) -> Figures {
    let names = ["hub", "member"].map(|role| format!("{role}-objects-{count}"));
    let (hub, plane) = tokio::join!(Hub::start(&names[0], YEAR), Plane::podless(&names[1]));
    let mut cluster = Cluster::on(&hub, &plane, &format!("objects-{count}")).await;
    cluster.join(&[]).await;
    let agent = cluster.agent.as_slice();
    let mut random = fastrand::Rng::with_seed(1);
    let mut object = |number| {
        config_map(
            &format!("settings-{number:060}"),
            &(0..1024).map(|_| random.alphanumeric()).collect::<String>(),
        )
    };
    let file = write(
        cluster.folder.join("app.yaml"),
        (0..count).map(|number| format!("---\n{}\n", object(number))).collect::<String>(),
    );

    let mut figures = Figures::default();
    let idle = memory(agent, "VmRSS");
    figures
        .time("apply until all is applied", agent, time_until_applied(&hub, "many", &file))
        .await;
    pause(5).await;
    figures.note("the agent above idle, MiB", memory(agent, "VmRSS") - idle);
    figures.note("  its peak above idle, MiB", memory(agent, "VmHWM") - idle);
    let on_cluster = async || {
        cluster
            .local
            .list(CONFIG_MAP, Scope::labels("towline.dev/managed").metadata_only())
            .await
            .len()
    };
    assert_eq!(on_cluster().await, count);
    let delete = async {
        hub.towline(&["delete", "many"]).await.ok();
        let rollouts = Cache::start(hub.api().objects(REPLICA_SET), Scope::default(), |_| Some(()));
        rollouts.until(&key("default/many"), |rollout| rollout.is_none().then_some(())).await;
    };
    figures.time("delete", agent, delete).await;
    assert_eq!(on_cluster().await, 0);
    figures
}
