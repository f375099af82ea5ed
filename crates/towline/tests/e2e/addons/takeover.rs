//! `init --replace-ocm` and the way back. Our own hub makes the fleet, which then gets the form that
//! OCM leaves: its Deployments and webhooks, v1alpha1 alone in storage, and works with no note.

use towline_control::{Scope, json::map_at, lock};

use super::*;

const WEBHOOKS: Kind = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);
const ADMISSION: Kind =
    Kind(WEBHOOKS.0, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
const WEBHOOK: &str = "managedclustervalidators.admission.cluster.open-cluster-management.io";
const OCM_DEPLOYMENTS: [&str; 3] = [
    "open-cluster-management/cluster-manager",
    "open-cluster-management-hub/cluster-manager-registration-controller",
    "open-cluster-management-hub/cluster-manager-addon-webhook",
];
const CRDS: [&str; 2] = [
    "managedclusteraddons.addon.open-cluster-management.io",
    "clustermanagementaddons.addon.open-cluster-management.io",
];
const TAKE_OVER: [&str; 3] = ["init", "--replace-ocm", IMAGE];
const GO_BACK: [&str; 2] = ["uninstall", "--restore-ocm"];
const WORK_PATH: &str = "veteran/addon-legacy-deploy-0";

#[tokio::test]
async fn a_takeover_and_the_way_back_survive_kills_and_restart_no_pod() {
    let hub = Hub::start("ocm-shaped", YEAR).await;
    let (plane, api) = (&hub.plane, hub.api());
    let mut cluster = Cluster::on(&hub, member(), "veteran").await;
    cluster.join(&[]).await;
    plane.towline(&TAKE_OVER).await.fails_with("it has no ClusterManager");
    install_addon(&cluster).await;
    *lock(&hub.controller) = None;
    let saved_crd = take_ocms_form(plane).await;
    let on_the_cluster = async || {
        let workload = cluster.local.get(DEPLOYMENT, "veteran/agent").await;
        let secret = cluster.local.get(SECRET, "veteran/legacy-hub-kubeconfig").await;
        let work = api.get(WORK, WORK_PATH).await;
        json!([
            uid(&workload),
            workload["metadata"]["generation"],
            secret["data"],
            work["spec"],
            cluster.requests().await.len()
        ])
    };
    let before = on_the_cluster().await;

    plane.towline(&GO_BACK).await.fails_with("has not taken this hub over");

    let now = format!("{:.6}", jiff::Timestamp::now());
    let held = json!({"spec": {"renewTime": now, "leaseDurationSeconds": 137}});
    api.create(LEASE, "default/clustermanager-lock", held).await;
    api.delete(DEPLOYMENT, OCM_DEPLOYMENTS[0]).await;
    plane
        .towline(&TAKE_OVER)
        .await
        .fails_with("OCM's operator holds Lease default/clustermanager-lock");
    api.create(DEPLOYMENT, OCM_DEPLOYMENTS[0], deployment(OCM_DEPLOYMENTS[0], "ocm")).await;
    plane.count_pods(OCM_DEPLOYMENTS[0], 1).await;

    let preview = plane.towline(&["init", "--replace-ocm", "--dry-run"]).await.ok();
    assert_says(&preview, "The template add-ons (legacy) keep their works");
    assert_says(
        &preview,
        "Changes clusters at once: Placement default/stale would decide differently: Added veteran.",
    );
    plane.towline(&TAKE_OVER).await.fails_with("pass --yes");
    assert!(api.get(DEPLOYMENT, OPERATOR).await.is_null());

    let pod = "open-cluster-management-hub/ocm-controller";
    let spec = json!({"containers": [{"name": "main", "image": "ocm"}]});
    let labels = json!({"app": key(OCM_DEPLOYMENTS[1]).name});
    api.create(POD, pod, json!({"metadata": {"labels": labels}, "spec": spec})).await;
    let kubelet = async {
        let operator = plane.run_pod(OPERATOR).await;
        api.until(DEPLOYMENT, OCM_DEPLOYMENTS[1], |it| it["spec"]["replicas"] == 0).await;
        pause(2).await;
        assert_eq!(api.get(CRD, CRDS[0]).await["spec"], saved_crd["spec"], "OCM's pod still runs");
        api.delete(POD, pod).await;
        (operator, plane.run_pod(HUB_PODS).await)
    };
    let ((_operator, hub_pod), ()) =
        tokio::join!(kubelet, killed_until_done(plane, &["init", "--replace-ocm", IMAGE, "--yes"]));
    api.until(WORK, WORK_PATH, |work| {
        work["metadata"]["annotations"]["towline.dev/addon-note"].is_string()
    })
    .await;
    plane.towline(&["rollout", "status", "addon/legacy"]).await.ok();
    cluster.prove_delivery("after").await;
    assert_eq!(on_the_cluster().await, before);
    assert_eq!(replicas(&api).await, [0; 3]);
    assert!(api.get(WEBHOOKS, WEBHOOK).await.is_null());
    assert_eq!(
        api.get(ADDON, "veteran/legacy").await["status"]["registrations"][0]["type"],
        "kubeClient"
    );
    plane.towline(&["init"]).await.ok();

    let respelt =
        json!({"supportedConfigs": null, "defaultConfigs": [identifier(ADDON_TEMPLATE, "legacy")]});
    api.patch(DEFINITION, "legacy", json!({"spec": respelt})).await;
    let kubelet = async {
        api.until_gone(DEPLOYMENT, HUB_PODS).await;
        drop(hub_pod);
    };
    tokio::join!(kubelet, killed_until_done(plane, &GO_BACK));
    assert_eq!(replicas(&api).await, [1; 3]);
    assert_eq!(api.get(CRD, CRDS[0]).await["spec"], saved_crd["spec"]);
    assert!(!api.get(WEBHOOKS, WEBHOOK).await.is_null());
    assert_eq!(api.list(ADMISSION, Scope::labels("towline.dev/owner=hub")).await, [Value::Null; 0]);
    let definition = api.get(DEFINITION_ALPHA, "legacy").await;
    assert_eq!(definition["spec"]["supportedConfigs"][0]["defaultConfig"]["name"], "legacy");
    api.until_condition(MANAGER, "cluster-manager", "towline.dev/Yielded", "True").await;
    assert!(api.get(DEPLOYMENT, HUB_PODS).await.is_null());
    assert_eq!(on_the_cluster().await, before);
    plane.towline(&GO_BACK).await.exits(0, "handed back to Open Cluster Management already");

    // This is what is left if someone deletes the record before OCM has been started again.
    for path in OCM_DEPLOYMENTS {
        api.patch(DEPLOYMENT, path, json!({"spec": {"replicas": 0}})).await;
    }
    plane.towline(&GO_BACK).await.fails_with("towline-takeover, has been deleted");
}

/// Each run lives a little longer than the last, so the kills fall on one step after another.
/// One more run follows, which finds what a kill after the last write would leave.
async fn killed_until_done(plane: &Plane, args: &[&str]) {
    let mut life = Duration::from_millis(100);
    loop {
        if let Ok(ran) = tokio::time::timeout(life, plane.towline(args)).await {
            ran.ok();
            break;
        }
        life = life.mul_f32(1.25);
    }
    plane.towline(args).await.ok();
}

async fn replicas(api: &Api) -> Vec<Value> {
    let read = async |path| api.get(DEPLOYMENT, path).await["spec"]["replicas"].take();
    futures::future::join_all(OCM_DEPLOYMENTS.map(read)).await
}

async fn install_addon(cluster: &Cluster<'_>) {
    let api = &cluster.hub;
    let mut idle = deployment("veteran/agent", "none");
    idle["spec"]["replicas"] = 0.into();
    api.put_template("legacy", &[idle], json!([{"type": "KubeClient"}])).await;
    let template = json!({"group": ADDON.group(), "resource": ADDON_TEMPLATE.2, "defaultConfig": {"name": "legacy"}});
    api.create(DEFINITION_ALPHA, "legacy", json!({"spec": {"supportedConfigs": [template]}})).await;
    cluster.hub_side.towline(&["addon", "enable", "legacy", "-c", "veteran", "--wait"]).await.ok();
    api.until_condition(ADDON, "veteran/legacy", "ClusterCertificateRotated", "True").await;
}

/// Returns the CRD of ManagedClusterAddOn. Its webhook is on a closed port, so v1beta1 cannot be read.
async fn take_ocms_form(plane: &Plane) -> Value {
    let api = plane.api();
    let work = api.get(WORK, WORK_PATH).await;
    assert!(work["metadata"]["annotations"][HASHES].is_string());
    let unlike_ours = json!({"metadata": {"annotations": {"towline.dev/addon-note": null}}, "spec": {"manifestConfigs": [items(&work["spec"]["manifestConfigs"]).last()]}});
    api.patch(WORK, WORK_PATH, unlike_ours).await;
    api.create(SET_BINDING, "default/global", json!({"spec": {"clusterSet": "global"}})).await;
    api.create(PLACEMENT, "default/stale", json!({})).await;
    for policy in api.list(ADMISSION, Scope::default()).await {
        api.delete(ADMISSION, text(&policy["metadata"]["name"])).await;
    }

    let closed =
        json!({"url": format!("https://127.0.0.1:{}", towline_sandbox::free_port(None).unwrap())});
    let beta_only = [
        ("/spec/properties", &["defaultConfigs"][..]),
        ("/status/properties", &["defaultConfigReferences", "towline.dev/mirrored"]),
        (
            "/status/properties/registrations/items/properties",
            &["type", "kubeClient", "customSigner"],
        ),
    ];
    for name in CRDS {
        let mut versions = api.get(CRD, name).await["spec"]["versions"].take();
        for (pointer, fields) in beta_only {
            if let Some(schema) =
                versions[0]["schema"]["openAPIV3Schema"]["properties"].pointer_mut(pointer)
            {
                map_at(schema, &[]).retain(|field, _| !fields.contains(&field.as_str()));
            }
        }
        let conversion = json!({"strategy": "Webhook", "webhook": {"clientConfig": closed, "conversionReviewVersions": ["v1"]}});
        let patch = json!({"metadata": {"annotations": null}, "spec": {"versions": versions, "conversion": conversion}});
        api.patch(CRD, name, patch).await;
    }
    api.until(ADDON_ALPHA, "veteran/legacy", |it| {
        it["status"]["registrations"][0]["type"].is_null()
    })
    .await;

    let webhook = json!({"name": WEBHOOK, "clientConfig": closed, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    api.create(WEBHOOKS, WEBHOOK, json!({"webhooks": [webhook]})).await;
    for path in OCM_DEPLOYMENTS {
        api.create(DEPLOYMENT, path, deployment(path, "ocm")).await;
        plane.count_pods(path, 1).await;
    }
    towline_control::install::crds(&api.0, &towline_api::operator_crds()).await.unwrap();
    api.create(MANAGER, "cluster-manager", json!({})).await;
    api.get(CRD, CRDS[0]).await
}
