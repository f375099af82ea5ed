//! The first release's agent with today's hub, and its hub with today's agent.

use towline_sandbox::Program;

use super::{parts::*, shops::*};
use crate::support::*;

/// `TOWLINE_RELEASED` names the program of the first release.
#[tokio::test]
#[cfg_attr(not(released), ignore = "needs TOWLINE_RELEASED")]
async fn the_released_agent_receives_an_application_and_can_be_upgraded_and_downgraded() {
    let plane = own_plane("plane-for-released").await;
    let shops = Shops::new("earlier", 0).await;
    let mut cluster = Cluster::on(hub(), &plane, "earlier-0").await;
    let local = cluster.local.clone();
    let today =
        cluster.program().flag("bootstrap-kubeconfig", cluster.folder.join("bootstrap.kubeconfig"));
    let released =
        Program::new("agent", std::env::var_os("TOWLINE_RELEASED").unwrap(), &cluster.folder)
            .args(today.args.clone());
    cluster.launch(released.clone());
    cluster.accept().await;
    ships_in_parts(&shops, &local).await;
    switches_agent(&shops, &local, true, async { cluster.launch(today) }).await;
    switches_agent(&shops, &local, false, async { cluster.launch(released) }).await;
    deletes_parts(&shops, &local, &[]).await;
}

#[tokio::test]
#[cfg_attr(not(released), ignore = "needs TOWLINE_RELEASED")]
async fn todays_agent_joins_the_released_hub_and_outlasts_its_upgrade() {
    let released = std::env::var_os("TOWLINE_RELEASED").unwrap();
    let hub = Hub::bare("released-hub", YEAR).await;
    let program = Program::new("hub", &released, &hub.plane.folder).args(["hub"]);
    let old_hub = world().group.start(program.flag("kubeconfig", &hub.plane.kubeconfig)).unwrap();
    until("the hub", async || old_hub.log(), |log| log.contains("the hub is running")).await;
    let mut cluster = Cluster::on(&hub, member(), "later").await;
    cluster.start(&[]);
    let mut accept = command(&released);
    accept.args(["accept", "later", "--wait", "--kubeconfig"]).arg(&hub.plane.kubeconfig);
    run(&mut accept).await.ok();
    let delivered = cluster.prove_delivery("1").await;

    let api = hub.api();
    api.create(SET_BINDING, "default/global", json!({"spec": {"clusterSet": "global"}})).await;
    api.create(PLACEMENT, "default/all", json!({"spec": {}})).await;
    let template = json!({"workload": {"manifests": [config_map(&cluster.here("rolled"), "1")]}});
    let spec = json!({"placementRefs": [{"name": "all"}], "manifestWorkTemplate": template});
    api.create(REPLICA_SET, "default/r", json!({"spec": spec})).await;
    hub.towline(&["rollout", "status", "r"]).await.exits(0, "r is rolled out");
    let ui = Ui::start("released-ui", &hub.plane.kubeconfig, &[]).await;
    ui.until_says("?rollout=default/r", &["Complete", "Revision 1", "later 1 healthy"]).await;

    drop(old_hub);
    hub.run_controller(&[]);
    hub.until_logged("the hub is running").await;
    assert_eq!(uid(&cluster.prove_delivery("2").await), uid(&delivered));
    hub.towline(&["rollout", "status", "r"]).await.exits(0, "r is rolled out");
}
