//! Workloads with a ConfigMap each, propagated to two clusters that run no pods: by Towline, by a bare
//! client that only sends the writes, and by Karmada. Each side has three new API servers.

mod floor;
mod karmada;

use std::time::Instant;

use towline_control::{Cache, Scope};
use towline_sandbox::{Process, Program};

use self::floor::Floor;
use crate::{meter::*, support::*};

const MEMBERS: [&str; 2] = ["one", "two"];
const POOL: Kind = Kind("example.com/v1", "WorkerPool", "workerpools");
const POOL_SCRIPTS: &str = include_str!("../../../../../examples/interpreter.yaml");
const HUB_USER: &str = "system:serviceaccount:default:hub";
const CHANGES: u64 = 20;

pub(crate) async fn run(size: usize) {
    let karmada = std::env::var_os("KARMADA_BIN").map(|_| "Karmada");
    let sides = Vec::from_iter(["Towline", "floor"].into_iter().chain(karmada));
    compare(&sides, size, async |side, name| measure(side, name, size).await).await;
}

/// Custom resources with a script for each operation, beside Deployments.
pub(crate) async fn run_with_scripts(size: usize) {
    compare(&["Lua", "Deployments"], size, async |side, name| measure(side, name, size).await)
        .await;
}

struct Planes {
    hub: Hub,
    members: [Plane; 2],
}

/// What is measured. The floor has no processes.
#[derive(Default)]
struct Programs {
    hub: Vec<Process>,
    agents: Vec<Process>,
}

async fn measure(side: &str, name: &str, size: usize) -> Figures {
    let names = ["hub", MEMBERS[0], MEMBERS[1]].map(|part| format!("propagating-{name}-{part}"));
    let (hub, one, two) = tokio::join!(
        Hub::bare_for_access(&names[0], YEAR, &[]),
        Plane::podless(&names[1]),
        Plane::podless(&names[2])
    );
    let planes = Planes { hub, members: [one, two] };
    let mut clusters = Vec::new();
    let mut programs = match side {
        "Karmada" => karmada::start(&planes).await,
        _ => start_towline(&planes, name, &mut clusters).await,
    };
    let api = planes.hub.api();
    let kind = if side == "Lua" { POOL } else { DEPLOYMENT };
    if side == "Lua" {
        define_pools(&planes).await;
    }
    let division =
        json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"});
    let selectors = json!([{"apiVersion": kind.0, "kind": kind.1}]);
    let spec = json!({"resourceSelectors": selectors, "propagateDeps": true, "placement": {"replicaScheduling": division}});
    api.create(NAMESPACE, "shop", json!({})).await;
    api.create(POLICY, "shop/all", json!({"spec": spec})).await;

    // Whatever is done only for the first of a kind is left out.
    let bindings = Progress::of(&api, BINDING, |it| is_true(&it, "FullyApplied")).await;
    create(&api, kind, floor::SAMPLE).await;
    bindings.until(2).await;
    pause(5).await;
    let floor = match side {
        "floor" => Some(Floor::instead_of(std::mem::take(&mut programs), &planes, &clusters).await),
        _ => None,
    };
    let send = async |number| match &floor {
        Some(floor) => floor.propagate(&format!("web{number}")).await,
        None => create(&api, kind, &format!("web{number}")).await,
    };
    let mut figures = Figures::default();
    let agents_before = cpu(&programs.agents);
    let all = async { tokio::join!(for_each(size, send), bindings.until(2 * size + 2)) };
    figures
        .time(&format!("{size} workloads, until all are FullyApplied"), &programs.hub, all)
        .await;
    until_quiet(&programs.agents).await;
    figures.note("  CPU of both agents, s", cpu(&programs.agents) - agents_before);
    figures.note_memory("on the hub", &programs.hub);
    figures.note_memory("in both agents", &programs.agents);
    drop(bindings);
    if side != "Lua" {
        let times = change_scale(&planes, floor.as_ref()).await;
        figures.note("a change of scale reaches both, ms", median(times));
    }
    if side == "Towline" {
        restart(&planes, &mut programs, &mut figures).await;
    }
    figures
}

async fn start_towline<'a>(
    planes: &'a Planes,
    name: &str,
    clusters: &mut Vec<Cluster<'a>>,
) -> Programs {
    let api = planes.hub.api();
    api.account("default/hub").await;
    api.grant("hub", account_subject("default/hub"), json!([rule(&["*"], &["*"], &["*"])])).await;
    let mut programs =
        Programs { hub: vec![start_hub(&planes.hub.plane).await], agents: Vec::new() };
    until("the hub", async || programs.hub[0].log(), |log| log.contains("the hub is running"))
        .await;
    for (member, plane) in MEMBERS.iter().zip(&planes.members) {
        let mut cluster = Cluster::on(&planes.hub, plane, &format!("{member}-{name}")).await;
        cluster.join(&[]).await;
        api.until(CLUSTER, &cluster.name, |it| items(&it["spec"]["taints"]).is_empty()).await;
        programs.agents.extend(cluster.agent.take());
        clusters.push(cluster);
    }
    programs
}

/// With an account of its own, whose requests are in the audit log.
async fn start_hub(plane: &Plane) -> Process {
    let token = plane.api().token("default/hub").await;
    let kubeconfig = plane.access.route.kubeconfig(&towline_connect::StoredUser::Token(&token));
    let kubeconfig = write(plane.folder.join("controller.kubeconfig"), kubeconfig);
    let program = Program::new("hub", TOWLINE, &plane.folder).args(["hub"]);
    world().group.start(program.flag("kubeconfig", kubeconfig)).unwrap()
}

async fn define_pools(planes: &Planes) {
    for plane in planes.members.iter().chain([&planes.hub.plane]) {
        plane.api().objects(CRD).create(&crd(POOL, "Namespaced")).await.unwrap();
        plane.api().until_condition(CRD, "workerpools.example.com", "Established", "True").await;
    }
    let scripts: Value = serde_saphyr::from_str(POOL_SCRIPTS).unwrap();
    planes.hub.api().objects(CUSTOMIZATION).create(&scripts).await.unwrap();
}

/// A ConfigMap of 1 KiB, and a workload with two replicas that mounts it.
fn templates(kind: Kind, name: &str) -> [(Kind, Value); 2] {
    let path = format!("shop/{name}");
    let mut spec = deployment(&path, "web:1")["spec"].take();
    spec["template"]["spec"]["volumes"] =
        json!([{"name": "settings", "configMap": {"name": name}}]);
    spec[if kind.1 == POOL.1 { "size" } else { "replicas" }] = 2.into();
    [
        (CONFIG_MAP, config_map(&path, &"x".repeat(1024))),
        (kind, kind.object(&path, json!({"spec": spec}))),
    ]
}

async fn create(api: &Api, kind: Kind, name: &str) {
    for (kind, template) in templates(kind, name) {
        api.objects(kind).create(&template).await.unwrap();
    }
}

fn watch_copies(planes: &Planes) -> [Cache<u64>; 2] {
    planes.members.each_ref().map(|plane| {
        let scope = Scope::named(&key("shop/web0"));
        Cache::start(plane.api().objects(DEPLOYMENT), scope, |web| web["spec"]["replicas"].as_u64())
    })
}

/// Returns how long it took until both copies had this share.
async fn scale(
    planes: &Planes,
    copies: &[Cache<u64>; 2],
    share: u64,
    floor: Option<&Floor>,
) -> Duration {
    let started = Instant::now();
    let change = async {
        let patch = json!({"spec": {"replicas": 2 * share}});
        planes.hub.api().patch(DEPLOYMENT, "shop/web0", patch).await;
        if let Some(floor) = floor {
            floor.scale("web0", share).await;
        }
    };
    let arrival = async {
        for copy in copies {
            copy.until(&key("shop/web0"), |replicas| replicas.filter(|it| **it == share)).await;
        }
        started.elapsed()
    };
    tokio::join!(arrival, change).0
}

async fn change_scale(planes: &Planes, floor: Option<&Floor>) -> Vec<Duration> {
    let copies = watch_copies(planes);
    let mut times = Vec::new();
    for share in 2..2 + CHANGES {
        tokio::time::sleep(Duration::from_millis(500)).await;
        times.push(scale(planes, &copies, share, floor).await);
    }
    times
}

async fn restart(planes: &Planes, programs: &mut Programs, figures: &mut Figures) {
    let plane = &planes.hub.plane;
    let writes = || plane.writes_of(HUB_USER).len();
    let copies = watch_copies(planes);
    pause(2).await;
    programs.hub.clear();
    let before = writes();
    programs.hub = vec![start_hub(plane).await];
    while programs.hub[0].log().matches("the hub is running").count() < 2 {
        pause(1).await;
    }
    figures.note_restart(&programs.hub, writes, before).await;

    programs.hub.clear();
    programs.hub = vec![start_hub(plane).await];
    let time = scale(planes, &copies, 1, None).await;
    figures.note("from its start until a change reaches both, s", time.as_secs_f64());
}
