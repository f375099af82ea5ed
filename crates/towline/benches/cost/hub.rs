//! A hub with clusters that are only objects: ours, and OCM's registration, placement and work
//! controllers. Each has a new API server, and an account that may do anything.

use std::time::Instant;

use towline_sandbox::{Process, Program};

use crate::{meter::*, support::*};

const USER: &str = "system:serviceaccount:default:hub";

pub(crate) async fn run(size: usize) {
    compare(&with_ocm(&["Towline"]), size, async |side, name| measure(side, name, size).await)
        .await;
}

async fn start(side: &str, plane: &Plane, kubeconfig: &std::path::Path) -> Vec<Process> {
    let theirs =
        |program, command| ocm(program, command, &plane.folder, kubeconfig, "default").args(LIFTED);
    let programs = match side {
        "OCM" => {
            towline_control::install::crds(&plane.api().0, &towline_api::hub_crds()).await.unwrap();
            let work =
                theirs("work", "manager").args(["--feature-gates=ManifestWorkReplicaSet=true"]);
            vec![theirs("registration", "controller"), theirs("placement", "controller"), work]
        }
        _ => vec![
            Program::new("hub", TOWLINE, &plane.folder)
                .args(["hub"])
                .flag("kubeconfig", kubeconfig),
        ],
    };
    programs.into_iter().map(|program| world().group.start(program).unwrap()).collect()
}

async fn measure(side: &str, name: &str, size: usize) -> Figures {
    let plane = Plane::podless(&format!("hub-of-{name}")).await;
    let (api, mut figures) = (plane.api(), Figures::default());
    let token = api.account("default/hub").await;
    api.grant("hub", account_subject("default/hub"), json!([rule(&["*"], &["*"], &["*"])])).await;
    let kubeconfig = write(
        plane.folder.join("account.kubeconfig"),
        plane.access.route.kubeconfig(&towline_connect::StoredUser::Token(&token)),
    );
    let mut hub = start(side, &plane, &kubeconfig).await;
    api.until_present(SET, "global").await;
    api.create(SET_BINDING, "default/global", json!({"spec": {"clusterSet": "global"}})).await;
    pause(5).await;
    figures.note_memory("idle", &hub);

    // No heartbeat comes, and none must be missed within the run.
    let cluster = json!({"spec": {"hubAcceptsClient": true, "leaseDurationSeconds": 3600}});
    let accepted =
        Progress::of(&api, CLUSTER, |cluster| is_true(&cluster, "HubAcceptedManagedCluster")).await;
    let leases = Progress::of(&api, LEASE, |lease| {
        Some(lease["metadata"]["name"] == "managed-cluster-lease")
    })
    .await;
    let accept = async {
        for_each(size, async |number| {
            drop(api.create(CLUSTER, &format!("c{number}"), cluster.clone()).await)
        })
        .await;
        tokio::join!(accepted.until(size), leases.until(size));
    };
    figures.time(&format!("accept {size} clusters"), &hub, accept).await;
    pause(10).await;

    let tolerations = json!([{"operator": "Exists"}]);
    let (satisfied, count) = (
        Progress::of(&api, PLACEMENT, |placement| is_true(&placement, "PlacementSatisfied")).await,
        size / 10,
    );
    let spec = json!({"spec": {"numberOfClusters": 50, "tolerations": tolerations}});
    let place = async {
        for_each(count, async |number| {
            drop(api.create(PLACEMENT, &format!("default/p{number}"), spec.clone()).await)
        })
        .await;
        satisfied.until(count).await;
    };
    figures.time(&format!("{count} placements of 50"), &hub, place).await;

    api.create(PLACEMENT, "default/all", json!({"spec": {"tolerations": tolerations}})).await;
    satisfied.until(count + 1).await;
    pause(5).await;
    let works = Progress::of(&api, WORK, |_| Some(true)).await;
    let template = json!({"workload": {"manifests": [config_map("default/c", &"x".repeat(1024))]}});
    let roll = async {
        api.create(
            REPLICA_SET,
            "default/all",
            json!({"spec": {"placementRefs": [{"name": "all"}], "manifestWorkTemplate": template}}),
        )
        .await;
        works.until(size).await;
    };
    figures.time("one rollout to all", &hub, roll).await;
    pause(5).await;
    figures.note_memory("after all that", &hub);
    if side != "OCM" {
        hub.clear();
        let before = plane.writes_of(USER).len();
        hub = start(side, &plane, &kubeconfig).await;
        // A hub that waits for its first lists uses little CPU, and would pass for quiet. The log
        // also holds the first start.
        while hub[0].log().matches("the hub is running").count() < 2 {
            pause(1).await;
        }
        figures.note_restart(&hub, || plane.writes_of(USER).len(), before).await;
        look(&plane, &mut figures).await;
    }
    figures
}

/// What a person waits for, with that many clusters and works.
async fn look(plane: &Plane, figures: &mut Figures) {
    let started = Instant::now();
    plane.towline(&["status"]).await.ok();
    figures.note("towline status, ms", median(vec![started.elapsed()]));
}
