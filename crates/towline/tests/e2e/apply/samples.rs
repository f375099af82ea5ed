//! Other people's install manifests.

use super::shops::*;
use crate::support::*;

/// Each file in the folder that `TOWLINE_SAMPLE_APPS` names.
#[tokio::test]
#[cfg_attr(not(sample_apps), ignore = "needs TOWLINE_SAMPLE_APPS")]
async fn other_peoples_install_manifests_ship_upgrade_are_undone_and_are_deleted() {
    let plane = Plane::start("plane-for-samples", towline_sandbox::Role::Member, YEAR).await;
    let _pods = towline_sandbox::simulate_pods(&plane.api().0, None);
    let shops = Shops::new("samples", 0).await;
    let mut cluster = Cluster::on(hub(), &plane, "samples-0").await;
    cluster.join(&[]).await;
    shops.team.change("0", json!({"metadata": {"labels": {SET_LABEL: "samples"}}})).await;
    let images = async || {
        let all = cluster.local.list(DEPLOYMENT, Default::default()).await;
        all.iter().map(|deployment| image_of(deployment).to_owned()).collect::<Vec<_>>()
    };
    let files: Vec<_> =
        std::fs::read_dir(std::env::var_os("TOWLINE_SAMPLE_APPS").unwrap()).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let file = file.unwrap().path();
        shops
            .towline(&[&["apply", "app", "-f", file.to_str().unwrap()], EVERYWHERE].concat())
            .await
            .ok();
        let first = images().await;
        let next = std::fs::read_to_string(&file)
            .unwrap()
            .replace("  image: ", "  image: mirror.example.com/");
        let next = write(shops.folder.join("next.yaml"), next);
        shops.towline(&["apply", "app", "-f", next.to_str().unwrap(), "--wait"]).await.ok();
        assert_ne!(images().await, first, "{file:?}");
        shops.towline(&["rollout", "undo", "app"]).await.ok();
        shops.towline(&["rollout", "status", "app"]).await.ok();
        assert_eq!(images().await, first);
        shops.towline(&["delete", "app", "--purge", "--wait"]).await.ok();
        assert_eq!(images().await, [""; 0]);
    }
}
