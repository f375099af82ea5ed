//! Clients of v1alpha1 and of v1beta1 on the same objects, with no webhook between them.

use kube::CustomResourceExt;
use towline_api::{addon::ManagedClusterAddOn, addon_management::ClusterManagementAddOn};
use towline_control::{install, json::covers};

use super::{
    credentials::{approve_next, until_user},
    *,
};

const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
const NAMESPACE_ANNOTATION: &str = "addon.open-cluster-management.io/v1alpha1-install-namespace";

#[tokio::test]
async fn a_manager_of_either_version_is_understood_by_agents_of_both() {
    let cluster = Cluster::joined("bilingual", &[]).await;
    let (api, path) = (&cluster.hub, "bilingual/probe");
    api.create(ADDON_ALPHA, path, json!({"spec": {"installNamespace": "bilingual"}})).await;
    let registration = json!({"signerName": CLIENT_SIGNER, "subject": {"user": "by-alpha"}});
    api.patch_status(ADDON_ALPHA, path, json!({"registrations": [registration]})).await;
    approve_next(&cluster).await;
    until_user(&cluster, "bilingual/probe-hub-kubeconfig", "by-alpha").await;
    let expected = json!({
        "metadata": {"annotations": {NAMESPACE_ANNOTATION: "bilingual"}},
        "status": {"registrations": [{"type": "kubeClient", "kubeClient": {"driver": "csr", "subject": {"user": "by-alpha"}}}]},
    });
    api.until(ADDON, path, |addon| covers(addon, &expected)).await;

    let registration = json!({"type": "kubeClient", "kubeClient": {"driver": "csr", "subject": {"user": "by-beta"}}});
    api.patch_status(ADDON, path, json!({"registrations": [registration]})).await;
    approve_next(&cluster).await;
    until_user(&cluster, "bilingual/probe-hub-kubeconfig", "by-beta").await;
    api.patch(ADDON, path, json!({"metadata": {"annotations": {NAMESPACE_ANNOTATION: "moved"}}}))
        .await;
    let expected = json!({
        "spec": {"installNamespace": "moved"},
        "status": {"kubeClientDriver": "csr", "registrations": [{"signerName": CLIENT_SIGNER, "subject": {"user": "by-beta"}}]},
    });
    api.until(ADDON_ALPHA, path, |addon| covers(addon, &expected)).await;
    api.assert_at_rest(&[(ADDON, path)]).await;
    api.delete(ADDON, path).await;
}

#[tokio::test]
async fn a_hash_that_either_version_states_reaches_the_cluster_and_no_update_drops_the_defaults() {
    let team = Team::new(paper_hub(), "hashed").await;
    let api = &team.api;
    team.add_plain(&["a"]).await;
    let supported = json!([{"resource": "configmaps", "defaultConfig": {"name": "c"}}]);
    api.create(DEFINITION_ALPHA, "hashed", json!({"spec": {"supportedConfigs": supported}})).await;
    api.create(ADDON, "hashed-a/hashed", json!({})).await;
    let lists =
        [(DEFINITION_ALPHA, "defaultconfigReferences"), (DEFINITION, "defaultConfigReferences")];
    for (kind, list) in lists {
        api.until(kind, "hashed", |it| it["status"][list][0]["desiredConfig"]["name"] == "c").await;
        let stated =
            json!({"resource": "configmaps", "desiredConfig": {"name": "c", "specHash": list}});
        api.patch_status(kind, "hashed", json!({list: [stated]})).await;
        let given = json!({"status": {"configReferences": [{"name": "c", "desiredConfig": {"specHash": list}}]}});
        api.until(ADDON, "hashed-a/hashed", |addon| covers(addon, &given)).await;
        api.until(kind, "hashed", |it| it["status"][lists[0].1] == it["status"][lists[1].1]).await;
    }
    api.assert_at_rest(&[(DEFINITION, "hashed"), (ADDON, "hashed-a/hashed")]).await;

    let without_list = json!({"spec": {"supportedConfigs": null}});
    let refusal = api.objects(DEFINITION).merge(&key("hashed"), &without_list).await.unwrap_err();
    assert_says(refusal.to_string(), "would drop spec.supportedConfigs");
    api.patch(DEFINITION_ALPHA, "hashed", without_list).await;
    api.delete(DEFINITION, "hashed").await;
}

#[tokio::test]
async fn what_was_stored_as_v1beta1_reads_the_same_and_stays_installed() {
    let hub = Hub::bare("stored-addons", YEAR).await;
    let api = hub.api();
    // The Rust types still give the first release's schemas, with v1beta1 alone.
    install::crds(&api.0, &[ManagedClusterAddOn::crd(), ClusterManagementAddOn::crd()])
        .await
        .unwrap();
    api.create(NAMESPACE, "old-shop", json!({})).await;
    let config = identifier(CONFIG_MAP, "default/c");
    let strategy = by_placements(json!([{"namespace": "default", "name": "none"}]));
    let spec = json!({"defaultConfigs": [config], "installStrategy": strategy});
    let definition = api.create(DEFINITION, "old", json!({"spec": spec})).await;
    let metadata = json!({"annotations": {NAMESPACE_ANNOTATION: "own"}});
    api.create(ADDON, "old-shop/old", json!({"metadata": metadata, "spec": {"configs": [config]}}))
        .await;
    let subject = json!({"user": "u", "groups": ["g"], "organizationUnits": ["o"]});
    let registrations = json!([
        {"type": "kubeClient", "kubeClient": {"driver": "csr", "subject": {"user": "u"}}},
        {"type": "customSigner", "customSigner": {"signerName": "example.com/s", "subject": subject}},
    ]);
    let addon = api
        .patch_status(
            ADDON,
            "old-shop/old",
            json!({"namespace": "own", "registrations": registrations}),
        )
        .await;

    hub.run_controller(&[]);
    hub.until_logged("the add-on manager is running").await;
    api.create(
        CLUSTER,
        "old-shop",
        json!({"spec": {"hubAcceptsClient": true, "leaseDurationSeconds": 3600}}),
    )
    .await;
    api.create(SET_BINDING, "default/global", json!({"spec": {"clusterSet": "global"}})).await;
    api.create(PLACEMENT, "default/none", json!({"spec": {"numberOfClusters": 0}})).await;
    let now = api
        .until(ADDON, "old-shop/old", |it| {
            condition(&it["status"], "Configured")["status"] == "True"
        })
        .await;
    let before = json!({"metadata": {"uid": uid(&addon), "annotations": metadata["annotations"]}, "spec": addon["spec"], "status": addon["status"]});
    assert!(covers(&now, &before), "{now}");
    assert_eq!(api.get(DEFINITION, "old").await["spec"], definition["spec"]);
    let as_alpha = api.get(ADDON_ALPHA, "old-shop/old").await;
    assert_eq!(as_alpha["spec"]["installNamespace"], "own");
    assert_eq!(as_alpha["status"]["registrations"][1]["subject"]["organizationUnit"], json!(["o"]));
}
