use towline_control::install;
use towline_sandbox::Program;

use super::*;

const PROFILE: Kind = Kind("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "clusterprofiles");

#[tokio::test]
async fn profiles_follow_bindings_and_set_labels_and_keep_others_access_providers() {
    let hub = paper_hub();
    let (team, other) = tokio::join!(Team::new(hub, "profiled"), Team::new(hub, "profiled-too"));
    let api = &team.api;
    install::crds(&api.0, &[towline_api::cluster_profile_crd()]).await.unwrap();
    let only_profiles =
        ["hub", "--no-install", "--controllers=-addon", "--feature-gates=ClusterProfile=true"];
    let program = Program::new("profiles", TOWLINE, &hub.plane.folder).args(only_profiles);
    let _publisher =
        world().group.start(program.flag("kubeconfig", &hub.plane.kubeconfig)).unwrap();
    let claims = json!([{"name": "region", "value": "eu"}]);
    let reported = json!({"version": {"kubernetes": "v1.34.0"}, "clusterClaims": claims});
    tokio::join!(team.add("a", json!({}), reported), other.add_plain(&["b"]));

    let path = "profiled/profiled-a";
    api.until_condition(PROFILE, path, "ControlPlaneHealthy", "True").await;
    let providers = json!([{"name": "proxy", "cluster": {"server": "https://example.com"}}]);
    api.patch_status(PROFILE, path, json!({"accessProviders": providers})).await;
    team.set_available("a", "Unknown").await;
    api.until_condition(PROFILE, path, "ControlPlaneHealthy", "Unknown").await;
    let profile = api.get(PROFILE, path).await;
    let labels = json!({
        "x-k8s.io/cluster-manager": "open-cluster-management",
        "open-cluster-management.io/cluster-name": "profiled-a",
        "multicluster.x-k8s.io/clusterset": "profiled",
    });
    assert_eq!(profile["metadata"]["labels"], labels);
    assert_eq!(
        profile["spec"],
        json!({"displayName": "profiled-a", "clusterManager": {"name": "open-cluster-management"}})
    );
    let status = &profile["status"];
    assert_eq!([&status["properties"], &status["accessProviders"]], [&claims, &providers]);
    assert_eq!(
        [&status["version"]["kubernetes"], &condition(status, "Joined")["status"]],
        ["v1.34.0", "True"]
    );

    // The two clusters change places, so neither set changes its size.
    let into = |set: &str| json!({"metadata": {"labels": {SET_LABEL: set}}});
    tokio::join!(team.change("a", into("profiled-too")), other.change("b", into("profiled")));
    api.until_gone(PROFILE, path).await;
    api.until_present(PROFILE, "profiled/profiled-too-b").await;
    api.delete(SET_BINDING, "profiled/profiled").await;
    api.until_gone(PROFILE, "profiled/profiled-too-b").await;
    api.until_present(PROFILE, "profiled-too/profiled-a").await;
}
