//! Applications on the agent of the first release.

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
