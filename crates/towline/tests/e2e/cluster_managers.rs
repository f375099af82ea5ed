use crate::support::*;

const NODE: Kind = Kind("v1", "Node", "nodes");
const EVENT: Kind = Kind("events.k8s.io/v1", "Event", "events");
const POLICY: Kind = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicy",
    "validatingadmissionpolicies",
);
const NAME: &str = "cluster-manager";
const HUB_ROLE: &str = "open-cluster-management:cluster-manager:hub";

/// The Events of a kind that has no namespace are in `default`.
async fn until_event(api: &Api, manager: &str, reason: &str) -> Value {
    let fields = format!("regarding.kind=ClusterManager,regarding.name={manager},reason={reason}");
    let scope = towline_control::Scope { fields, ..towline_control::Scope::namespace("default") };
    let events = async || api.list(EVENT, scope.clone()).await;
    until(reason, events, |events| !events.is_empty()).await.remove(0)
}

#[tokio::test]
async fn a_cluster_manager_is_one_deployment_that_stays_as_specified() {
    let plane = Plane::podless("manager").await;
    let (api, mut operator) = (plane.api(), plane.run_operator().await);
    let gates = json!([{"feature": "DefaultClusterSet", "mode": "Enable"}, {"feature": "Typo"}]);
    let spec = json!({
        "workImagePullSpec": "example.com/work:latest",
        "registrationConfiguration": {"featureGates": gates},
        "nodePlacement": {"nodeSelector": {"pool": "hub"}},
        "resourceRequirement": {"type": "ResourceRequirement", "resourceRequirements": {"limits": {"cpu": "0.5", "memory": 1_073_741_824}}},
    });
    api.create(MANAGER, NAME, json!({"spec": spec})).await;
    let says = async |type_, status| api.until_condition(MANAGER, NAME, type_, status).await;
    says("Applied", "True").await;
    assert_eq!(
        says("towline.dev/Ignored", "True").await["message"],
        "Not acted on: workImagePullSpec."
    );
    assert_says(text(&says("ValidFeatureGates", "False").await["message"]), "Typo");
    assert_eq!(
        says("HubRegistrationDegraded", "True").await["reason"],
        "UnavailableRegistrationPod"
    );
    let hub = plane.run_pod(HUB_PODS).await;
    assert_eq!(says("Progressing", "False").await["reason"], "ClusterManagerUpToDate");
    says("HubRegistrationDegraded", "False").await;
    drop(hub);
    let applied = until_event(&api, NAME, "ClusterManagerApplied").await;
    assert_eq!(applied["type"], "Normal");
    assert_eq!(applied["reportingController"], "towline.dev/operator");
    until_event(&api, NAME, "ClusterManagerUpToDate").await;

    let original = api.get(DEPLOYMENT, HUB_PODS).await;
    assert_eq!(
        container(&original)["resources"]["limits"],
        json!({"cpu": "500m", "memory": "1073741824"})
    );
    let related = api.get(MANAGER, NAME).await["status"]["relatedResources"].take();
    for entry in items(&related) {
        let (plural, name) = (
            format!("{}.{}", text(&entry["resource"]), text(&entry["group"])),
            text(&entry["name"]),
        );
        kubectl(&plane.kubeconfig, &["get", &plural, name, "-n", text(&entry["namespace"])])
            .await
            .ok();
    }

    let writes = plane.operator_writes();
    operator.process.terminate();
    let _operator = plane.run_pod(OPERATOR).await;
    api.patch(MANAGER, NAME, json!({"metadata": {"labels": {"poke": "1"}}})).await;
    pause(3).await;
    assert_eq!(plane.operator_writes(), writes);

    let rules = api.get(CLUSTER_ROLE, HUB_ROLE).await["rules"].take();
    api.patch(
        DEPLOYMENT,
        HUB_PODS,
        json!({"spec": {"replicas": 5, "template": {"spec": {"hostNetwork": true}}}}),
    )
    .await;
    api.patch(
        CLUSTER_ROLE,
        HUB_ROLE,
        json!({"rules": [rule(&["*"], &["*"], &["*"])], "metadata": {"labels": null}}),
    )
    .await;
    api.delete(POLICY, "managedclusters.towline.dev").await;
    api.until(DEPLOYMENT, HUB_PODS, |live| live["spec"] == original["spec"]).await;
    api.until(CLUSTER_ROLE, HUB_ROLE, |live| live["rules"] == rules).await;
    api.until_present(POLICY, "managedclusters.towline.dev").await;

    api.delete(ACCOUNT, HUB_PODS).await;
    api.until(DEPLOYMENT, HUB_PODS, |live| {
        live["spec"]["template"] != original["spec"]["template"]
    })
    .await;

    for (name, pool) in [("a", "hub"), ("b", "other"), ("c", "hub")] {
        assert_eq!(api.get(DEPLOYMENT, HUB_PODS).await["spec"]["replicas"], 1);
        api.create(NODE, name, json!({"metadata": {"labels": {"pool": pool}}})).await;
    }
    api.until(DEPLOYMENT, HUB_PODS, |live| live["spec"]["replicas"] == 2).await;
    api.patch(
        MANAGER,
        NAME,
        json!({"metadata": {"annotations": {"towline.dev/image": "localhost/other:2"}}}),
    )
    .await;
    api.until(DEPLOYMENT, HUB_PODS, |live| container(live)["image"] == "localhost/other:2").await;

    api.create(MANAGER, "second", json!({})).await;
    assert_says(
        text(&api.until_condition(MANAGER, "second", "Applied", "False").await["message"]),
        "has one hub",
    );
    let refused = until_event(&api, "second", "RuntimeResourceApplyFailed").await;
    assert_eq!(refused["type"], "Warning");
    assert_says(text(&refused["note"]), "has one hub");
    api.delete(MANAGER, "second").await;

    // While a cluster remains, so do its works and the policies that hold its agent.
    api.create(CLUSTER, "edge", json!({})).await;
    api.delete(MANAGER, NAME).await;
    api.until_gone(MANAGER, NAME).await;
    assert!(
        api.get(DEPLOYMENT, HUB_PODS).await.is_null()
            && api.get(CLUSTER_ROLE, HUB_ROLE).await.is_null()
    );
    assert!(
        !api.get(CLUSTER, "edge").await.is_null()
            && !api.get(POLICY, "managedclusters.towline.dev").await.is_null()
    );
}

#[tokio::test]
async fn what_ocm_runs_is_left_to_it() {
    let plane = Plane::podless("beside-ocm").await;
    let (api, _operator) = (plane.api(), plane.run_operator().await);
    for name in ["cluster-manager", "klusterlet"] {
        let path = format!("open-cluster-management/{name}");
        api.create(DEPLOYMENT, &path, deployment(&path, "example.com/ocm")).await;
    }
    let refusal =
        plane.towline(&["init", IMAGE]).await.fails_with("hub of Open Cluster Management");
    assert_says(refusal, "towline init --replace-ocm --dry-run");
    plane.towline(&["join", IMAGE]).await.fails_with("scale deployment klusterlet --replicas 0");
    plane.towline(&["uninstall"]).await.fails_with("clusteradm clean");
    plane.towline(&["unjoin"]).await.fails_with("clusteradm unjoin");
    for (kind, name) in [(MANAGER, NAME), (KLUSTERLET, "klusterlet")] {
        api.create(kind, name, json!({})).await;
        api.until_condition(kind, name, "towline.dev/Yielded", "True").await;
    }
    assert!(
        api.get(DEPLOYMENT, HUB_PODS).await.is_null()
            && api.get(DEPLOYMENT, AGENT_PODS).await.is_null()
    );

    // What OCM's operator makes for the mode Default, and one thing that only its status names.
    let namespace = "open-cluster-management-agent";
    api.create(NAMESPACE, namespace, json!({})).await;
    let entry = |resource, name| json!({"group": "", "version": "v1", "resource": resource, "namespace": namespace, "name": name});
    let mut related =
        vec![entry("roles", "open-cluster-management:management:klusterlet:extension-apiserver")];
    for name in ["klusterlet-registration-agent", "klusterlet-work-agent", "unrelated"] {
        let path = format!("{namespace}/{name}");
        api.create(DEPLOYMENT, &path, deployment(&path, "example.com/ocm")).await;
        related.push(entry("deployments", name));
    }
    api.patch_status(KLUSTERLET, "klusterlet", json!({"relatedResources": related})).await;
    api.patch(DEPLOYMENT, "open-cluster-management/klusterlet", json!({"spec": {"replicas": 0}}))
        .await;
    plane.towline(&["join"]).await.ok();
    api.until_condition(KLUSTERLET, "klusterlet", "Applied", "True").await;
    let left = api.list(DEPLOYMENT, towline_control::Scope::namespace(namespace)).await;
    assert_eq!(
        left.iter().map(|d| text(&d["metadata"]["name"])).collect::<Vec<_>>(),
        ["klusterlet-agent", "unrelated"]
    );
    assert!(
        condition(&api.get(KLUSTERLET, "klusterlet").await["status"], "towline.dev/Yielded")
            .is_null()
    );
}
