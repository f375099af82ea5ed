//! Applications on OCM's own agent.

use super::{parts::*, shops::*};
use crate::support::*;

#[tokio::test]
#[cfg_attr(not(ocm), ignore = "needs OCM_BIN")]
async fn ocms_agent_receives_an_application_that_fits_into_no_work() {
    let plane = own_plane("plane-for-ocm-parts").await;
    let shops = Shops::new("ocm-app", 0).await;
    let cluster = in_ocms_namespace(hub(), &plane, "ocm-app-0").await;
    let _agent = start_ocms_single_agent(&cluster, &["--status-sync-interval=1s"]);
    cluster.accept().await;
    ships_in_parts(&shops, &cluster.local).await;
    deletes_parts(&shops, &cluster.local, &[]).await;
    let _pods = towline_sandbox::simulate_pods(&cluster.local.0, None);
    let samples = std::env::var_os("TOWLINE_SAMPLE_APPS")
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap());
    for file in samples {
        shops
            .towline(
                &[&["apply", "app", "-f", file.unwrap().path().to_str().unwrap()], EVERYWHERE]
                    .concat(),
            )
            .await
            .ok();
        shops.towline(&["delete", "app", "--purge", "--wait"]).await.ok();
        assert_eq!(cluster.local.list(DEPLOYMENT, Default::default()).await, [Value::Null; 0]);
    }
}
