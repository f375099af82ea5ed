//! Works of one 1 KiB ConfigMap to one cluster: by our agent, by OCM's, and by a bare client that
//! sends the same five writes. Each has new API servers, and Towline's hub.

use std::time::Instant;

use futures::{StreamExt, stream};
use towline_control::{Cache, Scope};
use towline_sandbox::Process;

use crate::{meter::*, support::*};

const ROUNDS: usize = 20;

pub(crate) async fn run(size: usize) {
    let sides = with_ocm(&["Towline", "floor"]);
    compare(&sides, size, async |side, name| measure(side, name, size).await).await;
}

async fn measure(side: &str, name: &str, size: usize) -> Figures {
    let (hub_name, plane_name) = (format!("hub-{name}"), format!("member-{name}"));
    let (hub, plane) = tokio::join!(Hub::start(&hub_name, YEAR), Plane::podless(&plane_name));
    towline_control::install::crds(&plane.api().0, &towline_api::agent_crds()).await.unwrap();
    let mut cluster = if side == "OCM" {
        in_ocms_namespace(&hub, &plane, name).await
    } else {
        Cluster::on(&hub, &plane, name).await
    };
    let mut agents: Vec<Process> = if side == "OCM" {
        let lifted = [LIFTED, ["--hub-kube-api-qps=10000", "--hub-kube-api-burst=10000"]].concat();
        let agent = start_ocms_single_agent(&cluster, &lifted);
        cluster.accept().await;
        vec![agent]
    } else {
        cluster.join(&[]).await;
        cluster.agent.take().into_iter().collect()
    };
    let bare = Bare {
        hub: Api::new(&cluster.identity().await.access()),
        local: Api::new(
            &towline_connect::Kubeconfig::read(&cluster.folder.join("local.kubeconfig"))
                .unwrap()
                .access(None)
                .unwrap(),
        ),
    };
    agents.retain(|_| side != "floor");
    let users = [
        (&hub.plane, format!("system:open-cluster-management:{name}:")),
        (&plane, format!("system:serviceaccount:{name}:")),
    ];
    let calls = || {
        users
            .iter()
            .flat_map(|(plane, user)| plane.requests_of(user))
            .filter(|call| !call.ends_with(" leases"))
            .count()
    };
    let send = async |work: String| {
        let manifest = config_map(&format!("default/{work}"), &"x".repeat(1024));
        let created = cluster
            .hub
            .create(
                WORK,
                &cluster.there(&work),
                json!({"spec": {"workload": {"manifests": [manifest]}}}),
            )
            .await;
        (side == "floor").then_some(created)
    };

    let mut figures = Figures::default();
    pause(5).await;
    figures.note_memory("idle", &agents);
    let (objects, mut times) = (
        Cache::start(cluster.local.objects(CONFIG_MAP), Scope::namespace("default"), |_| Some(())),
        Vec::new(),
    );
    objects.is_current().await;
    for work in (0..ROUNDS).map(|round| format!("single{round}")) {
        let (started, key) = (Instant::now(), key(&format!("default/{work}")));
        let arrival = async { (objects.until(&key, |object| object).await, started.elapsed()).1 };
        times.push(tokio::join!(arrival, async { bare.deliver(send(work).await).await }).0);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    drop(objects);
    figures.note("one work, from creation to its object, ms", median(times));

    let works = Progress::of(&cluster.hub, WORK, |work| is_true(&work, "Available")).await;
    let before = calls();
    let sent = stream::iter(0..size)
        .map(|number| send(format!("w{number}")))
        .buffer_unordered(16)
        .for_each_concurrent(16, |work| bare.deliver(work));
    figures
        .time(&format!("{size} works, until all are Available"), &agents, async {
            tokio::join!(sent, works.until(size + ROUNDS))
        })
        .await;
    figures.note("API calls for each", (calls() - before) as f64 / size as f64);
    figures.note_memory("with them", &agents);
    if side == "Towline" {
        let writes = || users.iter().map(|(plane, user)| plane.writes_of(user).len()).sum();
        agents.clear();
        let before = writes();
        cluster.start(&[]);
        figures.note_restart(cluster.agent.as_slice(), writes, before).await;
    }
    figures
}

/// With an agent's credentials and route.
struct Bare {
    hub: Api,
    local: Api,
}

impl Bare {
    async fn deliver(&self, work: Option<Value>) {
        let Some(work) = work else { return };
        let (place, mut manifest) = (
            towline_control::Key::of_json(&work),
            work["spec"]["workload"]["manifests"][0].clone(),
        );
        let (name, path, finalizers) = (
            &place.name,
            place.to_string(),
            json!({"finalizers": [towline_api::work::WORK_FINALIZER]}),
        );
        self.hub.patch(WORK, &path, json!({"metadata": finalizers})).await;
        let record = self.local.create(RECORD, name, json!({"metadata": finalizers, "spec": {"hubHash": "floor", "manifestWorkName": name}})).await;
        manifest["metadata"]["ownerReferences"] =
            json!([{"apiVersion": RECORD.0, "kind": RECORD.1, "name": name, "uid": uid(&record)}]);
        let made = self.local.objects(CONFIG_MAP).create(&manifest).await.unwrap();
        let object = json!({"version": "v1", "resource": "configmaps", "namespace": "default", "name": name});
        let mut entry = object.clone();
        entry["uid"] = uid(&made).into();
        self.local.patch_status(RECORD, name, json!({"appliedResources": [entry]})).await;
        let (conditions, mut meta) = (
            ["Applied", "Available", "StatusFeedbackSynced"].map(|type_| stated(type_, "True")),
            object,
        );
        meta["ordinal"] = 0.into();
        let status = json!({"conditions": conditions[..2], "resourceStatus": {"manifests": [{"resourceMeta": meta, "conditions": conditions}]}});
        self.hub.patch_status(WORK, &path, status).await;
    }
}
