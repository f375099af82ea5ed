//! One template add-on on clusters that are only objects: our add-on manager, and OCM's. Each has a
//! new API server. Both run on our CRDs, so OCM's needs no conversion webhook.

use towline_connect::StoredUser;
use towline_sandbox::{Process, Program};

use crate::{meter::*, support::*};

const NAME: &str = "hello";
const USER: &str = "system:serviceaccount:default:manager";
const OUR_MANAGER: [&str; 3] = ["hub", "--no-install", "--controllers=addon"];

pub(crate) async fn run(size: usize) {
    compare(&with_ocm(&["Towline"]), size, async |side, name| measure(side, name, size).await)
        .await;
}

async fn start(side: &str, plane: &Plane) -> Vec<Process> {
    let token = plane.api().token("default/manager").await;
    let kubeconfig = plane.access.route.kubeconfig(&StoredUser::Token(&token));
    let kubeconfig = write(plane.folder.join("manager.kubeconfig"), kubeconfig);
    let program = match side {
        "OCM" => ocm("addon", "manager", &plane.folder, &kubeconfig, "default").args(LIFTED),
        _ => Program::new("manager", TOWLINE, &plane.folder)
            .args(OUR_MANAGER)
            .flag("kubeconfig", kubeconfig),
    };
    vec![world().group.start(program).unwrap()]
}

async fn measure(side: &str, name: &str, size: usize) -> Figures {
    let plane = Plane::podless(&format!("addons-of-{name}")).await;
    let (api, mut figures) = (plane.api(), Figures::default());
    add_clusters(&plane, size).await;
    api.account("default/manager").await;
    api.grant("manager", account_subject("default/manager"), json!([rule(&["*"], &["*"], &["*"])]))
        .await;
    define(&api).await;
    let mut manager = start(side, &plane).await;
    pause(10).await;

    let with_first =
        Progress::of(&api, WORK, |work| Some(work.to_string().contains("level-1"))).await;
    let with_second =
        Progress::of(&api, WORK, |work| Some(work.to_string().contains("level-2"))).await;
    let registered = Progress::of(&api, ADDON, |addon| {
        Some(!condition(&addon["status"], "RegistrationApplied").is_null())
    })
    .await;
    let strategy =
        json!({"type": "Placements", "placements": [{"namespace": "default", "name": "all"}]});
    let configs = [identifier(ADDON_TEMPLATE, NAME), identifier(ADDON_CONFIG, "default/hello")];
    let install = async {
        api.create(
            DEFINITION,
            NAME,
            json!({"spec": {"defaultConfigs": configs, "installStrategy": strategy}}),
        )
        .await;
        tokio::join!(with_first.until(size), registered.until(size));
    };
    figures.time(&format!("install on {size} clusters"), &manager, install).await;
    let change = async {
        api.patch(ADDON_CONFIG, "default/hello", settings("level-2")).await;
        with_second.until(size).await;
    };
    figures.time("change its config", &manager, change).await;
    figures.note_memory("after that", &manager);
    figures.note("  its peak, MiB", memory(&manager, "VmHWM"));

    let writes = || plane.writes_of(USER).len();
    pause(10).await;
    let before = writes();
    pause(30).await;
    figures.note("writes in 30 s at rest", (writes() - before) as f64);
    if side != "OCM" {
        manager.clear();
        manager = start(side, &plane).await;
        while manager[0].log().matches("the add-on manager is running").count() < 2 {
            pause(1).await;
        }
        figures.note_restart(&manager, writes, before).await;
    }
    figures
}

/// The hub that does this is stopped afterwards.
async fn add_clusters(plane: &Plane, size: usize) {
    let api = plane.api();
    let hub = Program::new("hub", TOWLINE, &plane.folder)
        .args(["hub", "--controllers=registration,placement"]);
    let _hub = world().group.start(hub.flag("kubeconfig", &plane.kubeconfig)).unwrap();
    api.until_present(SET, "global").await;
    api.create(SET_BINDING, "default/global", json!({"spec": {"clusterSet": "global"}})).await;
    let accepted =
        Progress::of(&api, CLUSTER, |cluster| is_true(&cluster, "HubAcceptedManagedCluster")).await;
    let cluster = json!({"spec": {"hubAcceptsClient": true, "leaseDurationSeconds": 3600}});
    for_each(size, async |number| {
        drop(api.create(CLUSTER, &format!("c{number}"), cluster.clone()).await)
    })
    .await;
    accepted.until(size).await;
    api.create(
        PLACEMENT,
        "default/all",
        json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
    )
    .await;
    api.until(PLACEMENT, "default/all", |it| it["status"]["numberOfSelectedClusters"] == size)
        .await;
}

fn settings(level: &str) -> Value {
    json!({"spec": {"customizedVariables": [{"name": "LEVEL", "value": level}]}})
}

/// A Deployment with its account and binding, and a kubeconfig with one role on the hub.
async fn define(api: &Api) {
    let path = "open-cluster-management-agent-addon/hello";
    let mut agent = deployment(path, "example.com/hello:1");
    agent["spec"]["template"]["spec"]["containers"][0]["args"] =
        json!(["{{CLUSTER_NAME}}", "{{LEVEL}}"]);
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [account_subject(path)]});
    let manifests = [agent, ACCOUNT.object(path, json!({})), CLUSTER_BINDING.object(NAME, binding)];
    let permission = json!({"type": "CurrentCluster", "currentCluster": {"clusterRoleName": NAME}});
    let registration =
        json!([{"type": "KubeClient", "kubeClient": {"hubPermissions": [permission]}}]);
    let spec = json!({"addonName": NAME, "agentSpec": {"workload": {"manifests": manifests}}, "registration": registration});
    api.create(CLUSTER_ROLE, NAME, json!({"rules": [rule(&[""], &["configmaps"], &["get"])]}))
        .await;
    api.create(ADDON_TEMPLATE, NAME, json!({"spec": spec})).await;
    api.create(ADDON_CONFIG, "default/hello", settings("level-1")).await;
}
